/* Quantisation to 8 and 16 bits. Integer products are exact, in i32. */
#include "frontend/onnx/ops/op.h"
#include "frontend/ops/quantized/levels.h"

/* A scale or zero point for the whole of x, for each index of an axis, or for each block along it. */
static ir_node *granular(onnx_op *o, ir_node *given, const ir_node *x) {
    int64_t block = modest(o, int_attribute(o, "block_size", 0));
    if (block < 0) unsupported(o, "block_size %" PRId64, block);
    if (given->size == 1) return spread(lone(o, given), x);
    int axis = axis_in(o, int_attribute(o, "axis", 1), x->rank);
    if (block == 0) return spread(along(given, axis, x->rank), x);
    expect_rank(o, given, x->rank, x->rank);
    if (given->shape[axis] != ceil_div(x->shape[axis], block))
        invalid(o, "%s does not have one value for each block of %" PRId64 " in %s", IR_TYPE(given), block, IR_TYPE(x));
    return spread(ir_slice(repeat_each(given, axis, block), axis, 0, x->shape[axis], 1), x);
}

static ir_node *to_levels(onnx_op *o, ir_node *steps, ir_node *zero, kn_dtype type) {
    if (!dtype_is_integer(type)) unsupported(o, "quantising to %s", kn_dtype_name(type));
    return levels_of_steps(steps, zero ? spread(zero, steps) : NULL, type);
}

static ir_node *from_zero(onnx_op *o, ir_node *x, ir_node *zero) {
    if (!dtype_is_integer(x->dtype)) invalid(o, "%s is not quantised", IR_TYPE(x));
    return steps_of_levels(x, zero ? spread(zero, x) : NULL);
}

static ir_node *quantize(onnx_op *o) {
    ir_node *x = o->in[0], *zero = o->in[2];
    kn_dtype precision = type_attribute(o, "precision", dtype_is_float(o->in[1]->dtype) ? o->in[1]->dtype : KN_F64);
    ir_node *steps = kn_div(ir_cast(x, precision), granular(o, ir_cast(o->in[1], precision), x));
    return to_levels(o, steps, zero ? granular(o, zero, x) : NULL,
                     type_attribute(o, "output_dtype", zero ? zero->dtype : KN_U8));
}

static ir_node *dequantize(onnx_op *o) {
    ir_node *x = o->in[0], *scale = granular(o, ir_widen(o->in[1]), x);
    ir_node *steps = from_zero(o, x, o->in[2] ? granular(o, o->in[2], x) : NULL);
    steps = straight_through(x, steps, scale->dtype);
    return ir_cast(ir_binary(IR_MUL, steps, scale), type_attribute(o, "output_dtype", o->in[1]->dtype));
}

/* The range is only observed, so no derivative passes through it. */
static ir_node *quantize_dynamically(onnx_op *o) {
    ir_node *x = ir_unary(IR_DETACH, o->in[0]);
    ir_node *low = ir_with(IR_MIN, lone(o, ir_reduce(IR_MIN, x, all_axes(x))), 0);
    ir_node *span = kn_sub(ir_with(IR_MAX, lone(o, ir_reduce(IR_MAX, x, all_axes(x))), 0), low);
    ir_node *scale = o->out[1] = ir_select(ir_with(IR_EQ, span, 0), ir_like(span, 1), ir_with(IR_DIV, span, UINT8_MAX));
    o->out[2] = to_levels(o, kn_div(kn_neg(low), scale), NULL, KN_U8);
    return to_levels(o, kn_div(o->in[0], scale), o->out[2], KN_U8);
}

/* A vector for the left operand has a value for each row. */
static ir_node *per_row(ir_node *x) { return x && x->rank == 1 && x->size > 1 ? ir_unsqueeze(x, 1) : x; }
static ir_node *single(onnx_op *o, ir_node *x) { return x && x->size == 1 ? lone(o, x) : x; }

static ir_node *integer_matmul(onnx_op *o, ir_node *a, ir_node *a_zero, ir_node *b, ir_node *b_zero) {
    return kn_matmul(from_zero(o, a, per_row(single(o, a_zero))), from_zero(o, b, single(o, b_zero)));
}

static ir_node *integer_conv(onnx_op *o, ir_node *x, ir_node *x_zero, ir_node *weight, ir_node *weight_zero) {
    return onnx_convolve(o, from_zero(o, x, x_zero ? lone(o, x_zero) : NULL),
                         from_zero(o, weight, weight_zero ? along(weight_zero, 0, weight->rank) : NULL));
}

static ir_node *matmul_integer(onnx_op *o) { return integer_matmul(o, o->in[0], o->in[2], o->in[1], o->in[3]); }
static ir_node *conv_integer(onnx_op *o) { return integer_conv(o, o->in[0], o->in[2], o->in[1], o->in[3]); }

enum { A, A_SCALE, A_ZERO, B, B_SCALE, B_ZERO, Y_SCALE, Y_ZERO, BIAS };

static ir_node *requantize(onnx_op *o, ir_node *sums, ir_node *a_scale, ir_node *b_scale) {
    ir_node *factor =
        kn_div(kn_mul(ir_widen(a_scale), ir_widen(b_scale)), ir_widen(per_row(single(o, o->in[Y_SCALE]))));
    ir_node *steps = ir_cast(sums, KN_F32);
    return to_levels(o, kn_mul(steps, spread(factor, steps)), spread(per_row(single(o, o->in[Y_ZERO])), steps),
                     o->in[Y_ZERO]->dtype);
}

static ir_node *quantized_matmul(onnx_op *o) {
    ir_node *sums = integer_matmul(o, o->in[A], o->in[A_ZERO], o->in[B], o->in[B_ZERO]);
    return requantize(o, sums, per_row(single(o, o->in[A_SCALE])), single(o, o->in[B_SCALE]));
}

static ir_node *quantized_conv(onnx_op *o) {
    ir_node *sums = integer_conv(o, o->in[A], o->in[A_ZERO], o->in[B], o->in[B_ZERO]);
    if (o->in[BIAS]) sums = ir_binary(IR_ADD, sums, spread(along(o->in[BIAS], 1, sums->rank), sums));
    lone(o, o->in[Y_SCALE]);
    return requantize(o, sums, lone(o, o->in[A_SCALE]), along(o->in[B_SCALE], 1, sums->rank));
}

const onnx_rule onnx_quantized_rules[] = {
    {"ConvInteger", 10, "XWss", AS_GIVEN, conv_integer, 0, SLIDING " group"},
    {"DequantizeLinear", 10, "XSs", AS_GIVEN, dequantize, 0, "axis block_size output_dtype:"},
    {"DynamicQuantizeLinear", 11, "X", ON_FLOATS, quantize_dynamically, 0, ""},
    {"MatMulInteger", 10, "XWss", AS_GIVEN, matmul_integer, 0, ""},
    {"QLinearConv", 10, "XSSWSSSSw", AS_GIVEN, quantized_conv, 0, SLIDING " group"},
    {"QLinearMatMul", 10, "XSSWSSSS", AS_GIVEN, quantized_matmul, 0, ""},
    {"QuantizeLinear", 10, "XSs", AS_GIVEN, quantize, 0, "axis block_size output_dtype: precision: saturate?"},
    {0}};
