/* The linear layer. */
#include "frontend/nn/layer.h"
#include "frontend/ops/algebra/products.h"

kn_value kn_linear_with(kn_value x, kn_value weight, kn_value bias) {
    if (!BEGIN("linear", x, weight, OPTIONAL(bias, x))) return refused(x);
    if (weight->rank != 2 || x->rank == 0 || kn_dim(x, -1) != weight->shape[1])
        return refuse(x, "the weight must be [out, in] for an input of [..., in]: %s and weight %s", IR_TYPE(x),
                      IR_TYPE(weight));
    if (bias && (bias->rank != 1 || bias->shape[0] != weight->shape[0]))
        return refuse(x, "the bias %s does not fit the weight %s", IR_TYPE(bias), IR_TYPE(weight));
    kn_value factors[2], all[] = {x, weight, bias};
    unify_tensors(3, all, AS_STORED);
    kn_dtype type = unify_factors(2, all, factors);
    ir_dims labels = {.rank = x->rank};
    for (int d = 0; d < x->rank; d++) labels.at[d] = d + (d == x->rank - 1);
    ir_node *product = contract_values(factors[0], labels, factors[1], IR_DIMS(x->rank - 1, x->rank), x->rank);
    return end_as(bias ? kn_add(product, all[2]) : product, type);
}

kn_value kn_linear(kn_value x, const char *name, int64_t features) {
    if (!BEGIN("linear", x)) return refused(x);
    int64_t in = kn_dim(x, -1);
    ir_node *weight = uniform_parameter(x, name, "weight", KN_SHAPE(features, in), in);
    return end_op(kn_linear_with(x, weight, uniform_parameter(x, name, "bias", KN_SHAPE(features), in)));
}
