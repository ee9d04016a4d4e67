/* Moving a whole graph into another, with its variables: into an empty one to copy it, or into a caller's. */
#include "frontend/graph/graft.h"
#include "frontend/nn/forms.h"
#include "frontend/ops/call.h"
#include "runtime/weights.h"

ir_node *declare_source(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    (void)described;
    return ir_op_is_declared(old->op) ? ir_declare(r->into, old->op, old->name, old->dtype, old->rank, old->shape)
                                      : NULL;
}

ir_variable *moved_variable(ir_graph *into, const ir_variable *v) {
    return ir_find_variable(into, *into->scope ? scoped_name(into, v->node->name, NULL) : v->node->name);
}

void move_definitions(ir_rewriter *r, const ir_graph *source) {
    ir_graph *g = r->into;
    inherit_forms(g, source);
    EACH (v, source->variables) {
        if (!v->update) continue;
        ir_variable *own = moved_variable(g, v);
        if (g->body_depth)
            ir_fail(g, "the called graph assigns \"%s\", which a loop, branch or transformed function cannot",
                    v->node->name);
        if (own->update) ir_fail(g, "\"%s\" is assigned twice", own->node->name);
        own->update = ir_rewrite(r, v->update);
    }
    EACH (v, source->variables) {
        ir_variable *own = moved_variable(g, v);
        if (v->initial && own->initial && v->untrained != own->untrained)
            ir_fail(g, "\"%s\" is declared both as a trained parameter and as an untrained one", own->node->name);
        if (v->initial && !own->initial) own->initial = ir_rewrite(r, v->initial);
        own->untrained |= v->untrained;
        if (own->aliases.count) continue;
        EACH (alias, v->aliases) LIST_PUSH(&g->arena, own->aliases, *alias ? scoped_name(g, alias, NULL) : "");
    }
}

void copy_through(ir_rewriter *r, const ir_graph *source) {
    ir_graph *g = r->into;
    EACH (input, source->inputs) ir_rewrite(r, input);
    EACH (input, source->inputs) ir_rewrite(r, ir_input_value(input));
    EACH (v, source->variables) ir_rewrite(r, v->node);
    EACH (output, source->outputs) ir_add_output(g, output.name, ir_rewrite(r, output.value));
    EACH (known, source->externs) ir_add_extern(g, known);
    move_definitions(r, source);
    if (source->stored) g->stored = weights_hold(source->stored);

    EACH (inner, source->inner_values) {
        ir_node *copy = ir_map_get(&r->map, inner.value);
        if (copy) LIST_PUSH(&g->arena, g->inner_values, ((ir_output){ir_string(g, inner.name), copy}));
    }
}

static void copy_all(ir_graph *g, void *source) {
    ir_rewriter r = ir_rewriter_for(g, declare_source, NULL, true);
    copy_through(&r, source);
}

ir_graph *live_copy(const ir_graph *source, kn_error *error) {
    if (!kn_graph_ok(source, error)) return NULL;
    ir_graph *g = ir_graph_new();
    if (g) ir_guarded(g, copy_all, (void *)source);
    if (g ? ir_graph_ok(g, error) : error_no_memory(error)) return g;
    ir_graph_free(g);
    return NULL;
}
