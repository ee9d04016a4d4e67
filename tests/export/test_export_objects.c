/* What is in an exported object: the JIT's results, no stray symbols, and little code. */
#include "tests/export/all_ops.h"
#include "tests/export/models.h"
#include "tests/export/scratch.h"
#include "tests/support/exported.h"

static const char *const targets[][2] = {
    {"x86_64", "x86-64"}, {"x86_64", "x86-64-v2"}, {"x86_64", "x86-64-v3"},        {"x86_64", "x86-64-v4"},
    {"aarch64", NULL},    {"wasm32", NULL},        {"thumbv7em-none-eabihf", NULL}};

static void expect_same_bits(kn_graph *g, setting how) {
    kn_error error;
    tensors inputs = random_inputs(g, 1), want, got;
    if (!run_graph(g, how, &inputs, 3, &want, &error) || !run_exported(g, how, &inputs, 3, &got, &error))
        fail_msg("%s", error.message);
    assert_true(want.count > 0 && same_bits(&want, &got));
    free_tensors(&inputs);
    free_tensors(&want);
    free_tensors(&got);
    kn_graph_free(g);
}

static void results_are_the_bits_of_the_jit(void **state) {
    (void)state;
    expect_same_bits(small_mlp_step(), FUSED);
    expect_same_bits(small_mlp_step(), EAGER);
    expect_same_bits(recurrent_cell(), (setting){.chaos = 3, .threads = 2});
    expect_same_bits(wide_product(), (setting){.matmul = KN_MATMUL_BLAS, .threads = 3});
    expect_same_bits(all_ops(KN_F16), FUSED);
}

/* The long tests run these graphs, with all types. Each target here gets those for which LLVM would call a library. */
static void no_target_needs_a_library(void **state) {
    (void)state;
    const kn_dtype dtypes[] = {KN_F16, KN_BF16, KN_F64, KN_I64};
    for (int d = 0; d < COUNT_OF(dtypes); d++) {
        kn_graph *g = all_ops(dtypes[d]);
        kn_error why;
        for (int t = 0; t < COUNT_OF(targets); t++)
            if (!imports_are_allowed(g, targets[t][0], targets[t][1], &why))
                fail_msg("%s: %s", kn_dtype_name(dtypes[d]), why.message);
        kn_graph_free(g);
    }
}

/* All that is loaded is counted: the step, its initialisers and the constants. */
static long loaded_bytes(void) {
    long bytes = 0;
    FILE *report = popen(LLVM_SIZE " step.o", "r");
    assert_true(report && fscanf(report, "%*[^\n] %ld", &bytes) == 1 && pclose(report) == 0);
    return bytes;
}

static void the_small_training_step_is_under_32_kb(void **state) {
    (void)state;
    for (int t = 0; t < COUNT_OF(targets); t++) {
        kn_compile_options compile = KN_COMPILE_DEFAULTS;
        kn_export_options options = KN_EXPORT_DEFAULTS;
        options.target = targets[t][0];
        compile.cpu = targets[t][1];
        kn_export_report report = KN_EXPORT_REPORT_DEFAULTS;
        options.compile = &compile;
        options.report = &report;
        expect_export(small_mlp_step(), "step.o", &options);
        long bytes = loaded_bytes();
        if (strcmp(options.target, "wasm32") != 0)
            assert_int_equal(report.flash_bytes, bytes); /* LLVM counts no data there */
        print_message("%s %s: %ld bytes\n", options.target, compile.cpu ? compile.cpu : "", bytes);
        assert_in_range(bytes, 1000, 32000);
    }
}

static void a_microcontroller_reads_embedded_weights_in_place(void **state) {
    (void)state;
    kn_export_options options = KN_EXPORT_DEFAULTS;
    options.target = "thumbv7em-none-eabihf";
    options.embed_weights = true;
    expect_export(wide_product(), "step.o", &options);
    assert_in_range(loaded_bytes(), 256 * 128 * 4, 256 * 128 * 4 + 16000);
    expect_command("test $(grep -cE 'define STEP_(WEIGHTS|PREPARED)_BYTES .*size_t.0' step.h) = 2");
}

static void exporting_twice_gives_the_same_files(void **state) {
    (void)state;
    expect_export(recurrent_cell(), "cell.o", NULL);
    expect_command("mv cell.o first.o && mv cell.h first.h");
    expect_export(recurrent_cell(), "cell.o", NULL);
    expect_command("cmp cell.o first.o && cmp cell.h first.h");
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {cmocka_unit_test(results_are_the_bits_of_the_jit),
                                       cmocka_unit_test(no_target_needs_a_library),
                                       cmocka_unit_test(the_small_training_step_is_under_32_kb),
                                       cmocka_unit_test(a_microcontroller_reads_embedded_weights_in_place),
                                       cmocka_unit_test(exporting_twice_gives_the_same_files)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch) || allocations_alive();
}
