/* The settings and tensors of llama.cpp's architecture "llama", which Mistral and SmolLM2 have too. */
#include "gguf/gguf.h"
#include "support.h"
#include <stdlib.h>
#include <string.h>

#define ROPE_FACTORS "rope_freqs.weight"

static const llama_names names = {.embedding = "token_embd",
                                  .norm = "output_norm",
                                  .output = "output",
                                  .layer = "blk",
                                  .attention_norm = "attn_norm",
                                  .queries = "attn_q",
                                  .keys = "attn_k",
                                  .values = "attn_v",
                                  .mixed = "attn_output",
                                  .feed_forward_norm = "ffn_norm",
                                  .gate = "ffn_gate",
                                  .up = "ffn_up",
                                  .down = "ffn_down"};

#define IMPLEMENTED                                                                                                    \
    "block_count context_length embedding_length feed_forward_length vocab_size attention.head_count "                 \
    "attention.head_count_kv attention.key_length attention.value_length attention.layer_norm_rms_epsilon "            \
    "rope.dimension_count rope.freq_base rope.scale_linear rope.scaling.type rope.scaling.factor expert_count"
#define WITHOUT_EFFECT "expert_used_count rope.scaling.original_context_length rope.scaling.finetuned"

static void check_supported(const kn_weights *file) {
    refuse_other_values(file, "general.architecture", "llama");
    refuse_other_values(file, "general.type", "model");
    refuse_other_values(file, "llama.expert_count", "0");
    refuse_other_values(file, "llama.rope.scaling.type", "none linear");
    refuse_other_keys(file, "llama.", IMPLEMENTED " " WITHOUT_EFFECT);
}

static bool is_used(const llama *m, const char *name) {
    if (strncmp(name, "blk.", 4) != 0)
        return is_among("token_embd.weight output_norm.weight output.weight " ROPE_FACTORS, name);

    char *part;
    return strtol(name + 4, &part, 10) < m->layers &&
           is_among(".attn_norm.weight .attn_q.weight .attn_k.weight .attn_v.weight .attn_output.weight "
                    ".ffn_norm.weight .ffn_gate.weight .ffn_up.weight .ffn_down.weight",
                    part);
}

/* The converter has reordered the rows of the queries' and keys' weights, so that neighbours turn together. */
static void read_rope(llama *m, const kn_weights *file) {
    m->rope_pairs_neighbours = true;
    m->rope_base = number_in(file, "llama.rope.freq_base", 10000);
    m->rope_stretch = 1;
    if (strcmp(text_in(file, "llama.rope.scaling.type", "linear"), "linear") == 0)
        m->rope_stretch = number_in(file, "llama.rope.scaling.factor", number_in(file, "llama.rope.scale_linear", 1));

    const kn_tensor *factors = kn_weights_find(file, ROPE_FACTORS);
    if (factors && (factors->dtype != KN_F32 || kn_shape_size(factors->shape) != m->head_size / 2))
        fail(ROPE_FACTORS " is not f32 with a factor for each pair of a head");
    m->rope_factors = factors ? factors->data : NULL;
}

static void read_heads(llama *m, const kn_weights *file) {
    m->heads = size_in(file, "llama.attention.head_count", 0);
    m->groups = size_in(file, "llama.attention.head_count_kv", m->heads);
    m->head_size = size_in(file, "llama.attention.key_length", m->width / m->heads);

    static const char *const alike[] = {"llama.attention.value_length", "llama.rope.dimension_count"};
    for (int i = 0; i < COUNT(alike); i++)
        if (size_in(file, alike[i], m->head_size) != m->head_size)
            fail("%s differs from the size of a head, which is not supported", alike[i]);
}

static int count_rows(const kn_weights *file, const char *name) {
    kn_tensor t;
    if (!kn_weights_describe(file, name, &t) || t.shape.rank != 2 || t.shape.dims[0] > LARGEST_SIZE)
        fail("the model has no matrix %s", name);
    return (int)t.shape.dims[0];
}

llama llama_from_gguf(kn_weights *file) {
    check_supported(file);
    llama m = {.layers = size_in(file, "llama.block_count", 0),
               .width = size_in(file, "llama.embedding_length", 0),
               .hidden = size_in(file, "llama.feed_forward_length", 0),
               .vocabulary = size_in(file, "llama.vocab_size", count_rows(file, "token_embd.weight")),
               .context = size_in(file, "llama.context_length", 0),
               .eps = number_in(file, "llama.attention.layer_norm_rms_epsilon", 0),
               .tied = !kn_weights_describe(file, "output.weight", NULL),
               .names = &names,
               .weights = file};
    read_heads(&m, file);
    read_rope(&m, file);

    const char *name;
    for (int i = 0; (name = kn_weights_name(file, i)); i++)
        if (!is_used(&m, name)) fail("the tensor %s is not supported", name);

    static const char *const ends[] = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                       "tokenizer.ggml.eom_token_id"};
    for (int i = 0; i < COUNT(ends); i++) llama_add_end(&m, token_in(file, ends[i], m.vocabulary));
    return m;
}
