/* Moving a whole graph into another, with its variables: into an empty one to copy it, or into a caller's. */
#include "frontend/graph/graft.h"
#include "frontend/graph/attach.h"
#include "frontend/graph/same_values.h"
#include "frontend/nn/forms.h"
#include "frontend/ops/call.h"
#include "ir/graph/walk.h"
#include "runtime/weights.h"

static ir_node *declare_source(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    (void)described;
    return ir_op_is_declared(old->op) ? ir_declare(r->into, old->op, old->name, old->dtype, old->rank, old->shape)
                                      : NULL;
}

/* The variable's counterpart in the other graph. */
static ir_variable *moved(ir_rewriter *r, const ir_variable *v) {
    return ir_find_variable(r->into, ir_rewrite(r, v->node)->name);
}

static void move_definitions(ir_rewriter *r, const ir_graph *source) {
    ir_graph *g = r->into;
    inherit_forms(g, source);
    EACH (v, source->variables) {
        if (!v->update) continue;
        ir_variable *own = moved(r, v);
        if (g->body_depth)
            ir_fail(g, "the called graph assigns \"%s\", which a loop, branch or transformed function cannot",
                    v->node->name);
        if (own->update) ir_fail(g, "\"%s\" is assigned twice", own->node->name);
        own->update = ir_rewrite(r, v->update);
    }
    EACH (v, source->variables) {
        ir_variable *own = moved(r, v);
        if (v->initial && own->initial && v->untrained != own->untrained)
            ir_fail(g, "\"%s\" is declared both as a trained parameter and as an untrained one", own->node->name);
        if (v->initial && !own->initial) own->initial = ir_rewrite(r, v->initial);
        own->untrained |= v->untrained;
        if (own->aliases.count) continue;
        EACH (alias, v->aliases) LIST_PUSH(&g->arena, own->aliases, *alias ? scoped_name(g, alias, NULL) : "");
    }
}

static void copy_all(ir_graph *g, void *context) {
    const ir_graph *source = context;
    ir_rewriter r = ir_rewriter_for(g, declare_source, NULL, true);
    EACH (input, source->inputs) ir_rewrite(&r, input);
    EACH (v, source->variables) ir_rewrite(&r, v->node);
    EACH (output, source->outputs) ir_add_output(g, output.name, ir_rewrite(&r, output.value));
    EACH (known, source->externs) ir_add_extern(g, known);
    move_definitions(&r, source);
    if (source->stored) g->stored = weights_hold(source->stored);
}

ir_graph *live_copy(const ir_graph *source, kn_error *error) {
    if (!kn_graph_ok(source, error)) return NULL;
    ir_graph *g = ir_graph_new();
    if (g) ir_guarded(g, copy_all, (void *)source);
    if (g ? ir_graph_ok(g, error) : error_no_memory(error)) return g;
    ir_graph_free(g);
    return NULL;
}

typedef struct application {
    const ir_graph *callee;
    const kn_value *inputs;
    kn_value *outputs, first;
} application;

static ir_node *checked_input(ir_graph *g, const ir_node *input, ir_node *x) {
    if (!x || x->graph != g)
        return ir_fail(g, "the value for input \"%s\" is NULL or belongs to another graph%s", input->name,
                       x ? "" : missing_hint(g).text);
    if (x->op == IR_WEAK)
        x = dtype_is_inexact(x->dtype) <= dtype_is_inexact(input->dtype) ? cast_value(x, input->dtype) : settled(x);
    return ir_same_type(x, input) ? x
                                  : ir_fail(g, "input \"%s\" is %s, not %s", input->name, IR_TYPE(input), IR_TYPE(x));
}

static void move_stored(ir_rewriter *r, const ir_graph *callee) {
    ir_graph *g = r->into;
    if (!g->stored || atomic_load(&g->stored->holders) > 1) {
        kn_weights *stored = stored_successor(g->stored, NULL);
        if (!stored) ir_fail_memory(g);
        kn_weights_free(g->stored);
        g->stored = stored;
    }
    EACH (v, callee->variables) {
        const char *name = moved(r, v)->node->name;
        const weight *brought = weights_entry(callee->stored, v->node->name), *own = weights_entry(g->stored, name);
        if (entries_conflict(brought, own))
            ir_fail(g,
                    "the called graph comes with other values for \"%s\" than this graph has; call it within a scope "
                    "of its own (kn_push_scope)",
                    name);
        if (brought && !own && !weights_share(g->stored, name, callee->stored, v->node->name, NULL)) ir_fail_memory(g);
    }
}

static void apply_graph(ir_graph *g, void *context) {
    application *a = context;
    const ir_graph *callee = a->callee;
    ir_rewriter r = ir_rewriter_for(g, NULL, NULL, true);
    EACH (input, callee->inputs) ir_map_put(&r.map, input, checked_input(g, input, a->inputs[input_at]));
    EACH (v, callee->variables) {
        const ir_node *n = v->node;
        ir_map_put(&r.map, n, ir_declare(g, n->op, scoped_name(g, n->name, NULL), n->dtype, n->rank, n->shape));
    }
    EACH (known, callee->externs) ir_add_extern(g, known);
    EACH (output, callee->outputs) {
        ir_node *value = ir_rewrite(&r, output.value);
        if (a->outputs) a->outputs[output_at] = value;
        if (!a->first) a->first = value;
    }
    move_definitions(&r, callee);
    if (callee->stored) move_stored(&r, callee);
}

kn_value kn_call(kn_graph *g, const kn_graph *callee, int input_count, const kn_value *inputs, kn_value *outputs) {
    application a = {callee, inputs, outputs, NULL};
    bool begun = begin_in(g, "call");
    kn_error why = {0};
    if (begun && !kn_graph_ok(callee, &why))
        ir_fail(g, "the called graph is not sound: %s", why.message);
    else if (begun && (callee == g || !callee->outputs.count))
        ir_fail(g, "the called graph %s", callee == g ? "is this graph itself" : "has no output");
    else if (begun && (input_count != callee->inputs.count || (input_count && !inputs)))
        ir_fail(g, "the called graph takes %d inputs, not %d", callee->inputs.count, inputs ? input_count : 0);
    if (begun && ir_guarded(g, apply_graph, &a)) return end_op(a.first);
    for (int i = 0; outputs && i < kn_graph_count(callee, KN_OUTPUTS); i++) outputs[i] = refused_in(g);
    return begun ? end_op(&g->poison) : refused_in(g);
}
