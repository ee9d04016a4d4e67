/* Each primitive's lengths, from those of its operands. */
#include "ir/graph/lengths/rules.h"

typedef struct inference {
    ir_graph *graph;
    ir_lengths lengths;
    ir_node **holds;
} inference;

static void require(inference *in, ir_op comparison, ir_node *a, ir_node *b) {
    in->graph->checks_sizes = true;
    if (!in->holds) return;
    ir_node *test = ir_binary(comparison, a, b);
    *in->holds = *in->holds ? ir_binary(IR_AND, *in->holds, test) : test;
}

static void meet(inference *in, ir_node **own, ir_node *other) {
    if (*own && other && !ir_same_length(*own, other)) require(in, IR_EQ, *own, other);
    if (!*own) *own = other;
}

/* On each axis but one, which may be -1. */
static void meet_operand(inference *in, const ir_node *x, int64_t except) {
    for (int d = 0; d < x->rank; d++)
        if (d != except) meet(in, &in->lengths.at[d], ir_length_of(x, d));
}

static void of_slice(inference *in, const ir_node *n) {
    const ir_node *x = n->operands[0];
    for (int d = 0; d < n->rank; d++) {
        ir_node *length = ir_length_of(x, d);
        int64_t start = n->attrs[d], step = n->attrs[n->rank + d];
        if (length && step < 0 && !in->lengths.are_hints) ir_require_fixed(x, d);
        if (!length || step < 0) continue;

        length = ir_steps_within(length, start, step);
        bool reaches_end = start + n->shape[d] * step >= x->shape[d];
        in->lengths.at[d] = reaches_end ? length : ir_binary(IR_MIN, length, ir_length(in->graph, n->shape[d]));
    }
}

static void of_window(inference *in, const ir_node *n) {
    meet_operand(in, n->operands[0], -1);
    ir_node **length = &in->lengths.at[n->attrs[0]];
    if (*length) *length = ir_steps_within(*length, (n->attrs[1] - 1) * n->attrs[3], n->attrs[2]);
}

/* Among hints, only padding may follow a part that has one. That hint counts it: see passes/graph/lengths.c. */
static void of_concat(inference *in, const ir_node *n) {
    int axis = (int)n->attrs[0], with_lengths = 0;
    ir_node *total = ir_length(in->graph, 0);
    bool has_gap = false;
    for (int i = 0; i < n->operand_count; i++) {
        const ir_node *x = n->operands[i];
        meet_operand(in, x, axis);
        has_gap |= with_lengths && (x->op == IR_BROADCAST ? x->operands[0] : x)->size > 1;
        if (!with_lengths || !in->lengths.are_hints) total = ir_length_sum(total, 1, ir_size_of(x, axis));
        with_lengths += ir_length_of(x, axis) != NULL;
    }
    if (with_lengths && !(in->lengths.are_hints && has_gap)) in->lengths.at[axis] = total;
}

static void of_contraction(inference *in, const ir_node *n) {
    ir_node *by_label[2 * IR_MAX_RANK] = {0};
    for (int side = 0; side < 2; side++) {
        ir_dims labels = ir_contract_labels(n, side);
        for (int d = 0; d < labels.rank; d++) meet(in, &by_label[labels.at[d]], ir_length_of(n->operands[side], d));
    }
    for (int d = 0; d < n->rank; d++) in->lengths.at[d] = by_label[d];
}

static void of_scatter(inference *in, const ir_node *n) {
    ir_node *terms = ir_length_of(n->operands[1], (int)n->attrs[0]);
    meet(in, &terms, ir_length_of(n->operands[2], (int)n->attrs[0]));
    for (int i = 0; i < 3; i++) meet_operand(in, n->operands[i], i ? n->attrs[0] : -1);
}

static void as_given(inference *in, const ir_node *n) {
    in->lengths.are_hints = n->op != IR_LIMIT && n->op != IR_REPACK;
    for (int d = 0; d < n->rank && n->op != IR_PACK; d++)
        if (!ir_is_value(n->operands[1 + d], (double)n->shape[d])) in->lengths.at[d] = n->operands[1 + d];
}

static void apply_rule(inference *in, const ir_node *n) {
    const ir_node *x = n->operands[0];
    switch (n->op) {
    case IR_RESHAPE: reshape_lengths(n, &in->lengths); break;
    case IR_SLICE: of_slice(in, n); break;
    case IR_WINDOW: of_window(in, n); break;
    case IR_CONCAT: of_concat(in, n); break;
    case IR_SCATTER: of_scatter(in, n); break;
    case IR_CONTRACT:
    case IR_DOTS:
    case IR_SCALED_DOTS:
    case IR_REPAIR: of_contraction(in, n); break;
    case IR_PERMUTE:
        for (int d = 0; d < n->rank; d++) in->lengths.at[d] = ir_length_of(x, (int)n->attrs[d]);
        break;
    case IR_REDUCE:
        for (int d = 0; d < n->rank; d++) in->lengths.at[d] = n->attrs[1] >> d & 1 ? NULL : ir_length_of(x, d);
        break;
    case IR_GATHER:
        meet_operand(in, x, n->attrs[0]);
        meet_operand(in, n->operands[1], -1);
        break;
    case IR_COUNT:
        for (int d = 0; d < x->rank; d++)
            if (n->attrs[0] >> d & 1) ir_require_fixed(x, d);
        break;
    case IR_SKEW:
        if (!in->lengths.are_hints) ir_require_fixed(x, (int)n->attrs[0]);
        meet_operand(in, x, n->attrs[0]);
        break;
    case IR_MIX:
        meet_operand(in, x, n->attrs[0]);
        in->lengths.at[n->attrs[1]] = NULL;
        break;
    case IR_MASKED: meet_operand(in, x, n->attrs[0]); break;
    case IR_LEAST: meet_operand(in, x, n->rank - 1); break;
    default:
        for (int i = 0; i < (ir_kind(n) == IR_ELEMENTWISE ? n->operand_count : 1); i++)
            meet_operand(in, n->operands[i], -1);
    }
}

/* The first operand that has any. */
static const ir_lengths *lengths_among(const ir_node *n) {
    for (int i = 0; i < n->operand_count; i++)
        if (n->operands[i]->lengths) return n->operands[i]->lengths;
    return NULL;
}

const ir_lengths *infer_lengths(ir_graph *g, const ir_node *n, ir_node **holds) {
    const ir_lengths *given = lengths_among(n);
    inference in = {g, {.are_hints = given && given->are_hints}, holds};
    g->checks_sizes |= n->rank && is_check_of_sizes(n);
    if (ir_op_takes_lengths(n->op))
        as_given(&in, n);
    else if (given && ir_kind(n) != IR_CONTROL)
        apply_rule(&in, n);

    /* An axis of size 1 may be broadcast or dropped, so its element has to exist. */
    bool has_any = false, is_same = given && given->are_hints == in.lengths.are_hints;
    for (int d = 0; d < IR_MAX_RANK; d++) {
        ir_node **length = &in.lengths.at[d];
        if (*length && n->shape[d] == 1) require(&in, IR_LE, ir_length(g, 1), *length);
        if (*length && (n->shape[d] < 2 || ir_is_value(*length, (double)n->shape[d]))) *length = NULL;
        has_any |= *length != NULL;
        is_same = is_same && given->at[d] == *length;
    }
    if (!has_any || is_same) return has_any ? given : NULL;

    const ir_lengths *kept = arena_copy(&g->arena, &in.lengths, sizeof in.lengths);
    if (!kept) ir_fail_memory(g);
    return kept;
}

bool is_check_of_sizes(const ir_node *n) {
    const ir_node *test = n->op == IR_CHECK ? n->operands[1] : NULL;
    while (test && (test->op == IR_AND || test->op == IR_OR)) test = test->operands[1];
    return test && ir_op_compares(test->op) && !test->rank && test->operands[0]->dtype == KN_I64;
}

ir_node *condition_on_sizes(const ir_node *n) {
    ir_node *holds = n->rank && is_check_of_sizes(n) ? n->operands[1] : NULL;
    if (!holds && lengths_among(n)) infer_lengths(n->graph, n, &holds);
    return holds;
}

/* ---- Other spellings ---- */

static bool has_these_lengths(const ir_node *x, const ir_node *limit) {
    for (int d = 0; d < x->rank; d++) {
        ir_node *own = ir_length_of(x, d), *wanted = limit->operands[1 + d];
        if (!own && !ir_is_value(wanted, (double)x->shape[d])) return false;
        if (own && !ir_same_length(own, wanted) && !ir_same_length(ir_normal_length(own), ir_normal_length(wanted)))
            return false;
    }
    return true;
}

static ir_node *with_fixed_operands(ir_graph *g, const ir_node *n) {
    ir_node **operands = ARENA_NEW(&g->arena, ir_node *, n->operand_count), described = *n;
    if (!operands) return ir_fail_memory(g);
    for (int i = 0; i < n->operand_count; i++) operands[i] = ir_without_lengths(n->operands[i]);
    described.operands = operands;
    return ir_add(g, &described);
}

ir_node *respell_for_lengths(ir_graph *g, const ir_node *n) {
    ir_node *x = n->operand_count ? n->operands[0] : NULL;
    if (n->op == IR_LIMIT) {
        if (has_these_lengths(x, n)) return x;
        return x->op == IR_LIMIT && !x->lengths && has_these_lengths(x->operands[0], n) && x->operands[0]->lengths
                   ? x->operands[0]
                   : NULL;
    }

    const ir_lengths *given = lengths_among(n);
    if (!given || given->are_hints) return NULL;
    if (ir_kind(n) == IR_CONTROL) return with_fixed_operands(g, n);

    ir_lengths lengths = {0};
    return n->op == IR_RESHAPE && !reshape_lengths(n, &lengths) ? ir_repack(x, ir_dims_of(n), lengths) : NULL;
}
