/* Runs LLVM. The loop IR is vectorised already, so a few cheap passes do as well as -O3 in half the time. */
#include "codegen/llvm.h"
#include "runtime/host/room.h"
#include "runtime/host/threads.h"
#include <string.h>

/* Plain `instcombine`, and `licm` outside `loop-mssa`, end the process. */
#define PASSES "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm))"

enum { INSTRUCTIONS_WORTH_A_THREAD = 250, FUNCTION_OVERHEAD = 40 /* instructions */ };

typedef struct job {
    const lir_module *module;
    const int *parts;
    int part;
    code_format format;
    code result;
    kn_error error;
} job;

static void keep(job *j, const char *bytes, size_t size) {
    j->result = (code){memory_alloc(size + 1), size};
    if (!j->result.bytes) {
        error_no_memory(&j->error);
        return;
    }
    memcpy(j->result.bytes, bytes, size);
    j->result.bytes[size] = '\0';
}

static void write_code(job *j, LLVMTargetMachineRef machine, LLVMModuleRef module) {
    char *message = NULL;
    LLVMMemoryBufferRef buffer;
    if (j->format == CODE_LLVM) {
        message = llvm.PrintModuleToString(module);
        keep(j, message, strlen(message));
    } else if (llvm.TargetMachineEmitToMemoryBuffer(
                   machine, module, j->format == CODE_OBJECT ? LLVMObjectFile : LLVMAssemblyFile, &message, &buffer)) {
        error_set(&j->error, KN_ERROR_UNSUPPORTED, "LLVM could not emit code: %s", message);
    } else {
        keep(j, llvm.GetBufferStart(buffer), llvm.GetBufferSize(buffer));
        llvm.DisposeMemoryBuffer(buffer);
    }
    llvm.DisposeMessage(message);
}

static bool optimize(job *j, LLVMTargetMachineRef machine, LLVMModuleRef module) {
    char *message = NULL;
    bool broken = j->module->target->chaos && llvm.VerifyModule(module, LLVMReturnStatusAction, &message);
    if (broken) error_set(&j->error, KN_ERROR_UNSUPPORTED, "invalid LLVM IR: %s", message);
    llvm.DisposeMessage(message);
    if (broken) return false;
    LLVMPassBuilderOptionsRef options = llvm.CreatePassBuilderOptions();
    bool ok = llvm_succeeded(llvm.RunPasses(module, PASSES, machine, options), "optimising", &j->error);
    llvm.DisposePassBuilderOptions(options);
    return ok;
}

static void *run_job(void *argument) {
    job *j = argument;
    const target *t = j->module->target;
    LLVMTargetRef found;
    char *message = NULL;
    if (llvm.GetTargetFromTriple(t->triple, &found, &message)) {
        error_set(&j->error, KN_ERROR_UNSUPPORTED, "this LLVM cannot compile for %s: %s", t->triple, message);
        llvm.DisposeMessage(message);
        return NULL;
    }
    LLVMTargetMachineRef machine = llvm.CreateTargetMachine(found, t->triple, t->cpu, t->features, LLVMCodeGenLevelLess,
                                                            LLVMRelocPIC, LLVMCodeModelDefault);
    LLVMContextRef context = llvm.ContextCreate();
    LLVMModuleRef module = llvm.ModuleCreateWithNameInContext(MODULE_NAME, context);
    LLVMTargetDataRef layout = llvm.CreateTargetDataLayout(machine);
    llvm.SetTarget(module, t->triple);
    llvm.SetModuleDataLayout(module, layout);
    llvm.DisposeTargetData(layout);
    if (translate_module(j->module, j->parts, j->part, module)) {
        add_cpu_check(t, module);
        if (optimize(j, machine, module)) write_code(j, machine, module);
    } else {
        error_no_memory(&j->error);
    }
    llvm.DisposeModule(module);
    llvm.ContextDispose(context);
    llvm.DisposeTargetMachine(machine);
    return NULL;
}

static bool collect(const job *j, code *out, kn_error *error) {
    *out = j->result;
    if (j->error.status && error) *error = j->error;
    return !j->error.status;
}

static int64_t effort(const lir_function *f) {
    int64_t count = FUNCTION_OVERHEAD;
    EACH (x, f->code) count += x.op != LIR_CONSTANT;
    return count;
}

/* LLVM aborts if an allocation fails. It holds the whole module, and much more for the function that it is compiling.
 * The figures are about twice those seen on x86-64. */
static int64_t llvm_bytes(const lir_module *m, int threads) {
    enum { FIXED_BYTES = 32 << 20, HELD_BYTES = 1024, WORKING_BYTES = 4096 /* an instruction */, DATA_COPIES = 4 };
    enum { THREAD_BYTES = 8 << 20 };
    int64_t total = 0, largest = 0;
    EACH (f, m->functions) {
        total += effort(f);
        largest = max64(largest, effort(f));
    }
    return FIXED_BYTES + (int64_t)(threads - 1) * THREAD_BYTES + total * HELD_BYTES +
           min64(total, threads * largest) * WORKING_BYTES + m->data_bytes * DATA_COPIES;
}

static bool llvm_has_room(const lir_module *m, kn_error *error) {
    return process_has_room(llvm_bytes(m, 1), "LLVM", error);
}

/* At most `wanted`. Each thread but the caller's takes room that LLVM would otherwise have. */
static int affordable_threads(const lir_module *m, int wanted) {
    int threads = wanted;
    for (; threads > 1; threads--) {
        demand needed = thread_demand(threads - 1);
        needed.touched += llvm_bytes(m, threads);
        if (process_can_meet(needed, "LLVM", NULL)) break;
    }
    return threads;
}

bool emit_module(const lir_module *m, code_format format, code *out, kn_error *error) {
    if (!llvm_has_room(m, error)) return false;
    job j = {.module = m, .format = format};
    llvm_enter();
    run_job(&j);
    llvm_leave();
    return collect(&j, out, error);
}

/* Large functions first, each to the part that has least so far. Returns the number of parts. */
static int share_functions(const lir_module *m, int *parts) {
    int64_t total = 0, loads[MOST_OBJECTS] = {0};
    EACH (f, m->functions) total += effort(f);
    int count = (int)max64(1, min64(min64(total / INSTRUCTIONS_WORTH_A_THREAD, MOST_OBJECTS), kn_available_cores()));
    for (int64_t upper = INT64_MAX, lower = total / count / 2; upper > 0; upper = lower, lower /= 4)
        EACH (f, m->functions) {
            int64_t work = effort(f);
            if (work > upper || work <= lower) continue;
            parts[f_at] = 0;
            for (int part = 1; part < count; part++)
                if (loads[part] < loads[parts[f_at]]) parts[f_at] = part;
            loads[parts[f_at]] += work;
        }
    return count;
}

bool emit_objects(const lir_module *m, object_set *out, kn_error *error) {
    if (!llvm_has_room(m, error)) return false;
    int *parts = memory_zeroed((size_t)m->functions.count * sizeof *parts);
    if (!parts) return error_no_memory(error);
    *out = (object_set){.count = share_functions(m, parts)};
    job jobs[MOST_OBJECTS];
    pthread_t threads[MOST_OBJECTS];
    bool started[MOST_OBJECTS] = {false}, ok = true;
    int thread_count = affordable_threads(m, out->count);
    llvm_enter(); /* for the threads too */
    for (int i = 0; i < out->count; i++) {
        jobs[i] = (job){.module = m, .parts = out->count > 1 ? parts : NULL, .part = i, .format = CODE_OBJECT};
        started[i] = i > 0 && i < thread_count && thread_start(&threads[i], run_job, &jobs[i]);
    }
    for (int i = 0; i < out->count; i++) {
        if (started[i])
            pthread_join(threads[i], NULL);
        else
            run_job(&jobs[i]);
        ok &= collect(&jobs[i], &out->objects[i], error);
    }
    llvm_leave();
    kn_free(parts);
    if (!ok) object_set_free(out);
    return ok;
}

void object_set_free(object_set *set) {
    while (set->count) kn_free(set->objects[--set->count].bytes);
}
