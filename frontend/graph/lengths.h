#pragma once
#include "ir/graph/lengths/lengths.h"

/* The input that a kn_length is, or NULL for any other value. */
const ir_node *length_input(const ir_node *length);
/* The dense input, if x is one with its lengths; else x. */
ir_node *declared_form(ir_node *x);
/* NULL if memory ran out. */
const char *shape_output_name(arena *a, const char *name);
/* If the output has lengths, adds the one that has its shape. */
void add_shape_output(const char *name, ir_node *x);
