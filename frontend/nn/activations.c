#include "frontend/nn/layer.h"
#include <math.h>

kn_value kn_gelu(kn_value x) {
    if (!BEGIN("gelu", x)) return refused(x);
    kn_dtype type = unify(1, &x, AS_FLOAT);
    return end_as(kn_mul(x, kn_affine(kn_erf(ir_with(IR_MUL, x, M_SQRT1_2)), 0.5, 0.5)), type);
}

/* From exp(-|x|), which cannot overflow. The sign is chosen by a select, so the derivative at 0 is right too. */
kn_value kn_sigmoid(kn_value x) {
    if (!BEGIN("sigmoid", x)) return refused(x);
    kn_dtype type = unify(1, &x, AS_FLOAT);
    ir_node *negative = ir_with(IR_LT, x, 0), *small = kn_exp(ir_select(negative, x, kn_neg(x)));
    return end_as(kn_div(ir_select(negative, small, ir_like(x, 1)), ir_with(IR_ADD, small, 1)), type);
}

ir_node *below_peak(ir_node *x, unsigned axes) {
    return apply(IR_SUB, x, ir_unary(IR_DETACH, ir_reduce(IR_MAX, x, axes)));
}

kn_value kn_softmax(kn_value x, int axis) {
    if (!BEGIN("softmax", x)) return refused(x);
    kn_dtype type = unify_tensors(1, &x, AS_FLOAT);
    unsigned axes = 1U << axis_of(x, axis);
    ir_node *raised = kn_exp(below_peak(x, axes));
    return end_as(kn_mul(raised, kn_div(kn_scalar(x->graph, 1), ir_reduce(IR_ADD, raised, axes))), type);
}

kn_value kn_log_softmax(kn_value x, int axis) {
    if (!BEGIN("log_softmax", x)) return refused(x);
    kn_dtype type = unify_tensors(1, &x, AS_FLOAT);
    unsigned axes = 1U << axis_of(x, axis);
    x = below_peak(x, axes);
    return end_as(kn_sub(x, kn_log(ir_reduce(IR_ADD, kn_exp(x), axes))), type);
}
