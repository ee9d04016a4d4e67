/* Losses and measures, which reduce the last axis. */
#include "frontend/nn/layer.h"

/* Promotes and broadcasts the operands, which have to have rows. */
static kn_dtype unify_rows(int count, kn_value *values) {
    if (!values[0]->rank && !values[count - 1]->rank) ir_fail(values[0]->graph, "%s has no rows", IR_TYPE(values[0]));
    kn_dtype type = unify_tensors(count, values, AS_FLOAT);
    broadcast_together(count, values);
    return type;
}

/* Whether x has to be repeated along some axis to meet `other`. */
static bool is_stretched(const ir_node *x, const ir_node *other) {
    for (int d = 1; d <= other->rank; d++)
        if (other->shape[other->rank - d] != 1 && (d > x->rank || x->shape[x->rank - d] == 1)) return true;
    return false;
}

/* The same for a prediction and its target. */
static kn_dtype unify_pair(kn_value *both) {
    if (is_stretched(both[0], both[1]) && is_stretched(both[1], both[0]))
        ir_fail(both[0]->graph,
                "%s and %s would both be stretched, which compares each row with every other; reshape one",
                IR_TYPE(both[0]), IR_TYPE(both[1]));
    return unify_rows(2, both);
}

static ir_node *row_sum(ir_node *x) { return kn_sum_over(x, KN_AXES(-1), false); }

/* From 0, so that a loss of nothing is not -0. */
static ir_node *minus_row_sum(ir_node *x) {
    ir_node *sum = row_sum(x);
    return ir_binary(IR_SUB, ir_like(sum, 0), sum);
}

static ir_node *scale(ir_node *a, ir_node *b, const void *context) {
    (void)context;
    return ir_binary(IR_SCALE, a, b);
}

/* A weight of 0 gives 0, even for a logarithm of -inf. */
static ir_node *weighted(ir_node *weight, ir_node *x) { return bilinear(scale, weight, x, NULL); }
static ir_node *one_minus(ir_node *x) { return ir_binary(IR_SUB, ir_like(x, 1), x); }

kn_value kn_quadratic(kn_value a, kn_value b) {
    if (!BEGIN("quadratic", a, b)) return refused(a);
    kn_value both[] = {a, b};
    kn_dtype type = unify_pair(both);
    return end_as(ir_with(IR_MUL, row_sum(squared_magnitude(kn_sub(both[0], both[1]))), 0.5), dtype_part(type));
}

kn_value kn_mse(kn_value a, kn_value b) {
    if (!BEGIN("mse", a, b)) return refused(a);
    kn_value both[] = {a, b};
    kn_dtype type = unify_pair(both);
    return end_as(kn_mean_over(squared_magnitude(kn_sub(both[0], both[1])), KN_AXES(-1), false), dtype_part(type));
}

kn_value kn_binary_cross_entropy(kn_value p, kn_value target, double eps) {
    if (!BEGIN("binary_cross_entropy", p, target)) return refused(p);
    if (!(eps >= 0)) return refuse(p, "eps must not be negative, but is %g", eps);
    kn_value both[] = {p, target};
    kn_dtype type = unify_pair(both);
    p = both[0];
    /* 1 - p comes first, or an eps below the rounding of 1 would be lost at p = 1. */
    ir_node *hit = kn_log(ir_with(IR_ADD, p, eps)), *miss = kn_log(ir_with(IR_ADD, one_minus(p), eps));
    return end_as(minus_row_sum(kn_add(weighted(both[1], hit), weighted(one_minus(both[1]), miss))), type);
}

kn_value kn_sigmoid_cross_entropy(kn_value logits, kn_value target) {
    if (!BEGIN("sigmoid_cross_entropy", logits, target)) return refused(logits);
    kn_value both[] = {logits, target};
    unify_reals(2, (kn_value[]){logits, target});
    kn_dtype type = unify_pair(both);
    ir_node *negative, *tail = ir_unary(IR_LOG1P, exp_of_negated_size(both[0], &negative));
    return end_as(row_sum(kn_add(weighted(ir_select(negative, kn_neg(both[1]), one_minus(both[1])), both[0]), tail)),
                  type);
}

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
    if (!hard) return end_as(minus_row_sum(weighted(both[1], kn_log_softmax(both[0], last))), type);
    /* A comparison picks the label's logit, so the gradient is elementwise and fuses. */
    ir_node *x = below_peak(both[0], 1U << last), *label = ir_unsqueeze(checked_along(labels, logits, last), last);
    ir_node *classes = ir_iota(x->graph, ir_index_type(kn_dim(x, last)), ir_dims_of(x), last);
    ir_node *picked = ir_select(apply(IR_EQ, classes, ir_cast(label, classes->dtype)), x, ir_like(x, 0));
    ir_node *total = kn_log(row_sum(kn_exp(x)));
    return end_as(kn_sub(total, row_sum(picked)), type);
}

kn_value kn_mean_cross_entropy(kn_value logits, kn_value labels, int64_t ignored) {
    if (!BEGIN("mean_cross_entropy", logits, labels)) return refused(logits);
    if (!dtype_is_integer(labels->dtype)) return refuse(logits, "the labels %s are not integers", IR_TYPE(labels));
    kn_dtype type = unify_tensors(1, &logits, AS_FLOAT);

    labels = kn_cast(labels, KN_I64);
    ir_node *counts = kn_ne(labels, kn_integer(logits->graph, ignored));
    ir_node *losses = kn_softmax_cross_entropy(logits, ir_select(counts, labels, ir_like(labels, 0)));
    ir_node *total = kn_sum(kn_where(counts, losses, kn_scalar(logits->graph, 0)));
    return end_as(kn_div(total, kn_sum(kn_cast(counts, dtype_part(losses->dtype)))), type);
}

/* The true derivative at 0 is infinite, and would turn the gradient of a softmax that underflowed into NaN. */
kn_value kn_entropy(kn_value p) {
    if (!BEGIN("entropy", p)) return refused(p);
    kn_dtype type = unify_rows(1, &p);
    return end_as(minus_row_sum(kn_mul(p, kn_log(ir_select(ir_cast(p, KN_BOOL), p, ir_like(p, 1))))), type);
}

static ir_node *inverse_length(ir_node *x) { return kn_rsqrt(ir_with(IR_MAX, row_sum(squared_magnitude(x)), 1e-16)); }

kn_value kn_cosine_similarity(kn_value a, kn_value b) {
    if (!BEGIN("cosine_similarity", a, b)) return refused(a);
    kn_value both[] = {a, b};
    kn_dtype type = unify_rows(2, both);
    ir_node *dot = with_each_part(IR_MUL, row_sum(kn_mul(kn_conj(both[0]), both[1])), inverse_length(both[0]));
    return end_as(with_each_part(IR_MUL, dot, inverse_length(both[1])), type);
}

/* Where the elements above the diagonal lie in a flattened n x n matrix. */
static ir_node *upper_triangle(ir_graph *g, int64_t n) {
    int64_t count = n * (n - 1) / 2, *places = memory_alloc((size_t)count * sizeof *places), *next = places;
    if (!places) return ir_fail_memory(g);
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = i + 1; j < n; j++) *next++ = i * n + j;
    ir_node *constant = ir_constant(g, KN_I64, IR_DIMS(count), places);
    kn_free(places);
    return constant;
}

kn_value kn_orthogonality(kn_value x) {
    if (!BEGIN("orthogonality", x)) return refused(x);
    if (x->rank < 2) return refuse(x, "%s is not [..., rows, columns]", IR_TYPE(x));
    kn_dtype type = unify_rows(1, &x);
    int last = x->rank - 2; /* of the result */
    int64_t n = kn_dim(x, -2);
    ir_require_fixed(x, last);
    x = with_each_part(IR_MUL, x, ir_unsqueeze(inverse_length(x), last + 1));
    ir_node *cosines = kn_matmul(kn_conj(x), kn_transpose(x, -1, -2));
    if (dims_size(2, (int64_t[]){n, n}) < 0) return refuse(x, "%s has too many pairs of rows", IR_TYPE(x));
    if (ir_failed(x->graph)) return end_op(x);
    ir_dims flat = ir_dims_with(ir_dims_remove(ir_dims_of(x), last + 1), last, n * n);
    ir_node *places = upper_triangle(x->graph, n);
    places = ir_broadcast(places, ir_dims_with(flat, last, places->size));
    return end_as(ir_gather(ir_reshape(cosines, flat), places, last), type);
}
