/* What layers share. */
#pragma once
#include "frontend/ops/call.h"

/* NAME.suffix, of the type that `x` is computed as, uniform within 1 / sqrt(fan_in) as in PyTorch. */
ir_node *uniform_parameter(ir_node *x, const char *name, const char *suffix, kn_shape shape, int64_t fan_in);
ir_node *constant_parameter(ir_node *x, const char *name, const char *suffix, kn_shape shape, double value);
/* x minus its largest value along the axes, through which no derivative passes: softmax does not depend on it. */
ir_node *below_peak(ir_node *x, unsigned axes);
