/* Unary and binary arithmetic, comparisons and selection. */
#include "frontend/ops/call.h"

static kn_value unary(const char *name, ir_op op, type_rule rule, kn_value x) {
    if (!BEGIN(name, x)) return refused(x);
    kn_dtype type = unify(1, &x, rule);
    return end_as(ir_unary(op, x), type);
}

static kn_value binary(const char *name, ir_op op, type_rule rule, kn_value a, kn_value b) {
    if (!BEGIN(name, a, b)) return refused(a ? a : b);
    kn_value both[] = {a, b};
    kn_dtype type = unify(2, both, rule);
    return end_as(apply(op, both[0], both[1]), ir_op_compares(op) ? KN_BOOL : type);
}

kn_value kn_neg(kn_value x) { return unary("neg", IR_NEG, AS_NUMBER, x); }
kn_value kn_abs(kn_value x) { return unary("abs", IR_ABS, AS_NUMBER, x); }
kn_value kn_relu(kn_value x) { return unary("relu", IR_RELU, AS_NUMBER, x); }
kn_value kn_sqrt(kn_value x) { return unary("sqrt", IR_SQRT, AS_FLOAT, x); }
kn_value kn_exp(kn_value x) { return unary("exp", IR_EXP, AS_FLOAT, x); }
kn_value kn_log(kn_value x) { return unary("log", IR_LOG, AS_FLOAT, x); }
kn_value kn_sin(kn_value x) { return unary("sin", IR_SIN, AS_FLOAT, x); }
kn_value kn_cos(kn_value x) { return unary("cos", IR_COS, AS_FLOAT, x); }
kn_value kn_tanh(kn_value x) { return unary("tanh", IR_TANH, AS_FLOAT, x); }
kn_value kn_erf(kn_value x) { return unary("erf", IR_ERF, AS_FLOAT, x); }

kn_value kn_square(kn_value x) { return binary("square", IR_MUL, AS_NUMBER, x, x); }
kn_value kn_add(kn_value a, kn_value b) { return binary("add", IR_ADD, AS_NUMBER, a, b); }
kn_value kn_sub(kn_value a, kn_value b) { return binary("sub", IR_SUB, AS_NUMBER, a, b); }
kn_value kn_mul(kn_value a, kn_value b) { return binary("mul", IR_MUL, AS_NUMBER, a, b); }
kn_value kn_div(kn_value a, kn_value b) { return binary("div", IR_DIV, AS_FLOAT, a, b); }
kn_value kn_maximum(kn_value a, kn_value b) { return binary("maximum", IR_MAX, AS_NUMBER, a, b); }
kn_value kn_minimum(kn_value a, kn_value b) { return binary("minimum", IR_MIN, AS_NUMBER, a, b); }
kn_value kn_eq(kn_value a, kn_value b) { return binary("eq", IR_EQ, AS_NUMBER, a, b); }
kn_value kn_lt(kn_value a, kn_value b) { return binary("lt", IR_LT, AS_NUMBER, a, b); }

kn_value kn_rsqrt(kn_value x) {
    if (!BEGIN("rsqrt", x)) return refused(x);
    kn_dtype type = unify(1, &x, AS_FLOAT);
    return end_as(ir_binary(IR_DIV, ir_like(x, 1), ir_unary(IR_SQRT, x)), type);
}

kn_value kn_affine(kn_value x, double a, double b) {
    if (!BEGIN("affine", x)) return refused(x);
    kn_dtype type = unify(1, &x, AS_FLOAT);
    return end_as(ir_with(IR_ADD, ir_with(IR_MUL, x, a), b), type);
}

kn_value kn_cast(kn_value x, kn_dtype dtype) {
    if (!BEGIN("cast", x)) return refused(x);
    if (!dtype_is_valid(dtype)) return refuse(x, "%d is not an element type", (int)dtype);
    return end_as(x->op == IR_WEAK ? x->operands[0] : x, dtype);
}

kn_value kn_where(kn_value condition, kn_value yes, kn_value no) {
    if (!BEGIN("where", condition, yes, no)) return refused(condition);
    kn_value all[] = {ir_cast(condition, KN_BOOL), yes, no};
    unify_tensors(2, all + 1, AS_STORED);
    broadcast_together(3, all);
    return end_op(ir_select(all[0], all[1], all[2]));
}
