/* The attention ops and the rotary embedding of the domain com.microsoft, as ONNX Runtime computes them on a CPU. */
#include "frontend/onnx/lengths/lengths.h"
#include "frontend/onnx/ops/attention.h"
#include "frontend/onnx/ops/sizes.h"
#include <math.h>

enum { Q, K, V };

static void refuse_inputs_from(onnx_op *o, int first, const char *what) {
    for (int i = first; i < o->count; i++)
        if (o->in[i]) unsupported(o, "input %d, for %s", i + 1, what);
}

static ir_node *whole_numbers(onnx_op *o, ir_node *x) {
    if (!dtype_is_integer(x->dtype)) invalid(o, "%s should hold integers", IR_TYPE(x));
    return ir_cast(x, KN_I64);
}

/* 0, 1, 2, ... along one axis of the scores. */
static ir_node *numbered(onnx_op *o, int64_t count, int axis) {
    return along(ir_iota(o->g, KN_I64, IR_DIMS(count), 0), axis, 4);
}

/* ---- Attending ---- */

/* What a query sees. Any part may be left out. */
typedef struct sight {
    ir_node *position; /* of the first query, if the attention is causal: a scalar, or [batch, 1, 1, 1] */
    ir_node *seen;     /* bool */
    ir_node *bias;
} sight;

static ir_node *up_to_each_query(onnx_op *o, ir_node *position, const ir_node *q, const ir_node *k) {
    return apply(IR_LE, numbered(o, k->shape[2], 3), apply(IR_ADD, numbered(o, q->shape[2], 2), position));
}

static ir_node *one_mask(const sight *s) {
    if (!s->seen || !s->bias) return s->seen ? s->seen : s->bias;
    return choose(s->seen, s->bias, ir_like(s->bias, -INFINITY));
}

/* `steps` says what else is wanted, and gets the scores if that takes steps. */
static ir_node *attend(onnx_op *o, ir_node *const *qkv, sight s, stepwise *steps, bool shows_scores) {
    steps->scale = float_attribute(o, "scale", 0);
    if (steps->scale == 0) steps->scale = 1 / sqrt((double)qkv[Q]->shape[3]);
    if (s.bias) s.bias = fitted_to_scores(o, ir_cast(s.bias, qkv[Q]->dtype), qkv[Q], qkv[K]);

    bool in_steps = shows_scores || steps->cap > 0 || steps->sink || !isnormal(steps->scale);
    if (s.position && (in_steps || s.position->size != 1)) {
        s.seen = both_masks(s.seen, up_to_each_query(o, s.position, qkv[Q], qkv[K]));
        s.position = NULL;
    }
    steps->mask = one_mask(&s);
    if (in_steps) return join_heads(attend_in_steps(o, qkv[Q], qkv[K], qkv[V], steps));

    kn_attention_options options = KN_ATTENTION_DEFAULTS;
    options.scale = steps->scale;
    options.mask = steps->mask;
    options.causal = s.position != NULL;
    options.position = s.position && !ir_is_value(s.position, 0) ? lone(o, s.position) : NULL;
    return join_heads(kn_attention(qkv[Q], qkv[K], qkv[V], &options));
}

/* ---- Attention and MultiHeadAttention ---- */

/* A vector has each row's end, and then perhaps each row's start. A larger mask is 0 where a key is padding. */
static ir_node *unpadded_keys(onnx_op *o, ir_node *mask, int64_t rows, onnx_size keys) {
    mask = whole_numbers(o, mask);
    if (mask->rank == 2) return ir_unsqueeze(ir_unsqueeze(ir_binary(IR_LT, ir_like(mask, 0), mask), 1), 1);
    if (mask->rank == 3) return ir_unsqueeze(ir_binary(IR_LT, ir_like(mask, 0), mask), 1);
    if (mask->rank != 1 || (mask->size != rows && (mask->size != 2 * rows || mask->lengths)))
        unsupported(o, "the mask %s", IR_TYPE(mask));

    ir_node *key = along(counting_to(o, keys), 3, 4),
            *before_end = apply(IR_LT, key, along(ir_slice(mask, 0, 0, rows, 1), 0, 4));
    if (mask->size == rows) return before_end;
    return both_masks(before_end, apply(IR_LE, along(ir_slice(mask, 0, rows, rows, 1), 0, 4), key));
}

/* Padding only lowers a score, so a row that is all padding still attends. */
static sight padded_sight(onnx_op *o, ir_node *const *qkv, ir_node *mask, ir_node *bias, ir_node *past) {
    sight s = {.bias = bias};
    if (mask) {
        ir_node *kept = unpadded_keys(o, mask, qkv[Q]->shape[0], size_along(qkv[K], 2));
        ir_node *zero = ir_full(o->g, qkv[Q]->dtype, IR_NO_DIMS, 0);
        ir_node *penalty = choose(kept, zero, ir_like(zero, float_attribute(o, "mask_filter_value", -10000)));
        penalty = fitted_to_scores(o, penalty, qkv[Q], qkv[K]);
        s.bias = bias ? apply(IR_ADD, fitted_to_scores(o, bias, qkv[Q], qkv[K]), penalty) : penalty;
    }
    if (!flag_attribute(o, "unidirectional", false)) return s;

    ir_node *keys = past ? ir_length_sum(ir_size_of(past, 2), 1, ir_size_of(qkv[Q], 2)) : ir_size_of(qkv[Q], 2);
    if (!ir_same_length(ir_size_of(qkv[K], 2), keys))
        unsupported(o, "unidirectional attention with more or fewer new keys than queries");
    s.position = past ? count_along(o, past, 1U << 2) : ir_full(o->g, KN_I64, IR_NO_DIMS, 0);
    return s;
}

static ir_node *after_past(ir_node *past, ir_node *x) { return past ? ir_concat(2, (ir_node *[]){past, x}, 2) : x; }

/* Where the columns of q, k and v start, and where the last end. */
static void read_column_starts(onnx_op *o, int64_t columns, int64_t *starts) {
    integers sizes = ints_attribute(o, "qkv_hidden_sizes");
    if (sizes.count > 0 && sizes.count != 3) invalid(o, "qkv_hidden_sizes needs three numbers");
    starts[0] = 0;
    for (int i = Q; i <= V; i++) starts[i + 1] = starts[i] + (sizes.count > 0 ? modest(o, sizes.at[i]) : columns / 3);
    if (starts[3] != columns) invalid(o, "%" PRId64 " columns do not divide into those of q, k and v", columns);
}

static ir_node *projecting_attention(onnx_op *o) {
    enum { INPUT, WEIGHT, BIAS, MASK, PAST, SCORE_BIAS, SHARED_PAST };
    refuse_inputs_from(o, SHARED_PAST, "a shared buffer");
    expect_rank(o, o->in[WEIGHT], 2, 2);
    if (o->in[PAST]) expect_rank(o, o->in[PAST], 5, 5);
    expect_fixed(o, o->in[PAST], 1U);
    int64_t starts[4];
    read_column_starts(o, o->in[WEIGHT]->shape[1], starts);

    ir_node *qkv[3], *past = NULL;
    for (int i = Q; i <= V; i++) {
        int64_t columns = starts[i + 1] - starts[i];
        ir_node *x = kn_matmul(o->in[INPUT], ir_slice(o->in[WEIGHT], 1, starts[i], columns, 1));
        if (o->in[BIAS]) x = apply(IR_ADD, x, ir_slice(o->in[BIAS], 0, starts[i], columns, 1));
        if (o->in[PAST] && i != Q) past = ir_squeeze(ir_slice(o->in[PAST], 0, i - K, 1, 1), 0);
        qkv[i] = after_past(past, split_heads(o, x, required_int(o, "num_heads")));
    }

    if (wants_output(o, 1)) o->out[1] = ir_cast(kn_stack(2, &qkv[K], 0), o->type);
    return attend(o, qkv, padded_sight(o, qkv, o->in[MASK], o->in[SCORE_BIAS], past), &(stepwise){0}, false);
}

static ir_node *multi_head_attention(onnx_op *o) {
    enum { BIAS = 3, MASK, SCORE_BIAS, PAST_K, PAST_V, SHARED_PAST, OUTPUT_SCORES = 3 };
    refuse_inputs_from(o, SHARED_PAST, "a shared buffer");
    if (!o->in[K] || !o->in[V]) unsupported(o, "packed queries, keys or values");
    if (!o->in[PAST_K] != !o->in[PAST_V]) invalid(o, "past_key and past_value go together");

    ir_node *qkv[3];
    for (int64_t i = Q, start = 0; i <= V; i++) {
        ir_node *x = o->in[i];
        bool has_heads = i != Q && x->rank == 4; /* from a cache, and so with its bias already */
        if (o->in[BIAS] && !has_heads) x = apply(IR_ADD, x, ir_slice(o->in[BIAS], 0, start, kn_dim(x, -1), 1));
        start += kn_dim(o->in[Q], -1);

        qkv[i] = has_heads ? x : split_heads(o, x, required_int(o, "num_heads"));
        if (i != Q) qkv[i] = after_past(o->in[PAST_K + i - K], qkv[i]);
        if (i != Q) o->out[i] = ir_cast(qkv[i], o->type);
    }

    stepwise steps = {0};
    sight s = padded_sight(o, qkv, o->in[MASK], o->in[SCORE_BIAS], o->in[PAST_K]);
    ir_node *y = attend(o, qkv, s, &steps, wants_output(o, OUTPUT_SCORES));
    if (wants_output(o, OUTPUT_SCORES)) o->out[OUTPUT_SCORES] = ir_cast(steps.scores[SCORES_MASKED], o->type);
    return y;
}

/* ---- Rotary embeddings ---- */

/* [batch or 1, steps], counting from each of `starts`. */
static ir_node *positions_from(onnx_op *o, ir_node *starts, onnx_size steps) {
    return apply(IR_ADD, along(whole_numbers(o, starts), 0, 2), along(counting_to(o, steps), 1, 2));
}

static ir_node *rotate_at(onnx_op *o, ir_node *x, ir_node *positions, int cosines_input, const char *interleaved) {
    ir_node *cosines = required(o, cosines_input), *sines = required(o, cosines_input + 1);
    expect_rank(o, cosines, 2, 2);
    return rotate_pairs(o, x, kn_gather(cosines, positions, 0), kn_gather(sines, positions, 0), 2 * cosines->shape[1],
                        flag_attribute(o, interleaved, false));
}

static ir_node *rotary_embedding(onnx_op *o) {
    enum { INPUT, POSITIONS, COSINES };
    ir_node *x = o->in[INPUT], *positions = o->in[POSITIONS];
    expect_rank(o, x, 3, 4);
    int64_t width = 2 * modest(o, kn_dim(o->in[COSINES], -1)), stated = int_attribute(o, "rotary_embedding_dim", 0);
    if (!width || (stated && stated != width)) unsupported(o, "tables that are not half as wide as what they rotate");
    if (float_attribute(o, "scale", 1) != 1) unsupported(o, "a scale");

    if (x->rank == 3) x = split_heads(o, x, stated ? required_int(o, "num_heads") : x->shape[2] / width);
    expect_fixed(o, x, 1U << 3);
    if (!stated && x->shape[3] != width) invalid(o, "the tables %s do not fit the heads", IR_TYPE(o->in[COSINES]));
    if (positions->rank < 2) positions = positions_from(o, lone(o, positions), size_along(x, 2));

    ir_node *y = rotate_at(o, x, positions, COSINES, "interleaved");
    return o->in[INPUT]->rank == 3 ? join_heads(y) : y;
}

/* ---- GroupQueryAttention ---- */

enum { PAST_KEYS = 3, PAST_VALUES, LAST_KEYS, TOTAL, COSINES, POSITIONS = 9, SCORE_BIAS, SINK, CACHE_SCALES };

/* Each row of the batch has its own place in the cache. */
typedef struct cache {
    onnx_size size;
    ir_node *is_fresh;    /* a bool: the queries are the whole sequence, in which a row's padding comes last */
    ir_node *start, *end; /* of each row's new keys: [batch, 1, 1, 1] */
} cache;

static ir_node *if_fresh(const cache *c, ir_node *yes, ir_node *no) {
    return !is_settled(c->is_fresh) ? choose(c->is_fresh, yes, no) : ir_is_value(c->is_fresh, 1) ? yes : no;
}

static void split_groups(onnx_op *o, ir_node **qkv) {
    int64_t groups = modest(o, required_int(o, "kv_num_heads"));
    int64_t heads[] = {modest(o, required_int(o, "num_heads")), groups, groups};
    if (!o->in[K] != !o->in[V]) invalid(o, "key and value go together");

    ir_node *packed = o->in[K] ? NULL : split_heads(o, o->in[Q], heads[Q] + 2 * groups);
    for (int64_t i = Q, first = 0; i <= V; first += heads[i++])
        qkv[i] = packed ? ir_slice(packed, 1, first, heads[i], 1) : split_heads(o, o->in[i], heads[i]);
    if (!ir_same_length(ir_size_of(qkv[K], 2), ir_size_of(qkv[Q], 2)))
        unsupported(o, "more or fewer new keys than queries");
}

static cache place_in_cache(onnx_op *o, const ir_node *q) {
    ir_node *past = o->in[PAST_KEYS];
    if (!past != !o->in[PAST_VALUES]) invalid(o, "past_key and past_value go together");
    for (int i = PAST_KEYS; past && i <= PAST_VALUES; i++) expect_rank(o, o->in[i], 4, 4);
    if (past && past->shape[2] != o->in[PAST_VALUES]->shape[2]) invalid(o, "past_key and past_value differ in length");

    ir_node *steps = real_size(o, q, 2), *held = past ? real_size(o, past, 2) : ir_length(o->g, 0);
    ir_node *total = scalar_of(o, whole_numbers(o, o->in[TOTAL])), *covers = folded(o, IR_LE, steps, total);
    if (ir_is_value(covers, 0) || o->in[LAST_KEYS]->size != q->shape[0])
        invalid(o, "the sequence lengths do not fit the queries %s", IR_TYPE(o->in[Q]));

    ir_node *size = folded(o, IR_MAX, total, held), *one = ir_length(o->g, 1), *zero = ir_length(o->g, 0);
    int64_t most = is_settled(size) || !depends_on_data(o, size) ? NO_BOUND : q->shape[2] + (past ? past->shape[2] : 0);
    cache c = {bounded_size(o, size, most), folded(o, IR_EQ, total, steps), zero, NULL};
    c.end = ir_with(IR_ADD, along(whole_numbers(o, o->in[LAST_KEYS]), 0, 4), 1);
    c.end = provided(c.end, covers, "total_sequence_length is less than the number of queries");

    ir_node *count = count_along(o, (ir_node *)q, 1U << 2), *least = if_fresh(&c, one, count);
    ir_node *room = folded(o, IR_MIN, size, folded(o, IR_ADD, held, steps));
    ir_node *fits = both_masks(apply(IR_LE, least, c.end), apply(IR_LE, c.end, room));
    c.end = ir_check(c.end, kn_all(fits), "seqlens_k lies outside the keys");
    c.start = if_fresh(&c, zero, apply(IR_SUB, c.end, count));
    return c;
}

/* The new values at these steps from their start, and zeros after their end. */
static ir_node *fresh_at(ir_node *fresh, ir_node *step) {
    ir_node *steps = ir_size_of(fresh, 2), *inside = apply(IR_MIN, ir_with(IR_MAX, step, 0), ir_length_plus(steps, -1));
    ir_node *moved = fresh->shape[2] == 1 ? fresh : kn_take_along_axis(fresh, inside, 2);
    return choose(apply(IR_LT, step, steps), moved, ir_like(moved, 0));
}

/* The past up to each row's start, and then the new values. The past is copied once, since each of the two parts writes
 * its own share of the result. */
static ir_node *written_into(onnx_op *o, const cache *c, ir_node *past, ir_node *fresh) {
    if (!past && ir_is_value(c->is_fresh, 0))
        invalid(o, "the sequence is longer than the queries, but there is no past");
    if (!past) fresh = provided(fresh, c->is_fresh, "the sequence is longer than the queries, but there is no past");
    if (!past || ir_is_value(c->is_fresh, 1)) return with_size(fresh, 2, c->size);
    if (c->size.length || ir_length_of(past, 2)) {
        ir_node *step = apply(IR_SUB, along(counting_to(o, c->size), 2, 4), c->start);
        return choose(ir_with(IR_LT, step, 0), with_size(past, 2, c->size), fresh_at(fresh, step));
    }

    int64_t held = past->shape[2];
    ir_node *step = apply(IR_SUB, numbered(o, held, 2), c->start);
    ir_node *later_step =
        apply(IR_ADD, numbered(o, c->size.bound - held, 2), apply(IR_SUB, count_along(o, past, 1U << 2), c->start));
    ir_node *parts[] = {choose(ir_with(IR_LT, step, 0), past, fresh_at(fresh, step)), fresh_at(fresh, later_step)};
    return ir_concat(1 + (c->size.bound > held), parts, 2);
}

static ir_node *rotary_positions(onnx_op *o, const cache *c, onnx_size steps) {
    ir_node *given = o->in[POSITIONS];
    if (!given) return positions_from(o, c->start, steps);
    ir_node *first = ir_slice(merge_axes(given, 0, given->rank), 0, 0, 1, 1);
    return if_fresh(c, positions_from(o, first, steps), whole_numbers(o, given));
}

static sight sight_in_cache(onnx_op *o, const cache *c, int64_t steps) {
    ir_node *key = numbered(o, c->size.bound, 3), *bias = o->in[SCORE_BIAS];
    bool causal = flag_attribute(o, "causal", true);
    sight s = {causal ? c->start : NULL, !ir_is_value(c->is_fresh, 0) || !causal ? apply(IR_LT, key, c->end) : NULL,
               NULL};
    if (bias) expect_rank(o, bias, 4, 4);
    if (bias) s.bias = with_size(bias, 3, c->size);

    int64_t window = modest(o, int_attribute(o, "local_window_size", -1));
    if (window == -1) return s;
    if (window < 1 || !causal) unsupported(o, "local_window_size %" PRId64, window);
    ir_node *query = apply(IR_ADD, numbered(o, steps, 2), c->start);
    s.seen = both_masks(s.seen, apply(IR_LT, ir_with(IR_SUB, query, (double)window), key));
    return s;
}

static ir_node *group_query_attention(onnx_op *o) {
    refuse_inputs_from(o, CACHE_SCALES, "a quantised cache, a norm or padded queries");
    ir_node *qkv[3];
    split_groups(o, qkv);
    onnx_size steps = size_along(qkv[Q], 2);
    cache c = place_in_cache(o, qkv[Q]);

    for (int i = Q; i <= K && flag_attribute(o, "do_rotary", false); i++)
        qkv[i] = rotate_at(o, qkv[i], rotary_positions(o, &c, steps), COSINES, "rotary_interleaved");
    for (int i = K; i <= V; i++) {
        qkv[i] = written_into(o, &c, o->in[PAST_KEYS + i - K], qkv[i]);
        o->out[i] = ir_cast(qkv[i], o->type);
    }

    stepwise more = {.cap = float_attribute(o, "softcap", 0), .sink = o->in[SINK]};
    if (!more.sink && int_attribute(o, "smooth_softmax", 0) == 1)
        more.sink = ir_full(o->g, qkv[Q]->dtype, IR_DIMS(1), 0);
    return attend(o, qkv, sight_in_cache(o, &c, steps.bound), &more, false);
}

#define PADDED "mask_filter_value num_heads scale unidirectional?"

const onnx_rule onnx_fused_attention_rules[] = {
    {"com.microsoft.Attention", 0, "XWwsxss", ON_FLOATS, projecting_attention, 0,
     PADDED " do_rotary=0 past_present_share_buffer=0 qkv_hidden_sizes rotary_embedding_dim"},
    {"com.microsoft.GroupQueryAttention", 0, "XxxxxSSsssswsswws", ON_FLOATS, group_query_attention, 0,
     "causal? do_rotary? k_quant_type=NONE kv_cache_bit_width=0 kv_num_heads local_window_size num_heads qk_output=0 "
     "rotary_interleaved? scale sliding_window_cache=0 smooth_softmax=-1|0|1 softcap v_quant_type=NONE"},
    {"com.microsoft.MultiHeadAttention", 0, "Xxxwssxxss", ON_FLOATS, multi_head_attention, 0, PADDED},
    {"com.microsoft.RotaryEmbedding", 0, "XSSS", ON_FLOATS, rotary_embedding, 0,
     "interleaved? is_packed_batching=0 num_heads rotary_embedding_dim scale"},
    {0}};
