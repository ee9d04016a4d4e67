/* Hints follow from operands, so work on a whole bound has none, even if its only reader takes just the start: the
 * gradient of a pool is an example. This pass goes the other way, and gives such work a hint of what its readers need.
 */
#include "passes/graph/lengths/needs.h"
#include "passes/graph/passes.h"

static needs *needs_of(const ir_map *all, const ir_node *n) { return ir_map_get(all, n); }

/* The first ceil(length / per) * times + more. */
static need scaled(need own, int64_t per, int64_t times, int64_t more) {
    if (!own.length) return own;
    ir_node *steps = ir_steps_within(own.length, 0, per); /* a need below 0 stays none */
    own.length = ir_length_sum(ir_length(steps->graph, more), times, steps);
    return own;
}

/* Where the axis starts at the same digit of both shapes. */
static need through_reshape(const ir_node *n, const needs *own, int axis) {
    const ir_node *x = n->operands[0];
    int64_t outer = dims_size(axis, x->shape);
    for (int d = 0; d < n->rank; d++) {
        if (dims_size(d, n->shape) != outer || n->shape[d] == 1) continue;
        if (n->shape[d] % x->shape[axis] == 0) return scaled(own->at[d], n->shape[d] / x->shape[axis], 1, 0);
        if (x->shape[axis] % n->shape[d] == 0) return scaled(own->at[d], 1, x->shape[axis] / n->shape[d], 0);
    }
    return (need){0};
}

static need through_concat(const ir_node *n, const needs *own, int operand, int axis) {
    int64_t start = 0;
    for (int i = 0; i < operand && axis == n->attrs[0]; i++) start += n->operands[i]->shape[axis];
    return scaled(own->at[axis], 1, 1, -start);
}

/* What `n` needs of an operand's axis. */
static need need_of_operand(const ir_node *n, const needs *own, int operand, int axis) {
    if (n->operands[operand]->shape[axis] < 2 || !n->size || (n->op == IR_CHECK && operand)) return (need){0};
    bool is_along = n->attr_count && axis == n->attrs[0];
    int64_t step = n->op == IR_SLICE ? n->attrs[n->rank + axis] : 1;
    switch (n->op) {
    case IR_HINT:
    case IR_CHECK:
    case IR_MASKED:
    case IR_BROADCAST: return own->at[axis];
    case IR_RESHAPE: return through_reshape(n, own, axis);
    case IR_CONCAT: return through_concat(n, own, operand, axis);
    case IR_SLICE: return step > 0 ? scaled(own->at[axis], 1, step, n->attrs[axis]) : (need){0};
    case IR_WINDOW:
        return is_along ? scaled(own->at[axis], 1, n->attrs[2], (n->attrs[1] - 1) * n->attrs[3]) : own->at[axis];
    case IR_SKEW:
        if (axis == n->rank - 1 || n->attrs[1] < 0) return (need){0};
        return is_along ? scaled(own->at[axis], 1, 1, (n->shape[n->rank - 1] - 1) * n->attrs[1]) : own->at[axis];
    case IR_REDUCE: return n->attrs[1] >> axis & 1 ? (need){0} : own->at[axis];
    case IR_GATHER: return is_along && !operand ? (need){0} : own->at[axis];
    case IR_SCATTER: return is_along && operand ? (need){0} : own->at[axis];
    case IR_PERMUTE:
        for (int d = 0; d < n->rank; d++)
            if (n->attrs[d] == axis) return own->at[d];
        return (need){0};
    default: return ir_kind(n) == IR_ELEMENTWISE ? own->at[axis] : (need){0};
    }
}

static need larger(need a, need b) {
    if (!a.length || !b.length) return (need){0};
    ir_node *length = ir_length_at_most(a.length, b.length)   ? b.length
                      : ir_length_at_most(b.length, a.length) ? a.length
                                                              : ir_binary(IR_MAX, a.length, b.length);
    return (need){length, (int)max64(a.newest, b.newest)};
}

void add_needs(needs *to, int rank, const need *more) {
    for (int d = 0; d < rank; d++) to->at[d] = to->is_read ? larger(to->at[d], more[d]) : more[d];
    to->is_read = true;
}

void pass_to_operand(const ir_node *n, const needs *own, int operand, needs *of_operand) {
    need more[IR_MAX_RANK] = {0};
    for (int d = 0; d < n->operands[operand]->rank; d++)
        if (!of_operand->is_read || of_operand->at[d].length) more[d] = need_of_operand(n, own, operand, d);
    add_needs(of_operand, n->operands[operand]->rank, more);
}

bool hint_decides(const ir_node *n, const needs *own, int axis) {
    return ir_length_of(n, axis) && (ir_kind(n) != IR_VIEW || (n->op == IR_HINT && !own->at[axis].length));
}

/* The id of the newest node that a length is made from by arithmetic on scalars. */
static int newest_source(const ir_node *length, int *visits) {
    enum { MOST_VISITS = 64 };
    bool is_arithmetic = !length->rank && (ir_kind(length) == IR_ELEMENTWISE || length->op == IR_CHECK);
    if (!is_arithmetic || ++*visits > MOST_VISITS) return length->op == IR_CONSTANT ? 0 : length->id;

    int newest = 0;
    for (int i = 0; i < length->operand_count; i++)
        newest = (int)max64(newest, newest_source(length->operands[i], visits));
    return newest;
}

static void pass_down(const ir_map *all, const ir_node *n) {
    needs *own = needs_of(all, n);
    for (int d = 0; d < n->rank; d++)
        if (hint_decides(n, own, d))
            own->at[d] = (need){ir_length_of(n, d), newest_source(ir_length_of(n, d), &(int){0})};
    for (int i = 0; i < n->operand_count; i++) pass_to_operand(n, own, i, needs_of(all, n->operands[i]));
}

/* Of the graph alone: bodies may share nodes with it, but none that changes. */
static void find_needs(ir_graph *g, ir_map *all) {
    ir_list roots = ir_roots(all->arena, g), nodes = ir_walk(all->arena, roots.count, roots.items, NULL);
    EACH (n, nodes) {
        needs *own = ARENA_NEW(all->arena, needs, 1);
        own->changes = n->op == IR_INPUT || n->op == IR_STATE;
        for (int i = 0; i < n->operand_count; i++) own->changes |= needs_of(all, n->operands[i])->changes;
        ir_map_put(all, n, own);
    }

    EACH (root, roots) needs_of(all, root)->is_read = true;
    for (int at = nodes.count - 1; at >= 0; at--) pass_down(all, nodes.items[at]);
}

static bool takes_hints(const ir_node *n) {
    return ir_kind(n) == IR_ELEMENTWISE || n->op == IR_REDUCE || n->op == IR_CONCAT || n->op == IR_SCATTER;
}

/* Whether an operand that never changes gets a hint along the axis: each run copies a scatter's base, and fills a long
 * end of padding, which with a hint is no border. */
static bool is_copied(const ir_node *n, int operand, int axis) {
    enum { THICKEST_BORDER = 32 };
    if (n->op == IR_SCATTER) return operand == 0;
    return n->op == IR_CONCAT && operand == n->operand_count - 1 &&
           n->operands[operand]->shape[n->attrs[0]] > THICKEST_BORDER && axis == n->attrs[0];
}

/* A hint that is newer than the node may depend on it. */
static ir_node *rule(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    const needs *own = needs_of(r->context, old);
    if (!own || !own->changes || !takes_hints(old)) return NULL;

    ir_node **in = ir_nodes(r->into, old->operand_count);
    for (int i = 0; i < old->operand_count; i++) {
        in[i] = described->operands[i];
        const ir_node *own_hints = old->op == IR_SCATTER && i == 0 ? old->operands[0] : old;
        for (int d = 0; d < old->rank; d++) {
            if (!needs_of(r->context, old->operands[i])->changes && !is_copied(old, i, d)) continue;
            need wanted = ir_length_of(own_hints, d) ? (need){0} : need_of_operand(old, own, i, d);
            if (wanted.length && wanted.newest < old->id) in[i] = hinted(in[i], d, ir_rewrite(r, wanted.length));
        }
    }

    /* Readers see the hints that it had, since a sum ends exactly there. */
    ir_node *x = ir_with_operands(described, in);
    for (int d = 0; d < old->rank; d++)
        x = hinted(x, d, ir_length_of(old, d) ? ir_rewrite(r, ir_length_of(old, d)) : NULL);
    return x;
}

void hint_needs(ir_graph *g, void *unused) {
    (void)unused;
    if (!g->has_lengths) return;
    ir_map all = {.arena = &g->scratch};
    find_needs(g, &all);
    ir_rewrite_graph(g, rule, &all);
}
