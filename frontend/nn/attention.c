/* Attention, as a composition that fusion tiles by queries. Its reverse rule keeps each row's peak and total and
 * computes the scores again, so neither direction needs them all in memory.
 *
 * Inside, q is [..., groups, heads in a group, queries, d], and k and v are [..., groups, keys, d]. */
#include "frontend/nn/layer.h"
#include <math.h>

enum { Q, K, V, MASK };

typedef struct attention {
    int operands;
    bool causal;
} attention;

/* Labels for a product whose result has `lead` batch axes and then as many as `own` of: head, query, key, depth. */
enum {
    HEAD = 1,
    QUERY = 2,
    KEY = 4,
    DEPTH = 8,
    OF_Q = HEAD | QUERY | DEPTH,
    OF_KV = KEY | DEPTH,
    OF_SCORES = HEAD | QUERY | KEY
};

static ir_dims labels_of(int lead, int axes, int result) {
    ir_dims labels = {.rank = lead};
    for (int d = 0; d < lead; d++) labels.at[d] = d;
    for (int bit = 1; bit <= DEPTH; bit *= 2) {
        int before = __builtin_popcount((unsigned)((result & bit ? result : ~result) & (bit - 1)));
        if (axes & bit)
            labels.at[labels.rank++] = lead + before + (result & bit ? 0 : __builtin_popcount((unsigned)result));
    }
    return labels;
}

static ir_node *product(ir_node *a, int of_a, ir_node *b, int of_b, int result) {
    int lead = (int)max64(0, a->rank - __builtin_popcount((unsigned)of_a));
    return ir_contract(a, labels_of(lead, of_a, result), b, labels_of(lead, of_b, result),
                       lead + __builtin_popcount((unsigned)result));
}

static ir_node *masked(const attention *a, ir_node *scores, ir_node *mask) {
    ir_dims shape = ir_dims_of(scores);
    ir_node *hidden = ir_like(scores, -INFINITY);
    if (mask) mask = ir_broadcast(mask, shape);
    if (mask) scores = mask->dtype == KN_BOOL ? ir_select(mask, scores, hidden) : ir_binary(IR_ADD, scores, mask);
    if (!a->causal) return scores;
    ir_node *key = ir_iota(scores->graph, KN_I32, shape, shape.rank - 1);
    return ir_select(ir_binary(IR_LE, key, ir_iota(scores->graph, KN_I32, shape, shape.rank - 2)), scores, hidden);
}

static unsigned last_axis(const ir_node *x) { return (1U << x->rank) >> 1; }

/* Gives the result, then each row's peak and total. */
static void forward(const kn_value *in, kn_value *out, void *context) {
    const attention *a = context;
    ir_node *scores = masked(a, product(in[Q], OF_Q, in[K], OF_KV, OF_SCORES), a->operands > MASK ? in[MASK] : NULL);
    ir_node *peak = ir_reduce(IR_MAX, scores, last_axis(scores)), *blind = ir_with(IR_EQ, peak, -INFINITY);
    out[1] = ir_unary(IR_DETACH, ir_select(blind, ir_like(peak, 0), peak));
    ir_node *raised = ir_unary(IR_EXP, apply(IR_SUB, scores, out[1]));
    out[2] = ir_select(blind, ir_like(peak, 1), ir_reduce(IR_ADD, raised, last_axis(raised)));
    out[0] = apply(IR_MUL, product(raised, OF_SCORES, in[V], OF_KV, OF_Q), ir_binary(IR_DIV, ir_like(peak, 1), out[2]));
}

static void reverse(const kn_value *in, kn_value *gradients, void *context) {
    const attention *a = context;
    const kn_value *out = in + a->operands, *cotangent = out + 3;
    ir_node *mask = a->operands > MASK ? in[MASK] : NULL, *q = ir_binary(IR_BARRIER, in[Q], cotangent[0]);
    ir_node *raised =
        ir_unary(IR_EXP, apply(IR_SUB, masked(a, product(q, OF_Q, in[K], OF_KV, OF_SCORES), mask), out[1]));
    ir_node *scaled = apply(IR_MUL, cotangent[0], ir_binary(IR_DIV, ir_like(out[2], 1), out[2]));
    ir_node *shift =
        ir_binary(IR_SUB, ir_reduce(IR_ADD, ir_binary(IR_MUL, scaled, out[0]), last_axis(scaled)), cotangent[2]);
    ir_node *slope = ir_binary(IR_SCALE, raised, apply(IR_SUB, product(scaled, OF_Q, in[V], OF_KV, OF_SCORES), shift));
    gradients[Q] = product(slope, OF_SCORES, in[K], OF_KV, OF_Q);
    gradients[K] = product(slope, OF_SCORES, q, OF_Q, OF_KV);
    gradients[V] = product(raised, OF_SCORES, scaled, OF_Q, OF_KV);
    if (mask && mask->dtype != KN_BOOL) gradients[MASK] = ir_sum_to(slope, ir_dims_of(mask));
}

/* Splits the heads, the third axis from the end; a mask may lack them or have one for all. */
static ir_node *by_groups(ir_node *x, int64_t groups) {
    ir_dims shape = ir_dims_of(x);
    if (x->rank < 3) return x;
    int axis = x->rank - 3;
    if (shape.at[axis] == 1) groups = 1;
    return ir_reshape(x, ir_dims_insert(ir_dims_with(shape, axis, shape.at[axis] / groups), axis, groups));
}

static bool shapes_fit(const ir_node *q, const ir_node *k, const ir_node *v) {
    int rank = q->rank, lead = (int)max64(0, rank - 3);
    return rank >= 2 && k->rank == rank && dims_equal(rank - 1, k->shape, v->rank - 1, v->shape) &&
           dims_equal(lead, q->shape, lead, k->shape) && q->shape[rank - 1] == k->shape[rank - 1] &&
           (rank == 2 || (k->shape[lead] > 0 && q->shape[lead] % k->shape[lead] == 0));
}

kn_value kn_attention(kn_value q, kn_value k, kn_value v, const kn_attention_options *given) {
    if (!BEGIN("attention", q, k, v)) return refused(q);
    kn_attention_options options = KN_ATTENTION_DEFAULTS;
    if (!READ_OPTIONS(options, given)) return refuse(q, OPTIONS_NOT_INITIALISED);
    if (!shapes_fit(q, k, v))
        return refuse(q,
                      "q %s, k %s and v %s are not [..., heads, queries, d], [..., groups, keys, d] and [..., groups, "
                      "keys, dv] with groups dividing heads",
                      IR_TYPE(q), IR_TYPE(k), IR_TYPE(v));
    ir_dims scores = ir_dims_with(ir_dims_of(q), q->rank - 1, kn_dim(k, -2)), both;
    kn_value in[] = {q, k, v, options.mask};
    if (in[MASK] && !(broadcast_dims(scores, ir_dims_of(in[MASK]), &both) &&
                      dims_equal(both.rank, both.at, scores.rank, scores.at)))
        return refuse(q, "the mask %s does not broadcast to the scores %s", IR_TYPE(in[MASK]),
                      dtype_describe(q->dtype, scores.rank, scores.at).text);
    kn_dtype type = unify_tensors(3, in, AS_FLOAT);
    int64_t groups = q->rank > 2 ? kn_dim(k, -3) : 1;
    in[Q] = ir_with(IR_MUL, in[Q], isnan(options.scale) ? 1 / sqrt((double)max64(1, kn_dim(q, -1))) : options.scale);
    in[Q] = q->rank > 2 ? by_groups(in[Q], groups) : ir_unsqueeze(in[Q], 0);
    if (in[MASK]) in[MASK] = by_groups(in[MASK]->dtype == KN_BOOL ? in[MASK] : ir_cast(in[MASK], in[Q]->dtype), groups);
    attention a = {in[MASK] ? 4 : 3, options.causal};
    ir_node *result = call_composite(&(composite){a.operands, 3, forward, reverse, &a}, in);
    return end_as(ir_reshape(result, ir_dims_with(ir_dims_of(q), q->rank - 1, kn_dim(v, -1))), type);
}
