/* Adds the nodes of an ONNX graph one by one: finds each one's rule or function, checks it against that, and catches
 * its refusal. */
#include "frontend/onnx/lengths/lengths.h"
#include "frontend/onnx/ops/narrow.h"
#include "frontend/onnx/ops/sizes.h"

/* ---- Names ---- */

static ir_node left_out; /* what a function's input is bound to if the caller has none for it */

void onnx_bind(onnx_scope *scope, const char *name, ir_node *value) {
    if (*name) names_put(scope->importer->arena, &scope->values, name, value ? value : &left_out);
}

static ir_node *look_up(const onnx_scope *scope, const char *name, const char *reader) {
    if (!*name) return NULL;
    for (const onnx_scope *s = scope; s; s = s->outer) {
        ir_node *value = names_get(&s->values, name);
        if (value) return value == &left_out ? NULL : value;
    }
    ir_graph *g = scope->importer->g;
    if (scope->importer->refusals.count) return &g->poison; /* a sparse initialiser, perhaps */
    g->origin = NULL;
    onnx_give_up(g, KN_ERROR_FORMAT, "\"%s\" needs the value \"%s\", which nothing gives", reader, name);
}

/* ---- Attributes ---- */

static const onnx_attribute *attribute_in(onnx_attributes list, const char *name) {
    EACH (a, list)
        if (strcmp(a->name, name) == 0) return a;
    return NULL;
}

/* A node's attributes, with references to those of the function's caller resolved. */
static onnx_attributes attributes_of(const onnx_scope *scope, const onnx_node *n) {
    arena *a = scope->importer->arena;
    onnx_attributes list = {0};
    EACH (own, n->attributes) {
        const onnx_attribute *meant = own->reference ? attribute_in(scope->arguments, own->reference) : own;
        if (meant && meant != own) {
            onnx_attribute *renamed = arena_copy(a, meant, sizeof *meant);
            renamed->name = own->name;
            meant = renamed;
        }
        if (meant) LIST_PUSH(a, list, meant);
    }
    return list;
}

/* ---- Adding ---- */

static void apply_rule(onnx_op *o) {
    ir_graph *g = o->g;
    g->scope = o->node->name;
    g->call_depth = 0;
    begin_in(g, o->node->op);
    onnx_check_inputs(o);
    admit_lengths(o);
    pass_on_narrowness(o);
    kn_dtype narrow = o->in[0] ? o->in[0]->dtype : KN_F32;
    o->type = narrow;
    bool widens = o->rule->types != AS_GIVEN;
    for (int i = 0; widens && i < o->count; i++) o->in[i] = o->in[i] ? ir_widen(o->in[i]) : NULL;
    o->out[0] = o->rule->add(o);
    fold_sizes(o);
    note_fixed_counts(o);
    if (widens && dtype_is_half(narrow) && o->out[0]->dtype == KN_F32) o->out[0] = ir_cast(o->out[0], narrow);
    EACH (name, o->node->outputs) {
        if (*name && !o->out[name_at]) unsupported(o, "output %d", name_at + 1);
        if (*name && o->out[name_at]->rank > KN_MAX_RANK) unsupported(o, "more than %d dimensions", KN_MAX_RANK);
    }
}

static void call_function(onnx_op *o, const onnx_function *function) {
    const onnx_graph *body = &function->body;
    onnx_importer *im = o->scope->importer;
    onnx_scope inner = {im,
                        .opset = function->opset ? function->opset : o->opset,
                        .depth = o->scope->depth + 1,
                        .repeats = o->scope->repeats,
                        .arguments = o->attributes,
                        .fixed = o->scope->fixed,
                        .measured = o->scope->measured};
    EACH (a, o->attributes) /* its names would have to be looked up in the caller's scope */
        if (a->graph) unsupported(o, "a graph as a function's attribute");
    refuse_narrow_inputs(o);
    if (inner.depth > ONNX_MOST_NESTING) {
        im->nodes_left = 0; /* a function that calls itself twice would be refused 2 to the depth times */
        unsupported(o, "functions nest more than %d deep", ONNX_MOST_NESTING);
    }
    if (o->count > body->inputs.count || o->node->outputs.count > body->outputs.count)
        invalid(o, "node \"%s\" has more inputs or outputs than its function %s", o->node->name, o->node->op);
    EACH (fallback, function->defaults) LIST_PUSH(im->arena, inner.arguments, fallback);
    EACH (input, body->inputs) onnx_bind(&inner, input->declared.name, input_at < o->count ? o->in[input_at] : NULL);
    ir_node **results = onnx_add_graph(&inner, body);
    for (int i = 0; i < o->node->outputs.count; i++) o->out[i] = results[i];
}

static void add_or_refuse(void *context) {
    onnx_op *o = context;
    const onnx_function *function = names_get(&o->scope->importer->model->functions, o->node->op);
    if (function) {
        call_function(o, function);
        return;
    }
    o->rule = onnx_find_rule(o->node->op);
    onnx_check_form(o);
    for (int i = 0; i < o->count; i++)
        if (o->in[i] == &o->g->poison) onnx_give_up(o->g, KN_ERROR_UNSUPPORTED, "%s", "");
    apply_rule(o);
}

/* The graphs of a node that was not added may hold further refusals. With every value missing, only those are found. */
static void search_bodies(onnx_op *o) {
    EACH (a, o->attributes) {
        if (!a->graph || o->scope->depth >= ONNX_MOST_NESTING) continue;
        onnx_scope inner = onnx_inner_scope(o);
        inner.searching = true;
        EACH (input, a->graph->inputs) onnx_bind(&inner, input->declared.name, &o->g->poison);
        onnx_add_graph(&inner, a->graph);
    }
}

static void add_node(onnx_scope *scope, const onnx_node *n) {
    onnx_importer *im = scope->importer;
    ir_graph *g = im->g;
    onnx_op o = {g, scope, n, .opset = scope->opset, .attributes = attributes_of(scope, n), .count = n->inputs.count};
    o.in = ir_nodes(g, o.count + ONNX_MOST_FIXED_OPERANDS);
    o.out = ir_nodes(g, n->outputs.count + ONNX_MOST_FIXED_RESULTS);
    EACH (name, n->inputs) o.in[name_at] = scope->searching ? &g->poison : look_up(scope, name, n->name);
    bool added = onnx_attempt(g, add_or_refuse, &o);
    if (!added) {
        /* Bounds may fail to fit where the real sizes would. */
        bool is_misfit = g->error.status == KN_ERROR_INVALID || g->error.status == KN_ERROR_FORMAT;
        if (g->error.status != KN_ERROR_UNSUPPORTED && !(is_misfit && has_input_with_lengths(&o))) onnx_pass_on(g);
        g->error.status = KN_OK;
        g->error_origin = NULL;
        if (*g->error.message) onnx_note_refusal(im, n->op, n->name, "%s", g->error.message);
        search_bodies(&o);
    }
    EACH (name, n->outputs) {
        onnx_bind(scope, name, added ? o.out[name_at] : &g->poison);
        if (added) mark_narrow(scope, name, o.narrow);
    }
}

ir_node **onnx_add_graph(onnx_scope *scope, const onnx_graph *graph) {
    onnx_importer *im = scope->importer;
    if ((im->bytes += (int64_t)wire_size(graph->source)) > onnx_most_bytes(im->model))
        onnx_give_up(im->g, KN_ERROR_MEMORY,
                     "with its functions and loops written out, the model grows by more than %d MiB",
                     ONNX_MOST_REPEATED_MIB);
    if (graph->has_sparse) onnx_note_refusal(im, "initialiser", NULL, "type sparse tensor");
    EACH (t, graph->initializers)
        if (!names_get(&scope->values, t->tensor.name) && (t->used || scope->depth))
            onnx_bind_stored(scope, t, onnx_add_tensor(im, t));
    EACH (n, graph->nodes) {
        if (im->nodes_left <= 0) {
            if (!im->refusals.count) onnx_note_refusal(im, "a model", NULL, "of more than %d nodes", ONNX_MOST_NODES);
            break;
        }
        im->nodes_left--;
        add_node(scope, n);
    }
    ir_node **results = ir_nodes(im->g, graph->outputs.count);
    EACH (output, graph->outputs) {
        results[output_at] = look_up(scope, output->declared.name, "an output");
        if (!results[output_at]) onnx_give_up(im->g, KN_ERROR_FORMAT, "an output of a graph has no value");
        if (scope->depth && narrowness_of(scope, output->declared.name).bits)
            onnx_note_refusal(im, "output", NULL, "\"%s\" of a body has fewer than 8 bits", output->declared.name);
    }
    return results;
}
