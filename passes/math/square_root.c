/* The square root. Without instructions for its type LLVM would call libm, so it is found a bit at a time, exactly. */
#include "passes/math/math.h"
#include <math.h>

typedef struct float_format {
    kn_dtype word;
    int mantissa, bias;
} float_format;

static lir_value shifted(lir_function *f, lir_value x, int left) {
    return lir_with_bits(f, left < 0 ? LIR_SHR : LIR_SHL, x, left < 0 ? -left : left);
}

/* floor(sqrt(digits * 2^bits)), for digits below 2^bits. */
static lir_value integer_root(lir_function *f, lir_value digits, int bits) {
    kn_dtype word = lir_dtype(f, digits);
    lir_value zero = lir_splat(f, lir_number(f, word, 0), lir_lanes(f, digits));
    lir_value unread = lir_variable(f, shifted(f, digits, dtype_bits(word) - bits));
    lir_value root = lir_variable(f, zero), rest = lir_variable(f, zero), first = lir_index(f, 0);

    lir_for(f, LIR_SERIAL, first, lir_index(f, bits), 1);
    lir_value next = lir_get(f, unread), so_far = lir_get(f, root), before = shifted(f, lir_get(f, rest), 2);
    lir_value have = plus(f, before, shifted(f, next, 2 - dtype_bits(word)));
    lir_value need = lir_with(f, LIR_ADD, shifted(f, so_far, 2), 1);
    lir_value fits = lir_binary(f, LIR_LE, need, have), doubled = shifted(f, so_far, 1);
    lir_set(f, rest, lir_select(f, fits, minus(f, have, need), have));
    lir_set(f, root, plus(f, doubled, lir_convert(f, fits, word)));
    lir_set(f, unread, shifted(f, next, 2));
    lir_end(f);
    return lir_get(f, root);
}

/* A root is never halfway between two floats, so adding half a unit rounds it. */
static lir_value normal_root(lir_function *f, lir_value x, float_format format) {
    int64_t leading_one = INT64_C(1) << format.mantissa;
    lir_value bits = lir_bitcast(f, x, format.word);
    lir_value exponent = lir_with(f, LIR_ADD, shifted(f, bits, -format.mantissa), format.bias);
    lir_value digits = lir_with_bits(f, LIR_OR, lir_with_bits(f, LIR_AND, bits, leading_one - 1), leading_one);
    digits = lir_binary(f, LIR_SHL, digits, lir_with(f, LIR_AND, exponent, 1));

    lir_value root = integer_root(f, digits, format.mantissa + 2);     /* with the leading one and one to round by */
    lir_value rounded = shifted(f, lir_with(f, LIR_ADD, root, 1), -1); /* its leading one adds 1 to the exponent */
    lir_value high = shifted(f, lir_with(f, LIR_SUB, shifted(f, exponent, -1), 1), format.mantissa);
    return lir_bitcast(f, plus(f, high, rounded), lir_dtype(f, x));
}

static lir_value positive_root(lir_function *f, lir_value x, lir_value unused) {
    (void)unused;
    float_format format = is_double(f, x) ? (float_format){KN_U64, 52, 1023} : (float_format){KN_U32, 23, 127};
    lir_value tiny = lir_with(f, LIR_LT, x, 0x1p-100);
    lir_value y = normal_root(f, lir_select(f, tiny, lir_with(f, LIR_MUL, x, 0x1p108), x), format);
    return lir_select(f, tiny, lir_with(f, LIR_MUL, y, 0x1p-54), y);
}

lir_value expand_sqrt(lir_function *f, lir_value x) {
    if (target_has_float(f->module->target, lir_dtype(f, x))) return lir_unary(f, LIR_SQRT, x);
    lir_value zero = number_like(f, x, 0), negative = lir_binary(f, LIR_LT, x, zero);
    lir_value special = lir_select(f, negative, number_like(f, x, NAN), x), positive = lir_binary(f, LIR_LT, zero, x);
    return unless_rare(f, special, lir_binary(f, LIR_AND, positive, lir_with(f, LIR_LT, x, INFINITY)), positive_root, x,
                       x);
}
