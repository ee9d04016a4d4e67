/* Ops that take or give indices at run time. */
#include "frontend/ops/call.h"
#include <inttypes.h>
#include <stdio.h>

/* checked_indices, with what the failed run should say. `limit` is an i64 scalar from 0 to `size`; NULL for that. */
static ir_node *checked_below(ir_node *indices, int64_t size, ir_node *limit, const char *message) {
    if (!dtype_is_integer(indices->dtype))
        return ir_fail(indices->graph, "indices must be integers, not %s", IR_TYPE(indices));
    indices = settled(indices);
    indices = ir_cast(indices, promote_types(indices->dtype, ir_index_type(size)) == KN_I32 ? KN_I32 : KN_I64);

    ir_node *unsigned_index = ir_cast(indices, indices->dtype == KN_I32 ? KN_U32 : KN_U64);
    limit = limit ? ir_cast(limit, unsigned_index->dtype) : ir_like_bits(unsigned_index, (uint64_t)size);
    return ir_check(indices, apply(IR_LT, unsigned_index, limit), message);
}

ir_node *checked_indices(ir_node *indices, int64_t size) {
    char message[80];
    snprintf(message, sizeof message, "an index is out of range for an axis of size %" PRId64, size);
    return checked_below(indices, size, NULL, message);
}

ir_node *checked_along(ir_node *indices, const ir_node *x, int axis) {
    int64_t size = axis < x->rank ? x->shape[axis] : 0;
    if (!ir_length_of(x, axis)) return checked_indices(indices, size);
    return checked_below(indices, size, ir_length_of(x, axis),
                         "an index is out of range for the axis's run-time length");
}

kn_value kn_gather(kn_value x, kn_value indices, int axis) {
    if (!BEGIN("gather", x, indices)) return refused(x);
    axis = axis_of(x, axis);
    ir_dims flat = ir_dims_with(ir_dims_of(x), axis, indices->size), upright = flat;
    ir_dims shape = ir_dims_remove(flat, axis);
    for (int d = 0; d < x->rank; d++) upright.at[d] = d == axis ? indices->size : 1;
    for (int d = 0; d < indices->rank; d++) shape = ir_dims_insert(shape, axis + d, indices->shape[d]);
    indices = ir_broadcast(ir_reshape(checked_along(indices, x, axis), upright), flat);
    return end_op(ir_reshape(ir_gather(x, indices, axis), shape));
}

/* The shape of the indices once the axes other than `axis` have been broadcast with x's. */
static ir_dims shape_along(ir_node *x, ir_node *indices, int axis) {
    ir_dims shape = ir_dims_of(indices);
    if (x->rank != indices->rank || !broadcast_dims(ir_dims_with(ir_dims_of(x), axis, 1), shape, &shape))
        ir_fail(x->graph, "the indices %s do not fit %s along axis %d", IR_TYPE(indices), IR_TYPE(x), axis);
    return shape;
}

kn_value kn_take_along_axis(kn_value x, kn_value indices, int axis) {
    if (!BEGIN("take_along_axis", x, indices)) return refused(x);
    axis = axis_of(x, axis);
    ir_dims shape = shape_along(x, indices, axis);
    int64_t size = kn_dim(x, axis);
    indices = ir_broadcast(checked_along(indices, x, axis), shape);
    return end_op(ir_gather(ir_broadcast(x, ir_dims_with(shape, axis, size)), indices, axis));
}

/* The indices have been checked. */
static ir_node *scatter_values(ir_node *x, ir_node *indices, ir_node *values, int axis, bool adds) {
    if (x->op == IR_WEAK) { /* C numbers have no type of their own to keep */
        kn_value both[] = {x, values};
        unify_tensors(2, both, AS_STORED);
        x = both[0];
    }
    ir_dims shape = ir_dims_with(ir_dims_of(x), axis, kn_dim(indices, axis));
    kn_dtype computed = adds && x->dtype == KN_BOOL ? KN_I64 : x->dtype;
    values = ir_cast(ir_broadcast(kn_cast(values, x->dtype), shape), computed);
    return ir_cast(ir_scatter(ir_cast(x, computed), ir_broadcast(indices, shape), values, axis, adds), x->dtype);
}

static kn_value scatter(const char *name, kn_value x, kn_value indices, kn_value values, int axis, bool adds) {
    if (!BEGIN(name, x, indices, values)) return refused(x);
    axis = axis_of(x, axis);
    shape_along(x, indices, axis);
    return end_op(scatter_values(x, checked_along(indices, x, axis), values, axis, adds));
}

kn_value kn_scatter(kn_value x, kn_value indices, kn_value values, int axis) {
    return scatter("scatter", x, indices, values, axis, false);
}

kn_value kn_scatter_add(kn_value x, kn_value indices, kn_value values, int axis) {
    return scatter("scatter_add", x, indices, values, axis, true);
}

kn_value kn_one_hot(kn_value indices, int64_t classes, kn_dtype dtype) {
    if (!BEGIN("one_hot", indices)) return refused(indices);
    if (classes < 1) return refuse(indices, "there must be at least one class, not %" PRId64, classes);
    indices = checked_indices(indices, classes);
    ir_node *each = ir_iota(indices->graph, indices->dtype, IR_DIMS(classes), 0);
    return end_op(kn_cast(apply(IR_EQ, ir_unsqueeze(indices, indices->rank), each), dtype));
}

/* `count` is the run-time length of the elements, or NULL. */
static ir_node *checked_start(ir_node *x, int axis, ir_node *start, int64_t length, ir_node *count) {
    int64_t size = kn_dim(x, axis);
    if (count || ir_length_of(x, axis)) {
        ir_node *room = ir_length_sum(ir_size_of(x, axis), -1, count ? count : ir_length(x->graph, length));
        return checked_below(start, size + 1, ir_steps_below(ir_length_plus(room, 1), 1),
                             "the elements from this position are out of range for the run-time lengths");
    }

    char message[128];
    snprintf(message, sizeof message,
             "%" PRId64 " elements from this position are out of range for an axis of size %" PRId64, length, size);
    return checked_below(start, size - length + 1, NULL, message);
}

/* start, start + 1, ... along one axis of a shape like x's, behind a check that they all lie inside x. */
static ir_node *positions_from(ir_node *x, int axis, ir_node *start, int64_t length, ir_node *count) {
    int64_t size = kn_dim(x, axis);
    if (start->size != 1) return ir_fail(x->graph, "the position must have one element, but is %s", IR_TYPE(start));
    if (length < 0 || length > size)
        return ir_fail(x->graph, "%" PRId64 " elements are out of range for axis %d of %s", length, axis, IR_TYPE(x));
    start = ir_reshape(checked_start(x, axis, start, length, count), IR_NO_DIMS);
    start = ir_cast(start, promote_types(start->dtype, ir_index_type(size)));
    ir_dims shape = ir_dims_with(ir_dims_of(x), axis, length), upright = shape;
    for (int d = 0; d < x->rank; d++) upright.at[d] = d == axis ? length : 1;
    return ir_broadcast(apply(IR_ADD, ir_iota(x->graph, start->dtype, upright, axis), start), shape);
}

kn_value kn_slice_at(kn_value x, int axis, kn_value start, int64_t length) {
    if (!BEGIN("slice_at", x, start)) return refused(x);
    axis = axis_of(x, axis);
    return end_op(ir_gather(x, positions_from(x, axis, start, length, NULL), axis));
}

kn_value kn_update_at(kn_value x, int axis, kn_value start, kn_value values) {
    if (!BEGIN("update_at", x, start, values)) return refused(x);
    axis = axis_of(x, axis);
    if (values->rank != x->rank) return refuse(x, "the ranks differ: %s and %s", IR_TYPE(x), IR_TYPE(values));
    ir_node *positions = positions_from(x, axis, start, kn_dim(values, axis), ir_length_of(values, axis));
    return end_op(scatter_values(x, positions, values, axis, false));
}

/* A stable descending order is the ascending one of the reversed elements, reversed. The slice stands straight on the
 * primitive, where the compiler looks for it. */
ir_node *first_in_order(ir_node *x, int axis, bool descending, int64_t count) {
    int last = x->rank - 1;
    int64_t end = kn_dim(x, axis) - 1;
    require_order(x);
    if (count < 0 || count > end + 1)
        return ir_fail(x->graph, "k = %" PRId64 " is out of range for axis %d of %s", count, axis, IR_TYPE(x));

    x = ir_move_axis(ir_widen(x), axis, last);
    ir_node *length = descending ? ir_length_of(x, last) : NULL;
    if (length) x = ir_filled_up(x, last, ir_scalar(x->graph, x->dtype, scalar_lowest(x->dtype)));

    ir_node *order = ir_unary(IR_ARGSORT, descending ? ir_flip(x, last) : x);
    order = descending && count ? ir_slice(order, last, end, count, -1) : ir_slice(order, last, 0, count, 1);
    if (descending) order = ir_binary(IR_SUB, ir_like(order, (double)end), order);
    if (length) order = ir_with_length(order, last, count > end ? length : ir_with(IR_MIN, length, (double)count));
    return ir_move_axis(order, last, axis);
}

kn_value kn_argsort(kn_value x, int axis, bool descending) {
    if (!BEGIN("argsort", x)) return refused(x);
    axis = axis_of(x, axis);
    return end_op(first_in_order(x, axis, descending, kn_dim(x, axis)));
}

kn_value kn_sort(kn_value x, int axis, bool descending) {
    if (!BEGIN("sort", x)) return refused(x);
    axis = axis_of(x, axis);
    return end_op(ir_gather(x, kn_argsort(x, axis, descending), axis));
}

kn_value kn_topk(kn_value x, int64_t k, int axis, kn_value *indices) {
    if (indices) *indices = refused(x);
    if (!BEGIN("topk", x)) return refused(x);
    axis = axis_of(x, axis);
    ir_node *best = ir_if_at_least(first_in_order(x, axis, true, k), ir_length_of(x, axis), ir_length(x->graph, k));
    if (indices) *indices = best;
    return end_op(ir_gather(x, best, axis));
}
