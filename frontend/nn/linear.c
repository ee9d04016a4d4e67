/* The linear layer, and how layers make their parameters. */
#include "frontend/nn/layer.h"
#include <math.h>

static kn_dtype parameter_type(const ir_node *x) { return dtype_is_float(x->dtype) ? x->dtype : KN_F32; }

ir_node *uniform_parameter(ir_node *x, const char *name, const char *suffix, kn_shape shape, int64_t fan_in) {
    double bound = fan_in > 0 ? 1 / sqrt((double)fan_in) : 0;
    return declare_variable(IR_PARAMETER, scoped_name(x->graph, name, suffix),
                            kn_uniform(x->graph, parameter_type(x), shape, -bound, bound));
}

ir_node *constant_parameter(ir_node *x, const char *name, const char *suffix, kn_shape shape, double value) {
    return declare_variable(IR_PARAMETER, scoped_name(x->graph, name, suffix),
                            kn_full(x->graph, parameter_type(x), shape, value));
}

kn_value kn_linear_with(kn_value x, kn_value weight, kn_value bias) {
    if (!BEGIN("linear", x, weight)) return refused(x);
    if (weight->rank != 2 || x->rank == 0 || kn_dim(x, -1) != weight->shape[1])
        return refuse(x, "the weight must be [out, in] for an input of [..., in]: %s and weight %s", IR_TYPE(x),
                      IR_TYPE(weight));
    if (bias && (bias->rank != 1 || bias->shape[0] != weight->shape[0]))
        return refuse(x, "the bias %s does not fit the weight %s", IR_TYPE(bias), IR_TYPE(weight));
    kn_value all[] = {x, weight, bias};
    kn_dtype type = unify_tensors(3, all, AS_NUMBER);
    ir_dims labels = {.rank = x->rank};
    for (int d = 0; d < x->rank; d++) labels.at[d] = d + (d == x->rank - 1);
    ir_node *product = ir_contract(all[0], labels, all[1], IR_DIMS(x->rank - 1, x->rank), x->rank);
    return end_as(bias ? kn_add(product, all[2]) : product, type);
}

kn_value kn_linear(kn_value x, const char *name, int64_t features) {
    if (!BEGIN("linear", x)) return refused(x);
    int64_t in = kn_dim(x, -1);
    ir_node *weight = uniform_parameter(x, name, "weight", KN_SHAPE(features, in), in);
    return end_op(kn_linear_with(x, weight, uniform_parameter(x, name, "bias", KN_SHAPE(features), in)));
}
