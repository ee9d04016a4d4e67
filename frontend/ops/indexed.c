/* Ops that take indices at run time. */
#include "frontend/ops/call.h"

kn_value kn_gather(kn_value x, kn_value indices, int axis) {
    if (!BEGIN("gather", x, indices)) return refused(x);
    axis = axis_of(x, axis);
    ir_dims flat = ir_dims_with(ir_dims_of(x), axis, indices->size), upright = flat;
    ir_dims shape = ir_dims_remove(flat, axis);
    for (int d = 0; d < x->rank; d++) upright.at[d] = d == axis ? indices->size : 1;
    for (int d = 0; d < indices->rank; d++) shape = ir_dims_insert(shape, axis + d, indices->shape[d]);
    indices = ir_broadcast(ir_reshape(checked_indices(indices, kn_dim(x, axis)), upright), flat);
    return end_op(ir_reshape(ir_gather(x, indices, axis), shape));
}
