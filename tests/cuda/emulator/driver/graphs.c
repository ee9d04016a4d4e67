/* Graphs: lists of work, which is captured or added node by node, and which a launch does again. */
#include "driver/graphs.h"

#include <stdlib.h>

typedef struct {
    graph *graph;
    mark last_launch; /* which the next one waits for, on whatever stream */
} executable_graph;

CUresult run_nodes(const work *g) {
    const work_list *nodes = &((const graph *)g)->nodes;
    for (size_t i = 0; i < nodes->count; i++) TRY(run_work(nodes->at[i]));
    return CUDA_SUCCESS;
}

static void end_graph(work *w) {
    graph *g = (graph *)w;
    for (size_t i = 0; i < g->nodes.count; i++) release_work(g->nodes.at[i]);
    for (size_t i = 0; i < g->conditions.count; i++) {
        remove_object_if_live(CONDITION, g->conditions.at[i]->handle);
        free(g->conditions.at[i]);
    }
    remove_object_if_live(BODY, g->handle);
    free(g->nodes.at);
    free(g->conditions.at);
    free(g->bodies.at);
}

static void release_graph(void *object) { release_work(object); }

/* A body belongs to its node, and any other graph to its handle. */
graph *new_graph(graph *parent) {
    graph *g = new_work(sizeof *g, parent ? run_nodes : run_with_conditions);
    g->work.end = end_graph;
    g->parent = parent;
    g->handle = parent ? add_object(BODY, g, NULL) : add_object(GRAPH, g, release_graph);
    if (parent) *APPEND(outermost(g)->bodies) = g;
    return g;
}

graph *outermost(graph *g) { return g->parent ? outermost(g->parent) : g; }

CUresult find_graph(CUgraph handle, graph **g) {
    *g = find_object(GRAPH, handle);
    if (!*g) *g = find_object(BODY, handle);
    if (!*g || !find_object(GRAPH, outermost(*g)->handle)) return bad_handle(GRAPH, handle);
    if (outermost(*g)->is_settled)
        return complain(CUDA_ERROR_NOT_SUPPORTED, "changing a graph that has been instantiated is not emulated");
    return CUDA_SUCCESS;
}

static void name_last_node(graph *g) {
    static uintptr_t nodes;
    g->last = (CUgraphNode)++nodes; // NOLINT(performance-no-int-to-ptr)
}

void append_node(graph *g, work *w) {
    *APPEND(g->nodes) = w;
    name_last_node(g);
}

CUresult cuGraphCreate(CUgraph *handle, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_pointer(handle));
    TRY(check_flags(flags, 0));
    *handle = new_graph(NULL)->handle;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph handle) {
    ENTER(NEEDS_CONTEXT | RELEASES);
    const graph *g = find_object(GRAPH, handle);
    if (find_object(BODY, handle)) return complain(CUDA_ERROR_INVALID_VALUE, "a body belongs to its conditional node");
    if (g && g->is_open) return complain(CUDA_ERROR_ILLEGAL_STATE, "the graph's capture has not ended");
    return remove_object(GRAPH, handle);
}

/* ---- Adding nodes ---- */

CUresult check_driver_has_conditions(void) {
    if (device.driver_version >= FIRST_WITH_CONDITIONS) return CUDA_SUCCESS;
    return complain(CUDA_ERROR_NOT_SUPPORTED, "a driver from before CUDA 12.3 has no such function");
}

CUresult check_follows(const graph *g, const CUgraphNode *dependencies, const CUgraphEdgeData *edges, size_t count) {
    if (count) TRY(check_pointer(dependencies));
    if (count != (g->last != NULL) || (count && *dependencies != g->last))
        return complain(CUDA_ERROR_INVALID_VALUE, "the dependencies are not just the graph's last node");
    if (count && edges && *edges) return complain(CUDA_ERROR_NOT_SUPPORTED, "only default edges are emulated");
    return CUDA_SUCCESS;
}

CUresult check_may_be_nested(const graph *g, const char *as_what) {
    if (g->is_open) return complain(CUDA_ERROR_ILLEGAL_STATE, "the capture of %s has not ended", as_what);
    for (size_t i = 0; i < g->nodes.count; i++)
        if (g->nodes.at[i]->allocates)
            return complain(CUDA_ERROR_INVALID_VALUE, "%s allocates, as cuBLAS does if it has no workspace", as_what);
    return CUDA_SUCCESS;
}

static CUresult add_kernel(graph *g, const CUDA_KERNEL_NODE_PARAMS *k) {
    work *w = NULL;
    if (k->ctx && k->ctx != the_context()) return complain(CUDA_ERROR_INVALID_CONTEXT, "the node has another context");
    TRY(new_launch(k, &w));
    append_node(g, w);
    return CUDA_SUCCESS;
}

static CUresult add_child(graph *g, CUgraph handle) {
    const graph *child = find_object(GRAPH, handle);
    if (!child) return bad_handle(GRAPH, handle);
    if (child == g || child->conditions.count)
        return complain(CUDA_ERROR_NOT_SUPPORTED, "a child graph is its own parent, or has conditional nodes");
    TRY(check_may_be_nested(child, "a child graph"));

    for (size_t i = 0; i < child->nodes.count; i++) *APPEND(g->nodes) = share_work(child->nodes.at[i]);
    name_last_node(g);
    return CUDA_SUCCESS;
}

static CUresult check_rest_is_zero(const CUgraphNodeParams *p, size_t used) {
    const char *bytes = (const char *)p;
    size_t start = offsetof(CUgraphNodeParams, reserved1);
    for (size_t i = sizeof p->type; i < sizeof *p; i++)
        if (bytes[i] && (i < start || i >= start + used))
            return complain(CUDA_ERROR_INVALID_VALUE, "byte %zu of the node's parameters is reserved, and is not 0", i);
    return CUDA_SUCCESS;
}

static CUresult add_node(graph *g, CUgraphNodeParams *p) {
    switch (p->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL: TRY(check_rest_is_zero(p, sizeof p->kernel)); return add_kernel(g, &p->kernel);
    case CU_GRAPH_NODE_TYPE_GRAPH: TRY(check_rest_is_zero(p, sizeof p->graph)); return add_child(g, p->graph);
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
        TRY(check_rest_is_zero(p, sizeof p->conditional));
        return add_conditional(g, &p->conditional);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
    case CU_GRAPH_NODE_TYPE_MEMSET:
    case CU_GRAPH_NODE_TYPE_EMPTY: break;
    default:
        if (g->parent) return complain(CUDA_ERROR_INVALID_VALUE, "a body may not have a node of type %d", p->type);
    }
    return complain(CUDA_ERROR_NOT_SUPPORTED, "adding a node of type %d is not emulated", p->type);
}

CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph handle, const CUgraphNode *dependencies,
                           const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *parameters) {
    ENTER(NEEDS_CONTEXT);
    graph *g;
    TRY(check_driver_has_conditions());
    TRY(check_pointer(node));
    TRY(check_pointer(parameters));
    TRY(find_graph(handle, &g));
    TRY(check_follows(g, dependencies, edges, count));

    TRY(add_node(g, parameters));
    *node = g->last;
    return CUDA_SUCCESS;
}

/* ---- Executable graphs ---- */

static void destroy_executable(void *object) {
    executable_graph *e = object;
    e->graph->executables--;
    release_work(&e->graph->work);
    free(e);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph handle, unsigned long long flags) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_pointer(executable));
    TRY(check_flags(flags, 0));
    graph *g = find_object(GRAPH, handle);
    if (!g) return bad_handle(GRAPH, handle);
    if (g->is_open) return complain(CUDA_ERROR_ILLEGAL_STATE, "the graph's capture has not ended");
    TRY(check_conditionals(g));

    executable_graph *e = zeroed(sizeof *e);
    e->graph = (graph *)share_work(&g->work);
    g->is_settled = true;
    g->executables++;
    *executable = add_object(EXECUTABLE_GRAPH, e, destroy_executable);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
    ENTER(NEEDS_CONTEXT);
    executable_graph *e = find_object(EXECUTABLE_GRAPH, executable);
    if (!e) return bad_handle(EXECUTABLE_GRAPH, executable);
    stream *s;
    TRY(use_stream(handle, &s));
    if (s->capture) return invalidate(s->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a graph is launched in it");

    device.counters.graph_launches++;
    e->last_launch = enqueue(s, share_work(&e->graph->work), e->last_launch);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    ENTER(NEEDS_CONTEXT | RELEASES);
    return remove_object(EXECUTABLE_GRAPH, executable);
}
