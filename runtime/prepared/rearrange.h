/* Moving a tensor's elements into another order, and back. Most of preparing is no more than that, and needs no
 * generated code. */
#pragma once
#include "runtime/memory.h"

enum { COPY_AXES = 8, MOST_COPIES = 4 };
enum { PLAIN, ARRANGED }; /* the two sides of a copy */

/* For each point of the axes, one element. All numbers count elements. */
typedef struct strided_copy {
    int64_t rank, offset[2];
    struct copy_axis {
        int64_t extent, stride[2];
    } axes[COPY_AXES];
} strided_copy;

/* It has no padding, so its bytes can be hashed. No two elements go to one place. */
typedef struct rearrangement {
    int64_t element_bytes, count;
    strided_copy copies[MOST_COPIES];
} rearrangement;

/* Puts the axes in one order for any spelling of the same copy, and joins those that both sides step through as one. */
void normalize_copy(strided_copy *c);
/* Whether it provably reads each of `size` elements exactly once, so that it can be undone. */
bool rearrangement_is_lossless(const rearrangement *r, int64_t size);
/* Writes the side `to_side` from the other. `parallel` may be NULL. */
void rearrange(const rearrangement *r, int to_side, void *to, const void *from, const kn_parallel *parallel);
