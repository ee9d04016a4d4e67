/* A node checks that its operands' lengths are equal only if a result needs its elements. One whose shape alone is read
 * would give its first operand's, also where ONNX broadcasts a size of 1. So the results take over its check. */
#include "frontend/onnx/lengths/lengths.h"
#include "ir/graph/lengths/rules.h"

void note_measured(const onnx_op *o, ir_node *x) {
    if (x->lengths && o->scope->measured) LIST_PUSH(&o->g->scratch, *o->scope->measured, x);
}

/* True, once the result of a loop or a branch has been computed, and so checked. */
static ir_node *is_computed(ir_node *result) {
    for (int d = 0; d < result->rank; d++) result = ir_slice(result, d, 0, 1, 1);
    ir_node *first = ir_cast(ir_reshape(result, IR_NO_DIMS), KN_BOOL);
    return ir_binary(IR_OR, first, ir_unary(IR_NOT, first));
}

/* What the run checks if it computes n, or NULL. */
static ir_node *condition_of(ir_node *n, const ir_map *live) {
    if (n->op == IR_RESULT) return n->size && !ir_map_get(live, n) ? is_computed(n) : NULL;
    return condition_on_sizes(n);
}

typedef struct measures {
    ir_list checking;           /* the nodes under a measured one that have a condition */
    ir_map conditions, sources; /* of those; the inputs and arguments under a measured node */
} measures;

/* A result that shares no source with them cannot have a size from them, and may have to stay a constant. */
static ir_node *with_checks(const measures *m, ir_node *result) {
    ir_map made = {.arena = m->conditions.arena};
    ir_list nodes = ir_walk(made.arena, 1, &result, NULL);
    bool is_related = false;
    EACH (n, nodes) {
        is_related |= ir_map_get(&m->sources, n) != NULL;
        if (ir_map_get(&m->conditions, n)) ir_map_put(&made, ir_map_get(&m->conditions, n), n);
    }

    EACH (n, m->checking) {
        ir_node *holds = ir_map_get(&m->conditions, n);
        if (!is_related || ir_map_get(&made, holds)) continue;
        ir_map_put(&made, holds, n);
        result = ir_check(result, holds, n->op == IR_CHECK ? n->name : IR_UNEQUAL_LENGTHS);
    }
    return result;
}

void onnx_check_measured(const onnx_scope *scope, int count, ir_node **results) {
    if (!scope->measured->count) return;
    arena *a = &scope->importer->g->scratch;
    measures m = {.conditions.arena = a, .sources.arena = a};
    ir_map live = ir_set_of(a, ir_walk(a, count, results, NULL));
    ir_list nodes = ir_walk(a, scope->measured->count, scope->measured->items, NULL);
    EACH (n, nodes) {
        if (n->op == IR_INPUT || n->op == IR_ARGUMENT) ir_map_put(&m.sources, n, n);
        ir_node *holds = condition_of(n, &live);
        if (!holds) continue;
        ir_map_put(&m.conditions, n, holds);
        LIST_PUSH(a, m.checking, n);
    }
    for (int i = 0; i < count && m.checking.count; i++) results[i] = with_checks(&m, results[i]);
}
