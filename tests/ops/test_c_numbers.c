/* C numbers keep their digits and their range until they meet a tensor, and then take its type. */
#include "runtime/memory.h"
#include "tests/support/expect.h"

static void same(const kn_value *x, kn_value *y, void *context) {
    (void)context;
    y[0] = x[0];
}

static void zero(const kn_value *x, kn_value *y, void *context) {
    (void)context;
    y[0] = kn_zeros_like(x[0]);
}

static kn_value scanned(kn_value sequence) {
    kn_scan_options options = KN_SCAN_DEFAULTS;
    options.sequence_count = options.stacked_count = 1;
    options.sequences = &sequence;
    return kn_scan(kn_graph_of(sequence), same, NULL, &options, &(kn_value){0});
}

static kn_value mapped(kn_value batch) {
    kn_vmap_options options = KN_VMAP_DEFAULTS;
    options.operand_count = 1;
    options.operands = &batch;
    return kn_vmap(kn_graph_of(batch), same, NULL, &options, &(kn_value){0});
}

/* One element that equals `value`, and has come by that way; NULL past the last. */
static kn_value by_way(int way, kn_graph *g, double value) {
    kn_value number = kn_scalar(g, value), none = kn_scalar(g, 0), first = kn_zeros(g, KN_I32, KN_SHAPE(1)), out[2];
    kn_value yes = given(g, KN_BOOL, KN_SHAPE(1), NUMBERS(1)), one = kn_where(yes, number, kn_integer(g, 3));
    kn_value pair = kn_stack(2, (kn_value[]){number, none}, 0), square = kn_reshape(one, KN_SHAPE(1, 1));
    switch (way) {
    case 0: return one;
    case 1: return kn_where(yes, one, kn_where(yes, none, number));
    case 2: return kn_squeeze(kn_transpose(kn_broadcast_to(number, KN_SHAPE(1, 1)), 0, 1), 0);
    case 3: return kn_narrow(kn_flip(kn_tile(pair, KN_SHAPE(2)), 0), 0, 1, 1);
    case 4: return kn_split(kn_concat(2, (kn_value[]){one, kn_unsqueeze(none, 0)}, 0), 0, 2, NULL, out);
    case 5: return kn_slice(kn_pad(kn_flatten(none, 0, -1), 0, 1, 0, value), 0, 0, 1, 1);
    case 6: return kn_gather(pair, first, 0);
    case 7: return kn_scatter(kn_zeros_like(one), first, number, 0);
    case 8: return kn_topk(kn_sort(pair, 0, false), 1, 0, NULL);
    case 9: return kn_sum(pair);
    case 10: return kn_max(kn_cumsum(pair, 0));
    case 11: return kn_mean(kn_affine(pair, 2, 0));
    case 12: return kn_matmul(kn_tril(square, 0), kn_ones_like(square));
    case 13: return kn_einsum("ii", 1, &square);
    case 14: return kn_det(square);
    case 15: return kn_leaky_relu(kn_stop_gradient(one), 0.5);
    case 16: return kn_mul(kn_softmax(one, 0), number);
    case 17: return kn_max_pool(kn_reshape(pair, KN_SHAPE(1, 1, 2)), KN_SHAPE(2), NULL);
    case 18: return kn_imag(kn_reshape(kn_complex(none, one), KN_SHAPE(1, 1)));
    case 19: return kn_full_like(none, value);
    case 20: return kn_cond(yes, same, zero, NULL, 1, &number, 1, out);
    case 21: return kn_checkpoint(g, same, NULL, 1, &one, 1, out);
    case 22: return kn_sum(scanned(pair));
    case 23: return kn_sum(mapped(pair));
    case 24: return kn_tap(one, "one");
    default: return NULL;
    }
}

enum { WAYS = 25 };

static void f64_gets_every_digit(void **state) {
    (void)state;
    for (int i = 0; i < 2 * WAYS; i++) {
        double value = i % 2 ? 1e300 : 0.1;
        kn_graph *g = kn_graph_new();
        kn_value one = given(g, KN_F64, KN_SHAPE(1), NUMBERS(1));
        expect_values(kn_mul(one, by_way(i / 2, g, value)), 0, NUMBERS(value));
    }
}

static void narrower_tensors_keep_their_type(void **state) {
    (void)state;
    for (int way = 0; way < WAYS; way++) {
        kn_graph *g = kn_graph_new();
        kn_value numbers = by_way(way, g, 0.1);
        assert_int_equal(kn_dtype_of(kn_mul(kn_ones(g, KN_F16, KN_SHAPE(1)), numbers)), KN_F16);
        assert_int_equal(kn_dtype_of(kn_linear(kn_flatten(numbers, 0, -1), "layer", 2)), KN_F32);
        expect_values(numbers, 0, NUMBERS(0.1F));
    }
}

static void choosing_for_f32_costs_no_f64(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value mask = kn_where(any_input(g, KN_BOOL, KN_SHAPE(4)), kn_scalar(g, 0), kn_scalar(g, -1e9));
    kn_output("y", kn_add(any_input(g, KN_F32, KN_SHAPE(4, 3)), kn_unsqueeze(mask, 1)));
    char *text = kn_graph_text(g, NULL);
    assert_non_null(strstr(text, "f32[4]"));
    assert_null(strstr(text, "f64[4"));
    kn_free(text);
    kn_graph_free(g);
}

static void tenth_of_sign(const kn_value *x, kn_value *y, void *context) {
    (void)context;
    kn_graph *g = kn_graph_of(x[0]);
    y[0] = kn_where(kn_gt(x[0], kn_scalar(g, 0)), kn_scalar(g, 0.1), kn_scalar(g, -0.1));
}

static void straight_through(const kn_value *in, kn_value *gradient, void *context) {
    (void)context;
    gradient[0] = in[2];
}

static void a_custom_function_of_f64_gives_f64(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = given(g, KN_F64, KN_SHAPE(2), NUMBERS(5, -5)), y;
    kn_custom_gradient(g, tenth_of_sign, straight_through, NULL, 1, &x, 1, &y);
    expect_values(kn_mul(y, kn_grad(kn_sum(y), x)), 0, NUMBERS(0.1, -0.1));
}

static void advance(const kn_value *in, kn_value *next, void *context) {
    (void)context;
    next[0] = kn_add(in[0], kn_scalar(kn_graph_of(in[0]), 0.1));
    next[1] = kn_add(in[1], in[0]);
}

static kn_value integrated(kn_value time, kn_value total) {
    kn_value carries[] = {time, total};
    kn_scan_options options = KN_SCAN_DEFAULTS;
    options.carry_count = 2;
    options.length = 2;
    options.carries = carries;
    kn_scan(kn_graph_of(time), advance, NULL, &options, carries);
    return carries[1];
}

static void a_carry_that_reaches_f64_needs_its_type_named(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    integrated(kn_scalar(g, 0), kn_zeros(g, KN_F64, KN_SCALAR));
    expect_refusal(g, "carry 0 starts as a C number, and so is f32[], but the step uses it in f64");
    g = kn_graph_new();
    expect_values(integrated(kn_cast(kn_scalar(g, 0), KN_F64), kn_zeros(g, KN_F64, KN_SCALAR)), 0, NUMBERS(0.1));
    g = kn_graph_new();
    expect_values(integrated(kn_scalar(g, 0), kn_scalar(g, 0)), 0, NUMBERS(0.1F));
}

/* The expected values are libm's. */
static void composites_have_f64_constants(void **state) {
    (void)state;
    const double x = -0.7;
    const double want[] = {x * (1 + erf(x / sqrt(2))) / 2,
                           x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2,
                           0.1 * x,
                           0.3 * expm1(x),
                           x / sqrt(x * x + 0.1),
                           0.1 * x + 0.3,
                           -0.1,
                           -log(-x + 0.1)};
    kn_graph *g = kn_graph_new();
    kn_value in = given(g, KN_F64, KN_SHAPE(1), NUMBERS(x));
    kn_value got[] = {kn_gelu(in),
                      kn_gelu_tanh(in),
                      kn_leaky_relu(in, 0.1),
                      kn_elu(in, 0.3),
                      kn_rms_norm_with(in, NULL, 0.1),
                      kn_affine(in, 0.1, 0.3),
                      kn_clamp(in, -0.1, 0.1),
                      kn_unsqueeze(kn_binary_cross_entropy(kn_neg(in), kn_scalar(g, 1), 0.1), 0)};
    expect_values(kn_concat(COUNT_OF(want), got, 0), 1e-14, COUNT_OF(want), want);
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {cmocka_unit_test(f64_gets_every_digit),
                                       cmocka_unit_test(narrower_tensors_keep_their_type),
                                       cmocka_unit_test(choosing_for_f32_costs_no_f64),
                                       cmocka_unit_test(a_custom_function_of_f64_gives_f64),
                                       cmocka_unit_test(a_carry_that_reaches_f64_needs_its_type_named),
                                       cmocka_unit_test(composites_have_f64_constants)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
