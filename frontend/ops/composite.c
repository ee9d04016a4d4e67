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

/* ---- Lengths, which go in as further operands ---- */

typedef struct passing {
    int count;
    kn_value *operands, *arguments;
} passing;

/* A new argument that stands for x, with its lengths. */
static ir_node *pass(passing *p, int place, ir_node *x) {
    ir_lengths lengths = ir_lengths_of(x);
    for (int d = 0; d < x->rank; d++) {
        int at = 0;
        while (lengths.at[d] && at < p->count && p->operands[at] != lengths.at[d]) at++;
        if (!lengths.at[d]) continue;
        if (at == p->count) p->arguments[p->count++] = ir_argument_like(p->operands[at] = lengths.at[d]);
        lengths.at[d] = p->arguments[at];
    }
    p->operands[place] = x;
    return ir_with_lengths(p->arguments[place] = ir_argument_like(x), lengths);
}

typedef struct returning {
    const passing *passed;
    ir_lengths lengths;
} returning;

/* In the form that the rules will give them once the call is inlined, so that the two are known to be equal. */
static ir_node *in_normal_form(ir_rewriter *r, const ir_node *old, const ir_node *n) {
    (void)r;
    if (old->op == IR_ADD) return ir_length_sum(n->operands[0], 1, n->operands[1]);
    return old->op == IR_MAX && ir_is_value(n->operands[1], 0) ? ir_steps_below(n->operands[0], 1) : NULL;
}

static void restate_lengths(ir_graph *g, void *context) {
    returning *r = context;
    ir_rewriter outside = ir_rewriter_for(g, in_normal_form, NULL, false);
    for (int i = 0; i < r->passed->count; i++)
        ir_map_put(&outside.map, r->passed->arguments[i], r->passed->operands[i]);
    for (int d = 0; d < IR_MAX_RANK; d++)
        if (r->lengths.at[d]) r->lengths.at[d] = ir_rewrite(&outside, r->lengths.at[d]);
}

/* ---- The call ---- */

static const ir_body *body_of_rule(const composite *c, const passing *p, kn_value *shown, const kn_value *results) {
    ir_graph *g = results[0]->graph;
    int outputs = c->result_count;
    kn_value *gradients = new_values(g, p->count);
    for (int i = 0; i < 2 * outputs && !ir_failed(g); i++) {
        p->arguments[p->count + i] = ir_argument_like(results[i % outputs]);
        shown[c->operand_count + i] = ir_with_lengths_of(p->arguments[p->count + i], results[i % outputs]);
    }
    if (ir_failed(g)) return NULL;

    ir_origin *origin = g->origin;
    g->origin = ir_gradient_origin(g, origin);
    c->rule(shown, gradients, c->context);
    for (int i = 0; i < p->count; i++) {
        if (gradients[i]) gradients[i] = ir_with_lengths_of(gradients[i], shown[i]);
        gradients[i] = or_zero(gradients[i], p->arguments[i]);
    }
    g->origin = origin;
    return ir_add_body(g, p->count + 2 * outputs, p->arguments, p->count, gradients);
}

ir_node *call_composite(const composite *c, const kn_value *operands) {
    ir_graph *g = operands[0]->graph;
    int inputs = c->operand_count, outputs = c->result_count;
    int room = inputs * (g->has_lengths ? 1 + IR_MAX_RANK : 1) + 2 * outputs;
    passing p = {inputs, new_values(g, room), new_values(g, room)};
    kn_value *shown = new_values(g, room), *results = new_values(g, outputs);
    if (ir_failed(g)) return &g->poison;

    for (int i = 0; i < inputs; i++) shown[i] = pass(&p, i, operands[i]);
    if (!ir_failed(g)) c->forward(shown, results, c->context);
    if (ir_failed(g)) return &g->poison;

    ir_node call = {.op = IR_CALL,
                    .operand_count = p.count,
                    .operands = p.operands,
                    .attr_count = 1,
                    .attrs = (int64_t[]){IR_CALL_EQUIVALENT}};
    call.bodies[0] = ir_add_body(g, p.count, p.arguments, outputs, results);
    call.bodies[1] = body_of_rule(c, &p, shown, results);

    returning back = {&p, ir_lengths_of(results[0])};
    if (results[0]->lengths) ir_guarded(g, restate_lengths, &back);
    return ir_with_lengths(ir_result(ir_add(g, &call), 0), back.lengths);
}
