/* A product of quantised values becomes one of their levels, with the zero points and scales applied to its sums. With
 * steps a = A - p and b = B - q over n terms:
 *
 *     sum(a b) = sum(A B) - p sum(B) - q (sum(A) - n p)
 */
#include "passes/graph/quantized/quantized.h"
#include <math.h>

static unsigned summed_axes(const factors *f, int side) { return axes_from(f->labels[side], f->rank); }

static bool is_constant_in_sums(const factors *f, int side, const ir_node *x) {
    for (int d = 0; d < x->rank; d++)
        if (summed_axes(f, side) >> d & 1 && run_along(x, d)) return false;
    return true;
}

/* From a factor's axes, of which the summed ones are no longer needed, to those of the result. */
static ir_node *for_each_result(const factors *f, int side, ir_node *x, const ir_node *result) {
    scalar value;
    if (ir_is_splat(x, &value)) return ir_broadcast(ir_scalar(x->graph, x->dtype, value), ir_dims_of(result));

    ir_dims order = {0}, upright = ir_dims_of(result);
    for (int label = 0; label < 2 * IR_MAX_RANK; label++) {
        int d = axis_with(f->labels[side], label);
        if (d >= 0) order.at[order.rank++] = d;
        if (d < 0 && label < f->rank) upright.at[label] = 1;
    }
    x = ir_permute(first_along(x, summed_axes(f, side)), order);
    return ir_broadcast(ir_reshape(x, upright), ir_dims_of(result));
}

static ir_node *sums_of_levels(const factors *f, int side, const ir_node *result) {
    return for_each_result(f, side, ir_reduce(IR_ADD, ir_cast(f->at[side], KN_I32), summed_axes(f, side)), result);
}

/* `f` has the levels. The zero point is NULL where it is 0. */
static ir_node *less_zero_points(const factors *f, ir_node *sums, ir_node *const *zeros) {
    ir_node *p = zeros[0] ? for_each_result(f, 0, zeros[0], sums) : NULL;
    ir_node *q = zeros[1] ? for_each_result(f, 1, zeros[1], sums) : NULL;
    ir_node *excess = p ? ir_binary(IR_MUL, p, sums_of_levels(f, 1, sums)) : NULL;
    if (q) {
        ir_node *all_of_p = combined(IR_MUL, p, ir_like_bits(sums, (uint64_t)term_count(f)));
        excess = combined(IR_ADD, excess, ir_binary(IR_MUL, q, combined(IR_SUB, sums_of_levels(f, 0, sums), all_of_p)));
    }
    return combined(IR_SUB, sums, excess);
}

static bool take_levels(factors *f, int side, kn_dtype type, ir_node **zero) {
    narrow_levels found;
    if (!find_levels(f->at[side], type, &found) || !is_constant_in_sums(f, side, found.zero)) return false;
    f->at[side] = found.levels;
    *zero = ir_is_value(found.zero, 0) ? NULL : found.zero;
    return true;
}

static ir_node *on_dots(factors f, level_types types, int weights) {
    int64_t label = types.group > 1 && suits_dots(&f) ? pad_for_groups(&f, types.group) : -1;
    ir_node *zeros[2];
    for (int side = 0; side < 2; side++)
        if (label < 0 || !take_levels(&f, side, types.at[side == weights], &zeros[side])) return NULL;

    factors grouped = f;
    split_label(&grouped, label, types.group);
    return less_zero_points(&f, dots_of(&grouped, NULL), zeros);
}

/* As for a depthwise convolution. The weights keep their zero point, which spares a sum over each window. */
static ir_node *term_by_term(factors f, level_types types, int weights) {
    ir_node *zeros[2] = {NULL, NULL};
    if (!find_levels(f.at[weights], KN_I16, &(narrow_levels){0})) return NULL;
    if (!take_levels(&f, !weights, types.at[0] == KN_I16 ? KN_U8 : types.at[0], &zeros[!weights])) return NULL;

    ir_node *sums = ir_contract(ir_cast(f.at[0], KN_I32), f.labels[0], ir_cast(f.at[1], KN_I32), f.labels[1], f.rank);
    return less_zero_points(&f, sums, zeros);
}

static ir_node *product_of_steps(const factors *f, level_types types) {
    int weights = is_like_a_weight(f->at[1]) || !is_like_a_weight(f->at[0]);
    ir_node *sums = on_dots(*f, types, weights);
    return sums ? sums : term_by_term(*f, types, weights);
}

static double largest_size(const ir_node *steps) {
    interval own = interval_of(steps);
    return fmax(-own.low, own.high);
}

static ir_node *with_scales_outside(factors f, const scaled_steps *sides, level_types types) {
    for (int side = 0; side < 2; side++) {
        if (sides[side].offset || !is_constant_in_sums(&f, side, sides[side].scale)) return NULL;
        f.at[side] = sides[side].steps;
    }
    if (largest_size(f.at[0]) * largest_size(f.at[1]) * term_count(&f) > INT32_MAX) return NULL;

    ir_node *sums = product_of_steps(&f, types);
    if (!sums) return NULL;
    ir_node *first = for_each_result(&f, 0, sides[0].scale, sums),
            *second = for_each_result(&f, 1, sides[1].scale, sums);
    return ir_binary(IR_MUL, ir_cast(sums, KN_F32), combined(IR_MUL, first, second));
}

ir_node *integer_product(const ir_node *contract, level_types types) {
    factors f = factors_of(contract);
    if (contract->dtype == KN_I32) return product_of_steps(&f, types);

    scaled_steps sides[2];
    if (!find_steps(f.at[0], &sides[0]) || !find_steps(f.at[1], &sides[1])) return NULL;
    ir_node *product = with_scales_outside(f, sides, types);
    return product ? product : product_of_blocks(&f, sides, types);
}
