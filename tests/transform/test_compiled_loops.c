/* What loops cost to compile, what an entry leaves out, and what a backward loop computes again. */
#include "examples/lstm/model.h"
#include "tests/transform/pairs.h"

/* Lines of the loop IR, which has one for each instruction that LLVM is given. */
static int code_size(kn_graph *g) {
    kn_error error;
    char *text = kn_show(g, KN_STAGE_LOOPS, NULL, &error);
    if (!text) fail_msg("%s", error.message);
    int lines = 0;
    for (const char *c = text; *c; c++) lines += *c == '\n';
    kn_free(text);
    kn_graph_free(g);
    return lines;
}

static void the_code_of_a_scan_does_not_grow_with_its_length(void **state) {
    (void)state;
    int size = code_size(lstm_training_step(10));
    assert_true(size > 100);
    assert_int_equal(code_size(lstm_training_step(10000)), size);
}

static void is_small(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_lt(kn_sum(in[0]), number(in[0], 100));
}

static void grow(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_exp(in[0]);
}

static kn_graph *cost_and_gradient(int64_t bound) {
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F64, KN_SHAPE(2));
    kn_value cost = kn_output("cost", kn_sum(while_of(is_small, grow, NULL, bound, 1, &x)));
    kn_output("gradient", kn_grad(cost, x));
    return g;
}

static void the_code_of_a_while_loop_does_not_grow_with_its_bound(void **state) {
    (void)state;
    assert_int_equal(code_size(cost_and_gradient(1 << 26)), code_size(cost_and_gradient(1 << 18)));
}

static void the_cost_alone_leaves_the_backward_pass_out(void **state) {
    (void)state;
    kn_graph *g = cost_and_gradient(10000);
    const kn_entry entries[] = {{"cost", g, (const char *[]){"cost"}, 1}, {"both", g, NULL, 0}};
    kn_program *programs[2];
    double costs[2], gradient[2], x[] = {0, 0};
    for (int i = 0; i < 2; i++) {
        programs[i] = kn_compile_entries(1, &entries[i], NULL, NULL);
        kn_runner *runner = kn_runner_new(programs[i], NULL, NULL);
        assert_true(kn_run(runner, (const void *[]){x}, (void *[]){&costs[i], gradient}, NULL));
        assert_true(fabs(costs[i] / (2 * exp(exp(M_E))) - 1) < 1e-13);
        kn_runner_free(runner);
    }
    assert_true(fabs(gradient[0] / exp(exp(M_E) + M_E + 1) - 1) < 1e-13);
    assert_true(kn_program_kernels(programs[0], 0) < kn_program_kernels(programs[1], 0));
    assert_true(20 * kn_program_workspace_bytes(programs[0], 1) < kn_program_workspace_bytes(programs[1], 1));
    for (int i = 0; i < 2; i++) kn_program_free(programs[i]);
    kn_graph_free(g);
}

/* The product has a second use, so only the backward loop fuses it with the sum. */
static void scale_by_largest(const kn_value *in, kn_value *out, void *offsets) {
    out[1] = kn_mul(in[0], in[0]);
    out[0] = kn_tanh(kn_mul(in[0], kn_max_over(kn_add(out[1], offsets), KN_AXES(-1), true)));
}

/* The backward loop computes the operand again, and has to find the maximum in it. */
static void a_maximum_in_a_loop_keeps_its_gradient(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = any_input(g, KN_F32, KN_SHAPE(8, 2)), y[2];
    kn_scan_options options = KN_SCAN_DEFAULTS;
    options.carry_count = options.stacked_count = 1;
    options.carries = &x;
    options.length = 2;
    kn_scan(g, scale_by_largest, any_input(g, KN_F32, KN_SHAPE(8, 2)), &options, y);
    kn_output("products", y[1]);
    kn_output("gradient", kn_grad(kn_sum(y[0]), x));
    expect_modes_agree(g, 1e-5);
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_code_of_a_scan_does_not_grow_with_its_length),
                                       cmocka_unit_test(the_code_of_a_while_loop_does_not_grow_with_its_bound),
                                       cmocka_unit_test(a_maximum_in_a_loop_keeps_its_gradient),
                                       cmocka_unit_test(the_cost_alone_leaves_the_backward_pass_out)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
