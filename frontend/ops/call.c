/* The bracket around each public op, which gives its nodes and its errors their origin. */
#include "frontend/ops/call.h"
#include "passes/transform/transform.h"
#include <stdio.h>

bool begin_in(ir_graph *g, const char *name) {
    if (!g || ir_failed(g)) return false;
    if (g->call_depth == 0) g->origin = ir_add_origin(g, (ir_origin){.op = name, .scope = g->scope});
    g->call_depth += !ir_failed(g);
    return !ir_failed(g);
}

bool begin_op(const char *name, int count, const kn_value *operands) {
    ir_graph *g = NULL;
    for (int i = 0; operands && i < count && !g; i++) g = operands[i] ? operands[i]->graph : NULL;
    if (!begin_in(g, name)) return false;
    for (int i = 0; i < count; i++) {
        if (!operands[i]) ir_fail(g, "operand %d is NULL", i + 1);
        if (operands[i] && operands[i]->graph != g) ir_fail(g, "the operands belong to different graphs");
    }
    if (ir_failed(g)) end_op(&g->poison);
    return !ir_failed(g);
}

kn_value end_op(ir_node *result) {
    ir_graph *g = result->graph;
    if (g->call_depth == 1 && result->rank > KN_MAX_RANK)
        ir_fail(g, "the result %s has more than %d dimensions", IR_TYPE(result), KN_MAX_RANK);
    if (--g->call_depth == 0) g->last_call = g->origin;
    return ir_failed(g) ? &g->poison : result;
}

kn_value end_as(ir_node *result, kn_dtype type) {
    result = ir_cast(result, type & ~WEAK_TYPES);
    return end_op(type & WEAK_TYPES && result->rank == 0 ? ir_unary(IR_WEAK, result) : result);
}

kn_value kn_located(kn_value x, const char *file, int line) {
    ir_origin *call = x ? x->graph->last_call : NULL;
    if (!call) return x;
    for (; call; call = call->gradient) {
        call->file = ir_string(x->graph, file);
        call->line = line;
    }
    x->graph->last_call = NULL;
    return x;
}

void call_user(ir_graph *g, kn_function function, void *context, const kn_value *arguments, int result_count,
               kn_value *results) {
    enum { GUARD_SLOTS = 16 }; /* take what a function writes beyond its count */
    ir_origin *origin = g->origin;
    int depth = g->call_depth;
    kn_value *written = new_values(g, (int)min64((int64_t)result_count + GUARD_SLOTS, INT32_MAX));
    if (!function) ir_fail(g, "the function is NULL");
    g->call_depth = 0;
    g->body_depth++;
    if (g->body_depth > IR_MAX_NESTING) ir_fail(g, "functions nest more than %d deep", IR_MAX_NESTING);
    if (function && !ir_failed(g)) function(arguments, written, context);
    g->body_depth--;
    g->call_depth = depth;
    g->origin = origin;
    for (int i = 0; written && i < GUARD_SLOTS; i++)
        if (written[result_count + i])
            ir_fail(g, "the function set result %d, but was declared to have only %d", result_count + i, result_count);
    for (int i = 0; i < result_count; i++) {
        if (!written || !written[i] || written[i]->graph != g)
            ir_fail(g, "the function did not set result %d to a value of this graph", i);
        results[i] = written && !ir_failed(g) ? written[i] : &g->poison;
    }
}

kn_value *new_values(ir_graph *g, int count) {
    if (count < 0) ir_fail(g, "a count of %d is negative", count);
    kn_value *values = ir_failed(g) ? NULL : ARENA_NEW(&g->arena, kn_value, count);
    if (!values) ir_fail_memory(g);
    return values;
}

const char *scoped_name(ir_graph *g, const char *name, const char *suffix) {
    if (!name || !*name) ir_fail(g, "a name is needed");
    size_t size = ir_failed(g) ? 0 : strlen(g->scope) + strlen(name) + (suffix ? strlen(suffix) : 0) + 3;
    char *full = size ? arena_alloc(&g->arena, size) : NULL;
    if (!full) ir_fail_memory(g);
    if (full)
        snprintf(full, size, "%s%s%s%s%s", g->scope, *g->scope ? "." : "", name, suffix ? "." : "",
                 suffix ? suffix : "");
    return full ? full : "";
}

typedef struct pulling {
    paired outputs;
    int count;
    const kn_value *xs;
    kn_value *gradients;
} pulling;

static void pull(ir_graph *g, void *context) {
    const pulling *p = context;
    ir_node **gradients = reverse_derivative(g, p->outputs, p->count, p->xs);
    for (int i = 0; i < p->count; i++) p->gradients[i] = gradients[i];
}

bool pull_back(int output_count, const kn_value *outputs, const kn_value *cotangents, int count, const kn_value *xs,
               kn_value *gradients) {
    ir_graph *g = outputs[0]->graph;
    if (ir_guarded(g, pull, &(pulling){{output_count, outputs, cotangents}, count, xs, gradients})) return true;
    for (int i = 0; i < count; i++) gradients[i] = &g->poison;
    return false;
}

ir_node *call_composite(const composite *c, const kn_value *operands) {
    ir_graph *g = operands[0]->graph;
    int inputs = c->operand_count, outputs = c->result_count;
    kn_value *arguments = new_values(g, inputs + 2 * outputs), *results = new_values(g, outputs),
             *gradients = new_values(g, inputs);
    if (ir_failed(g)) return &g->poison;
    for (int i = 0; i < inputs; i++) arguments[i] = ir_argument_like(operands[i]);
    if (!ir_failed(g)) c->forward(arguments, results, c->context);
    ir_node call = {.op = IR_CALL,
                    .operand_count = inputs,
                    .operands = operands,
                    .attr_count = 1,
                    .attrs = (int64_t[]){IR_CALL_EQUIVALENT}};
    call.bodies[0] = ir_add_body(g, inputs, arguments, outputs, results);
    for (int i = 0; i < 2 * outputs && !ir_failed(g); i++)
        arguments[inputs + i] = ir_argument_like(results[i % outputs]);
    ir_origin *origin = g->origin;
    g->origin = ir_gradient_origin(g, origin);
    if (!ir_failed(g)) c->rule(arguments, gradients, c->context);
    for (int i = 0; i < inputs; i++) gradients[i] = or_zero(gradients[i], arguments[i]);
    g->origin = origin;
    call.bodies[1] = ir_add_body(g, inputs + 2 * outputs, arguments, inputs, gradients);
    return ir_result(ir_add(g, &call), 0);
}
