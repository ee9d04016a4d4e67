/* Integers of 4 and 2 bits. They stay packed where they are stored, and are i8 or u8 views of those bytes. */
#pragma once
#include "frontend/onnx/ops/op.h"

/* Its `bits` are 0 for a value of any other type. */
onnx_narrow narrowness_of(const onnx_scope *scope, const char *name);
onnx_narrow narrow_input(const onnx_op *o, int index);
void mark_narrow(onnx_scope *scope, const char *name, onnx_narrow narrow);

/* Before an op is built: one that only moves elements keeps their type, and one that cannot take them is refused. */
void pass_on_narrowness(onnx_op *o);
void refuse_narrow_inputs(onnx_op *o);

/* A stored tensor's values, from the node that has its bytes. */
ir_node *unpacked(const onnx_tensor *t, ir_node *stored, onnx_narrow *narrow);
/* kn_gather, of the bytes if x has any. */
ir_node *gather_packed(ir_node *x, onnx_narrow narrow, ir_node *indices, int axis);
/* A cast that wraps. */
ir_node *low_bits(ir_node *x, kn_dtype type, int bits);
/* i8 or u8 levels, held within the range of so many bits. */
ir_node *saturated(ir_node *levels, int bits);
