/* Shape and type rules. Every node passes through them, whoever made it, so they are also the verifier. */
#pragma once
#include "ir/graph/graph.h"

/* Sets the type, shape (kept in `storage`) and size of `n`, or fails the graph. The description supplies the type of a
 * source, cast or bitcast, and the shape of a source, reshape, broadcast, slice or skew. */
bool ir_infer(ir_graph *g, ir_node *n, int64_t storage[IR_MAX_RANK]);
/* Whether the op is linear, has complex operands and so is built once for each part. */
bool ir_works_by_parts(const ir_node *description);

/* The part of ir_infer for control ops and their results. */
bool ir_infer_control(ir_graph *g, ir_node *n, int64_t *shape);
/* A pass: checks that an ir_body is closed, and sets its nesting. */
void ir_check_body(ir_graph *g, void *body);

/* Fails the graph and is false. */
#define IR_REFUSE(g, ...) (ir_fail(g, __VA_ARGS__), false)
