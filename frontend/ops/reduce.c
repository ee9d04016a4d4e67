/* Reductions. */
#include "frontend/ops/call.h"

ir_node *reduced_shape(ir_node *reduced, unsigned axes, bool keep) {
    ir_dims shape = ir_dims_of(reduced);
    for (int d = reduced->rank - 1; d >= 0 && !keep; d--)
        if (axes >> d & 1) shape = ir_dims_remove(shape, d);
    return ir_reshape(reduced, shape);
}

static int64_t count_of(const ir_node *x, unsigned axes) {
    int64_t count = 1;
    for (int d = 0; d < x->rank; d++) count *= axes >> d & 1 ? x->shape[d] : 1;
    return count;
}

ir_node *mean_of(ir_node *x, unsigned axes) {
    return ir_with(IR_DIV, ir_reduce(IR_ADD, x, axes), (double)count_of(x, axes));
}

static kn_shape every_axis(kn_value x) {
    kn_shape axes = {.rank = kn_shape_of(x).rank};
    for (int d = 0; d < axes.rank; d++) axes.dims[d] = d;
    return axes;
}

kn_value kn_sum_over(kn_value x, kn_shape axes, bool keep) {
    if (!BEGIN("sum", x)) return refused(x);
    unsigned mask = axes_of(x, axes);
    return end_op(
        reduced_shape(ir_reduce(IR_ADD, x->dtype == KN_BOOL ? ir_cast(x, KN_I64) : settled(x), mask), mask, keep));
}

kn_value kn_mean_over(kn_value x, kn_shape axes, bool keep) {
    if (!BEGIN("mean", x)) return refused(x);
    unsigned mask = axes_of(x, axes);
    kn_dtype type = unify_tensors(1, &x, AS_FLOAT);
    return end_as(reduced_shape(mean_of(x, mask), mask, keep), type);
}

static ir_node *extreme_of(ir_op op, ir_node *x, unsigned axes) {
    if (count_of(x, axes) == 0) return ir_fail(x->graph, "an empty axis of %s has no extreme", IR_TYPE(x));
    return ir_reduce(op, settled(x), axes);
}

kn_value kn_max_over(kn_value x, kn_shape axes, bool keep) {
    if (!BEGIN("max", x)) return refused(x);
    unsigned mask = axes_of(x, axes);
    return end_op(reduced_shape(extreme_of(IR_MAX, x, mask), mask, keep));
}

kn_value kn_argmax_over(kn_value x, kn_shape axes, bool keep) {
    if (!BEGIN("argmax", x)) return refused(x);
    unsigned mask = axes_of(x, axes);
    int64_t count = count_of(x, mask);
    x = ir_widen(x);
    ir_dims span = ir_dims_of(x);
    for (int d = 0; d < x->rank; d++) span.at[d] = mask >> d & 1 ? span.at[d] : 1;
    ir_node *position =
        ir_broadcast(ir_reshape(ir_iota(x->graph, ir_index_type(count), IR_DIMS(count), 0), span), ir_dims_of(x));
    ir_node *found = ir_binary(IR_OR, apply(IR_EQ, x, extreme_of(IR_MAX, x, mask)), ir_binary(IR_NE, x, x));
    ir_node *first = ir_reduce(IR_MIN, ir_select(found, position, ir_like_bits(position, (uint64_t)count)), mask);
    return end_as(reduced_shape(first, mask, keep), KN_I64);
}

kn_value kn_sum(kn_value x) { return kn_sum_over(x, every_axis(x), false); }
kn_value kn_mean(kn_value x) { return kn_mean_over(x, every_axis(x), false); }
kn_value kn_max(kn_value x) { return kn_max_over(x, every_axis(x), false); }
