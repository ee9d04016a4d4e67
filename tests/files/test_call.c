/* kn_call: one graph applied to the values of another. */
#include "tests/files/scratch.h"

/* y = x * w + b and z = -x, where w is stored as {2, 3} and b starts as 1. */
static kn_graph *affine_graph(void) {
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(2)),
             scaled = kn_mul(x, kn_loaded_parameter(g, "w", KN_F32, KN_SHAPE(2)));
    kn_output("y", kn_add(scaled, kn_parameter("b", kn_ones(g, KN_F32, KN_SCALAR))));
    kn_output("z", kn_neg(x));
    kn_weights *set = kn_weights_new(0);
    EXPECT_OK(kn_weights_set(set, &(kn_tensor){"w", KN_F32, KN_SHAPE(2), (float[]){2, 3}}, &why) &&
              kn_graph_set_weights(g, set, &why));
    kn_weights_free(set);
    return g;
}

/* Adds its input to a state, and gives the sum. */
static kn_graph *summing_graph(void) {
    kn_graph *g = kn_graph_new();
    kn_value sum = kn_state("sum", kn_ones(g, KN_F32, KN_SCALAR));
    kn_output("y", kn_assign(sum, kn_add(sum, kn_input(g, "x", KN_F32, KN_SCALAR))));
    return g;
}

static void variables_are_shared_within_a_scope(void **unused) {
    (void)unused;
    kn_graph *callee = affine_graph(), *g = kn_graph_new();
    kn_value outputs[2], y = given_f32(g, NUMBERS(1, 2));
    kn_push_scope(g, "twice");
    for (int i = 0; i < 2; i++) y = kn_call(g, callee, 1, &y, NULL);
    kn_pop_scope(g);
    y = kn_call(g, callee, 1, &y, outputs);
    kn_graph_free(callee);
    assert_ptr_equal(y, outputs[0]);
    assert_int_equal(kn_graph_count(g, KN_PARAMETERS), 4);
    expect_tensor(kn_graph_weights(g), (kn_tensor){"twice.w", KN_F32, KN_SHAPE(2), (float[]){2, 3}});
    expect_values(kn_add(y, outputs[1]), 0, NUMBERS(15 - 7, 67 - 22));
}

static void training_the_caller_leaves_the_stored_weights(void **unused) {
    (void)unused;
    kn_graph *callee = affine_graph(), *g = kn_graph_new();
    kn_sgd(kn_sum(kn_call(g, callee, 1, (kn_value[]){kn_ones(g, KN_F32, KN_SHAPE(2))}, NULL)), kn_scalar(g, 0.5), NULL);
    kn_runner *runner = runner_for(g, FUSED, NULL, NULL);
    EXPECT_OK(kn_run(runner, NULL, NULL, &why));
    expect_tensor(kn_runner_weights(runner), (kn_tensor){"w", KN_F32, KN_SHAPE(2), (float[]){1.5F, 2.5F}});
    expect_tensor(kn_graph_weights(callee), (kn_tensor){"w", KN_F32, KN_SHAPE(2), (float[]){2, 3}});
    EXPECT_OK(kn_graph_set_weights(callee, kn_runner_weights(runner), &why));
    expect_same_sets(kn_graph_weights(callee), kn_runner_weights(runner));
    kn_runner_free(runner);
    kn_graph_free(callee);
}

static void assignments_come_along(void **unused) {
    (void)unused;
    kn_graph *callee = summing_graph(), *g = kn_graph_new();
    kn_call(g, callee, 1, (kn_value[]){kn_integer(g, 2)}, NULL);
    kn_runner *runner = runner_for(g, REFERENCE, NULL, NULL);
    EXPECT_OK(kn_run(runner, NULL, NULL, &why) && kn_run(runner, NULL, NULL, &why));
    expect_tensor(kn_runner_state(runner), (kn_tensor){"sum", KN_F32, KN_SCALAR, (float[]){5}});
    kn_runner_free(runner);
    kn_graph_free(callee);
}

static void call_with_carry(const kn_value *arguments, kn_value *results, void *callee) {
    results[0] = results[1] = kn_call(kn_graph_of(arguments[0]), callee, 1, arguments, NULL);
}

/* The stacked results of three steps. */
static kn_value scan_of(kn_graph *callee, kn_value first) {
    kn_scan_options options = KN_SCAN_DEFAULTS;
    options.carry_count = options.stacked_count = 1;
    options.carries = &first;
    options.length = 3;
    kn_value results[2];
    kn_scan(kn_graph_of(first), call_with_carry, callee, &options, results);
    return results[1];
}

static void calls_work_inside_a_loop(void **unused) {
    (void)unused;
    kn_graph *callee = affine_graph();
    expect_values(scan_of(callee, given_f32(kn_graph_new(), NUMBERS(1, 2))), 0, NUMBERS(3, 7, 7, 22, 15, 67));
    kn_graph_free(callee);
}

static void each_call_and_each_step_draws_afresh(void **unused) {
    (void)unused;
    kn_graph *callee = kn_graph_new(), *g = kn_graph_new();
    kn_input(callee, "unused", KN_F64, KN_SCALAR);
    kn_output("y", kn_uniform(callee, KN_F64, KN_SCALAR, 0, 1));
    kn_value x = kn_ones(g, KN_F64, KN_SCALAR);
    kn_output("first", kn_call(g, callee, 1, &x, NULL));
    kn_output("second", kn_call(g, callee, 1, &x, NULL));
    kn_output("steps", scan_of(callee, x));
    tensors results = results_of_run(g, REFERENCE);
    assert_true(get_number(&results.at[0], 0) != get_number(&results.at[1], 0));
    assert_true(get_number(&results.at[2], 0) != get_number(&results.at[2], 1));
    free_tensors(&results);
    kn_graph_free(g);
    kn_graph_free(callee);
}

static void wrong_calls_are_refused(void **unused) {
    (void)unused;
    kn_graph *callee = summing_graph(), *g = kn_graph_new();
    kn_value outputs[1] = {NULL};
    kn_call(g, callee, 0, NULL, outputs);
    assert_ptr_equal(kn_graph_of(outputs[0]), g);
    expect_refusal(g, "call: the called graph takes 1 inputs, not 0");
    g = kn_graph_new();
    kn_call(g, callee, 1, (kn_value[]){kn_ones(g, KN_F32, KN_SHAPE(3))}, NULL);
    expect_refusal(g, "input \"x\" is f32[], not f32[3]");
    g = kn_graph_new();
    kn_call(g, callee, 1, (kn_value[]){kn_graph_find(callee, KN_INPUTS, "x")}, NULL);
    expect_refusal(g, "belongs to another graph");
    g = kn_graph_new();
    for (int i = 0; i < 2; i++) kn_call(g, callee, 1, (kn_value[]){kn_scalar(g, i)}, NULL);
    expect_refusal(g, "\"sum\" is assigned twice");
    g = kn_graph_new();
    scan_of(callee, kn_ones(g, KN_F32, KN_SCALAR));
    expect_refusal(g, "the called graph assigns \"sum\"");
    g = kn_graph_new();
    kn_call(g, NULL, 0, NULL, NULL);
    expect_refusal(g, "the graph is NULL");
    assert_null(kn_call(NULL, callee, 0, NULL, outputs));
    kn_call(callee, callee, 0, NULL, NULL);
    expect_refusal(callee, "this graph itself");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(variables_are_shared_within_a_scope),
        cmocka_unit_test(training_the_caller_leaves_the_stored_weights),
        cmocka_unit_test(assignments_come_along),
        cmocka_unit_test(calls_work_inside_a_loop),
        cmocka_unit_test(each_call_and_each_step_draws_afresh),
        cmocka_unit_test(wrong_calls_are_refused),
    };
    return RUN_IN_SCRATCH(tests);
}
