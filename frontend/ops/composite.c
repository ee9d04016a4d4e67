/* From a forward function and its reverse rule, both written with ops, to one call node that has both as bodies. */
#include "frontend/ops/call.h"
#include "passes/transform/transform.h"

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

ir_node *transpose_applied(ir_node *y, ir_node *x, ir_node *value) {
    ir_node *result = NULL;
    if (!ir_failed(x->graph)) pull_back(1, &y, &value, 1, &x, &result);
    return result ? result : ir_like(x, 0);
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
