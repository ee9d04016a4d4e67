/* A concatenation that starts with all the parts of an earlier one, as in DenseNet, becomes that one and the rest. The
 * planner then grows one buffer, and copies no part twice. */
#include "passes/graph/bodies.h"
#include "passes/graph/passes.h"

static bool has_many_parts(const ir_node *n) { return n->op == IR_CONCAT && n->operand_count > 2; }

static bool starts_with(const ir_node *n, const ir_node *prefix) {
    if (prefix->attrs[0] != n->attrs[0] || prefix->operand_count >= n->operand_count) return false;
    for (int i = 0; i < prefix->operand_count; i++)
        if (prefix->operands[i] != n->operands[i]) return false;
    return true;
}

typedef struct earlier_concat {
    const ir_node *old;
    ir_node *rewritten;
} earlier_concat;

static ir_node *rule(ir_rewriter *r, const ir_node *old, const ir_node *n) {
    if (old->op != IR_CONCAT) return NULL;
    ir_map *by_first_part = r->context;
    const earlier_concat *last = ir_map_get(by_first_part, old->operands[0]);
    ir_node *result = NULL;
    if (last && starts_with(old, last->old)) {
        ir_list parts = {0};
        LIST_PUSH(&r->into->scratch, parts, last->rewritten);
        for (int i = last->old->operand_count; i < n->operand_count; i++)
            LIST_PUSH(&r->into->scratch, parts, n->operands[i]);
        result = ir_concat(parts.count, parts.items, (int)n->attrs[0]);
    }

    earlier_concat own = {old, result ? result : ir_add(r->into, n)};
    ir_map_put(by_first_part, old->operands[0], arena_copy(&r->into->scratch, &own, sizeof own));
    return own.rewritten;
}

void nest_prefixes(ir_graph *g, void *unused) {
    (void)unused;
    if (!g->has_control && graph_holds_node(g, has_many_parts))
        ir_rewrite_graph(g, rule, &(ir_map){.arena = &g->scratch});
}
