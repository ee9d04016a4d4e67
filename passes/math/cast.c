/* Casts. Floats saturate into integers, and the 16-bit floats are converted by their bits, since few targets have
 * instructions for them and the compiler's helpers are not always there. */
#include "passes/math/math.h"
#include <math.h>

static lir_value widen_half(lir_function *f, lir_value x, kn_dtype from) {
    if (from == KN_F16 && f->module->target->has_f16_conversion)
        return lir_convert(f, lir_bitcast(f, x, KN_F16), KN_F32);
    lir_value bits = lir_convert(f, x, KN_I32), top = lir_bitcast(f, lir_with(f, LIR_SHL, bits, 16), KN_F32);
    if (from == KN_BF16) return top;
    lir_value size = lir_with(f, LIR_AND, bits, 0x7fff), moved = lir_with(f, LIR_SHL, size, 13);
    lir_value finite = lir_with(f, LIR_LT, size, 0x7c00), rebias = lir_number(f, KN_I32, 112 << 23);
    lir_value normal = lir_binary(f, LIR_ADD, moved, lir_select(f, finite, rebias, lir_number(f, KN_I32, 224 << 23)));
    lir_value subnormal = lir_with(f, LIR_MUL, lir_convert(f, size, KN_F32), 0x1p-24);
    lir_value is_subnormal = lir_with(f, LIR_LT, size, 0x400);
    return with_sign_of(f, lir_select(f, is_subnormal, subnormal, lir_bitcast(f, normal, KN_F32)), top);
}

/* Drops the low bits, to nearest even. */
static lir_value shift_rounding(lir_function *f, lir_value bits, int dropped) {
    lir_value odd = lir_with(f, LIR_AND, lir_with(f, LIR_SHR, bits, dropped), 1);
    return lir_with(f, LIR_SHR, lir_binary(f, LIR_ADD, lir_with(f, LIR_ADD, bits, (1 << (dropped - 1)) - 1), odd),
                    dropped);
}

static lir_value narrow_to_half(lir_function *f, lir_value x, kn_dtype to) {
    if (to == KN_F16 && f->module->target->has_f16_conversion) return lir_bitcast(f, lir_convert(f, x, KN_F16), KN_U16);
    lir_value size = lir_unary(f, LIR_ABS, x), bits = bits_of(f, size), result;
    if (to == KN_BF16) {
        result = shift_rounding(f, bits, 16);
    } else { /* adding one half leaves a subnormal's rounded mantissa in the low bits */
        lir_value normal = shift_rounding(f, lir_with(f, LIR_SUB, bits, 112 << 23), 13);
        lir_value subnormal = lir_with(f, LIR_SUB, bits_of(f, lir_with(f, LIR_ADD, size, 0.5)), 126 << 23);
        normal = lir_min(f, normal, lir_number(f, KN_I32, 0x7c00));
        result = lir_select(f, lir_with(f, LIR_LT, size, 0x1p-14), subnormal, normal);
    }
    lir_value nan = lir_number(f, KN_I32, to == KN_BF16 ? 0x7fc0 : 0x7e00);
    result = lir_select(f, lir_binary(f, LIR_NE, x, x), nan, result);
    return lir_convert(
        f, lir_binary(f, LIR_OR, result, lir_with(f, LIR_AND, lir_with(f, LIR_SHR, bits_of(f, x), 16), 0x8000)),
        KN_U16);
}

/* To f32, with the last bit set if anything was lost, so that rounding again gives the correctly rounded result. */
static lir_value round_to_odd(lir_function *f, lir_value x, kn_dtype from) {
    if (dtype_bits(from) <= 16 || from == KN_F32) return lir_convert(f, x, KN_F32);
    if (from == KN_I64 || from == KN_U64) {
        lir_value lost = lir_with(f, LIR_NE, lir_with(f, LIR_AND, x, 0x7ff), 0);
        lir_value large =
            lir_binary(f, LIR_LE, lir_number(f, KN_F64, 0x1p53), lir_unary(f, LIR_ABS, lir_convert(f, x, KN_F64)));
        lir_value marked = lir_with(f, LIR_OR, lir_with_bits(f, LIR_AND, x, ~INT64_C(0x7ff)), 0x800);
        x = lir_select(f, lir_binary(f, LIR_AND, lost, large), marked, x);
    }
    lir_value exact = lir_convert(f, x, KN_F64), nearest = lir_convert(f, exact, KN_F32);
    lir_value size = lir_unary(f, LIR_ABS, exact),
              rounded_size = lir_unary(f, LIR_ABS, lir_convert(f, nearest, KN_F64));
    lir_value up = lir_binary(f, LIR_LT, size, rounded_size), down = lir_binary(f, LIR_LT, rounded_size, size);
    lir_value bits = bits_of(f, nearest);
    bits = lir_binary(f, LIR_SUB, bits, lir_convert(f, up, KN_I32));
    return lir_bitcast(f, lir_binary(f, LIR_OR, bits, lir_convert(f, lir_binary(f, LIR_OR, up, down), KN_I32)), KN_F32);
}

/* The limits of a narrow type are floats exactly. */
static lir_value saturate_narrow(lir_function *f, lir_value x, kn_dtype to) {
    double highest = (double)scalar_highest(to).i;
    double lowest = (double)scalar_lowest(to).i - 0.5; /* it truncates to the limit, and a test against 0 costs more */
    lir_value held = lir_min(f, lir_max(f, x, number_like(f, x, lowest)), number_like(f, x, highest)); /* NaN: lowest */
    if (dtype_is_signed(to)) held = lir_select(f, lir_binary(f, LIR_EQ, x, x), held, number_like(f, x, 0));
    return lir_convert(f, lir_convert(f, held, KN_I32), to);
}

static lir_value saturate(lir_function *f, lir_value x, kn_dtype to) {
    if (dtype_bits(to) <= 16) return saturate_narrow(f, x, to);
    double limit = ldexp(1, dtype_bits(to) - dtype_is_signed(to));
    lir_value lowest = number_like(f, x, dtype_is_signed(to) ? -limit : 0);
    lir_value too_high = lir_binary(f, LIR_LE, number_like(f, x, limit), x), raised = lir_max(f, x, lowest);
    lir_value fits = lir_with(f, LIR_LT, x, limit); /* false for NaN too */
    lir_value converted = lir_convert(f, lir_select(f, fits, raised, number_like(f, x, 0)), to);
    return lir_select(f, too_high, lir_constant(f, to, scalar_highest(to)), converted);
}

lir_value expand_cast(lir_function *f, lir_value x, kn_dtype from, kn_dtype to) {
    if (dtype_is_half(from)) return expand_cast(f, widen_half(f, x, from), KN_F32, to);
    if (dtype_is_half(to)) return narrow_to_half(f, round_to_odd(f, x, from), to);
    if (to == KN_BOOL) return lir_with(f, LIR_NE, x, 0);
    return dtype_is_float(from) && !dtype_is_float(to) ? saturate(f, x, to) : lir_convert(f, x, to);
}
