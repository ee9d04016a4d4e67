#pragma once
#include "ir/graph/lengths/lengths.h"

/* The input that a kn_length is, or NULL for any other value. */
const ir_node *length_input(const ir_node *length);
/* If the output has lengths, adds the one that has its shape. */
void add_shape_output(const char *name, ir_node *x);
