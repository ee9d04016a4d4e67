/* What the files that place, load and store a nest's accesses share. */
#pragma once
#include "passes/lower/nest.h"

/* ---- Places, in elements ---- */

/* What a distance in the room for the bounds comes to in the access's own tensor. */
lir_value offset_of(nest *n, const stage_access *x, int64_t offset);
/* What the current point of an unrolled step adds, unless the access is dense. */
int64_t shift_of(const nest *n, const stage_access *x);
static inline lir_value row_offset_of(const nest *n, int access) { return n->row_offsets ? n->row_offsets[access] : 0; }
int64_t lane_stride(const nest *n, const stage_access *x);
/* A type for the offsets of single lanes. */
kn_dtype offset_type(const nest *n, const stage_access *x);
/* What the lanes and the computed indices add to the first lane's index, or 0. */
lir_value further_index(nest *n, const stage_access *x, kn_dtype dtype, int64_t step);
/* A scalar pointer if the lanes are `*step` apart, for a step up to `widest`; else a vector of pointers. */
lir_value locate(nest *n, int access, int64_t widest, int64_t *step);

/* ---- Loads ---- */

lir_value load_access(nest *n, int access);
/* `count` elements, from `pointer` down. */
lir_value load_backwards(nest *n, lir_value pointer, kn_dtype dtype, int count);
/* Whether each lane's place is computed from its index along a length, and from nothing else that varies. */
bool follows_a_length(const nest *n, const stage_access *x);
lir_value load_along_a_length(nest *n, int access);
/* What one axis adds to an access, if it is a dynamic one; else 0. */
lir_value computed_offset(nest *n, const stage_access *x, int axis, kn_dtype dtype);
/* 1 or -1 if an integer expression is that much more at each index along the axis than at the one before; else 0. */
int slope_of(const nest *n, int expr, int axis);

/* ---- Maps with such loads. `body` stores a vector. ---- */

/* The innermost axis beside the vector axis, if lanes look their places up and those stay the same along it; or -1. */
int axis_of_like_rows(const nest *n);
/* Goes along that axis inside the loop over the vectors. */
void for_each_column(nest *n, int rows, int lanes, void (*body)(nest *, void *));
/* False, with nothing emitted, unless the map joins parts along its vector axis. */
bool for_each_part(nest *n, int lanes, void (*body)(nest *, void *));
