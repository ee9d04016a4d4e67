/* Finding and reading a Hugging Face model's files. Throughout this program, an error ends it with a message. */
#pragma once
#include <jansson.h>
#include <stdbool.h>

__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);
/* Zeroed memory, for free. */
void *allocate(size_t count, size_t size);
/* A new string, for free. */
__attribute__((format(printf, 1, 2))) char *text_of(const char *format, ...);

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
