/* sin and cos, from x = n pi/2 + r with |r| <= pi/4. */
#include "passes/math/coefficients.h"
#include <math.h>

lir_value expand_sin_or_cos(lir_function *f, lir_value x, bool cosine) {
    lir_value shifted = scaled_add(f, x, M_2_PI, number_like(f, x, rounding_shift(f, x)));
    lir_value n = lir_with(f, LIR_SUB, shifted, rounding_shift(f, x)), r = x;
    polynomial parts = HALF_PI_PARTS[is_double(f, x)];
    for (int i = 0; i < parts.count; i++) r = scaled_add(f, n, -parts.terms[i], r);
    lir_value quadrant = lir_with(f, LIR_ADD, bits_of(f, shifted), cosine), square = lir_binary(f, LIR_MUL, r, r);
    lir_value odd = lir_multiply_add(f, lir_binary(f, LIR_MUL, square, evaluate_polynomial(f, SIN_TAIL, square)), r, r);
    lir_value even = evaluate_polynomial(f, COS_TAIL, square);
    even = lir_multiply_add(f, even, square, number_like(f, x, 1));
    lir_value result = lir_select(f, lir_with(f, LIR_NE, lir_with(f, LIR_AND, quadrant, 1), 0), even, odd);
    lir_value negative = lir_with(f, LIR_NE, lir_with(f, LIR_AND, quadrant, 2), 0);
    result = lir_select(f, negative, lir_unary(f, LIR_NEG, result), result);
    return cosine ? result : lir_select(f, lir_with(f, LIR_EQ, x, 0), x, result);
}
