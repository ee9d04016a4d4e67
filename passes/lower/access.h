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
