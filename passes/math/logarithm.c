/* log and log1p, from x = 2^e (1 + m) with 1 + m between the square roots of 1/2 and 2. */
#include "passes/math/coefficients.h"
#include <float.h>
#include <math.h>

/* log(x) + correction, for a small correction. */
static lir_value corrected_log(lir_function *f, lir_value x, lir_value correction) {
    kn_dtype dtype = lir_dtype(f, x);
    int shift = mantissa_bits(f, x);
    lir_value subnormal = lir_with(f, LIR_LT, x, is_double(f, x) ? DBL_MIN : FLT_MIN);
    lir_value bits = bits_of(f, lir_select(f, subnormal, lir_with(f, LIR_MUL, x, 0x1p64), x));
    lir_value e = lir_with(f, LIR_SHR, lir_binary(f, LIR_SUB, bits, bits_of(f, number_like(f, x, M_SQRT1_2))), shift);
    lir_value m =
        lir_with(f, LIR_SUB, lir_bitcast(f, lir_binary(f, LIR_SUB, bits, lir_with(f, LIR_SHL, e, shift)), dtype), 1);
    e = lir_convert(f, lir_convert(f, e, KN_I32), dtype);
    e = lir_select(f, subnormal, lir_with(f, LIR_SUB, e, 64), e);
    /* With s = m / (2 + m), log(1 + m) = 2 atanh(s) = m - s (m - s^2 P(s^2)). */
    lir_value s = lir_binary(f, LIR_DIV, m, lir_with(f, LIR_ADD, m, 2)), square = lir_binary(f, LIR_MUL, s, s);
    lir_value rest = lir_multiply_add(f, square, evaluate_polynomial(f, ATANH_TAIL, square), lir_unary(f, LIR_NEG, m));
    const double *ln2 = LN2_PARTS[is_double(f, x)].terms;
    lir_value low = lir_multiply_add(
        f, s, rest, correction ? scaled_add(f, e, ln2[1], correction) : lir_with(f, LIR_MUL, e, ln2[1]));
    lir_value result = scaled_add(f, e, ln2[0], lir_binary(f, LIR_ADD, m, low));
    result = lir_select(f, lir_with(f, LIR_LT, x, INFINITY), result, x);
    lir_value at_zero = lir_with(f, LIR_EQ, x, 0), pole = number_like(f, x, -INFINITY);
    lir_value outside = lir_select(f, at_zero, pole, number_like(f, x, NAN));
    return lir_select(f, lir_with(f, LIR_LE, x, 0), outside, result);
}

lir_value expand_log(lir_function *f, lir_value x) { return corrected_log(f, x, 0); }

lir_value expand_log1p(lir_function *f, lir_value x) {
    lir_value sum = lir_with(f, LIR_ADD, x, 1);
    lir_value lost = lir_binary(f, LIR_SUB, x, lir_with(f, LIR_SUB, sum, 1));
    lir_value result = corrected_log(f, sum, lir_binary(f, LIR_DIV, lost, sum));
    return lir_select(f, lir_with(f, LIR_EQ, sum, 1), x, result);
}
