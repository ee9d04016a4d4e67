/* tokenizer.json, if it describes byte-level byte-pair encoding. */
#include "folder/folder.h"
#include "support.h"
#include "tokenizer/vocabulary.h"
#include <stdlib.h>
#include <string.h>

static void require(bool supported, const char *what) {
    if (!supported) fail("tokenizer.json: %s is not supported", what);
}

static void require_type(const char *what, const json_t *part, const char *type) {
    const char *found = string_at(part, "type");
    if (strcmp(found, type) != 0)
        fail("tokenizer.json: a %s of type \"%s\" is not supported here, only %s", what, found, type);
}

static void read_pre_tokenizer(tokenizer *t, const json_t *file) {
    const json_t *last = json_object_get(file, "pre_tokenizer"), *steps = json_object_get(last, "pretokenizers");
    if (steps) {
        require_type("pre_tokenizer", last, "Sequence");
        refuse_others("tokenizer.json: pre_tokenizer.", last, "type pretokenizers");
        last = json_array_get(steps, json_array_size(steps) - 1);
    }

    for (size_t i = 0; i + 1 < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        require_type("pre_tokenizer", step, "Digits");
        refuse_others("tokenizer.json: pre_tokenizer.", step, "type individual_digits");
        vocabulary_add_pattern(t, is_set(step, "individual_digits") ? "\\p{N}" : "\\p{N}+");
    }

    require_type("pre_tokenizer", last, "ByteLevel");
    refuse_others("tokenizer.json: pre_tokenizer.", last, "type use_regex trim_offsets");
    if (!json_is_false(json_object_get(last, "use_regex"))) vocabulary_add_pattern(t, GPT2_WORDS);
}

/* After the model, ByteLevel's settings only move offsets, which this program does not report. */
static void check_later_step(const json_t *file, const char *name) {
    const json_t *step = json_object_get(file, name);
    require_type(name, step, "ByteLevel");
    char *where = text_of("tokenizer.json: %s.", name);
    refuse_others(where, step, "type add_prefix_space trim_offsets use_regex");
    free(where);
}

static void check_settings(const json_t *file, const json_t *model) {
    refuse_others("tokenizer.json: ", file, "version added_tokens pre_tokenizer model post_processor decoder");
    require(!is_set(file, "version") || !strcmp(string_at(file, "version"), "1.0"), "a version other than 1.0");

    if (is_set(model, "type")) require_type("model", model, "BPE"); /* early files have none */
    require(json_is_array(json_object_get(model, "merges")) && json_is_object(json_object_get(model, "vocab")),
            "a model other than BPE");
    refuse_others("tokenizer.json: model.", model,
                  "type vocab merges fuse_unk"); /* nothing to fuse without unk_token */

    if (is_set(file, "post_processor")) check_later_step(file, "post_processor");
    check_later_step(file, "decoder");
}

static token *spell(tokenizer *t, const json_t *id, token_kind kind, const char *text) {
    if (!json_is_integer(id) || (size_t)json_integer_value(id) >= (size_t)t->token_count || !*text)
        fail("tokenizer.json: the token \"%s\" is empty or has no valid id", text);
    return vocabulary_set(t, (int32_t)json_integer_value(id), kind, text, strlen(text));
}

static void read_tokens(tokenizer *t, json_t *vocabulary, const json_t *added) {
    const char *text;
    json_t *value;
    json_object_foreach(vocabulary, text, value) spell(t, value, MERGED, text);

    for (size_t i = 0; (value = json_array_get(added, i)); i++) {
        refuse_others("tokenizer.json: an added token's ", value, "id content special normalized");
        token_kind kind = is_set(value, "special") ? CONTROL : ADDED;
        token *made = spell(t, json_object_get(value, "id"), kind, string_at(value, "content"));
        made->is_late = is_set(value, "normalized");
    }
}

tokenizer *tokenizer_from_folder(const char *folder) {
    json_t *file = read_json(folder, "tokenizer.json"), *model = json_object_get(file, "model");
    json_t *vocabulary = json_object_get(model, "vocab"), *added = json_object_get(file, "added_tokens");
    check_settings(file, model);

    tokenizer *t = vocabulary_new(json_object_size(vocabulary) + json_array_size(added), false);
    read_pre_tokenizer(t, file);
    read_tokens(t, vocabulary, added);
    vocabulary_index(t);
    vocabulary_read_merges(t, json_object_get(model, "merges"));
    json_decref(file);
    return t;
}
