/* Between numbers and the integer levels that stand for them. The compiler knows quantised values by these nodes. */
#pragma once
#include "ir/graph/graph.h"

/* Rounds, adds the zero point unless that is NULL, and saturates. Both have one shape. */
ir_node *levels_of_steps(ir_node *steps, ir_node *zero, kn_dtype type);
/* The levels less the zero point, in i32. */
ir_node *steps_of_levels(ir_node *levels, ir_node *zero);
/* Those steps as floats of that type. If a quantiser made the levels, the derivative passes to what it rounded. */
ir_node *straight_through(ir_node *levels, ir_node *steps, kn_dtype type);
/* The values of `rounded`, with the derivative of `exact`. */
ir_node *with_slope_of(ir_node *rounded, ir_node *exact);

/* Fields of so many bits, in i32, from u8 [..., runs * run]. Each run of bytes gives the lowest field of each of its
 * bytes, then the next field of each, and so on. */
ir_node *unpack_fields(ir_node *bytes, int bits, int64_t run);
