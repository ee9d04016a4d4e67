/* Activations, and softmax. */
#include "frontend/nn/layer.h"
#include "ir/graph/counts.h"
#include <math.h>

static ir_node *if_positive(ir_node *x, ir_node *otherwise) {
    return ir_select(ir_binary(IR_LT, ir_like(x, 0), x), x, otherwise);
}

kn_value kn_leaky_relu(kn_value x, double slope) {
    if (!BEGIN("leaky_relu", x)) return refused(x);
    kn_dtype type = unify_reals(1, &x);
    return end_as(if_positive(x, ir_with(IR_MUL, x, slope)), type);
}

kn_value kn_elu(kn_value x, double alpha) {
    if (!BEGIN("elu", x)) return refused(x);
    kn_dtype type = unify_reals(1, &x);
    return end_as(if_positive(x, ir_with(IR_MUL, ir_unary(IR_EXPM1, x), alpha)), type);
}

kn_value kn_gelu(kn_value x) {
    if (!BEGIN("gelu", x)) return refused(x);
    kn_dtype type = unify_reals(1, &x);
    return end_as(kn_mul(x, kn_affine(kn_erf(ir_with(IR_MUL, x, M_SQRT1_2)), 0.5, 0.5)), type);
}

/* (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u. */
kn_value kn_gelu_tanh(kn_value x) {
    if (!BEGIN("gelu_tanh", x)) return refused(x);
    kn_dtype type = unify_reals(1, &x);
    double slope = 2 * sqrt(M_2_PI);
    return end_as(kn_mul(x, kn_sigmoid(kn_mul(x, kn_affine(kn_square(x), 0.044715 * slope, slope)))), type);
}

kn_value kn_silu(kn_value x) {
    if (!BEGIN("silu", x)) return refused(x);
    kn_dtype type = unify_tensors(1, &x, AS_FLOAT);
    return end_as(kn_mul(x, kn_sigmoid(x)), type);
}

ir_node *exp_of_negated_size(ir_node *x, ir_node **negative) {
    *negative = ir_with(IR_LT, complex_part(x, 0), 0);
    return kn_exp(ir_select(*negative, x, kn_neg(x)));
}

kn_value kn_sigmoid(kn_value x) {
    if (!BEGIN("sigmoid", x)) return refused(x);
    kn_dtype type = unify_tensors(1, &x, AS_FLOAT);
    ir_node *negative, *small = exp_of_negated_size(x, &negative);
    return end_as(kn_div(ir_select(negative, small, ir_like(x, 1)), ir_with(IR_ADD, small, 1)), type);
}

/* For x = a + ib, 1 + exp(x) is 1 + s exp(ib) or exp(a) (s + exp(ib)), with s = exp(-|a|). The angle is taken of the
 * whole, so that it is the principal one. */
kn_value kn_softplus(kn_value x) {
    if (!BEGIN("softplus", x)) return refused(x);
    kn_dtype type = unify_tensors(1, &x, AS_FLOAT);
    ir_node *a = complex_part(x, 0), *negative, *s = exp_of_negated_size(a, &negative);
    ir_node *ramp = ir_select(negative, ir_like(a, 0), a);
    if (a == x) return end_as(kn_add(ramp, ir_unary(IR_LOG1P, s)), type);
    ir_node *cosine = kn_cos(complex_part(x, 1)), *sine = kn_sin(complex_part(x, 1));
    ir_node *rest = ir_with(IR_MUL, ir_unary(IR_LOG1P, kn_mul(s, kn_add(s, ir_with(IR_MUL, cosine, 2)))), 0.5);
    ir_node *across = ir_select(negative, ir_with(IR_ADD, kn_mul(s, cosine), 1), kn_add(s, cosine));
    ir_node *angle = ir_binary(IR_ATAN2, ir_select(negative, kn_mul(s, sine), sine), across);
    return end_as(from_parts(kn_add(ramp, rest), angle), type);
}

static ir_node *everett_pairs(ir_node *x, bool rectified) {
    if (rectified) return interleave(ir_like(x, 0), ir_unary(IR_RELU, x));
    return interleave(ir_with(IR_MIN, x, 0), ir_with(IR_MAX, x, 0));
}

static kn_value everett(const char *name, kn_value x, bool rectified) {
    if (!BEGIN(name, x)) return refused(x);
    if (x->rank == 0) return refuse(x, "%s has no last axis to double", IR_TYPE(x));
    kn_dtype type = unify_tensors(1, &x, AS_NUMBER);
    ir_node *y = everett_pairs(complex_part(x, 0), rectified);
    return end_as(dtype_is_complex(type) ? from_parts(y, everett_pairs(complex_part(x, 1), rectified)) : y, type);
}

kn_value kn_everett(kn_value x) { return everett("everett", x, false); }
kn_value kn_everett_relu(kn_value x) { return everett("everett_relu", x, true); }

kn_value kn_softmax(kn_value x, int axis) {
    if (!BEGIN("softmax", x)) return refused(x);
    kn_dtype type = unify_tensors(1, &x, AS_FLOAT);
    unsigned axes = 1U << axis_of(x, axis);
    ir_node *raised = kn_exp(below_peak(x, axes));
    return end_as(kn_mul(raised, kn_div(kn_scalar(x->graph, 1), ir_reduce_as_given(IR_ADD, raised, axes))), type);
}

kn_value kn_log_softmax(kn_value x, int axis) {
    if (!BEGIN("log_softmax", x)) return refused(x);
    kn_dtype type = unify_tensors(1, &x, AS_FLOAT);
    unsigned axes = 1U << axis_of(x, axis);
    x = below_peak(x, axes);
    return end_as(kn_sub(x, kn_log(ir_reduce_as_given(IR_ADD, kn_exp(x), axes))), type);
}
