/* Attention and rotary embeddings. Inside, values are [batch, heads, positions, d]. */
#include "frontend/onnx/ops/attention.h"
#include "frontend/onnx/lengths/lengths.h"
#include <math.h>

enum { Q, K, V, MASK, PAST_K, PAST_V, VALID_KEYS };

ir_node *split_heads(onnx_op *o, ir_node *x, int64_t heads) {
    expect_rank(o, x, 3, 3);
    expect_fixed(o, x, 1U << 2);
    return kn_transpose(split_axis_in(o, x, 2, heads), 1, 2);
}

ir_node *join_heads(ir_node *x) { return merge_axes(kn_transpose(x, 1, 2), 2, 4); }
ir_node *both_masks(ir_node *a, ir_node *b) { return a ? apply(IR_AND, a, b) : b; }

ir_node *fitted_to_scores(onnx_op *o, ir_node *mask, const ir_node *q, const ir_node *k) {
    for (int back = 1; mask && back <= 4 && back <= mask->rank; back++)
        if (kn_dim(mask, -back) != 1)
            mask = of_size(o, mask, mask->rank - back, back == 1 ? size_along(k, 2) : size_along(q, 4 - back));
    return mask;
}

static ir_node *by_heads(onnx_op *o, ir_node *x, const char *heads) {
    expect_rank(o, x, 3, 4);
    if (x->rank == 4) expect_fixed(o, x, 1U << 1 | 1U << 3);
    return x->rank == 4 ? x : split_heads(o, x, required_int(o, heads));
}

static ir_node *like_input(onnx_op *o, ir_node *y) { return o->in[0]->rank == 4 ? y : join_heads(y); }

/* -1 for no limit. */
static int64_t window_size(onnx_op *o, const char *name) {
    int64_t size = modest(o, int_attribute(o, name, -1));
    if (size < -1) unsupported(o, "%s %" PRId64, name, size);
    return size;
}

/* Which keys each query sees for their positions alone; NULL for all. */
static ir_node *visible_keys(onnx_op *o, const ir_node *q, int64_t keys, bool causal) {
    ir_node *key = ir_iota(o->g, KN_I64, IR_DIMS(1, 1, 1, keys), 3),
            *query = ir_iota(o->g, KN_I64, IR_DIMS(1, 1, q->shape[2], 1), 2);
    ir_node *seen = NULL;
    if (o->in[PAST_K]) {
        query = apply(IR_ADD, query, ir_size_of(o->in[PAST_K], 2));
    } else if (o->in[VALID_KEYS]) {
        ir_node *valid = along(o->in[VALID_KEYS], 0, 4);
        query = apply(IR_ADD, query, apply(IR_SUB, valid, ir_size_of(q, 2)));
        seen = apply(IR_LT, key, valid);
    }
    int64_t left = window_size(o, "left_window_size"), right = window_size(o, "right_window_size");
    if (causal) right = 0;
    if (left >= 0) seen = both_masks(seen, apply(IR_LE, ir_with(IR_SUB, query, (double)left), key));
    return right < 0 ? seen : both_masks(seen, apply(IR_LE, key, ir_with(IR_ADD, query, (double)right)));
}

static ir_node *as_long_as_keys(onnx_op *o, ir_node *mask, const ir_node *k, ir_node *hidden) {
    ir_node *given = real_size(o, mask, mask->rank - 1);
    mask = provided(mask, folded(o, IR_LE, given, real_size(o, k, 2)), "the mask is longer than the keys");
    mask = with_size(mask, mask->rank - 1, size_along(k, 2));
    return choose(apply(IR_LT, counting_to(o, size_along(k, 2)), given), mask, hidden);
}

/* A bool mask, one to add, or NULL. */
static ir_node *whole_mask(onnx_op *o, const ir_node *q, const ir_node *k, bool causal) {
    int64_t keys = k->shape[2];
    ir_node *mask = o->in[MASK], *seen = visible_keys(o, q, keys, causal);
    if (!mask) return seen;
    if (mask->dtype != KN_BOOL) mask = ir_cast(mask, ir_widen(o->in[Q])->dtype);
    ir_node *hidden = ir_full(o->g, mask->dtype, IR_NO_DIMS, mask->dtype == KN_BOOL ? 0 : -INFINITY);
    bool may_be_short = mask->rank && (o->opset >= 24 || kn_dim(mask, -1) > 1);
    if (may_be_short && o->opset >= 24 && (ir_length_of(k, 2) || ir_length_of(mask, mask->rank - 1)))
        mask = as_long_as_keys(o, mask, k, hidden);
    else if (may_be_short && kn_dim(mask, -1) < keys && !ir_length_of(k, 2) && !ir_length_of(mask, mask->rank - 1))
        mask = ir_pad(mask, mask->rank - 1, 0, keys - kn_dim(mask, -1), hidden);
    mask = fitted_to_scores(o, mask, q, k);
    return seen ? choose(seen, mask, hidden) : mask;
}

static ir_node *for_each_head(onnx_op *o, ir_node *x, int64_t heads) {
    if (x->shape[1] < 1 || heads % x->shape[1])
        invalid(o, "%" PRId64 " heads cannot share those of %s", heads, IR_TYPE(x));
    return repeat_each(x, 1, heads / x->shape[1]);
}

static ir_node *softmax_with_sink(ir_node *scores, ir_node *sink) {
    ir_node *column = ir_broadcast(along(sink, 1, 4), ir_dims_with(ir_dims_of(scores), 3, 1));
    ir_node *shares = kn_softmax(ir_concat(2, (ir_node *[]){scores, column}, 3), 3);
    return with_size(shares, 3, size_along(scores, 3));
}

ir_node *attend_in_steps(onnx_op *o, ir_node *q, ir_node *k, ir_node *v, stepwise *s) {
    ir_node *scores = kn_matmul(ir_with(IR_MUL, q, s->scale), kn_transpose(for_each_head(o, k, q->shape[1]), 2, 3));
    s->scores[SCORES_SCALED] = scores;
    if (s->cap > 0) scores = ir_with(IR_MUL, kn_tanh(ir_with(IR_DIV, scores, s->cap)), s->cap);
    s->scores[SCORES_CAPPED] = scores;

    ir_node *mask = s->mask ? spread(s->mask, scores) : NULL;
    if (mask)
        scores = mask->dtype == KN_BOOL ? ir_select(mask, scores, ir_like(scores, -INFINITY)) : kn_add(scores, mask);
    s->scores[SCORES_MASKED] = scores;

    ir_node *blind = ir_with(IR_EQ, ir_reduce(IR_MAX, scores, 1U << 3), -INFINITY), *zero = ir_like(scores, 0);
    scores = choose(blind, zero, scores);
    scores = choose(blind, zero, s->sink ? softmax_with_sink(scores, s->sink) : kn_softmax(scores, 3));
    s->scores[SCORES_NORMALISED] = scores;
    return kn_matmul(scores, for_each_head(o, v, q->shape[1]));
}

/* For a cap on the scores, the output that shows them, or a scale that kn_attention does not take. */
static ir_node *attend_and_show(onnx_op *o, ir_node *q, ir_node *k, ir_node *v, const kn_attention_options *options) {
    stepwise steps = {options->scale, float_attribute(o, "softcap", 0), options->mask, NULL, {NULL}};
    ir_node *y = attend_in_steps(o, q, k, v, &steps);
    o->out[3] = ir_cast(steps.scores[int_attribute(o, "qk_matmul_output_mode", 0)], o->type);
    return y;
}

static ir_node *attention(onnx_op *o) {
    ir_node *q = ir_widen(by_heads(o, o->in[Q], "q_num_heads"));
    if (!o->in[PAST_K] != !o->in[PAST_V]) invalid(o, "past_key and past_value go together");
    if (o->in[PAST_K] && o->in[VALID_KEYS]) invalid(o, "nonpad_kv_seqlen does not go with past_key");
    for (int i = K; i <= V; i++) {
        ir_node *past = o->in[PAST_K + i - K], *now = by_heads(o, o->in[i], "kv_num_heads");
        o->out[i] = past ? ir_concat(2, (ir_node *[]){past, now}, 2) : now;
    }
    ir_node *k = ir_cast(o->out[K], q->dtype), *v = ir_cast(o->out[V], q->dtype);
    bool causal = flag_attribute(o, "is_causal", false);
    if (float_attribute(o, "softcap", 0) < 0) unsupported(o, "a negative softcap");
    kn_attention_options options = KN_ATTENTION_DEFAULTS;
    options.scale =
        attribute(o, "scale", ATTRIBUTE_FLOAT) ? float_attribute(o, "scale", 1) : 1 / sqrt((double)q->shape[3]);
    bool in_steps = wants_output(o, 3) || float_attribute(o, "softcap", 0) > 0 || !isnormal(options.scale);
    options.causal = causal && !in_steps && !o->in[PAST_K] && !o->in[VALID_KEYS];
    options.mask = whole_mask(o, q, k, causal && !options.causal);
    ir_node *y = in_steps ? attend_and_show(o, q, k, v, &options) : kn_attention(q, k, v, &options);
    return ir_cast(like_input(o, y), o->type);
}

static ir_node *rotary_table(onnx_op *o, ir_node *table, const ir_node *half) {
    expect_rank(o, table, 3, 3);
    expect_fixed(o, table, 1U << 2);
    for (int d = 0; d < 2; d++)
        if (table->shape[d] != 1) table = of_size(o, table, d, size_along(half, 2 * d));
    return spread(ir_unsqueeze(ir_cast(table, half->dtype), 1), half);
}

ir_node *rotate_pairs(onnx_op *o, ir_node *x, ir_node *cosines, ir_node *sines, int64_t width, bool interleaved) {
    if (width < 0 || width % 2 || width > x->shape[3])
        invalid(o, "%" PRId64 " elements of %s cannot be rotated", width, IR_TYPE(x));
    ir_node *a = ir_slice(x, 3, 0, width / 2, 1 + interleaved),
            *b = ir_slice(x, 3, interleaved ? 1 : width / 2, width / 2, 1 + interleaved);
    ir_node *cosine = rotary_table(o, cosines, a), *sine = rotary_table(o, sines, a);

    ir_node *pair[] = {kn_sub(kn_mul(cosine, a), kn_mul(sine, b)), kn_add(kn_mul(sine, a), kn_mul(cosine, b))};
    ir_node *parts[] = {merge_axes(kn_stack(2, pair, 3 + interleaved), 3, 5),
                        ir_slice(x, 3, width, x->shape[3] - width, 1)};
    return ir_concat(1 + (width < x->shape[3]), parts, 3);
}

static ir_node *rotary_embedding(onnx_op *o) {
    ir_node *x = by_heads(o, o->in[0], "num_heads"), *cosines = o->in[1], *sines = o->in[2];
    if (o->in[3]) {
        cosines = kn_gather(cosines, o->in[3], 0);
        sines = kn_gather(sines, o->in[3], 0);
    }

    int64_t width = int_attribute(o, "rotary_embedding_dim", 0);
    bool interleaved = flag_attribute(o, "interleaved", false);
    return like_input(o, rotate_pairs(o, x, cosines, sines, width ? width : x->shape[3], interleaved));
}

const onnx_rule onnx_attention_rules[] = {
    {"Attention", 23, "XXXsxxs", AS_GIVEN, attention, 0,
     "is_causal? kv_num_heads q_num_heads qk_matmul_output_mode=0|1|2|3 scale softcap softmax_precision: "
     "left_window_size right_window_size"},
    {"RotaryEmbedding", 23, "XSSs", ON_FLOATS, rotary_embedding, 0, "interleaved? num_heads rotary_embedding_dim"},
    {0}};
