/* Sizes that a model reads from shapes. They stay counts, so that they follow the batch (see ir/graph/counts.h). Where
 * one goes into a setting that cannot follow, the graph says that it was built for that count. */
#pragma once
#include "frontend/onnx/ops/op.h"

/* The number of elements along some axes of x, as an i64 scalar that is known at import. */
ir_node *count_along(onnx_op *o, ir_node *x, unsigned axes);
/* `value`, whose last axes got their sizes from the elements of `sizes`, with a note for each that is a count. */
ir_node *sized_by(onnx_op *o, ir_node *value, ir_node *sizes);
/* These elements of a setting only repeat sizes that the op's operands have, and so follow them. */
void follows_operands(onnx_op *o, const ir_node *setting, onnx_elements elements);
/* Whether x is made from a Range whose length is a count. */
bool is_counted_range(const ir_node *x);

/* Whether a count goes into x. */
bool depends_on_count(onnx_op *o, ir_node *x);
/* Once the op is built: adds the counts that went into its settings, and are not followed, to those of its scope. */
void note_fixed_counts(onnx_op *o);
