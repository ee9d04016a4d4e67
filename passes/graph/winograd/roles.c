/* Finds a convolution in a product of windows, and the role of each of its axes. */
#include "passes/graph/winograd/winograd.h"

static bool assign_role(convolution *c, int role, int64_t label, int64_t size) {
    if (size == 1) return true;
    if (role < 0 || c->label[role] != NO_LABEL) return false;
    c->label[role] = label;
    c->size[role] = size;
    if (label < c->product->rank) c->length[role] = ir_length_of(c->product, (int)label);
    return true;
}

/* The windowed operand ends in positions and taps. Each other axis has to be the batch or the input's channels. */
static bool assign_roles(convolution *c, const ir_node *windows, int axes) {
    int rank = c->product->rank, first = windows->rank - 2 * axes;
    c->gives_weights = c->input_labels.at[first] >= rank;
    for (int d = 0; d < windows->rank; d++) {
        int64_t label = c->input_labels.at[d];
        bool summed = label >= rank, shared = !summed && has_label(c->other_labels, label);
        bool as_taps = summed != c->gives_weights;
        int role = d < first          ? (as_taps ? IN : BATCH)
                   : d < first + axes ? WIDTH - (first + axes - 1 - d)
                                      : TAP_COLUMN - (windows->rank - 1 - d);
        bool fits = !shared && (d < first || as_taps == (d >= first + axes));
        if (!assign_role(c, fits ? role : -1, label, windows->shape[d])) return false;
    }
    for (int d = 0; d < c->other->rank; d++)
        if (!has_label(c->input_labels, c->other_labels.at[d]) &&
            !assign_role(c, OUT, c->other_labels.at[d], c->other->shape[d]))
            return false;
    return true;
}

/* Takes zeros off both ends of the last two axes, as long as there are any. */
static ir_node *unpadded(convolution *c, ir_node *x, int axes) {
    while (x->op == IR_CONCAT && x->attrs[0] >= x->rank - axes) {
        int axis = (int)x->attrs[0], d = axis - (x->rank - 2), first = ir_is_value(x->operands[0], 0);
        int last = x->operand_count - 1;
        if (last - ir_is_value(x->operands[last], 0) != first) break;
        c->before[d] += first ? x->operands[0]->shape[axis] : 0;
        c->after[d] += last > first ? x->operands[last]->shape[axis] : 0;
        x = x->operands[first];
    }
    return x;
}

/* A factor without the masks that end the product's sums. `ends` gets their lengths, by label. */
static ir_node *unmasked_factor(const ir_node *n, int side, ir_node **ends) {
    ir_dims labels = ir_contract_labels(n, side);
    ir_node *x = n->operands[side];
    for (; x->op == IR_MASKED && ir_is_value(x->operands[2], 0); x = x->operands[0]) {
        int64_t label = labels.at[x->attrs[0]];
        if (label < n->rank || ends[label]) break;
        ends[label] = x->operands[1];
    }
    return x;
}

/* Only a sum over the positions may end early, and for both factors alike. */
static bool take_ends(convolution *c, ir_node *ends[2][2 * IR_MAX_RANK]) {
    for (int label = 0; label < 2 * IR_MAX_RANK; label++) {
        int role = BATCH;
        while (role <= WIDTH && c->label[role] != label) role++;
        if (ends[0][label] != ends[1][label] || (ends[0][label] && role > WIDTH)) return false;
        if (ends[0][label]) c->length[role] = ends[0][label];
    }
    return true;
}

bool read_convolution(convolution *c, const ir_node *n, int side) {
    ir_node *ends[2][2 * IR_MAX_RANK] = {0}, *windows = unmasked_factor(n, side, ends[0]);
    *c = (convolution){n, .other = unmasked_factor(n, !side, ends[1]), .input_labels = ir_contract_labels(n, side),
                       .other_labels = ir_contract_labels(n, !side)};
    for (int role = 0; role < ROLES; role++) {
        c->label[role] = NO_LABEL;
        c->size[role] = 1;
    }

    ir_node *last = windows->op == IR_RESHAPE ? windows->operands[0] : windows, *x = last;
    int axes = 0;
    for (; x->op == IR_WINDOW; x = x->operands[0], axes++)
        if (axes == 2 || x->attrs[2] != 1 || x->attrs[3] != 1) return false;
    int lead = windows->rank - 2 * axes;
    if (!axes || lead < 0 || last->attrs[0] != x->rank - 1 ||
        (axes == 2 && last->operands[0]->attrs[0] != x->rank - 2) ||
        !dims_equal(2 * axes, windows->shape + lead, 2 * axes, last->shape + last->rank - 2 * axes) ||
        !assign_roles(c, windows, axes) || !take_ends(c, ends))
        return false;

    x = unpadded(c, x, axes);
    for (int d = 1; d <= axes; d++) /* a tile mixes its elements, so zeros have to follow for as far as one reaches */
        x = with_zeros_behind(x, x->rank - d, MOST_POINTS - 2);
    ir_dims shape = ir_dims_of(windows);
    shape.rank = c->input_labels.rank = lead + axes;
    for (int d = 1; d <= axes; d++) shape.at[shape.rank - d] = x->shape[x->rank - d];
    for (int d = 0; d < axes; d++) /* a single position has no label yet, but its input has more */
        c->label[WIDTH - d] = c->input_labels.at[shape.rank - 1 - d];
    c->input = ir_reshape(x, shape);
    return true;
}

ir_node *arranged(const convolution *c, ir_node *x, ir_dims labels, ir_dims roles) {
    ir_dims kept = {0}, order = roles;
    for (int d = 0; d <= labels.rank; d++)
        for (int i = 0; i < roles.rank; i++) {
            int64_t label = c->label[roles.at[i]];
            if (d < labels.rank ? labels.at[d] != label : has_label(labels, label)) continue;
            order.at[i] = kept.rank;
            kept.at[kept.rank++] = d < labels.rank ? x->shape[d] : 1;
        }
    return ir_permute(ir_reshape(x, kept), order);
}

ir_node *as_result(const convolution *c, ir_node *y, ir_dims roles) {
    ir_dims order = {0};
    for (int d = 0; d <= c->product->rank; d++)
        for (int i = 0; i < roles.rank; i++) {
            int64_t label = c->label[roles.at[i]];
            if (d < c->product->rank ? label == d : label == NO_LABEL) order.at[order.rank++] = i;
        }
    return ir_reshape(ir_permute(y, order), ir_dims_of(c->product));
}
