/* Infinities through strided convolutions, and the derivatives of a singular determinant. */
#include "runtime/memory.h"
#include "tests/support/expect.h"

#define INF ((double)INFINITY)

static void an_infinity_stays_within_the_kernels_reach(void **state) {
    (void)state;
    kn_conv_options strided = KN_CONV_DEFAULTS;
    strided.stride = KN_SHAPE(2);
    kn_graph *g = kn_graph_new();
    kn_value x = given(g, KN_F32, KN_SHAPE(1, 1, 1, 2), NUMBERS(INF, 1));
    kn_value weight = given(g, KN_F32, KN_SHAPE(1, 1, 3, 3), NUMBERS(1, 2, 3, 4, 5, 6, 7, 8, 9));
    expect_values(kn_conv_transpose_with(x, weight, NULL, &strided), 0,
                  NUMBERS(INF, INF, INF, 2, 3, INF, INF, INF, 5, 6, INF, INF, INF, 8, 9));

    /* A kernel that is shorter than the stride skips elements, whose gradient is 0. */
    g = kn_graph_new();
    x = any_input(g, KN_F32, KN_SHAPE(1, 1, 4));
    kn_value y = kn_conv_with(x, given(g, KN_F32, KN_SHAPE(1, 1, 1), NUMBERS(3)), NULL, &strided), gradient;
    kn_value cotangent = given(g, KN_F32, KN_SHAPE(1, 1, 2), NUMBERS(INF, 1));
    expect_values(kn_vjp(1, &y, &cotangent, 1, &x, &gradient), 0, NUMBERS(INF, 0, 3, 0));
}

static void the_gradient_of_a_determinant_is_its_cofactors(void **state) {
    (void)state;
    const struct {
        double matrix[9], cofactors[9];
    } rows[] = {{{1, 2, 3, 2, 4, 6, 1, 0, 1}, {4, 4, -4, -2, -2, 2, 0, 0, 0}},
                {{0, 1, 2, 0, 3, 4, 0, 5, 7}, {1, 0, 0, 3, 0, 0, -2, 0, 0}},
                {{1, 2, 4, 2, 4, 8, 4, 8, 16}, {0, 0, 0, 0, 0, 0, 0, 0, 0}},
                {{0, 2, 0, 1, 0, 0, 0, 0, 4}, {0, -4, 0, -8, 0, 0, 0, 0, -2}}};
    for (int i = 0; i < 2 * COUNT_OF(rows); i++) {
        kn_graph *g = kn_graph_new();
        kn_value a = given(g, KN_F64, KN_SHAPE(3, 3), 9, rows[i / 2].matrix), det = kn_det(a), found;
        kn_value cofactors = given(g, KN_F64, KN_SHAPE(3, 3), 9, rows[i / 2].cofactors);
        kn_value direction = given(g, KN_F64, KN_SHAPE(3, 3), NUMBERS(1, 3, 9, 2, 5, 7, 11, 4, 6));
        kn_value want = i % 2 ? kn_sum(kn_mul(cofactors, direction)) : cofactors;
        found = i % 2 ? kn_jvp(1, &det, 1, &a, &direction, &found) : kn_grad(det, a);
        expect_values(kn_allclose(found, want, 0, 1e-12), 0, NUMBERS(1));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(an_infinity_stays_within_the_kernels_reach),
                                       cmocka_unit_test(the_gradient_of_a_determinant_is_its_cofactors)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
