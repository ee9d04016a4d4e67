#include "frontend/nn/layer.h"

kn_value kn_softmax_cross_entropy(kn_value logits, kn_value labels) {
    if (!BEGIN("softmax_cross_entropy", logits, labels)) return refused(logits);
    int last = axis_of(logits, -1);
    bool hard = dtype_is_integer(labels->dtype);
    if (!dims_equal(labels->rank, labels->shape, logits->rank - hard, logits->shape))
        return refuse(logits,
                      "labels %s do not fit logits %s: integers need the shape without the last axis, probabilities "
                      "the same shape",
                      IR_TYPE(labels), IR_TYPE(logits));
    kn_value both[] = {logits, hard ? NULL : labels};
    kn_dtype type = unify_tensors(2, both, AS_FLOAT);
    if (!hard) /* a class of probability 0 adds nothing, even at a logit of -inf */
        return end_as(
            kn_neg(kn_sum_over(ir_binary(IR_SCALE, both[1], kn_log_softmax(both[0], last)), KN_AXES(last), false)),
            type);
    /* A comparison picks the label's logit, so the gradient is elementwise and fuses. */
    ir_node *x = below_peak(both[0], 1U << last),
            *label = ir_unsqueeze(checked_indices(labels, kn_dim(logits, last)), last);
    ir_node *picked =
        ir_select(apply(IR_EQ, ir_iota(x->graph, label->dtype, ir_dims_of(x), last), label), x, ir_like(x, 0));
    ir_node *total = kn_log(kn_sum_over(kn_exp(x), KN_AXES(last), false));
    return end_as(kn_sub(total, kn_sum_over(picked, KN_AXES(last), false)), type);
}

kn_value kn_mse(kn_value a, kn_value b) {
    if (!BEGIN("mse", a, b)) return refused(a);
    kn_value both[] = {a, b};
    kn_dtype type = unify_tensors(2, both, AS_FLOAT);
    return end_as(kn_mean_over(kn_square(kn_sub(both[0], both[1])), KN_AXES(-1), false), type);
}
