/* Runs LLVM. The loop IR is vectorised already, so a few cheap passes do as well as -O3 in a third of the time. */
#include "codegen/llvm.h"
#include "runtime/host/room.h"
#include <string.h>

/* Plain `instcombine`, and `licm` outside `loop-mssa`, end the process. */
#define PASSES "function(mem2reg,sroa,early-cse,simplifycfg,loop-mssa(licm))"
#define TUNING_PASSES "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm))"
/* A GPU only has vectors to load and store. */
#define GPU_PASSES "function(scalarize-masked-mem-intrin,sroa,scalarizer)," TUNING_PASSES

static bool keep(code *out, const char *bytes, size_t size, kn_error *error) {
    *out = (code){.bytes = memory_alloc(size + 1), .size = size};
    if (!out->bytes) return error_no_memory(error);

    memcpy(out->bytes, bytes, size);
    out->bytes[size] = '\0';
    return true;
}

static bool write_text(LLVMModuleRef module, code *out, kn_error *error) {
    char *printed = llvm.PrintModuleToString(module);
    bool ok = keep(out, printed, strlen(printed), error);
    llvm.DisposeMessage(printed);
    return ok;
}

static bool write_code(LLVMTargetMachineRef machine, LLVMModuleRef module, code_format format, code *out,
                       kn_error *error) {
    if (format == CODE_LLVM) return write_text(module, out, error);

    char *message = NULL;
    LLVMMemoryBufferRef buffer;
    LLVMCodeGenFileType type = format == CODE_OBJECT ? LLVMObjectFile : LLVMAssemblyFile;
    if (llvm.TargetMachineEmitToMemoryBuffer(machine, module, type, &message, &buffer)) {
        error_set(error, KN_ERROR_UNSUPPORTED, "LLVM could not emit code: %s", message);
        llvm.DisposeMessage(message);
        return false;
    }

    bool ok = keep(out, llvm.GetBufferStart(buffer), llvm.GetBufferSize(buffer), error);
    llvm.DisposeMemoryBuffer(buffer);
    return ok;
}

static bool verify(LLVMModuleRef module, kn_error *error) {
    char *message = NULL;
    bool broken = llvm.VerifyModule(module, LLVMReturnStatusAction, &message);
    if (broken) error_set(error, KN_ERROR_UNSUPPORTED, "invalid LLVM IR: %s", message);
    llvm.DisposeMessage(message);
    return !broken;
}

static bool optimize(LLVMTargetMachineRef machine, const target *t, LLVMModuleRef module, kn_error *error) {
    if (t->chaos && !verify(module, error)) return false;

    LLVMPassBuilderOptionsRef options = llvm.CreatePassBuilderOptions();
    const char *passes = t->gpu ? GPU_PASSES : needs_scalar_tuning(t) ? TUNING_PASSES : PASSES;
    bool ok = llvm_succeeded(llvm.RunPasses(module, passes, machine, options), "optimising", error);
    llvm.DisposePassBuilderOptions(options);
    return ok;
}

LLVMTargetMachineRef machine_for(const target *t, kn_error *error) {
    LLVMTargetRef found;
    char *message = NULL;
    if (llvm.GetTargetFromTriple(t->triple, &found, &message)) {
        error_set(error, KN_ERROR_UNSUPPORTED, "this LLVM cannot compile for %s: %s", t->triple, message);
        llvm.DisposeMessage(message);
        return NULL;
    }
    LLVMTargetMachineRef machine = llvm.CreateTargetMachine(found, t->triple, t->cpu, t->features, LLVMCodeGenLevelLess,
                                                            LLVMRelocPIC, LLVMCodeModelDefault);
    /* The quick selector takes the plain instructions, and leaves the others to the usual one. That saves a fifth. */
    if (!needs_scalar_tuning(t)) llvm.SetTargetMachineFastISel(machine, true);
    return machine;
}

static LLVMModuleRef new_module(LLVMTargetMachineRef machine, const target *t, LLVMContextRef context) {
    LLVMModuleRef module = llvm.ModuleCreateWithNameInContext(MODULE_NAME, context);
    LLVMTargetDataRef layout = llvm.CreateTargetDataLayout(machine);
    llvm.SetTarget(module, t->triple);
    llvm.SetModuleDataLayout(module, layout);
    llvm.DisposeTargetData(layout);
    return module;
}

bool emit_part(LLVMTargetMachineRef machine, const lir_module *m, const int *parts, int part, code_format format,
               code *out, kn_error *error) {
    LLVMContextRef context = llvm.ContextCreate();
    llvm.ContextSetDiscardValueNames(context, format != CODE_LLVM);
    LLVMModuleRef module = new_module(machine, m->target, context);
    bool ok = translate_module(m, parts, part, module) || error_no_memory(error);
    if (ok) add_cpu_check(m, module);
    if (ok) follow_conventions(m->target, module);
    ok = ok && optimize(machine, m->target, module, error);

    stack_meter meter = {0};
    if (ok && m->variants.count) ok = stack_meter_start(&meter, m, module, error);
    ok = ok && write_code(machine, module, format, out, error);
    ok = stack_meter_finish(&meter, &out->stack_bytes, error) && ok;

    llvm.DisposeModule(module);
    llvm.ContextDispose(context);
    return ok;
}

int64_t effort_of(const lir_function *f) {
    enum { FUNCTION_OVERHEAD = 40 };
    int64_t count = FUNCTION_OVERHEAD;
    EACH (x, f->code) count += x.op != LIR_CONSTANT;
    return count;
}

/* LLVM may hold the whole module, and much more for the function that it is compiling. The figures are about twice
 * those seen on x86-64. */
int64_t llvm_bytes(const lir_module *m, int threads) {
    enum { FIXED_BYTES = 32 << 20, HELD_BYTES = 1024, WORKING_BYTES = 4096 /* an instruction */, DATA_COPIES = 4 };
    enum { THREAD_BYTES = 8 << 20 };
    int64_t total = 0, largest = 0;
    EACH (f, m->functions) {
        total += effort_of(f);
        largest = max64(largest, effort_of(f));
    }
    return FIXED_BYTES + (int64_t)(threads - 1) * THREAD_BYTES + total * HELD_BYTES +
           min64(total, threads * largest) * WORKING_BYTES + m->data_bytes * DATA_COPIES;
}

bool emit_module(const lir_module *m, code_format format, code *out, kn_error *error) {
    *out = (code){0};
    if (!process_has_room(llvm_bytes(m, 1), "LLVM", error)) return false;

    compilation_begin(m->target);
    LLVMTargetMachineRef machine = machine_for(m->target, error);
    bool ok = machine && emit_part(machine, m, NULL, 0, format, out, error);
    if (machine) llvm.DisposeTargetMachine(machine);
    compilation_end();
    return ok;
}
