/* Patterns, as kn_matches describes them, for the values of any graph. `g` only lends memory, and takes its failure. */
#pragma once
#include "ir/graph/graph.h"

typedef struct named {
    const char *name;
    ir_node *value;
    bool has_aliases; /* those of the variable that it is count too */
} named;
typedef LIST(named) named_list;

static inline named named_source(ir_node *x) { return (named){x->name, x, true}; }

bool fits_pattern(ir_graph *g, named x, const char *pattern);
/* The first glob that adds to the pattern but fits none of these; NULL if there is no such glob. */
const char *idle_glob(ir_graph *g, named_list candidates, const char *pattern);
