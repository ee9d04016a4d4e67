/* The disk cache of object code. Nothing here fails: whatever goes wrong only costs a compilation. */
#pragma once
#include "codegen/codegen.h"

enum { CACHE_KEY_BYTES = 32 };

typedef struct cache_entry {
    uint8_t key[CACHE_KEY_BYTES];
    char folder[4000], path[4096];
} cache_entry;

/* Where the module's objects belong, creating the folder (NULL: the default). False if there is none to be trusted. */
bool cache_locate(cache_entry *entry, const char *folder, const lir_module *m);
/* False if the entry is missing or damaged, or if another user owns it or can write it. */
bool cache_load(const cache_entry *entry, object_set *out);
/* Then removes the least recently used entries, down to `most_bytes`. */
void cache_store(const cache_entry *entry, const object_set *objects, size_t most_bytes);
