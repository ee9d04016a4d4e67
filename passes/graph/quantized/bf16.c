/* With the option for it, f32 products round their factors to bf16 and run on dot instructions. */
#include "passes/graph/quantized/quantized.h"
#include <math.h>

enum { PAIR = 2, FEWEST_TERMS = 16, ROWS_WORTH_ROUNDING = 16, DEEPEST_VIEW = 32 };

typedef struct choices {
    const target *target;
    LIST(int64_t) masked; /* the sizes of scores whose hidden part the planner may skip */
} choices;

static void find_masks(choices *c, ir_graph *g) {
    ir_list roots = ir_roots(&g->scratch, g), nodes = ir_walk(&g->scratch, roots.count, roots.items, NULL);
    EACH (n, nodes) {
        if (n->op != IR_SELECT || !ir_is_value(n->operands[2], -INFINITY)) continue;
        const ir_node *test = n->operands[0]->op == IR_BROADCAST ? n->operands[0]->operands[0] : n->operands[0];
        bool is_new = !c->masked.count || c->masked.items[c->masked.count - 1] != n->size;
        if (test->op == IR_LE && is_new) LIST_PUSH(&g->scratch, c->masked, n->size);
    }
}

/* A factor that is no weight is rounded and packed in each run, which several rows have to pay for. And attention
 * gains more by stopping at its mask, which it only does in f32. */
static bool pays(const choices *c, const ir_node *n, const factors *f) {
    if (f->at[0]->op == IR_MASKED || f->at[1]->op == IR_MASKED) return false; /* in f32 it stops at the length */
    if (c->target->chaos) return true;
    if (term_count(f) < FEWEST_TERMS) return false;
    for (int side = 0; side < 2; side++) /* decoding and then rounding takes longer than the dots save */
        if (is_like_a_weight(f->at[side]) && find_steps(f->at[side], &(scaled_steps){0})) return false;
    if (is_like_a_weight(f->at[0]) || is_like_a_weight(f->at[1])) return true;

    EACH (size, c->masked)
        if (size == n->size || size == f->at[0]->size || size == f->at[1]->size) return false;
    return (double)n->size * term_count(f) >= ROWS_WORTH_ROUNDING * (double)max64(f->at[0]->size, f->at[1]->size);
}

/* Under any views and padding. */
static ir_node *rounded(ir_node *x, int depth) {
    bool is_padding = x->op == IR_CONCAT && x->operand_count <= 3 &&
                      (ir_is_value(x->operands[0], 0) || ir_is_value(x->operands[x->operand_count - 1], 0));
    if (depth < DEEPEST_VIEW && x->op == IR_HINT) return viewed_as(x, rounded(x->operands[0], depth + 1));
    if (depth == DEEPEST_VIEW || !(only_moves(x) || is_padding)) return ir_cast(x, KN_BF16);

    ir_node *operands[3];
    for (int i = 0; i < x->operand_count; i++) operands[i] = rounded(x->operands[i], depth + 1);
    return ir_with_operands(x, operands);
}

static ir_node *rule(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    if (old->op != IR_CONTRACT || old->dtype != KN_F32) return NULL;
    const ir_node *n = ir_add(r->into, described);
    factors f = factors_of(n);
    int64_t label = suits_dots(&f) && pays(r->context, n, &f) ? pad_for_groups(&f, PAIR) : -1;
    if (label < 0) return NULL;

    for (int side = 0; side < 2; side++) f.at[side] = rounded(f.at[side], 0);
    split_label(&f, label, PAIR);
    return dots_of(&f, NULL);
}

void use_bf16_products(ir_graph *g, const target *t) {
    if (t->gpu || (!(t->dots & DOT_BF16) && !t->chaos)) return;
    choices c = {.target = t};
    find_masks(&c, g);
    ir_rewrite_graph(g, rule, &c);
    simplify_graph(g, NULL);
}
