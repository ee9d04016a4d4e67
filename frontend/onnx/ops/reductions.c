/* Reductions, running reductions and losses. */
#include "frontend/onnx/lengths/lengths.h"
#include "ir/graph/counts.h"
#include <math.h>

enum { L1 = IR_OP_COUNT, L2, LOG_SUM, LOG_SUM_EXP, MEAN, SUM_SQUARE }; /* the others go by their primitive */

static ir_node *reduce_as(int kind, ir_node *x, unsigned axes) {
    ir_node *real = dtype_is_float(x->dtype) ? x : ir_cast(x, KN_F64);
    switch (kind) {
    case L1: return ir_reduce_as_given(IR_ADD, kn_abs(x), axes);
    case L2: {
        ir_node *squares =
            ir_reduce_as_given(IR_ADD, kn_square(real), axes); /* the select gives a norm of 0 a gradient of 0 */
        return ir_select(ir_with(IR_EQ, squares, 0), ir_like(squares, 0), kn_sqrt(squares));
    }
    case LOG_SUM: return kn_log(ir_reduce_as_given(IR_ADD, real, axes));
    case LOG_SUM_EXP: return log_sum_exp(real, axes);
    case MEAN: return mean_of(real, axes);
    case SUM_SQUARE: return ir_reduce_as_given(IR_ADD, kn_square(x), axes);
    default: return ir_reduce_as_given((ir_op)kind, x, axes);
    }
}

static ir_node *reduce(onnx_op *o) {
    ir_node *x = o->in[0];
    integers listed = moved_list(o, "axes", o->rule->detail == IR_ADD ? 13 : 18, 1);
    bool all = listed.count <= 0 && !flag_attribute(o, "noop_with_empty_axes", false);
    unsigned axes = all ? all_axes(x) : axes_in(o, listed, x->rank);
    return reduced_shape(ir_cast(reduce_as(o->rule->detail, x, axes), x->dtype), axes,
                         flag_attribute(o, "keepdims", true));
}

static ir_node *position_of_extreme(onnx_op *o) {
    ir_node *x = o->in[0];
    int axis = axis_in(o, int_attribute(o, "axis", 0), x->rank);
    bool last = flag_attribute(o, "select_last_index", false);
    ir_node *at = (o->rule->detail == IR_MAX ? kn_argmax_over : kn_argmin_over)(
        last ? ir_flip(x, axis) : x, KN_AXES(axis), flag_attribute(o, "keepdims", true));
    return last ? apply(IR_SUB, ir_length_plus(ir_size_of(x, axis), -1), at) : at;
}

static ir_node *cumulate(onnx_op *o) {
    ir_node *x = o->in[0];
    int axis = axis_in(o, integer_of(o, o->in[1]), x->rank);
    bool product = o->rule->detail == IR_MUL, reverse = flag_attribute(o, "reverse", false);
    if (x->size == 0) return x;
    if (reverse) x = ir_flip(x, axis);
    if (flag_attribute(o, "exclusive", false)) x = shifted_along(x, axis, 1, product);
    x = product ? ir_cast(kn_cumprod(x, axis), x->dtype) : ir_cumsum(x, axis);
    return reverse ? ir_flip(x, axis) : x;
}

static ir_node *log_cumulative_sum_exp(onnx_op *o) {
    return kn_logcumsumexp(o->in[0], axis_in(o, int_attribute(o, "axis", 0), o->in[0]->rank));
}

/* Scores are [batch, classes, ...] and labels [batch, ...]. */
static ir_node *negative_log_likelihood(ir_node *logs, ir_node *labels) {
    labels = checked_along(labels, logs, 1);
    /* A comparison picks the label's score, so the gradient is elementwise and fuses; a gather's would be a scatter. */
    ir_node *classes = ir_iota(logs->graph, ir_index_type(logs->shape[1]), ir_dims_of(logs), 1);
    ir_node *chosen = apply(IR_EQ, classes, ir_unsqueeze(ir_cast(labels, classes->dtype), 1));
    return kn_neg(ir_squeeze(ir_reduce(IR_ADD, ir_select(chosen, logs, ir_like(logs, 0)), 1U << 1), 1));
}

static ir_node *loss(onnx_op *o) {
    const onnx_attribute *ignore = attribute(o, "ignore_index", ATTRIBUTE_INT);
    const char *reduction = string_attribute(o, "reduction", "mean");
    ir_node *scores = o->in[0], *labels = ir_cast(o->in[1], KN_I64);
    if (!dtype_is_integer(o->in[1]->dtype)) invalid(o, "the labels are %s, not integers", IR_TYPE(o->in[1]));
    expect_rank(o, scores, 2, KN_MAX_RANK);
    expect_rank(o, labels, scores->rank - 1, scores->rank - 1);
    if (o->in[2]) meet_along(o, &scores, 1, &o->in[2], 0);
    for (int d = 0; d < labels->rank; d++) meet_along(o, &scores, d + (d > 0), &labels, d);
    ir_node *counted = ignore ? ir_binary(IR_NE, labels, ir_like_bits(labels, (uint64_t)ignore->ints.items[0]))
                              : ir_full(o->g, KN_BOOL, ir_dims_of(labels), 1);
    labels = ir_select(counted, labels, ir_like(labels, 0));
    if (o->rule->detail) o->out[1] = ir_cast(kn_log_softmax(scores, 1), o->type);
    ir_node *each = o->rule->detail ? kn_softmax_cross_entropy(ir_move_axis(scores, 1, scores->rank - 1), labels)
                                    : negative_log_likelihood(scores, labels);
    ir_node *weight = o->in[2] ? kn_gather(o->in[2], labels, 0) : ir_like(each, 1), *zero = ir_like(each, 0);
    each = ir_select(counted, ir_binary(IR_MUL, each, weight), zero);
    if (same(reduction, "none")) return each;
    if (same(reduction, "sum")) return kn_sum(each);
    return ignore || o->in[2] ? kn_div(kn_sum(each), kn_sum(ir_select(counted, weight, zero))) : kn_mean(each);
}

#define REDUCING "axes keepdims? noop_with_empty_axes?"

const onnx_rule onnx_reduction_rules[] = {
    {"ArgMax", 1, "X", ON_NUMBERS, position_of_extreme, IR_MAX, "axis keepdims? select_last_index?"},
    {"ArgMin", 1, "X", ON_NUMBERS, position_of_extreme, IR_MIN, "axis keepdims? select_last_index?"},
    {"CumProd", 26, "XS", ON_NUMBERS, cumulate, IR_MUL, "exclusive? reverse?"},
    {"CumSum", 11, "XS", ON_NUMBERS, cumulate, IR_ADD, "exclusive? reverse?"},
    {"LogCumSumExp", 29, "X", ON_FLOATS, log_cumulative_sum_exp, 0, "axis"},
    {"NegativeLogLikelihoodLoss", 12, "XSs", ON_FLOATS, loss, 0, "ignore_index reduction=none|sum|mean"},
    {"ReduceL1", 1, "Xs", ON_NUMBERS, reduce, L1, REDUCING},
    {"ReduceL2", 1, "Xs", ON_NUMBERS, reduce, L2, REDUCING},
    {"ReduceLogSum", 1, "Xs", ON_NUMBERS, reduce, LOG_SUM, REDUCING},
    {"ReduceLogSumExp", 1, "Xs", ON_NUMBERS, reduce, LOG_SUM_EXP, REDUCING},
    {"ReduceMax", 1, "Xs", ON_NUMBERS, reduce, IR_MAX, REDUCING},
    {"ReduceMean", 1, "Xs", ON_NUMBERS, reduce, MEAN, REDUCING},
    {"ReduceMin", 1, "Xs", ON_NUMBERS, reduce, IR_MIN, REDUCING},
    {"ReduceProd", 1, "Xs", ON_NUMBERS, reduce, IR_MUL, REDUCING},
    {"ReduceSum", 1, "Xs", ON_NUMBERS, reduce, IR_ADD, REDUCING},
    {"ReduceSumSquare", 1, "Xs", ON_NUMBERS, reduce, SUM_SQUARE, REDUCING},
    {"SoftmaxCrossEntropyLoss", 12, "XSs", ON_FLOATS, loss, 1, "ignore_index reduction=none|sum|mean"},
    {0}};
