/* From .kiln text (see docs/formats.md) to a graph. */
#pragma once
#include "ir/graph/graph.h"

typedef struct ir_text {
    const char *path; /* for messages; may be NULL */
    const char *text;
    size_t bytes;
    /* Finds the tensor file that the text names, for the parser to free. NULL if there is nowhere to look. */
    kn_weights *(*open_tensors)(const char *path, const char *name, uint64_t digest, kn_error *error);
} ir_text;

/* NULL on an error, which starts with the path, line and column. */
ir_graph *ir_parse(const ir_text *source, kn_error *error);
