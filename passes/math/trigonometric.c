/* sin and cos, from x = n pi/2 + r with |r| <= pi/4; and atan2. r is rounded only about once, which leaves room for the
 * error of tan as a quotient. */
#include "passes/math/coefficients.h"
#include <math.h>

/* sin(r + quadrant pi/2) */
static lir_value sine_in_quadrant(lir_function *f, lir_value r, lir_value quadrant) {
    lir_value square = times(f, r, r);
    lir_value odd = lir_multiply_add(f, times(f, square, evaluate_polynomial(f, SIN_TAIL, square)), r, r);
    lir_value even = lir_multiply_add(f, evaluate_polynomial(f, COS_TAIL, square), square, number_like(f, r, 1));
    lir_value result = lir_select(f, lir_with(f, LIR_NE, lir_with(f, LIR_AND, quadrant, 1), 0), even, odd);
    return negate_if(f, lir_with(f, LIR_NE, lir_with(f, LIR_AND, quadrant, 2), 0), result);
}

/* ---- Huge arguments: x 2/pi modulo 4, in fixed point ---- */

enum { MOST_WORDS = 6 };

/* 32 bits to a word, each held in a u64; the least significant first. */
typedef struct fixed_point {
    int count;
    lir_value words[MOST_WORDS];
} fixed_point;

static lir_value low_word(lir_function *f, lir_value x) { return lir_with_bits(f, LIR_AND, x, UINT32_MAX); }

static lir_value two_over_pi_table(lir_function *f) {
    const uint32_t *table = TWO_OVER_PI_WORDS;
    EACH (datum, f->module->data)
        if (datum.bytes == table) return lir_pointer(f, LIR_DATA, datum.offset);
    return lir_pointer(f, LIR_DATA, lir_add_data(f->module, table, sizeof TWO_OVER_PI_WORDS, sizeof *table));
}

/* `count` words of the table, from the bit at `first`. */
static fixed_point two_over_pi_from(lir_function *f, lir_value first, int count) {
    lir_value table = two_over_pi_table(f), index = lir_convert(f, lir_with(f, LIR_SHR, first, 5), lir_index_type(f));
    lir_value shift = minus(f, number_like(f, first, 32), lir_with(f, LIR_AND, first, 31)), before = 0;
    fixed_point window = {.count = count};
    for (int i = 0; i <= count; i++) {
        lir_value at = lir_offset(f, lir_at(f, table, i, KN_U32), index, KN_U32);
        lir_value word = lir_convert(f, lir_load(f, at, KN_U32, lir_lanes(f, first), 0), KN_U64);
        if (i) window.words[count - i] = low_word(f, lir_binary(f, LIR_SHR, plus(f, before, word), shift));
        before = lir_with(f, LIR_SHL, word, 32);
    }
    return window;
}

/* Its top two bits count quarter turns. Bits of 2/pi that could only add whole turns are never read. */
static fixed_point quarter_turns(lir_function *f, lir_value size) {
    int shift = mantissa_bits(f, size), bias = is_double(f, size) ? 1023 : 127;
    lir_value bits = lir_convert(f, bits_of(f, size), KN_U64), lowest = number_like(f, bits, bias + shift - 30);
    lir_value mantissa = lir_with_bits(f, LIR_AND, bits, (INT64_C(1) << shift) - 1);
    mantissa = lir_with_bits(f, LIR_OR, mantissa, INT64_C(1) << shift);
    lir_value first = minus(f, lir_max(f, lir_with(f, LIR_SHR, bits, shift), lowest), lowest);
    fixed_point window = two_over_pi_from(f, first, is_double(f, size) ? 6 : 3), sum = {.count = window.count};
    for (int row = 0; row * 32 < shift; row++) {
        lir_value digit = low_word(f, lir_with(f, LIR_SHR, mantissa, row * 32)), carry = number_like(f, bits, 0);
        for (int i = row; i < sum.count; i++) {
            lir_value total =
                plus(f, times(f, digit, window.words[i - row]), row ? plus(f, carry, sum.words[i]) : carry);
            sum.words[i] = low_word(f, total);
            carry = lir_with(f, LIR_SHR, total, 32);
        }
    }
    return sum;
}

/* The distance to the nearest whole quarter turn. `flip` is all ones where that lies ahead. */
static pair distance_to_whole(lir_function *f, const fixed_point *turns, lir_value flip, kn_dtype dtype) {
    pair sum = {0};
    for (int i = 0; i < turns->count / 3 * 4; i++) { /* half a word at a time, which any float holds */
        lir_value word = lir_binary(f, LIR_XOR, lir_convert(f, turns->words[turns->count - 1 - i / 2], KN_I32), flip);
        lir_value half = lir_with(f, LIR_AND, lir_with(f, LIR_SHR, word, i % 2 ? 0 : 16), i ? 0xffff : 0x3fff);
        lir_value term = lir_with(f, LIR_MUL, lir_convert(f, half, dtype), ldexp(1, -14 - 16 * i));
        pair next = i ? exact_sum(f, sum.high, term) : (pair){term, 0};
        sum = (pair){next.high, sum.low ? plus(f, sum.low, next.low) : next.low};
    }
    return sum;
}

/* sin(x + phase pi/2), for a phase of 0 or 1. */
static lir_value sine_of_huge(lir_function *f, lir_value x, lir_value phase) {
    fixed_point turns = quarter_turns(f, lir_unary(f, LIR_ABS, x));
    lir_value top = lir_convert(f, turns.words[turns.count - 1], KN_I32);
    lir_value flip = lir_with(f, LIR_SHR, lir_with(f, LIR_SHL, top, 2), 31);
    const double *parts = HALF_PI_PARTS[is_double(f, x)].terms;
    pair angle = product_of_pairs(f, distance_to_whole(f, &turns, flip, lir_dtype(f, x)),
                                  (pair){number_like(f, x, parts[0]), number_like(f, x, parts[1])});
    lir_value r = negate_if(f, lir_with(f, LIR_NE, flip, 0), plus(f, angle.high, angle.low));
    lir_value quadrant = plus(f, minus(f, lir_with(f, LIR_SHR, top, 30), flip), lir_convert(f, phase, KN_I32));
    lir_value mirrored = lir_binary(f, LIR_AND, has_sign_bit(f, x), lir_with(f, LIR_EQ, phase, 0));
    return plus(f, negate_if(f, mirrored, sine_in_quadrant(f, r, quadrant)), minus(f, x, x)); /* NaN for infinity */
}

/* ---- Other arguments: n times the parts of pi/2, subtracted in turn ---- */

static double largest_moderate(const lir_function *f, lir_value x) {
    if (is_double(f, x)) return lir_is_fused(f, x) ? 0x1p36 : 0x1p22;
    return lir_is_fused(f, x) ? 0x1p15 : 0x1p12;
}

static lir_value subtract_quarter_turns(lir_function *f, lir_value x, lir_value n) {
    const double *parts = (lir_is_fused(f, x) ? HALF_PI_PARTS : HALF_PI_SHORT_PARTS)[is_double(f, x)].terms;
    lir_value r = scaled_add(f, n, -parts[1], scaled_add(f, n, -parts[0], x));
    if (lir_is_fused(f, x)) return scaled_add(f, n, -parts[2], r);
    pair sum = exact_sum(f, r, lir_with(f, LIR_MUL, n, -parts[2]));
    return plus(f, sum.high, scaled_add(f, n, -parts[3], sum.low));
}

lir_value expand_sin_or_cos(lir_function *f, lir_value x, bool cosine) {
    lir_value shifted = scaled_add(f, x, M_2_PI, number_like(f, x, rounding_shift(f, x)));
    lir_value r = subtract_quarter_turns(f, x, lir_with(f, LIR_SUB, shifted, rounding_shift(f, x)));
    lir_value result = sine_in_quadrant(f, r, lir_with(f, LIR_ADD, bits_of(f, shifted), cosine));
    if (!cosine) result = lir_select(f, lir_with(f, LIR_EQ, x, 0), x, result);
    lir_value huge = lir_binary(f, LIR_LT, number_like(f, x, largest_moderate(f, x)), lir_unary(f, LIR_ABS, x));
    return unless_rare(f, result, huge, sine_of_huge, x, number_like(f, x, cosine));
}

/* The angle from the nearer axis, which is at most pi/4, added to that axis or taken from it. */
lir_value expand_atan2(lir_function *f, lir_value y, lir_value x) {
    lir_value height = lir_unary(f, LIR_ABS, y), width = lir_unary(f, LIR_ABS, x), zero = number_like(f, x, 0);
    lir_value steep = lir_binary(f, LIR_LT, width, height), leftward = has_sign_bit(f, x), one = number_like(f, x, 1);
    lir_value t = lir_binary(f, LIR_DIV, lir_select(f, steep, width, height), lir_select(f, steep, height, width));
    lir_value when_equal = lir_select(f, lir_binary(f, LIR_EQ, width, zero), zero, one); /* for 0 / 0 and inf / inf */
    t = lir_select(f, lir_binary(f, LIR_EQ, width, height), when_equal, t);
    lir_value square = times(f, t, t);
    lir_value angle = lir_multiply_add(f, times(f, square, evaluate_polynomial(f, ATAN_TAIL, square)), t, t);
    angle = negate_if(f, lir_binary(f, LIR_XOR, steep, leftward), angle);
    lir_value axis = lir_select(f, steep, one, lir_select(f, leftward, number_like(f, x, 2), zero));
    const double *parts = HALF_PI_PARTS[is_double(f, x)].terms;
    return with_sign_of(f, scaled_add(f, axis, parts[0], scaled_add(f, axis, parts[1], angle)), y);
}
