/* Applying one graph to the values of another, with the caller's edits to what lies inside. */
#include "frontend/ops/call.h"
#include "frontend/graph/attach.h"
#include "frontend/graph/graft.h"
#include "frontend/graph/same_values.h"
#include "frontend/nn/optimize/patterns.h"
#include "frontend/transform/function.h"
#include "passes/graph/passes.h"
#include "runtime/weights.h"
#include <stdio.h>
#include <stdlib.h>

/* The user's functions run between guarded steps, since no failure may jump over them. So what lasts from one step to
 * the next has an arena of its own. */
typedef struct application {
    const ir_graph *callee;
    const kn_value *inputs;
    int edit_count;
    const kn_edit *edits;
    kn_value *outputs, first;

    arena arena;
    ir_rewriter rewriter;
    named_list editable; /* operands first */
    ir_map live;

    /* The edit in progress. */
    const kn_edit *edit;
    named edited;
    kn_value before, after;
} application;

static application *resumed(ir_graph *g, void *context) {
    application *a = context;
    a->arena.trap = g->arena.trap;
    return a;
}

/* ---- Inputs and variables ---- */

static ir_node *checked_input(ir_graph *g, const ir_node *input, ir_node *x) {
    if (!x || x->graph != g)
        return ir_fail(g, "the value for input \"%s\" is NULL or belongs to another graph%s", input->name,
                       x ? "" : missing_hint(g).text);
    if (x->op == IR_WEAK)
        x = dtype_is_inexact(x->dtype) <= dtype_is_inexact(input->dtype) ? cast_value(x, input->dtype) : settled(x);
    return ir_same_type(x, input) ? x
                                  : ir_fail(g, "input \"%s\" is %s, not %s", input->name, IR_TYPE(input), IR_TYPE(x));
}

/* The called graph may have built the size of a fixed axis into anything. */
static void map_lengths(application *a, const ir_node *input) {
    ir_node *x = ir_map_get(&a->rewriter.map, input), *own = names_get(&a->callee->inputs_with_lengths, input->name);
    ir_lengths lengths = own ? ir_lengths_of(own) : (ir_lengths){0};
    for (int d = 0; d < x->rank; d++) {
        if (lengths.at[d]) lengths.at[d] = ir_rewrite(&a->rewriter, lengths.at[d]);
        if (!lengths.at[d] && ir_length_of(x, d))
            ir_fail(x->graph,
                    "axis %d of the value for input \"%s\" has a run-time length, but the called graph's is fixed", d,
                    input->name);
    }
    if (own && ir_same_shape(own, x)) ir_map_put(&a->rewriter.map, own, ir_fitted_to(x, lengths));
}

static void map_sources(ir_graph *g, void *context) {
    application *a = resumed(g, context);
    const ir_graph *callee = a->callee;
    a->rewriter = ir_rewriter_for(g, NULL, NULL, true);
    a->rewriter.map.arena = a->live.arena = &a->arena;
    a->rewriter.origins = ARENA_NEW(&a->arena, ir_origin *, callee->origin_count + 1);

    ir_map *map = &a->rewriter.map;
    EACH (input, callee->inputs) ir_map_put(map, input, checked_input(g, input, a->inputs[input_at]));
    EACH (v, callee->variables) {
        const ir_node *n = v->node;
        ir_map_put(map, n, ir_declare(g, n->op, scoped_name(g, n->name, NULL), n->dtype, n->rank, n->shape));
    }
    EACH (input, callee->inputs) map_lengths(a, input);
    EACH (known, callee->externs) ir_add_extern(g, known);
}

/* ---- Edits ---- */

static int operands_first(const void *left, const void *right) {
    const named *a = left, *b = right;
    return a->value != b->value ? a->value->id - b->value->id : strcmp(a->name, b->name);
}

/* A head usually starts from one of the last values, so those serve as examples. */
static void refuse_glob(ir_graph *g, named_list all, const char *glob) {
    enum { EXAMPLES = 5 };
    char examples[1024] = "";
    for (int i = (int)max64(0, all.count - EXAMPLES); i < all.count; i++) {
        size_t used = strlen(examples);
        snprintf(examples + used, sizeof examples - used, "%s\"%s\"", used ? ", " : "; the last are ",
                 all.items[i].name);
    }
    ir_fail(g, "the pattern \"%s\" matches none of the called graph's %d parameters and named values%s", glob,
            all.count, examples);
}

static void find_editable(ir_graph *g, void *context) {
    application *a = resumed(g, context);
    EACH (parameter, a->callee->parameters)
        LIST_PUSH(&a->arena, a->editable, ((named){parameter->name, parameter, false}));
    EACH (inner, a->callee->inner_values) LIST_PUSH(&a->arena, a->editable, ((named){inner.name, inner.value, false}));

    ir_list roots = ir_roots(&g->scratch, a->callee), nodes = ir_walk(&g->scratch, roots.count, roots.items, NULL);
    EACH (n, nodes) {
        const char *label = tap_label(&a->arena, n);
        if (label) LIST_PUSH(&a->arena, a->editable, ((named){label, n, false}));
        ir_map_put(&a->live, n, n);
    }
    if (a->editable.count) qsort(a->editable.items, (size_t)a->editable.count, sizeof(named), operands_first);

    for (const kn_edit *e = a->edits; e < a->edits + a->edit_count; e++) {
        if (!e->pattern || !e->function) ir_fail(g, "edit %d needs a pattern and a function", (int)(e - a->edits));
        const char *idle = idle_glob(g, a->editable, e->pattern);
        if (idle) refuse_glob(g, a->editable, idle);
    }
}

static void bring_over(ir_graph *g, void *context) {
    application *a = resumed(g, context);
    a->before = ir_rewrite(&a->rewriter, a->edited.value);
}

static void ask_user(const kn_value *arguments, kn_value *results, void *context) {
    const application *a = context;
    kn_value answer = a->edit->function(a->edited.name, arguments[0], a->edit->context);
    results[0] = answer ? answer : arguments[0];
}

static void substitute(ir_graph *g, void *context) {
    application *a = resumed(g, context);
    const named *x = &a->edited;
    ir_node *replacement = adopted(a->after, a->before);
    if (!ir_same_type(replacement, x->value))
        ir_fail(g, "\"%s\" is %s, but its replacement is %s", x->name, IR_TYPE(x->value), IR_TYPE(replacement));
    if (!ir_map_get(&a->live, x->value) && x->value->op != IR_PARAMETER)
        ir_fail(g, "replacing \"%s\" would change nothing, since the graph's results are computed without it", x->name);
    for (int d = 0; d < replacement->rank; d++)
        if (!ir_length_of(a->before, d)) ir_require_fixed(replacement, d);
    ir_map_put(&a->rewriter.map, x->value, ir_fitted_to(replacement, ir_lengths_of(a->before)));
}

static void apply_edits(ir_graph *g, application *a) {
    if (!a->edit_count || !ir_guarded(g, find_editable, a)) return;
    EACH (x, a->editable) {
        a->edited = x;
        for (a->edit = a->edits; a->edit < a->edits + a->edit_count; a->edit++) {
            if (!fits_pattern(g, x, a->edit->pattern) || !ir_guarded(g, bring_over, a)) continue;
            call_user(g, ask_user, a, &a->before, 1, &a->after);
            if (a->after != a->before) ir_guarded(g, substitute, a);
        }
    }
}

/* ---- Results ---- */

static void move_stored(ir_graph *g, const ir_graph *callee) {
    if (!g->stored || atomic_load(&g->stored->holders) > 1) {
        kn_weights *stored = stored_successor(g->stored, NULL);
        if (!stored) ir_fail_memory(g);
        kn_weights_free(g->stored);
        g->stored = stored;
    }
    EACH (v, callee->variables) {
        const char *name = moved_variable(g, v)->node->name;
        const weight *brought = weights_entry(callee->stored, v->node->name), *own = weights_entry(g->stored, name);
        if (entries_conflict(brought, own))
            ir_fail(g,
                    "the called graph comes with other values for \"%s\" than this graph has; call it within a scope "
                    "of its own (kn_push_scope)",
                    name);
        if (brought && !own && !weights_share(g->stored, name, callee->stored, v->node->name, NULL)) ir_fail_memory(g);
    }
}

static void move_results(ir_graph *g, void *context) {
    application *a = resumed(g, context);
    EACH (output, a->callee->outputs) {
        ir_node *value = ir_rewrite(&a->rewriter, output.value);
        if (a->outputs) a->outputs[output_at] = value;
        if (!a->first) a->first = value;
    }
    move_definitions(&a->rewriter, a->callee);
    if (a->callee->stored) move_stored(g, a->callee);
}

static void check_call(ir_graph *g, const application *a, int input_count) {
    const ir_graph *callee = a->callee;
    kn_error why = {0};
    if (!kn_graph_ok(callee, &why))
        ir_fail(g, "the called graph is not sound: %s", why.message);
    else if (callee == g || !callee->outputs.count)
        ir_fail(g, "the called graph %s", callee == g ? "is this graph itself" : "has no output");
    else if (input_count != callee->inputs.count || (input_count && !a->inputs))
        ir_fail(g, "the called graph takes %d inputs, not %d", callee->inputs.count, a->inputs ? input_count : 0);
    else if (a->edit_count < 0 || (a->edit_count && !a->edits))
        ir_fail(g, "a list of %d edits is missing", a->edit_count);
}

kn_value kn_call_edited(kn_graph *g, const kn_graph *callee, int input_count, const kn_value *inputs, int edit_count,
                        const kn_edit *edits, kn_value *outputs) {
    application a = {callee, inputs, edit_count, edits, outputs, .first = NULL};
    bool begun = begin_in(g, "call");
    if (begun) check_call(g, &a, input_count);
    if (begun && ir_guarded(g, map_sources, &a)) apply_edits(g, &a);
    bool done = begun && ir_guarded(g, move_results, &a);
    arena_free(&a.arena);
    if (done) return end_op(a.first);

    for (int i = 0; outputs && i < kn_graph_count(callee, KN_OUTPUTS); i++) outputs[i] = refused_in(g);
    return begun ? end_op(&g->poison) : refused_in(g);
}

kn_value kn_call(kn_graph *g, const kn_graph *callee, int input_count, const kn_value *inputs, kn_value *outputs) {
    return kn_call_edited(g, callee, input_count, inputs, 0, NULL, outputs);
}
