/* Activations, softmax and its relatives, and dropout. */
#include "frontend/onnx/lengths/lengths.h"
#include "runtime/host/locale.h"
#include <math.h>

static double given_or(double value, float fallback) { return isnan(value) ? fallback : value; }

ir_node *onnx_activate(const char *name, ir_node *x, double alpha, double beta) {
    if (same_but_for_case(name, "Relu")) return kn_relu(x);
    if (same_but_for_case(name, "Tanh")) return kn_tanh(x);
    if (same_but_for_case(name, "Sigmoid")) return kn_sigmoid(x);
    if (same_but_for_case(name, "Softplus")) return kn_softplus(x);
    if (same_but_for_case(name, "Softsign")) return kn_div(x, ir_with(IR_ADD, kn_abs(x), 1));
    if (same_but_for_case(name, "Elu")) return kn_elu(x, given_or(alpha, 1));
    if (same_but_for_case(name, "LeakyRelu")) return kn_leaky_relu(x, given_or(alpha, 0.01F));
    if (same_but_for_case(name, "HardSigmoid"))
        return kn_clamp(kn_affine(x, given_or(alpha, 0.2F), given_or(beta, 0.5F)), 0, 1);
    if (same_but_for_case(name, "ThresholdedRelu"))
        return ir_select(ir_binary(IR_LT, ir_like(x, given_or(alpha, 1)), x), x, ir_like(x, 0));
    if (isnan(alpha) || isnan(beta)) return NULL; /* the last two have no defaults */
    if (same_but_for_case(name, "Affine")) return kn_affine(x, alpha, beta);
    return !same_but_for_case(name, "ScaledTanh") ? NULL : ir_with(IR_MUL, kn_tanh(ir_with(IR_MUL, x, beta)), alpha);
}

static ir_node *by_name(onnx_op *o) {
    return onnx_activate(o->rule->name, o->in[0], float_attribute(o, "alpha", NAN), float_attribute(o, "beta", NAN));
}

static ir_node *selu(onnx_op *o) {
    return ir_with(IR_MUL, kn_elu(o->in[0], float_attribute(o, "alpha", 1.67326319217681884765625)),
                   float_attribute(o, "gamma", 1.05070102214813232421875));
}

static ir_node *celu(onnx_op *o) {
    double alpha = float_attribute(o, "alpha", 1);
    ir_node *x = o->in[0];
    return ir_select(ir_with(IR_LT, x, 0), ir_with(IR_MUL, kn_expm1(ir_with(IR_DIV, x, alpha)), alpha), x);
}

static ir_node *prelu(onnx_op *o) {
    ir_node *x = o->in[0];
    return ir_select(ir_with(IR_LE, x, 0), ir_binary(IR_MUL, x, spread(o->in[1], x)), x);
}

static ir_node *gated(onnx_op *o, ir_node *gate) { return o->in[1] ? ir_binary(IR_MUL, gate, o->in[1]) : gate; }

static ir_node *gelu(onnx_op *o) {
    return gated(o, (same(string_attribute(o, "approximate", "none"), "tanh") ? kn_gelu_tanh : kn_gelu)(o->in[0]));
}

static ir_node *swish(onnx_op *o) {
    return gated(o, kn_mul(o->in[0], kn_sigmoid(ir_with(IR_MUL, o->in[0], float_attribute(o, "alpha", 1)))));
}

static ir_node *hard_swish(onnx_op *o) { return kn_mul(o->in[0], onnx_activate("HardSigmoid", o->in[0], 1. / 6, 0.5)); }
static ir_node *mish(onnx_op *o) { return kn_mul(o->in[0], kn_tanh(kn_softplus(o->in[0]))); }

static ir_node *shrink(onnx_op *o) {
    double bias = float_attribute(o, "bias", 0), limit = float_attribute(o, "lambd", 0.5);
    ir_node *x = dtype_is_float(o->type) ? o->in[0] : ir_cast(o->in[0], KN_F64);
    ir_node *upper = ir_select(ir_binary(IR_LT, ir_like(x, limit), x), ir_with(IR_SUB, x, bias), ir_like(x, 0));
    return ir_cast(ir_select(ir_with(IR_LT, x, -limit), ir_with(IR_ADD, x, bias), upper), o->type);
}

static kn_value hardmax(kn_value x, int axis) {
    ir_node *places = ir_with_lengths_of(ir_iota(x->graph, KN_I64, ir_dims_of(x), axis), x);
    return ir_cast(apply(IR_EQ, kn_argmax_over(x, KN_AXES(axis), true), places), x->dtype);
}

/* Before opset 13, these work over all the axes from `axis` on. */
static ir_node *normalized(onnx_op *o) {
    static kn_value (*const functions[])(kn_value, int) = {kn_softmax, kn_log_softmax, hardmax};
    ir_node *x = o->in[0];
    int axis = axis_in(o, int_attribute(o, "axis", o->opset < 13 ? 1 : -1), x->rank);
    if (x->size == 0) return x;
    return ir_reshape(functions[o->rule->detail](o->opset < 13 ? merge_axes(x, axis, x->rank) : x, axis),
                      ir_dims_of(x));
}

static ir_node *dropout(onnx_op *o) {
    bool training = o->in[2] && integer_of(o, o->in[2]);
    double ratio = !training ? 0 : o->in[1] ? real_of(o, o->in[1]) : 0.5;
    if (!(ratio >= 0 && ratio < 1)) invalid(o, "the ratio must be in [0, 1), not %g", ratio);
    if (ratio == 0) {
        o->out[1] = ir_full(o->g, o->opset < 10 ? o->type : KN_BOOL, ir_dims_of(o->in[0]), 1);
        o->out[1] = ir_with_lengths_of(o->out[1], o->in[0]);
        return o->in[0];
    }

    ir_node *x = ir_widen(o->in[0]);
    o->out[1] = ir_with_lengths_of(kn_bernoulli(kn_scalar(o->g, 1 - ratio), KN_BOOL, kn_shape_of(x)), x);
    return ir_cast(ir_select(o->out[1], ir_with(IR_MUL, x, 1 / (1 - ratio)), ir_like(x, 0)), o->type);
}

const onnx_rule onnx_activation_rules[] = {{"Celu", 12, "X", ON_FLOATS, celu, 0, "alpha"},
                                           {"Dropout", 7, "Xss", AS_GIVEN, dropout, 0, "ratio seed"},
                                           {"Elu", 6, "X", ON_FLOATS, by_name, 0, "alpha"},
                                           {"GeGLU", 29, "XX", ON_FLOATS, gelu, 0, "approximate=none|tanh"},
                                           {"Gelu", 20, "X", ON_FLOATS, gelu, 0, "approximate=none|tanh"},
                                           {"HardSigmoid", 6, "X", ON_FLOATS, by_name, 0, "alpha beta"},
                                           {"HardSwish", 14, "X", ON_FLOATS, hard_swish, 0, ""},
                                           {"Hardmax", 1, "X", ON_FLOATS, normalized, 2, "axis"},
                                           {"LeakyRelu", 6, "X", ON_FLOATS, by_name, 0, "alpha"},
                                           {"LogSoftmax", 1, "X", ON_FLOATS, normalized, 1, "axis"},
                                           {"Mish", 18, "X", ON_FLOATS, mish, 0, ""},
                                           {"PRelu", 7, "XW", ON_NUMBERS, prelu, 0, ""},
                                           {"Selu", 6, "X", ON_FLOATS, selu, 0, "alpha gamma"},
                                           {"Shrink", 9, "X", ON_NUMBERS, shrink, 0, "bias lambd"},
                                           {"Sigmoid", 6, "X", ON_FLOATS, by_name, 0, ""},
                                           {"Softmax", 1, "X", ON_FLOATS, normalized, 0, "axis"},
                                           {"Softplus", 1, "X", ON_FLOATS, by_name, 0, ""},
                                           {"Softsign", 1, "X", ON_FLOATS, by_name, 0, ""},
                                           {"SwiGLU", 28, "XX", ON_FLOATS, swish, 0, "alpha"},
                                           {"Swish", 24, "X", ON_FLOATS, swish, 0, "alpha"},
                                           {"Tanh", 6, "X", ON_FLOATS, by_name, 0, ""},
                                           {"ThresholdedRelu", 10, "X", ON_FLOATS, by_name, 0, "alpha"},
                                           {0}};
