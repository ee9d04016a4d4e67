/* Large and deep graphs, on a small stack. */
#include "tests/support/expect.h"
#include <pthread.h>
#include <stdio.h>

enum { STACK_BYTES = 1 << 20 };

typedef struct outcome {
    kn_graph *graph;
    bool agrees;
    kn_error why;
} outcome;

static void *compare_with_reference(void *argument) {
    outcome *o = argument;
    tensors inputs = random_inputs(o->graph, 1), want = {0}, got = {0};
    o->agrees = run_graph(o->graph, REFERENCE, &inputs, 1, &want, &o->why) &&
                run_graph(o->graph, FUSED, &inputs, 1, &got, &o->why) && results_agree(&want, &got, 1e-9, &o->why);
    free_tensors(&inputs);
    free_tensors(&want);
    free_tensors(&got);
    return NULL;
}

static void expect_it_compiles(kn_graph *g) {
    outcome o = {.graph = g};
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    assert_int_equal(pthread_create(&thread, &attributes, compare_with_reference, &o), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    if (!o.agrees) fail_msg("%s", o.why.message);
    kn_graph_free(g);
}

static void a_chain_of_100000_ops(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value first = any_input(g, KN_F64, KN_SHAPE(8, 8)), x = first;
    for (int i = 0; i < 25000; i++) x = kn_transpose(kn_add(kn_abs(kn_mul(x, kn_scalar(g, 0.5))), first), 0, 1);
    kn_output("y", x);
    expect_it_compiles(g);
}

static void a_gradient_through_2000_layers(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value first = any_input(g, KN_F64, KN_SHAPE(4, 16)), x = first;
    for (int i = 0; i < 2000; i++)
        x = kn_add(x, kn_affine(kn_tanh(kn_linear(kn_layer_norm(x, "norm", 1e-5), "linear", 16)), 1e-3, 0));
    kn_output("dx", kn_grad(kn_sum(kn_square(x)), first));
    expect_it_compiles(g);
}

/* The product's factor is one expression with 2^40 paths through it. */
static void weights_that_are_used_twice_at_each_of_40_steps(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value w = kn_parameter("w", kn_uniform(g, KN_F64, KN_SHAPE(16, 16), -1, 1));
    for (int i = 0; i < 40; i++) w = kn_sub(kn_cos(w), kn_abs(w));
    kn_output("y", kn_matmul(any_input(g, KN_F64, KN_SHAPE(8, 16)), w));
    expect_it_compiles(g);
}

/* Each step reads the last at two indices, which no expression should spell out. */
static void weights_that_meet_their_transpose_at_each_of_40_steps(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value w = kn_parameter("w", kn_uniform(g, KN_F64, KN_SHAPE(16, 16), -1, 1));
    for (int i = 0; i < 40; i++) w = kn_maximum(w, kn_transpose(w, 0, 1));
    kn_output("y", kn_matmul(any_input(g, KN_F64, KN_SHAPE(8, 16)), w));
    expect_it_compiles(g);
}

static void a_mask_whose_limit_is_used_twice_at_each_of_40_steps(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value limit = kn_parameter("limit", kn_full(g, KN_I32, KN_SCALAR, 20));
    for (int i = 0; i < 40; i++) limit = kn_maximum(limit, kn_neg(limit));
    kn_value w = kn_parameter("w", kn_uniform(g, KN_F64, KN_SHAPE(64, 1), -1, 1));
    kn_value kept = kn_le(kn_unsqueeze(kn_arange(g, KN_I32, 0, 64, 1), 1), limit);
    kn_output("y", kn_matmul(any_input(g, KN_F64, KN_SHAPE(1, 64)), kn_where(kept, w, kn_scalar(g, 0))));
    expect_it_compiles(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_chain_of_100000_ops),
                                       cmocka_unit_test(a_gradient_through_2000_layers),
                                       cmocka_unit_test(weights_that_are_used_twice_at_each_of_40_steps),
                                       cmocka_unit_test(weights_that_meet_their_transpose_at_each_of_40_steps),
                                       cmocka_unit_test(a_mask_whose_limit_is_used_twice_at_each_of_40_steps)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
