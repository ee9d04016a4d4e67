#pragma once
#include "ir/graph/graph.h"

/* What an optimizer does to each gradient, in f32 or wider. `loss` is NULL if it was only given the gradient. */
ir_node *gradient_across_ranks(ir_node *gradient, const char *name, ir_node *loss);
