/* Numbers and sizes that come from a shape. The user's graph keeps that fact, for resizing and for ranks; the copy that
 * is compiled has plain constants. */
#pragma once
#include "ir/graph/build.h"

/* The number of elements along some axes of x, as a scalar of that type. */
ir_node *ir_count(ir_node *x, unsigned axes, kn_dtype dtype);
int64_t ir_count_value(const ir_node *count);
/* `value`, with the note that the size of one axis is this count; or with that length, if it is one. */
ir_node *ir_extent(ir_node *value, int axis, ir_node *count);
/* `value`, with the note that it was built for this count as it is now. Such notes can stand for the count in turn. */
ir_node *ir_built_for(ir_node *value, ir_node *count);
static inline bool ir_is_built_for(const ir_node *n) { return n->op == IR_EXTENT && n->attr_count == 0; }
/* `value`, with the note that it has its shape from x. */
ir_node *ir_shaped_like(ir_node *value, ir_node *x);
/* ir_reduce, but axes of size 1 stay in the node: one of them may be a batch of one row. */
ir_node *ir_reduce_as_given(ir_op op, ir_node *x, unsigned axes);
/* n / (n - 1) for that many values, as an f64 scalar: what makes their variance unbiased. */
ir_node *ir_variance_correction(ir_node *x, unsigned axes);

/* Of a list of sizes: the operand that element `*index` is a copy of, and its index there; NULL if it is computed. */
ir_node *ir_copied_from(const ir_node *list, int64_t *index);

/* For a rewriter: what the described node is without these facts; NULL if it holds none. */
ir_node *ir_without_count(ir_graph *g, const ir_node *described);
