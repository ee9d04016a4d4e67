/* What belongs to the weights, and that a name which matches nothing is noticed. */
#include "tests/files/scratch.h"

static kn_graph *normalising(bool training) {
    kn_graph *g = kn_graph_new();
    kn_set_training(g, training);
    kn_output("y", kn_batch_norm(kn_input(g, "x", KN_F32, KN_SHAPE(2, 1)), "norm", 1e-12, 0.5));
    return g;
}

static float first_output(kn_runner *runner) {
    float y[2];
    EXPECT_OK(kn_run(runner, (const void *[]){(float[]){1, 3}}, (void *[]){y}, &why));
    return y[0];
}

/* The batch has mean 2 and sample variance 2, so the statistics go from 0 and 1 to 1 and 1.5, then 1.5 and 1.75. */
static void running_statistics_go_with_the_weights(void **state) {
    (void)state;
    const setting ways[] = {REFERENCE, EAGER, FUSED};
    for (int i = 0; i < COUNT_OF(ways); i++) {
        kn_runner *training = runner_for(normalising(true), ways[i], NULL, NULL);
        kn_weights *weights = kn_runner_weights(training);
        kn_runner *sharing = runner_for(normalising(false), ways[i], weights, NULL);
        assert_float_equal(first_output(sharing), 1, 1e-6);
        for (int step = 0; step < 2; step++) first_output(training);
        assert_float_equal(first_output(sharing), -0.5 / sqrt(1.75), 1e-6);
        EXPECT_OK(kn_weights_save(weights, "0", &why) &&
                  kn_checkpoint_save(weights, kn_runner_state(training), NULL, "1", &why));
        for (int file = 0; file < 2; file++) {
            kn_weights *loaded = loaded_set(file ? "1" : "0");
            kn_runner *fresh = runner_for(normalising(false), ways[i], loaded, NULL);
            assert_float_equal(first_output(fresh), -0.5 / sqrt(1.75), 1e-6);
            kn_runner_free(fresh);
            kn_weights_free(loaded);
        }
        kn_runner_free(sharing);
        kn_runner_free(training);
    }
}

/* sum(x * w * fixed), where w starts at 1 and fixed is 3. */
static kn_graph *product(void) {
    kn_graph *g = kn_graph_new();
    kn_value w = kn_parameter("w", kn_ones(g, KN_F32, KN_SCALAR));
    kn_value fixed = kn_untrained_parameter("fixed", kn_affine(kn_ones(g, KN_F32, KN_SCALAR), 3, 0));
    kn_output("y", kn_sum(kn_mul(kn_input(g, "x", KN_F32, KN_SHAPE(2)), kn_mul(w, fixed))));
    return g;
}

static void no_optimizer_moves_an_untrained_parameter(void **state) {
    (void)state;
    kn_graph *g = product();
    kn_sgd(kn_graph_find(g, KN_OUTPUTS, "y"), kn_scalar(g, 1), NULL);
    kn_runner *runner = runner_for(g, FUSED, NULL, NULL);
    first_output(runner);
    expect_tensor(kn_runner_weights(runner), (kn_tensor){"w", KN_F32, KN_SCALAR, &(float){-11}});
    expect_tensor(kn_runner_weights(runner), (kn_tensor){"fixed", KN_F32, KN_SCALAR, &(float){3}});
    kn_runner_free(runner);

    int count;
    g = product();
    assert_string_equal(kn_name_of(kn_select_parameters(g, "*", &count)[0]), "w");
    assert_int_equal(count, 1);
    kn_select_parameters(g, "fixed", &count);
    expect_refusal(g, "\"fixed\" matches no parameter that is trained");
    g = product();
    kn_parameter("fixed", kn_ones(g, KN_F32, KN_SCALAR));
    expect_refusal(g, "both as a trained parameter and as an untrained one");
    kn_graph *callee = product();
    g = kn_graph_new();
    kn_value x = kn_mul(kn_input(g, "x", KN_F32, KN_SHAPE(2)), kn_parameter("fixed", kn_ones(g, KN_F32, KN_SCALAR)));
    kn_call(g, callee, 1, &x, NULL);
    kn_graph_free(callee);
    expect_refusal(g, "both as a trained parameter and as an untrained one");
}

static void copies_of_a_graph_keep_it_untrained(void **state) {
    (void)state;
    kn_graph *g = product(), *caller = kn_graph_new();
    kn_value x = kn_input(caller, "x", KN_F32, KN_SHAPE(2));
    kn_call(caller, g, 1, &x, NULL);
    EXPECT_OK(kn_graph_save(g, "g.kiln", &why));
    kn_graph *copies[] = {caller, kn_graph_load("g.kiln", &why), kn_graph_with_batch(g, 5, 0, NULL, &why), g};
    assert_false(kn_is_trained(x) || kn_is_trained(NULL));
    for (int i = 0; i < COUNT_OF(copies); i++) {
        EXPECT_OK(kn_graph_ok(copies[i], &why));
        assert_int_equal(kn_graph_count(copies[i], KN_PARAMETERS), 2);
        assert_true(kn_is_trained(kn_graph_find(copies[i], KN_PARAMETERS, "w")));
        assert_false(kn_is_trained(kn_graph_find(copies[i], KN_PARAMETERS, "fixed")));
        kn_graph_free(copies[i]);
    }
}

static void integers_are_never_trained(void **state) {
    (void)state;
    kn_graph *g = product();
    assert_false(kn_is_trained(kn_loaded_parameter(g, "quantised", KN_I8, KN_SHAPE(2))));
    int count;
    kn_value gradients[3];
    const kn_value *trained = kn_select_parameters(g, NULL, &count);
    kn_grads(kn_graph_find(g, KN_OUTPUTS, "y"), count, trained, gradients);
    EXPECT_OK(kn_graph_ok(g, &why));
    assert_int_equal(count, 1);
    kn_graph_free(g);
}

enum { MAPPED_COUNT = 1 << 18 };

/* Stands for another thread, which makes a runner while this one is in the middle of a run. */
static bool make_training_runner(const kn_tensor *value, void *weights) {
    (void)value;
    kn_graph *g = kn_graph_new();
    kn_add_assign(kn_loaded_parameter(g, "w", KN_F32, KN_SHAPE(MAPPED_COUNT)), kn_scalar(g, 1));
    kn_runner_free(runner_for(g, REFERENCE, weights, NULL));
    return true;
}

static void a_training_runner_may_be_made_during_a_run(void **state) {
    (void)state;
    static float w[MAPPED_COUNT] = {5};
    EXPECT_OK(kn_tensors_save(1, &(kn_tensor){"w", KN_F32, KN_SHAPE(MAPPED_COUNT), w}, "w.safetensors", &why));
    kn_weights *weights = loaded_set("w.safetensors");
    kn_graph *g = kn_graph_new();
    kn_value x = kn_tap(kn_input(g, "x", KN_F32, KN_SHAPE(2)), "x");
    kn_output("y", kn_add(x, kn_narrow(kn_loaded_parameter(g, "w", KN_F32, KN_SHAPE(MAPPED_COUNT)), 0, 0, 2)));
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.tap = make_training_runner;
    options.tap_context = weights;
    kn_program *program = kn_compile(g, &options, &why);
    kn_runner *runner = kn_runner_new(program, weights, &why);
    for (int run = 0; run < 2; run++) assert_float_equal(first_output(runner), 6, 0);
    kn_runner_free(runner);
    kn_program_free(program);
    kn_graph_free(g);
    kn_weights_free(weights);
}

static kn_weights *set_with(const char *name) {
    kn_weights *set = kn_weights_new(0);
    EXPECT_OK(kn_weights_set(set, &(kn_tensor){name, KN_F32, KN_SCALAR, &(float){2}}, &why));
    return set;
}

static void misnamed_weights_are_noticed(void **state) {
    (void)state;
    kn_graph *g = product();
    kn_weights *misnamed = set_with("W"), *with_w = set_with("w"), *with_fixed = set_with("fixed");
    expect_error(kn_graph_set_weights(g, misnamed, &why), KN_ERROR_INVALID, "none of the set's 1 tensors");
    EXPECT_OK(kn_graph_set_weights(g, with_fixed, &why));

    kn_program *program = compile_as(g, REFERENCE, &why);
    kn_runner_options strict = KN_RUNNER_DEFAULTS;
    strict.require_weights = true;
    expect_error(kn_runner_new_with(program, misnamed, &strict, &why), KN_ERROR_INVALID, "\"w\" (f32[]) is missing");
    assert_int_equal(kn_weights_count(misnamed), 1);
    expect_error(kn_runner_new_with(program, NULL, &strict, &why), KN_ERROR_INVALID, "\"w\" (f32[]) is missing");
    kn_runner *runner = kn_runner_new_with(program, with_w, &strict, &why);
    assert_float_equal(first_output(runner), 16, 0);
    kn_runner_free(runner);
    kn_program_free(program);

    for (int embed = 0; embed < 2; embed++) {
        kn_export_options options = KN_EXPORT_DEFAULTS;
        options.embed_weights = embed;
        options.weights_path = embed ? NULL : "m.safetensors";
        options.weights = misnamed;
        expect_error(kn_export(g, "m.o", &options, &why), KN_ERROR_INVALID, "\"w\" (f32[]) is missing");
        options.weights = with_w;
        EXPECT_OK(kn_export(g, "m.o", &options, &why));
    }
    kn_weights *empty = kn_weights_new(0), *sets[] = {empty, misnamed, with_w, with_fixed};
    expect_error(kn_weights_restore(empty, "m.safetensors", &why), KN_ERROR_INVALID, "the set is empty");
    for (int i = 0; i < COUNT_OF(sets); i++) kn_weights_free(sets[i]);
    kn_graph_free(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(running_statistics_go_with_the_weights),
        cmocka_unit_test(no_optimizer_moves_an_untrained_parameter),
        cmocka_unit_test(copies_of_a_graph_keep_it_untrained),
        cmocka_unit_test(integers_are_never_trained),
        cmocka_unit_test(a_training_runner_may_be_made_during_a_run),
        cmocka_unit_test(misnamed_weights_are_noticed),
    };
    return RUN_IN_SCRATCH(tests);
}
