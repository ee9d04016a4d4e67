/* Chooses the order of a stage's result in memory. A product puts its vector axis innermost, and maps and reductions
 * follow what they read, so a good layout (channels last, for convolutions) carries on from layer to layer. */
#include "passes/kernel/stages/stages.h"
#include <stdlib.h>

int logical_order(const draft *d, int *order) {
    int count = 0;
    for (int a = 0; a < d->loop_count; a++)
        if (!axis_is_summed(&d->stage.axes[a])) order[count++] = a;
    return count;
}

/* A computed index that one axis of the result decides, as of a resizing, moves like that axis. On the way to an output
 * it does not, since the transpose is then cheapest before the image grows. */
static affine moving_index(const draft *d, const stage_access *x, const unsigned *masks) {
    const stage *s = &d->stage;
    if (!info_of(d->region, s->node)->leads_to_product) return apparent_index(s, x, masks);
    return index_moving_with(s, x, masks, axes_of_kind(s, AXIS_REDUCED), ~0U);
}

/* The largest read that varies along all the axes; or else the largest, if it is not much smaller than the result. */
static const stage_access *leading_read(const draft *d, const unsigned *masks, int count, const int *order) {
    enum { MOST_REPEATS = 16 };
    const stage *s = &d->stage;
    const stage_access *leader = NULL;
    double best = 0;
    for (const stage_access *x = s->accesses.items + 1; x < s->accesses.items + s->accesses.count; x++) {
        double repeats = 1;
        affine index = moving_index(d, x, masks);
        for (int k = 0; k < count; k++) repeats *= index.stride[order[k]] ? 1 : (double)s->axes[order[k]].extent;
        if (!x->buffer || x->rare || repeats > MOST_REPEATS) continue;
        double rank = repeats == 1 ? (double)x->buffer->size : 1 / repeats;
        if (rank <= best) continue;
        best = rank;
        leader = x;
    }
    return leader;
}

int follow_operands(const draft *d, int *order) {
    int count = logical_order(d, order);
    unsigned *masks = ARENA_NEW(d->region->planner->temporary, unsigned, d->stage.exprs.count);
    expr_dependence(&d->stage, masks);
    const stage_access *leader = leading_read(d, masks, count, order);
    if (!leader) return count;

    affine index = moving_index(d, leader, masks);
    int64_t place[MAX_AXES]; /* an axis that the leader lacks stays just inside the one before it */
    for (int k = 0; k < count; k++) {
        int64_t stride = llabs(index.stride[order[k]]);
        place[order[k]] = stride ? stride : k ? place[order[k - 1]] : INT64_MAX;
    }
    for (int k = 1; k < count; k++)
        for (int at = k; at > 0 && place[order[at - 1]] < place[order[at]]; at--) {
            int swapped = order[at];
            order[at] = order[at - 1];
            order[at - 1] = swapped;
        }
    return count;
}

static bool is_listed(ir_dims list, int64_t value) {
    for (int i = 0; i < list.rank; i++)
        if (list.at[i] == value) return true;
    return false;
}

ir_dims dimension_order(const ir_node *n, const draft *leader) {
    int axes[MAX_AXES], count = leader ? follow_operands(leader, axes) : 0;
    bool is_row_major = true;
    for (int k = 1; k < count; k++) is_row_major &= axes[k - 1] < axes[k];

    ir_dims order = {0};
    for (int k = count - 1; k >= 0 && !is_row_major; k--)
        if (!is_listed(order, leader->dimension_of[axes[k]])) order.at[order.rank++] = leader->dimension_of[axes[k]];
    for (int d = n->rank - 1; d >= 0; d--)
        if (!is_listed(order, d)) order.at[order.rank++] = d;
    return order;
}
