/* From a CPU's name to its features. A name may end in options, as in cortex-m7+nofp.dp. */
#include "codegen/targets/targets.h"
#include <llvm/Config/llvm-config.h>
#include <stdio.h>
#include <string.h>

#define WASM_SIMD "+simd128,+nontrapping-fptoint,+sign-ext"
#define NO_VECTOR_FLOATS "-mve.fp"
#define NO_VECTORS NO_VECTOR_FLOATS ",-mve"
#define NO_FLOAT_UNIT NO_VECTORS ",-fp-armv8d16sp,-vfp4d16sp,-fp64,-vfp2sp,-fpregs,+soft-float"

static const struct cpu_row {
    cpu_family family;
    int first_llvm, last_llvm;
    const char *names, *features;
} cpus[] = {
#include "codegen/targets/cpus.inc"
    {CPUS_WASM32, 19, 0, "generic,bleeding-edge", WASM_SIMD},
    {CPUS_WASM32, 19, 0, "mvp", ""},
    {CPUS_WASM32, 20, 0, "lime1", ""},
};

/* Of aarch64. In LLVM 19 only Clang knows them. */
static const struct alias {
    const char *names, *cpu;
} aliases[] = {{"cyclone,apple-a8,apple-a9", "apple-a7"},
               {"apple-m1", "apple-a14"},
               {"apple-m2", "apple-a15"},
               {"apple-m3", "apple-a16"},
               {"cobalt-100", "neoverse-n2"},
               {"grace", "neoverse-v2"}};

static const struct option {
    cpu_family family;
    const char *name, *needs, *features;
} options[] = {
    {CPUS_X86_64, "avxvnni", "+avx2", "+avxvnni"},
    {CPUS_X86_64, "avx512vnni", "+avx512bw", "+avx512vnni"},
    {CPUS_X86_64, "avx512bf16", "+avx512bw", "+avx512bf16"},
    {CPUS_AARCH64, "dotprod", NULL, "+dotprod"},
    {CPUS_AARCH64, "bf16", NULL, "+bf16"},
    {CPUS_CORTEX_M, "nofp", NULL, NO_FLOAT_UNIT},
    {CPUS_CORTEX_M, "nofp.dp", NULL, "-fp64"},
    {CPUS_CORTEX_M, "nodsp", NULL, NO_VECTORS ",-dsp"},
    {CPUS_CORTEX_M, "nomve", NULL, NO_VECTORS},
    {CPUS_CORTEX_M, "nomve.fp", NULL, NO_VECTOR_FLOATS},
    {CPUS_CORTEX_M, "softfp", "+vfp2sp", ""},
};

static bool is_offered(const struct cpu_row *row, const platform *p) {
    return row->family == p->family && LLVM_VERSION_MAJOR >= row->first_llvm &&
           (!row->last_llvm || LLVM_VERSION_MAJOR <= row->last_llvm);
}

static bool choose_named(target *t, const platform *p, const char *name, kn_error *error) {
    suggestion s = {.wrong = name};
    for (const struct alias *a = aliases; p->family == CPUS_AARCH64 && a < aliases + COUNT_OF(aliases); a++) {
        if (is_listed(a->names, name, strlen(name))) name = a->cpu;
        offer_names(&s, a->names);
    }

    for (const struct cpu_row *row = cpus; row < cpus + COUNT_OF(cpus); row++) {
        if (!is_offered(row, p) || !is_listed(row->names, name, strlen(name))) continue;
        snprintf(t->cpu, sizeof t->cpu, "%s", name);
        target_add_features(t, row->features);
        return true;
    }

    for (const struct cpu_row *row = cpus; row < cpus + COUNT_OF(cpus); row++)
        if (is_offered(row, p)) offer_names(&s, row->names);
    return error_set(error, KN_ERROR_INVALID, "unknown CPU \"%s\" for %s; the nearest is %s, and the usual one is %s",
                     name, p->name, s.nearest, p->cpu);
}

static bool add_option(target *t, const platform *p, const char *name, size_t length, kn_error *error) {
    char known[128] = "";
    for (const struct option *o = options; o < options + COUNT_OF(options); o++) {
        if (o->family != p->family) continue;
        snprintf(known + strlen(known), sizeof known - strlen(known), " +%s", o->name);
        if (!is_listed(o->name, name, length)) continue;

        if (o->needs && !target_has_feature(t, o->needs))
            return error_set(error, KN_ERROR_INVALID, "the option +%s needs a CPU with %s, which %s lacks", o->name,
                             o->needs + 1, t->cpu);
        target_add_features(t, o->features);
        return true;
    }
    return error_set(error, KN_ERROR_INVALID, "unknown option \"+%.*s\" of the CPU; %s has%s", (int)length, name,
                     p->name, *known ? known : " none");
}

/* A Cortex-M's triple says whether its floating-point unit is on. */
static bool settle_float_unit(target *t, const platform *p, kn_error *error) {
    bool is_hard = passes_floats_in_registers(p);
    if (is_hard && !target_has_feature(t, "+vfp2sp"))
        return error_set(error, KN_ERROR_INVALID,
                         "%s has no floating-point unit, which %s needs; give a target that ends in -eabi", t->cpu,
                         p->name);
    if (!is_hard && !strstr(t->cpu_name, "+softfp")) target_add_features(t, NO_FLOAT_UNIT);
    return true;
}

bool choose_cpu(target *t, const platform *p, const char *cpu, kn_error *error) {
    char name[sizeof t->cpu];
    if (strcmp(cpu, "cortex-m0+") == 0) cpu = "cortex-m0plus";
    if (strchr(cpu, ','))
        return error_set(error, KN_ERROR_INVALID, "\"%s\": only an export for x86-64 takes a list of CPUs", cpu);
    if (strlen(cpu) >= sizeof name)
        return error_set(error, KN_ERROR_INVALID, "unknown CPU \"%s\": it is too long", cpu);
    size_t length = strcspn(cpu, "+");
    snprintf(name, sizeof name, "%.*s", (int)length, cpu);
    snprintf(t->cpu_name, sizeof t->cpu_name, "%s", cpu);

    bool lists_extensions = t->architecture == ARCH_RISCV && strncmp(name, "rv", 2) == 0;
    if (!(lists_extensions ? choose_riscv_extensions : choose_named)(t, p, name, error)) return false;
    for (const char *option = cpu + length; *option++; option += length) {
        length = strcspn(option, "+");
        if (!add_option(t, p, option, length, error)) return false;
    }
    if (p->family == CPUS_ARMV7) target_add_features(t, "+neon");
    return p->family != CPUS_CORTEX_M || settle_float_unit(t, p, error);
}
