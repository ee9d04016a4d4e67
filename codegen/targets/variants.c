/* From a list of x86 CPUs to the variants of an object that picks one at run time. */
#include "codegen/codegen.h"
#include "codegen/targets/targets.h"
#include "codegen/targets/x86.h"
#include <stdio.h>
#include <string.h>

/* Wider vectors are better, and then more features. */
static int merit_of(const target *t) {
    x86_bits needed = x86_bits_needed(t);
    int features = 0;
    for (int w = 0; w < CPUID_WORDS; w++) features += __builtin_popcount(needed.words[w]);
    return t->vector_bytes * 32 * CPUID_WORDS + features;
}

static void insert(cpu_variants *list, cpu_variant variant) {
    int at = list->count++;
    for (; at > 0 && list->at[at - 1].merit > variant.merit; at--) list->at[at] = list->at[at - 1];
    list->at[at] = variant;
}

static bool has_variant(const cpu_variants *list, const char *cpu) {
    for (int i = 0; i < list->count; i++)
        if (strcmp(list->at[i].cpu, cpu) == 0) return true;
    return false;
}

static bool add_variant(cpu_variants *list, const char *triple, const char *cpu, kn_error *error) {
    target t;
    if (strcmp(cpu, NATIVE_CPU) == 0) return error_set(error, KN_ERROR_INVALID, "a list of CPUs cannot hold native");
    if (!target_describe(&t, triple, cpu, error)) return false;
    if (has_variant(list, cpu)) return true;
    if (list->count + 2 > MOST_VARIANTS) return error_set(error, KN_ERROR_INVALID, "the list has too many CPUs");

    cpu_variant variant = {.merit = merit_of(&t)};
    snprintf(variant.cpu, sizeof variant.cpu, "%s", t.cpu_name);
    insert(list, variant);

    const char *dots = t.has_avx512 ? "+avx512vnni" : "+avxvnni";
    if (t.vector_bytes < 32 || target_has_feature(&t, dots)) return true;
    variant.is_twin = true; /* and with the same merit it follows at once */
    if (snprintf(variant.cpu, sizeof variant.cpu, "%s%s", t.cpu_name, dots) < (int)sizeof variant.cpu)
        insert(list, variant);
    return true;
}

bool list_cpu_variants(cpu_variants *list, const char *triple, const char *cpus, kn_error *error) {
    const platform *p = find_platform(triple, error);
    *list = (cpu_variants){0};
    if (!p) return false;
    if (p->family != CPUS_X86_64 || !cpus || !strchr(cpus, ',')) return true;

    for (size_t length;; cpus += length + 1) {
        char cpu[2 * sizeof list->at->cpu];
        length = strcspn(cpus, ",");
        snprintf(cpu, sizeof cpu, "%.*s", (int)length, cpus);
        if (!add_variant(list, triple, cpu, error)) return false;
        if (!cpus[length]) return true;
    }
}
