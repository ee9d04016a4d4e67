/* Which axes of an entry's arguments have run-time lengths, and what those will be before it runs. */
#pragma once
#include "ir/graph/graph.h"
#include "kiln/lengths.h"

typedef struct axis_length {
    kn_axis_range range;
    int input; /* the place of the one that the range names, or -1 */
    int step;  /* that computes it, or -1 if data decides it */
} axis_length;

typedef struct argument_lengths {
    axis_length at[KN_MAX_RANK];
    int shape_output; /* an output's: the place of the one that has its real shape */
    bool is_foreseen; /* data decides none of them */
} argument_lengths;

/* An op on integer scalars, whose operands are earlier steps. */
typedef struct length_step {
    ir_op op;
    kn_dtype dtype, operand_type;
    int operands[3];
    scalar value; /* a constant, or an input's place */
} length_step;

typedef struct entry_lengths {
    const argument_lengths **of[2]; /* for each input and each output, or NULL; both are NULL if none has any */
    LIST(length_step) steps;
} entry_lengths;

static inline const argument_lengths *lengths_of_argument(const entry_lengths *all, kn_role role, int index) {
    return role <= KN_OUTPUTS && all->of[role] ? all->of[role][index] : NULL;
}

/* The entry's list of outputs, with the shape of each one that has lengths. `a` has a trap. */
kn_entry with_shape_outputs(arena *a, const kn_entry *given);
/* `g` is the entry's copy of `source`, with its lengths still in it. Both arenas have a trap. */
entry_lengths describe_lengths(arena *kept, arena *temporary, const ir_graph *source, const ir_graph *g);
/* From what kn_program_output_shapes gave, to what the run has written. */
kn_shape shape_after_run(kn_shape room, const int64_t *reported);
