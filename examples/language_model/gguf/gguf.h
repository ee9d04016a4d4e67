/* A model as llama.cpp has it: one GGUF file, whose metadata holds the settings and the tokenizer. */
#pragma once
#include "llama.h"
#include "tokenizer/tokenizer.h"
#include <jansson.h>

/* The file, mapped. */
kn_weights *open_gguf(const char *path);
/* The model's weights are that set. */
llama llama_from_gguf(kn_weights *file);
tokenizer *tokenizer_from_gguf(const kn_weights *file);

/* ---- Metadata. A fallback of NULL or 0 means that the key has to be there. ---- */

const char *text_in(const kn_weights *file, const char *key, const char *fallback);
double number_in(const kn_weights *file, const char *key, double fallback); /* above 0 */
int size_in(const kn_weights *file, const char *key, int fallback);
bool flag_in(const kn_weights *file, const char *key, bool fallback);
/* A token's number, or -1 if there is no such key. */
int32_t token_in(const kn_weights *file, const char *key, int32_t token_count);
/* For json_decref. */
json_t *array_in(const kn_weights *file, const char *key);

/* Ends the program if the key is there, with a value that is not among the words. */
void refuse_other_values(const kn_weights *file, const char *key, const char *words);
/* The same if a key starts with the prefix, and goes on with anything else. */
void refuse_other_keys(const kn_weights *file, const char *prefix, const char *words);
