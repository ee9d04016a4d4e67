/* Rescales sums to levels in integers alone, for microcontrollers. Each term's steps are shifted up as far as their
 * interval allows, and multiplied by its scale in fixed point. The sum keeps some bits below the point, and is wrong by
 * less than three of the lowest, so its level is the float form's or a neighbour. */
#include "passes/graph/quantized/quantized.h"
#include <math.h>

enum { FEWEST_FRACTION_BITS = 4, MOST_FRACTION_BITS = 18, DEEPEST_SCALE = 32 };
/* Multipliers stay below this, and so products below half of it. An offset beyond it saturates the level anyway. */
#define LIMIT 0x1p29

/* Infinite unless the scale is made of constants. */
static double largest_scale(const ir_node *x, int depth) {
    if (depth >= DEEPEST_SCALE) return INFINITY;
    if (only_moves(x)) return largest_scale(x->operands[0], depth + 1);
    if (x->op == IR_MUL) return largest_scale(x->operands[0], depth + 4) * largest_scale(x->operands[1], depth + 4);
    if (x->op != IR_CONSTANT) return INFINITY;

    double largest = 0;
    for (int64_t i = 0; i < x->size; i++) {
        double size = fabs(scalar_load(x->dtype, x->data, i).f);
        largest = isnan(size) ? INFINITY : fmax(largest, size);
    }
    return largest;
}

/* How far the steps can be shifted up. */
static int headroom(const ir_node *steps) {
    interval own = interval_of(steps);
    return 30 - ilogb(fmax(1, fmax(-own.low - 1, own.high)));
}

static int fraction_bits(const scaled_steps *terms, int count) {
    int bits = MOST_FRACTION_BITS;
    for (int i = 0; i < count; i++) {
        double largest = largest_scale(terms[i].scale, 0);
        if (!isfinite(largest)) return 0;
        while (bits && ldexp(largest, 32 + bits - headroom(terms[i].steps)) > LIMIT) bits--;
    }
    return bits;
}

static ir_node *in_fixed_point(ir_node *x, int bits) {
    return ir_cast(ir_unary(IR_ROUND, ir_with(IR_MUL, x, ldexp(1, bits))), KN_I32);
}

ir_node *held_between(ir_node *x, double low, double high) { return ir_with(IR_MIN, ir_with(IR_MAX, x, low), high); }

/* Only such scales make ties, and with them the sum is exact. */
static bool has_power_of_two(const scaled_steps *terms, int count) {
    bool found = false;
    for (int i = 0; i < count; i++) found |= frexp(largest_scale(terms[i].scale, 0), &(int){0}) == 0.5;
    return found;
}

/* `sum` has had the zero point and a half added, so a tie has no bits below the point, and a borrow moves it down. */
static ir_node *with_ties_to_even(ir_node *sum, int bits, double zero) {
    ir_node *is_odd = ir_with(IR_AND, ir_with(IR_SUB, ir_with(IR_SHR, sum, bits), zero), 1);
    return ir_binary(IR_SUB, sum, is_odd);
}

ir_node *levels_in_integers(const scaled_steps *terms, int count, ir_node *offset, double zero, interval levels) {
    int bits = fraction_bits(terms, count);
    if (bits < FEWEST_FRACTION_BITS) return NULL;

    double far = ldexp(2 * LIMIT, -bits);
    ir_node *sum = in_fixed_point(held_between(offset ? offset : ir_like(terms[0].scale, 0), -far, far), bits);
    sum = ir_with(IR_ADD, sum, ldexp(zero + 0.5, bits));
    for (int i = 0; i < count; i++) {
        int shift = headroom(terms[i].steps);
        ir_node *steps = ir_with(IR_SHL, ir_cast(terms[i].steps, KN_I32), shift);
        sum = ir_binary(IR_ADD, ir_binary(IR_MUL_HIGH, steps, in_fixed_point(terms[i].scale, 32 + bits - shift)), sum);
    }

    if (has_power_of_two(terms, count)) sum = with_ties_to_even(sum, bits, zero);
    return held_between(ir_with(IR_SHR, sum, bits), levels.low, levels.high);
}
