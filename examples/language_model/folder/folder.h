/* A model as Hugging Face has it: a folder with config.json, model.safetensors and tokenizer.json. */
#pragma once
#include "llama.h"
#include "tokenizer/tokenizer.h"
#include <jansson.h>

llama llama_from_folder(const char *folder);
tokenizer *tokenizer_from_folder(const char *folder);

/* `model` itself if it is a folder; else where the hub's local cache has the model of that name. For free. */
char *find_folder(const char *model);
json_t *read_json(const char *folder, const char *file);
/* Whether the object has `key`, with a value other than null, false or "". */
bool is_set(const json_t *object, const char *key);
/* Ends the program if the object has a key that is set, and is not among the words of `known`. Listing what is
 * understood, and not what is known to matter, also catches the settings that the format gains later. */
void refuse_others(const char *where, const json_t *object, const char *known);
/* The string at `key`, or "". */
const char *string_at(const json_t *object, const char *key);
