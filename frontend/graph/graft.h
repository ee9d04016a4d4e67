/* Copying a whole graph, for whatever saves or cuts one. */
#pragma once
#include "ir/graph/graph.h"

/* A copy of a sound graph with only its live nodes, in which equal nodes are one, as they are after parsing. It shares
 * the stored weights. NULL on failure. */
ir_graph *live_copy(const ir_graph *source, kn_error *error);
