/* What ONNX Runtime's optimiser makes of norms, activations and products. Each is taken apart again. */
#include "frontend/onnx/lengths/lengths.h"
#include <math.h>

static ir_node *plus(ir_node *x, ir_node *term) {
    return term ? ir_binary(IR_ADD, x, spread(ir_cast(term, x->dtype), x)) : x;
}

/* ---- Norms ---- */

enum { UNCENTRED, CENTRED };

/* Along the last axis. The mean and the inverse of the deviation go to `statistics`. */
static ir_node *normalised(onnx_op *o, ir_node *x, ir_node *gain, ir_node **statistics) {
    expect_rank(o, x, 1, KN_MAX_RANK);
    unsigned last = 1U << (x->rank - 1);
    ir_node *mean = mean_of(x, last);
    statistics[0] = o->rule->detail == CENTRED ? mean : ir_with_lengths_of(ir_like(mean, 0), mean);
    if (o->rule->detail == CENTRED) x = kn_sub(x, statistics[0]);

    statistics[1] = kn_rsqrt(ir_with(IR_ADD, mean_of(kn_square(x), last), float_attribute(o, "epsilon", 1e-12)));
    return ir_binary(IR_MUL, kn_mul(x, statistics[1]), spread(ir_cast(gain, x->dtype), x));
}

static ir_node *skip_norm(onnx_op *o) {
    enum { INPUT, SKIP, GAIN, SHIFT };
    bool has_shift = o->rule->detail == CENTRED;
    ir_node *sum = plus(plus(o->in[INPUT], o->in[SKIP]), o->in[SHIFT + has_shift]);
    o->out[3] = ir_cast(sum, o->type);
    return plus(normalised(o, sum, o->in[GAIN], &o->out[1]), has_shift ? o->in[SHIFT] : NULL);
}

static ir_node *embedding_norm(onnx_op *o) {
    enum { TOKENS, SEGMENTS, WORD_TABLE, POSITION_TABLE, SEGMENT_TABLE, GAIN, SHIFT, MASK, POSITIONS };
    ir_node *tokens = o->in[TOKENS], *table = o->in[POSITION_TABLE], *mask = o->in[MASK], *statistics[2];
    expect_rank(o, tokens, 2, 2);
    if (!o->in[SEGMENTS] != !o->in[SEGMENT_TABLE]) invalid(o, "segment_ids and segment_embedding go together");

    ir_node *sum = ir_widen(kn_gather(o->in[WORD_TABLE], tokens, 0));
    ir_node *positions = o->in[POSITIONS];
    if (!positions && ir_length_of(tokens, 1)) positions = counting_to(o, size_along(tokens, 1));
    sum = plus(sum, positions ? kn_gather(table, positions, 0) : kn_narrow(table, 0, 0, tokens->shape[1]));
    if (o->in[SEGMENTS]) sum = plus(sum, kn_gather(o->in[SEGMENT_TABLE], o->in[SEGMENTS], 0));

    kn_dtype type = o->in[WORD_TABLE]->dtype;
    ir_node *counted = mask ? ir_with(IR_EQ, mask, 1) : ir_with_lengths_of(ir_like(tokens, 0), tokens);
    o->out[1] = ir_cast(kn_sum_over(counted, KN_AXES(1), false), KN_I32);
    o->out[2] = ir_cast(sum, type);
    return ir_cast(plus(normalised(o, sum, o->in[GAIN], statistics), o->in[SHIFT]), type);
}

/* ---- Activations ---- */

static ir_node *gelu(onnx_op *o) { return kn_gelu(plus(o->in[0], o->in[1])); }
static ir_node *fast_gelu(onnx_op *o) { return kn_gelu_tanh(plus(o->in[0], o->in[1])); }

static ir_node *quick_gelu(onnx_op *o) {
    return kn_mul(o->in[0], kn_sigmoid(ir_with(IR_MUL, o->in[0], float_attribute(o, "alpha", 1.702))));
}

/* ---- Products ---- */

static ir_node *activated(onnx_op *o, ir_node *x, double alpha, double beta) {
    const char *name = string_attribute(o, "activation", "");
    if (!*name) return x;
    if (same(name, "Clip") && alpha <= beta) return kn_clamp(x, alpha, beta);

    ir_node *y = onnx_activate(name, x, alpha, beta);
    if (!y) unsupported(o, "activation \"%s\"", name);
    return y;
}

static ir_node *conv(onnx_op *o) {
    const onnx_attribute *given = attribute(o, "activation_params", ATTRIBUTE_FLOATS);
    double numbers[] = {NAN, NAN};
    for (int i = 0; given && i < given->floats.count && i < COUNT_OF(numbers); i++) numbers[i] = given->floats.items[i];
    return activated(o, plus(onnx_as_op(o, "Conv", 3, o->in), o->in[3]), numbers[0], numbers[1]);
}

static ir_node *gemm(onnx_op *o) {
    return activated(o, onnx_as_op(o, "Gemm", 3, o->in), float_attribute(o, "activation_alpha", NAN),
                     float_attribute(o, "activation_beta", NAN));
}

/* A factor whose rows are its first axis has its batch axes between them and its columns. */
static ir_node *as_factor(onnx_op *o, ir_node *x, const char *rows_first, const char *transposed) {
    if (x->rank > 2 && flag_attribute(o, rows_first, false)) x = ir_move_axis(x, 0, x->rank - 2);
    return x->rank > 1 && flag_attribute(o, transposed, false) ? kn_transpose(x, -1, -2) : x;
}

static ir_node *matmul(onnx_op *o) {
    ir_node *factors[] = {as_factor(o, o->in[0], "transBatchA", "transA"),
                          as_factor(o, o->in[1], "transBatchB", "transB")};
    ir_node *y = onnx_as_op(o, "MatMul", 2, factors);
    double alpha = float_attribute(o, "alpha", 1);
    return alpha == 1 ? y : ir_with(IR_MUL, y, alpha);
}

const onnx_rule onnx_fused_rules[] = {
    {"com.microsoft.BiasGelu", 0, "XW", ON_FLOATS, gelu, 0, ""},
    {"com.microsoft.EmbedLayerNormalization", 0, "XxWWwWWss", AS_GIVEN, embedding_norm, CENTRED,
     "epsilon mask_index_type?"},
    {"com.microsoft.FastGelu", 0, "Xw", ON_FLOATS, fast_gelu, 0, ""},
    {"com.microsoft.FusedConv", 0, "XWwx", ON_FLOATS, conv, 0, SLIDING " activation activation_params group"},
    {"com.microsoft.FusedGemm", 0, "WWw", ON_FLOATS, gemm, 0,
     "activation activation_alpha activation_beta alpha beta transA transB"},
    {"com.microsoft.FusedMatMul", 0, "WW", ON_FLOATS, matmul, 0, "alpha transA? transB? transBatchA? transBatchB?"},
    {"com.microsoft.Gelu", 0, "X", ON_FLOATS, gelu, 0, ""},
    {"com.microsoft.QuickGelu", 0, "X", ON_FLOATS, quick_gelu, 0, "alpha"},
    {"com.microsoft.SkipLayerNormalization", 0, "XXWww", ON_FLOATS, skip_norm, CENTRED, "epsilon"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 0, "XXWw", ON_FLOATS, skip_norm, UNCENTRED, "epsilon"},
    {0}};
