/* What ir_add does about lengths. Both get a description whose shape has been checked. */
#pragma once
#include "ir/graph/lengths/lengths.h"

/* What to add in its place, or NULL. */
ir_node *respell_for_lengths(ir_graph *g, const ir_node *n);
/* NULL if no axis has one. Unless it is NULL, `*holds` gets what the run has to check for the node, or stays NULL. */
const ir_lengths *infer_lengths(ir_graph *g, const ir_node *n, ir_node **holds);

/* Whether n is a check that only compares i64 scalars, as those of sizes do. */
bool is_check_of_sizes(const ir_node *n);
/* What the run checks of lengths if it computes the tensor n, or NULL. */
ir_node *condition_on_sizes(const ir_node *n);

#define IR_UNEQUAL_LENGTHS "its operands' run-time lengths differ, or are too short for it"

/* A part of both. False if the elements have to move, because the gaps between them lie elsewhere afterwards. */
bool reshape_lengths(const ir_node *n, ir_lengths *lengths);
