/* How much stack an export takes. LLVM tells a function's frame only in a warning that it is too large, so each
 * function gets a limit of 0. The loop IR has the calls. */
#include "codegen/llvm.h"
#include <stdlib.h>
#include <string.h>

#define FRAME_WARNING "stack frame size ("
#define BEFORE_THE_NAME "in function '"

static int function_number(const lir_module *m, const char *name) {
    size_t length = strcspn(name, "'"), prefix = strlen(PRIVATE_PREFIX);
    if (strncmp(name, PRIVATE_PREFIX, prefix) == 0 && name[prefix] >= '0' && name[prefix] <= '9')
        return (int)strtol(name + prefix, NULL, 10);
    EACH (f, m->functions)
        if (f->name && strlen(f->name) == length && strncmp(f->name, name, length) == 0) return f_at;
    return -1;
}

static void note_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *context) {
    stack_meter *meter = context;
    char *message = llvm.GetDiagInfoDescription(diagnostic);
    const char *size = strstr(message, FRAME_WARNING), *name = strstr(message, BEFORE_THE_NAME);
    int number = size && name ? function_number(meter->module, name + strlen(BEFORE_THE_NAME)) : -1;
    if (number >= 0) meter->frames[number] = strtoll(size + strlen(FRAME_WARNING), NULL, 10);

    if (llvm.GetDiagInfoSeverity(diagnostic) == LLVMDSError)
        error_set(&meter->error, KN_ERROR_UNSUPPORTED, "LLVM could not emit code: %s", message);
    llvm.DisposeMessage(message);
}

bool stack_meter_start(stack_meter *meter, const lir_module *m, LLVMModuleRef module, kn_error *error) {
    *meter = (stack_meter){.module = m, .frames = memory_zeroed((size_t)m->functions.count * sizeof(int64_t))};
    if (!meter->frames) return error_no_memory(error);

    llvm.ContextSetDiagnosticHandler(llvm.GetModuleContext(module), note_diagnostic, meter);
    for (LLVMValueRef f = llvm.GetFirstFunction(module); f; f = llvm.GetNextFunction(f))
        if (!llvm.IsDeclaration(f)) llvm.AddTargetDependentFunctionAttr(f, "warn-stack-size", "0");
    return true;
}

/* A frame's size leaves out what aligning it for vectors may skip, and on x86 the return address and the red zone. */
static int64_t unlisted_bytes(const target *t) {
    enum { RED_ZONE = 128 };
    return t->vector_bytes + (t->architecture == ARCH_X86_64 ? t->pointer_bytes + RED_ZONE : 0);
}

static bool is_only_called(const lir_function *f, lir_value address) {
    bool is_called = false;
    EACH (x, f->code) {
        is_called |= x.op == LIR_CALL && x.operands[0] == address;
        for (int i = 0; x.op == LIR_CALL && i < x.list_count; i++)
            if (f->lists.items[x.list_start + i] == address) return false;
    }
    return is_called;
}

/* Callees come before their callers. A function that takes another's address is taken to call it from its own deepest
 * callee, as a launcher does with a task. */
static int64_t deepest_call(const lir_module *m, int64_t *frames) {
    int64_t deepest = 0;
    EACH (f, m->functions) {
        int64_t called = 0, passed = 0;
        EACH (x, f->code)
            if (x.op == LIR_ADDRESS) {
                int64_t *most = is_only_called(f, x_at) ? &called : &passed;
                *most = max64(*most, frames[x.number.i]);
            }
        frames[f_at] += unlisted_bytes(f->module->target) + called + passed;
        deepest = max64(deepest, frames[f_at]);
    }
    return deepest;
}

bool stack_meter_finish(stack_meter *meter, int64_t *bytes, kn_error *error) {
    if (meter->frames) *bytes = deepest_call(meter->module, meter->frames);
    kn_free(meter->frames);
    if (meter->error.status && error) *error = meter->error;
    return !meter->error.status;
}
