/* Values that are stacked along a short last axis, as the parts of complex numbers are, become a choice by the index.
 * One stage then writes whole runs of memory, where a stage for each part would write single elements. */
#include "passes/graph/bodies.h"
#include "passes/graph/passes.h"

enum { FEWEST_ROWS = 256 };

static bool is_short_stack(const ir_node *n) {
    if (n->op != IR_CONCAT || n->attrs[0] != n->rank - 1 || n->operand_count > WIDEST_SHUFFLED_STRIDE) return false;
    for (int i = 0; i < n->operand_count; i++)
        if (n->operands[i]->shape[n->rank - 1] != 1 || ir_is_splat(n->operands[i], &(scalar){0})) return false;
    return true;
}

static ir_node *rule(ir_rewriter *r, const ir_node *old, const ir_node *n) {
    const target *t = r->context;
    if (!is_short_stack(old) || (old->operands[0]->size < FEWEST_ROWS && !t->chaos)) return NULL;

    ir_dims shape = ir_dims_of(old);
    ir_node *part = ir_iota(r->into, KN_I32, shape, old->rank - 1), *chosen = ir_broadcast(n->operands[0], shape);
    for (int i = 1; i < n->operand_count; i++)
        chosen = ir_select(ir_with(IR_EQ, part, i), ir_broadcast(n->operands[i], shape), chosen);
    return chosen;
}

void choose_in_stacks(ir_graph *g, const target *t) {
    if (t->vector_bytes && graph_holds_node(g, is_short_stack)) ir_rewrite_graph(g, rule, (void *)t);
}
