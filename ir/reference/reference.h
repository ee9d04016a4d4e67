/* The reference interpreter: plain C on libm, one element at a time, sharing no code with the generator.
 * It is the tests' oracle and the constant folder. Floats are computed in double and rounded once for each node. */
#pragma once
#include "ir/graph/graph.h"

/* One element of an elementwise op whose data operands have type `dtype`. Not for casts or complex parts. */
scalar reference_scalar(ir_op op, kn_dtype dtype, scalar a, scalar b, scalar c);

/* Computes a node that has no body from its operands' row-major data. */
void reference_node(const ir_node *n, const void *const *operands, void *result);

/* Of a PACK or an UNPACK: the size of the elements that exist. */
int64_t reference_dense_bytes(const ir_node *n, const void *const *operands);

/* Runs a graph without KEY nodes. `variables` has a pointer for each of the graph's, in order. */
bool reference_run(const ir_graph *g, const void *const *inputs, void *const *variables, void *const *outputs,
                   kn_error *error);
