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
static ir_node *repeats_little(ir_node *indices, int axis, int64_t size) {
    ir_graph *g = indices->graph;
    kn_dtype dtype = ir_index_type(indices->size);
    ir_node *zeros = ir_full(g, dtype, ir_dims_with(ir_dims_of(indices), axis, size), 0);
    ir_node *counts = ir_scatter(zeros, indices, ir_full(g, dtype, ir_dims_of(indices), 1), axis, true);
    ir_node *most = ir_reshape(ir_reduce(IR_MAX, counts, (1U << counts->rank) - 1), IR_NO_DIMS);
    return ir_with(IR_LE, most, MOST_SCATTERED_TERMS);
}

/* Its arguments are the operands before any broadcast, which would have to be stored. */
static const ir_body *branch_in(kn_dtype dtype, const ir_node *scatter, ir_node *const *passed) {
    ir_node *arguments[3], *in[3];
    for (int i = 0; i < 3; i++) {
        arguments[i] = ir_argument_like(passed[i]);
        in[i] = ir_broadcast(arguments[i], ir_dims_of(scatter->operands[i]));
    }
    ir_node *result = added_in(dtype, in, (int)scatter->attrs[0]);
    return ir_add_body(result->graph, 3, arguments, 1, &result);
}

static ir_node *unstretched(ir_node *x) {
    while (x->op == IR_BROADCAST) x = x->operands[0];
    return x;
}

/* Widening a large table takes longer than adding a few rows to it, so the run first looks whether that is needed. */
static ir_node *widened_if_needed(const ir_node *scatter) {
    int axis = (int)scatter->attrs[0];
    ir_node *operands[4], **passed = operands + 1;
    for (int i = 0; i < 3; i++) passed[i] = unstretched(scatter->operands[i]);
    operands[0] = repeats_little(passed[1], axis, scatter->shape[axis]);

    ir_node choice = {.op = IR_COND, .operand_count = 4, .operands = operands};
    choice.bodies[0] = branch_in(KN_F32, scatter, passed);
    choice.bodies[1] = branch_in(KN_F64, scatter, passed);
    return ir_result(ir_add(passed[0]->graph, &choice), 0);
}

/* A branch gets zeros past the lengths. That is right only for values, and only along the axis that they are added on.
 */
static bool suits_a_branch(const ir_node *scatter) {
    int axis = (int)scatter->attrs[0];
    return !scatter->lengths && (!scatter->operands[1]->lengths || ir_length_of(scatter->operands[2], axis));
}

ir_node *with_bounded_error(const ir_node *scatter, bool may_branch) {
    ir_node *const *in = scatter->operands;
    int axis = (int)scatter->attrs[0];
    int64_t terms = in[1]->shape[axis];
    if (!scatter->attrs[1] || scatter->dtype != KN_F32 || terms <= MOST_SCATTERED_TERMS) return NULL;

    const ir_node *indices = unstretched(in[1]);
    bool adds_rows =
        indices->size && indices->shape[axis] == terms && in[1]->size / indices->size >= SHORTEST_COUNTED_ROW;
    return may_branch && adds_rows && in[0]->shape[axis] >= terms && suits_a_branch(scatter)
               ? widened_if_needed(scatter)
               : added_in(KN_F64, in, axis);
}
