/* Dropout. */
#include "frontend/nn/forms.h"
#include "frontend/nn/layer.h"

/* The chance of being kept, with the lengths that the mask shares with x. */
static ir_node *chance_for(ir_node *x, double p, const ir_node *mask) {
    ir_node *chance = kn_scalar(x->graph, 1 - p);
    if (!x->lengths) return chance;

    ir_lengths lengths = {0};
    for (int d = 0; d < mask->rank; d++)
        if (mask->shape[d] > 1) lengths.at[d] = ir_length_of(x, d + x->rank - mask->rank);
    return ir_with_lengths(ir_broadcast(settled(chance), ir_dims_of(mask)), lengths);
}

kn_value kn_dropout_shared(kn_value x, double p, kn_shape mask) {
    if (!BEGIN("dropout", x)) return refused(x);
    if (!(p >= 0 && p <= 1)) return refuse(x, "the probability must be in [0, 1], not %g", p);
    ir_node *shaped = ir_full(x->graph, KN_BOOL, ir_dims_from(mask), 1);
    ir_dims both;
    if (!broadcast_dims(ir_dims_of(x), ir_dims_of(shaped), &both) || !dims_equal(both.rank, both.at, x->rank, x->shape))
        return refuse(x, "the mask %s does not broadcast to %s", IR_TYPE(shaped), IR_TYPE(x));
    bool drops = p > 0 && takes_training_form(x->graph);
    if (!drops && dtype_is_inexact(x->dtype)) return end_op(x);
    kn_dtype type = unify_tensors(1, &x, AS_FLOAT);
    if (!drops) return end_as(x, type);
    ir_node *kept = ir_broadcast(kn_bernoulli(chance_for(x, p, shaped), KN_BOOL, mask), both);
    ir_node *scale = ir_full(x->graph, dtype_part(x->dtype), IR_NO_DIMS, p < 1 ? 1 / (1 - p) : 0);
    return end_as(ir_select(kept, with_each_part(IR_MUL, x, scale), ir_like(x, 0)), type);
}

kn_value kn_dropout(kn_value x, double p) { return kn_dropout_shared(x, p, kn_shape_of(x)); }
