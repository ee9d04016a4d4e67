/* The names of targets and CPUs, and the objects that they give. The long tests run those. */
#include "codegen/codegen.h"
#include "codegen/targets/x86.h"
#include "runtime/weights.h"
#include "tests/export/all_ops.h"
#include "tests/export/models.h"
#include "tests/export/scratch.h"
#include "tests/support/exported.h"

static void export_for(kn_graph *g, const char *triple, const char *cpu) {
    kn_compile_options compile = KN_COMPILE_DEFAULTS;
    kn_export_options options = KN_EXPORT_DEFAULTS;
    options.target = triple;
    compile.cpu = cpu;
    options.compile = &compile;
    expect_export(g, "model.o", &options);
}

/* The spellings are those of Clang, GCC, Rust and the NDK. */
static void usual_spellings_give_the_right_object(void **state) {
    (void)state;
    const char *const cases[][2] = {{"x86_64-pc-linux-musl", "elf64-x86-64"},
                                    {"x86_64-redhat-linux", "elf64-x86-64"},
                                    {"aarch64-none-linux-gnu", "elf64-littleaarch64"},
                                    {"aarch64-poky-linux", "elf64-littleaarch64"},
                                    {"arm-buildroot-linux-gnueabihf", "AAPCS VFP"},
                                    {"riscv32-esp-elf", "elf32-littleriscv"},
                                    {"arm64", "elf64-littleaarch64"},
                                    {"aarch64-none-linux-android24", "elf64-littleaarch64"},
                                    {"x86_64-linux-android", "elf64-x86-64"},
                                    {"x86_64-pc-windows-msvc19.29.30133", "COFF-x86-64"},
                                    {"x86_64-w64-mingw32", "COFF-x86-64"},
                                    {"arm64-windows", "COFF-ARM64"},
                                    {"aarch64-pc-windows-gnullvm", "COFF-ARM64"},
                                    {"x86_64-apple-darwin23.1.0", "Mach-O 64-bit x86-64"},
                                    {"aarch64-apple-darwin", "Platform: macos"},
                                    {"arm64-apple-ios15.0", "LC_VERSION_MIN_IPHONEOS|Platform: ios$"},
                                    {"aarch64-apple-ios-sim", "Platform: iossim"},
                                    {"arm-linux-gnueabihf", "NEONv1"},
                                    {"armv7-unknown-linux-musleabihf", "AAPCS VFP"},
                                    {"arm-none-eabi", "ARM v6S?-M"},
                                    {"arm-none-eabihf", "ARM v7E-M"},
                                    {"thumbv8m.main-none-eabihf", "ARM v8-M Mainline"},
                                    {"thumbv8.1m.main-none-eabihf", "MVE integer and float"},
                                    {"riscv64gc-unknown-linux-gnu", "FLOAT_ABI_DOUBLE"},
                                    {"riscv32-unknown-elf", "rv32i2p1_m2p0_a2p1_c2p0"},
                                    {"riscv32imafc-unknown-none-elf", "FLOAT_ABI_SINGLE"},
                                    {"wasm32-wasi", "WASM"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char command[512];
        export_for(with_extern(NULL), cases[i][0], NULL);
        snprintf(command, sizeof command,
                 LLVM_TOOLS "/llvm-readobj --file-headers --arch-specific --macho-version-min model.o > facts; "
                            "grep -qE '%s' facts",
                 cases[i][1]);
        if (system(command) != 0) fail_msg("%s: the object does not show %s", cases[i][0], cases[i][1]);
        expect_command("sed -n '/needs these symbols/,/Link with/p' model.h | grep -qw halve");
    }
}

static void expect_compiles(const char *triple, const char *cpu) {
    kn_graph *g = kn_graph_new();
    kn_error why;
    kn_output("y", kn_neg(kn_input(g, "x", KN_F32, KN_SHAPE(4))));
    if (!imports_are_allowed(g, triple, cpu, &why)) fail_msg("%s: %s", cpu, why.message);
    kn_graph_free(g);
}

/* LLVM's own lists hold CPUs of other widths and profiles too, which are refused. A wrong name would end the process.
 */
static void each_cpu_that_llvm_lists_compiles_or_is_refused(void **state) {
    (void)state;
    const char *const cases[][2] = {{"x86_64", "znver"},
                                    {"aarch64", ""},
                                    {"wasm32", ""},
                                    {"arm-none-eabi", "cortex-m"},
                                    {"armv7-linux-gnueabihf", "cortex-a"},
                                    {"riscv64", "sifive-u"},
                                    {"riscv32", "sifive-e"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *triple = cases[i][0], *start_of_known_ones = cases[i][1];
        char command[512], cpu[64];
        snprintf(
            command, sizeof command,
            LLVM_TOOLS
            "/llc -mtriple=%s -mcpu=help 2>&1 < /dev/null | awk '/Select the .* processor/ { print $1 }' | sort -u",
            triple);
        FILE *listing = popen(command, "r");
        int count = 0;
        for (target t; fscanf(listing, "%63s", cpu) == 1; count++)
            if (after_prefix(cpu, start_of_known_ones) || target_describe(&t, triple, cpu, NULL))
                expect_compiles(triple, cpu);
        assert_true(pclose(listing) == 0 && count >= 3);
    }
    expect_compiles("aarch64", "apple-m2");
    expect_compiles("arm-none-eabi", "cortex-m0+");
    expect_compiles("arm-none-eabi", "cortex-m33+nodsp+nofp");
    expect_compiles(NULL, "native");
}

/* Until a thread has used AVX-512 there, XGETBV shows only the registers of SSE and AVX, which are bits 1 and 2. */
static void macos_need_not_show_the_registers_of_avx512(void **state) {
    (void)state;
    target macos, windows;
    assert_true(target_describe(&macos, "x86_64-apple-macos", "x86-64-v4", NULL));
    assert_true(target_describe(&windows, "x86_64-windows-msvc", "x86-64-v4", NULL));
    assert_int_equal(x86_bits_needed(&macos).state, 0x06);
    assert_int_equal(x86_bits_needed(&windows).state, 0xe6);
}

/* test_export_objects has the other targets. */
static void small_cores_need_only_the_compilers_library(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"thumbv6m-none-eabi", NULL}, {"thumbv8m.main-none-eabihf", NULL}, {"riscv32", "rv32imafc"}};
    kn_graph *g = all_ops(KN_F32);
    kn_error why;
    for (int i = 0; i < COUNT_OF(cases); i++)
        if (!imports_are_allowed(g, cases[i][0], cases[i][1], &why)) fail_msg("%s", why.message);
    kn_graph_free(g);
}

static void windows_macros_are_no_names_there(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_output("far", kn_neg(kn_input(g, "near", KN_F32, KN_SCALAR)));
    export_for(g, "x86_64-windows-msvc", NULL);
    expect_command("grep -q 'float .input_near' model.h && grep -q 'float .output_far' model.h");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(usual_spellings_give_the_right_object),
                                       cmocka_unit_test(each_cpu_that_llvm_lists_compiles_or_is_refused),
                                       cmocka_unit_test(macos_need_not_show_the_registers_of_avx512),
                                       cmocka_unit_test(small_cores_need_only_the_compilers_library),
                                       cmocka_unit_test(windows_macros_are_no_names_there)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
