/* Functions that are differentiated in a way of their own: checkpoints, custom gradients and extern ops. */
#include "frontend/transform/function.h"
#include "passes/transform/transform.h"

kn_value kn_checkpoint(kn_graph *g, kn_function function, void *context, int count, const kn_value *operands,
                       int result_count, kn_value *results) {
    if (!begin_several(g, "checkpoint", result_count, results)) return refused_in(g);
    ir_closure closure = open_closure(g, 1);
    if (!check_values(g, "operand", count, operands) ||
        !build_region(g, function, context, count, operands, result_count, closure.regions))
        return end_several(g, result_count, NULL, results);
    ir_node call = {.op = IR_CALL,
                    .operand_count = count,
                    .operands = operands,
                    .attr_count = 1,
                    .attrs = (int64_t[]){IR_CALL_CHECKPOINT}};
    return end_several(g, result_count, add_closed(g, &closure, call), results);
}

typedef struct custom {
    kn_function function, gradient;
    void *context, *gradient_context;
    int operand_count, result_count;
    const kn_value *operands;
    ir_closure closure; /* of the function, then of its gradient */
    ir_node *call;
    const kn_value *inner_results;
} custom;

static void call_gradient(const kn_value *arguments, kn_value *gradients, void *context) {
    const custom *c = context;
    c->gradient(arguments, gradients, c->gradient_context);
    for (int i = 0; i < c->operand_count; i++)
        gradients[i] = or_zero(arguments[i]->op == IR_WEAK ? NULL : gradients[i], settled(arguments[i]));
}

/* The rule as a CALL takes it: the captured values count as operands, and so need gradients too. */
static const ir_body *complete_rule(ir_graph *g, const custom *c) {
    const ir_body *forward = c->closure.regions[0].body, *rule = c->closure.regions[1].body;
    int own = c->operand_count, captured = c->closure.captured.count, between = 2 * c->result_count;
    ir_list arguments = {0}, gradients = {0};
    for (int i = 0; i < own; i++) {
        push_node(&arguments, rule->arguments[i]);
        push_node(&gradients, rule->results[i]);
    }
    for (int i = 0; i < captured; i++) {
        ir_node *x = forward->arguments[own + i];
        dependence d = find_dependence(g, true, 1, &x, forward->result_count, forward->results);
        bool matters = false;
        for (int r = 0; r < forward->result_count; r++) matters |= varies(&d, forward->results[r]);
        push_node(&arguments, rule->arguments[own + between + i]);
        push_node(&gradients, matters ? missing_gradient(x) : ir_like(x, 0));
    }
    for (int i = 0; i < between; i++) push_node(&arguments, rule->arguments[own + i]);
    return body_of(g, arguments, gradients);
}

static void add_custom_call(ir_graph *g, void *context) {
    custom *c = context;
    const ir_region *rule = &c->closure.regions[1];
    ir_list operands = {0};
    for (int i = 0; i < c->operand_count; i++) {
        push_node(&operands, settled(c->operands[i]));
        rule->results[i] = adopted(rule->results[i], rule->arguments[i]);
        if (!ir_same_type(rule->results[i], rule->arguments[i]))
            ir_fail(g, "operand %d is %s, but its gradient is %s", i, IR_TYPE(rule->arguments[i]),
                    IR_TYPE(rule->results[i]));
    }
    ir_close(g, &c->closure);
    EACH (outer, c->closure.captured) push_node(&operands, outer);
    c->call = ir_add(g, &(ir_node){.op = IR_CALL,
                                   .operand_count = operands.count,
                                   .operands = operands.items,
                                   .attr_count = 1,
                                   .attrs = (int64_t[]){IR_CALL_CUSTOM},
                                   .bodies = {c->closure.regions[0].body, complete_rule(g, c)}});
}

/* A result has a derivative, so it has to be a tensor. C numbers keep their digits if an operand has as many. */
static ir_node *custom_result(const custom *c, ir_node *x) {
    for (int i = 0; i < c->operand_count; i++)
        if (dtype_part(settled_type(c->operands[i])) == KN_F64) return at_full_precision(x);
    return settled(x);
}

static ir_node *add_custom(ir_graph *g, custom *c) {
    int inputs = c->operand_count, outputs = c->result_count;
    if (!c->gradient) return ir_fail(g, "the gradient function is NULL");
    c->closure = open_closure(g, 2);
    ir_region *forward = &c->closure.regions[0];
    if (!build_region(g, c->function, c->context, inputs, c->operands, outputs, forward)) return &g->poison;
    kn_value *like = new_values(g, inputs + 2 * outputs);
    if (!like) return &g->poison;
    for (int i = 0; i < inputs; i++) like[i] = c->operands[i];
    for (int i = 0; i < outputs; i++)
        like[inputs + i] = like[inputs + outputs + i] = forward->results[i] = custom_result(c, forward->results[i]);
    for (int i = 0; i < outputs; i++) outer_lengths(forward, i);
    c->inner_results = like + inputs;
    build_region(g, call_gradient, c, inputs + 2 * outputs, like, inputs, &c->closure.regions[1]);
    return ir_guarded(g, add_custom_call, c) ? c->call : &g->poison;
}

static kn_value end_custom(ir_graph *g, custom *c, kn_value *results) {
    ir_node *call = add_custom(g, c);
    for (int i = 0; i < c->result_count; i++)
        results[i] = ir_failed(g) ? call : ir_with_lengths_of(ir_result(call, i), c->inner_results[i]);
    return end_several(g, c->result_count, results, results);
}

kn_value kn_custom_gradient(kn_graph *g, kn_function function, kn_function gradient, void *context, int count,
                            const kn_value *operands, int result_count, kn_value *results) {
    if (!begin_several(g, "custom_gradient", result_count, results)) return refused_in(g);
    if (!check_values(g, "operand", count, operands)) return end_several(g, result_count, NULL, results);
    custom c = {function, gradient, context, context, count, result_count, operands, .call = NULL};
    return end_custom(g, &c, results);
}

typedef struct external {
    ir_graph *graph;
    const char *name;
    kn_extern_options options;
} external;

/* The op's body only states types. */
static void call_external(const kn_value *operands, kn_value *results, void *context) {
    const external *e = context;
    ir_graph *g = e->graph;
    const kn_tensor *types = e->options.result_types;
    int count = e->options.operand_count;
    kn_value *values = new_values(g, count), *arguments = new_values(g, count);
    for (int i = 0; values && arguments && i < count; i++) {
        values[i] = settled(operands[i]);
        arguments[i] = ir_argument_like(values[i]);
    }
    for (int i = 0; i < e->options.result_count; i++) {
        if (types && (types[i].shape.rank < 0 || types[i].shape.rank > KN_MAX_RANK))
            ir_fail(g, "result %d has a rank of %d", i, types[i].shape.rank);
        results[i] = ir_failed(g) ? &g->poison
                     : types      ? ir_full(g, types[i].dtype, ir_dims_from(types[i].shape), 0)
                                  : ir_like(settled(operands[0]), 0);
    }
    ir_node *call =
        ir_add(g, &(ir_node){.op = IR_EXTERN,
                             .operand_count = count,
                             .operands = values,
                             .name = e->name,
                             .bodies = {ir_add_body(g, count, arguments, e->options.result_count, results)}});
    for (int i = 0; i < e->options.result_count; i++) results[i] = ir_result(call, i);
}

static void check_name(ir_graph *g, const char *name) {
    if (!is_c_identifier(name))
        ir_fail(g, "the name \"%s\" is not a C identifier", name ? name : "");
    else if (strncmp(name, "cblas_", strlen("cblas_")) == 0) /* it would be linked, and called with other arguments */
        ir_fail(g, "the name \"%s\" belongs to OpenBLAS", name);
}

kn_value kn_extern(kn_graph *g, const char *name, kn_extern_function function, void *context,
                   const kn_extern_options *given, kn_value *results) {
    external e = {g, name, KN_EXTERN_DEFAULTS};
    const kn_extern_options *o = &e.options;
    bool initialised = READ_OPTIONS(e.options, given);
    if (!begin_several(g, "extern", o->result_count, results)) return refused_in(g);
    if (!initialised) ir_fail(g, "%s", OPTIONS_FAULT(given));
    if (!o->result_types && o->operand_count < 1) ir_fail(g, "with no operand, the types of the results are needed");
    check_name(g, name);
    if (function && !ir_failed(g)) ir_add_extern(g, (ir_extern){name, (any_function)function, context});
    kn_value *values =
        check_values(g, "operand", o->operand_count, o->operands) ? new_values(g, o->result_count) : NULL;
    for (int i = 0; values && i < o->operand_count; i++)
        for (int d = 0; d < o->operands[i]->rank; d++) ir_require_fixed(o->operands[i], d);
    if (values && o->gradient) {
        custom c = {call_external,    o->gradient,     &e,          o->gradient_context,
                    o->operand_count, o->result_count, o->operands, .call = NULL};
        return end_custom(g, &c, results);
    }
    if (values) call_external(o->operands, values, &e);
    return end_several(g, o->result_count, values, results);
}
