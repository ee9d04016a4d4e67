/* Known values of the network ops: the cases of the numerics contract, kinks, and the layers' own variables. */
#include "runtime/memory.h"
#include "tests/support/expect.h"

#define F32(...) given_f32(g, NUMBERS(__VA_ARGS__))
#define SHAPED(shape, ...) given(g, KN_F32, shape, NUMBERS(__VA_ARGS__))
#define I64(...) given(g, KN_I64, KN_SCALAR, NUMBERS(__VA_ARGS__))
#define ALL(...) flattened(COUNT_OF(((kn_value[]){__VA_ARGS__})), (kn_value[]){__VA_ARGS__})

static kn_value flattened(int count, kn_value *values) {
    for (int i = 0; i < count; i++) values[i] = kn_reshape(values[i], KN_SHAPE(kn_shape_size(kn_shape_of(values[i]))));
    return kn_concat(count, values, 0);
}

static kn_value slope(kn_value y, kn_value x) { return kn_grad(kn_sum(y), x); }

static void activations_saturate_without_overflow(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value big = F32(100), low = F32(-200), ends = F32(-INFINITY, INFINITY, NAN);
    expect_values(ALL(kn_softplus(big), kn_sigmoid(low), slope(kn_sigmoid(low), low), kn_softplus(ends),
                      kn_sigmoid(ends), kn_elu(ends, 2), kn_leaky_relu(ends, 0.5), kn_relu(ends),
                      slope(kn_softplus(ends), ends), slope(kn_elu(big, 1), big), kn_gelu_tanh(F32(1e20, -1e20))),
                  1e-7,
                  NUMBERS(100, 0, 0, 0, INFINITY, NAN, 0, 1, NAN, -2, INFINITY, NAN, -INFINITY, INFINITY, NAN, 0,
                          INFINITY, NAN, 0, 1, NAN, 1, 1e20, 0));
}

static void small_results_keep_their_digits(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = F32(-30);
    expect_values(ALL(kn_softplus(x), kn_sigmoid(x), kn_elu(F32(-1e-10), 1), kn_sigmoid_cross_entropy(x, F32(0))), 1e-6,
                  NUMBERS(9.357622968840175e-14, 9.357622968840175e-14, -1e-10, 9.357622968840175e-14));
}

static void derivatives_at_zero(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = F32(0), first = slope(kn_softplus(x), x), second = slope(first, x);
    expect_values(ALL(slope(kn_relu(x), x), slope(kn_leaky_relu(x, 0.25), x), slope(kn_elu(x, 3), x), first, second,
                      slope(slope(second, x), x), slope(kn_sigmoid(x), x), slope(kn_everett(x), x),
                      slope(kn_everett_relu(x), x), slope(kn_sigmoid_cross_entropy(x, F32(0.25)), x)),
                  1e-6, NUMBERS(0, 0.25, 3, 0.5, 0.25, -0.125, 0.25, 1, 0, 0.25));
}

static void everett_makes_adjacent_pairs(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = F32(-1, 2, NAN);
    expect_values(ALL(kn_everett(x), kn_everett_relu(x)), 0, NUMBERS(-1, 0, 0, 2, NAN, NAN, 0, 0, 0, 2, 0, NAN));
    g = kn_graph_new();
    expect_values(kn_everett(given(g, KN_C64, KN_SHAPE(1), NUMBERS(3, -4))), 0, NUMBERS(0, -4, 3, 0));
}

static void softmax_of_huge_values(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    expect_values(kn_softmax(kn_mul(F32(0.3, -1.2, 0.9), kn_scalar(g, -1.7e14)), 0), 0, NUMBERS(0, 1, 0));
    g = kn_graph_new();
    expect_values(kn_log_softmax(F32(-1000, 0, -INFINITY), 0), 0, NUMBERS(-1000, 0, -INFINITY));
}

static void softmax_gradient_stays_in_its_row(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = SHAPED(KN_SHAPE(2, 3), 1, 1, 1, 0.5, -2, 3);
    kn_value corner = kn_narrow(kn_narrow(kn_softmax(x, 1), 0, 0, 1), 1, 0, 1);
    expect_values(slope(corner, x), 1e-6, NUMBERS(2.0 / 9, -1.0 / 9, -1.0 / 9, 0, 0, 0));
}

static void variances_are_about_the_mean(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = F32(40000, 40001, 40002, 40003);
    kn_value y = ALL(kn_layer_norm_with(x, NULL, NULL, 1e-5),
                     kn_group_norm_with(kn_reshape(x, KN_SHAPE(1, 2, 2)), 1, NULL, NULL, 1e-5),
                     kn_batch_norm_with(kn_reshape(x, KN_SHAPE(4, 1)), NULL, NULL, NULL, NULL, 1e-5, 0.1),
                     kn_uncentred_layer_norm_with(x, NULL, NULL, 1e-5));
    const double a = 1.3416354, b = 0.4472118, s = 2 * b;
    expect_values(y, 1e-6,
                  NUMBERS(-a, -b, b, a, -a, -b, b, a, -a, -b, b, a, 40000 * s, 40001 * s, 40002 * s, 40003 * s));
}

/* The result is a difference of two terms near 2, so f32 leaves it three digits. */
static void rms_norm_gradient_keeps_eps(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = F32(1, 0, 0, 0);
    expect_values(slope(kn_mul(kn_rms_norm_with(x, NULL, 1e-4), F32(1, 0, 0, 0)), x), 1e-3,
                  NUMBERS(0.00079952, 0, 0, 0));
}

static void half_types_round_once(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = given(g, KN_F16, KN_SHAPE(2), NUMBERS(300, -300)), zero = kn_zeros_like(x); /* 300^2 is no f16 */
    kn_value y = ALL(kn_layer_norm_with(x, NULL, NULL, 1e-5), kn_rms_norm_with(x, NULL, 1e-5),
                     kn_cosine_similarity(x, x), kn_mse(kn_pad(x, 0, 0, 2, 0), kn_pad(zero, 0, 0, 2, 0)));
    assert_int_equal(kn_dtype_of(y), KN_F16);
    expect_values(y, 0, NUMBERS(1, -1, 1, -1, 1, 44992));
}

static void a_fully_masked_row_is_zeros_with_finite_gradients(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value q = SHAPED(KN_SHAPE(2, 1), 1, 2), k = SHAPED(KN_SHAPE(2, 1), 3, 3), v = SHAPED(KN_SHAPE(2, 1), 4, 8), y[3];
    kn_attention_options options[3] = {KN_ATTENTION_DEFAULTS, KN_ATTENTION_DEFAULTS, KN_ATTENTION_DEFAULTS};
    options[0].mask = given(g, KN_BOOL, KN_SHAPE(2, 1), NUMBERS(0, 1));
    options[1].mask = SHAPED(KN_SHAPE(2, 1), -INFINITY, 0);
    options[2].causal = true;
    options[2].position = I64(-1);
    for (int i = 0; i < 3; i++) {
        kn_value mixed = kn_attention(q, k, v, &options[i]);
        y[i] = ALL(mixed, slope(mixed, q), slope(mixed, k), slope(mixed, v));
    }
    expect_values(flattened(3, y), 1e-6,
                  NUMBERS(0, 6, 0, 0, -2, 2, 0.5, 0.5, 0, 6, 0, 0, -2, 2, 0.5, 0.5, 0, 4, 0, 0, 0, 0, 1, 0));
}

static void attention_at_the_highest_rank(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value q = any_input(g, KN_F64, KN_SHAPE(2, 1, 1, 2, 1, 4, 3, 2));
    kn_value k = any_input(g, KN_F64, KN_SHAPE(2, 1, 1, 2, 1, 2, 5, 2));
    expect_gradients_match(kn_attention(q, k, k, NULL));
}

static void causal_offsets_of_any_size(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = SHAPED(KN_SHAPE(2, 2), 1, 2, NAN, 4);
    const double o = -INFINITY;
    expect_values(ALL(kn_causal_mask(x, NULL), kn_causal_mask(x, kn_integer(g, 1)), kn_causal_mask(x, I64(-1)),
                      kn_causal_mask(x, I64(0x1p32)), kn_causal_mask(x, I64(-0x1p63)),
                      kn_causal_mask(x, given(g, KN_U64, KN_SCALAR, NUMBERS(0x1p63)))),
                  0, NUMBERS(1, o, NAN, 4, 1, 2, NAN, 4, o, o, NAN, o, 1, 2, NAN, 4, o, o, o, o, 1, 2, NAN, 4));
}

/* Each run takes one token, so the last run's output has to equal the last row of attention over all so far. */
static void decoding_from_a_cache_equals_attention_over_the_prefix(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value all[3], token[3], cosines = any_input(g, KN_F32, KN_SHAPE(9, 4)),
                               sines = any_input(g, KN_F32, KN_SHAPE(9, 4));
    kn_value position = kn_state("position", kn_zeros(g, KN_I32, KN_SCALAR));
    for (int i = 0; i < 3; i++) {
        all[i] = any_input(g, KN_F32, KN_SHAPE(2, i ? 2 : 4, 9, 8));
        token[i] = kn_slice_at(all[i], 2, position, 1);
        if (i < 2) all[i] = kn_rope(all[i], cosines, sines, NULL);
        if (i < 2) token[i] = kn_rope(token[i], cosines, sines, position);
        kn_value cache = i ? kn_state(i == 1 ? "keys" : "values", kn_full(g, KN_F32, KN_SHAPE(2, 2, 12, 8), 50)) : NULL;
        if (cache) token[i] = kn_assign(cache, kn_update_at(cache, 2, position, token[i]));
    }
    kn_add_assign(position, kn_integer(g, 1));
    kn_attention_options options = KN_ATTENTION_DEFAULTS;
    options.causal = true;
    kn_value want = kn_slice_at(kn_attention(all[0], all[1], all[2], &options), 2, position, 1);
    options.position = position;
    kn_output("error", kn_max(kn_abs(kn_sub(want, kn_attention(token[0], token[1], token[2], &options)))));
    tensors inputs = random_inputs(g, 1), got;
    for (int i = 0; i < 6; i++) {
        assert_true(run_graph(g, (setting){.mode = i % 3}, &inputs, i < 3 ? 4 : 9, &got, NULL));
        assert_true(get_number(&got.at[0], 0) < 1e-6);
        free_tensors(&got);
    }
    free_tensors(&inputs);
    kn_graph_free(g);
}

static void rope_turns_its_pairs(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = SHAPED(KN_SHAPE(1, 1, 1, 4), 1, 2, 3, 4), at = I64(1);
    kn_value cosines = SHAPED(KN_SHAPE(2, 2), 1, 1, 0, -1), sines = SHAPED(KN_SHAPE(2, 2), 0, 0, 1, 0);
    expect_values(ALL(kn_rope(x, cosines, sines, NULL), kn_rope(x, cosines, sines, at),
                      kn_rope_interleaved(x, cosines, sines, at)),
                  0, NUMBERS(1, 2, 3, 4, -3, -2, 1, -4, -2, 1, -3, -4));
}

static void indices_out_of_range_fail_the_run(void **state) {
    (void)state;
    const double positions[] = {3, -1, 0x1p32, 0x1p63};
    for (int i = 0; i < COUNT_OF(positions); i++) {
        kn_graph *g = kn_graph_new();
        kn_value x = any_input(g, KN_F32, KN_SHAPE(1, 1, 2, 4)), table = any_input(g, KN_F32, KN_SHAPE(4, 2));
        kn_output("y", kn_rope(x, table, table, I64(positions[i])));
        expect_run_error(g, "rope: an index is out of range for an axis of size 4");
    }
    kn_graph *g = kn_graph_new();
    kn_output("y", kn_softmax_cross_entropy(F32(1, 2, 3), I64(3)));
    expect_run_error(g, "softmax_cross_entropy: an index is out of range");
}

static void conv_gradient_covers_the_unread_tail(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_conv_options options = KN_CONV_DEFAULTS;
    options.stride = KN_SHAPE(4);
    kn_value x = any_input(g, KN_F32, KN_SHAPE(1, 1, 1603));
    double want[1603] = {0};
    for (int i = 0; i < 1600; i++) want[i] = 1 + i % 4;
    expect_values(slope(kn_conv_with(x, SHAPED(KN_SHAPE(1, 1, 4), 1, 2, 3, 4), NULL, &options), x), 0, 1603, want);
}

static void pools_and_padding(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_pool_options padded = KN_POOL_DEFAULTS;
    padded.padding = KN_SHAPE(1);
    kn_pool_options excluding = padded;
    excluding.exclude_padding = true;
    kn_value x = SHAPED(KN_SHAPE(1, 1, 4), -1, -2, -4, -6), two = SHAPED(KN_SHAPE(1, 1, 4), 5, 5, NAN, 1);
    expect_values(ALL(kn_max_pool(kn_pad(x, 2, 1, 1, 0), KN_SHAPE(2), NULL), kn_max_pool(x, KN_SHAPE(2), &padded),
                      kn_max_pool(kn_cast(x, KN_I8), KN_SHAPE(2), &padded), kn_avg_pool(x, KN_SHAPE(2), &padded),
                      kn_avg_pool(x, KN_SHAPE(2), &excluding), kn_max_pool(two, KN_SHAPE(2), NULL),
                      kn_narrow(slope(kn_max_pool(two, KN_SHAPE(2), NULL), two), 2, 0, 2)),
                  0, NUMBERS(0, -2, 0, -1, -2, -6, -1, -2, -6, -0.5, -3, -3, -1, -3, -6, 5, NAN, 0.5, 0.5));
}

static void conv_transpose_spreads_each_element(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_conv_options options = KN_CONV_DEFAULTS;
    options.stride = KN_SHAPE(2);
    options.output_padding = KN_SHAPE(1);
    kn_value x = SHAPED(KN_SHAPE(1, 1, 2), 1, 10), weight = SHAPED(KN_SHAPE(1, 1, 3), 1, 2, 3);
    expect_values(kn_conv_transpose_with(x, weight, F32(100), &options), 0, NUMBERS(101, 102, 113, 120, 130, 100));
}

static void losses_at_the_ends_of_their_range(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value sure = F32(0, 1), wrong = F32(1, 0), logits = F32(-INFINITY, 0), far = F32(-200, 0), none = F32(0, 0);
    expect_values(ALL(kn_entropy(sure), kn_entropy(F32(0.5, 0, 0.5)), slope(kn_entropy(kn_softmax(far, 0)), far),
                      kn_binary_cross_entropy(sure, sure, 0), slope(kn_binary_cross_entropy(sure, wrong, 0.5), sure),
                      kn_binary_cross_entropy(sure, wrong, 0), kn_binary_cross_entropy(sure, wrong, 1e-12),
                      kn_softmax_cross_entropy(logits, sure), kn_softmax_cross_entropy(logits, I64(1)),
                      kn_sigmoid_cross_entropy(F32(-INFINITY, INFINITY, 200), F32(0, 1, 0)),
                      kn_cosine_similarity(none, sure), slope(kn_cosine_similarity(none, none), none)),
                  1e-6, NUMBERS(0, M_LN2, 0, 0, 0, -2, 2, INFINITY, 24 * M_LN10, 0, 0, 200, 0, 0, 0));
}

static void measures(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value a = F32(1, 2), b = F32(4, 6), rows = SHAPED(KN_SHAPE(4, 2), 1, 0, 0, 2, 3, 4, -1, 0);
    expect_values(ALL(kn_quadratic(a, b), kn_mse(a, b), kn_orthogonality(rows)), 1e-6,
                  NUMBERS(12.5, 12.5, 0, 0.6, -1, 0.8, 0, -0.6));
    g = kn_graph_new();
    a = given(g, KN_C64, KN_SHAPE(1), NUMBERS(0, 1));
    b = given(g, KN_C64, KN_SHAPE(1), NUMBERS(3, 5));
    assert_int_equal(kn_dtype_of(kn_quadratic(a, b)), KN_F32);
    expect_values(ALL(kn_quadratic(a, b), kn_cosine_similarity(a, b)), 1e-6,
                  NUMBERS(12.5, 0, 5 / sqrt(34), -3 / sqrt(34)));
}

static void expect_variable(const kn_graph *g, kn_role role, const char *name, kn_dtype dtype, kn_shape shape) {
    kn_value v = kn_graph_find(g, role, name);
    if (!v) fail_msg("there is no %s", name);
    assert_int_equal(kn_dtype_of(v), dtype);
    assert_int_equal(kn_shape_of(v).rank, shape.rank);
    for (int d = 0; d < shape.rank; d++) assert_int_equal(kn_dim(v, d), shape.dims[d]);
}

static void layers_have_pytorchs_names_and_layouts(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_conv_options options = KN_CONV_DEFAULTS;
    options.groups = 2;
    kn_value x = kn_conv(any_input(g, KN_F16, KN_SHAPE(2, 4, 5, 5)), "conv", 6, KN_SHAPE(3, 2), &options);
    x = kn_conv_transpose(kn_batch_norm(x, "batch", 1e-5, 0.1), "up", 8, KN_SHAPE(2), &options);
    x = kn_uncentred_layer_norm(kn_rms_norm(kn_group_norm(x, "group", 2, 1e-5), "rms", 1e-5), "layer", 1e-5);
    assert_int_equal(kn_dtype_of(x), KN_F16);
    kn_output("y", kn_linear(kn_cast(x, KN_C64), "head", 3));
    expect_variable(g, KN_PARAMETERS, "conv.weight", KN_F16, KN_SHAPE(6, 2, 3, 2));
    expect_variable(g, KN_PARAMETERS, "up.weight", KN_F16, KN_SHAPE(6, 4, 2, 2));
    expect_variable(g, KN_PARAMETERS, "up.bias", KN_F16, KN_SHAPE(8));
    expect_variable(g, KN_PARAMETERS, "batch.running_var", KN_F32, KN_SHAPE(6));
    expect_variable(g, KN_PARAMETERS, "group.bias", KN_F16, KN_SHAPE(8));
    expect_variable(g, KN_PARAMETERS, "rms.weight", KN_F16, KN_SHAPE(5));
    expect_variable(g, KN_PARAMETERS, "head.weight", KN_C64, KN_SHAPE(3, 5));
    assert_int_equal(kn_graph_count(g, KN_PARAMETERS), 15);
    expect_modes_agree(g, 1e-2);
}

/* The batch has mean 2, variance 1 and sample variance 2, and the layer sees it twice. */
static void batch_norm_hands_its_statistics_to_evaluation(void **state) {
    (void)state;
    kn_weights *weights = kn_weights_new(0);
    const float batch[] = {1, 3}, want[2][2] = {{-1, 1}, {-0.5F / sqrtf(1.75F), 1.5F / sqrtf(1.75F)}};
    for (int evaluating = 0; evaluating < 2; evaluating++) {
        kn_graph *g = kn_graph_new();
        kn_set_training(g, !evaluating);
        kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(2, 1));
        kn_batch_norm(x, "norm", 1e-12, 0.5);
        kn_output("y", kn_batch_norm(x, "norm", 1e-12, 0.5));
        kn_program *program = kn_compile(g, NULL, NULL);
        kn_runner *runner = kn_runner_new(program, weights, NULL);
        float y[2];
        assert_true(kn_run(runner, (const void *[]){batch}, (void *[]){y}, NULL));
        for (int i = 0; i < 2; i++) assert_float_equal(y[i], want[evaluating][i], 1e-6);
        kn_runner_free(runner);
        kn_program_free(program);
        kn_graph_free(g);
    }
    kn_weights_free(weights);
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(activations_saturate_without_overflow),
        cmocka_unit_test(small_results_keep_their_digits),
        cmocka_unit_test(derivatives_at_zero),
        cmocka_unit_test(everett_makes_adjacent_pairs),
        cmocka_unit_test(softmax_of_huge_values),
        cmocka_unit_test(softmax_gradient_stays_in_its_row),
        cmocka_unit_test(variances_are_about_the_mean),
        cmocka_unit_test(rms_norm_gradient_keeps_eps),
        cmocka_unit_test(half_types_round_once),
        cmocka_unit_test(a_fully_masked_row_is_zeros_with_finite_gradients),
        cmocka_unit_test(attention_at_the_highest_rank),
        cmocka_unit_test(causal_offsets_of_any_size),
        cmocka_unit_test(decoding_from_a_cache_equals_attention_over_the_prefix),
        cmocka_unit_test(rope_turns_its_pairs),
        cmocka_unit_test(indices_out_of_range_fail_the_run),
        cmocka_unit_test(conv_gradient_covers_the_unread_tail),
        cmocka_unit_test(pools_and_padding),
        cmocka_unit_test(conv_transpose_spreads_each_element),
        cmocka_unit_test(losses_at_the_ends_of_their_range),
        cmocka_unit_test(measures),
        cmocka_unit_test(layers_have_pytorchs_names_and_layouts),
        cmocka_unit_test(batch_norm_hands_its_statistics_to_evaluation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
