/* What a compilation costs: repeated layers add no code, and LLVM's own does not stay in memory. */
#include "frontend/program/program.h"
#include "tests/program/programs.h"
#include <stdio.h>
#include <stdlib.h>

static kn_graph *layers(int count) {
    kn_graph *g = kn_graph_new();
    kn_value x = any_input(g, KN_F32, KN_SHAPE(16, 64));
    for (int i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "layer%d", i);
        x = kn_tanh(kn_linear(x, name, 64));
    }
    kn_output("y", x);
    return g;
}

static size_t code_size(const kn_graph *g) {
    char *loops = kn_show(g, KN_STAGE_LOOPS, NULL, NULL);
    assert_non_null(loops);
    size_t size = strlen(loops);
    kn_free(loops);
    return size;
}

static void ten_times_the_layers_are_little_more_code(void **state) {
    (void)state;
    kn_graph *few = layers(30), *many = layers(300);
    assert_in_range(code_size(many), 0, 2 * code_size(few));
    kn_graph_free(many);
    expect_modes_agree(few, 1e-4);
}

static void layers_share_an_initialiser_but_not_its_values(void **state) {
    (void)state;
    kn_graph *g = layers(20);
    kn_runner *runner = runner_for(g, OPTIONS);
    assert_int_equal(runner->program->signature.initializers.count, 2);

    const kn_weights *set = kn_runner_weights(runner);
    assert_memory_not_equal(kn_weights_find(set, "layer0.bias")->data, kn_weights_find(set, "layer19.bias")->data, 64);
    kn_runner_free(runner);
    kn_graph_free(g);
}

static long resident_file_megabytes(void) {
    char line[256];
    long kilobytes = 0;
    FILE *status = fopen("/proc/self/status", "r");
    assert_non_null(status);
    while (fgets(line, sizeof line, status))
        if (after_prefix(line, "RssFile:")) kilobytes = strtol(after_prefix(line, "RssFile:"), NULL, 10);
    fclose(status);
    return kilobytes >> 10;
}

static void llvm_leaves_memory_after_a_large_compilation(void **state) {
    (void)state;
    long before = resident_file_megabytes();
    kn_graph *g = kn_graph_new();
    kn_value x = any_input(g, KN_F32, KN_SHAPE(64));
    for (int i = 0; i < 200; i++) x = kn_sin(kn_affine(x, 1 + i, 0));
    kn_output("y", x);

    kn_runner *runner = runner_for(g, OPTIONS);
    assert_in_range(resident_file_megabytes(), 0, before + 25);
    kn_runner_free(runner);
    kn_graph_free(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(llvm_leaves_memory_after_a_large_compilation),
                                       cmocka_unit_test(ten_times_the_layers_are_little_more_code),
                                       cmocka_unit_test(layers_share_an_initialiser_but_not_its_values)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
