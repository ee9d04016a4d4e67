/* The command that links an export. */
#include "codegen/codegen.h"
#include "codegen/targets/targets.h"
#include <string.h>

static void put_cortex_m_flags(text *out, const target *t, const platform *p) {
    const char *softfp = strstr(t->cpu_name, "+softfp");
    if (softfp)
        text_printf(out, " -mcpu=%.*s%s -mfloat-abi=softfp", (int)(softfp - t->cpu_name), t->cpu_name,
                    softfp + strlen("+softfp"));
    else
        text_printf(out, " -mcpu=%s -mfloat-abi=%s", t->cpu_name, passes_floats_in_registers(p) ? "hard" : "soft");
    text_printf(out, " -Wl,-z,noexecstack"); /* else GNU ld warns that only LLVM's objects say so */
}

/* The toolchain has libraries for a few sets of extensions only, so those that do not matter to them are left out. */
static void put_riscv32_flags(text *out, const target *t) {
    text_printf(out, " -march=rv32i");
    for (const char *letter = "mafdc"; *letter; letter++)
        if (target_has_feature(t, (char[]){'+', *letter, '\0'})) text_printf(out, "%c", *letter);
    text_printf(out, " -mabi=ilp32%s", t->has_f64 ? "d" : t->has_f32 ? "f" : "");
}

void put_compiler_command(text *out, const target *t) {
    const platform *p = find_platform(t->triple, NULL);
    text_printf(out, "%s", target_is_foreign(t) ? p->compiler : "cc");
    if (p->family == CPUS_CORTEX_M) put_cortex_m_flags(out, t, p);
    if (p->family == CPUS_RISCV32) put_riscv32_flags(out, t);
}

const char *openblas_argument(const target *t) { return strstr(t->triple, "-msvc") ? "openblas.lib" : "-lopenblas"; }
