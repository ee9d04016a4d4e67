/* Matrix products. */
#include "frontend/ops/algebra/products.h"
#include "frontend/ops/elementwise/complex.h"

ir_node *contract_values(ir_node *a, ir_dims a_labels, ir_node *b, ir_dims b_labels, int rank) {
    if (dtype_is_complex(b->dtype)) {
        ir_node *by_re = contract_values(a, a_labels, real_part(b), b_labels, rank);
        ir_node *by_im = contract_values(a, a_labels, imaginary_part(b), b_labels, rank);
        if (!dtype_is_complex(a->dtype)) return from_parts(by_re, by_im);
        return from_parts(ir_binary(IR_SUB, real_part(by_re), imaginary_part(by_im)),
                          ir_binary(IR_ADD, imaginary_part(by_re), real_part(by_im)));
    }
    if (!dtype_is_complex(a->dtype)) return ir_contract(a, a_labels, b, b_labels, rank);
    ir_node *re = ir_contract(real_part(a), a_labels, b, b_labels, rank);
    return from_parts(re, ir_contract(imaginary_part(a), a_labels, b, b_labels, rank));
}

kn_dtype unify_factors(int count, const kn_value *given, kn_value *factors) {
    for (int i = 0; i < count; i++) factors[i] = given[i];
    kn_dtype type = unify_tensors(count, factors, AS_NUMBER);
    for (int i = 0; i < count; i++) {
        if (type == KN_BOOL) factors[i] = ir_cast(factors[i], KN_F32); /* a count of terms must not wrap to 0 */
        if (!dtype_is_complex(given[i]->dtype)) factors[i] = kn_real(factors[i]);
    }
    return type;
}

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
    return contract_values(sides[0], labels[0], sides[1], labels[1], rank);
}

ir_dims batch_of(const ir_node *x) {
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
    kn_value both[2];
    kn_dtype type = unify_factors(2, (kn_value[]){a, b}, both);
    return end_as(multiply_matrices(both[0], both[1], batch), type);
}

kn_value kn_outer(kn_value a, kn_value b) {
    if (!BEGIN("outer", a, b)) return refused(a ? a : b);
    if (a->rank != 1 || b->rank != 1) return refuse(a, "two vectors are needed, not %s and %s", IR_TYPE(a), IR_TYPE(b));
    return end_op(kn_mul(ir_unsqueeze(a, 1), b));
}

kn_value kn_gram(kn_value x) {
    if (!BEGIN("gram", x)) return refused(x);
    require_matrix(x);
    return end_op(kn_matmul(x, kn_transpose(x, -1, -2)));
}
