/* Looking into control ops, and putting them together again. */
#include "passes/graph/bodies.h"

bool holds_node(const ir_node *n, bool (*test)(const ir_node *)) {
    if (test(n)) return true;
    for (int b = 0; b <= (n->op == IR_COND) && n->bodies[b]; b++) {
        ir_list nodes = ir_walk(&n->graph->scratch, n->bodies[b]->result_count, n->bodies[b]->results, NULL);
        EACH (inner, nodes)
            if (holds_node(inner, test)) return true;
    }
    return false;
}

bool graph_holds_node(ir_graph *g, bool (*test)(const ir_node *)) {
    ir_list roots = ir_roots(&g->scratch, g), nodes = ir_walk(&g->scratch, roots.count, roots.items, NULL);
    EACH (n, nodes)
        if (holds_node(n, test)) return true;
    return false;
}

ir_node **results_of(ir_node *control) {
    ir_node **results = ir_nodes(control->graph, control->bodies[0]->result_count);
    for (int i = 0; i < control->bodies[0]->result_count; i++) results[i] = ir_result(control, i);
    return results;
}

ir_node *rebuild_control(const ir_node *n, ir_list operands, const ir_body *first, const ir_body *second,
                         const int64_t *attrs) {
    return ir_add(n->graph, &(ir_node){.op = n->op,
                                       .operand_count = operands.count,
                                       .operands = operands.items,
                                       .attr_count = n->attr_count,
                                       .attrs = attrs ? attrs : n->attrs,
                                       .name = n->name,
                                       .bodies = {first, second}});
}

const ir_body *body_of(ir_graph *g, ir_list arguments, ir_list results) {
    return ir_add_body(g, arguments.count, arguments.items, results.count, results.items);
}
