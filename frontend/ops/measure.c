#include "frontend/ops/measure.h"
#include "ir/graph/counts.h"
#include "ir/graph/lengths/rules.h"
#include "ir/graph/walk.h"
#include <string.h>

#define MEASURED_IN_VAIN "the run-time lengths under a value whose size is read differ, or are too short"
enum { DEEPEST_ARITHMETIC = 12 }; /* checks below it stay where they are */

typedef struct measure {
    ir_node *x, *number;
} measure;

static void take_over_checks(ir_graph *g, void *context) {
    measure *m = context;
    ir_map made = {.arena = &g->scratch};
    ir_list nodes = ir_walk(&g->scratch, 1, &m->x, NULL);
    EACH (n, nodes) {
        ir_node *holds = condition_on_sizes(n);
        if (!holds || ir_map_get(&made, holds)) continue;
        ir_map_put(&made, holds, n);
        m->number = ir_check(m->number, holds, MEASURED_IN_VAIN);
    }
}

ir_node *measured_count(ir_node *x, unsigned axes) {
    measure m = {x, ir_count(x, axes, KN_I64)};
    bool has_length = false;
    for (int d = 0; d < x->rank; d++) has_length |= axes >> d & 1 && ir_length_of(x, d);
    if (has_length && x->graph->checks_sizes) ir_guarded(x->graph, take_over_checks, &m);
    return m.number;
}

static ir_node *without_checks(ir_node **x, ir_node *n, int depth) {
    for (; n->op == IR_CHECK && strcmp(n->name, MEASURED_IN_VAIN) == 0; n = n->operands[0])
        if (x) *x = ir_check(*x, n->operands[1], MEASURED_IN_VAIN);
    if (n->rank || ir_kind(n) != IR_ELEMENTWISE || depth == DEEPEST_ARITHMETIC) return n;

    ir_node *operands[3];
    bool changes = false;
    for (int i = 0; i < n->operand_count; i++) {
        operands[i] = without_checks(x, n->operands[i], depth + 1);
        changes |= operands[i] != n->operands[i];
    }
    return changes ? ir_with_operands(n, operands) : n;
}

ir_node *as_length_for(ir_node **x, ir_node *number) {
    return number->graph->checks_sizes ? without_checks(x, number, 0) : number;
}
