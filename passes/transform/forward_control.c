/* Forward derivatives of control ops: the same op, with each varying value followed by its tangent. */
#include "passes/transform/transform.h"

static const ir_body *forward_body(ir_graph *g, const ir_body *body, const control_marks *marks) {
    ir_list arguments = {0}, results = {0};
    ir_node **given = ir_nodes(g, body->argument_count);
    for (int i = 0; i < body->argument_count; i++) {
        push_node(&arguments, body->arguments[i]);
        if (marks->arguments[i]) push_node(&arguments, given[i] = ir_argument_like(body->arguments[i]));
    }
    ir_node **tangents = forward_derivative(g, (paired){body->argument_count, body->arguments, given},
                                            body->result_count, body->results);
    for (int i = 0; i < body->result_count; i++) {
        push_node(&results, body->results[i]);
        if (marks->results[i]) push_node(&results, or_zero(tangents[i], body->results[i]));
    }
    return body_of(g, arguments, results);
}

/* A reverse rule is linear in its cotangents, so its own transpose is the forward derivative. */
static ir_node **transpose_rule(ir_node *n, ir_node *const *tangents) {
    ir_graph *g = n->graph;
    int inputs = n->operand_count, outputs = n->bodies[0]->result_count;
    ir_node **arguments = ir_nodes(g, inputs + 2 * outputs), **results = results_of(n), **probes = ir_nodes(g, outputs);
    for (int i = 0; i < inputs; i++) arguments[i] = n->operands[i];
    for (int i = 0; i < outputs; i++) {
        arguments[inputs + i] = results[i];
        arguments[inputs + outputs + i] = ir_fresh(ir_like(results[i], 0));
        if (dtype_is_inexact(results[i]->dtype)) probes[i] = arguments[inputs + outputs + i];
    }
    return reverse_derivative(g, (paired){inputs, ir_inline(g, n->bodies[1], arguments), tangents}, outputs, probes);
}

static int64_t with_tangents(const bool *marked, int64_t first, int64_t count) {
    int64_t total = count;
    for (int64_t i = first; i < first + count; i++) total += marked[i];
    return total;
}

ir_node **forward_control(ir_node *n, const control_marks *marks, ir_node *const *tangents) {
    ir_graph *g = n->graph;
    if (n->op == IR_EXTERN) ir_fail(g, "the extern op \"%s\" has no gradient rule", n->name);
    if (n->op == IR_CALL && n->attrs[0] == IR_CALL_CUSTOM) {
        check_rule(n, marks);
        return transpose_rule(n, tangents);
    }
    int lead = leading_operands(n);
    ir_list operands = {0};
    for (int i = 0; i < n->operand_count; i++) {
        push_node(&operands, n->operands[i]);
        if (i >= lead && marks->arguments[i - lead]) push_node(&operands, or_zero(tangents[i], n->operands[i]));
    }
    int64_t attrs[4] = {n->attr_count ? n->attrs[0] : 0};
    if (n->op == IR_SCAN) {
        attrs[IR_SCAN_CARRIES] = with_tangents(marks->arguments, 0, carry_count(n));
        attrs[IR_SCAN_SEQUENCES] = with_tangents(marks->arguments, carry_count(n), n->attrs[IR_SCAN_SEQUENCES]);
        attrs[IR_SCAN_REVERSED] = n->attrs[IR_SCAN_REVERSED];
    }
    const ir_body *first = forward_body(g, n->bodies[0], marks);
    const ir_body *second = n->op == IR_COND ? forward_body(g, n->bodies[1], marks) : NULL;
    ir_node **both = n->op == IR_CALL && n->bodies[1] ? ir_inline(g, first, operands.items)
                                                      : results_of(rebuild_control(n, operands, first, second, attrs));
    ir_node **results = ir_nodes(g, n->bodies[0]->result_count);
    for (int i = 0, at = 0; i < n->bodies[0]->result_count; i++, at++)
        if (marks->results[i]) results[i] = both[++at];
    return results;
}
