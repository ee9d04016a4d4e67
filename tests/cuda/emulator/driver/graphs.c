/* Graphs: lists of captured work, which a launch queues again. */
#include "driver/streams.h"

#include <stdlib.h>

static work *share(work *w) {
    w->users++;
    return w;
}

static void destroy_graph(void *object) {
    work_list *nodes = object;
    for (size_t i = 0; i < nodes->count; i++) release_work(nodes->at[i]);
    free(nodes->at);
    free(nodes);
}

static void *add_graph(object_kind kind, const work_list *nodes) {
    work_list *copy = zeroed(sizeof *copy);
    for (size_t i = 0; i < nodes->count; i++) *APPEND(*copy) = share(nodes->at[i]);
    return add_object(kind, copy, destroy_graph);
}

CUgraph new_graph(const work_list *nodes) { return add_graph(GRAPH, nodes); }

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_pointer(executable));
    TRY(check_flags(flags, 0));
    const work_list *nodes = find_object(GRAPH, graph);
    if (!nodes) return bad_handle(GRAPH, graph);

    *executable = add_graph(EXECUTABLE_GRAPH, nodes);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
    ENTER(NEEDS_CONTEXT);
    const work_list *nodes = find_object(EXECUTABLE_GRAPH, executable);
    if (!nodes) return bad_handle(EXECUTABLE_GRAPH, executable);
    stream *s;
    TRY(use_stream(handle, &s));
    if (s->capture) return invalidate(s->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a graph is launched in it");

    device.counters.graph_launches++;
    for (size_t i = 0; i < nodes->count; i++) enqueue(s, share(nodes->at[i]), (mark){0});
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    ENTER(NEEDS_CONTEXT | RELEASES);
    return remove_object(GRAPH, graph);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    ENTER(NEEDS_CONTEXT | RELEASES);
    return remove_object(EXECUTABLE_GRAPH, executable);
}
