#pragma once
#include "ir/graph/graph.h"

/* `steps`, which are the integers `levels` less a zero point, as floats of that type. If a quantiser made the levels,
 * the derivative passes to what it rounded. */
ir_node *onnx_straight_through(ir_node *levels, ir_node *steps, kn_dtype type);
