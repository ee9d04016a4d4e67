/* What the ops that take a user's function, or arrays of values, have in common. */
#pragma once
#include "frontend/ops/call.h"
#include "ir/graph/closure.h"
#include "ir/graph/lengths/lengths.h"

/* The graph of the first value in either list that is not NULL. If there is none, that is reported for `op`. */
ir_graph *graph_among(const char *op, int count, const kn_value *values, int other_count, const kn_value *others);
/* Like begin_in, for an op that has `count` results. They are left alone if it can go on, since they may be the same
 * array as its operands. */
bool begin_several(ir_graph *g, const char *name, int count, kn_value *results);
/* Ends such an op with `values`, or with its error, when `values` may be NULL. */
kn_value end_several(ir_graph *g, int count, const kn_value *values, kn_value *results);

/* False, with the graph failed, unless all are values of this graph. */
bool check_values(ir_graph *g, const char *what, int count, const kn_value *values);
/* x as C numbers if `like` is floating or complex ones. */
ir_node *weak_like(ir_node *x, const ir_node *like);
/* The inverse: such numbers at full precision, as a tensor. */
static inline ir_node *at_full_precision(ir_node *x) { return cast_value(x, x->dtype); }
/* x, as a tensor of `like`'s type and shape if it is a C scalar. */
ir_node *adopted(ir_node *x, ir_node *like);
/* 0, 1, 2, ... for random streams, with the length that these values have along their first axis, if any. */
ir_node *numbered_steps(ir_graph *g, int64_t size, int count, const kn_value *rows);
/* x, with the lengths that `rows` has on its other axes. */
ir_node *with_lengths_of_a_row(ir_node *x, const ir_node *rows);
/* A closure that starts here: what is built from now on is inside it. */
ir_closure open_closure(const ir_graph *g, int region_count);
/* Calls the function on new arguments like the operands. A C scalar is passed as it is, so that it keeps its precision,
 * and results may be C scalars too. False after an error. */
bool build_region(ir_graph *g, kn_function function, void *context, int operand_count, const kn_value *operands,
                  int result_count, ir_region *region);
/* The lengths of a region's result, which hold outside it too; they may not depend on its arguments. */
ir_lengths outer_lengths(const ir_region *region, int result);
/* Closes the regions, and adds `description` around their bodies, with the captured values after its operands.
 * Returns its results, with the first region's lengths, and as C numbers where the first region gave such; NULL after
 * an error. */
kn_value *add_closed(ir_graph *g, ir_closure *closure, ir_node description);
