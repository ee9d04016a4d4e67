/* Where a runner's states start, and what entries draw from the same state. */
#include "tests/program/programs.h"

static const kn_mode modes[] = {KN_REFERENCE, KN_EAGER, KN_FUSED};

static kn_weights *set_with_count(kn_shape shape, const double *values) {
    kn_weights *set = kn_weights_new(0);
    assert_true(kn_weights_set(set, &(kn_tensor){"count", KN_F64, shape, values}, NULL));
    return set;
}

/* The graph brings a first value of 40. */
static kn_program *counter(kn_mode mode) {
    kn_graph *g = kn_graph_new();
    kn_output("y", kn_add_assign(kn_state("count", kn_zeros(g, KN_F32, KN_SCALAR)), kn_scalar(g, 1)));
    kn_weights *first = set_with_count(KN_SCALAR, (double[]){40});
    assert_true(kn_graph_set_weights(g, first, NULL));
    kn_weights_free(first);
    kn_program *program = compile_as(g, (setting){.mode = mode}, NULL);
    assert_non_null(program);
    kn_graph_free(g);
    return program;
}

static int next_count(kn_runner *runner) {
    float y;
    assert_true(kn_run(runner, NULL, (void *[]){&y}, NULL));
    return (int)y;
}

static void states_start_from_their_set_or_the_graph(void **state) {
    (void)state;
    for (int m = 0; m < COUNT_OF(modes); m++) {
        kn_program *program = counter(modes[m]);
        kn_weights *weights = set_with_count(KN_SCALAR, (double[]){10}); /* never a state */
        kn_runner *runner = kn_runner_new(program, weights, NULL);
        assert_int_equal(next_count(runner), 41);
        assert_int_equal(next_count(runner), 42);
        assert_true(kn_runner_reset(runner, NULL));
        assert_int_equal(next_count(runner), 41);
        kn_runner_free(runner);

        kn_runner_options options = KN_RUNNER_DEFAULTS;
        options.state = set_with_count(KN_SCALAR, (double[]){70});
        runner = kn_runner_new_with(program, weights, &options, NULL);
        assert_int_equal(next_count(runner), 71);
        assert_true(kn_runner_reset(runner, NULL));
        assert_int_equal(next_count(runner), 41);
        kn_runner_free(runner);
        kn_weights_free(options.state);
        kn_weights_free(weights);
        kn_program_free(program);
    }
}

static void a_first_value_must_have_the_shape(void **state) {
    (void)state;
    kn_error error;
    kn_program *program = counter(KN_REFERENCE);
    kn_runner_options options = KN_RUNNER_DEFAULTS;
    options.state = set_with_count(KN_SHAPE(2), (double[]){1, 2});
    assert_null(kn_runner_new_with(program, NULL, &options, &error));
    expect_part(error.message, "\"count\"");
    kn_weights_free(options.state);
    kn_program_free(program);
}

static void some_outputs_draw_what_all_do(void **state) {
    (void)state;
    const char *const names[] = {"a", "b", "c"}, *const backwards[] = {"c", "b"};
    kn_graph *g = kn_graph_new();
    for (int i = 0; i < 3; i++) kn_output(names[i], kn_uniform(g, KN_F64, KN_SHAPE(4), 0, 1));
    for (int m = 0; m < COUNT_OF(modes); m++) {
        kn_compile_options options = OPTIONS;
        options.mode = modes[m];
        kn_entry entries[] = {{"all", g, NULL, 0}, {"some", g, backwards, 2}};
        kn_program *program = kn_compile_entries(2, entries, &options, NULL);
        kn_runner *runner = kn_runner_new(program, NULL, NULL);
        double all[3][4], some[2][4];
        assert_true(kn_run_entry(runner, 0, NULL, (void *[]){all[0], all[1], all[2]}, NULL));
        assert_true(kn_runner_reset(runner, NULL));
        assert_true(kn_run_entry(runner, 1, NULL, (void *[]){some[0], some[1]}, NULL));
        assert_memory_not_equal(all[1], all[2], sizeof all[0]);
        assert_memory_equal(some[0], all[2], sizeof all[0]);
        assert_memory_equal(some[1], all[1], sizeof all[0]);
        kn_runner_free(runner);
        kn_program_free(program);
    }
    kn_graph_free(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(states_start_from_their_set_or_the_graph),
                                       cmocka_unit_test(a_first_value_must_have_the_shape),
                                       cmocka_unit_test(some_outputs_draw_what_all_do)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
