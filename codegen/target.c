/* From a triple and a CPU to what the passes know: targets/ has the names, and this says what their features mean. */
#include "codegen/llvm.h"
#include "codegen/targets/targets.h"
#include "codegen/targets/x86.h"
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>

enum { X86_FLUSH_AND_READ_AS_ZERO = 0x8040, ARM_FLUSH = 1 << 24 };

static bool has(const target *t, const char *feature) { return target_has_feature(t, feature); }

static void describe_x86(target *t) {
    t->has_avx512 = has(t, "+avx512f") && has(t, "+avx512vl") && has(t, "+avx512bw");
    t->vector_bytes = t->has_avx512 ? 64 : has(t, "+avx2") ? 32 : 16;
    t->vector_registers = t->has_avx512 ? 32 : 16;
    t->has_f32 = t->has_f64 = t->prefetches = true;
    t->has_fma = has(t, "+fma");
    t->has_rounding = has(t, "+sse4.1");
    t->has_f16_conversion = has(t, "+f16c");
    t->dots = DOT_SHORTS;
    if (has(t, t->has_avx512 ? "+avx512vnni" : "+avxvnni")) t->dots |= DOT_MIXED_BYTES;
    if (t->has_avx512 && has(t, "+avx512bf16")) t->dots |= DOT_BF16;
    t->streams_by_itself = has(t, "+sse4a"); /* only AMD has it */
    t->flushing_bits = X86_FLUSH_AND_READ_AS_ZERO;
    if (t->has_avx512) t->l2_bytes = 1 << 20;
}

static void describe_aarch64(target *t) {
    t->vector_bytes = 16;
    t->vector_registers = 32;
    t->has_f32 = t->has_f64 = t->has_fma = t->has_rounding = t->has_f16_conversion = t->prefetches = true;
    t->dots = (has(t, "+dotprod") ? DOT_SIGNED_BYTES : 0) | (has(t, "+bf16") ? DOT_BF16 : 0);
    t->flushing_bits = ARM_FLUSH;
}

static void describe_wasm(target *t) {
    t->vector_bytes = has(t, "+simd128") ? 16 : 0;
    t->vector_registers = 16; /* the fewest that an engine has to map its values to */
    t->has_f32 = t->has_f64 = t->has_rounding = true;
    t->dots = t->vector_bytes ? DOT_SHORTS : 0;
}

/* Without vectors or a floating-point unit, sums are kept in the general registers that addresses leave. */
static void describe_arm(target *t) {
    bool has_neon = !t->is_microcontroller, has_helium = has(t, "+mve");
    t->has_f32 = has(t, "+vfp2sp");
    t->has_f64 = has(t, "+fp64");
    t->has_fma = has(t, "+vfp4d16sp");
    t->has_rounding = has(t, "+fp-armv8d16sp");
    t->vector_bytes = has_neon || has_helium ? 16 : 0;
    t->vector_registers = has_neon ? 16 : has_helium || !t->has_f32 ? 8 : 32;
    t->integer_registers = has(t, "+thumb2") ? 14 : 8;
    t->dots = has_helium ? DOT_WHOLE_VECTORS : !has_neon && has(t, "+dsp") ? DOT_SIGNED_BYTES : 0;
    t->prefetches = has_neon;
    t->flushing_bits = t->has_f32 ? ARM_FLUSH : 0;
}

/* Kiln uses the 128 bits that every vector unit has. */
static void describe_riscv(target *t) {
    t->has_f32 = t->has_fma = has(t, "+f");
    t->has_f64 = has(t, "+d");
    t->vector_bytes = has(t, "+v") || has(t, "+zvl128b") ? 16 : 0;
    t->vector_registers = t->has_f32 || t->vector_bytes ? 32 : 16;
    t->integer_registers = 26;
}

static const struct family {
    architecture architecture;
    int pointer_bytes;
    bool is_microcontroller;
    void (*describe)(target *);
} families[] = {
    [CPUS_X86_64] = {ARCH_X86_64, 8, false, describe_x86},  [CPUS_AARCH64] = {ARCH_AARCH64, 8, false, describe_aarch64},
    [CPUS_WASM32] = {ARCH_WASM32, 4, false, describe_wasm}, [CPUS_ARMV7] = {ARCH_ARM, 4, false, describe_arm},
    [CPUS_CORTEX_M] = {ARCH_ARM, 4, true, describe_arm},    [CPUS_RISCV64] = {ARCH_RISCV, 8, false, describe_riscv},
    [CPUS_RISCV32] = {ARCH_RISCV, 4, true, describe_riscv},
};

/* A microcontroller has no caches, and little memory: the small sizes keep tiles, and so the workspace, small. */
static void assume_caches(target *t) {
    t->l1_bytes = t->is_microcontroller ? 8 << 10 : 32 << 10;
    t->l2_bytes = t->is_microcontroller ? 16 << 10 : 512 << 10;
    t->l3_bytes = t->is_microcontroller ? 64 << 10 : 16 << 20;
}

static void choose_host_cpu(target *t) {
    snprintf(t->cpu, sizeof t->cpu, NATIVE_CPU);
    snprintf(t->cpu_name, sizeof t->cpu_name, NATIVE_CPU);
#if defined(__aarch64__)
    enum { DOT_PRODUCT_BIT = 20, BF16_BIT = 14 }; /* of Linux's hardware capabilities */
    if (getauxval(AT_HWCAP) >> DOT_PRODUCT_BIT & 1) target_add_features(t, "+dotprod");
    if (getauxval(AT_HWCAP2) >> BF16_BIT & 1) target_add_features(t, "+bf16");
#else
    add_x86_host_features(t);
#endif
}

bool target_describe(target *t, const char *triple, const char *cpu, kn_error *error) {
    const platform *p = find_platform(triple, error);
    if (!p) return false;
    const struct family *family = &families[p->family];
    *t = (target){.architecture = family->architecture,
                  .system = p->system,
                  .is_microcontroller = family->is_microcontroller,
                  .pointer_bytes = family->pointer_bytes};
    snprintf(t->triple, sizeof t->triple, "%s", p->triple);

    bool is_native = cpu ? t->architecture == HOST_ARCHITECTURE && strcmp(cpu, NATIVE_CPU) == 0 : !triple;
    if (is_native)
        choose_host_cpu(t);
    else if (!choose_cpu(t, p, cpu ? cpu : p->cpu, error))
        return false;

    assume_caches(t);
    family->describe(t);
    return true;
}

void target_describe_gpu(target *t) {
    memset(t, 0, sizeof *t);
    t->architecture = ARCH_NVPTX;
    t->gpu = t->has_f32 = t->has_f64 = t->has_fma = t->has_rounding = t->has_f16_conversion = true;
    t->pointer_bytes = 8;
    snprintf(t->triple, sizeof t->triple, "nvptx64-nvidia-cuda");
    snprintf(t->cpu, sizeof t->cpu, "sm_70");
    snprintf(t->cpu_name, sizeof t->cpu_name, "sm_70");
    snprintf(t->features, sizeof t->features, "+ptx70");
    assume_caches(t);
}

bool target_is_foreign(const target *t) { return t->architecture != HOST_ARCHITECTURE || t->system != OS_LINUX; }

static void copy_message(char *to, size_t size, char *message) {
    snprintf(to, size, "%s", message);
    llvm.DisposeMessage(message);
}

bool target_complete(target *t, kn_error *error) {
    if (!llvm_load(error)) return false;
    if (strcmp(t->cpu, NATIVE_CPU) != 0) return true;

    const target planned = *t;
    llvm_enter();
    copy_message(t->cpu, sizeof t->cpu, llvm.GetHostCPUName());
    copy_message(t->features, sizeof t->features, llvm.GetHostCPUFeatures());
    llvm_leave();
    target_add_features(t, planned.features); /* on aarch64 LLVM finds only some */
    memcpy(t->cpu_name, t->cpu, sizeof t->cpu_name);
    return true;
}

bool target_runs_here(const target *t, kn_error *error) {
    target here;
    if (!target_describe(&here, NULL, NULL, error) || !target_complete(&here, error)) return false;
    size_t length;
    for (const char *feature = t->features; *feature; feature += length + (feature[length] == ',')) {
        length = strcspn(feature, ",");
        if (*feature == '+' && !is_listed(here.features, feature, length))
            return error_set(error, KN_ERROR_UNSUPPORTED,
                             "this machine cannot run code for the CPU \"%s\": it lacks %.*s; leave the CPU unset, or "
                             "export the model",
                             t->cpu_name, (int)length - 1, feature + 1);
    }
    return true;
}
