/* One x86 object for several CPUs. The long tests run it on older ones. */
#include "tests/export/models.h"
#include "tests/export/scratch.h"
#include "tests/support/exported.h"

#define LEVELS "x86-64-v4,x86-64-v2,x86-64-v3"

static void export_for(kn_graph *g, const char *cpus, const char *path) {
    kn_compile_options compile = KN_COMPILE_DEFAULTS;
    kn_export_options options = KN_EXPORT_DEFAULTS;
    compile.cpu = cpus;
    options.target = "x86_64";
    options.compile = &compile;
    options.embed_weights = true;
    expect_export(g, path, &options);
}

static const char *best_level_here(void) {
#if defined(__x86_64__)
    return __builtin_cpu_supports("avx512vl") ? "x86-64-v4"
           : __builtin_cpu_supports("avx2")   ? "x86-64-v3"
                                              : "x86-64-v2";
#else
    return NULL;
#endif
}

static void expect_bits_of(const char *cpu, kn_graph *g) {
    kn_error error;
    tensors inputs = random_inputs(g, 1), want, got;
    if (!run_graph(g, (setting){.cpu = cpu}, &inputs, 3, &want, &error) ||
        !run_exported(g, (setting){.cpu = LEVELS, .threads = 2}, &inputs, 3, &got, &error))
        fail_msg("%s", error.message);
    assert_true(want.count > 0 && same_bits(&want, &got));
    free_tensors(&inputs);
    free_tensors(&want);
    free_tensors(&got);
    kn_graph_free(g);
}

static void it_gives_the_bits_of_the_best_cpu_that_runs_here(void **state) {
    (void)state;
    const char *best = best_level_here();
    if (!best) skip();
    expect_bits_of(best, small_mlp_step());
    expect_bits_of(best, recurrent_cell());
    expect_bits_of(best, integer_layers());
}

static void weights_and_constants_are_there_once(void **state) {
    (void)state;
    enum { SIDE = 256, TENSOR_BYTES = SIDE * SIDE * sizeof(float), CODE_BYTES = 64000 };
    static float numbers[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++) numbers[i] = (float)i;
    kn_graph *g = kn_graph_new();
    kn_value y = kn_linear(kn_input(g, "x", KN_F32, KN_SHAPE(SIDE, SIDE)), "wide", SIDE);
    kn_output("y", kn_add(y, kn_constant(g, KN_F32, KN_SHAPE(SIDE, SIDE), numbers)));
    export_for(g, LEVELS, "wide.o");

    struct stat file;
    assert_int_equal(stat("wide.o", &file), 0);
    assert_in_range(file.st_size, 2 * TENSOR_BYTES, 2 * TENSOR_BYTES + CODE_BYTES);
    expect_command("grep -qF '(x86-64-v2, x86-64-v3, x86-64-v4)' wide.h");
}

static void integer_products_add_variants_with_vnni(void **state) {
    (void)state;
    export_for(integer_layers(), LEVELS, "bytes.o");
    expect_command("grep -qF '(x86-64-v2, x86-64-v3, x86-64-v3+avxvnni, x86-64-v4, x86-64-v4+avx512vnni)' bytes.h");
    expect_command(
        LLVM_TOOLS
        "/llvm-objdump -d bytes.o > code && grep -q '{vex}.*vpdpbusd.*ymm' code && grep -q 'vpdpbusd.*zmm' code");
}

static void a_failed_check_has_its_text_in_each_variant(void **state) {
    (void)state;
    if (!best_level_here()) skip();
    kn_graph *g = kn_graph_new();
    kn_value far = kn_add(kn_input(g, "order", KN_I32, KN_SHAPE(3)), kn_integer(g, 100));
    kn_output("y", kn_gather(kn_input(g, "x", KN_F32, KN_SHAPE(3)), far, 0));
    kn_error error;
    tensors inputs = random_inputs(g, 1), got;
    assert_false(run_exported(g, (setting){.cpu = LEVELS}, &inputs, 1, &got, &error));
    if (!strstr(error.message, "gather: an index is out of range")) fail_msg("%s", error.message);
    free_tensors(&inputs);
    free_tensors(&got);
    kn_graph_free(g);
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_gives_the_bits_of_the_best_cpu_that_runs_here),
                                       cmocka_unit_test(weights_and_constants_are_there_once),
                                       cmocka_unit_test(integer_products_add_variants_with_vnni),
                                       cmocka_unit_test(a_failed_check_has_its_text_in_each_variant)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch) || allocations_alive();
}
