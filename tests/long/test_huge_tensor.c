/* A tensor with more elements than 32 bits can count. The input is untouched pages but for its ends, so the test needs
 * memory for the output alone. The interpreter, which stores every node, would need three times that. */
#include "tests/support/expect.h"

static void offsets_do_not_wrap(void **state) {
    (void)state;
    const int64_t size = 2200000000;
    const setting modes[] = {EAGER, {.mode = KN_FUSED, .threads = 2}};
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_I8, KN_SHAPE(size));
    kn_output("y", kn_add(x, kn_integer(g, 1)));
    tensors inputs = {0}, results;
    int8_t *in = add_tensor(&inputs, "x", KN_I8, KN_SHAPE(size));
    in[0] = 7;
    in[size - 1] = 41;
    for (int mode = 0; mode < 2; mode++) {
        kn_error error;
        if (!run_graph(g, modes[mode], &inputs, 1, &results, &error)) fail_msg("%s", error.message);
        const int8_t *out = results.at[0].data;
        int64_t ones = 0;
        for (int64_t i = 0; i < size; i++) ones += out[i] == 1;
        assert_int_equal(out[0], 8);
        assert_int_equal(out[size - 1], 42);
        assert_int_equal(ones, size - 2);
        free_tensors(&results);
    }
    free_tensors(&inputs);
    kn_graph_free(g);
}

static void indices_do_not_wrap(void **state) {
    (void)state;
    const int64_t size = 2200000000;
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_I8, KN_SHAPE(size)), position = kn_output("position", kn_argmax(x));
    kn_output("value", kn_gather(x, position, 0));
    tensors inputs = {0}, results;
    ((int8_t *)add_tensor(&inputs, "x", KN_I8, KN_SHAPE(size)))[size - 2] = 41;
    kn_error error;
    if (!run_graph(g, FUSED, &inputs, 1, &results, &error)) fail_msg("%s", error.message);
    assert_int_equal(get_number(&results.at[0], 0), size - 2);
    assert_int_equal(get_number(&results.at[1], 0), 41);
    free_tensors(&results);
    free_tensors(&inputs);
    kn_graph_free(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(offsets_do_not_wrap), cmocka_unit_test(indices_do_not_wrap)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
