/* Format 1 had no counts: a mean divided by a plain constant. But each node names the op that made it, which tells
 * those constants from the user's. Where that does not show what was counted, the count has IR_UNKNOWN_AXES, and the
 * graph runs as it did but refuses another batch size. */
#include "ir/text/version_1.h"
#include "ir/graph/counts.h"
#include <math.h>
#include <string.h>

#define ONNX_LOSSES " SoftmaxCrossEntropyLoss NegativeLogLikelihoodLoss "
#define AVERAGING                                                                                                      \
    " mean variance mse layer_norm uncentred_layer_norm rms_norm group_norm batch_norm ReduceMean "                    \
    "GlobalAveragePool BatchNormalization GroupNormalization InstanceNormalization LayerNormalization "                \
    "MeanVarianceNormalization RMSNormalization "

/* `ops` has a space on both sides of each name. */
static bool is_among(const ir_origin *origin, const char *ops) {
    if (!origin || !*origin->op) return false;
    size_t length = strlen(origin->op);
    for (const char *at = ops + 1; (at = strstr(at, origin->op)); at++)
        if (at[-1] == ' ' && at[length] == ' ') return true;
    return false;
}

/* The one number of a floating value; NaN if it has several. */
static double number_in(const ir_node *x) {
    scalar value;
    return dtype_is_float(x->dtype) && ir_is_splat(x, &value) ? value.f : NAN;
}

static bool is_rounding_of(const ir_node *x, double exact) {
    return number_in(x) == (x->dtype == KN_F32 ? (float)exact : exact);
}

static ir_node *with_second(const ir_node *n, ir_node *scalar_value) {
    return ir_binary(n->op, n->operands[0], ir_broadcast(ir_cast(scalar_value, n->dtype), ir_dims_of(n)));
}

static ir_node *unknown_count(ir_graph *g, int64_t value) {
    ir_node *number = ir_scalar(g, KN_I64, (scalar){.i = value});
    return ir_add(g, &(ir_node){.op = IR_COUNT,
                                .operand_count = 1,
                                .operands = &number,
                                .attr_count = 1,
                                .attrs = (int64_t[]){IR_UNKNOWN_AXES}});
}

/* The sum that x is, or is a complex part of; else NULL. */
static ir_node *sum_in(ir_node *x) {
    if ((x->op == IR_REAL || x->op == IR_IMAG) && x->operands[0]->op == IR_COMPLEX)
        x = x->operands[0]->operands[x->op == IR_IMAG];
    if (x->op == IR_RESHAPE) x = x->operands[0];
    return x->op == IR_REDUCE && x->attrs[0] == IR_ADD ? x : NULL;
}

static ir_node *count_of_terms(const ir_node *sum) {
    return ir_count(sum->operands[0], (unsigned)sum->attrs[1], KN_I64);
}

static ir_node *forward_mean(ir_node *quotient) {
    const ir_node *sum = sum_in(quotient->operands[0]), *divisor = quotient->operands[1];
    if (!sum || !sum->size) return quotient;
    int64_t terms = sum->operands[0]->size / sum->size;
    if (is_rounding_of(divisor, (double)terms)) return with_second(quotient, count_of_terms(sum));
    if (!is_rounding_of(divisor, (double)terms - 1)) return quotient;
    return with_second(quotient, ir_with(IR_SUB, count_of_terms(sum), 1));
}

static ir_node *backward_mean(ir_node *quotient) {
    double divisor = number_in(quotient->operands[1]);
    bool is_count = divisor >= 1 && divisor < 0x1p53 && divisor == floor(divisor);
    return is_count ? with_second(quotient, unknown_count(quotient->graph, (int64_t)divisor)) : quotient;
}

static ir_node *corrected_variance(ir_node *product) {
    const ir_node *variance = product->operands[0],
                  *sum = variance->op == IR_DIV ? sum_in(variance->operands[0]) : NULL;
    int64_t terms = sum && sum->size ? sum->operands[0]->size / sum->size : 0;
    if (terms < 2 || !is_rounding_of(product->operands[1], (double)terms / (double)(terms - 1))) return product;
    return with_second(product, ir_variance_correction(sum->operands[0], (unsigned)sum->attrs[1]));
}

/* With no weights and no ignored label, the loss was divided by a sum of ones. */
static ir_node *mean_loss(ir_node *quotient) {
    const ir_node *sum = sum_in(quotient->operands[0]), *total = sum_in(quotient->operands[1]);
    const ir_node *weights = total ? total->operands[0] : NULL;
    bool all_ones = weights && weights->op == IR_SELECT && ir_is_value(weights->operands[0], 1) &&
                    ir_is_value(weights->operands[1], 1);
    return sum && all_ones && ir_same_shape(weights, sum->operands[0]) && total->size == 1 && sum->size == 1
               ? with_second(quotient, count_of_terms(sum))
               : quotient;
}

/* Axes of size 1 were left out of reductions, and a batch of one row with them. A scalar came from all axes. */
static ir_node *over_all_axes(ir_node *reshape, bool averages) {
    ir_node *x = reshape->operands[0];
    unsigned axes = (1U << x->rank) - 1;
    ir_node *sum = ir_reshape(ir_reduce_as_given(IR_ADD, x, axes), IR_NO_DIMS);
    return averages ? ir_binary(IR_DIV, sum, ir_count(x, axes, sum->dtype)) : sum;
}

/* The first element of ONNX's Shape, or its Size, may count the rows. */
static ir_node *size_from_shape(ir_node *n) {
    const ir_node *list = n->op == IR_SLICE && n->rank == 1 && n->attrs[0] == 0 ? n->operands[0] : n;
    if (list->op != IR_CONSTANT || list->dtype != KN_I64 || !is_among(list->origin, " Shape Size ")) return n;
    return ir_reshape(unknown_count(n->graph, *(const int64_t *)list->data), ir_dims_of(n));
}

static ir_node *add_rank_mean(ir_graph *g, const ir_node *described) {
    ir_node *x = described->operands[0], marked = *described;
    marked.operand_count = 2;
    marked.operands =
        (ir_node *[]){x, is_among(g->origin, " sgd adam adamw ") ? ir_full(g, KN_BOOL, IR_NO_DIMS, 0) : x};
    return ir_add(g, &marked);
}

ir_node *ir_add_version_1(ir_graph *g, const ir_node *described) {
    if (described->op == IR_RANK_MEAN && described->operand_count == 1) return add_rank_mean(g, described);
    const ir_origin *origin = g->origin;
    ir_node *n = ir_add(g, described);
    if (ir_failed(g) || !origin) return n;

    if (n->op == IR_DIV && is_among(origin, AVERAGING)) return origin->backward ? backward_mean(n) : forward_mean(n);
    if (origin->backward) return n;
    if (n->op == IR_DIV && is_among(origin, ONNX_LOSSES)) return mean_loss(n);
    if (n->op == IR_MUL && is_among(origin, " batch_norm ")) return corrected_variance(n);
    if (n->op == IR_RESHAPE && n->rank == 0 && (n->dtype == KN_F32 || n->dtype == KN_F64)) {
        if (is_among(origin, " mean ReduceMean ")) return over_all_axes(n, true);
        if (is_among(origin, " sum ReduceSum" ONNX_LOSSES)) return over_all_axes(n, false);
    }
    return n->size == 1 && (n->op == IR_SLICE || n->op == IR_CONSTANT) ? size_from_shape(n) : n;
}
