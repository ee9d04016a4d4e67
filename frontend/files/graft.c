/* Moving a whole graph into another, with its variables, and giving a graph stored weights and functions. */
#include "frontend/files/graft.h"
#include "frontend/ops/call.h"
#include "ir/graph/walk.h"
#include "runtime/weights.h"

/* Programs, weight sets and other graphs may hold a graph's stored set, and then it must not change. */
static kn_weights *successor_of(kn_weights *stored, kn_error *error) {
    kn_weights *copy = kn_weights_new(0);
    bool ok = copy || error_no_memory(error);
    for (int i = 0; ok && i < kn_weights_count(stored); i++) {
        const char *name = kn_weights_at(stored, i)->name;
        ok = weights_share(copy, name, stored, name, error);
    }
    if (!ok) kn_weights_free(copy);
    return ok ? copy : NULL;
}

const kn_weights *kn_graph_weights(const kn_graph *graph) { return graph ? graph->stored : NULL; }

bool kn_graph_set_weights(kn_graph *g, const kn_weights *weights, kn_error *error) {
    if (!kn_graph_ok(g, error)) return false;
    if (!weights) return error_null_handle(error, "set");
    kn_weights *stored = successor_of(g->stored, error);
    bool ok = stored != NULL, matched = false;
    EACH (v, g->variables) {
        const kn_tensor *given = kn_weights_find(weights, v->node->name), wanted = ir_describe(v->node->name, v->node);
        ok = ok && (!given || (tensor_fits(given, &wanted, error) && kn_weights_set(stored, given, error)));
        matched |= given != NULL;
    }
    if (ok && !matched)
        ok = error_set(error, KN_ERROR_INVALID, "none of the set's %d tensors is named like a variable of the graph",
                       kn_weights_count(weights));
    kn_weights_free(ok ? g->stored : stored);
    if (ok) g->stored = stored;
    return ok;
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

static ir_node *declare_source(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    (void)described;
    bool named = ir_kind(old) == IR_SOURCE && old->name;
    return named ? ir_declare(r->into, old->op, old->name, old->dtype, old->rank, old->shape) : NULL;
}

/* The variable's counterpart in the other graph. */
static ir_variable *moved(ir_rewriter *r, const ir_variable *v) {
    return ir_find_variable(r->into, ir_rewrite(r, v->node)->name);
}

static void move_definitions(ir_rewriter *r, const ir_graph *source) {
    ir_graph *g = r->into;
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
        return ir_fail(g, "the value for input \"%s\" is NULL or belongs to another graph", input->name);
    if (x->op == IR_WEAK)
        x = dtype_is_inexact(x->dtype) <= dtype_is_inexact(input->dtype) ? ir_cast(x->operands[0], input->dtype)
                                                                         : settled(x);
    return ir_same_type(x, input) ? x
                                  : ir_fail(g, "input \"%s\" is %s, not %s", input->name, IR_TYPE(input), IR_TYPE(x));
}

static void move_stored(ir_rewriter *r, const ir_graph *callee) {
    ir_graph *g = r->into;
    if (!g->stored || atomic_load(&g->stored->holders) > 1) {
        kn_weights *stored = successor_of(g->stored, NULL);
        if (!stored) ir_fail_memory(g);
        kn_weights_free(g->stored);
        g->stored = stored;
    }
    EACH (v, callee->variables) {
        const char *name = moved(r, v)->node->name;
        if (kn_weights_find(callee->stored, v->node->name) && !kn_weights_find(g->stored, name) &&
            !weights_share(g->stored, name, callee->stored, v->node->name, NULL))
            ir_fail_memory(g);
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
