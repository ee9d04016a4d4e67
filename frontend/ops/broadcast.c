/* Broadcasting, and the checks on the axes that a user names. */
#include "frontend/ops/call.h"
#include <inttypes.h>

bool broadcast_dims(ir_dims a, ir_dims b, ir_dims *both) {
    ir_dims result = a.rank > b.rank ? a : b;
    for (int back = 1; back <= a.rank && back <= b.rank; back++) {
        int64_t x = a.at[a.rank - back], y = b.at[b.rank - back];
        if (x != y && x != 1 && y != 1) return false;
        result.at[result.rank - back] = x == 1 ? y : x;
    }
    *both = result;
    return true;
}

ir_dims common_shape(int count, const kn_value *values) {
    ir_dims shape = IR_NO_DIMS;
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < i; j++)
            if (!broadcast_dims(ir_dims_of(values[j]), ir_dims_of(values[i]), &(ir_dims){0}))
                ir_fail(values[i]->graph, "shapes do not broadcast: %s and %s", IR_TYPE(values[j]), IR_TYPE(values[i]));
        broadcast_dims(shape, ir_dims_of(values[i]), &shape);
    }
    return shape;
}

void broadcast_together(int count, kn_value *values) {
    ir_dims shape = common_shape(count, values);
    for (int i = 0; i < count; i++) values[i] = ir_broadcast(values[i], shape);
}

ir_node *apply(ir_op op, ir_node *a, ir_node *b) {
    kn_value both[] = {a, b};
    broadcast_together(2, both);
    return ir_binary(op, both[0], both[1]);
}

int axis_of(ir_node *x, int64_t axis) {
    if (axis >= -x->rank && axis < x->rank) return (int)(axis < 0 ? axis + x->rank : axis);
    ir_fail(x->graph, "axis %" PRId64 " is out of range for %s", axis, IR_TYPE(x));
    return 0;
}

unsigned axes_of(ir_node *x, kn_shape axes) {
    unsigned mask = 0;
    if (axes.rank < 0 || axes.rank > KN_MAX_RANK) ir_fail(x->graph, "a list of %d axes is out of range", axes.rank);
    for (int i = 0; i < axes.rank && !ir_failed(x->graph); i++) {
        int axis = axis_of(x, axes.dims[i]);
        if (mask >> axis & 1) ir_fail(x->graph, "axis %d of %s is listed twice", axis, IR_TYPE(x));
        mask |= 1U << axis;
    }
    return mask;
}

void require_matrix(ir_node *x) {
    if (x->rank < 2) ir_fail(x->graph, "%s is not a matrix or a batch of them", IR_TYPE(x));
}
