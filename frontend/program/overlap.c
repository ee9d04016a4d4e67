/* The usual layouts are settled by their extents. For the others, one tensor marks its bytes in a bitmap, and the other
 * looks for marks: no more work than the copy that a strided tensor needs on each run. */
#include "frontend/program/overlap.h"
#include "runtime/memory.h"
#include <stdlib.h>

typedef struct extent {
    uintptr_t first, end;
} extent;

/* A bit for each unit of 2^shift bytes in the range. */
typedef struct bitmap {
    extent range;
    int shift;
    uint8_t *bits;
} bitmap;

typedef enum visit { MARK = 1, LOOK = 2 } visit;

bool is_addressable(const strided *x) {
    uintptr_t below = (uintptr_t)x->data, above = INTPTR_MAX - (uintptr_t)x->element_bytes;
    for (int d = 0; d < x->shape.rank; d++) {
        int64_t reach;
        if (__builtin_mul_overflow(x->strides[d], x->shape.dims[d] - 1, &reach)) return false;
        if (reach < 0 ? __builtin_add_overflow(below, reach, &below) : __builtin_sub_overflow(above, reach, &above))
            return false;
    }
    return true;
}

static extent extent_of(const strided *x) {
    extent e = {(uintptr_t)x->data, (uintptr_t)x->data + (uintptr_t)x->element_bytes};
    for (int d = 0; d < x->shape.rank; d++) {
        int64_t reach = x->strides[d] * (x->shape.dims[d] - 1);
        *(reach < 0 ? &e.first : &e.end) += (uintptr_t)reach;
    }
    return e;
}

/* Whether it found a mark among the elements from `axis` on. */
static bool visit_elements(const bitmap *map, const strided *x, int axis, uintptr_t at, visit how) {
    if (axis < x->shape.rank) {
        for (int64_t i = 0; i < x->shape.dims[axis]; i++)
            if (visit_elements(map, x, axis + 1, at + (uintptr_t)(i * x->strides[axis]), how)) return true;
        return false;
    }

    for (uintptr_t end = at + (uintptr_t)x->element_bytes; at < end; at += (uintptr_t)1 << map->shift) {
        if (at < map->range.first || at >= map->range.end) continue;
        uintptr_t unit = (at - map->range.first) >> map->shift;
        if (how & LOOK && map->bits[unit / 8] >> unit % 8 & 1) return true;
        if (how & MARK) map->bits[unit / 8] |= (uint8_t)(1 << unit % 8);
    }
    return false;
}

/* Strides are whole elements, so every element starts and ends at a multiple of the unit. `b` is NULL to compare the
 * elements of `a` with each other. */
static overlap search(extent range, const strided *a, const strided *b) {
    uint64_t sizes = (uint64_t)a->element_bytes;
    if (b) sizes |= (uint64_t)b->element_bytes | ((uintptr_t)a->data - (uintptr_t)b->data);
    bitmap map = {range, __builtin_ctzll(sizes), NULL};
    map.bits = memory_zeroed(((range.end - range.first) >> map.shift) / 8 + 1);
    if (!map.bits) return NO_MEMORY_TO_TELL;

    bool found = visit_elements(&map, a, 0, (uintptr_t)a->data, b ? MARK : MARK | LOOK) ||
                 (b && visit_elements(&map, b, 0, (uintptr_t)b->data, LOOK));
    kn_free(map.bits);
    return found ? OVERLAPPING : APART;
}

overlap overlap_between(const strided *a, const strided *b) {
    if (!kn_shape_size(a->shape) || !kn_shape_size(b->shape)) return APART;
    extent both = extent_of(a), other = extent_of(b);
    if (other.first > both.first) both.first = other.first;
    if (other.end < both.end) both.end = other.end;
    return both.first < both.end ? search(both, a, b) : APART;
}

/* Whether a step along the axis clears all that the axes of shorter steps span. */
static bool clears_inner_axes(const strided *x, int axis) {
    int64_t step = llabs(x->strides[axis]), span = x->element_bytes;
    for (int d = 0; d < x->shape.rank; d++)
        if (d != axis && llabs(x->strides[d]) <= step) span += llabs(x->strides[d]) * (x->shape.dims[d] - 1);
    return step >= span;
}

overlap overlap_within(const strided *x) {
    if (!kn_shape_size(x->shape)) return APART;
    for (int d = 0; d < x->shape.rank; d++)
        if (x->shape.dims[d] > 1 && !clears_inner_axes(x, d)) return search(extent_of(x), x, NULL);
    return APART;
}
