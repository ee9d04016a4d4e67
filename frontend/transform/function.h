/* What the ops that take a user's function, or arrays of values, have in common. */
#pragma once
#include "frontend/ops/call.h"
#include "ir/graph/closure.h"

/* Like begin_in, for an op that has `count` results. They are left alone if it can go on, since they may be the same
 * array as its operands. */
bool begin_several(ir_graph *g, const char *name, int count, kn_value *results);
/* Ends such an op with `values`, or with its error, when `values` may be NULL. */
kn_value end_several(ir_graph *g, int count, const kn_value *values, kn_value *results);
/* The same with the results of a control op, from the one at `first`. */
kn_value end_control(ir_node *control, int first, int count, kn_value *results);

/* False, with the graph failed, unless all are values of this graph. */
bool check_values(ir_graph *g, const char *what, int count, const kn_value *values);
/* x, as a tensor of `like`'s type and shape if it is a C scalar. */
ir_node *adopted(ir_node *x, ir_node *like);
/* A closure that starts here: what is built from now on is inside it. */
ir_closure open_closure(const ir_graph *g, int region_count);
/* Calls the function on new arguments like the operands. A C scalar is passed as it is, so that it keeps its precision,
 * and results may be C scalars too. False after an error. */
bool build_region(ir_graph *g, kn_function function, void *context, int operand_count, const kn_value *operands,
                  int result_count, ir_region *region);
/* Closes the regions, and adds `description` around their bodies, with the captured values after its operands. */
ir_node *add_closed(ir_graph *g, ir_closure *closure, ir_node description);
