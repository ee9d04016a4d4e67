/* Conditional nodes, and the handles through which kernels give them their values. */
#include "driver/graphs.h"

typedef struct {
    work work;
    const condition *condition;
    bool repeats;
    graph *body;
} conditional;

static const graph *running;

static condition *find_condition(CUgraphConditionalHandle handle) {
    return find_object(CONDITION, (void *)(uintptr_t)handle); // NOLINT(performance-no-int-to-ptr)
}

static bool is_within(const graph *inner, const graph *outer) {
    return inner && (inner == outer || is_within(inner->parent, outer));
}

/* ---- Running ---- */

CUresult run_with_conditions(const work *g) {
    running = (const graph *)g;
    for (size_t i = 0; i < running->conditions.count; i++) {
        condition *c = running->conditions.at[i];
        c->is_set = c->has_default;
        c->value = c->default_value;
    }

    CUresult result = run_nodes(g);
    running = NULL;
    return result;
}

const char *set_condition(uint64_t handle, uint32_t value, uint64_t launch, uint64_t thread) {
    condition *c = find_condition(handle);
    if (!c || !is_within(c->owner, running)) return "the conditional handle is not one of the running graph";
    if (c->launch == launch && c->thread != thread) return "another thread sets the same condition";

    c->is_set = true;
    c->value = value;
    c->launch = launch;
    c->thread = thread;
    return NULL;
}

static CUresult run_conditional(const work *w) {
    const conditional *node = (const conditional *)w;
    if (!node->condition->is_set)
        return complain(CUDA_ERROR_LAUNCH_FAILED, "no kernel has set a conditional node's value in this launch");

    while (node->condition->value) {
        TRY(run_work(&node->body->work));
        if (!node->repeats) break;
    }
    return CUDA_SUCCESS;
}

/* ---- Building ---- */

static CUresult check_context(CUcontext context) {
    return context == the_context() ? CUDA_SUCCESS
                                    : complain(CUDA_ERROR_INVALID_VALUE, "%p is not the context", context);
}

CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle *handle, CUgraph graph_handle, CUcontext context,
                                        unsigned default_value, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    graph *g;
    TRY(check_driver_has_conditions());
    TRY(check_pointer(handle));
    TRY(find_graph(graph_handle, &g));
    TRY(check_context(context));
    TRY(check_flags(flags, CU_GRAPH_COND_ASSIGN_DEFAULT));

    condition *c = *APPEND(outermost(g)->conditions) = zeroed(sizeof *c);
    *c = (condition){add_object(CONDITION, c, NULL), g, .has_default = flags != 0, .default_value = default_value};
    *handle = (uintptr_t)c->handle;
    return CUDA_SUCCESS;
}

static void end_conditional(work *w) { release_work(&((conditional *)w)->body->work); }

CUresult add_conditional(graph *g, CUDA_CONDITIONAL_NODE_PARAMS *p) {
    condition *c = find_condition(p->handle);
    if (!c || !is_within(g, c->owner))
        return complain(CUDA_ERROR_INVALID_VALUE, "the conditional handle is not of this graph, or of one around it");
    if (c->has_node) return complain(CUDA_ERROR_INVALID_VALUE, "the conditional handle has a node already");
    if ((p->type != CU_GRAPH_COND_TYPE_IF && p->type != CU_GRAPH_COND_TYPE_WHILE) || p->size != 1)
        return complain(CUDA_ERROR_INVALID_VALUE, "only an IF or a WHILE with one body is emulated");
    TRY(check_context(p->ctx));

    conditional *node = new_work(sizeof *node, run_conditional);
    node->work.end = end_conditional;
    node->condition = c;
    node->repeats = p->type == CU_GRAPH_COND_TYPE_WHILE;
    node->body = new_graph(g);
    append_node(g, &node->work);

    c->has_node = true;
    p->phGraph_out = &node->body->handle;
    return CUDA_SUCCESS;
}

CUresult check_conditionals(const graph *g) {
    if (g->conditions.count && g->executables)
        return complain(CUDA_ERROR_NOT_SUPPORTED, "a graph with conditional nodes has one instantiation at a time");
    for (size_t i = 0; i < g->conditions.count; i++)
        if (!g->conditions.at[i]->has_node)
            return complain(CUDA_ERROR_INVALID_VALUE, "a conditional handle has no node");

    for (size_t i = 0; i < g->bodies.count; i++) {
        TRY(check_may_be_nested(g->bodies.at[i], "a body"));
        if (!g->bodies.at[i]->nodes.count)
            return complain(CUDA_ERROR_INVALID_VALUE, "a body is empty, which hangs drivers from before CUDA 12.8");
    }
    return CUDA_SUCCESS;
}
