/* A reshape of lengths goes through a dense tensor, which is row-major. Where an image becomes tokens or tokens an
 * image, the channels lie innermost on both sides, whatever the axes' order says. This moves them last for the reshape,
 * so that it transposes nothing. */
#include "passes/graph/lengths/hints.h"

enum { FEWEST_CHANNELS = 8 };

/* ---- The axis that is likely to be innermost in memory: see passes/kernel/stages/layout.c ---- */

static int innermost_of(const ir_map *known, const ir_node *x) {
    const int *axis = ir_map_get(known, x);
    return axis ? *axis : -1;
}

static int position_in(ir_dims list, int64_t value) {
    for (int i = 0; i < list.rank; i++)
        if (list.at[i] == value) return i;
    return -1;
}

/* The one with the same stride. */
static int after_reshape(const ir_node *n, int axis) {
    const ir_node *x = n->operands[0];
    for (int d = n->rank - 1; d >= 0 && axis >= 0; d--)
        if (n->shape[d] > 1 && dims_size(d + 1, n->shape) == dims_size(axis + 1, x->shape)) return d;
    return -1;
}

/* The columns of a factor without lengths, as weights are; or the channels that both factors keep. */
static int after_product(const ir_map *known, const ir_node *n) {
    int data = n->operands[1]->lengths != NULL, columns = -1;
    ir_dims labels[] = {ir_contract_labels(n, data), ir_contract_labels(n, !data)};
    if (n->operands[!data]->lengths) return -1;

    for (int d = 0; d < n->rank; d++)
        if (n->shape[d] > 1 && position_in(labels[0], d) < 0 && position_in(labels[1], d) >= 0) columns = d;
    int own = innermost_of(known, n->operands[data]);
    return columns >= 0 || own < 0 || labels[0].at[own] >= n->rank ? columns : (int)labels[0].at[own];
}

/* -1 if nothing speaks for one. */
static int find_innermost(const ir_map *known, const ir_node *n) {
    if (!n->lengths) return -1;
    int first = innermost_of(known, n->operands[0]);
    switch (n->op) {
    case IR_CONTRACT: return after_product(known, n);
    case IR_RESHAPE:
    case IR_REPACK: return after_reshape(n, first);
    case IR_PERMUTE:
        for (int d = 0; d < n->rank; d++)
            if (n->attrs[d] == first) return d;
        return -1;
    default:
        for (int i = 0; i < n->operand_count; i++) {
            int own = innermost_of(known, n->operands[i]);
            if (own >= 0 && own < n->rank && n->shape[own] > 1) return own;
        }
        return -1;
    }
}

/* ---- The rewrite ---- */

static bool are_alike(const ir_node *a, const ir_node *b, int axis) {
    return axis < a->rank && axis < b->rank && a->shape[axis] == b->shape[axis] &&
           ir_same_length(ir_length_of(a, axis), ir_length_of(b, axis));
}

/* Where the fixed axes from `first` on have made up so many elements; or -1. */
static int end_of_channels(const ir_node *x, int first, int64_t channels) {
    for (int d = first; d < x->rank && !ir_length_of(x, d); d++)
        if (dims_size(d + 1 - first, x->shape + first) == channels) return d + 1;
    return -1;
}

/* For ir_permute: the axes from `first` up to `end` go last. */
static ir_dims sent_back(int rank, int first, int end) {
    ir_dims order = {.rank = rank};
    for (int d = 0; d < rank; d++) order.at[d] = d < first ? d : first + (d + end - 2 * first) % (rank - first);
    return order;
}

/* NULL unless that axis of the operand ends a run of fixed ones, which the reshape keeps apart from all lengths. */
static ir_node *with_channels_last(ir_rewriter *r, const ir_node *old, ir_node *x, int innermost) {
    const ir_node *source = old->operands[0];
    int first = innermost + 1;
    while (first > 0 && !ir_length_of(source, first - 1) && (source->shape[first - 1] > 1 || first > innermost))
        first--;
    for (int d = 0; d < first; d++)
        if (!are_alike(source, old, d)) return NULL;

    int64_t channels = dims_size(innermost + 1 - first, source->shape + first);
    int end = end_of_channels(old, first, channels);
    if (channels < FEWEST_CHANNELS || end < 0 || end == old->rank || innermost + 1 == source->rank) return NULL;

    ir_dims order = sent_back(old->rank, first, end), shape = order;
    ir_lengths lengths = {0};
    for (int d = 0; d < old->rank; d++) {
        shape.at[d] = old->shape[order.at[d]];
        lengths.at[d] = length_in(r, old, (int)order.at[d]);
    }
    ir_node *y = ir_repack(ir_permute(x, sent_back(x->rank, first, innermost + 1)), shape, lengths);
    return ir_permute(y, sent_back(old->rank, first, old->rank - (end - first)));
}

static ir_node *rule(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    int axis = find_innermost(r->context, old);
    if (axis >= 0) ir_map_put(r->context, old, arena_copy(&r->into->scratch, &axis, sizeof axis));
    if (old->op != IR_REPACK || !old->lengths || !old->size) return NULL;

    int innermost = innermost_of(r->context, old->operands[0]);
    return innermost < 0 ? NULL : with_channels_last(r, old, described->operands[0], innermost);
}

void order_repacks(ir_graph *g, void *unused) {
    (void)unused;
    if (g->has_lengths) ir_rewrite_graph(g, rule, &(ir_map){.arena = &g->scratch});
}
