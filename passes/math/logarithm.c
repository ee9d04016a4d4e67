/* log, log1p and pow, from x = 2^e (1 + m) with 1 + m between the square roots of 1/2 and 2. */
#include "passes/math/coefficients.h"
#include <float.h>
#include <math.h>

typedef struct decomposed {
    lir_value e, m;
} decomposed;

static decomposed decompose(lir_function *f, lir_value x) {
    kn_dtype dtype = lir_dtype(f, x);
    int shift = mantissa_bits(f, x);
    lir_value subnormal = lir_with(f, LIR_LT, x, is_double(f, x) ? DBL_MIN : FLT_MIN);
    lir_value bits = bits_of(f, lir_select(f, subnormal, lir_with(f, LIR_MUL, x, 0x1p64), x));
    lir_value e = lir_with(f, LIR_SHR, lir_binary(f, LIR_SUB, bits, bits_of(f, number_like(f, x, M_SQRT1_2))), shift);
    lir_value m =
        lir_with(f, LIR_SUB, lir_bitcast(f, lir_binary(f, LIR_SUB, bits, lir_with(f, LIR_SHL, e, shift)), dtype), 1);
    e = lir_convert(f, lir_convert(f, e, KN_I32), dtype);
    return (decomposed){lir_select(f, subnormal, lir_with(f, LIR_SUB, e, 64), e), m};
}

/* log(x) + correction, for a small correction. */
static lir_value corrected_log(lir_function *f, lir_value x, lir_value correction) {
    decomposed parts = decompose(f, x);
    lir_value e = parts.e, m = parts.m;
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

/* 2 atanh(s) = 2 s + s^3 (2/3 + s^2 P(s^2)), where only P is small enough for plain floats. */
static pair twice_atanh(lir_function *f, pair s) {
    const double *two_thirds = TWO_THIRDS_PARTS[is_double(f, s.high)].terms;
    pair square = exact_product(f, s.high, s.high);
    lir_value z = square.high, tail = evaluate_polynomial(f, ATANH_FAR_TAIL, z);
    pair factor =
        exact_sum(f, number_like(f, z, two_thirds[0]), lir_multiply_add(f, z, tail, number_like(f, z, two_thirds[1])));
    pair rest = product_of_pairs(f, product_of_pairs(f, square, (pair){s.high, 0}), factor);
    pair sum = exact_sum(f, plus(f, s.high, s.high), rest.high);
    lir_value two = number_like(f, z, 2), slope = lir_multiply_add(f, scaled_add(f, z, 2, two), z, two);
    return (pair){sum.high, plus(f, sum.low, lir_multiply_add(f, s.low, slope, rest.low))};
}

static pair log_as_pair(lir_function *f, lir_value x) {
    decomposed parts = decompose(f, x);
    pair divisor = exact_sum(f, number_like(f, x, 2), parts.m);
    lir_value reciprocal = lir_binary(f, LIR_DIV, number_like(f, x, 1), divisor.high);
    lir_value s = times(f, parts.m, reciprocal);
    pair back = product_of_pairs(f, divisor, (pair){s, 0});
    pair small = twice_atanh(f, (pair){s, times(f, minus(f, minus(f, parts.m, back.high), back.low), reciprocal)});
    const double *ln2 = LN2_PARTS[is_double(f, x)].terms;
    pair sum = exact_sum(f, lir_with(f, LIR_MUL, parts.e, ln2[0]), small.high);
    return exact_sum(f, sum.high, scaled_add(f, parts.e, ln2[1], plus(f, sum.low, small.low)));
}

/* For a size of at least 0. The logarithm needs extra digits, since exp magnifies its error up to 745 times. */
static lir_value power_of_size(lir_function *f, lir_value size, lir_value y) {
    lir_value zero = number_like(f, y, 0), infinity = number_like(f, y, INFINITY);
    /* Beyond this, every size but 1 overflows or vanishes. */
    lir_value bounded = with_sign_of(f, lir_min(f, number_like(f, y, 0x1p64), lir_unary(f, LIR_ABS, y)), y);
    lir_value result = exp_of_pair(f, product_of_pairs(f, log_as_pair(f, size), (pair){bounded, 0}));
    lir_value at_zero = lir_binary(f, LIR_EQ, size, zero);
    lir_value grows = lir_binary(f, LIR_EQ, at_zero, lir_binary(f, LIR_LT, y, zero));
    lir_value at_end = lir_binary(f, LIR_OR, at_zero, lir_binary(f, LIR_EQ, size, infinity));
    return lir_select(f, at_end, lir_select(f, grows, infinity, zero), result);
}

static lir_value has_fraction(lir_function *f, lir_value x) {
    return lir_binary(f, LIR_NE, expand_rounding(f, IR_ROUND, x), x);
}

lir_value expand_pow(lir_function *f, lir_value x, lir_value y) {
    lir_value size = lir_unary(f, LIR_ABS, x), result = power_of_size(f, size, y);
    lir_value fractional = has_fraction(f, y);
    lir_value odd =
        lir_binary(f, LIR_AND, has_fraction(f, lir_with(f, LIR_MUL, y, 0.5)), lir_with(f, LIR_EQ, fractional, 0));
    result = negate_if(f, lir_binary(f, LIR_AND, odd, has_sign_bit(f, x)), result);
    lir_value negative = lir_binary(f, LIR_AND, lir_with(f, LIR_LT, x, 0), lir_with(f, LIR_LT, size, INFINITY));
    lir_value given_nan = lir_binary(f, LIR_OR, lir_binary(f, LIR_NE, x, x), lir_binary(f, LIR_NE, y, y));
    lir_value undefined = lir_binary(f, LIR_OR, given_nan, lir_binary(f, LIR_AND, negative, fractional));
    lir_value is_one = lir_binary(f, LIR_OR, lir_with(f, LIR_EQ, x, 1), lir_with(f, LIR_EQ, y, 0));
    return lir_select(f, is_one, number_like(f, x, 1), lir_select(f, undefined, number_like(f, x, NAN), result));
}
