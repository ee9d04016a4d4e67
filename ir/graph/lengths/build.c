/* Building values with lengths. */
#include "ir/graph/lengths/lengths.h"
#include <inttypes.h>

ir_node *ir_input_value(ir_node *input) {
    ir_node *own = names_get(&input->graph->inputs_with_lengths, input->name);
    return own ? own : input;
}

ir_node *ir_size_of(const ir_node *x, int axis) {
    ir_node *length = ir_length_of(x, axis);
    return length ? length : ir_length(x->graph, axis >= 0 && axis < x->rank ? x->shape[axis] : 1);
}

ir_node *ir_real_shape(const ir_node *x) {
    ir_node *sizes[IR_MAX_RANK];
    for (int d = 0; d < x->rank; d++) sizes[d] = ir_unsqueeze(ir_size_of(x, d), 0);
    return ir_concat(x->rank, sizes, 0);
}

bool ir_reaches_as_far(const ir_node *n, const ir_node *x) {
    for (int d = 0; d < x->rank; d++) {
        const ir_node *own = ir_length_of(n, d), *other = ir_length_of(x, d);
        if (own && !(other && ir_length_at_most(other, own))) return false;
    }
    return true;
}

void ir_require_fixed(const ir_node *x, int axis) {
    if (!ir_length_of(x, axis) || ir_failed(x->graph)) return;
    ir_fail(x->graph, "axis %d of %s has a run-time length, but this op needs its size in advance", axis, IR_TYPE(x));
}

static ir_node *add_shaped(ir_op op, ir_node *x, ir_dims shape, ir_lengths lengths) {
    ir_graph *g = x->graph;
    if (shape.rank > IR_MAX_RANK) return ir_fail(g, "a rank of %d is out of range", shape.rank);
    ir_node *operands[1 + IR_MAX_RANK] = {x};
    for (int d = 0; d < shape.rank; d++) operands[1 + d] = lengths.at[d] ? lengths.at[d] : ir_length(g, shape.at[d]);

    int64_t serial = op == IR_PACK ? ++g->serial : 0;
    return ir_add(g, &(ir_node){.op = op,
                                .operand_count = 1 + shape.rank,
                                .operands = operands,
                                .rank = shape.rank,
                                .shape = shape.at,
                                .attr_count = op == IR_PACK,
                                .attrs = &serial});
}

ir_node *ir_add_with_lengths(ir_op op, ir_node *x, ir_lengths lengths) {
    return add_shaped(op, x, ir_dims_of(x), lengths);
}
ir_node *ir_repack(ir_node *x, ir_dims shape, ir_lengths lengths) { return add_shaped(IR_REPACK, x, shape, lengths); }

ir_node *ir_with_lengths(ir_node *x, ir_lengths lengths) {
    for (int d = 0; d < x->rank; d++)
        if (lengths.at[d] != ir_length_of(x, d)) return ir_add_with_lengths(IR_LIMIT, x, lengths);
    return x;
}

ir_node *ir_with_length(ir_node *x, int axis, ir_node *length) {
    ir_lengths lengths = ir_lengths_of(x);
    if (axis >= 0 && axis < x->rank) lengths.at[axis] = length;
    return ir_with_lengths(x, lengths);
}

ir_node *ir_with_lengths_of(ir_node *x, const ir_node *like) {
    return x->lengths || like->lengths ? ir_with_lengths(x, ir_lengths_of(like)) : x;
}

ir_node *ir_fitted_to(ir_node *x, ir_lengths lengths) {
    for (int d = 0; d < x->rank; d++) {
        ir_node *shared = ir_shared_length(lengths.at[d], ir_length_of(x, d));
        if (lengths.at[d] && shared != lengths.at[d] && shared->op == IR_CHECK)
            x = ir_check(x, shared->operands[1], shared->name);
    }
    return ir_with_lengths(x, lengths);
}

ir_node *ir_without_lengths(ir_node *x) {
    return x->lengths && !x->lengths->are_hints ? ir_with_lengths(x, (ir_lengths){0}) : x;
}

ir_node *ir_filled_up(ir_node *x, int axis, ir_node *fill) {
    ir_node *length = ir_length_of(x, axis);
    if (!length) return x;
    ir_dims shape = ir_dims_of(x);
    ir_node *places = ir_iota(x->graph, ir_index_type(x->shape[axis]), shape, axis);
    ir_node *exists = ir_binary(IR_LT, places, ir_broadcast(ir_cast(length, places->dtype), shape));
    return ir_select(exists, ir_with_length(x, axis, NULL), ir_broadcast(fill, shape));
}

ir_node *ir_if_at_least(ir_node *x, ir_node *length, ir_node *count) {
    if (!length || ir_length_at_most(count, length)) return x;
    return ir_check(x, ir_binary(IR_LE, count, length), "a run-time length is too short for it");
}

ir_node *ir_dense_places(const ir_node *x, unsigned axes, kn_dtype dtype) {
    ir_dims shape = ir_dims_of(x);
    ir_lengths lengths = {0};
    for (int d = 0; d < x->rank; d++) {
        shape.at[d] = axes >> d & 1 ? x->shape[d] : 1;
        lengths.at[d] = axes >> d & 1 ? ir_length_of(x, d) : NULL;
    }

    ir_node *places = NULL;
    for (int d = 0; d < x->rank; d++) {
        if (shape.at[d] == 1) continue;
        if (places) places = ir_binary(IR_MUL, places, ir_broadcast(ir_cast(ir_size_of(x, d), dtype), shape));
        places = ir_sum_of(places, ir_iota(x->graph, dtype, shape, d));
    }
    return ir_with_lengths(places ? places : ir_full(x->graph, dtype, shape, 0), lengths);
}

ir_node *ir_slice_at(ir_node *x, int axis, ir_node *start, int64_t step, ir_node *count, int64_t bound) {
    ir_dims shape = ir_dims_with(ir_dims_of(x), axis, bound);
    kn_dtype type = ir_index_type(axis < x->rank ? x->shape[axis] : 0);
    ir_node *steps = ir_iota(x->graph, type, shape, axis);
    ir_node *first = ir_broadcast(ir_cast(start, type), shape);
    if (step != 1 && step != -1) steps = ir_with(IR_MUL, steps, (double)step);
    ir_node *places = step == -1 ? ir_binary(IR_SUB, first, steps) : ir_binary(IR_ADD, steps, first);
    return ir_with_length(ir_gather(x, places, axis), axis, count);
}

ir_node *ir_start_of_slice_at(const ir_node *gather, int64_t *step) {
    const ir_node *places = gather->operands[1];
    if (places->op != IR_ADD && places->op != IR_SUB) return NULL;

    *step = places->op == IR_ADD ? 1 : -1;
    ir_node *start = places->operands[*step > 0];
    while (start->op == IR_BROADCAST || start->op == IR_RESHAPE || start->op == IR_CAST) start = start->operands[0];
    if (start->rank || start->dtype != KN_I64) return NULL;

    int axis = (int)gather->attrs[0];
    return ir_slice_at(gather->operands[0], axis, start, *step, NULL, gather->shape[axis]) == gather ? start : NULL;
}
