/* The tokenizer in a GGUF file's metadata: "gpt2" is byte-level, and "llama" is SentencePiece. */
#include "gguf/gguf.h"
#include "support.h"
#include "tokenizer/vocabulary.h"
#include <string.h>

#define KEY "tokenizer.ggml."
#define IMPLEMENTED                                                                                                    \
    "model pre tokens token_type scores merges bos_token_id eos_token_id eot_token_id eom_token_id unknown_token_id "  \
    "add_bos_token add_eos_token add_sep_token add_space_prefix remove_extra_whitespaces"
/* They concern training, filling in the middle, or tidying finished text. */
#define WITHOUT_EFFECT                                                                                                 \
    "padding_token_id seperator_token_id cls_token_id mask_token_id prefix_token_id suffix_token_id middle_token_id "  \
    "fim_pre_token_id fim_suf_token_id fim_mid_token_id fim_pad_token_id fim_rep_token_id fim_sep_token_id "           \
    "clean_spaces"

#define LLAMA3_WORDS(digits)                                                                                           \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1," digits "}"                                  \
    "| ?[^" SPACE "\\p{L}\\p{N}]+[\\r\\n]*|[" SPACE "]*[\\r\\n]+|" RUNS_OF_SPACE

/* A file only names the way that its text is cut into words. */
static const struct pre_tokenizer {
    const char *names, *patterns[2];
    bool takes_whole_words, has_start;
} pre_tokenizers[] = {
    {"gpt-2 phi-2 olmo", {GPT2_WORDS}, false, false},
    {"smollm starcoder refact command-r codeshell exaone minerva-7b", {"\\p{N}", GPT2_WORDS}, false, false},
    {"llama-bpe llama3 llama-v3", {LLAMA3_WORDS("3")}, true, true},
    {"qwen2 deepseek-r1-qwen stablelm2", {LLAMA3_WORDS("1")}, false, false},
};

/* Returns whether a text has a start token, unless the file says otherwise. */
static bool read_pre_tokenizer(tokenizer *t, const kn_weights *file) {
    const char *name = text_in(file, KEY "pre", NULL);
    for (const struct pre_tokenizer *p = pre_tokenizers; p < pre_tokenizers + COUNT(pre_tokenizers); p++) {
        if (!is_among(p->names, name)) continue;
        for (int i = 0; i < COUNT(p->patterns) && p->patterns[i]; i++) vocabulary_add_pattern(t, p->patterns[i]);
        t->takes_whole_words = p->takes_whole_words;
        return p->has_start;
    }
    fail(KEY "pre \"%.60s\" is not supported", name);
}

static json_t *number_for_each(const tokenizer *t, const kn_weights *file, const char *key) {
    json_t *numbers = array_in(file, key);
    if (json_array_size(numbers) != (size_t)t->token_count || !json_is_number(json_array_get(numbers, 0)))
        fail("%s does not have a number for each token", key);
    return numbers;
}

static void read_tokens(tokenizer *t, const kn_weights *file, const json_t *spellings) {
    /* The file's types are: undefined, normal, unknown, control, user-defined, unused and byte. */
    static const token_kind kinds[] = {UNUSED, MERGED, CONTROL, CONTROL, ADDED, UNUSED, SPARE_BYTE};
    json_t *types = number_for_each(t, file, KEY "token_type");
    json_t *scores = t->is_sentencepiece ? number_for_each(t, file, KEY "scores") : NULL;

    for (int32_t id = 0; id < t->token_count; id++) {
        const json_t *spelling = json_array_get(spellings, id);
        json_int_t type = json_integer_value(json_array_get(types, id));
        if (!json_is_string(spelling) || type < 0 || type >= COUNT(kinds))
            fail("the token %d is no string, or has an unknown type", id);

        token *made = vocabulary_set(t, id, kinds[type], json_string_value(spelling), json_string_length(spelling));
        made->score = (float)json_number_value(json_array_get(scores, id));
    }
    json_decref(types);
    json_decref(scores);
}

static void check_supported(const kn_weights *file) {
    refuse_other_values(file, KEY "model", "gpt2 llama");
    refuse_other_keys(file, KEY, IMPLEMENTED " " WITHOUT_EFFECT);
    refuse_other_values(file, KEY "add_eos_token", "false");
    refuse_other_values(file, KEY "add_sep_token", "false");
    refuse_other_values(file, KEY "remove_extra_whitespaces", "false");
}

tokenizer *tokenizer_from_gguf(const kn_weights *file) {
    check_supported(file);
    json_t *spellings = array_in(file, KEY "tokens");
    tokenizer *t = vocabulary_new(json_array_size(spellings), strcmp(text_in(file, KEY "model", NULL), "llama") == 0);
    bool has_start = t->is_sentencepiece || read_pre_tokenizer(t, file);
    read_tokens(t, file, spellings);
    json_decref(spellings);
    vocabulary_index(t);

    if (t->is_sentencepiece) {
        t->adds_space = flag_in(file, KEY "add_space_prefix", true);
        t->unknown = token_in(file, KEY "unknown_token_id", t->token_count);
    } else {
        refuse_other_values(file, KEY "add_space_prefix", "false");
        json_t *merges = array_in(file, KEY "merges");
        vocabulary_read_merges(t, merges);
        json_decref(merges);
    }

    if (flag_in(file, KEY "add_bos_token", has_start)) {
        t->start = token_in(file, KEY "bos_token_id", t->token_count);
        if (t->start < 0) fail("the model's metadata has no " KEY "bos_token_id");
    }
    return t;
}
