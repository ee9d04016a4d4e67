/* Drops the masks whose fill nothing needs. Loops and branches take and give fixed shapes, so a value with lengths is
 * filled up to its bounds on the way in, and cut again on the other side. This follows what is needed through their
 * bodies. All lengths are compared as terms of the outermost graph, and one that changes from step to step has none. */
#include "passes/graph/bodies.h"
#include "passes/graph/lengths/needs.h"
#include "passes/graph/passes.h"

enum { ROUNDS_FOR_CARRIES = 3, DEEPEST_NESTING = 4 };

typedef struct fact {
    needs needs;
    ir_node *term; /* of a scalar */
} fact;

/* The graph, or a body for one set of operands. */
typedef struct scope {
    ir_graph *graph;
    ir_map *verdicts; /* for each mask and stacked result, of all scopes: whether anything needs its fill */
    int depth;
    ir_map facts;
} scope;

static fact *fact_of(scope *s, const ir_node *n) {
    fact *known = ir_map_get(&s->facts, n);
    if (!known) ir_map_put(&s->facts, n, known = ARENA_NEW(&s->graph->scratch, fact, 1));
    return known;
}

/* Only a declared length's check says anything about its value. */
static ir_node *term_of(scope *s, ir_node *n) {
    if (n->rank || n->dtype != KN_I64 || fact_of(s, n)->term || n->op == IR_ARGUMENT) return fact_of(s, n)->term;
    if (n->op == IR_CHECK && n->operands[0]->op != IR_INPUT) return fact_of(s, n->operands[0])->term;

    ir_node *operands[2] = {0};
    for (int i = 0; i < 2 && n->operand_count == 2 && ir_kind(n) == IR_ELEMENTWISE; i++)
        operands[i] = fact_of(s, n->operands[i])->term;
    if (operands[0] && operands[1]) return ir_with_operands(n, operands);
    return !s->depth || n->op == IR_CONSTANT ? n : NULL;
}

/* A hint may come from nodes that nothing else reads. */
static void find_terms(scope *s, ir_list nodes) {
    ir_list scalars = {0};
    EACH (n, nodes) {
        if (!n->rank) push_node(&scalars, n);
        for (int d = 0; d < n->rank; d++)
            if (ir_length_of(n, d)) push_node(&scalars, ir_length_of(n, d));
    }
    ir_list in_order = ir_walk(&s->graph->scratch, scalars.count, scalars.items, NULL);
    EACH (n, in_order) fact_of(s, n)->term = term_of(s, n);
}

static void judge(scope *s, const ir_node *n, int axis, const ir_node *length) {
    const ir_node *term = fact_of(s, length)->term;
    bool *is_needed = ir_map_get(s->verdicts, n);
    if (!is_needed) ir_map_put(s->verdicts, n, is_needed = ARENA_NEW(&s->graph->scratch, bool, 1));

    ir_node *wanted = fact_of(s, n)->needs.at[axis].length;
    *is_needed |= !wanted || !term || !ir_length_at_most(ir_with(IR_MIN, wanted, (double)n->shape[axis]), term);
}

static bool is_stacked(const ir_node *n) {
    return n->op == IR_RESULT && n->operands[0]->op == IR_SCAN && n->attrs[0] >= carry_count(n->operands[0]);
}

static void follow_control(scope *s, ir_node *n);

/* The roots have their needs. */
static void follow_needs(scope *s, int count, ir_node *const *roots) {
    ir_list nodes = ir_walk(&s->graph->scratch, count, roots, NULL);
    find_terms(s, nodes);
    for (int at = nodes.count - 1; at >= 0; at--) {
        ir_node *n = nodes.items[at];
        needs *own = &fact_of(s, n)->needs;
        for (int d = 0; d < n->rank; d++)
            if (hint_decides(n, own, d)) own->at[d].length = fact_of(s, ir_length_of(n, d))->term;

        if (n->op == IR_MASKED) {
            need *along = &own->at[n->attrs[0]];
            judge(s, n, (int)n->attrs[0], n->operands[1]);
            if (!along->length) along->length = fact_of(s, n->operands[1])->term; /* it stays, and hides the rest */
        }
        if (is_stacked(n)) judge(s, n, 0, n->operands[0]->operands[0]);
        if (ir_kind(n) == IR_CONTROL && n->op != IR_EXTERN)
            follow_control(s, n);
        else
            for (int i = 0; i < n->operand_count; i++) pass_to_operand(n, own, i, &fact_of(s, n->operands[i])->needs);
    }
}

/* ---- Through a body ---- */

static bool same_needs(const needs *a, const needs *b) {
    for (int d = 0; d < IR_MAX_RANK; d++)
        if (!ir_same_length(a->at[d].length, b->at[d].length)) return false;
    return a->is_read == b->is_read;
}

/* `wanted` has the needs of its results, to which those of its carries are added. Returns whether that changed any. */
static bool follow_body(scope *outer, const ir_node *n, const ir_body *body, needs *wanted) {
    scope s = {outer->graph, outer->verdicts, outer->depth + 1, {.arena = &outer->graph->scratch}};
    ir_node *const *operands = n->operands + leading_operands(n);
    ir_list roots = {0};
    for (int i = stepping_count(n); i < body->argument_count; i++)
        fact_of(&s, body->arguments[i])->term = fact_of(outer, operands[i])->term;
    for (int i = 0; i < body->result_count; i++) {
        if (!wanted[i].is_read) continue;
        add_needs(&fact_of(&s, body->results[i])->needs, body->results[i]->rank, wanted[i].at);
        push_node(&roots, body->results[i]);
    }
    follow_needs(&s, roots.count, roots.items);

    bool has_grown = false;
    for (int i = 0; i < body->argument_count; i++) {
        const needs *inner = &fact_of(&s, body->arguments[i])->needs;
        need of_operand[IR_MAX_RANK + 1] = {
            {.length = is_sequence(n, i) ? fact_of(outer, n->operands[0])->term : NULL}};
        for (int d = 0; d < body->arguments[i]->rank; d++) of_operand[d + is_sequence(n, i)] = inner->at[d];
        if (inner->is_read) add_needs(&fact_of(outer, operands[i])->needs, operands[i]->rank, of_operand);
        if (!inner->is_read || i >= carry_count(n)) continue;

        needs before = wanted[i];
        add_needs(&wanted[i], operands[i]->rank, inner->at);
        has_grown |= !same_needs(&before, &wanted[i]);
    }
    return has_grown;
}

static void follow_control(scope *s, ir_node *n) {
    int count = n->bodies[0]->result_count, lead = leading_operands(n);
    needs *wanted = ARENA_NEW(&s->graph->scratch, needs, count);
    for (int i = 0; i < count; i++) {
        const ir_node *result = ir_result(n, i);
        const needs *outside = &fact_of(s, result)->needs;
        if (outside->is_read || (n->op == IR_WHILE && i == 0))
            add_needs(&wanted[i], n->bodies[0]->results[i]->rank, outside->at + is_stacked(result));
    }

    for (int round = s->depth < DEEPEST_NESTING ? 0 : ROUNDS_FOR_CARRIES;; round++) {
        for (int i = 0; i < carry_count(n) && round == ROUNDS_FOR_CARRIES; i++) wanted[i] = (needs){.is_read = true};
        if (n->op == IR_COND) follow_body(s, n, n->bodies[1], wanted);
        if (!follow_body(s, n, n->bodies[0], wanted)) break;
    }

    for (int i = 0; i < carry_count(n); i++) /* a loop may take no step */
        if (wanted[i].is_read)
            add_needs(&fact_of(s, n->operands[lead + i])->needs, n->operands[lead + i]->rank, wanted[i].at);
}

/* ---- The rewrite ---- */

/* A part's hint would end the whole, although what follows a part that is needed in full may be needed too. */
static ir_node *joined_without_new_hints(const ir_node *old, const ir_node *described) {
    int axis = (int)old->attrs[0];
    ir_node **parts = ir_nodes(old->graph, old->operand_count);
    for (int i = 0; i < old->operand_count; i++)
        parts[i] =
            ir_length_of(old->operands[i], axis) ? described->operands[i] : hinted(described->operands[i], axis, NULL);
    return ir_with_operands(described, parts);
}

static ir_node *rule(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    const bool *is_needed = ir_map_get(r->context, old);
    bool is_idle = is_needed && !*is_needed;
    bool joins_whole_parts = old->op == IR_CONCAT && !ir_length_of(old, (int)old->attrs[0]);
    if (!is_idle && !old->lengths && !joins_whole_parts) return NULL;

    ir_node *x = joins_whole_parts                 ? joined_without_new_hints(old, described)
                 : is_idle && old->op == IR_MASKED ? described->operands[0]
                                                   : ir_add(r->into, described);
    for (int d = 0; d < old->rank; d++) /* a sum ends exactly at the hint that its operand had */
        if (ir_length_of(old, d)) x = hinted(x, d, ir_rewrite(r, ir_length_of(old, d)));
    if (!is_idle) return x;
    return old->op == IR_MASKED ? hinted(x, (int)old->attrs[0], described->operands[1])
                                : hinted(x, 0, described->operands[0]->operands[0]);
}

void drop_idle_masks(ir_graph *g, void *unused) {
    (void)unused;
    if (!g->has_lengths) return;
    ir_map verdicts = {.arena = &g->scratch};
    scope whole = {g, &verdicts, .facts.arena = &g->scratch};
    ir_list roots = ir_roots(&g->scratch, g);
    EACH (root, roots) fact_of(&whole, root)->needs.is_read = true;
    follow_needs(&whole, roots.count, roots.items);
    ir_rewrite_graph(g, rule, &verdicts);
}
