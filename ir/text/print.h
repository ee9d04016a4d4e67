/* A graph as text, with nodes numbered by a walk from its outputs. Sets out->failed if memory runs out. */
#pragma once
#include "ir/graph/graph.h"
#include "runtime/text.h"

enum { IR_TEXT_VERSION = 2 };

/* For reading: long constants are cut short, and origins left out. */
void ir_print(text *out, const ir_graph *g);
/* The first lines of a .kiln file. `tensor_file` is NULL if it has none. */
void ir_print_header(text *out, const char *tensor_file, uint64_t digest);
/* The rest of it. If `aside` is not NULL, the text only names large constants and stored weights, and that set gets
 * entries which point to their data. */
void ir_print_exactly(text *out, const ir_graph *g, kn_weights *aside);
void ir_print_scalar(text *out, kn_dtype dtype, scalar value);
