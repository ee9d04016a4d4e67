/* Master values, counts for each parameter, and the forms that an optimizer needs chosen. */
#include "tests/files/scratch.h"

typedef kn_value (*optimizer)(kn_value loss, kn_value rate, const kn_optimizer_options *options);

static void train(kn_runner *runner, int entry, int runs) {
    for (int i = 0; i < runs; i++) EXPECT_OK(kn_run_entry(runner, entry, NULL, (void *[]){&(float){0}}, &why));
}

static double value_of(const kn_runner *runner, const char *name) {
    return get_number(kn_weights_find(kn_runner_weights(runner), name), 0);
}

/* With a gradient of 1, each step is the rate: 1/32 of the gap between two f16 numbers below 1. */
static kn_graph *creeping(optimizer add, kn_dtype dtype, int accumulate) {
    kn_graph *g = kn_graph_new();
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
    options.decay = 0;
    options.accumulate = accumulate;
    kn_value loss = kn_sum(kn_cast(kn_parameter("w", kn_ones(g, dtype, KN_SHAPE(3))), KN_F32));
    add(kn_output("loss", loss), kn_scalar(g, 0x1p-16), &options);
    return g;
}

static void small_steps_add_up_and_a_weight_that_is_set_wins(void **unused) {
    (void)unused;
    const optimizer optimizers[] = {kn_sgd, kn_adam, kn_adamw};
    for (int i = 0; i < 2 * COUNT_OF(optimizers); i++) {
        int accumulate = 1 + i / 3;
        kn_runner *runner =
            runner_for(creeping(optimizers[i % 3], i % 2 ? KN_F16 : KN_BF16, accumulate), FUSED, NULL, NULL);
        train(runner, 0, 1024 * accumulate);
        assert_true(value_of(runner, "w") == 1 - 0x1p-6);

        EXPECT_OK(kn_weights_set(kn_runner_weights(runner),
                                 &(kn_tensor){"w", KN_F32, KN_SHAPE(3), (float[]){-0.5F, 1, 2}}, &why));
        train(runner, 0, 1024 * accumulate);
        assert_true(value_of(runner, "w") == -0.5 - 0x1p-6);
        kn_runner_free(runner);
    }
}

static void a_checkpoint_keeps_what_the_weight_cannot_hold(void **unused) {
    (void)unused;
    kn_runner *first = runner_for(creeping(kn_sgd, KN_BF16, 1), FUSED, NULL, NULL);
    kn_runner *second = runner_for(creeping(kn_sgd, KN_BF16, 1), FUSED, NULL, NULL);
    train(first, 0, 100);
    EXPECT_OK(kn_checkpoint_save(kn_runner_weights(first), kn_runner_state(first), NULL, "run", &why));
    EXPECT_OK(kn_checkpoint_load(kn_runner_weights(second), kn_runner_state(second), NULL, "run", &why));
    train(second, 0, 100);
    assert_true(value_of(first, "w") == 1 && value_of(second, "w") == 1 - 0x1p-8);
    kn_runner_free(first);
    kn_runner_free(second);
}

static kn_graph *phase(const char *pattern) {
    kn_graph *g = kn_graph_new();
    kn_value a = kn_parameter("a", kn_zeros(g, KN_F32, KN_SCALAR)),
             b = kn_parameter("b", kn_zeros(g, KN_F32, KN_SCALAR));
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
    options.pattern = pattern;
    kn_adam(kn_output("loss", kn_add(a, b)), kn_scalar(g, 0.001), &options);
    return g;
}

static void a_parameter_that_joins_late_has_its_own_count(void **unused) {
    (void)unused;
    for (int i = 0; i < 2; i++) {
        const char *early = i ? "a" : "b", *late = i ? "b" : "a";
        kn_graph *graphs[] = {phase(early), phase("*")};
        kn_entry entries[] = {{.name = "early", .graph = graphs[0]}, {.name = "all", .graph = graphs[1]}};
        kn_program *program = kn_compile_entries(2, entries, NULL, &why);
        kn_runner *runner = kn_runner_new(program, NULL, &why);
        train(runner, 0, 100);
        train(runner, 1, 20);
        assert_float_equal(value_of(runner, early), -0.12, 1e-6);
        assert_float_equal(value_of(runner, late), -0.02, 1e-6);
        kn_runner_free(runner);
        kn_program_free(program);
        for (int e = 0; e < 2; e++) kn_graph_free(graphs[e]);
    }
}

/* ---- Forms ---- */

#define UNCHOSEN "need kn_set_training(graph, true) before them"

static kn_graph *model(void) {
    kn_graph *g = kn_graph_new();
    kn_output("x", kn_linear(kn_input(g, "in", KN_F32, KN_SHAPE(4, 2)), "l", 2));
    return g;
}

static kn_value hidden(kn_graph *g) { return kn_graph_find(g, KN_OUTPUTS, "x"); }

static kn_graph *optimized(kn_value y) {
    kn_adam(kn_sum(y), kn_scalar(kn_graph_of(y), 0.1), NULL);
    return kn_graph_of(y);
}

static void expect_sound(kn_graph *g) {
    EXPECT_OK(kn_graph_ok(g, &why));
    kn_graph_free(g);
}

static void dropped(const kn_value *x, kn_value *y, void *context) {
    (void)context;
    y[0] = kn_dropout(x[0], 0.5);
}

static void an_optimizer_needs_the_forms_chosen(void **unused) {
    (void)unused;
    expect_refusal(optimized(kn_dropout(hidden(model()), 0.5)), UNCHOSEN);
    expect_refusal(optimized(kn_batch_norm(hidden(model()), "norm", 1e-5, 0.1)), ": batch_norm: this layer was added");
    expect_refusal(kn_graph_of(kn_dropout(hidden(optimized(hidden(model()))), 0.5)), UNCHOSEN);

    kn_value x = kn_dropout(hidden(model()), 0.5);
    kn_set_training(kn_graph_of(x), true); /* too late */
    expect_refusal(optimized(x), UNCHOSEN);

    x = hidden(model());
    expect_refusal(optimized(kn_checkpoint(kn_graph_of(x), dropped, NULL, 1, &x, 1, &x)), UNCHOSEN);
}

static void copies_know_of_it(void **unused) {
    (void)unused;
    kn_graph *callee = model(), *g = kn_graph_new();
    kn_output("y", kn_dropout(hidden(callee), 0.5));
    kn_set_training(g, true);
    expect_refusal(optimized(kn_call(g, callee, 1, (kn_value[]){any_input(g, KN_F32, KN_SHAPE(4, 2))}, NULL)),
                   UNCHOSEN);
    expect_refusal(optimized(hidden(kn_graph_with_batch(callee, 8, 0, NULL, &why))), UNCHOSEN);
    EXPECT_OK(kn_graph_save(callee, "formless.kiln", &why));
    expect_refusal(optimized(hidden(kn_graph_load("formless.kiln", &why))), UNCHOSEN);
    expect_sound(callee);
}

static void either_choice_will_do_and_some_layers_need_none(void **unused) {
    (void)unused;
    for (int training = 0; training < 2; training++) {
        kn_graph *g = model();
        kn_set_training(g, training);
        expect_sound(optimized(kn_dropout(kn_batch_norm(hidden(g), "norm", 1e-5, 0.1), 0.5)));
    }
    expect_sound(optimized(kn_dropout(hidden(model()), 0)));
    expect_sound(optimized(kn_batch_norm_with(hidden(model()), NULL, NULL, NULL, NULL, 1e-5, 0.1)));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(small_steps_add_up_and_a_weight_that_is_set_wins),
                                       cmocka_unit_test(a_checkpoint_keeps_what_the_weight_cannot_hold),
                                       cmocka_unit_test(a_parameter_that_joins_late_has_its_own_count),
                                       cmocka_unit_test(an_optimizer_needs_the_forms_chosen),
                                       cmocka_unit_test(copies_know_of_it),
                                       cmocka_unit_test(either_choice_will_do_and_some_layers_need_none)};
    return RUN_IN_SCRATCH(tests);
}
