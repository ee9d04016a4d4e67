/* From .kiln text (see docs/formats.md) to a graph. */
#pragma once
#include "ir/graph/graph.h"

typedef struct ir_source {
    const char *path; /* for messages; may be NULL */
    const char *text;
    size_t bytes;
    /* Finds the tensor file that the text names, for the parser to free. NULL if there is nowhere to look. */
    kn_weights *(*open_tensors)(const char *path, const char *name, uint64_t digest, kn_error *error);
} ir_source;

/* NULL on an error, which starts with the path, line and column. */
ir_graph *ir_parse(const ir_source *source, kn_error *error);
