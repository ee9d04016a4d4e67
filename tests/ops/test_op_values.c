/* Values known from outside the code: mistakes that other compilers have shipped, and published results. All operands
 * are run-time inputs, and every mode is checked. */
#include "tests/support/expect.h"

#define F32(...) given_f32(kn_graph_new(), NUMBERS(__VA_ARGS__))
#define TYPED(dtype, ...) vector(kn_graph_new(), dtype, NUMBERS(__VA_ARGS__))
#define BESIDE(x, ...) vector(kn_graph_of(x), kn_dtype_of(x), NUMBERS(__VA_ARGS__))
#define EXACTLY(y, ...) expect_values(y, 0, NUMBERS(__VA_ARGS__))
#define NEARLY(y, ...) expect_values(y, 1e-6, NUMBERS(__VA_ARGS__))

/* A complex element is two numbers. */
static kn_value vector(kn_graph *g, kn_dtype dtype, int count, const double *values) {
    return given(g, dtype, KN_SHAPE(dtype >= KN_C64 ? count / 2 : count), count, values);
}

static kn_value number(kn_value beside, double value) { return kn_scalar(kn_graph_of(beside), value); }
static kn_value joined(kn_value a, kn_value b) {
    return kn_concat(2, (kn_value[]){kn_flatten(a, 0, -1), kn_flatten(b, 0, -1)}, 0);
}
static kn_value both_gradients(kn_value y, kn_value a, kn_value b) { return joined(kn_grad(y, a), kn_grad(y, b)); }

static void no_fast_math(void **state) {
    (void)state;
    kn_value x = F32(NAN, INFINITY);
    EXACTLY(kn_mul(x, number(x, 0)), NAN, NAN);
    x = F32(-0.5);
    EXACTLY(kn_reciprocal(kn_add(kn_ceil(x), number(x, 0))), INFINITY);
    EXACTLY(kn_sqrt(kn_square(F32(-3))), 3);
    EXACTLY(kn_cast(kn_cast(F32(1.0 / 7), KN_F16), KN_F32), 0.142822265625);
    EXACTLY(kn_tanh(F32(100)), 1);
    EXACTLY(kn_sign(F32(-0.0, 0, NAN, -INFINITY, 1e-40)), -0.0, 0, NAN, -1, 1);
    EXACTLY(kn_round(F32(0.5, 1.5, -0.5, 2.5)), 0, 2, -0.0, 2);
    x = F32(1, -0.0, 6, -6, 1, -1);
    kn_value y = BESIDE(x, 0.1, 5, -3, 3, 0, INFINITY);
    EXACTLY(kn_floor_div(x, y), 9, -0.0, -2, -2, INFINITY, -1);
    x = F32(7, -7, 6, -6, -1);
    EXACTLY(kn_mod(x, BESIDE(x, -2, 2, -3, 3, INFINITY)), -1, 1, -0.0, 0, INFINITY);
}

static void integers_wrap_and_never_trap(void **state) {
    (void)state;
    kn_value x = TYPED(KN_I32, INT32_MIN, -1, 7);
    EXACTLY(kn_floor_div(x, BESIDE(x, -1, 2, 0)), INT32_MIN, -1, 0);
    x = TYPED(KN_I32, INT32_MIN, -7, 7);
    kn_value y = BESIDE(x, -1, 2, 0);
    EXACTLY(joined(kn_rem(x, y), kn_mod(x, y)), 0, -1, 0, 0, 1, 0);
    x = TYPED(KN_I64, 1000, -1000, 1000);
    y = BESIDE(x, 64, 64, 3);
    EXACTLY(joined(kn_shift_right(x, y), kn_shift_left(x, y)), 0, -1, 125, 0, 0, 8000);
    x = TYPED(KN_I8, 3, 2, -1, -1, 1, 0, 0);
    EXACTLY(kn_pow(x, BESIDE(x, 5, -1, -3, -2, -9, 0, -1)), -13, 0, -1, 1, 1, 1, 0);
    EXACTLY(kn_cast(F32(NAN, 300, -300, -1.9), KN_I8), 0, 127, -128, -1);
    EXACTLY(kn_sum(TYPED(KN_U8, 200, 200)), 400);
    x = given(kn_graph_new(), KN_BOOL, KN_SHAPE(256), NUMBERS(1));
    EXACTLY(kn_matmul(x, x), 1);
    EXACTLY(kn_clamp(TYPED(KN_U8, 0, 255), -5, INFINITY), 0, 255);
}

static void nan_is_the_extreme(void **state) {
    (void)state;
    EXACTLY(kn_relu(F32(NAN)), NAN);
    EXACTLY(kn_max(F32(NAN, 1)), NAN);
    EXACTLY(kn_min(F32(1, NAN)), NAN);
    EXACTLY(kn_argmax(F32(2, NAN, 7, 4, 1)), 1);
    EXACTLY(kn_argmin(F32(2, 1, 7, 1)), 1);
    EXACTLY(kn_clamp(F32(NAN, -2, 2), -1, 1), NAN, -1, 1);
    EXACTLY(kn_argsort(F32(1, NAN, 3, 1, 3), 0, true), 1, 2, 4, 0, 3);
    EXACTLY(kn_sort(F32(NAN, 0, -INFINITY, -0.0), 0, false), -INFINITY, 0, -0.0, NAN);
    kn_value x = F32(INFINITY, 1);
    kn_value close[] = {
        kn_allclose(x, BESIDE(x, INFINITY, 1.05), 0.1, 0), kn_allclose(x, BESIDE(x, -INFINITY, 1), 0.1, 0),
        kn_allclose(x, BESIDE(x, INFINITY, NAN), 0.1, 0), kn_equal(x, x), kn_equal(x, kn_unsqueeze(x, 0))};
    EXACTLY(kn_stack(5, close, 0), 1, 0, 0, 1, 0);
}

static void reductions_keep_their_accuracy(void **state) {
    (void)state;
    NEARLY(kn_sum(given(kn_graph_new(), KN_F32, KN_SHAPE(1000000), NUMBERS(0.1))), 100000);
    EXACTLY(kn_mean(given(kn_graph_new(), KN_F16, KN_SHAPE(70000), NUMBERS(1))), 1);
    EXACTLY(kn_variance(F32(40000, 40001, 40002, 40003), false), 1.25);
    kn_value x = kn_reshape(F32(1000, 1000, -INFINITY, -INFINITY, INFINITY, 0), KN_SHAPE(3, 2));
    NEARLY(kn_logsumexp_over(x, KN_AXES(1), false), 1000.6931472, -INFINITY, INFINITY);
}

static void empty_operands(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value a = any_input(g, KN_F32, KN_SHAPE(4, 0));
    expect_values(kn_matmul(a, any_input(g, KN_F32, KN_SHAPE(0, 4))), 0, 16, (double[16]){0});
    a = any_input(kn_graph_new(), KN_F32, KN_SHAPE(0, 0));
    kn_value all[] = {kn_sum(a), kn_prod(a), kn_mean(a), kn_any(a), kn_all(a), kn_logsumexp(a), kn_det(a)};
    EXACTLY(kn_stack(7, all, 0), 0, 1, NAN, 0, 1, -INFINITY, 1);
}

static void broadcast_batches(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value a = kn_broadcast_to(given(g, KN_F32, KN_SHAPE(1, 32, 32), NUMBERS(1)), KN_SHAPE(32, 32, 32));
    kn_value product = kn_matmul(a, given(g, KN_F32, KN_SHAPE(32, 32, 32), NUMBERS(1)));
    EXACTLY(joined(kn_min(product), kn_max(product)), 32, 32);
}

static void gradients(void **state) {
    (void)state;
    kn_value a = F32(0, 2), b = BESIDE(a, 1, 1);
    NEARLY(kn_grad(kn_sum(kn_pow(a, b)), b), 0, 1.3862944);
    a = F32(-1, -4);
    EXACTLY(kn_grad(kn_sum(kn_where(kn_gt(a, number(a, 0)), kn_sqrt(a), a)), a), 1, 1);
    a = F32(0, 2, 3);
    EXACTLY(kn_grad(kn_prod(a), a), 6, 0, 0);
    a = F32(7), b = BESIDE(a, 2);
    EXACTLY(both_gradients(kn_sum(kn_sub(a, b)), a, b), 1, -1);
    a = F32(7), b = BESIDE(a, 2);
    EXACTLY(both_gradients(kn_rem(a, b), a, b), 1, -3);
    a = F32(1, 2);
    EXACTLY(kn_grad(kn_add(kn_sum(joined(a, a)), kn_sum(a)), a), 3, 3);
    a = F32(1, 1);
    EXACTLY(kn_hessian(kn_sum(kn_square(kn_sub(a, number(a, 1)))), a), 2, 0, 0, 2);
    a = F32(0, 3, 3);
    EXACTLY(kn_grad(kn_add(kn_max(a), kn_sum(kn_add(kn_abs(a), kn_relu(a)))), a), 0, 2.5, 2.5);
    a = F32(-1, 0, 1, 2);
    EXACTLY(kn_grad(kn_sum(kn_clamp(a, -1, 1)), a), 0, 1, 0, 0);
    a = F32(0, 2);
    kn_value inverse = kn_reciprocal_or_zero(a);
    EXACTLY(joined(inverse, kn_grad(kn_sum(inverse), a)), 0, 0.5, 0, -0.25);
    a = TYPED(KN_F16, 1), b = given_f32(kn_graph_of(a), NUMBERS(1, 2, 4));
    kn_value gradient = kn_grad(kn_sum(kn_mul(a, b)), a);
    assert_int_equal(kn_dtype_of(gradient), KN_F16);
    EXACTLY(gradient, 7);
}

static void quantize_passes_the_gradient(void **state) {
    (void)state;
    kn_value x = F32(1.9999, -1e-45, INFINITY, NAN), y = kn_quantize(x, 21);
    EXACTLY(joined(y, kn_grad(kn_sum(y), x)), 1.75, -0.0, INFINITY, NAN, 1, 1, 1, 1);
    EXACTLY(kn_quantize(TYPED(KN_F16, 1.999, -7), 10), 1, -4);
    EXACTLY(kn_quantize(TYPED(KN_BF16, 1.99), 6), 1.5);
    EXACTLY(kn_quantize(TYPED(KN_C128, 3.9, -1.3), 50), 3.5, -1.25);
}

static void scalars_adopt_the_tensors_type(void **state) {
    (void)state;
    static const struct {
        kn_dtype tensor, with_float, with_integer;
    } rows[] = {{KN_F16, KN_F16, KN_F16},
                {KN_I32, KN_F32, KN_I32},
                {KN_U64, KN_F64, KN_U64},
                {KN_BOOL, KN_F32, KN_I64},
                {KN_C64, KN_C64, KN_C64}};
    kn_graph *g = kn_graph_new();
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        kn_value x = any_input(g, rows[i].tensor, KN_SHAPE(2));
        assert_int_equal(kn_dtype_of(kn_mul(x, kn_scalar(g, 2))), rows[i].with_float);
        assert_int_equal(kn_dtype_of(kn_sub(kn_integer(g, 2), x)), rows[i].with_integer);
        assert_int_equal(kn_dtype_of(kn_div(x, x)), rows[i].with_float);
    }
    assert_int_equal(kn_dtype_of(kn_add(any_input(g, KN_U64, KN_SCALAR), any_input(g, KN_I8, KN_SCALAR))), KN_F64);
    kn_graph_free(g);
    kn_value x = TYPED(KN_F64, 1);
    EXACTLY(kn_mul(x, kn_neg(number(x, 0.1))), -0.1);
    x = TYPED(KN_F16, 2048);
    EXACTLY(kn_add(kn_add(x, number(x, 1)), number(x, 1)), 2048); /* each op rounds, whatever fuses */
}

static void complex_values(void **state) {
    (void)state;
    EXACTLY(kn_sqrt(TYPED(KN_C64, -4, 0, -4, -0.0, 0, 0, 3, 4, NAN, INFINITY)), 0, 2, 0, -2, 0, 0, 2, 1, INFINITY,
            INFINITY);
    NEARLY(kn_abs(TYPED(KN_C64, 3e30, 4e30, 3e-30, 4e-30, INFINITY, NAN)), 5e30, 5e-30, INFINITY);
    kn_value z = TYPED(KN_C64, 4e30, 2e30);
    NEARLY(kn_div(z, BESIDE(z, 1e30, 1e30)), 3, -1);
    z = TYPED(KN_C64, INFINITY, 1);
    EXACTLY(kn_mul(z, number(z, 2)), INFINITY, 2);
    NEARLY(kn_log(TYPED(KN_C64, 1, 1e-4, -1, -0.0)), 5e-9, 1e-4, 0, -M_PI);
    NEARLY(kn_tanh(TYPED(KN_C64, 200, 1)), 1, 0);
    EXACTLY(kn_exp(TYPED(KN_C64, 1000, 0)), INFINITY, 0);
    z = TYPED(KN_C64, 0, 0, 0, 0);
    EXACTLY(kn_pow(z, BESIDE(z, 0, 0, 2.5, 1)), 1, 0, 0, 0);
    z = TYPED(KN_C64, 3, 4, 0, 0);
    NEARLY(kn_grad(kn_sum(kn_abs(z)), z), 0.6, 0.8, 0, 0);
    z = TYPED(KN_C64, 3e30, 4e30, 3e-30, 4e-30);
    NEARLY(kn_grad(kn_sum(kn_abs(z)), z), 0.6, 0.8, 0.6, 0.8);
}

/* From the matmul tests of the dfdx library, where the loss is mean(exp(product)). */
static void published_products(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value a = given(g, KN_F32, KN_SHAPE(4, 3),
                       NUMBERS(.5086, .5234, .2684, .8075, .8437, .9951, .0774, .7539, .8894, .8119, .2693, .7249));
    kn_value b = given(g, KN_F32, KN_SHAPE(3, 2), NUMBERS(.4651, .9106, .3360, .5534, .8092, .3827));
    kn_value product = kn_matmul(a, b), loss = kn_mean(kn_exp(product));
    NEARLY(joined(product, joined(kn_narrow(kn_grad(loss, a), 0, 0, 1), kn_grad(loss, b))), .62960154, .8554974,
           1.4642863, 1.5830379, 1.0090116, .82806206, 1.0546886, 1.165766, .37689444, .24156547, .30238447, .8737376,
           .9888564, .9339924, .991189, 1.1659734, 1.2298465);
    a = F32(.7296, .3974, .9487);
    product = kn_matmul(a, kn_reshape(BESIDE(a, .7804, .5540, .5378, .8401, .5042, .8604), KN_SHAPE(3, 2)));
    NEARLY(joined(product, kn_grad(kn_mean(kn_exp(product)), a)), 1.261436, 1.5543157, 2.6883178, 2.9369607, 2.9256766);
}

static kn_value square_of(kn_value x) { return kn_reshape(x, KN_SHAPE(2, 2)); }

static void linear_algebra(void **state) {
    (void)state;
    kn_value a = square_of(F32(1e-20, 1, 1, 1)); /* without pivoting the first unknown comes out as 0 */
    NEARLY(kn_solve(a, BESIDE(a, 1, 2)), 1, 1);
    a = square_of(F32(1, 2, 2, 4));
    kn_value x = kn_solve(a, BESIDE(a, 1, 1));
    EXACTLY(kn_or(kn_isnan(x), kn_isinf(x)), 1, 1);
    NEARLY(kn_det(kn_reshape(F32(0, 1, 0, 2, 0, 2, 3, 0, 1, 2, 2, 4), KN_SHAPE(3, 2, 2))), 0, -6, 0);
    a = square_of(F32(2, NAN, 1, 4));
    EXACTLY(kn_triangular_solve(a, BESIDE(a, 2, 9), false, false), 1, 2);
    EXACTLY(kn_cholesky(square_of(F32(4, 2, 2, 10))), 2, 0, 1, 3);
    EXACTLY(kn_cholesky(square_of(F32(1, 2, 2, 1))), 1, 0, 2, NAN);
}

static kn_value assigned_to_itself(kn_value (*view)(kn_value)) {
    kn_graph *g = kn_graph_new();
    kn_value x = kn_state("x", kn_reshape(kn_arange(g, KN_F32, 0, 37 * 37, 1), KN_SHAPE(37, 37)));
    kn_assign(x, view(x));
    return x;
}

static kn_value flipped(kn_value x) { return kn_flip(x, 1); }
static kn_value transposed(kn_value x) { return kn_transpose(x, 0, 1); }

static void updates_read_before_they_write(void **state) {
    (void)state;
    const setting modes[] = {REFERENCE, EAGER, FUSED, {.mode = KN_FUSED, .chaos = 1, .threads = 2}};
    for (int turn = 0; turn < 8; turn++) {
        kn_graph *g = kn_graph_of(assigned_to_itself(turn % 2 ? flipped : transposed));
        tensors results = results_of_run(g, modes[turn / 2]);
        assert_string_equal(results.at[0].name, "x");
        for (int i = 0; i < 37; i++)
            for (int j = 0; j < 37; j++)
                assert_int_equal(get_number(&results.at[0], 37 * i + j), turn % 2 ? 37 * i + 36 - j : 37 * j + i);
        free_tensors(&results);
        kn_graph_free(g);
    }
}

/* From left to right, the first product would have a million elements. */
static void einsum_takes_the_cheapest_pair_first(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value tall = any_input(g, KN_F32, KN_SHAPE(1000, 2)), wide = any_input(g, KN_F32, KN_SHAPE(2, 1000));
    kn_output("y", kn_einsum("ij,jk,k->i", 3, (kn_value[]){tall, wide, any_input(g, KN_F32, KN_SHAPE(1000))}));
    char *shown = kn_show(g, KN_STAGE_GRAPH, NULL, NULL);
    assert_null(strstr(shown, "1000,1000"));
    assert_non_null(strstr(shown, "f32[2]"));
    kn_free(shown);
    expect_modes_agree(g, 1e-4);
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(einsum_takes_the_cheapest_pair_first),
        cmocka_unit_test(no_fast_math),
        cmocka_unit_test(integers_wrap_and_never_trap),
        cmocka_unit_test(nan_is_the_extreme),
        cmocka_unit_test(reductions_keep_their_accuracy),
        cmocka_unit_test(empty_operands),
        cmocka_unit_test(broadcast_batches),
        cmocka_unit_test(gradients),
        cmocka_unit_test(quantize_passes_the_gradient),
        cmocka_unit_test(scalars_adopt_the_tensors_type),
        cmocka_unit_test(complex_values),
        cmocka_unit_test(published_products),
        cmocka_unit_test(linear_algebra),
        cmocka_unit_test(updates_read_before_they_write),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
