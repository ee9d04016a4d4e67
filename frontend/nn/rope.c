/* Rotary position embeddings. */
#include "frontend/nn/layer.h"

static bool check_shapes(ir_node *x, const ir_node *cosines, const ir_node *sines, const ir_node *position) {
    ir_graph *g = x->graph;
    int rank = cosines->rank;
    if (x->rank != 4)
        ir_fail(g, "the input %s is not [batch, heads, time, d]", IR_TYPE(x));
    else if (x->shape[3] % 2)
        ir_fail(g, "the last axis of %s is odd", IR_TYPE(x));
    else if (!ir_same_shape(cosines, sines) || rank < 2 || rank > 3 || 2 * cosines->shape[rank - 1] != x->shape[3] ||
             (rank == 3 && cosines->shape[0] != x->shape[0] && cosines->shape[0] != 1))
        ir_fail(g, "the tables %s and %s are not both [positions, d / 2] or [batch, positions, d / 2] for %s",
                IR_TYPE(cosines), IR_TYPE(sines), IR_TYPE(x));
    else if (cosines->shape[rank - 2] < x->shape[2])
        ir_fail(g, "the tables %s have fewer positions than the times of %s", IR_TYPE(cosines), IR_TYPE(x));
    else if (position && (!dtype_is_integer(position->dtype) ||
                          (position->rank && !dims_equal(position->rank, position->shape, 1, x->shape))))
        ir_fail(g, "the position %s is not an integer scalar or [batch] for %s", IR_TYPE(position), IR_TYPE(x));
    ir_require_fixed(x, 3);
    ir_require_fixed(cosines, rank - 1);
    ir_require_fixed(sines, rank - 1);
    return !ir_failed(g);
}

/* The rows for each time, as [batch or 1, 1, time, d / 2]. */
static ir_node *rows_of(ir_node *table, ir_node *position, const ir_node *x) {
    int64_t time = x->shape[2];
    if (table->rank == 2) table = ir_unsqueeze(table, 0);
    if (!position) {
        if (ir_length_of(table, 1))
            table = ir_with_length(ir_if_at_least(table, ir_length_of(table, 1), ir_size_of(x, 2)), 1, NULL);
        return ir_unsqueeze(ir_slice(table, 1, 0, time, 1), 1);
    }

    int64_t batch = position->rank ? position->size : table->shape[0];
    ir_node *first = ir_reshape(kn_cast(position, KN_I64), IR_DIMS(position->size, 1, 1));
    ir_node *rows = apply(IR_ADD, first, ir_iota(table->graph, KN_I64, IR_DIMS(time, 1), 0));
    rows = ir_with_length(rows, 1, ir_length_of(x, 2));
    rows = ir_broadcast(checked_along(rows, table, 1), IR_DIMS(batch, time, table->shape[2]));
    return ir_unsqueeze(ir_gather(ir_broadcast(table, ir_dims_with(ir_dims_of(table), 0, batch)), rows, 1), 1);
}

static kn_value rope(const char *name, bool interleaved, kn_value x, kn_value cosines, kn_value sines,
                     kn_value position) {
    if (!BEGIN(name, x, cosines, sines, OPTIONAL(position, x))) return refused(x);
    if (!check_shapes(x, cosines, sines, position)) return end_op(x);
    int64_t half = x->shape[3] / 2;
    kn_value all[] = {x, rows_of(cosines, position, x), rows_of(sines, position, x)}, pair[2];
    kn_dtype type = unify_reals(3, all);
    for (int i = 0; i < 2; i++) pair[i] = ir_slice(all[0], 3, interleaved ? i : i * half, half, interleaved ? 2 : 1);
    ir_node *first = kn_sub(kn_mul(pair[0], all[1]), kn_mul(pair[1], all[2]));
    ir_node *second = kn_add(kn_mul(pair[1], all[1]), kn_mul(pair[0], all[2]));
    return end_as(interleaved ? interleave(first, second) : ir_concat(2, (kn_value[]){first, second}, 3), type);
}

kn_value kn_rope(kn_value x, kn_value cosines, kn_value sines, kn_value position) {
    return rope("rope", false, x, cosines, sines, position);
}

kn_value kn_rope_interleaved(kn_value x, kn_value cosines, kn_value sines, kn_value position) {
    return rope("rope_interleaved", true, x, cosines, sines, position);
}
