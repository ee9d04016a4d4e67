#include "llama.h"
#include "support.h"
#include <math.h>
#include <stdlib.h>

enum { ROUNDED_TOGETHER = 32 };

void llama_add_end(llama *m, int32_t token) {
    if (m->end_count == MAX_END_TOKENS) fail("the model has over %d tokens that end a text", MAX_END_TOKENS);
    m->end_tokens[m->end_count++] = token;
}

bool llama_is_end(const llama *m, int32_t token) {
    for (int i = 0; i < m->end_count; i++)
        if (m->end_tokens[i] == token) return true;
    return false;
}

typedef struct builder {
    const llama *m;
    const llama_names *names;
    const llama_plan *plan;
    kn_graph *graph;
    kn_value position, cosines, sines;
    int layer; /* -1 outside the layers */
} builder;

/* ---- Weights ---- */

/* A parameter has the type that the file gives it, so the loaded bytes are used as they are. Activations are f32, and a
 * product widens or decodes the weights as it reads them. */
typedef struct weight {
    kn_value stored;
    kn_block_format format;
} weight;

static weight find_weight(const builder *b, const char *part, kn_shape shape) {
    char *name =
        b->layer < 0 ? text_of("%s.weight", part) : text_of("%s.%d.%s.weight", b->names->layer, b->layer, part);
    kn_tensor t;
    if (!kn_weights_describe(b->m->weights, name, &t)) fail("the model has no tensor %s", name);

    kn_block_format format = kn_weights_block_format(b->m->weights, name);
    if (!format && (t.dtype < KN_F16 || t.dtype > KN_F64)) fail("the tensor %s is %s", name, kn_dtype_name(t.dtype));

    kn_shape found = t.shape;
    int last = found.rank - 1;
    if (format) found.dims[last] = found.dims[last] / kn_block_bytes(format) * kn_block_values(format);
    if (found.rank != shape.rank || found.dims[0] != shape.dims[0] || found.dims[last] != shape.dims[last])
        fail("the tensor %s does not have the shape that the model's settings give it", name);

    weight w = {kn_loaded_parameter(b->graph, name, t.dtype, t.shape), format};
    free(name);
    return w;
}

static kn_value values_of(weight w) { return w.format ? kn_dequantize_blocks(w.stored, w.format) : w.stored; }

static kn_value embed(const builder *b, kn_value tokens) {
    weight rows = find_weight(b, b->names->embedding, KN_SHAPE(b->m->vocabulary, b->m->width));
    rows.stored = kn_gather(rows.stored, tokens, 0);
    return kn_cast(values_of(rows), KN_F32);
}

static kn_value project(const builder *b, kn_value x, const char *part, int64_t features) {
    check(kn_graph_ok(b->graph, &last_error)); /* after an error, x has no shape to find the weight by */
    weight w = find_weight(b, part, KN_SHAPE(features, kn_dim(x, -1)));
    if (w.format && b->plan->rounds_input) x = kn_round_to_blocks(x, ROUNDED_TOGETHER);
    return kn_linear_with(x, values_of(w), NULL);
}

static kn_value normalise(const builder *b, kn_value x, const char *part) {
    return kn_rms_norm_with(x, values_of(find_weight(b, part, KN_SHAPE(b->m->width))), b->m->eps);
}

/* ---- Layers ---- */

/* [block, head_size / 2]. They are rounded to f32 at each step, as they were in training. */
static kn_value rope_angles(const builder *b, int block) {
    const llama *m = b->m;
    int half = m->head_size / 2;
    float *frequencies = allocate(half, sizeof *frequencies);
    for (int k = 0; k < half; k++) {
        frequencies[k] = 1 / powf((float)m->rope_base, (float)k / (float)half) / (float)m->rope_stretch;
        if (m->rope_factors) frequencies[k] /= m->rope_factors[k];
    }
    kn_value row = kn_constant(b->graph, KN_F32, KN_SHAPE(half), frequencies);
    free(frequencies);

    kn_value positions = kn_add(kn_reshape(kn_arange(b->graph, KN_I32, 0, block, 1), KN_SHAPE(block, 1)), b->position);
    return kn_mul(kn_cast(positions, KN_F32), row);
}

static kn_value turn(const builder *b, kn_value x) {
    return (b->m->rope_pairs_neighbours ? kn_rope_interleaved : kn_rope)(x, b->cosines, b->sines, NULL);
}

/* [block, width] to [1, heads, block, head_size]. */
static kn_value project_heads(const builder *b, kn_value x, const char *part, int64_t heads) {
    kn_value flat = project(b, x, part, heads * b->m->head_size);
    return kn_transpose(kn_reshape(flat, KN_SHAPE(1, -1, heads, b->m->head_size)), 1, 2);
}

/* The layer's whole cache, with the block written in at the position. Nothing reads the old value afterwards, so the
 * compiler updates the state in place. */
static kn_value remember(const builder *b, const char *what, kn_value block) {
    char *name = text_of("cache.%d.%s", b->layer, what);
    kn_shape shape = KN_SHAPE(1, b->m->groups, b->plan->slots, b->m->head_size);
    kn_value cache = kn_state(name, kn_zeros(b->graph, b->plan->cache, shape));
    free(name);

    kn_value updated = kn_update_at(cache, 2, b->position, kn_cast(block, b->plan->cache));
    return kn_cast(kn_assign(cache, updated), KN_F32);
}

static kn_value attend(const builder *b, kn_value x) {
    const llama *m = b->m;
    kn_value queries = turn(b, project_heads(b, x, b->names->queries, m->heads));
    kn_value keys = remember(b, "keys", turn(b, project_heads(b, x, b->names->keys, m->groups)));
    kn_value values = remember(b, "values", project_heads(b, x, b->names->values, m->groups));

    /* The loops over the cache stop at the position, so a step's cost does not depend on the size of the cache. */
    kn_attention_options options = KN_ATTENTION_DEFAULTS;
    options.causal = true;
    options.position = b->position;
    kn_value mixed = kn_transpose(kn_attention(queries, keys, values, &options), 1, 2);
    return project(b, kn_reshape(mixed, KN_SHAPE(kn_dim(x, 0), -1)), b->names->mixed, m->width);
}

static kn_value feed_forward(const builder *b, kn_value x) {
    kn_value gate = kn_silu(project(b, x, b->names->gate, b->m->hidden));
    return project(b, kn_mul(gate, project(b, x, b->names->up, b->m->hidden)), b->names->down, b->m->width);
}

/* ---- Graphs ---- */

static kn_value read_block(builder *b, int block) {
    kn_value tokens = kn_input(b->graph, "tokens", KN_I32, KN_SHAPE(block));
    b->position = kn_input(b->graph, "position", KN_I32, KN_SCALAR);
    kn_value angles = rope_angles(b, block);
    b->cosines = kn_cos(angles);
    b->sines = kn_sin(angles);

    kn_value x = embed(b, tokens);
    for (b->layer = 0; b->layer < b->m->layers; b->layer++) {
        x = kn_add(x, attend(b, normalise(b, x, b->names->attention_norm)));
        x = kn_add(x, feed_forward(b, normalise(b, x, b->names->feed_forward_norm)));
    }
    b->layer = -1;
    return x;
}

static kn_value logits_of(const builder *b, kn_value x) {
    const char *output = b->m->tied ? b->names->embedding : b->names->output;
    return project(b, normalise(b, x, b->names->norm), output, b->m->vocabulary);
}

kn_graph *llama_predict(const llama *m, const llama_plan *plan, int block) {
    builder b = {m, m->names, plan, kn_graph_new(), .layer = -1};
    kn_value x = read_block(&b, block), last = kn_input(b.graph, "last", KN_I32, KN_SCALAR);
    kn_output("logits", logits_of(&b, block > 1 ? kn_slice_at(x, 0, last, 1) : x));
    return b.graph;
}

kn_graph *llama_score(const llama *m, const llama_plan *plan, int block) {
    builder b = {m, m->names, plan, kn_graph_new(), .layer = -1};
    kn_value x = read_block(&b, block), next = kn_input(b.graph, "next", KN_I32, KN_SHAPE(block));
    kn_value all = kn_log_softmax(logits_of(&b, x), -1);
    kn_output("scores", kn_take_along_axis(all, kn_reshape(next, KN_SHAPE(block, 1)), 1));
    return b.graph;
}
