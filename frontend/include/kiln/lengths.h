/* Run-time lengths: one program for inputs of any size up to a bound. See docs/lengths.md. */
#ifndef KILN_LENGTHS_H
#define KILN_LENGTHS_H

#include "kiln/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An input, an i64 scalar. A run fails, and changes no state, unless it lies from `low` to `high`. */
KN_API kn_value kn_length(kn_graph *graph, const char *name, int64_t low, int64_t high);
/* An input whose sizes are bounds. For each axis, `lengths` has NULL or a kn_length that stays within the bound. A run
 * supplies a dense tensor of the real size. */
KN_API kn_value kn_input_with_lengths(kn_graph *graph, const char *name, kn_dtype dtype, kn_shape shape,
                                      const kn_value *lengths);
/* The real size of an axis as an i64 scalar, whether it has a length or not. kn_dim gives the bound. */
KN_API kn_value kn_length_of(kn_value x, int axis);
/* The first `length` elements along an axis, with zeros where x has fewer. The size stays as a bound, and the run fails
 * for a length beyond it. NULL gives the whole size again. */
KN_API kn_value kn_with_length(kn_value x, int axis, kn_value length);
/* Whether an axis has a run-time length. */
KN_API bool kn_has_length(kn_value x, int axis);

/* An output with lengths is written densely, and is followed by an i64 output with its real shape. That one's name has
 * this suffix. */
#define KN_SHAPE_SUFFIX ".shape"

#ifdef __cplusplus
}
#endif
#endif
