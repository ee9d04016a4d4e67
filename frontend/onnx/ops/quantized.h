/* What the quantised ops share. Each spells out its meaning on the stored levels, which is the form that the compiler
 * turns into integer products. */
#pragma once
#include "frontend/onnx/ops/narrow.h"

/* A zero point may be NULL. All else broadcasts to the levels. */
ir_node *dequantized(onnx_op *o, ir_node *levels, ir_node *scale, ir_node *zero);
/* With a scale and a zero point for each block along an axis, of which the last may be short. */
ir_node *dequantized_blocks(onnx_op *o, ir_node *levels, ir_node *scale, ir_node *zero, int axis, int64_t block);
ir_node *to_levels(onnx_op *o, ir_node *steps, ir_node *zero, kn_dtype type);
/* A zero point whose elements are all one constant, as that number; any other as it is. */
ir_node *plain_zero(onnx_op *o, ir_node *zero);

typedef struct quantized {
    ir_node *levels, *scale, *zero;
} quantized;

/* To u8, by the range of x. */
quantized quantized_by_range(onnx_op *o, ir_node *x);
/* The exact sums of a matrix product of levels, as f32, times both scales. */
ir_node *scaled_product(onnx_op *o, quantized a, quantized b, ir_node *bias_steps);
/* A cast through which an integer product has the derivative of the product that it stands for. */
ir_node *cast_with_slope(onnx_op *o, ir_node *x, kn_dtype type);

/* For the ops that have the attribute channels_last. */
ir_node *channels_first(onnx_op *o, ir_node *x);
ir_node *channels_as_given(onnx_op *o, ir_node *y);
