/* Option structs start with their size, so that programs built against an older, shorter one keep working. */
#pragma once
#include <string.h>

static inline void overlay_options(void *defaults, size_t size, const void *given) {
    size_t given_size = given ? *(const size_t *)given : 0;
    if (given_size > sizeof(size_t)) memcpy(defaults, given, given_size < size ? given_size : size);
}

/* Fills `defaults` in from `given`, which may be NULL. False if that was not started from its initialiser. */
#define READ_OPTIONS(defaults, given)                                                                                  \
    (overlay_options(&(defaults), sizeof(defaults), given), !(given) || (given)->size > sizeof(size_t))
#define OPTIONS_NOT_INITIALISED "the options must start from their KN_..._DEFAULTS initialiser"
