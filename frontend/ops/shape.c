/* Views, and joining values. */
#include "frontend/ops/call.h"
#include <inttypes.h>

kn_value kn_reshape(kn_value x, kn_shape shape) {
    if (!BEGIN("reshape", x)) return refused(x);
    ir_dims dims = ir_dims_from(shape);
    for (int d = 0; d < dims.rank && dims.rank <= KN_MAX_RANK; d++) {
        if (dims.at[d] != -1) continue;
        int64_t others = dims_size(dims.rank, ir_dims_with(dims, d, 1).at);
        if (others <= 0 || x->size % others)
            return refuse(x, "no size for the -1 gives %s the element count of %s",
                          dtype_describe(x->dtype, dims.rank, dims.at).text, IR_TYPE(x));
        dims.at[d] = x->size / others;
    }
    return end_op(ir_reshape(settled(x), dims));
}

kn_value kn_transpose(kn_value x, int first, int second) {
    if (!BEGIN("transpose", x)) return refused(x);
    ir_dims order = {.rank = x->rank};
    for (int d = 0; d < x->rank; d++) order.at[d] = d;
    first = axis_of(x, first);
    second = axis_of(x, second);
    return end_op(ir_permute(x, ir_dims_with(ir_dims_with(order, first, second), second, first)));
}

kn_value kn_permute(kn_value x, kn_shape order) {
    if (!BEGIN("permute", x)) return refused(x);
    if (axes_of(x, order) != all_axes(x)) return refuse(x, "the order must list every axis of %s once", IR_TYPE(x));
    ir_dims axes = ir_dims_from(order);
    for (int d = 0; d < x->rank; d++) axes.at[d] = axis_of(x, axes.at[d]);
    return end_op(ir_permute(x, axes));
}

kn_value kn_broadcast_to(kn_value x, kn_shape shape) {
    if (!BEGIN("broadcast_to", x)) return refused(x);
    return end_op(ir_broadcast(settled(x), ir_dims_from(shape)));
}

kn_value kn_narrow(kn_value x, int axis, int64_t start, int64_t length) {
    if (!BEGIN("narrow", x)) return refused(x);
    axis = axis_of(x, axis);
    int64_t size = kn_dim(x, axis), first = start < 0 ? start + size : start;
    if (first < 0 || length < 0 || length > size - first)
        return refuse(x, "%" PRId64 " elements from %" PRId64 " are out of range for axis %d of %s", length, start,
                      axis, IR_TYPE(x));
    return end_op(ir_slice(x, axis, first, length, 1));
}

kn_value kn_concat(int count, const kn_value *parts, int axis) {
    if (!begin_op("concat", count, parts)) return count > 0 && parts ? refused(parts[0]) : NULL;
    kn_value *unified = new_values(parts[0]->graph, count);
    if (!unified) return end_op(parts[0]);
    for (int i = 0; i < count; i++) unified[i] = parts[i];
    unify_tensors(count, unified, AS_STORED);
    return end_op(ir_concat(count, unified, axis_of(parts[0], axis)));
}
