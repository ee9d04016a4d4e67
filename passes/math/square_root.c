/* The square root. Without f64 instructions LLVM would call libm for it, so it is found a bit at a time, exactly. */
#include "passes/math/math.h"
#include <math.h>

enum { MANTISSA = 52, BIAS = 1023, ROOT_BITS = MANTISSA + 2 /* with the leading one and one to round by */ };

static lir_value shifted(lir_function *f, lir_value x, int left) {
    return lir_with_bits(f, left < 0 ? LIR_SHR : LIR_SHL, x, left < 0 ? -left : left);
}

/* floor(sqrt(digits * 2^ROOT_BITS)), for digits below 2^ROOT_BITS. */
static lir_value integer_root(lir_function *f, lir_value digits) {
    lir_value zero = lir_number(f, KN_U64, 0), unread = lir_variable(f, shifted(f, digits, 64 - ROOT_BITS));
    lir_value root = lir_variable(f, zero), rest = lir_variable(f, zero), first = lir_index(f, 0);
    lir_for(f, LIR_SERIAL, first, lir_index(f, ROOT_BITS), 1);
    lir_value next = lir_get(f, unread), so_far = lir_get(f, root), before = shifted(f, lir_get(f, rest), 2);
    lir_value have = plus(f, before, shifted(f, next, -62)), need = lir_with(f, LIR_ADD, shifted(f, so_far, 2), 1);
    lir_value fits = lir_binary(f, LIR_LE, need, have), doubled = shifted(f, so_far, 1);
    lir_set(f, rest, lir_select(f, fits, minus(f, have, need), have));
    lir_set(f, root, plus(f, doubled, lir_convert(f, fits, KN_U64)));
    lir_set(f, unread, shifted(f, next, 2));
    lir_end(f);
    return lir_get(f, root);
}

/* A root is never halfway between two floats, so adding half a unit rounds it. */
static lir_value positive_root(lir_function *f, lir_value x, lir_value unused) {
    (void)unused;
    lir_value tiny = lir_with(f, LIR_LT, x, 0x1p-1000);
    lir_value bits = lir_bitcast(f, lir_select(f, tiny, lir_with(f, LIR_MUL, x, 0x1p108), x), KN_U64);
    lir_value exponent = lir_with(f, LIR_ADD, shifted(f, bits, -MANTISSA), BIAS);
    lir_value digits = lir_with(f, LIR_OR, lir_with_bits(f, LIR_AND, bits, (INT64_C(1) << MANTISSA) - 1), 0x1p52);
    lir_value root = integer_root(f, lir_binary(f, LIR_SHL, digits, lir_with(f, LIR_AND, exponent, 1)));
    lir_value rounded = shifted(f, lir_with(f, LIR_ADD, root, 1), -1); /* its leading one adds 1 to the exponent */
    lir_value high = shifted(f, lir_with(f, LIR_SUB, shifted(f, exponent, -1), 1), MANTISSA);
    lir_value y = lir_bitcast(f, plus(f, high, rounded), KN_F64);
    return lir_select(f, tiny, lir_with(f, LIR_MUL, y, 0x1p-54), y);
}

lir_value expand_sqrt(lir_function *f, lir_value x) {
    if (!is_double(f, x) || f->module->target->has_f64) return lir_unary(f, LIR_SQRT, x);
    lir_value zero = number_like(f, x, 0), negative = lir_binary(f, LIR_LT, x, zero);
    lir_value special = lir_select(f, negative, number_like(f, x, NAN), x), positive = lir_binary(f, LIR_LT, zero, x);
    return unless_rare(f, special, lir_binary(f, LIR_AND, positive, lir_with(f, LIR_LT, x, INFINITY)), positive_root, x,
                       x);
}
