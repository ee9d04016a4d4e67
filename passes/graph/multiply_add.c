/* Turns a sum with a product that nothing else uses into one fused multiply-add. This is decided on the graph,
 * before fusion copies any node, so every copy of a value has the same bits. */
#include "passes/graph/passes.h"

typedef struct usage {
    ir_map seen, shared;
    bool within_ops;
} usage;

static void note_use(usage *u, ir_node *n) { ir_map_put(ir_map_get(&u->seen, n) ? &u->shared : &u->seen, n, n); }

static void count_uses(usage *u, int count, ir_node *const *roots) {
    ir_list nodes = ir_walk(u->seen.arena, count, roots, &u->seen);
    for (int i = 0; i < count; i++) note_use(u, roots[i]);
    EACH (n, nodes) {
        for (int i = 0; i < n->operand_count; i++) note_use(u, n->operands[i]);
        for (int b = 0; b < 2 && n->bodies[b]; b++) count_uses(u, n->bodies[b]->result_count, n->bodies[b]->results);
    }
}

static bool is_product(const ir_node *x) {
    while (ir_kind(x) == IR_VIEW || x->op == IR_CAST || x->op == IR_ABS) x = x->operands[0];
    return x->op == IR_MUL || x->op == IR_SCALE;
}

/* If the other term is the same product, rounded, the two have to cancel exactly: a * a - a * a may not come out
 * negative. A difference may hide such a product anywhere, so it only fuses with a constant. */
static bool may_cancel(const ir_node *sum, const ir_node *other) {
    if (ir_is_splat(other, &(scalar){0})) return false;
    while (ir_kind(other) == IR_VIEW) other = other->operands[0];
    return sum->op == IR_SUB || other->op == IR_NEG || is_product(other);
}

static ir_node *rule(ir_rewriter *r, const ir_node *old, const ir_node *n) {
    const usage *u = r->context;
    if ((n->op != IR_ADD && n->op != IR_SUB) || !dtype_is_float(n->dtype)) return NULL;
    for (int side = 0; side < 2; side++) {
        const ir_node *product = n->operands[side], *before = old->operands[side];
        if (product->op != IR_MUL || ir_map_get(&u->shared, before) || (u->within_ops && before->origin != old->origin))
            continue;
        if (may_cancel(old, old->operands[!side])) continue;

        ir_node *operands[] = {product->operands[0], product->operands[1], n->operands[!side]};
        if (n->op == IR_SUB) operands[side ? 1 : 2] = ir_unary(IR_NEG, operands[side ? 1 : 2]);
        return ir_add(r->into, &(ir_node){.op = IR_FMA, .operand_count = 3, .operands = operands});
    }
    return NULL;
}

void fuse_multiply_adds(ir_graph *g, void *within_ops) {
    usage u = {{.arena = &g->scratch}, {.arena = &g->scratch}, *(bool *)within_ops};
    ir_list roots = ir_roots(&g->scratch, g);
    count_uses(&u, roots.count, roots.items);
    ir_rewrite_graph(g, rule, &u);
}
