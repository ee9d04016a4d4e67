/* Comparisons of |x| with 0, which LLVM 19 can take for comparisons of x: see against_zero in ir/loop/build.c. */
#include "tests/support/expect.h"
#include <stdio.h>

#define VALUES NUMBERS(-INFINITY, -2, -0.0, 0, 3, INFINITY, NAN)

static void the_larger_of_zero_and_a_magnitude_is_the_magnitude(void **state) {
    (void)state;
    kn_value x = given_f32(kn_graph_new(), VALUES);
    expect_values(kn_maximum(kn_zeros_like(x), kn_abs(x)), 0, NUMBERS(INFINITY, 2, 0, 0, 3, INFINITY, NAN));
    x = given_f32(kn_graph_new(), NUMBERS(-INFINITY, -2, 3));
    expect_values(kn_abs(kn_grad(kn_sum(kn_phase(x)), x)), 0, NUMBERS(0, 0, 0));
}

static kn_value magnitude(kn_value x, int spelling) {
    kn_value zero = kn_zeros_like(x);
    if (spelling == 0) return kn_abs(x);
    if (spelling == 1) return kn_neg(kn_abs(x));
    if (spelling == 4) return kn_neg(kn_neg(kn_abs(x)));
    if (spelling == 5) return kn_abs(kn_cast(kn_cast(x, KN_BF16), KN_F32));
    if (spelling == 6) return kn_cast(kn_abs(kn_cast(x, KN_F64)), KN_F32);
    if (spelling == 7) return kn_bitcast(kn_and(kn_bitcast(x, KN_I32), kn_integer(kn_graph_of(x), INT32_MAX)), KN_F32);
    if (spelling == 8) return kn_mul(kn_abs(x), kn_abs(kn_sign(x)));
    return spelling == 2 ? kn_where(kn_le(x, zero), kn_sub(zero, x), x) : kn_where(kn_gt(x, zero), x, kn_sub(zero, x));
}

static kn_value extreme(kn_value a, kn_value b, kn_value y, int form) {
    if (form < 2) return form ? kn_maximum(a, b) : kn_minimum(a, b);
    kn_value test = form % 2 ? kn_lt(a, b) : kn_le(a, b);
    return kn_where(kn_isnan(y), y, form < 4 ? kn_where(test, a, b) : kn_where(test, b, a));
}

/* Each has an input of its own, since the fault needs a comparison that nothing else uses. */
static void every_spelling_agrees_with_the_reference(void **state) {
    (void)state;
    for (int spelling = 0; spelling < 9; spelling++) {
        kn_graph *g = kn_graph_new();
        for (int i = 0; i < 24; i++) {
            char name[16];
            kn_value y = magnitude(given_f32(g, VALUES), spelling), zero = kn_full_like(y, i & 1 ? -0.0 : 0.0);
            snprintf(name, sizeof name, "y%d", i);
            kn_output(name, i & 2 ? extreme(zero, y, y, i / 4) : extreme(y, zero, y, i / 4));
        }
        expect_modes_agree(g, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_larger_of_zero_and_a_magnitude_is_the_magnitude),
                                       cmocka_unit_test(every_spelling_agrees_with_the_reference)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
