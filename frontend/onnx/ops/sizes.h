/* Sizes that a model reads from shapes. They stay counts, so that they follow the batch (see ir/graph/counts.h). */
#pragma once
#include "frontend/onnx/ops/op.h"

/* The number of elements along some axes of x, as an i64 scalar that is known at import. */
ir_node *count_along(onnx_op *o, ir_node *x, unsigned axes);
/* `value`, whose last axes got their sizes from the elements of `sizes`, with a note for each that is a count. */
ir_node *sized_by(onnx_op *o, ir_node *value, ir_node *sizes);
