/* Errors while building, and how programs, weights and runners work together. */
#include "tests/support/expect.h"
#include <stdio.h>

static void a_shape_error_names_its_place(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_push_scope(g, "block3");
    kn_push_scope(g, "attention");
    kn_value a = any_input(g, KN_F32, KN_SHAPE(8, 128, 64)), b = any_input(g, KN_F32, KN_SHAPE(8, 32, 128));
    int line = __LINE__ + 1;
    kn_value y = kn_relu(kn_matmul(a, b));
    kn_output("y", kn_add(y, kn_reshape(a, KN_SHAPE(5)))); /* the first error stands */
    char expected[512];
    snprintf(expected, sizeof expected,
             "%s:%d: matmul in \"block3.attention\": inner dimensions differ: f32[8,128,64] x f32[8,32,128]", __FILE__,
             line);
    kn_error error;
    assert_null(kn_runner_new(kn_compile(g, NULL, &error), NULL, &error));
    assert_string_equal(error.message, expected);
    kn_graph_free(g);
}

static void null_handles_are_harmless(void **state) {
    (void)state;
    kn_error error;
    assert_null(kn_adam(kn_mean(kn_linear(kn_input(NULL, "x", KN_F32, KN_SHAPE(2)), "l", 3)), NULL, NULL));
    assert_null(kn_compile(NULL, NULL, &error));
    assert_false(kn_run(NULL, NULL, NULL, NULL));
    kn_graph *g = kn_graph_new();
    kn_add(any_input(g, KN_F32, KN_SCALAR), NULL);
    expect_refusal(g, "add: operand 2 is NULL");
}

static void one_name_is_one_variable(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = any_input(g, KN_F32, KN_SHAPE(2, 3));
    assert_ptr_equal(kn_linear(x, "l", 4), kn_linear(x, "l", 4));
    assert_int_equal(kn_graph_count(g, KN_PARAMETERS), 2);
    kn_linear(x, "l", 5);
    expect_refusal(g, "\"l.weight\" is already the parameter f32[4,3], not the parameter f32[5,3]");
}

static kn_runner *runner_for(kn_graph *g, kn_weights *weights) {
    kn_error error;
    kn_program *program = kn_compile(g, NULL, &error);
    kn_runner *runner = kn_runner_new(program, weights, &error);
    if (!runner) fail_msg("%s", error.message);
    kn_program_free(program);
    kn_graph_free(g);
    return runner;
}

static kn_runner *model(kn_weights *weights, bool trains) {
    kn_graph *g = kn_graph_new();
    kn_value loss = kn_output("loss", kn_mean(kn_square(kn_linear(any_input(g, KN_F32, KN_SHAPE(64, 256)), "l", 256))));
    if (trains) kn_sgd(loss, kn_scalar(g, 0.1), NULL);
    return runner_for(g, weights);
}

static float loss_of(kn_runner *runner) {
    static float x[64 * 256];
    float loss;
    for (int i = 0; i < 64 * 256; i++) x[i] = (float)(i % 7) / 7;
    assert_true(kn_run(runner, (const void *[]){x}, (void *[]){&loss}, NULL));
    return loss;
}

/* The predictor packs its weights ahead, so it has to notice each change. */
static void programs_share_weights(void **state) {
    (void)state;
    kn_weights *weights = kn_weights_new(3);
    kn_runner *predict = model(weights, false), *train = model(weights, true);
    float before = loss_of(predict);
    assert_float_equal(loss_of(train), before, 1e-6);
    float after = loss_of(predict);
    assert_true(after < 0.95F * before);
    assert_float_equal(loss_of(train), after, 1e-6);
    static const double zeros[256 * 256];
    assert_true(kn_weights_set(weights, &(kn_tensor){"l.weight", KN_F64, KN_SHAPE(256, 256), zeros}, NULL));
    assert_true(kn_weights_set(weights, &(kn_tensor){"l.bias", KN_F64, KN_SHAPE(256), zeros}, NULL));
    assert_true(loss_of(predict) == 0);
    kn_error error;
    assert_false(kn_weights_set(weights, &(kn_tensor){"l.bias", KN_F32, KN_SHAPE(3), zeros}, &error));
    assert_string_equal(error.message, "tensor \"l.bias\" is f32[3], but the program needs f32[256]");
    kn_weights_free(weights);
    kn_runner_free(predict);
    kn_runner_free(train);
}

static void one_runners_state_is_anothers_weights(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value average = kn_state("w", kn_ones(g, KN_F32, KN_SHAPE(256, 256)));
    kn_assign(average, kn_affine(average, 2, 0));
    kn_runner *writer = runner_for(g, NULL);
    g = kn_graph_new();
    kn_value w = kn_loaded_parameter(g, "w", KN_F32, KN_SHAPE(256, 256));
    kn_output("y", kn_mean(kn_linear_with(any_input(g, KN_F32, KN_SHAPE(64, 256)), w, NULL)));
    kn_runner *reader = runner_for(g, kn_runner_state(writer));
    float first = loss_of(reader);
    assert_true(kn_run(writer, NULL, NULL, NULL));
    assert_true(first > 0 && loss_of(reader) == 2 * first);
    assert_true(kn_runner_reset(writer, NULL) && loss_of(reader) == first);
    kn_runner_free(reader);
    kn_runner_free(writer);
}

static void a_run_allocates_nothing(void **state) {
    (void)state;
    for (int trains = 0; trains < 2; trains++) {
        kn_runner *runner = model(NULL, trains);
        long before = allocations_so_far();
        for (int i = 0; i < 3; i++) loss_of(runner);
        assert_int_equal(allocations_so_far(), before);
        kn_runner_free(runner);
    }
    assert_int_equal(allocations_alive(), 0);
}

static void initial_values_follow_the_seed_and_the_name(void **state) {
    (void)state;
    float first[3][2];
    for (int i = 0; i < 3; i++) {
        kn_graph *g = kn_graph_new();
        kn_weights *weights = kn_weights_new(i == 2);
        for (int k = 0; k < 2; k++) { /* in either order */
            const char *name = k == i % 2 ? "a" : "b";
            kn_output(name, kn_parameter(name, kn_normal(g, KN_F32, KN_SHAPE(4), 0, 1)));
        }
        kn_runner_free(runner_for(g, weights));
        for (int k = 0; k < 2; k++) first[i][k] = *(const float *)kn_weights_find(weights, k ? "b" : "a")->data;
        kn_weights_free(weights);
    }
    assert_true(first[0][0] == first[1][0] && first[0][1] == first[1][1]);
    assert_true(first[0][0] != first[0][1] && first[0][0] != first[2][0]);
}

static void updates_take_effect_together(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value a = kn_state("a", kn_constant(g, KN_F32, KN_SHAPE(2, 2), (float[]){1, 2, 3, 4}));
    kn_value b = kn_state("b", kn_zeros(g, KN_F32, KN_SHAPE(2, 2)));
    kn_assign(a, b);
    kn_assign(b, kn_transpose(a, 0, 1));
    kn_output("a", a);
    kn_runner *runner = runner_for(g, NULL);
    static const float expected[4][4] = {{1, 2, 3, 4}, {0}, {1, 3, 2, 4}, {1, 2, 3, 4}};
    for (int run = 0; run < 4; run++) {
        float seen[4];
        assert_true((run < 3 || kn_runner_reset(runner, NULL)) && kn_run(runner, NULL, (void *[]){seen}, NULL));
        assert_memory_equal(seen, expected[run], sizeof seen);
    }
    kn_runner_free(runner);
}

static void a_bad_label_changes_no_state(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value logits = kn_parameter("logits", kn_zeros(g, KN_F32, KN_SHAPE(2, 3)));
    kn_adam(kn_sum(kn_softmax_cross_entropy(logits, any_input(g, KN_I32, KN_SHAPE(2)))), kn_scalar(g, 1), NULL);
    kn_runner *runner = runner_for(g, NULL);
    kn_error error;
    assert_false(kn_run(runner, (const void *[]){(int32_t[]){0, 3}}, NULL, &error));
    assert_non_null(strstr(error.message, "softmax_cross_entropy: an index is out of range for an axis of size 3"));
    for (int kind = 0; kind < 2; kind++) {
        const kn_weights *set = kind ? kn_runner_state(runner) : kn_runner_weights(runner);
        for (int i = 0; i < kn_weights_count(set); i++) assert_true(get_number(kn_weights_at(set, i), 0) == 0);
    }
    kn_runner_free(runner);
}

/* Each input ends at a page that cannot be read. */
static void a_selection_reads_no_more_than_its_scalar(void **state) {
    (void)state;
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) skip();
    for (kn_dtype dtype = KN_F32; dtype <= KN_F64; dtype++) {
        kn_graph *g = kn_graph_new();
        kn_value a = kn_input(g, "a", dtype, KN_SCALAR), x = kn_input(g, "x", dtype, KN_SCALAR);
        kn_output("y", kn_where(kn_lt(a, kn_mul(a, a)), x, kn_mul(a, a)));

        tensors given = random_inputs(g, 1), results = {0};
        set_number(&given.at[0], 0, 2);
        set_number(&given.at[1], 0, 7);
        assert_true(run_graph(g, (setting){.mode = KN_FUSED, .cpu = "x86-64-v3"}, &given, 1, &results, NULL));
        assert_true(get_number(&results.at[0], 0) == 7);

        free_tensors(&given);
        free_tensors(&results);
        kn_graph_free(g);
    }
#else
    skip();
#endif
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_allocates_nothing),
        cmocka_unit_test(a_shape_error_names_its_place),
        cmocka_unit_test(null_handles_are_harmless),
        cmocka_unit_test(one_name_is_one_variable),
        cmocka_unit_test(programs_share_weights),
        cmocka_unit_test(one_runners_state_is_anothers_weights),
        cmocka_unit_test(initial_values_follow_the_seed_and_the_name),
        cmocka_unit_test(updates_take_effect_together),
        cmocka_unit_test(a_bad_label_changes_no_state),
        cmocka_unit_test(a_selection_reads_no_more_than_its_scalar),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
