/* A pool's own reverse rule, against differences and against shares worked out by hand. */
#include "tests/support/expect.h"

typedef struct pool_case {
    kn_shape input, kernel, stride, padding;
} pool_case;

static const pool_case cases[] = {{{4, {1, 2, 7, 8}}, {2, {3, 3}}, {2, {2, 2}}, {2, {1, 1}}},
                                  {{4, {2, 1, 6, 7}}, {2, {2, 2}}, {2, {2, 2}}, {2, {0, 0}}},
                                  {{4, {1, 1, 9, 6}}, {2, {2, 5}}, {2, {3, 1}}, {2, {0, 2}}},
                                  {{3, {1, 2, 17}}, {1, {5}}, {1, {3}}, {1, {2}}},
                                  {{3, {1, 1, 11}}, {1, {1}}, {1, {4}}, {1, {0}}},
                                  {{5, {1, 1, 4, 5, 3}}, {3, {2, 3, 2}}, {3, {2, 2, 1}}, {3, {1, 0, 1}}}};

static kn_pool_options options_of(const pool_case *c) {
    return (kn_pool_options){.size = sizeof(kn_pool_options), .stride = c->stride, .padding = c->padding};
}

static void gradients_match_differences(void **state) {
    (void)state;
    for (size_t i = 0; i < 2 * sizeof cases / sizeof *cases; i++) {
        const pool_case *c = &cases[i / 2];
        kn_pool_options options = options_of(c);
        kn_value x = any_input(kn_graph_new(), KN_F64, c->input);
        expect_gradients_match(i % 2 ? kn_max_pool(x, c->kernel, &options) : kn_avg_pool(x, c->kernel, &options));
    }
}

static void equal_maxima_share_a_cotangent(void **state) {
    (void)state;
    pool_case c = {KN_SHAPE(1, 1, 7), KN_SHAPE(3), KN_SHAPE(2), KN_SHAPE(1)};
    kn_pool_options options = options_of(&c);
    kn_value x = given(kn_graph_new(), KN_F32, c.input, NUMBERS(-1, -1, -4, 2, 2, 0, 5));
    expect_values(kn_grad(kn_sum(kn_max_pool(x, c.kernel, &options)), x), 0, NUMBERS(0.5, 0.5, 0, 1.5, 0.5, 0, 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(gradients_match_differences),
                                       cmocka_unit_test(equal_maxima_share_a_cotangent)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
