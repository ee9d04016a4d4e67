/* Graphs: lists of captured work, which a launch queues again. */
#include "driver/streams.h"

#include <stdlib.h>

typedef struct {
    work_list nodes;
    mark last_launch; /* which the next one waits for, on whatever stream */
} graph;

static work *share(work *w) {
    w->users++;
    return w;
}

static void destroy_graph(void *object) {
    graph *g = object;
    for (size_t i = 0; i < g->nodes.count; i++) release_work(g->nodes.at[i]);
    free(g->nodes.at);
    free(g);
}

static void *add_graph(object_kind kind, const work_list *nodes) {
    graph *g = zeroed(sizeof *g);
    for (size_t i = 0; i < nodes->count; i++) *APPEND(g->nodes) = share(nodes->at[i]);
    return add_object(kind, g, destroy_graph);
}

CUgraph new_graph(const work_list *nodes) { return add_graph(GRAPH, nodes); }

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph handle, unsigned long long flags) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_pointer(executable));
    TRY(check_flags(flags, 0));
    const graph *g = find_object(GRAPH, handle);
    if (!g) return bad_handle(GRAPH, handle);

    *executable = add_graph(EXECUTABLE_GRAPH, &g->nodes);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
    ENTER(NEEDS_CONTEXT);
    graph *g = find_object(EXECUTABLE_GRAPH, executable);
    if (!g) return bad_handle(EXECUTABLE_GRAPH, executable);
    stream *s;
    TRY(use_stream(handle, &s));
    if (s->capture) return invalidate(s->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a graph is launched in it");

    device.counters.graph_launches++;
    g->last_launch = enqueue(s, NULL, g->last_launch);
    for (size_t i = 0; i < g->nodes.count; i++) g->last_launch = enqueue(s, share(g->nodes.at[i]), (mark){0});
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph handle) {
    ENTER(NEEDS_CONTEXT | RELEASES);
    return remove_object(GRAPH, handle);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    ENTER(NEEDS_CONTEXT | RELEASES);
    return remove_object(EXECUTABLE_GRAPH, executable);
}
