/* Attention, as a composition that fusion tiles by queries. Its reverse rule keeps each row's peak and total and
 * computes the scores again, so neither direction needs them all in memory.
 *
 * Inside, q is [..., groups, heads in a group, queries, d], and k and v are [..., groups, keys, d]. */
#include "frontend/nn/layer.h"
#include "passes/graph/passes.h"
#include <math.h>

enum { Q, K, V, MASK };

typedef struct attention {
    int operands; /* q, k, v, then the mask and the position if there are any */
    bool has_mask, has_position, causal;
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

/* An integer scalar as the type of the positions. Beyond the scores' own sizes all offsets mask alike, and within
 * them adding it cannot wrap. */
static ir_node *bounded_offset(ir_node *offset, int64_t queries, int64_t keys) {
    if (offset->rank || !dtype_is_integer(offset->dtype))
        return ir_fail(offset->graph, "the position must be an integer scalar, not %s", IR_TYPE(offset));
    if (offset->dtype == KN_U64) offset = ir_with(IR_MIN, offset, (double)keys);
    offset = ir_with(IR_MAX, ir_with(IR_MIN, kn_cast(offset, KN_I64), (double)keys), (double)-queries);
    return ir_cast(offset, ir_index_type(queries + keys));
}

kn_value kn_causal_mask(kn_value x, kn_value offset) {
    if (!BEGIN("causal_mask", x, OPTIONAL(offset, x))) return refused(x);
    if (x->rank < 2) return refuse(x, "%s is not [..., queries, keys]", IR_TYPE(x));
    kn_dtype type = unify_reals(1, &x);
    return end_as(hide_future(x, offset ? bounded_offset(offset, kn_dim(x, -2), kn_dim(x, -1)) : NULL), type);
}

static ir_node *masked_scores(const attention *a, ir_node *q, const kn_value *in) {
    ir_node *scores = product(q, OF_Q, in[K], OF_KV, OF_SCORES);
    if (a->has_mask) {
        ir_node *mask = ir_broadcast(in[MASK], ir_dims_of(scores));
        scores = mask->dtype == KN_BOOL ? ir_select(mask, scores, ir_like(scores, -INFINITY))
                                        : ir_binary(IR_ADD, scores, mask);
    }
    return a->causal ? hide_future(scores, a->has_position ? in[a->operands - 1] : NULL) : scores;
}

static unsigned last_axis(const ir_node *x) { return (1U << x->rank) >> 1; }

/* Gives the result, then each row's peak and total. */
static void forward(const kn_value *in, kn_value *out, void *context) {
    const attention *a = context;
    ir_node *scores = masked_scores(a, in[Q], in);
    ir_node *peak = ir_reduce(IR_MAX, scores, last_axis(scores)), *blind = ir_with(IR_EQ, peak, -INFINITY);
    out[1] = ir_unary(IR_DETACH, ir_select(blind, ir_like(peak, 0), peak));
    ir_node *raised = ir_unary(IR_EXP, apply(IR_SUB, scores, out[1]));
    out[2] = ir_select(blind, ir_like(peak, 1), ir_reduce(IR_ADD, raised, last_axis(raised)));
    out[0] = apply(IR_MUL, product(raised, OF_SCORES, in[V], OF_KV, OF_Q), ir_binary(IR_DIV, ir_like(peak, 1), out[2]));
}

static void reverse(const kn_value *in, kn_value *gradients, void *context) {
    const attention *a = context;
    const kn_value *out = in + a->operands, *cotangent = out + 3;
    ir_node *mask = a->has_mask ? in[MASK] : NULL, *q = ir_binary(IR_BARRIER, in[Q], cotangent[0]);
    ir_node *raised = ir_unary(IR_EXP, apply(IR_SUB, masked_scores(a, q, in), out[1]));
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
    return x->rank < 3 ? x : split_groups(x, x->rank - 3, kn_dim(x, -3) == 1 ? 1 : groups);
}

static bool shapes_fit(const ir_node *q, const ir_node *k, const ir_node *v) {
    int rank = q->rank, lead = (int)max64(0, rank - 3);
    return rank >= 2 && k->rank == rank && dims_equal(rank - 1, k->shape, v->rank - 1, v->shape) &&
           dims_equal(lead, q->shape, lead, k->shape) && q->shape[rank - 1] == k->shape[rank - 1] &&
           (rank == 2 || (k->shape[lead] > 0 && q->shape[lead] % k->shape[lead] == 0));
}

static void check_mask(const ir_node *mask, const ir_node *q, int64_t keys) {
    ir_dims scores = ir_dims_with(ir_dims_of(q), q->rank - 1, keys), both;
    if (mask->graph != q->graph) ir_fail(q->graph, "the mask belongs to another graph");
    if (mask->dtype != KN_BOOL && !dtype_is_float(mask->dtype))
        ir_fail(q->graph, "the mask %s is neither bool nor floating", IR_TYPE(mask));
    if (!broadcast_dims(scores, ir_dims_of(mask), &both) || !dims_equal(both.rank, both.at, scores.rank, scores.at))
        ir_fail(q->graph, "the mask %s does not broadcast to the scores %s", IR_TYPE(mask),
                dtype_describe(q->dtype, scores.rank, scores.at).text);
}

static ir_node *scaled_queries(ir_node *q, double scale) {
    ir_node *depth = ir_length_of(q, q->rank - 1);
    if (scale != 0 || !depth) return ir_with(IR_MUL, q, scale == 0 ? 1 / sqrt((double)max64(1, kn_dim(q, -1))) : scale);
    return kn_mul(q, kn_rsqrt(ir_cast(ir_with(IR_MAX, depth, 1), q->dtype)));
}

/* The size of a group comes from the bounds, so heads and groups both have a length or neither has. */
static void check_groups(ir_node *q, ir_node *k) {
    int axis = q->rank - 3;
    if (axis < 0 || k->shape[axis] == 1 || k->shape[axis] == q->shape[axis]) return;
    if (!ir_length_of(k, axis)) ir_require_fixed(q, axis);
    if (!ir_length_of(q, axis)) ir_require_fixed(k, axis);
}

kn_value kn_attention(kn_value q, kn_value k, kn_value v, const kn_attention_options *given) {
    if (!BEGIN("attention", q, k, v)) return refused(q);
    kn_attention_options options = KN_ATTENTION_DEFAULTS;
    if (!READ_OPTIONS(options, given)) return refuse(q, "%s", OPTIONS_FAULT(given));
    if (!shapes_fit(q, k, v))
        return refuse(q,
                      "q %s, k %s and v %s are not [..., heads, queries, d], [..., groups, keys, d] and [..., groups, "
                      "keys, dv] with groups dividing heads",
                      IR_TYPE(q), IR_TYPE(k), IR_TYPE(v));
    if (!isfinite(options.scale)) return refuse(q, "the scale must be finite, not %g", options.scale);
    if (options.position && !options.causal) return refuse(q, "a position needs the option causal");
    if (options.position && options.position->graph != q->graph)
        return refuse(q, "the position belongs to another graph");
    if (options.mask) check_mask(options.mask, q, kn_dim(k, -2));
    check_groups(q, k);
    if (ir_failed(q->graph)) return end_op(q);
    kn_value in[] = {q, k, v, options.mask, NULL};
    kn_dtype type = unify_reals(3, in);
    int64_t groups = q->rank > 2 ? kn_dim(k, -3) : 1;
    in[Q] = scaled_queries(in[Q], options.scale);
    in[Q] = q->rank > 2 ? by_groups(in[Q], groups) : ir_unsqueeze(in[Q], 0);
    if (in[MASK]) in[MASK] = by_groups(in[MASK]->dtype == KN_BOOL ? in[MASK] : kn_cast(in[MASK], in[Q]->dtype), groups);
    attention a = {in[MASK] ? 4 : 3, in[MASK] != NULL, options.position != NULL, options.causal};
    if (a.has_position) in[a.operands++] = bounded_offset(options.position, kn_dim(q, -2), kn_dim(k, -2));
    ir_node *result = call_composite(&(composite){a.operands, 3, forward, reverse, &a}, in);
    return end_as(ir_reshape(result, ir_dims_with(ir_dims_of(q), q->rank - 1, kn_dim(v, -1))), type);
}
