/* Whether strided tensors share bytes. The answer is exact, so views that only interleave pass. */
#pragma once
#include "kiln/runtime.h"

typedef struct strided {
    char *data;
    kn_shape shape;
    int64_t element_bytes;
    int64_t strides[KN_MAX_RANK]; /* in bytes */
} strided;

typedef enum overlap { APART, OVERLAPPING, NO_MEMORY_TO_TELL } overlap;

/* Whether all its addresses can be computed without overflow, which the other two take for granted. */
bool is_addressable(const strided *x);
overlap overlap_between(const strided *a, const strided *b);
overlap overlap_within(const strided *x);
