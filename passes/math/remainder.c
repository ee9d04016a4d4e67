/* fmod, which is exact. A small quotient takes one division; a large one, long division of the mantissas. */
#include "passes/math/math.h"
#include <math.h>

/* A size is mantissa * 2^(exponent - bias - mantissa bits), subnormal or not. */
typedef struct unpacked {
    lir_value mantissa, exponent;
} unpacked;

static unpacked unpack(lir_function *f, lir_value size) {
    int shift = mantissa_bits(f, size);
    lir_value bits = bits_of(f, size),
              exponent = lir_max(f, lir_with(f, LIR_SHR, bits, shift), number_like(f, bits, 1));
    return (unpacked){minus(f, bits, lir_with(f, LIR_SHL, lir_with(f, LIR_SUB, exponent, 1), shift)), exponent};
}

static lir_value long_division(lir_function *f, lir_value a, lir_value b) {
    kn_dtype dtype = lir_dtype(f, a);
    int shift = mantissa_bits(f, a);
    unpacked x = unpack(f, a), y = unpack(f, b);
    lir_value valid =
        lir_binary(f, LIR_AND, lir_with(f, LIR_LT, a, INFINITY), lir_binary(f, LIR_LT, number_like(f, b, 0), b));
    lir_value none = number_like(f, x.exponent, 0), room = number_like(f, none, dtype_bits(dtype) - shift - 2);
    lir_value divisor = lir_max(f, y.mantissa, number_like(f, none, 1)), rest = lir_variable(f, x.mantissa);
    lir_value digits = lir_variable(f, lir_select(f, valid, lir_max(f, minus(f, x.exponent, y.exponent), none), none));
    lir_loop(f);
    lir_value step = lir_min(f, lir_get(f, digits), room), left = minus(f, lir_get(f, digits), step);
    lir_set(f, rest, lir_binary(f, LIR_REM, lir_binary(f, LIR_SHL, lir_get(f, rest), step), divisor));
    lir_set(f, digits, left);
    lir_while(f, lir_any(f, lir_binary(f, LIR_LT, none, left)));
    lir_end(f);
    lir_value fraction = lir_with(f, LIR_MUL, lir_convert(f, lir_get(f, rest), dtype), ldexp(1, -shift));
    lir_value result = times(f, fraction, lir_bitcast(f, lir_with(f, LIR_SHL, y.exponent, shift), dtype));
    return lir_select(f, valid, lir_select(f, lir_binary(f, LIR_LT, a, b), a, result), number_like(f, a, NAN));
}

lir_value expand_fmod(lir_function *f, lir_value a, lir_value b) {
    lir_value size = lir_unary(f, LIR_ABS, a), divisor = lir_unary(f, LIR_ABS, b), rest;
    lir_value quotient = expand_rounding(f, IR_TRUNC, lir_binary(f, LIR_DIV, size, divisor));
    lir_value negated = lir_unary(f, LIR_NEG, quotient);
    int exact_bits = mantissa_bits(f, a); /* of a quotient whose product with the divisor loses nothing */
    if (lir_is_fused(f, a)) {
        rest = lir_multiply_add(f, negated, divisor, size);
    } else {
        pair halves = split_in_halves(f, divisor);
        rest = lir_multiply_add(f, negated, halves.low, lir_multiply_add(f, negated, halves.high, size));
        exact_bits = exact_bits / 2 - 1;
    }
    lir_value exact = lir_binary(f, LIR_AND, lir_with(f, LIR_LT, quotient, ldexp(1, exact_bits)),
                                 lir_with(f, LIR_LT, lir_unary(f, LIR_ABS, rest), INFINITY));
    /* The quotient may have been rounded up to a whole number. */
    rest = lir_select(f, lir_with(f, LIR_LT, rest, 0), plus(f, rest, divisor), rest);
    rest = unless_rare(f, rest, lir_with(f, LIR_EQ, exact, 0), long_division, size, divisor);
    return with_sign_of(f, lir_unary(f, LIR_ABS, rest), a);
}
