/* Copying a whole graph, for whatever saves, cuts, adapts or calls one. */
#pragma once
#include "ir/graph/walk.h"

/* A copy of a sound graph with only its live nodes, in which equal nodes are one, as they are after parsing. It shares
 * the stored weights. NULL on failure. */
ir_graph *live_copy(const ir_graph *source, kn_error *error);
/* The same into an empty graph, under its guard. The rule has to declare the inputs and variables. */
void copy_through(ir_rewriter *r, const ir_graph *source);
/* That rule for a plain copy. */
ir_node *declare_source(ir_rewriter *r, const ir_node *old, const ir_node *described);

/* A variable's counterpart, which has been declared within the current scope. */
ir_variable *moved_variable(ir_graph *into, const ir_variable *v);
/* Gives those their initialisers, assignments and aliases. */
void move_definitions(ir_rewriter *r, const ir_graph *source);
