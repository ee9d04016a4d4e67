/* exp and the functions built on it. All but erf start from x = n ln 2 + r with |r| <= ln 2 / 2. */
#include "passes/math/coefficients.h"
#include <math.h>

typedef struct reduced {
    lir_value shifted;  /* n + rounding_shift */
    lir_value exponent; /* n, shifted into the place of a float's exponent */
    lir_value r, tail;  /* exp(r) = 1 + r + r * r * tail */
} reduced;

/* Of x + low, where `low` is tiny or none. */
static reduced reduce(lir_function *f, lir_value x, lir_value low) {
    lir_value shifted = scaled_add(f, x, M_LOG2E, number_like(f, x, rounding_shift(f, x)));
    lir_value n = lir_with(f, LIR_SUB, shifted, rounding_shift(f, x));
    const double *ln2 = LN2_PARTS[is_double(f, x)].terms;
    lir_value r = scaled_add(f, n, -ln2[0], x);
    r = low ? plus(f, r, scaled_add(f, n, -ln2[1], low)) : scaled_add(f, n, -ln2[1], r);
    lir_value exponent = lir_with(f, LIR_SHL, bits_of(f, shifted), mantissa_bits(f, x));
    return (reduced){shifted, exponent, r, evaluate_polynomial(f, EXP_TAIL, r)};
}

static lir_value times_power_of_two(lir_function *f, lir_value x, lir_value exponent) {
    return lir_bitcast(f, lir_binary(f, LIR_ADD, bits_of(f, x), exponent), lir_dtype(f, x));
}

static lir_value unless_overflowing(lir_function *f, lir_value x, lir_value result) {
    lir_value finite = lir_with(f, LIR_LE, x, is_double(f, x) ? 709.782712893384 : 88.72283172607422);
    return lir_select(f, finite, result, lir_with(f, LIR_ADD, x, INFINITY)); /* NaN stays NaN */
}

/* Subnormal results are flushed: computing them would slow every vector that holds a masked score. */
lir_value expand_exp(lir_function *f, lir_value x) {
    reduced e = reduce(f, x, 0);
    lir_value one = number_like(f, x, 1), of_r = lir_multiply_add(f, lir_multiply_add(f, e.tail, e.r, one), e.r, one);
    lir_value result = unless_overflowing(f, x, times_power_of_two(f, of_r, e.exponent));
    lir_value vanishes = lir_with(f, LIR_LT, x, is_double(f, x) ? -708.3964185322641 : -87.33654022216797);
    return lir_select(f, vanishes, number_like(f, x, 0), result);
}

lir_value exp_of_pair(lir_function *f, pair x) {
    lir_value limit = number_like(f, x.high, is_double(f, x.high) ? 760 : 110), one = number_like(f, limit, 1);
    lir_value beyond = lir_binary(f, LIR_LT, limit, lir_unary(f, LIR_ABS, x.high));
    lir_value high = lir_select(f, beyond, with_sign_of(f, limit, x.high), x.high);
    lir_value low = lir_select(f, beyond, number_like(f, limit, 0), x.low);
    reduced e = reduce(f, high, low);
    lir_value result = plus(f, lir_multiply_add(f, times(f, e.r, e.r), e.tail, e.r), one);
    /* 2^n may be no float, so it is applied in two halves. */
    lir_value n = minus(f, bits_of(f, e.shifted), bits_of(f, number_like(f, one, rounding_shift(f, one))));
    lir_value halves[2] = {lir_with(f, LIR_SHR, n, 1)};
    halves[1] = minus(f, n, halves[0]);
    for (int i = 0; i < 2; i++)
        result = times(f, result, times_power_of_two(f, one, lir_with(f, LIR_SHL, halves[i], mantissa_bits(f, one))));
    return result;
}

/* (exp(x) - 1) * scale, where `scale` is a power of two and 2^n * scale a normal number. */
static lir_value scaled_expm1(lir_function *f, lir_value x, double scale) {
    reduced e = reduce(f, x, 0);
    lir_value small = lir_multiply_add(f, lir_binary(f, LIR_MUL, e.r, e.r), e.tail, e.r);
    lir_value power = times_power_of_two(f, number_like(f, x, scale), e.exponent);
    return lir_multiply_add(f, power, small, lir_with(f, LIR_SUB, power, scale));
}

lir_value expand_expm1(lir_function *f, lir_value x) {
    lir_value result = lir_with(f, LIR_MUL, scaled_expm1(f, lir_max(f, number_like(f, x, -64), x), 0.5), 2);
    lir_value tiny = lir_with(f, LIR_LT, lir_unary(f, LIR_ABS, x), 0x1p-60);
    return lir_select(f, tiny, x, unless_overflowing(f, x, result));
}

lir_value expand_tanh(lir_function *f, lir_value x) {
    lir_value size = lir_unary(f, LIR_ABS, x);
    size = lir_min(f, number_like(f, x, 20), size); /* NaN passes, and reaches the quotient through r */
    lir_value t = scaled_expm1(f, lir_binary(f, LIR_ADD, size, size), 1);
    return with_sign_of(f, lir_binary(f, LIR_DIV, t, lir_with(f, LIR_ADD, t, 2)), x);
}

/* 1 - 2^-x, for a moderate x. In base 2, taking off the whole part is exact and needs no multiplication. */
static lir_value one_less_decayed(lir_function *f, lir_value x) {
    lir_value shift = number_like(f, x, rounding_shift(f, x)), shifted = minus(f, shift, x);
    lir_value r = minus(f, minus(f, shift, shifted), x), one = number_like(f, x, 1);
    lir_value power = times_power_of_two(f, one, lir_with(f, LIR_SHL, bits_of(f, shifted), mantissa_bits(f, x)));
    lir_value small = times(f, evaluate_polynomial(f, EXP2_SLOPE, r), r);
    return lir_multiply_add(f, lir_unary(f, LIR_NEG, power), small, minus(f, one, power));
}

/* 1 - erfc, from a polynomial for the logarithm of erfc: one formula that is accurate near 0 and near 1. */
lir_value expand_erf(lir_function *f, lir_value x) {
    lir_value size = lir_min(f, number_like(f, x, is_double(f, x) ? 6 : 4), lir_unary(f, LIR_ABS, x));
    lir_value decay = lir_multiply_add(f, evaluate_polynomial(f, LOG_ERFC, size), size, size);
    return with_sign_of(f, one_less_decayed(f, decay), x);
}
