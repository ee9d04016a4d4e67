#include "frontend/nn/layer.h"

kn_value kn_layer_norm_with(kn_value x, kn_value weight, kn_value bias, double eps) {
    if (!BEGIN("layer_norm", x)) return refused(x);
    if (!(eps > 0)) return refuse(x, "eps must be positive, not %g", eps);
    kn_value all[] = {x, weight, bias};
    int rank = weight ? weight->rank : bias ? bias->rank : 1;
    if (rank < 1 || rank > x->rank) return refuse(x, "%s does not have %d axes to normalise", IR_TYPE(x), rank);
    for (int i = 1; i < 3; i++)
        if (all[i] && !dims_equal(all[i]->rank, all[i]->shape, rank, x->shape + x->rank - rank))
            return refuse(x, "the %s %s does not match the last axes of %s", i == 1 ? "weight" : "bias",
                          IR_TYPE(all[i]), IR_TYPE(x));
    kn_dtype type = unify_tensors(3, all, AS_FLOAT);
    unsigned axes = all_axes(x) & ~((1U << (x->rank - rank)) - 1);
    ir_node *centred = kn_sub(all[0], mean_of(all[0], axes));
    ir_node *y = kn_mul(centred, kn_rsqrt(ir_with(IR_ADD, mean_of(kn_square(centred), axes), eps)));
    if (weight) y = kn_mul(y, all[1]);
    return end_as(bias ? kn_add(y, all[2]) : y, type);
}

kn_value kn_layer_norm(kn_value x, const char *name, double eps) {
    if (!BEGIN("layer_norm", x)) return refused(x);
    ir_node *weight = constant_parameter(x, name, "weight", KN_SHAPE(kn_dim(x, -1)), 1);
    return end_op(kn_layer_norm_with(x, weight, constant_parameter(x, name, "bias", KN_SHAPE(kn_dim(x, -1)), 0), eps));
}
