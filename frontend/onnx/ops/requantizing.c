/* ONNX Runtime's ops on 8-bit values. Most stand for a standard op between DequantizeLinear and QuantizeLinear. */
#include "frontend/onnx/ops/quantized.h"

/* An input that its scale and zero point follow. */
static quantized triple_at(onnx_op *o, int first) {
    return (quantized){required(o, first), required(o, first + 1), o->in[first + 2]};
}

static ir_node *value_at(onnx_op *o, int first) {
    quantized x = triple_at(o, first);
    return dequantized(o, x.levels, lone(o, x.scale), x.zero ? lone(o, x.zero) : NULL);
}

/* By the scale at that input, and the zero point after it. */
static ir_node *levels_by(onnx_op *o, ir_node *y, int scale) {
    ir_node *zero = o->in[scale + 1] ? lone(o, o->in[scale + 1]) : NULL;
    return to_levels(o, kn_div(y, lone(o, o->in[scale])), zero, zero ? zero->dtype : o->type);
}

/* ---- Elementwise ops, pools and joins ---- */

static ir_node *binary(onnx_op *o) {
    return levels_by(o, apply((ir_op)o->rule->detail, value_at(o, 0), value_at(o, 3)), 6);
}

/* The standard op has the same name, but for the prefix. */
static ir_node *standard_op(onnx_op *o, ir_node *x) {
    return onnx_as_op(o, o->rule->name + strlen("com.microsoft.QLinear"), 1, &x);
}

static ir_node *unary(onnx_op *o) { return levels_by(o, standard_op(o, value_at(o, 0)), 3); }

static ir_node *pooled(onnx_op *o) {
    o->in[0] = channels_first(o, o->in[0]);
    return channels_as_given(o, unary(o));
}

static ir_node *softmax(onnx_op *o) {
    ir_node *x = value_at(o, 0);
    int axis = axis_in(o, int_attribute(o, "axis", -1), x->rank);
    ir_node *rows = required_int(o, "opset") < 13 ? merge_axes(x, axis, x->rank) : x;
    return levels_by(o, ir_reshape(kn_softmax(rows, axis), ir_dims_of(x)), 3);
}

/* Levels that already have the result's scale and zero point are only moved. */
static ir_node *in_levels_by(onnx_op *o, int first, int scale) {
    quantized x = triple_at(o, first);
    return x.scale == o->in[scale] && x.zero == o->in[scale + 1] ? x.levels : levels_by(o, value_at(o, first), scale);
}

static ir_node *where(onnx_op *o) { return choose(o->in[0], in_levels_by(o, 1, 7), in_levels_by(o, 4, 7)); }

static ir_node *concat(onnx_op *o) {
    if (o->count % 3 != 2) invalid(o, "each part needs its scale and its zero point");
    int count = o->count / 3;
    ir_node **parts = ir_nodes(o->g, count);
    for (int i = 0; i < count; i++) parts[i] = in_levels_by(o, 2 + 3 * i, 0);
    return onnx_as_op(o, "Concat", count, parts);
}

/* ---- Products ---- */

static ir_node *gemm(onnx_op *o) {
    enum { C = 6, Y_SCALE };
    quantized a = triple_at(o, 0), b = triple_at(o, 3);
    expect_rank(o, a.levels, 2, 2);
    expect_rank(o, b.levels, 2, 2);
    if (int_attribute(o, "transA", 0)) a.levels = kn_transpose(a.levels, 0, 1);
    if (int_attribute(o, "transB", 0)) b.levels = kn_transpose(b.levels, 0, 1);
    a.scale = ir_with(IR_MUL, lone(o, a.scale), float_attribute(o, "alpha", 1));

    ir_node *y = scaled_product(o, a, b, o->in[C]);
    return o->in[Y_SCALE] ? levels_by(o, y, Y_SCALE) : y;
}

static ir_node *plus_bias(ir_node *y, ir_node *bias) {
    return bias ? ir_binary(IR_ADD, y, spread(ir_widen(bias), y)) : y;
}

static ir_node *dynamic_matmul(onnx_op *o) {
    return plus_bias(scaled_product(o, quantized_by_range(o, o->in[0]), triple_at(o, 1), NULL), o->in[4]);
}

/* ONNX Runtime multiplies the result by a vector that is given as the first scale, so that is one for each column. */
static ir_node *matmul_to_float(onnx_op *o) {
    quantized a = {o->in[0], o->in[2], o->in[4] ? lone(o, o->in[4]) : NULL}, b = {o->in[1], o->in[3], o->in[5]};
    return ir_cast(plus_bias(scaled_product(o, a, b, NULL), o->in[6]), a.scale->dtype);
}

/* ---- A transformer's fused ops ---- */

static ir_node *attention(onnx_op *o) {
    enum { INPUT, WEIGHT, BIAS, INPUT_SCALE, WEIGHT_SCALE, MASK, INPUT_ZERO, WEIGHT_ZERO, PAST };
    ir_node *x = dequantized(o, o->in[INPUT], o->in[INPUT_SCALE], o->in[INPUT_ZERO]);
    ir_node *weight = dequantized(o, o->in[WEIGHT], o->in[WEIGHT_SCALE], plain_zero(o, o->in[WEIGHT_ZERO]));
    if (o->in[BIAS]->dtype != KN_F32) unsupported(o, "type %s", kn_dtype_name(o->in[BIAS]->dtype));
    return onnx_as_op(o, "com.microsoft.Attention", 5, (ir_node *[]){x, weight, o->in[BIAS], o->in[MASK], o->in[PAST]});
}

/* The rows that are looked up stand in for the table of words, so that only they are decoded. */
static ir_node *embedding_norm(onnx_op *o) {
    enum { TOKENS, WORDS = 2, MASK = 7, TO_SCALE = 6, TO_ZERO = 11 };
    ir_node *tokens = o->in[TOKENS], *inputs[MASK + 1];
    memcpy(inputs, o->in, sizeof inputs);
    inputs[TOKENS] = ir_with_lengths_of(ir_dense_places(tokens, all_axes(tokens), KN_I32), tokens);
    inputs[WORDS] = kn_gather(inputs[WORDS], merge_axes(tokens, 0, tokens->rank), 0);

    for (int i = WORDS; i < MASK; i++)
        if (inputs[i]) inputs[i] = dequantized(o, inputs[i], required(o, i + TO_SCALE), o->in[i + TO_ZERO]);
    return onnx_as_op(o, "com.microsoft.EmbedLayerNormalization", COUNT_OF(inputs), inputs);
}

const onnx_rule onnx_requantizing_rules[] = {
    {"com.microsoft.DynamicQuantizeMatMul", 0, "XWSsw", ON_FLOATS, dynamic_matmul, 0, ""},
    {"com.microsoft.MatMulIntegerToFloat", 0, "XWSSssw", AS_GIVEN, matmul_to_float, 0, ""},
    {"com.microsoft.QAttention", 0, "XWWSSsssx", AS_GIVEN, attention, 0,
     "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 scale unidirectional?"},
    {"com.microsoft.QEmbedLayerNormalization", 0, "XxWWwWWsSSsSSSSsSS", AS_GIVEN, embedding_norm, 0, "epsilon"},
    {"com.microsoft.QGemm", 0, "XSSWSSwss", AS_GIVEN, gemm, 0, "alpha transA transB"},
    {"com.microsoft.QLinearAdd", 0, "XSsXSsSs", AS_GIVEN, binary, IR_ADD, ""},
    {"com.microsoft.QLinearAveragePool", 0, "XSsSs", AS_GIVEN, pooled, 0,
     SLIDING " ceil_mode? count_include_pad? channels_last?"},
    {"com.microsoft.QLinearConcat", 0, "SSXSS***", AS_GIVEN, concat, 0, "axis"},
    {"com.microsoft.QLinearGlobalAveragePool", 0, "XSSSS", AS_GIVEN, pooled, 0, "channels_last?"},
    {"com.microsoft.QLinearLeakyRelu", 0, "XSsSs", AS_GIVEN, unary, 0, "alpha"},
    {"com.microsoft.QLinearMul", 0, "XSsXSsSs", AS_GIVEN, binary, IR_MUL, ""},
    {"com.microsoft.QLinearSigmoid", 0, "XSsSs", AS_GIVEN, unary, 0, ""},
    {"com.microsoft.QLinearSoftmax", 0, "XSsSS", AS_GIVEN, softmax, 0, "axis opset"},
    {"com.microsoft.QLinearWhere", 0, "XXSSXSSSS", AS_GIVEN, where, 0, ""},
    {0}};
