/* GGUF: a header, typed metadata, a list of tensors, and then their data, each at a multiple of the alignment. */
#pragma once
#include "runtime/files/formats.h"

/* The first failure sticks, and all that is read after it is 0. */
typedef struct gguf_reader {
    const char *data;
    size_t size, at;
    const char *place; /* "the metadata" and so on, for a message */
    bool failed;
    arena arena;
    kn_error *error;
} gguf_reader;

/* Returns false. */
bool gguf_fail(gguf_reader *r, kn_status status, const char *format, ...) PRINTF_LIKE(3);
/* The next bytes, or NULL. */
const char *gguf_take(gguf_reader *r, uint64_t bytes);
/* An unsigned number of so many bytes. */
uint64_t gguf_number(gguf_reader *r, size_t bytes);
/* Whether the rest of the file could hold so many things, each of at least so many bytes. */
bool gguf_has_room(gguf_reader *r, uint64_t count, size_t bytes, const char *things);
/* A key or a tensor's name, in the reader's arena; NULL on failure. */
const char *gguf_name(gguf_reader *r);

bool gguf_read_metadata(gguf_reader *r, uint64_t count, kn_weights *file);
/* A key's value as a natural number: `fallback` if there is no such key, and -1 if it has anything else. */
int64_t gguf_natural(const kn_weights *file, const char *key, int64_t fallback);
