/* Builds hints and masks. */
#include "passes/graph/lengths/hints.h"

ir_node *hinted(ir_node *x, int axis, ir_node *length) {
    ir_lengths hints = ir_lengths_of(x);
    if (hints.at[axis] == length) return x;
    hints.at[axis] = length;
    return ir_add_with_lengths(IR_HINT, x, hints);
}

static ir_node *add_mask(ir_node *x, int axis, ir_node *length, ir_node *fill, mask_use use) {
    ir_node *operands[] = {x, length, fill};
    int64_t attrs[] = {axis, use};
    return ir_add(
        x->graph,
        &(ir_node){.op = IR_MASKED, .operand_count = 3, .operands = operands, .attr_count = 2, .attrs = attrs});
}

ir_node *masked(ir_node *x, int axis, ir_node *length, ir_node *fill) {
    return length ? add_mask(x, axis, length, fill, MASK_FILLS) : x;
}

ir_node *masked_for_sum(ir_node *x, int axis, ir_node *length, ir_node *identity) {
    return length ? add_mask(x, axis, length, identity, MASK_ENDS_A_SUM) : x;
}

ir_node *rows_up_to(const ir_node *x, int axis, ir_node *length) {
    ir_node *steps = places_along(x, axis, NULL);
    return add_mask(ir_with(IR_ADD, steps, 1), axis, length, ir_cast(length, steps->dtype), MASK_REPEATS_A_ROW);
}

/* x with a longer hint, if its mask has zeros behind the old one already; else NULL. */
static ir_node *with_longer_hint(ir_node *x, int axis, const ir_node *old, ir_node *hint) {
    int64_t margin;
    if (x->op == IR_MASKED && x->attrs[0] == axis)
        return ir_is_value(x->operands[2], 0) && ir_lengths_differ_by(old, x->operands[1], &margin) && margin >= 0
                   ? x
                   : NULL;

    ir_node *inner = x->op == IR_HINT || x->op == IR_MASKED ? with_longer_hint(x->operands[0], axis, old, hint) : NULL;
    if (!inner) return NULL;
    if (x->op == IR_MASKED) {
        inner = hinted(inner, axis, hint);
        return ir_is_value(x->operands[2], 0) ? masked(inner, (int)x->attrs[0], x->operands[1], x->operands[2]) : NULL;
    }

    ir_lengths hints = ir_lengths_of(x);
    hints.at[axis] = hint;
    return ir_add_with_lengths(IR_HINT, inner, hints);
}

ir_node *with_zeros_behind(ir_node *x, int axis, int64_t count) {
    ir_node *length = ir_length_of(x, axis);
    if (!length) return x;
    ir_node *hint = ir_length_plus(length, count), *longer = with_longer_hint(x, axis, length, hint);
    return hinted(longer ? longer : masked(x, axis, length, zero_of(x)), axis, hint);
}

ir_node *length_in(ir_rewriter *r, const ir_node *old, int axis) {
    ir_node *length = ir_length_of(old, axis);
    return length ? ir_rewrite(r, length) : NULL;
}

ir_lengths lengths_in(ir_rewriter *r, const ir_node *old) {
    ir_lengths lengths = {0};
    for (int d = 0; d < old->rank; d++) lengths.at[d] = length_in(r, old, d);
    return lengths;
}

ir_node *places_along(const ir_node *x, int axis, ir_node *hint) {
    ir_dims line = ir_dims_of(x);
    for (int d = 0; d < line.rank; d++) line.at[d] = d == axis ? line.at[d] : 1;
    return hinted(ir_iota(x->graph, ir_index_type(line.at[axis]), line, axis), axis, hint);
}

ir_node *for_each_place(ir_node *number, const ir_node *places) {
    return ir_broadcast(ir_cast(number, places->dtype), ir_dims_of(places));
}

ir_node *is_before(ir_node *places, ir_node *length) {
    return ir_binary(IR_LT, places, for_each_place(length, places));
}
