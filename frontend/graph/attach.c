/* Giving a graph what its nodes only name: stored values for its variables, and functions for its extern ops. */
#include "frontend/graph/attach.h"
#include "ir/graph/graph.h"
#include "ir/graph/walk.h"
#include "kiln/kiln.h"
#include "runtime/weights.h"
#include <string.h>

kn_weights *stored_successor(kn_weights *stored, kn_error *error) {
    kn_weights *copy = kn_weights_new(0);
    bool ok = copy || error_no_memory(error);
    for (int i = 0; ok && i < kn_weights_count(stored); i++) {
        const char *name = kn_weights_name(stored, i);
        ok = weights_share(copy, name, stored, name, error);
    }
    if (!ok) kn_weights_free(copy);
    return ok ? copy : NULL;
}

const kn_weights *kn_graph_weights(const kn_graph *graph) { return graph ? graph->stored : NULL; }

/* A graph holds blocks only for a variable that takes their bytes. */
static bool store(kn_weights *stored, const kn_tensor *given, kn_block_format format, const kn_tensor *wanted,
                  kn_error *error) {
    if (!blocks_fit(given, format, wanted, error)) return false;
    return format && wanted->dtype != KN_U8 ? weights_set_decoded(stored, given, format, error)
                                            : kn_weights_set_blocks(stored, given, format, error);
}

bool kn_graph_set_weights(kn_graph *g, const kn_weights *weights, kn_error *error) {
    if (!kn_graph_ok(g, error)) return false;
    if (!weights) return error_null_handle(error, "set");
    kn_weights *stored = stored_successor(g->stored, error);
    bool ok = stored != NULL, matched = false;
    EACH (v, g->variables) {
        const kn_tensor *given = kn_weights_find(weights, v->node->name), wanted = ir_describe(v->node->name, v->node);
        ok = ok && (!given || store(stored, given, kn_weights_block_format(weights, wanted.name), &wanted, error));
        matched |= given != NULL;
    }
    if (ok && !matched)
        ok = error_set(error, KN_ERROR_INVALID, "none of the set's %d tensors is named like a variable of the graph",
                       kn_weights_count(weights));
    kn_weights_free(ok ? g->stored : stored);
    if (ok) g->stored = stored;
    return ok;
}

/* `seen` keeps a body that is used many times from being searched again. */
static bool draws_numbers(ir_map *seen, int root_count, ir_node *const *roots) {
    ir_list nodes = ir_walk(seen->arena, root_count, roots, seen);
    EACH (n, nodes) {
        if (n->op == IR_KEY) return true;
        ir_map_put(seen, n, n);
        for (int b = 0; b < 2 && n->bodies[b]; b++)
            if (draws_numbers(seen, n->bodies[b]->result_count, n->bodies[b]->results)) return true;
    }
    return false;
}

static bool search_initializer(const ir_variable *v, arena *scratch) {
    if (setjmp(scratch->trap->jump)) return true;
    return draws_numbers(&(ir_map){.arena = scratch}, 1, &v->initial);
}

bool kn_graph_starts_at_random(const kn_graph *g, const char *name) {
    const ir_variable *v = g && name ? ir_find_variable(g, name) : NULL;
    if (!v || !v->initial || weights_entry(g->stored, name)) return false;

    trap t = {.error = NULL};
    arena scratch = {.trap = &t};
    bool random = search_initializer(v, &scratch);
    arena_free(&scratch);
    return random;
}

static bool has_extern(const ir_graph *g, const char *name) {
    for (int i = 0; i < g->bucket_count; i++)
        for (const ir_node *n = g->buckets[i]; n; n = n->next_in_bucket)
            if (n->op == IR_EXTERN && strcmp(n->name, name) == 0) return true;
    return false;
}

bool kn_graph_set_extern(kn_graph *g, const char *name, kn_extern_function function, void *context, kn_error *error) {
    if (!kn_graph_ok(g, error)) return false;
    if (!name || !function) return error_set(error, KN_ERROR_INVALID, "the name or the function is NULL");
    const ir_extern *known = ir_find_extern(g, name);
    if (known)
        return (known->function == (any_function)function && known->context == context) ||
               error_set(error, KN_ERROR_INVALID, "the extern op \"%s\" has another function or context already", name);
    if (!has_extern(g, name)) return error_set(error, KN_ERROR_INVALID, "the graph has no extern op \"%s\"", name);
    ir_add_extern(g, (ir_extern){name, (any_function)function, context});
    return ir_graph_ok(g, error);
}
