/* A required value that is NULL fails the graph that it was meant for. */
#include "tests/support/expect.h"
#include <pthread.h>
#include <stdio.h>

#define NOT_FOUND "kn_graph_find found no input \"logit\""

static kn_graph *model(void) {
    kn_graph *g = kn_graph_new();
    kn_output("z",
              kn_mul(kn_input(g, "logits", KN_F32, KN_SHAPE(1)), kn_parameter("w", kn_ones(g, KN_F32, KN_SCALAR))));
    return g;
}

static kn_value misspelt(const kn_graph *g) { return kn_graph_find(g, KN_INPUTS, "logit"); }

static void expect_sound(kn_graph *g) {
    kn_error error = {0};
    if (!kn_graph_ok(g, &error)) fail_msg("%s", error.message);
    kn_graph_free(g);
}

static void same(const kn_value *x, kn_value *y, void *context) {
    (void)context;
    y[0] = x[0];
}

static void gives_misspelt(const kn_value *x, kn_value *y, void *g) {
    (void)x;
    y[0] = misspelt(g);
}

/* A NULL gradient would stand for zero. */
static void gives_exp_of_misspelt(const kn_value *x, kn_value *y, void *g) {
    (void)x;
    y[0] = kn_exp(misspelt(g));
}

static bool misuse(int way, kn_graph *g) {
    kn_value x = kn_graph_find(g, KN_INPUTS, "logits"), w = kn_graph_find(g, KN_PARAMETERS, "w"), none = misspelt(g), y;
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
    options.parameter_count = 1;
    options.parameters = &none;
    switch (way) {
    case 0: return kn_output("y", none), true;
    case 1: return kn_output("y", kn_exp(none)), true;
    case 2: return kn_output("y", kn_add(none, x)), true;
    case 3: return kn_assign(none, none), true;
    case 4: return kn_assign(w, none), true;
    case 5: return kn_add_assign(none, kn_scalar(kn_graph_of(none), 1)), true;
    case 6: return kn_adam(none, kn_scalar(kn_graph_of(none), 0.1), NULL), true;
    case 7: return kn_sgd(none, kn_scalar(g, 0.1), NULL), true;
    case 8: return kn_sgd(kn_sum(x), kn_scalar(g, 0.1), &options), true;
    case 9: return kn_concat(2, (kn_value[]){none, none}, 0), true;
    case 10: return kn_grad(none, none), true;
    case 11: return kn_cond(none, same, same, NULL, 1, &none, 1, &y), true;
    case 12: return kn_checkpoint(g, same, NULL, 1, &none, 1, &y), true;
    case 13: return kn_checkpoint(g, gives_misspelt, g, 1, &x, 1, &y), true;
    case 14: return kn_custom_gradient(g, same, gives_exp_of_misspelt, g, 1, &x, 1, &y), true;
    case 15: return kn_layer_norm_with(x, NULL, kn_neg(none), 1e-5), true;
    case 16: return kn_state("s", none), true;
    default: return false;
    }
}

static void each_way_in_fails_the_graph_and_names_the_miss(void **state) {
    (void)state;
    for (int way = 0;; way++) {
        kn_graph *g = model();
        if (!misuse(way, g)) {
            expect_sound(g); /* the miss alone is no error */
            return;
        }
        assert_null(kn_compile(g, NULL, NULL));
        expect_refusal(g, NOT_FOUND);
    }
}

static void the_first_error_keeps_its_place(void **state) {
    (void)state;
    kn_graph *g = model();
    char place[64];
    snprintf(place, sizeof place, "test_null_values.c:%d: exp: a value", (kn_exp(misspelt(g)), __LINE__));
    kn_output("y", NULL);
    kn_fail(g, "later");
    expect_refusal(g, place);
}

static void a_null_from_elsewhere_fails_the_graph_in_hand(void **state) {
    (void)state;
    kn_graph *finished = model(), *g = model();
    kn_graph_free(model());
    kn_output("y", NULL);
    expect_refusal(g, "output: a value that it needs is NULL");

    g = model();
    kn_output("y", kn_stack(0, NULL, 0));
    expect_refusal(g, "stack: a value that it needs is NULL or missing");
    expect_sound(finished);
}

static void graphs_that_are_built_side_by_side_both_fail(void **state) {
    (void)state;
    kn_graph *a = model(), *b = model();
    kn_value of_a = misspelt(a), of_b = misspelt(b);
    kn_output("y", of_a);
    kn_output("y", of_b);
    expect_refusal(a, NOT_FOUND);
    expect_refusal(b, NOT_FOUND);
}

static void optional_operands_and_missing_graphs_fail_nothing(void **state) {
    (void)state;
    kn_graph *g = model();
    kn_value x = kn_graph_find(g, KN_INPUTS, "logits");
    kn_output("y", kn_layer_norm_with(x, NULL, kn_graph_find(g, KN_PARAMETERS, "bias"), 1e-5));
    kn_output("y", kn_exp(misspelt(kn_graph_load("absent.kiln", NULL))));
    expect_sound(g);
}

static void *fail_own_graph(void *result) {
    kn_graph *g = model();
    kn_output("y", misspelt(g));
    *(kn_graph **)result = g;
    return NULL;
}

static void *output_of(void *x) { return kn_output("y", (kn_value)x); }

static void on_a_thread(void *(*function)(void *), void *argument) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, function, argument), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
}

static void threads_fail_only_the_graphs_that_they_build(void **state) {
    (void)state;
    kn_graph *mine = model(), *theirs;
    assert_null(misspelt(mine));
    on_a_thread(fail_own_graph, (void *)&theirs);
    expect_refusal(theirs, NOT_FOUND);
    assert_true(kn_graph_ok(mine, NULL));

    on_a_thread(output_of, misspelt(mine));
    expect_refusal(mine, NOT_FOUND);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_way_in_fails_the_graph_and_names_the_miss),
                                       cmocka_unit_test(the_first_error_keeps_its_place),
                                       cmocka_unit_test(a_null_from_elsewhere_fails_the_graph_in_hand),
                                       cmocka_unit_test(graphs_that_are_built_side_by_side_both_fail),
                                       cmocka_unit_test(optional_operands_and_missing_graphs_fail_nothing),
                                       cmocka_unit_test(threads_fail_only_the_graphs_that_they_build)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
