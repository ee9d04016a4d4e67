/* Finds which values vary with given sources, through loops and branches too. */
#include "passes/transform/transform.h"

static void mark_results(ir_graph *g, bool for_derivative, const ir_body *body, control_marks *marks) {
    ir_node **sources = ir_nodes(g, body->argument_count);
    for (int i = 0; i < body->argument_count; i++) sources[i] = marks->arguments[i] ? body->arguments[i] : NULL;
    dependence inner =
        find_dependence(g, for_derivative, body->argument_count, sources, body->result_count, body->results);
    for (int i = 0; i < body->result_count; i++) marks->results[i] |= varies(&inner, body->results[i]);
}

static control_marks *mark_control(const dependence *d, bool for_derivative, const ir_node *n) {
    ir_graph *g = n->graph;
    const ir_body *body = n->bodies[0];
    control_marks *marks = ARENA_NEW(&g->scratch, control_marks, 1);
    marks->arguments = ARENA_NEW(&g->scratch, bool, body->argument_count);
    marks->results = ARENA_NEW(&g->scratch, bool, body->result_count);
    for (int i = 0; i < body->argument_count; i++)
        marks->arguments[i] = varies(d, n->operands[leading_operands(n) + i]);
    bool opaque = n->op == IR_EXTERN || n->op == IR_CALL;
    for (bool changed = true; changed;) {
        changed = false;
        bool steered = leading_operands(n) ? varies(d, n->operands[0]) : n->op == IR_WHILE && marks->arguments[0];
        for (int b = 0; b < 2 && n->bodies[b] && !opaque; b++) mark_results(g, for_derivative, n->bodies[b], marks);
        for (int i = 0; i < body->result_count && (opaque || steered); i++)
            marks->results[i] = !for_derivative || dtype_is_inexact(body->results[i]->dtype);
        for (int i = 0; i < carry_count(n); i++) {
            changed |= marks->results[i] && !marks->arguments[i];
            marks->results[i] = marks->arguments[i] = marks->results[i] || marks->arguments[i];
        }
    }
    return marks;
}

dependence find_dependence(ir_graph *g, bool for_derivative, int source_count, ir_node *const *sources,
                           int output_count, ir_node *const *outputs) {
    dependence d = {ir_walk(&g->scratch, output_count, outputs, NULL), {.arena = &g->scratch}};
    for (int i = 0; i < source_count; i++)
        if (sources[i]) ir_map_put(&d.marks, sources[i], g);
    EACH (n, d.nodes) {
        bool reached = false;
        for (int i = 0; i < ir_value_operands(n); i++) reached |= varies(&d, n->operands[i]);
        if (!reached) continue;
        if (ir_kind(n) == IR_CONTROL) {
            ir_map_put(&d.marks, n, mark_control(&d, for_derivative, n));
        } else if (n->op == IR_RESULT) {
            const control_marks *marks = ir_map_get(&d.marks, n->operands[0]);
            if (marks->results[n->attrs[0]]) ir_map_put(&d.marks, n, g);
        } else if (!for_derivative || (dtype_is_inexact(n->dtype) && n->op != IR_DETACH && n->op != IR_BITCAST)) {
            ir_map_put(&d.marks, n, g);
        }
    }
    return d;
}
