/* Brings a contraction of narrow factors into the form of DOTS: one summed axis, padded if need be, is cut into the
 * groups that fill a word. */
#include "passes/graph/quantized/quantized.h"

enum { FEWEST_COLUMNS = 4, MOST_LABELS = 12, DEEPEST_VIEW = 32, LARGEST_DECODER = 1024 };

factors factors_of(const ir_node *n) {
    return (factors){{n->operands[0], n->operands[1]}, {ir_contract_labels(n, 0), ir_contract_labels(n, 1)}, n->rank};
}

int axis_with(ir_dims labels, int64_t label) {
    for (int d = 0; d < labels.rank; d++)
        if (labels.at[d] == label) return d;
    return -1;
}

unsigned axes_from(ir_dims labels, int64_t first) {
    unsigned axes = 0;
    for (int d = 0; d < labels.rank; d++) axes |= (unsigned)(labels.at[d] >= first) << d;
    return axes;
}

static int64_t highest_label(const factors *f) {
    int64_t highest = f->rank - 1;
    for (int d = 0; d < f->labels[0].rank; d++) highest = max64(highest, f->labels[0].at[d]);
    return highest;
}

double term_count(const factors *f) {
    double terms = 1;
    for (int d = 0; d < f->labels[0].rank; d++) terms *= f->labels[0].at[d] >= f->rank ? (double)f->at[0]->shape[d] : 1;
    return terms;
}

/* `budget` is the number of nodes that may still be visited. */
static bool reads_only_weights(const ir_node *x, int *budget) {
    if (--*budget < 0 || ir_kind(x) == IR_CONTROL) return false;
    if (ir_kind(x) == IR_SOURCE) return x->op == IR_PARAMETER || x->op == IR_CONSTANT || x->op == IR_IOTA;

    for (int i = 0; i < x->operand_count; i++)
        if (!reads_only_weights(x->operands[i], budget)) return false;
    return true;
}

bool is_like_a_weight(const ir_node *x) { return reads_only_weights(x, &(int){LARGEST_DECODER}); }

static bool has_windows(const ir_node *x) {
    for (int depth = 0; depth < DEEPEST_VIEW && only_moves(x); depth++, x = x->operands[0])
        if (x->op == IR_WINDOW) return true;
    return false;
}

/* The positions of a window do not count: packing them would unfold it. */
bool suits_dots(const factors *f) {
    int64_t columns = 0;
    for (int side = 0; side < 2; side++)
        for (int d = 0; d < f->labels[side].rank; d++)
            if (axis_with(f->labels[!side], f->labels[side].at[d]) < 0 && !has_windows(f->at[side]))
                columns = max64(columns, f->at[side]->shape[d]);
    return columns >= FEWEST_COLUMNS && highest_label(f) < MOST_LABELS;
}

int same_axis_below(const ir_node *view, int axis) {
    const ir_node *x = view->operands[0];
    if (view->op == IR_PERMUTE) return (int)view->attrs[axis];
    if (view->op == IR_WINDOW) return axis != view->attrs[0] && axis < x->rank ? axis : -1;

    int64_t inner = 1, stride = 1;
    for (int d = axis + 1; d < view->rank; d++) inner *= view->shape[d];
    for (int d = x->rank - 1; d >= 0 && view->op == IR_RESHAPE; stride *= x->shape[d--])
        if (stride == inner && x->shape[d] == view->shape[axis]) return d;
    return -1;
}

/* Under any windows; NULL if the axis does not reach there. */
static ir_node *padded(ir_node *x, int axis, int64_t size) {
    if (x->shape[axis] == size) return x;
    if (!has_windows(x)) return ir_pad_zeros(x, axis, 0, size - x->shape[axis]);

    int below = same_axis_below(x, axis);
    ir_node *operand = below < 0 ? NULL : padded(x->operands[0], below, size);
    if (!operand) return NULL;
    return x->op == IR_RESHAPE ? ir_reshape(operand, ir_dims_with(ir_dims_of(x), axis, size))
                               : ir_with_operands(x, &operand);
}

/* Channels come before taps, so the first axis that wastes little is the one that lies innermost. */
int64_t pad_for_groups(factors *f, int64_t group) {
    for (int d = 0; d < f->labels[0].rank; d++) {
        int64_t label = f->labels[0].at[d], size = f->at[0]->shape[d], whole = round_up(size, group);
        if (label < f->rank || 4 * size < 3 * whole) continue;
        ir_node *first = padded(f->at[0], d, whole), *second = padded(f->at[1], axis_with(f->labels[1], label), whole);
        if (!first || !second) continue;
        f->at[0] = first;
        f->at[1] = second;
        return label;
    }
    return -1;
}

void split_label(factors *f, int64_t label, int64_t inner) {
    int64_t added = highest_label(f) + 1;
    for (int side = 0; side < 2; side++) {
        int d = axis_with(f->labels[side], label);
        ir_dims shape = ir_dims_with(ir_dims_of(f->at[side]), d, f->at[side]->shape[d] / inner);
        f->at[side] = ir_reshape(f->at[side], ir_dims_insert(shape, d + 1, inner));
        f->labels[side] = ir_dims_insert(f->labels[side], d + 1, added);
    }
}

ir_node *dots_of(const factors *f, ir_node *const *more) {
    int64_t attrs[1 + 2 * IR_MAX_RANK] = {f->rank};
    int count = 1;
    for (int side = 0; side < 2; side++)
        for (int d = 0; d < f->labels[side].rank; d++) attrs[count++] = f->labels[side].at[d];

    ir_node *operands[5] = {f->at[0], f->at[1]};
    for (int i = 0; more && i < 3; i++) operands[2 + i] = more[i];
    return ir_add(f->at[0]->graph, &(ir_node){.op = more ? IR_SCALED_DOTS : IR_DOTS,
                                              .operand_count = more ? 5 : 2,
                                              .operands = operands,
                                              .attr_count = count,
                                              .attrs = attrs});
}
