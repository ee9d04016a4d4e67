/* config.json and model.safetensors. */
#include "folder/folder.h"
#include "support.h"
#include <stdlib.h>
#include <string.h>

static const llama_names names = {.embedding = "model.embed_tokens",
                                  .norm = "model.norm",
                                  .output = "lm_head",
                                  .layer = "model.layers",
                                  .attention_norm = "input_layernorm",
                                  .queries = "self_attn.q_proj",
                                  .keys = "self_attn.k_proj",
                                  .values = "self_attn.v_proj",
                                  .mixed = "self_attn.o_proj",
                                  .feed_forward_norm = "post_attention_layernorm",
                                  .gate = "mlp.gate_proj",
                                  .up = "mlp.up_proj",
                                  .down = "mlp.down_proj"};

/* With a fallback of 0, the key has to be there. */
static int size_at(const json_t *config, const char *key, int fallback) {
    json_int_t size = is_set(config, key) ? json_integer_value(json_object_get(config, key)) : fallback;
    if (size < 1 || size > LARGEST_SIZE) fail("config.json: %s is missing or out of range", key);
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
    if (json_is_integer(ends)) llama_add_end(m, (int32_t)json_integer_value(ends));
    for (size_t i = 0; i < json_array_size(ends); i++)
        llama_add_end(m, (int32_t)json_integer_value(json_array_get(ends, i)));
}

llama llama_from_folder(const char *folder) {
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
               .rope_stretch = 1,
               .names = &names,
               .weights = kn_weights_new(0)};
    m.groups = size_at(config, "num_key_value_heads", m.heads);
    m.head_size = size_at(config, "head_dim", m.width / m.heads);
    read_end_tokens(&m, json_object_get(config, "eos_token_id"));
    json_decref(config);

    char *path = text_of("%s/model.safetensors", folder);
    check(kn_weights_load(m.weights, path, &last_error));
    free(path);
    return m;
}
