/* Matrix products and determinants. */
#include "frontend/onnx/lengths/lengths.h"
#include <math.h>

static void meet_factors(onnx_op *o, ir_node **factors) {
    meet_along(o, &factors[0], factors[0]->rank - 1, &factors[1], (int)max64(0, factors[1]->rank - 2));
    meet_broadcasting(o, 2, factors, 2);
}

ir_node *onnx_multiply(onnx_op *o, ir_node *a, ir_node *b) {
    ir_node *factors[] = {a, b};
    meet_factors(o, factors);
    return kn_matmul(factors[0], factors[1]);
}

static ir_node *matmul(onnx_op *o) {
    meet_factors(o, o->in);
    ir_node *attention = onnx_causal_attention(o->in[0], o->in[1]);
    return attention ? attention : kn_matmul(o->in[0], o->in[1]);
}

static ir_node *scaled(onnx_op *o, ir_node *x, const char *name) {
    double factor = float_attribute(o, name, 1);
    if (!dtype_is_float(x->dtype) && factor != trunc(factor)) unsupported(o, "a fractional %s on integers", name);
    return factor == 1 ? x : ir_with(IR_MUL, x, factor);
}

static ir_node *gemm(onnx_op *o) {
    ir_node *a = o->in[0], *b = o->in[1];
    expect_rank(o, a, o->opset < 29 ? 2 : 1, o->opset < 29 ? 2 : KN_MAX_RANK);
    expect_rank(o, b, 2, 2);
    if (int_attribute(o, "transA", 0) && a->rank > 1) a = kn_transpose(a, -1, -2);
    if (int_attribute(o, "transB", 0)) b = kn_transpose(b, 0, 1);
    ir_node *y = scaled(o, onnx_multiply(o, a, b), "alpha");
    if (!o->in[2] || float_attribute(o, "beta", 1) == 0) return y;

    ir_node *terms[] = {y, scaled(o, o->in[2], "beta")};
    meet_broadcasting(o, 2, terms, 0);
    return ir_binary(IR_ADD, terms[0], spread(terms[1], terms[0]));
}

static ir_node *einsum(onnx_op *o) {
    const char *equation = required_attribute(o, "equation", ATTRIBUTE_STRING)->strings.items[0];
    return ir_cast(kn_einsum(equation, o->count, o->in), o->in[0]->dtype);
}

/* Both sides get the tighter of their bounds. */
static ir_node *determinant(onnx_op *o) {
    ir_node *x = o->in[0], *same_x = x;
    int last = x->rank - 1;
    meet_along(o, &x, last, &same_x, last - 1);
    return kn_det(last > 0 ? of_size(o, x, last - 1, size_along(x, last)) : x);
}

const onnx_rule onnx_product_rules[] = {{"Det", 11, "X", ON_FLOATS, determinant, 0, ""},
                                        {"Einsum", 12, "W*", ON_NUMBERS, einsum, 0, "equation"},
                                        {"Gemm", 7, "WWw", ON_NUMBERS, gemm, 0, "alpha beta transA transB"},
                                        {"MatMul", 1, "WW", ON_NUMBERS, matmul, 0, ""},
                                        {0}};
