/* Results that are exact as the graph is written stay so when it is optimised. */
#include "tests/support/expect.h"

enum { WIDTH = 64 };

/* Rows that are 0 but for their first element, over their sums. */
static kn_value first_shares(int count, const double *firsts) {
    kn_value x = kn_pad(kn_unsqueeze(given_f32(kn_graph_new(), count, firsts), 1), 1, 0, WIDTH - 1, 0);
    return kn_max_over(kn_div(x, kn_sum_over(x, KN_AXES(1), true)), KN_AXES(1), false);
}

static void a_number_over_itself_is_one(void **state) {
    (void)state;
    expect_values(first_shares(NUMBERS(41, 47, 55, 1e-39, 3e38)), 0, NUMBERS(1, 1, 1, 1, 1));

    kn_value x = kn_pad(kn_unsqueeze(given_f32(kn_graph_new(), NUMBERS(41, 47, 55)), 1), 1, 0, WIDTH - 1, 0);
    kn_value unit = kn_div(x, kn_sqrt(kn_sum_over(kn_square(x), KN_AXES(1), true)));
    expect_values(kn_max_over(unit, KN_AXES(1), false), 0, NUMBERS(1, 1, 1));
}

static void equal_products_cancel(void **state) {
    (void)state;
    for (int spelling = 0; spelling < 5; spelling++) {
        kn_graph *g = kn_graph_new();
        kn_value a = given_f32(g, NUMBERS(1.1, 1.3, 1.7)), b = given_f32(g, NUMBERS(1.1, 1.3, 1.7));
        kn_value square = kn_mul(a, a), other = kn_mul(b, b), pairs = kn_stack(2, (kn_value[]){other, other}, 1);
        kn_value differences[] = {kn_sub(square, other), kn_add(square, kn_neg(other)),
                                  kn_add(square, kn_mul(kn_neg(b), b)),
                                  kn_sub(kn_mean_over(pairs, KN_AXES(1), false), square),
                                  kn_imag(kn_mul(kn_complex(a, square), kn_complex(b, kn_neg(other))))};
        expect_values(kn_abs(differences[spelling]), 0, NUMBERS(0, 0, 0));
    }
}

static void a_scatter_of_many_terms_keeps_its_digits(void **state) {
    (void)state;
    enum { TERMS = 1000000 };
    kn_graph *g = kn_graph_new();
    kn_value table = given_f32(g, NUMBERS(0, 0)), weight = given_f32(g, NUMBERS(0.1));
    kn_value picked = kn_gather(table, kn_ones(g, KN_I32, KN_SHAPE(TERMS)), 0);
    expect_values(kn_grad(kn_sum(kn_mul(picked, weight)), table), 1e-7, NUMBERS(0, TERMS * (double)0.1F));
}

/* The rows go to one place or each to its own, and only the run can tell. */
static void rows_that_meet_in_a_large_table_keep_their_digits(void **state) {
    (void)state;
    enum { ROWS = 20000, WIDTH = 16 };
    for (int step = 0; step < 2; step++) {
        kn_graph *g = kn_graph_new();
        kn_value places = kn_mul(kn_arange(g, KN_I32, 0, ROWS, 1), given(g, KN_I32, KN_SCALAR, NUMBERS(step)));
        kn_value rows = given(g, KN_F32, KN_SHAPE(ROWS, WIDTH), NUMBERS(0.1));
        kn_value table = kn_scatter_add(kn_zeros_like(rows), kn_unsqueeze(places, 1), rows, 0);
        kn_value corner = kn_narrow(kn_narrow(table, 0, 0, 2), 1, WIDTH - 1, 1);
        expect_values(corner, 1e-7, NUMBERS((step ? 1 : ROWS) * (double)0.1F, step * (double)0.1F));
    }
}

static void constant_exponents_keep_the_special_cases_of_pow(void **state) {
    (void)state;
    static const double exponents[] = {-2, -1, -0.5, 0.5, 1.5, 4};
    static const double bases[] = {-INFINITY, -4, -0.0, 0, 0x1p-30, 0.25, 16, INFINITY, NAN};
    enum { COUNT = sizeof bases / sizeof *bases };
    for (int e = 0; e < 6; e++) {
        double expected[COUNT];
        for (int i = 0; i < COUNT; i++) expected[i] = pow(bases[i], exponents[e]);
        kn_graph *g = kn_graph_new();
        expect_values(kn_pow(given_f32(g, COUNT, bases), kn_scalar(g, exponents[e])), 0, COUNT, expected);
    }
}

/* Vectors divide through floats, so these quotients lie just below whole numbers. */
static void integer_quotients_are_exact(void **state) {
    (void)state;
    static const kn_dtype types[] = {KN_I8, KN_U8, KN_I16, KN_U16, KN_I32, KN_U32};
    static const int64_t highests[] = {INT8_MAX, UINT8_MAX, INT16_MAX, UINT16_MAX, INT32_MAX, UINT32_MAX};
    enum { COUNT = 40 };
    for (int t = 0; t < 6; t++) {
        double a[COUNT], b[COUNT], expected[COUNT];
        for (int i = 0; i < COUNT; i++) {
            int64_t divisor = i % 2 ? highests[t] / (1 + i / 2) : 1 + i, sign = t % 2 || i % 3 ? 1 : -1;
            int64_t dividend = sign * (highests[t] / divisor * divisor - i % 4 / 2);
            a[i] = (double)dividend;
            b[i] = (double)divisor;
            expected[i] = (double)(dividend % divisor);
        }
        kn_graph *g = kn_graph_new();
        kn_value x = given(g, types[t], KN_SHAPE(COUNT), COUNT, a), y = given(g, types[t], KN_SHAPE(COUNT), COUNT, b);
        expect_values(kn_rem(x, y), 0, COUNT, expected);
    }
}

/* Otherwise gelu would give a multiple of a large negative argument. */
static void erf_reaches_its_limits(void **state) {
    (void)state;
    for (kn_dtype type = KN_F32; type <= KN_F64; type++) {
        kn_value x = given(kn_graph_new(), type, KN_SHAPE(5), NUMBERS(-1e30, -6, 6, 1e30, -0.0));
        expect_values(kn_erf(x), 0, NUMBERS(-1, -1, 1, 1, -0.0));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_number_over_itself_is_one),
                                       cmocka_unit_test(equal_products_cancel),
                                       cmocka_unit_test(erf_reaches_its_limits),
                                       cmocka_unit_test(constant_exponents_keep_the_special_cases_of_pow),
                                       cmocka_unit_test(integer_quotients_are_exact),
                                       cmocka_unit_test(a_scatter_of_many_terms_keeps_its_digits),
                                       cmocka_unit_test(rows_that_meet_in_a_large_table_keep_their_digits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
