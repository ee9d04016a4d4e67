/* Matrix products. */
#include "frontend/ops/call.h"

/* A batch axis that only one operand really has is a free axis of that one, so nothing is broadcast. */
static ir_node *multiply_matrices(ir_node *a, ir_node *b, ir_dims batch) {
    kn_value sides[2] = {a, b};
    ir_dims labels[2] = {IR_NO_DIMS, IR_NO_DIMS};
    int rank = batch.rank + (a->rank > 1) + (b->rank > 1), inner = rank;
    for (int side = 0; side < 2; side++) {
        ir_node *x = sides[side];
        ir_dims shape = IR_NO_DIMS;
        for (int d = 0; d < x->rank; d++) {
            int label = d + batch.rank - (x->rank - 2);
            bool is_batch = d < x->rank - 2, is_inner = x->rank == 1 || d == x->rank - 1 - side;
            if (is_batch && x->shape[d] != batch.at[label]) continue;
            labels[side].at[labels[side].rank++] = is_batch ? label : is_inner ? inner : side ? rank - 1 : batch.rank;
            shape.at[shape.rank++] = x->shape[d];
        }
        sides[side] = ir_reshape(x, shape);
    }
    return ir_contract(sides[0], labels[0], sides[1], labels[1], rank);
}

static ir_dims batch_of(const ir_node *x) {
    ir_dims batch = ir_dims_of(x);
    batch.rank = (int)max64(0, batch.rank - 2);
    return batch;
}

kn_value kn_matmul(kn_value a, kn_value b) {
    if (!BEGIN("matmul", a, b)) return refused(a);
    ir_dims batch;
    if (a->rank == 0 || b->rank == 0) return refuse(a, "a scalar is not a matrix: %s x %s", IR_TYPE(a), IR_TYPE(b));
    if (kn_dim(a, -1) != kn_dim(b, b->rank > 1 ? -2 : -1))
        return refuse(a, "inner dimensions differ: %s x %s", IR_TYPE(a), IR_TYPE(b));
    if (!broadcast_dims(batch_of(a), batch_of(b), &batch))
        return refuse(a, "batch dimensions differ: %s x %s", IR_TYPE(a), IR_TYPE(b));
    kn_value both[] = {a, b};
    kn_dtype type = unify_tensors(2, both, AS_NUMBER);
    return end_as(multiply_matrices(both[0], both[1], batch), type);
}
