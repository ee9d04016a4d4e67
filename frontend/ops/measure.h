/* Sizes as numbers. An op checks its operands' lengths only if its elements are needed, so such a number takes over the
 * checks of the ops under the value that it measures. */
#pragma once
#include "ir/graph/graph.h"

/* The elements that exist along those axes, as an i64. */
ir_node *measured_count(ir_node *x, unsigned axes);
/* The number without such checks, since a length outlives its branch or loop. They move to *x, unless x is NULL. */
ir_node *as_length_for(ir_node **x, ir_node *number);
