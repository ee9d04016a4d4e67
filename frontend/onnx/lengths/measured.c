/* A node checks that its operands' lengths are equal only if a result needs its elements. One whose shape alone is read
 * would give its first operand's, also where ONNX broadcasts a size of 1. So the results take over its check. */
#include "frontend/onnx/lengths/lengths.h"
#include "ir/graph/lengths/rules.h"

void note_measured(const onnx_op *o, ir_node *x) {
    if (x->lengths && o->scope->measured) LIST_PUSH(&o->g->scratch, *o->scope->measured, x);
}

/* The nodes under any that was measured which have a check. */
static ir_list checking_nodes(const onnx_scope *scope, ir_map *conditions) {
    ir_graph *g = scope->importer->g;
    ir_list checking = {0}, nodes = ir_walk(&g->scratch, scope->measured->count, scope->measured->items, NULL);
    EACH (n, nodes) {
        ir_node *holds = n->rank && is_check_of_sizes(n) ? n->operands[1] : NULL;
        if (n->lengths && !holds) infer_lengths(g, n, &holds);
        if (!holds) continue;
        ir_map_put(conditions, n, holds);
        LIST_PUSH(&g->scratch, checking, n);
    }
    return checking;
}

void onnx_check_measured(const onnx_scope *scope, int count, ir_node **results) {
    arena *a = &scope->importer->g->scratch;
    ir_map conditions = {.arena = a};
    ir_list checking = checking_nodes(scope, &conditions);
    for (int i = 0; i < count && checking.count; i++) {
        ir_map made = {.arena = a};
        ir_list nodes = ir_walk(a, 1, &results[i], NULL);
        EACH (n, nodes)
            if (ir_map_get(&conditions, n)) ir_map_put(&made, ir_map_get(&conditions, n), n);

        EACH (n, checking) {
            ir_node *holds = ir_map_get(&conditions, n);
            if (ir_map_get(&made, holds)) continue;
            ir_map_put(&made, holds, n);
            results[i] = ir_check(results[i], holds, n->op == IR_CHECK ? n->name : IR_UNEQUAL_LENGTHS);
        }
    }
}
