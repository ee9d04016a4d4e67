/* A scatter adds its terms one after another. Where an element may get many, it adds them in f64. */
#include "ir/graph/lengths/lengths.h"
#include "passes/graph/passes.h"

enum {
    MOST_SCATTERED_TERMS = 1024, /* in f32, whose error then stays near that of a blocked sum */
    SHORTEST_COUNTED_ROW = 16    /* elements that share an index, so that counting the indices costs little */
};

static ir_node *added_in(kn_dtype dtype, ir_node *const *in, int axis) {
    return ir_cast(ir_scatter(ir_cast(in[0], dtype), in[1], ir_cast(in[2], dtype), axis, true), KN_F32);
}

/* A bool scalar: whether no index occurs too often. */
static ir_node *repeats_little(ir_node *indices, int axis, const ir_node *base) {
    ir_graph *g = indices->graph;
    kn_dtype dtype = ir_index_type(indices->size);
    ir_node *zeros = ir_full(g, dtype, ir_dims_with(ir_dims_of(indices), axis, base->shape[axis]), 0);
    zeros = ir_with_length(zeros, axis, ir_length_of(base, axis));
    ir_node *counts = ir_scatter(zeros, indices, ir_full(g, dtype, ir_dims_of(indices), 1), axis, true);
    ir_node *most = ir_reshape(ir_reduce(IR_MAX, counts, (1U << counts->rank) - 1), IR_NO_DIMS);
    return ir_with(IR_LE, most, MOST_SCATTERED_TERMS);
}

/* To the axes that its operand stretches, other than this one. */
static bool only_adds_lengths(const ir_node *limit, int axis) {
    const ir_node *x = limit->operands[0];
    for (int d = 0; d < x->rank; d++)
        if (ir_length_of(limit, d) != ir_length_of(x, d) && (d == axis || x->operands[0]->shape[d] > 1)) return false;
    return true;
}

static ir_node *unstretched(ir_node *x, int axis) {
    while (x->op == IR_BROADCAST ||
           (x->op == IR_LIMIT && x->operands[0]->op == IR_BROADCAST && only_adds_lengths(x, axis)))
        x = x->operands[0];
    return x;
}

/* What a branch is given: the operands before any broadcast, which would have to be stored, and then their lengths. */
typedef struct passed {
    int count;
    ir_node *at[3 + 3 * IR_MAX_RANK];
} passed;

static int position_of(passed *all, ir_node *length) {
    int at = 3;
    while (at < all->count && all->at[at] != length) at++;
    all->at[at] = length;
    all->count += at == all->count;
    return at;
}

static const ir_body *branch_in(kn_dtype dtype, const ir_node *scatter, passed *all) {
    ir_node *arguments[COUNT_OF(all->at)], *in[3];
    for (int i = 0; i < all->count; i++) arguments[i] = ir_argument_like(all->at[i]);
    for (int i = 0; i < 3; i++) {
        ir_lengths lengths = ir_lengths_of(scatter->operands[i]);
        for (int d = 0; d < scatter->rank; d++)
            if (lengths.at[d]) lengths.at[d] = arguments[position_of(all, lengths.at[d])];
        in[i] = ir_with_lengths(ir_broadcast(arguments[i], ir_dims_of(scatter->operands[i])), lengths);
    }
    ir_node *result = ir_without_lengths(added_in(dtype, in, (int)scatter->attrs[0]));
    return ir_add_body(result->graph, all->count, arguments, 1, &result);
}

/* Widening a large table takes longer than adding a few rows to it, so the run first looks whether that is needed. */
static ir_node *widened_if_needed(const ir_node *scatter) {
    int axis = (int)scatter->attrs[0];
    passed all = {.count = 3};
    for (int i = 0; i < 3; i++) {
        all.at[i] = unstretched(scatter->operands[i], axis);
        for (int d = 0; d < scatter->rank; d++)
            if (ir_length_of(scatter->operands[i], d)) position_of(&all, ir_length_of(scatter->operands[i], d));
    }

    ir_node *operands[1 + COUNT_OF(all.at)] = {repeats_little(all.at[1], axis, scatter->operands[0])};
    for (int i = 0; i < all.count; i++) operands[1 + i] = all.at[i];
    ir_node choice = {.op = IR_COND, .operand_count = 1 + all.count, .operands = operands};
    choice.bodies[0] = branch_in(KN_F32, scatter, &all);
    choice.bodies[1] = branch_in(KN_F64, scatter, &all);
    return ir_with_lengths_of(ir_result(ir_add(all.at[0]->graph, &choice), 0),
                              added_in(KN_F32, scatter->operands, axis));
}

ir_node *with_bounded_error(const ir_node *scatter, bool may_branch) {
    ir_node *const *in = scatter->operands;
    int axis = (int)scatter->attrs[0];
    int64_t terms = in[1]->shape[axis];
    if (!scatter->attrs[1] || scatter->dtype != KN_F32 || terms <= MOST_SCATTERED_TERMS) return NULL;

    const ir_node *indices = unstretched(in[1], axis);
    bool adds_rows =
        indices->size && indices->shape[axis] == terms && in[1]->size / indices->size >= SHORTEST_COUNTED_ROW;
    bool may_be_few = in[0]->shape[axis] >= terms || ir_length_of(in[1], axis) || ir_length_of(in[2], axis);
    bool would_fill_the_bounds = in[0]->op == IR_LIMIT && ir_is_splat(in[0]->operands[0], &(scalar){0});
    return may_branch && adds_rows && may_be_few && !would_fill_the_bounds ? widened_if_needed(scatter)
                                                                           : added_in(KN_F64, in, axis);
}
