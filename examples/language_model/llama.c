#include "llama.h"
#include "folder.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- The configuration ---- */

/* With a fallback of 0, the key has to be there. */
static int size_at(const json_t *config, const char *key, int fallback) {
    json_int_t size = is_set(config, key) ? json_integer_value(json_object_get(config, key)) : fallback;
    if (size < 1 || size > 1 << 24) fail("config.json: %s is missing or out of range", key);
    return (int)size;
}

static double number_at(const json_t *config, const char *key, double fallback) {
    double number = is_set(config, key) ? json_number_value(json_object_get(config, key)) : fallback;
    if (number <= 0) fail("config.json: %s is not a positive number", key);
    return number;
}

#define IMPLEMENTED                                                                                                    \
    "model_type architectures hidden_act num_hidden_layers hidden_size intermediate_size num_attention_heads "         \
    "num_key_value_heads head_dim vocab_size max_position_embeddings rms_norm_eps rope_theta rope_parameters "         \
    "tie_word_embeddings eos_token_id"
/* They concern training, or other programs. The weights' type is taken from their file. */
#define WITHOUT_EFFECT                                                                                                 \
    "_name_or_path _attn_implementation_autoset transformers_version transformers.js_config is_llama_config dtype "    \
    "torch_dtype attention_dropout initializer_range pretraining_tp use_cache bos_token_id pad_token_id"

/* A setting that is left out has the wanted value. */
static void require_value(const char *key, const char *value, const char *wanted) {
    if (value && *value && strcmp(value, wanted) != 0)
        fail("config.json: %s \"%s\" is not supported, only \"%s\"", key, value, wanted);
}

static void check_supported(const json_t *config) {
    const char *type = string_at(config, "model_type");
    if (strcmp(type, "llama") != 0) fail("config.json: the model_type is \"%s\", not \"llama\"", type);
    refuse_others("config.json: ", config, IMPLEMENTED " " WITHOUT_EFFECT);

    const json_t *rope = json_object_get(config, "rope_parameters"),
                 *classes = json_object_get(config, "architectures");
    require_value("architectures", json_string_value(json_array_get(classes, 0)), "LlamaForCausalLM");
    require_value("hidden_act", string_at(config, "hidden_act"), "silu");
    require_value("rope_type", string_at(rope, "rope_type"), "default");
    refuse_others("config.json: rope_parameters.", rope, "rope_type rope_theta");
}

static void read_end_tokens(llama *m, const json_t *ends) {
    if (json_is_integer(ends)) m->end_tokens[m->end_count++] = (int32_t)json_integer_value(ends);
    if (json_array_size(ends) > MAX_END_TOKENS) fail("config.json: eos_token_id has over %d tokens", MAX_END_TOKENS);
    for (size_t i = 0; i < json_array_size(ends); i++)
        m->end_tokens[m->end_count++] = (int32_t)json_integer_value(json_array_get(ends, i));
}

llama llama_load(const char *folder, int context) {
    json_t *config = read_json(folder, "config.json");
    check_supported(config);
    const json_t *rope = json_object_get(config, "rope_parameters");
    llama m = {.layers = size_at(config, "num_hidden_layers", 0),
               .width = size_at(config, "hidden_size", 0),
               .hidden = size_at(config, "intermediate_size", 0),
               .heads = size_at(config, "num_attention_heads", 0),
               .vocabulary = size_at(config, "vocab_size", 0),
               .context = size_at(config, "max_position_embeddings", 2048),
               .eps = number_at(config, "rms_norm_eps", 1e-6),
               .rope_base = number_at(rope, "rope_theta", number_at(config, "rope_theta", 10000)),
               .tied = is_set(config, "tie_word_embeddings"),
               .weights = kn_weights_new(0)};
    m.groups = size_at(config, "num_key_value_heads", m.heads);
    m.head_size = size_at(config, "head_dim", m.width / m.heads);
    if (context < m.context) m.context = context;
    read_end_tokens(&m, json_object_get(config, "eos_token_id"));
    json_decref(config);
    char *path = text_of("%s/model.safetensors", folder);
    kn_error error = {0};
    if (!kn_weights_load(m.weights, path, &error)) fail("%s", error.message);
    free(path);
    return m;
}

/* ---- The graph ---- */

typedef struct builder {
    const llama *m;
    kn_graph *graph;
    kn_value position, cosines, sines;
    int slots; /* of the cache: the context, and room for the padding of the prompt's last block */
    int layer; /* -1 outside the layers */
} builder;

/* A parameter has the type that the file gives it, so the loaded bytes are used as they are. Activations are f32, and a
 * product widens the weights as it reads them. */
static kn_value weight(const builder *b, const char *part, kn_shape shape) {
    char *name = b->layer < 0 ? text_of("%s.weight", part) : text_of("model.layers.%d.%s.weight", b->layer, part);
    kn_tensor stored;
    if (!kn_weights_describe(b->m->weights, name, &stored)) fail("model.safetensors has no tensor %s", name);
    kn_value parameter = kn_loaded_parameter(b->graph, name, stored.dtype, shape);
    free(name);
    return parameter;
}

static kn_value project(const builder *b, kn_value x, const char *part, int64_t features) {
    return kn_linear_with(x, weight(b, part, KN_SHAPE(features, kn_dim(x, -1))), NULL);
}

static kn_value normalise(const builder *b, kn_value x, const char *part) {
    return kn_rms_norm_with(x, weight(b, part, KN_SHAPE(b->m->width)), b->m->eps);
}

/* The angles are rounded to f32 at each step, as they were in training. */
static kn_value rope_table(const builder *b, float (*function)(float)) {
    int half = b->m->head_size / 2;
    float *table = allocate((size_t)b->slots * half, sizeof *table);
    for (int k = 0; k < half; k++) {
        float frequency = 1 / powf((float)b->m->rope_base, (float)k / (float)half);
        for (int p = 0; p < b->slots; p++) table[(size_t)p * half + k] = function((float)p * frequency);
    }
    kn_value constant = kn_constant(b->graph, KN_F32, KN_SHAPE(b->slots, half), table);
    free(table);
    return constant;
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
    kn_value cache = kn_state(name, kn_zeros(b->graph, KN_F32, KN_SHAPE(1, b->m->groups, b->slots, b->m->head_size)));
    free(name);
    return kn_assign(cache, kn_update_at(cache, 2, b->position, block));
}

static kn_value attend(const builder *b, kn_value x) {
    const llama *m = b->m;
    kn_value q = kn_rope(project_heads(b, x, "self_attn.q_proj", m->heads), b->cosines, b->sines, b->position);
    kn_value k = kn_rope(project_heads(b, x, "self_attn.k_proj", m->groups), b->cosines, b->sines, b->position);
    kn_value keys = remember(b, "keys", k);
    kn_value values = remember(b, "values", project_heads(b, x, "self_attn.v_proj", m->groups));
    /* The loops over the cache stop at the position, so a step's cost does not depend on the size of the cache. */
    kn_attention_options options = KN_ATTENTION_DEFAULTS;
    options.causal = true;
    options.position = b->position;
    kn_value mixed = kn_transpose(kn_attention(q, keys, values, &options), 1, 2);
    return project(b, kn_reshape(mixed, KN_SHAPE(kn_dim(x, 0), -1)), "self_attn.o_proj", m->width);
}

static kn_value feed_forward(const builder *b, kn_value x) {
    kn_value gate = kn_silu(project(b, x, "mlp.gate_proj", b->m->hidden));
    return project(b, kn_mul(gate, project(b, x, "mlp.up_proj", b->m->hidden)), "mlp.down_proj", b->m->width);
}

kn_graph *llama_graph(const llama *m, int block) {
    kn_graph *g = kn_graph_new();
    builder b = {m, g, .slots = (m->context + PREFILL_BLOCK - 1) / PREFILL_BLOCK * PREFILL_BLOCK, .layer = -1};
    kn_value tokens = kn_input(g, "tokens", KN_I32, KN_SHAPE(block));
    b.position = kn_input(g, "position", KN_I32, KN_SCALAR);
    kn_value last = kn_input(g, "last", KN_I32, KN_SCALAR);
    b.cosines = rope_table(&b, cosf);
    b.sines = rope_table(&b, sinf);
    kn_value embedding = weight(&b, "model.embed_tokens", KN_SHAPE(m->vocabulary, m->width));
    kn_value x = kn_cast(kn_gather(embedding, tokens, 0), KN_F32);
    for (b.layer = 0; b.layer < m->layers; b.layer++) {
        x = kn_add(x, attend(&b, normalise(&b, x, "input_layernorm")));
        x = kn_add(x, feed_forward(&b, normalise(&b, x, "post_attention_layernorm")));
    }
    b.layer = -1;
    x = normalise(&b, block > 1 ? kn_slice_at(x, 0, last, 1) : x, "model.norm");
    kn_output("logits", project(&b, x, m->tied ? "model.embed_tokens" : "lm_head", m->vocabulary));
    return g;
}
