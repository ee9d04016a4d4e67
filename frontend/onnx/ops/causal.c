/* Exporters spell causal attention as MatMul(Softmax(MatMul(q, k) + mask), v). This builds the library's attention
 * instead, whose reverse rule never stores the scores. */
#include "frontend/onnx/ops/op.h"
#include "passes/graph/passes.h"

/* Equal computations are one node, so building an op again shows whether a node is that op. */
static ir_node *under_softmax(ir_node *weights) {
    static const ir_op path[] = {IR_MUL, IR_EXP, IR_SUB};
    ir_node *x = weights;
    for (int i = 0; i < 3; x = x->operands[0], i++)
        if (x->op != path[i]) return NULL;
    return kn_softmax(x, -1) == weights ? x : NULL;
}

static bool same_batch(const ir_node *a, const ir_node *b) {
    return a->dtype == b->dtype && dims_equal(a->rank - 2, a->shape, b->rank - 2, b->shape);
}

ir_node *onnx_causal_attention(ir_node *weights, ir_node *v) {
    kn_attention_options options = KN_ATTENTION_DEFAULTS;
    int64_t offset = 0;
    scalar factor = {.f = 1};
    ir_node *masked = weights->rank >= 2 && v->rank >= 2 && weights->size && v->size ? under_softmax(weights) : NULL;
    ir_node *scores = masked ? under_causal_mask(masked, &offset) : NULL;
    if (!scores || !same_batch(scores, v) || kn_dim(scores, -1) != kn_dim(v, -2)) return NULL;
    if ((scores->op == IR_MUL || scores->op == IR_DIV) && ir_is_splat(scores->operands[1], &factor)) {
        if (scores->op == IR_DIV) factor.f = 1 / factor.f;
        scores = scores->operands[0];
    }
    if (scores->op != IR_CONTRACT || !(factor.f > 0 && factor.f <= 1)) return NULL;
    ir_node *q = scores->operands[0], *k = scores->operands[1];
    if (!same_batch(q, v) || !same_batch(k, v) || kn_dim(q, -1) != kn_dim(k, -2) || kn_matmul(q, k) != scores)
        return NULL;
    options.causal = true;
    options.scale = factor.f;
    options.position = offset ? ir_scalar(q->graph, KN_I64, (scalar){.i = offset}) : NULL;
    return kn_attention(q, kn_transpose(k, -1, -2), v, &options);
}
