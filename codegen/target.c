/* The targets that Kiln knows, and what each can do. */
#include "codegen/llvm.h"
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static void initialize_once(void) {
    LLVMInitializeAllTargetInfos();
    LLVMInitializeAllTargets();
    LLVMInitializeAllTargetMCs();
    LLVMInitializeAllAsmPrinters();
    LLVMInitializeAllAsmParsers();
}

void llvm_initialize(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize_once);
}

bool llvm_succeeded(LLVMErrorRef failure, const char *doing, kn_error *error) {
    if (!failure) return true;
    char *message = LLVMGetErrorMessage(failure);
    error_set(error, KN_ERROR_UNSUPPORTED, "%s: %s", doing, message);
    LLVMDisposeErrorMessage(message);
    return false;
}

#define X86_V2 "+sse4.1"
#define X86_V3 X86_V2 ",+avx2,+fma,+f16c"

/* The first row of a triple is its usual CPU. */
static const struct preset {
    architecture architecture;
    const char *triple, *cpu, *features;
} presets[] = {
    {ARCH_X86_64, "x86_64-unknown-linux-gnu", "x86-64-v2", X86_V2},
    {ARCH_X86_64, "x86_64-unknown-linux-gnu", "x86-64", ""},
    {ARCH_X86_64, "x86_64-unknown-linux-gnu", "x86-64-v3", X86_V3},
    {ARCH_X86_64, "x86_64-unknown-linux-gnu", "x86-64-v4", X86_V3 ",+avx512f,+avx512vl,+avx512bw"},
    {ARCH_AARCH64, "aarch64-unknown-linux-gnu", "generic", "+neon"},
};

#if defined(__x86_64__)
#define HOST_ARCHITECTURE ARCH_X86_64
#elif defined(__aarch64__)
#define HOST_ARCHITECTURE ARCH_AARCH64
#else
#error "Kiln itself runs on x86-64 and aarch64"
#endif

static bool has_feature(const target *t, const char *feature) {
    size_t length = strlen(feature);
    for (const char *at = t->features; (at = strstr(at, feature)); at++)
        if (at[length] == ',' || !at[length]) return true;
    return false;
}

static void describe_machine(target *t) {
    bool x86 = t->architecture == ARCH_X86_64;
    t->pointer_bytes = 8;
    t->has_f64 = true;
    t->has_avx512 = has_feature(t, "+avx512f") && has_feature(t, "+avx512vl") && has_feature(t, "+avx512bw");
    t->vector_bytes = t->has_avx512 ? 64 : has_feature(t, "+avx2") ? 32 : 16;
    t->vector_registers = t->has_avx512 || !x86 ? 32 : 16;
    t->has_fma = !x86 || has_feature(t, "+fma");
    t->has_rounding = !x86 || has_feature(t, "+sse4.1");
    t->has_f16_conversion = !x86 || has_feature(t, "+f16c");
    t->l1_bytes = 32 << 10;
    t->l2_bytes = t->has_avx512 ? 1 << 20 : 512 << 10;
    t->l3_bytes = 16 << 20;
}

static void copy_message(char *to, size_t size, char *message) {
    snprintf(to, size, "%s", message);
    LLVMDisposeMessage(message);
}

bool target_describe(target *t, const char *triple, const char *cpu, kn_error *error) {
    bool native = !cpu || strcmp(cpu, "native") == 0;
    const struct preset *found = NULL;
    for (const struct preset *p = presets; !found && p < presets + COUNT_OF(presets); p++)
        if ((triple ? strcmp(p->triple, triple) == 0 : p->architecture == HOST_ARCHITECTURE) &&
            (native || strcmp(p->cpu, cpu) == 0))
            found = p;
    if (!found)
        return error_set(error, KN_ERROR_INVALID, "unknown target \"%s\" or CPU \"%s\"", triple ? triple : "host",
                         native ? "native" : cpu);
    llvm_initialize();
    *t = (target){.architecture = found->architecture};
    snprintf(t->triple, sizeof t->triple, "%s", found->triple);
    snprintf(t->cpu, sizeof t->cpu, "%s", found->cpu);
    snprintf(t->features, sizeof t->features, "%s", found->features);
    if (native && !triple) {
        copy_message(t->cpu, sizeof t->cpu, LLVMGetHostCPUName());
        copy_message(t->features, sizeof t->features, LLVMGetHostCPUFeatures());
    }
    describe_machine(t);
    return true;
}
