/* Public structs that start with their size. None ends in padding, so any field that is added changes that size. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

/* Whether some version's struct could have this size. Any other number was not written by its initialiser. */
static inline bool is_struct_size(size_t size) {
    enum { LARGEST_STRUCT = 4096 };
    return size > sizeof(size_t) && size <= LARGEST_STRUCT && size % _Alignof(size_t) == 0;
}

static inline bool is_from_later_version(size_t size, size_t known) { return size > known && is_struct_size(size); }
