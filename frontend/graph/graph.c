/* Graphs, their sources, outputs and assignments. */
#include "frontend/graph/lengths.h"
#include "frontend/ops/call.h"
#include "ir/graph/counts.h"
#include "ir/graph/walk.h"
#include "passes/graph/passes.h"

kn_graph *kn_graph_new(void) {
    kn_graph *g = ir_graph_new();
    missing_note_work(g);
    return g;
}

void kn_graph_free(kn_graph *graph) { ir_graph_free(graph); }

bool kn_graph_ok(const kn_graph *graph, kn_error *error) {
    return graph ? ir_graph_ok(graph, error) : error_null_handle(error, "graph");
}

kn_value kn_fail(kn_graph *g, const char *message) {
    if (!begin_in(g, "fail")) return refused_in(g);
    return refuse(&g->poison, "%s", message && *message ? message : "no reason was given");
}

void kn_push_scope(kn_graph *g, const char *name) {
    if (!begin_in(g, "push_scope")) return;
    if (!LIST_PUSH(&g->arena, g->outer_scopes, g->scope)) ir_fail_memory(g);
    g->scope = scoped_name(g, name, NULL);
    end_op(&g->poison);
}

void kn_pop_scope(kn_graph *g) {
    if (!begin_in(g, "pop_scope")) return;
    if (g->outer_scopes.count)
        g->scope = g->outer_scopes.items[--g->outer_scopes.count];
    else
        ir_fail(g, "no scope is open");
    end_op(&g->poison);
}

void kn_set_training(kn_graph *graph, bool training) {
    if (!graph) return;
    graph->training = training;
    graph->training_is_set = true;
}

kn_graph *kn_graph_of(kn_value x) {
    if (!x) missing_note_no_graph();
    return x ? x->graph : NULL;
}

kn_dtype kn_dtype_of(kn_value x) { return !x ? KN_F32 : x->rank ? settled_type(x) : x->dtype; }
kn_shape kn_shape_of(kn_value x) { return x ? ir_describe(NULL, x).shape : KN_SCALAR; }

const char *kn_name_of(kn_value x) {
    return x && ir_kind(declared_form(x)) == IR_SOURCE ? declared_form(x)->name : NULL;
}

bool kn_is_trained(kn_value x) {
    return x && x->op == IR_PARAMETER && dtype_is_inexact(x->dtype) && !ir_find_variable(x->graph, x->name)->untrained;
}

int64_t kn_dim(kn_value x, int axis) {
    return x && axis >= -x->rank && axis < x->rank ? x->shape[axis < 0 ? axis + x->rank : axis] : 0;
}

static ir_node *declare(ir_graph *g, ir_op op, const char *name, kn_dtype dtype, ir_dims shape) {
    if (name && strcmp(name, RANDOM_STATE_NAME) == 0) return ir_fail(g, "the name \"%s\" is Kiln's own", name);
    return ir_declare(g, op, name, dtype, shape.rank, shape.at);
}

kn_value kn_input(kn_graph *g, const char *name, kn_dtype dtype, kn_shape shape) {
    if (!begin_in(g, "input")) return refused_in(g);
    if (name && names_get(&g->inputs_with_lengths, name))
        return refuse(&g->poison, "there is an input \"%s\" already, with lengths; see kn_graph_find", name);
    return end_op(declare(g, IR_INPUT, name, dtype, ir_dims_from(shape)));
}

kn_value kn_loaded_parameter(kn_graph *g, const char *name, kn_dtype dtype, kn_shape shape) {
    if (!begin_in(g, "loaded_parameter")) return refused_in(g);
    return end_op(declare(g, IR_PARAMETER, scoped_name(g, name, NULL), dtype, ir_dims_from(shape)));
}

static ir_node *drop_count(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    return old->op == IR_COUNT || old->op == IR_EXTENT ? ir_without_count(r->into, described) : NULL;
}

/* A variable's shape is fixed, so its initial value may take a shape from any value, and forgets where. */
static void settle_initializer(ir_graph *g, void *context) {
    ir_node **initial = context;
    ir_rewriter r = ir_rewriter_for(g, drop_count, NULL, false);
    *initial = ir_rewrite(&r, *initial);
    ir_list nodes = ir_walk(&g->scratch, 1, initial, NULL);
    EACH (n, nodes)
        if (ir_op_is_declared(n->op) || n->op == IR_ARGUMENT)
            ir_fail(g, "an initial value may not depend on the %s \"%s\"", ir_ops[n->op].name,
                    n->name ? n->name : "of a body");
}

static ir_node *declare_initialized(ir_op op, bool untrained, const char *full_name, ir_node *initial) {
    ir_graph *g = initial->graph;
    initial = settled(initial);
    for (int d = 0; d < initial->rank; d++) ir_require_fixed(initial, d);
    ir_node *n = declare(g, op, full_name, initial->dtype, ir_dims_of(initial));
    if (!ir_guarded(g, settle_initializer, &initial)) return &g->poison;
    ir_variable *v = ir_find_variable(g, full_name);
    if (v->initial && v->untrained != untrained)
        return ir_fail(g, "\"%s\" is declared both as a trained parameter and as an untrained one", full_name);
    if (!v->initial) v->initial = initial;
    v->untrained |= untrained;
    return n;
}

ir_node *declare_variable(ir_op op, const char *full_name, ir_node *initial) {
    return declare_initialized(op, false, full_name, initial);
}

ir_node *declare_untrained(const char *full_name, ir_node *initial) {
    return declare_initialized(IR_PARAMETER, true, full_name, initial);
}

kn_value kn_parameter(const char *name, kn_value initial) {
    if (!BEGIN("parameter", initial)) return refused(initial);
    return end_op(declare_variable(IR_PARAMETER, scoped_name(initial->graph, name, NULL), initial));
}

kn_value kn_untrained_parameter(const char *name, kn_value initial) {
    if (!BEGIN("untrained_parameter", initial)) return refused(initial);
    return end_op(declare_untrained(scoped_name(initial->graph, name, NULL), initial));
}

kn_value kn_state(const char *name, kn_value initial) {
    if (!BEGIN("state", initial)) return refused(initial);
    return end_op(declare_variable(IR_STATE, scoped_name(initial->graph, name, NULL), initial));
}

kn_value kn_constant(kn_graph *g, kn_dtype dtype, kn_shape shape, const void *data) {
    if (!begin_in(g, "constant")) return refused_in(g);
    return end_op(ir_constant(g, dtype, ir_dims_from(shape), data));
}

kn_value kn_scalar(kn_graph *g, double value) {
    if (!begin_in(g, "scalar")) return refused_in(g);
    return end_as(ir_scalar(g, KN_F64, (scalar){.f = value}), KN_F64 | WEAK_TYPES);
}

kn_value kn_integer(kn_graph *g, int64_t value) {
    if (!begin_in(g, "integer")) return refused_in(g);
    return end_as(ir_scalar(g, KN_I64, (scalar){.i = value}), KN_I64 | WEAK_TYPES);
}

kn_value kn_as_number(kn_value x) {
    if (!BEGIN("as_number", x)) return refused(x);
    if (x->rank || dtype_is_complex(x->dtype)) return refuse(x, "%s is not a real scalar", IR_TYPE(x));
    kn_dtype type = dtype_is_float(x->dtype) ? KN_F64 : KN_I64;
    return end_as(cast_value(x, type), type | WEAK_TYPES);
}

kn_value kn_output(const char *name, kn_value x) {
    if (!BEGIN("output", x)) return refused(x);
    if (x->graph->body_depth)
        return refuse(x, "a loop, branch or transformed function cannot make an output; return the value from it");
    x = settled(x);
    ir_add_output(x->graph, name, x);
    add_shape_output(name, x);
    return end_op(x);
}

kn_value kn_assign(kn_value variable, kn_value value) {
    if (!BEGIN("assign", variable, value)) return refused(variable);
    ir_graph *g = variable->graph;
    if (variable->op != IR_PARAMETER && variable->op != IR_STATE)
        return refuse(variable, "%s is not a parameter or a state", IR_TYPE(variable));
    if (g->body_depth)
        return refuse(variable, "a loop, branch or transformed function cannot assign; return the value from it");
    ir_variable *v = ir_find_variable(g, variable->name);
    if (v->update) return refuse(variable, "\"%s\" is assigned twice", variable->name);
    value = ir_broadcast(cast_value(value, variable->dtype), ir_dims_of(variable));
    if (value->lengths)
        return refuse(variable,
                      "a variable has a fixed shape, but the value has a run-time length; see kn_with_length");
    if (!ir_failed(g)) v->update = value;
    return end_op(value);
}

int kn_graph_count(const kn_graph *g, kn_role role) {
    if (!g) return 0;
    if (role >= KN_PARAMETERS) return (role == KN_STATES ? g->states : g->parameters).count;
    return role == KN_INPUTS ? g->inputs.count : g->outputs.count;
}

const char *kn_graph_name(const kn_graph *g, kn_role role, int index) {
    if (index < 0 || index >= kn_graph_count(g, role)) return NULL;
    if (role == KN_OUTPUTS) return g->outputs.items[index].name;
    return (role == KN_INPUTS ? g->inputs : role == KN_STATES ? g->states : g->parameters).items[index]->name;
}

static ir_node *find(const kn_graph *g, kn_role role, const char *name) {
    if (role == KN_INPUTS && names_get(&g->inputs_with_lengths, name)) return names_get(&g->inputs_with_lengths, name);
    if (role < KN_PARAMETERS) return names_get(role == KN_INPUTS ? &g->inputs_by_name : &g->outputs_by_name, name);
    const ir_variable *v = ir_find_variable(g, name);
    return v && (v->node->op == IR_STATE) == (role == KN_STATES) ? v->node : NULL;
}

kn_value kn_graph_find(const kn_graph *g, kn_role role, const char *name) {
    static const char *const kinds[] = {"input", "output", "parameter", "state"};
    missing_note_work(g);
    ir_node *found = g && name ? find(g, role, name) : NULL;
    if (g && !found) missing_note_miss(g, (unsigned)role <= KN_STATES ? kinds[role] : "value", name ? name : "(null)");
    return found;
}
