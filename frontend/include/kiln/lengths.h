/* Run-time lengths: one program for inputs of any size up to a bound. See docs/lengths.md. */
#ifndef KILN_LENGTHS_H
#define KILN_LENGTHS_H

#include "kiln/program.h"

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

/* The sizes that an axis can have. */
typedef struct kn_axis_range {
    bool has_length;
    int64_t low, high;  /* 0 and the bound, for a length that the graph computes */
    const char *length; /* the name of the kn_length that it is, or NULL */
} kn_axis_range;

/* All zero if there is no such axis. */
KN_API kn_axis_range kn_range_of(kn_value x, int axis);
/* The same for what kn_program_tensor describes, whose sizes are the bounds. */
KN_API kn_axis_range kn_program_range(const kn_program *program, int entry, kn_role role, int index, int axis);
/* Fills in a shape for each output: that which a run on these inputs would write, and so all that its buffer has to
 * hold. Only the inputs that are single integers are read. Returns false if data decides some axis, which then has its
 * bound. If an integer that it needs is in a GPU's memory, all axes have their bounds. */
KN_API bool kn_program_output_shapes(const kn_program *program, int entry, const void *const *inputs, kn_shape *shapes);

#ifdef __cplusplus
}
#endif
#endif
