/* The targets that Kiln knows, and what each can do. */
#include "codegen/llvm.h"
#include <stdio.h>
#include <string.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#define NATIVE "native"

/* A triple is an architecture and any of its words, joined by hyphens. All such give the same code. */
static const struct platform {
    const char *triple, *names, *words;
} platforms[] = {
    [ARCH_X86_64] = {"x86_64-unknown-linux-gnu", "x86_64,amd64", "unknown,pc,linux,gnu,musl"},
    [ARCH_AARCH64] = {"aarch64-unknown-linux-gnu", "aarch64,arm64", "unknown,linux,gnu,musl"},
    [ARCH_WASM32] = {"wasm32-unknown-unknown", "wasm32", "unknown,wasi,wasip1"},
    [ARCH_ARM] = {"thumbv7em-unknown-none-eabihf", "thumbv7em,armv7em,arm", "unknown,none,eabihf"},
};

#define X86_V2 "+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt"
#define X86_V3 X86_V2 ",+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+movbe"
#define X86_V4 X86_V3 ",+avx512f,+avx512vl,+avx512bw,+avx512dq,+avx512cd"

/* The first row of an architecture is its usual CPU. */
static const struct preset {
    architecture architecture;
    const char *cpu, *features;
} presets[] = {
    {ARCH_X86_64, "x86-64-v2", X86_V2},
    {ARCH_X86_64, "x86-64", ""},
    {ARCH_X86_64, "x86-64-v3", X86_V3},
    {ARCH_X86_64, "x86-64-v4", X86_V4},
    {ARCH_AARCH64, "generic", "+neon"},
    {ARCH_AARCH64, "cortex-a53", "+neon"},
    {ARCH_AARCH64, "cortex-a55", "+neon,+lse"},
    {ARCH_AARCH64, "cortex-a72", "+neon"},
    {ARCH_AARCH64, "cortex-a76", "+neon,+lse"},
    {ARCH_AARCH64, "neoverse-n1", "+neon,+lse"},
    {ARCH_WASM32, "generic", "+simd128,+nontrapping-fptoint,+sign-ext"},
    {ARCH_ARM, "cortex-m4", ""},
};

#if defined(__x86_64__)
#define HOST_ARCHITECTURE ARCH_X86_64
#elif defined(__aarch64__)
#define HOST_ARCHITECTURE ARCH_AARCH64
#else
#error "Kiln itself runs on x86-64 and aarch64"
#endif

/* Whether a list with commas holds the first `length` bytes of `word`. */
static bool is_listed(const char *list, const char *word, size_t length) {
    for (size_t item; *list; list += item + (list[item] == ',')) {
        item = strcspn(list, ",");
        if (item == length && strncmp(list, word, length) == 0) return true;
    }
    return false;
}

bool target_has_feature(const target *t, const char *feature) {
    return is_listed(t->features, feature, strlen(feature));
}

bool target_is_foreign(const target *t) { return t->architecture != HOST_ARCHITECTURE; }

/* All that planning asks of an x86 CPU. For the host they are found without LLVM, so that planning need not wait. */
typedef enum planned_feature {
    SSE4_1,
    SSE4A,
    AVX2,
    FMA,
    F16C,
    AVX_VNNI,
    AVX512F,
    AVX512VL,
    AVX512BW,
    AVX512_VNNI
} planned_feature;
static const char *const planned_features[] = {"+sse4.1",  "+sse4a",   "+avx2",     "+fma",      "+f16c",
                                               "+avxvnni", "+avx512f", "+avx512vl", "+avx512bw", "+avx512vnni"};

static bool has(const target *t, planned_feature feature) { return target_has_feature(t, planned_features[feature]); }

static void describe_x86(target *t) {
    t->has_avx512 = has(t, AVX512F) && has(t, AVX512VL) && has(t, AVX512BW);
    t->vector_bytes = t->has_avx512 ? 64 : has(t, AVX2) ? 32 : 16;
    t->vector_registers = t->has_avx512 ? 32 : 16;
    t->has_fma = has(t, FMA);
    t->has_rounding = has(t, SSE4_1);
    t->has_f16_conversion = has(t, F16C);
    t->has_byte_dot = has(t, t->has_avx512 ? AVX512_VNNI : AVX_VNNI);
    t->streams_by_itself = has(t, SSE4A); /* only AMD has it */
    if (t->has_avx512) t->l2_bytes = 1 << 20;
}

static void describe_machine(target *t) {
    t->pointer_bytes = 8;
    t->vector_bytes = 16;
    t->vector_registers = 32;
    t->has_f64 = true;
    t->l1_bytes = 32 << 10;
    t->l2_bytes = 512 << 10;
    t->l3_bytes = 16 << 20;
    t->prefetches = t->architecture == ARCH_X86_64 || t->architecture == ARCH_AARCH64;
    switch (t->architecture) {
    case ARCH_X86_64: describe_x86(t); break;
    case ARCH_AARCH64: t->has_fma = t->has_rounding = t->has_f16_conversion = true; break;
    case ARCH_WASM32:
        t->pointer_bytes = 4;
        t->vector_registers = 16; /* the fewest that an engine has to map its values to */
        t->has_rounding = true;
        break;
    case ARCH_ARM: /* no caches, and little memory: the small sizes keep tiles, and so the workspace, small */
        t->pointer_bytes = 4;
        t->vector_bytes = 0;
        t->has_f64 = false;
        t->has_fma = true;
        t->l1_bytes = 8 << 10;
        t->l2_bytes = 16 << 10;
        t->l3_bytes = 64 << 10;
        break;
    }
}

static bool host_has(planned_feature feature) {
#if defined(__x86_64__)
    unsigned a = 0, b, c = 0, d;
    __builtin_cpu_init();
    switch (feature) {
    case SSE4_1: return __builtin_cpu_supports("sse4.1");
    case SSE4A: return __builtin_cpu_supports("sse4a");
    case AVX2: return __builtin_cpu_supports("avx2");
    case FMA: return __builtin_cpu_supports("fma");
    case F16C: return __builtin_cpu_supports("avx") && __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C;
    case AVX_VNNI: return __builtin_cpu_supports("avx2") && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a & bit_AVXVNNI;
    case AVX512F: return __builtin_cpu_supports("avx512f");
    case AVX512VL: return __builtin_cpu_supports("avx512vl");
    case AVX512BW: return __builtin_cpu_supports("avx512bw");
    case AVX512_VNNI: return __builtin_cpu_supports("avx512vnni");
    }
#endif
    (void)feature;
    return false;
}

static void list_planned_features(target *t) {
    char *end = stpcpy(t->features, "");
    for (int i = 0; i < COUNT_OF(planned_features); i++)
        if (host_has((planned_feature)i)) end = stpcpy(stpcpy(end, planned_features[i]), ",");
}

static void copy_message(char *to, size_t size, char *message) {
    snprintf(to, size, "%s", message);
    llvm.DisposeMessage(message);
}

static bool spells(const struct platform *p, const char *triple) {
    for (const char *list = p->names;; list = p->words) {
        size_t length = strcspn(triple, "-");
        if (!is_listed(list, triple, length)) return false;
        if (!triple[length]) return true;
        triple += length + 1;
    }
}

static bool find_architecture(const char *triple, architecture *found, kn_error *error) {
    for (int a = 0; a < COUNT_OF(platforms); a++) {
        *found = (architecture)a;
        /* Without its last word an ARM triple would mean floats in integer registers. */
        if (spells(&platforms[a], triple) && (a != ARCH_ARM || strstr(triple, "-eabihf"))) return true;
    }
    return error_set(error, KN_ERROR_INVALID,
                     "unknown target \"%s\"; the targets are x86_64-linux-gnu, aarch64-linux-gnu, wasm32 and "
                     "thumbv7em-none-eabihf",
                     triple);
}

/* NULL for `cpu` is the usual one. */
static const struct preset *find_preset(architecture a, const char *cpu, kn_error *error) {
    char known[256] = "";
    for (const struct preset *p = presets; p < presets + COUNT_OF(presets); p++) {
        if (p->architecture != a) continue;
        if (!cpu || strcmp(p->cpu, cpu) == 0) return p;
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", *known ? ", " : "", p->cpu);
    }
    error_set(error, KN_ERROR_INVALID, "unknown CPU \"%s\" for %s; its CPUs are %s%s", cpu, platforms[a].triple, known,
              a == HOST_ARCHITECTURE ? ", native" : "");
    return NULL;
}

bool target_describe(target *t, const char *triple, const char *cpu, kn_error *error) {
    architecture a = HOST_ARCHITECTURE;
    if (triple && !find_architecture(triple, &a, error)) return false;
    bool native = cpu ? a == HOST_ARCHITECTURE && strcmp(cpu, NATIVE) == 0 : !triple;
    const struct preset *preset = find_preset(a, native ? NULL : cpu, error);
    if (!preset) return false;

    *t = (target){.architecture = a};
    snprintf(t->triple, sizeof t->triple, "%s", platforms[a].triple);
    snprintf(t->cpu, sizeof t->cpu, "%s", native ? NATIVE : preset->cpu);
    snprintf(t->features, sizeof t->features, "%s", preset->features);
    if (native) list_planned_features(t);
    describe_machine(t);
    return true;
}

bool target_complete(target *t, kn_error *error) {
    if (!llvm_load(error)) return false;
    if (strcmp(t->cpu, NATIVE) != 0) return true;

    llvm_enter();
    copy_message(t->cpu, sizeof t->cpu, llvm.GetHostCPUName());
    copy_message(t->features, sizeof t->features, llvm.GetHostCPUFeatures());
    llvm_leave();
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
                             t->cpu, (int)length - 1, feature + 1);
    }
    return true;
}
