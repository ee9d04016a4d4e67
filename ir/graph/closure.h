/* Turning what a callback built into closed bodies. */
#pragma once
#include "ir/graph/graph.h"

/* The nodes between some new arguments and some results, still free to use any value of the graph. */
typedef struct ir_region {
    int argument_count, result_count;
    ir_node *const *arguments, **results;
    const ir_body *body; /* set by ir_close */
} ir_region;

typedef struct ir_closure {
    ir_region regions[2];
    int region_count;
    int last_outer_id; /* nodes up to this id are outside; the arguments come later */
    /* If set, random streams newer than `last_outer_stream` are mixed with this value of the first region. */
    ir_node *counter;
    int last_outer_stream;
    ir_list captured; /* set by ir_close: the outer values, which every body takes after its own arguments */
} ir_closure;

/* False, with the graph failed, on an error. */
bool ir_close(ir_graph *g, ir_closure *closure);
/* The part of that which mixes the counter into the first region's results. It runs inside ir_guarded. */
void ir_vary_streams(ir_graph *g, ir_closure *closure);
/* The part that takes a region's nodes out of the table, so that the same computation gives a new node when it is built
 * again. Otherwise a later branch would take it for an outer value, and have it computed even when it is not taken. */
void ir_enclose(ir_graph *g, int last_outer_id, const ir_region *region);
/* Whether x was built inside a region that is closed now, so that the body has a copy of it and does not read it. */
bool ir_is_enclosed(const ir_node *x);
