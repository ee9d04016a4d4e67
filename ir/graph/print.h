#pragma once
#include "ir/graph/graph.h"
#include "runtime/text.h"

/* A graph as text, with nodes numbered by a walk from its outputs. Sets out->failed if memory runs out. */
void ir_print(text *out, const ir_graph *g);
void ir_print_scalar(text *out, kn_dtype dtype, scalar value);
