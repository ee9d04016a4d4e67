/* What the files on graphs share. A graph runs its nodes in the order in which they were added. So a node that is not
 * captured has to depend on the one before it, and nodes that might run at the same time are refused. */
#ifndef EMULATOR_GRAPHS_H
#define EMULATOR_GRAPHS_H

#include "driver/streams.h"

typedef struct graph graph;

typedef struct {
    void *handle;
    const graph *owner;
    bool has_node, has_default, is_set;
    uint32_t default_value, value;
    uint64_t launch, thread; /* that set it last */
} condition;

struct graph {
    work work;
    CUgraph handle;
    work_list nodes;
    CUgraphNode last;
    graph *parent;   /* of a conditional node's body */
    bool is_open;    /* a capture has begun, and has not ended well */
    bool is_settled; /* it has been instantiated */
    /* Only in the outermost graph, for all that it holds: */
    LIST(condition *) conditions;
    LIST(const graph *) bodies;
    int executables;
};

graph *new_graph(graph *parent);
graph *outermost(graph *g);
/* Finds a graph or a body that may take more nodes. */
CUresult find_graph(CUgraph handle, graph **g);
/* Takes the work over. */
void append_node(graph *g, work *w);
CUresult run_nodes(const work *g);
CUresult check_may_be_nested(const graph *g, const char *as_what);

CUresult check_driver_has_conditions(void);
CUresult check_follows(const graph *g, const CUgraphNode *dependencies, const CUgraphEdgeData *edges, size_t count);
CUresult new_launch(const CUDA_KERNEL_NODE_PARAMS *k, work **result);

CUresult add_conditional(graph *g, CUDA_CONDITIONAL_NODE_PARAMS *p);
CUresult check_conditionals(const graph *g);
/* Runs an outermost graph. */
CUresult run_with_conditions(const work *g);

#endif
