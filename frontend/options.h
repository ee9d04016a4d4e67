/* Option structs start with their size, so that programs built against an older, shorter one keep working. */
#pragma once
#include "runtime/sized.h"
#include <string.h>

static inline bool overlay_options(void *defaults, size_t size, const void *given) {
    if (!given) return true;
    size_t given_size = *(const size_t *)given;
    if (!is_struct_size(given_size) || given_size > size) return false;
    memcpy(defaults, given, given_size);
    return true;
}

/* Fills `defaults` in from `given`, which may be NULL. False, with `defaults` unchanged, if its size is wrong. */
#define READ_OPTIONS(defaults, given) overlay_options(&(defaults), sizeof(defaults), given)
/* Why READ_OPTIONS has failed. */
#define OPTIONS_FAULT(given)                                                                                           \
    (is_from_later_version((given)->size, sizeof *(given))                                                             \
         ? "the options have fields that this library lacks: the program was built against a newer Kiln"               \
         : "the options must start from their KN_..._DEFAULTS initialiser")
