/* Reading graphs of format 1. */
#pragma once
#include "ir/graph/graph.h"

/* ir_add for a node as format 1 describes it. The graph's current origin has to be the node's. */
ir_node *ir_add_version_1(ir_graph *g, const ir_node *described);
