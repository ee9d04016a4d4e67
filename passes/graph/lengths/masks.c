/* Turns masks into selections. Where loops can stop at a length, a sum gets a hint in place of its masks, and a padded
 * value shares its masks with its other readers. */
#include "passes/graph/lengths/hints.h"

typedef struct masking {
    bool sums_stop;
    ir_map shared; /* of shared_masks, by the new node that has them */
} masking;

typedef struct shared_masks {
    const ir_node *ends[IR_MAX_RANK], *fill; /* NULL if they differ in it, since then their order matters */
} shared_masks;

/* `needed` is the result's hint, or NULL. */
static ir_node *selection(const ir_node *mask, ir_node *needed) {
    int axis = (int)mask->attrs[0];
    ir_dims shape = ir_dims_of(mask);
    ir_node *exists = is_before(places_along(mask, axis, needed), mask->operands[1]);
    return ir_select(ir_broadcast(exists, shape), hinted(mask->operands[0], axis, needed),
                     ir_broadcast(mask->operands[2], shape));
}

/* The operand's axis that a view only moves to this one; or -1. */
static int axis_under(const ir_node *view, int axis) {
    if (view->op == IR_HINT || view->op == IR_PERMUTE) return view->op == IR_HINT ? axis : (int)view->attrs[axis];
    if (view->op != IR_RESHAPE) return -1;

    const ir_node *x = view->operands[0];
    for (int d = 0; d < x->rank; d++)
        if (x->shape[d] == view->shape[axis] && dims_size(d, x->shape) == dims_size(axis, view->shape)) return d;
    return -1;
}

/* x with the hint `needed`, if it is a view of a shared value that has this mask as far as that; else NULL. */
static ir_node *with_shared_mask(const masking *m, ir_node *x, int axis, const ir_node *mask, ir_node *needed) {
    const shared_masks *known = ir_map_get(&m->shared, x);
    if (known) {
        const ir_node *reach = ir_length_of(x, axis);
        bool is_alike = known->ends[axis] == mask->operands[1] && known->fill == mask->operands[2];
        return is_alike && (!reach || (needed && ir_length_at_most(needed, reach))) ? x : NULL;
    }

    int inner_axis = axis_under(x, axis);
    ir_node *inner = inner_axis < 0 ? NULL : with_shared_mask(m, x->operands[0], inner_axis, mask, needed);
    if (!inner) return NULL;

    ir_lengths hints = ir_lengths_of(x);
    hints.at[axis] = needed;
    return ir_add_with_lengths(IR_HINT, x->op == IR_HINT ? inner : ir_with_operands(x, &inner), hints);
}

/* The selection itself has to have the hint, in case it is stored. */
static ir_node *hinted_selection(ir_rewriter *r, const ir_node *old) {
    const ir_node *mask = old->operands[0];
    ir_node *operands[3], described = *mask;
    for (int i = 0; i < 3; i++) operands[i] = ir_rewrite(r, mask->operands[i]);
    described.operands = operands;

    int axis = (int)mask->attrs[0];
    ir_node *needed = length_in(r, old, axis), *x = with_shared_mask(r->context, operands[0], axis, &described, needed);
    if (!x) x = selection(&described, needed);
    for (int d = 0; d < old->rank; d++) x = hinted(x, d, length_in(r, old, d));
    return x;
}

/* The operand of a sum, with hints in place of its masks. `ends` has, by label, where the summed axes end so far. */
static ir_node *unmasked(ir_rewriter *r, ir_node *x, ir_dims labels, scalar identity, ir_node **ends) {
    scalar fill;
    int64_t label = x->op == IR_MASKED ? labels.at[x->attrs[0]] : -1;
    bool is_idle = label >= 0 && ir_is_splat(x->operands[2], &fill) && fill.u == identity.u;
    if (!is_idle || (ends[label] && ends[label] != x->operands[1])) return ir_rewrite(r, x);

    ends[label] = x->operands[1];
    return hinted(unmasked(r, x->operands[0], labels, identity, ends), (int)x->attrs[0], ir_rewrite(r, ends[label]));
}

/* A loop takes at least one term, so an empty sum has to be chosen afterwards. */
static ir_node *unless_empty(ir_rewriter *r, ir_node *sum, ir_node *end, scalar identity) {
    if (!end || ir_length_is_positive(end)) return sum;
    ir_node *has_terms = ir_binary(IR_LT, ir_length(r->into, 0), ir_rewrite(r, end));
    return ir_select(ir_broadcast(has_terms, ir_dims_of(sum)), sum,
                     ir_broadcast(ir_scalar(r->into, sum->dtype, identity), ir_dims_of(sum)));
}

static ir_node *shortened_sum(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    ir_node *in[2], *ends[2 * IR_MAX_RANK] = {0};
    scalar identity = ir_identity(old->op == IR_REDUCE ? (ir_op)old->attrs[0] : IR_ADD, old->dtype);
    for (int side = 0; side < old->operand_count; side++) {
        ir_dims labels = old->op == IR_REDUCE ? ir_dims_of(old) : ir_contract_labels(old, side);
        for (int d = 0; d < labels.rank; d++) {
            bool is_summed = old->op == IR_REDUCE ? old->attrs[1] >> d & 1 : labels.at[d] >= old->rank;
            labels.at[d] = !is_summed ? -1 : old->op == IR_REDUCE ? d : labels.at[d];
        }
        in[side] = unmasked(r, old->operands[side], labels, identity, ends);
    }

    ir_node *sum = ir_with_operands(described, in);
    for (int label = 0; label < 2 * IR_MAX_RANK; label++) sum = unless_empty(r, sum, ends[label], identity);
    return sum;
}

/* A scatter that adds has no first term to take. */
static ir_node *shortened_scatter(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    ir_dims labels = ir_dims_of(old);
    for (int d = 0; d < labels.rank; d++) labels.at[d] = d == old->attrs[0] ? 0 : -1;
    ir_node *end = NULL, *values = unmasked(r, old->operands[2], labels, (scalar){0}, &end);
    return ir_with_operands(described, (ir_node *[]){described->operands[0], described->operands[1], values});
}

static const ir_node *under_broadcasts(const ir_node *x) {
    while (x->op == IR_BROADCAST || x->op == IR_HINT) x = x->operands[0];
    return x;
}

/* What remove.c has made an operand of an overwriting scatter from, with the hint at which it ends; or NULL. */
static ir_node *without_repeats(ir_rewriter *r, const ir_node *x, int axis) {
    const ir_node *gather = under_broadcasts(x);
    const ir_node *rows = gather->op == IR_GATHER ? under_broadcasts(gather->operands[1]) : gather;
    if (rows == gather || !is_rows_up_to(rows) || rows->attrs[0] != axis) return NULL;

    ir_node *all = gather->operands[0];
    bool is_plain = all->op == IR_CONCAT && all->attrs[0] == axis && all->operands[1]->shape[axis] == x->shape[axis];
    ir_node *own =
        is_plain ? ir_rewrite(r, all->operands[1]) : ir_slice(ir_rewrite(r, all), axis, 1, x->shape[axis], 1);

    ir_lengths hints = lengths_in(r, x);
    hints.at[axis] = ir_rewrite(r, rows->operands[1]);
    return ir_add_with_lengths(IR_HINT, ir_broadcast(own, ir_dims_of(x)), hints);
}

static ir_node *shortened_overwrite(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    ir_node *values = without_repeats(r, old->operands[2], (int)old->attrs[0]);
    if (!values) return NULL;

    ir_node *places = without_repeats(r, old->operands[1], (int)old->attrs[0]);
    return ir_with_operands(described,
                            (ir_node *[]){described->operands[0], places ? places : described->operands[1], values});
}

/* Later readers of a padded value take it with its masks, which change nothing that they need. So the value can be
 * stored just once, inside its padding. */
static void share_masked_value(ir_rewriter *r, ir_node *piece) {
    while (piece->op == IR_PERMUTE || piece->op == IR_RESHAPE) piece = piece->operands[0];
    const ir_node *x = NULL, *ends[IR_MAX_RANK] = {0};
    shared_masks masks = {0};
    for (const ir_node *n = piece; n->op == IR_HINT || n->op == IR_MASKED; n = n->operands[0]) {
        if (n->op != IR_MASKED) continue;
        if (ends[n->attrs[0]]) break;
        ends[n->attrs[0]] = n->operands[1];
        masks.ends[n->attrs[0]] = ir_rewrite(r, n->operands[1]);
        masks.fill = !x || masks.fill == ir_rewrite(r, n->operands[2]) ? ir_rewrite(r, n->operands[2]) : NULL;
        x = n->operands[0];
    }
    if (!x || !x->lengths) return;

    for (int d = 0; d < x->rank; d++)
        if ((ends[d] ? ends[d] : ir_length_of(piece, d)) != ir_length_of(x, d)) return;
    for (const ir_node *n = piece; n != x; n = n->operands[0])
        if (!ir_reaches_as_far(n, x)) return;

    ir_node *whole = ir_rewrite(r, piece);
    ir_map_put(&r->map, x, ir_add_with_lengths(IR_HINT, whole, lengths_in(r, x)));
    ir_map_put(&((masking *)r->context)->shared, whole, arena_copy(&r->into->scratch, &masks, sizeof masks));
}

static ir_node *mask_rule(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    if (old->op == IR_MASKED) return selection(described, NULL);
    if (old->op == IR_HINT && old->operands[0]->op == IR_MASKED) return hinted_selection(r, old);
    if (!((const masking *)r->context)->sums_stop) return NULL;
    for (int i = 0; i < old->operand_count && old->op == IR_CONCAT; i++) share_masked_value(r, old->operands[i]);
    if (old->op == IR_SCATTER) return (old->attrs[1] ? shortened_scatter : shortened_overwrite)(r, old, described);
    return old->op == IR_REDUCE || old->op == IR_CONTRACT ? shortened_sum(r, old, described) : NULL;
}

void spell_masks(ir_graph *g, void *sums_stop) {
    if (g->has_lengths) ir_rewrite_graph(g, mask_rule, &(masking){*(const bool *)sums_stop, {.arena = &g->scratch}});
}
