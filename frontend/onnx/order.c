/* Puts a graph's nodes in an order in which each follows those that it reads. The format asks for that, but tools that
 * edit graphs often append their nodes, and other runtimes accept it. Nodes that are in order stay as they are. */
#include "frontend/onnx/model.h"

typedef struct entry {
    const onnx_node *node;
    onnx_names reads; /* its inputs, and what its own graphs take from outside */
    int next_read;
    enum { UNSEEN, WAITING, PLACED } state;
} entry;

static entry given_from_the_start = {.state = PLACED};

static onnx_names reads_of(arena *a, const onnx_node *n) {
    onnx_names reads = n->inputs;
    reads.capacity = reads.count; /* so that the first push makes a copy */
    EACH (attribute, n->attributes)
        for (int i = 0; attribute->graph && i < attribute->graph->outer_names.count; i++)
            LIST_PUSH(a, reads, attribute->graph->outer_names.items[i]);
    return reads;
}

/* NULL for a value that comes from outside the graph, which is then noted. */
static entry *source_of(arena *a, onnx_graph *g, name_table *sources, const char *name) {
    entry *source = names_get(sources, name);
    if (source || !*name) return source;
    LIST_PUSH(a, g->outer_names, name);
    names_put(a, sources, name, &given_from_the_start);
    return NULL;
}

static name_table list_sources(arena *a, const onnx_graph *g, entry *entries) {
    name_table sources = {0};
    EACH (input, g->inputs) names_put(a, &sources, input->declared.name, &given_from_the_start);
    EACH (t, g->initializers) names_put(a, &sources, t->tensor.name, &given_from_the_start);
    EACH (n, g->nodes) {
        entries[n_at] = (entry){.node = n, .reads = reads_of(a, n)};
        EACH (output, n->outputs)
            if (*output && !names_get(&sources, output)) names_put(a, &sources, output, &entries[n_at]);
    }
    return sources;
}

void onnx_sort_nodes(kn_onnx *model, onnx_graph *g) {
    arena *a = &model->arena;
    entry *entries = ARENA_NEW(a, entry, g->nodes.count), **waiting = ARENA_NEW(a, entry *, g->nodes.count);
    name_table sources = list_sources(a, g, entries);

    for (int first = 0, placed = 0, depth = 0; first < g->nodes.count; first++) {
        if (entries[first].state == UNSEEN) waiting[depth++] = &entries[first];
        while (depth) {
            entry *e = waiting[depth - 1];
            e->state = WAITING;
            if (e->next_read == e->reads.count) {
                e->state = PLACED;
                g->nodes.items[placed++] = e->node;
                depth--;
                continue;
            }

            const char *name = e->reads.items[e->next_read++];
            entry *source = source_of(a, g, &sources, name);
            if (source && source->state == WAITING)
                trap_raise(a->trap, KN_ERROR_FORMAT,
                           "the nodes form a cycle: \"%s\" needs the value \"%s\", which depends on it", e->node->name,
                           name);
            if (source && source->state == UNSEEN) waiting[depth++] = source;
        }
    }

    EACH (output, g->outputs) source_of(a, g, &sources, output->declared.name);
}
