/* The CPUs that Kiln knows, and their features. */
#include "codegen/targets/targets.h"
#include <stdio.h>
#include <string.h>

#define X86_V2 "+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt"
#define X86_V3 X86_V2 ",+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+movbe"
#define X86_V4 X86_V3 ",+avx512f,+avx512vl,+avx512bw,+avx512dq,+avx512cd"

static const struct preset {
    cpu_family family;
    const char *cpu, *features;
} presets[] = {
    {CPUS_X86_64, "x86-64-v2", X86_V2},
    {CPUS_X86_64, "x86-64", ""},
    {CPUS_X86_64, "x86-64-v3", X86_V3},
    {CPUS_X86_64, "x86-64-v4", X86_V4},
    {CPUS_AARCH64, "generic", "+neon"},
    {CPUS_AARCH64, "cortex-a53", "+neon"},
    {CPUS_AARCH64, "cortex-a55", "+neon,+lse"},
    {CPUS_AARCH64, "cortex-a72", "+neon"},
    {CPUS_AARCH64, "cortex-a76", "+neon,+lse"},
    {CPUS_AARCH64, "neoverse-n1", "+neon,+lse"},
    {CPUS_WASM32, "generic", "+simd128,+nontrapping-fptoint,+sign-ext"},
    {CPUS_CORTEX_M, "cortex-m4", ""},
};

bool target_has_feature(const target *t, const char *feature) {
    return is_listed(t->features, feature, strlen(feature));
}

void target_add_features(target *t, const char *features) {
    size_t used = strlen(t->features);
    if (*features) snprintf(t->features + used, sizeof t->features - used, "%s%s", used ? "," : "", features);
}

bool choose_cpu(target *t, const platform *p, const char *cpu, kn_error *error) {
    char known[256] = "";
    for (const struct preset *row = presets; row < presets + COUNT_OF(presets); row++) {
        if (row->family != p->family) continue;
        if (strcmp(row->cpu, cpu) == 0) {
            snprintf(t->cpu, sizeof t->cpu, "%s", cpu);
            target_add_features(t, row->features);
            return true;
        }
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", *known ? ", " : "", row->cpu);
    }
    return error_set(error, KN_ERROR_INVALID, "unknown CPU \"%s\" for %s; its CPUs are %s", cpu, p->name, known);
}
