/* Puts checks on the results of each public op, so that a run fails at the first to produce NaN or an infinity.
 *
 * An op is only blamed for what it did not receive, which makes the order of the checks irrelevant. Infinities from
 * inputs and constants are meant (masks), and may flow on; NaN in an input or a variable fails there. Values inside an
 * op are not looked at, since ops compute branches that they then discard. */
#include "ir/graph/lengths/lengths.h"
#include "passes/graph/passes.h"
#include <math.h>

enum { FAULT_NAN, FAULT_INFINITY, FAULT_KINDS };

typedef struct facts {
    bool used_inside, used_outside; /* of the op that made it */
    bool unchecked;                 /* it holds values that were computed since the last check */
    ir_node *received[FAULT_KINDS]; /* bool scalars: such a value flows into it from outside its op; NULL if none can */
} facts;

static facts *facts_of(ir_map *all, const ir_node *n) {
    facts *found = ir_map_get(all, n);
    if (!found) ir_map_put(all, n, found = ARENA_NEW(all->arena, facts, 1));
    return found;
}

static bool is_gradient_of(const ir_origin *user, const ir_origin *maker) {
    return user && maker && user->backward && !maker->backward && user->op == maker->op && user->file == maker->file &&
           user->line == maker->line && user->scope == maker->scope;
}

static void find_uses(ir_map *all, int count, ir_node *const *roots) {
    ir_list nodes = ir_walk(all->arena, count, roots, NULL);
    for (int i = 0; i < count; i++) facts_of(all, roots[i])->used_outside = true;
    EACH (n, nodes) {
        for (int i = 0; i < n->operand_count; i++) {
            const ir_node *x = n->operands[i];
            if (x->origin && x->origin == n->origin)
                facts_of(all, x)->used_inside = true;
            else if (!is_gradient_of(n->origin, x->origin))
                facts_of(all, x)->used_outside = true;
        }
        for (int b = 0; b < 2 && n->bodies[b]; b++) find_uses(all, n->bodies[b]->result_count, n->bodies[b]->results);
    }
}

static ir_node *either(ir_node *a, ir_node *b) { return !a || a == b ? b : !b ? a : ir_binary(IR_OR, a, b); }

static ir_node *holds(ir_node *x, int fault) {
    if (dtype_is_complex(x->dtype))
        return either(holds(ir_unary(IR_REAL, x), fault), holds(ir_unary(IR_IMAG, x), fault));
    x = ir_widen(x);
    ir_node *faulty = fault == FAULT_NAN ? ir_binary(IR_NE, x, x) : ir_with(IR_EQ, ir_unary(IR_ABS, x), INFINITY);
    return ir_reshape(ir_reduce(IR_MAX, faulty, (1U << x->rank) - 1), IR_NO_DIMS);
}

static ir_node *check_source(ir_node *x, facts *known) {
    known->received[FAULT_INFINITY] = holds(x, FAULT_INFINITY);
    /* A constant NaN is what an op selects outside its domain, so that op is to blame. */
    if (x->op != IR_CONSTANT) known->received[FAULT_NAN] = holds(x, FAULT_NAN);
    const ir_node *source = ir_is_dense_input(x) ? x->operands[0] : x;
    if (!ir_op_is_declared(source->op)) return x;
    kn_error message;
    error_set(&message, KN_ERROR_RUN, "the %s \"%s\" holds NaN", ir_ops[source->op].name, source->name);
    return ir_check(x, ir_unary(IR_NOT, known->received[FAULT_NAN]), message.message);
}

static ir_node *check_result(ir_node *x, facts *known) {
    ir_node *checked = x;
    for (int fault = 0; fault < FAULT_KINDS; fault++) {
        ir_node *found = holds(x, fault), *fine = either(ir_unary(IR_NOT, found), known->received[fault]);
        checked = ir_check(checked, fine, fault == FAULT_NAN ? "produced NaN" : "produced an infinity");
        known->received[fault] = found;
    }
    known->unchecked = false;
    return checked;
}

static ir_node *add_checks(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    bool is_control = ir_kind(old) == IR_CONTROL;
    if (!is_control && (!dtype_is_inexact(old->dtype) || !old->size)) return NULL;
    if (old->op == IR_INPUT && names_get(&r->into->inputs_with_lengths, old->name)) return NULL;
    facts *known = facts_of(r->context, old);
    ir_node *n = ir_add(r->into, described);
    /* A body has checked what it returns. */
    if (ir_kind(old) == IR_SOURCE || ir_is_dense_input(old) ||
        (old->op == IR_RESULT && old->operands[0]->op != IR_EXTERN))
        return check_source(n, known);
    known->unchecked = ir_kind(old) != IR_VIEW;
    for (int i = 0; i < (ir_kind(old) == IR_VIEW ? 1 : old->operand_count); i++) {
        const facts *operand = facts_of(r->context, old->operands[i]);
        known->unchecked |= operand->unchecked;
        for (int fault = 0; fault < FAULT_KINDS; fault++)
            known->received[fault] = either(known->received[fault], operand->received[fault]);
    }
    return !is_control && known->unchecked && known->used_outside && !known->used_inside ? check_result(n, known) : n;
}

static ir_node *inline_call(ir_rewriter *r, const ir_node *old, const ir_node *n) {
    const ir_node *call = old->op == IR_RESULT ? n->operands[0] : NULL;
    return call && call->op == IR_CALL ? ir_inline(r->into, call->bodies[0], call->operands)[n->attrs[0]] : NULL;
}

void check_finite(ir_graph *g, void *unused) {
    ir_rewrite_graph(g, inline_call, unused);
    ir_map all = {.arena = &g->scratch};
    ir_list roots = ir_roots(&g->scratch, g);
    find_uses(&all, roots.count, roots.items);
    ir_rewrite_graph(g, add_checks, &all);
}
