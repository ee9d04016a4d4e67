/* A hash table from strings to pointers, inside an arena. Keys are not copied. */
#pragma once
#include "runtime/memory.h"

typedef struct name_table {
    struct name_slot {
        const char *name;
        void *value;
    } *slots;
    size_t count, capacity;
} name_table;

void *names_get(const name_table *table, const char *name);
bool names_put(arena *a, name_table *table, const char *name, void *value);

/* False for NULL. */
bool is_c_identifier(const char *name);
