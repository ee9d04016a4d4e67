/* What layers share. */
#pragma once
#include "frontend/ops/elementwise/complex.h"

/* For BEGIN: an operand that may be NULL is checked like the others if it is there. */
#define OPTIONAL(value, other) ((value) ? (value) : (other))

/* NAME.suffix, of the type of `x` or else f32, uniform within 1 / sqrt(fan_in) as in PyTorch. */
ir_node *uniform_parameter(ir_node *x, const char *name, const char *suffix, kn_shape shape, int64_t fan_in);
ir_node *constant_parameter(ir_node *x, const char *name, const char *suffix, kn_shape shape, double value);

/* unify_tensors with AS_FLOAT, for an op that refuses complex values. */
kn_dtype unify_reals(int count, kn_value *values);
/* x minus its largest real part along the axes, through which no derivative passes: softmax does not depend on it. */
ir_node *below_peak(ir_node *x, unsigned axes);
/* exp(-|x|), which cannot overflow. A select chooses the sign, so that derivatives at 0 are right too. */
ir_node *exp_of_negated_size(ir_node *x, ir_node **negative);
/* A vector, shaped to broadcast along the second axis of x. */
ir_node *per_channel(ir_node *vector, const ir_node *x);
/* Splits an axis into [groups, the rest]. */
ir_node *split_groups(ir_node *x, int axis, int64_t groups);
/* Joins `first` and `second`, both [..., n], to [..., 2n], taking from each in turn. */
ir_node *interleave(ir_node *first, ir_node *second);

/* Extends a product of real values, linear in each, to complex ones. */
typedef ir_node *(*real_product)(ir_node *a, ir_node *b, const void *context);
ir_node *bilinear(real_product product, ir_node *a, ir_node *b, const void *context);
