/* Reductions. */
#include "frontend/ops/elementwise/complex.h"
#include "frontend/ops/measure.h"
#include "ir/graph/counts.h"
#include <math.h>

ir_node *reduced_shape(ir_node *reduced, unsigned axes, bool keep) {
    ir_dims shape = ir_dims_of(reduced);
    for (int d = reduced->rank - 1; d >= 0 && !keep; d--)
        if (axes >> d & 1) shape = ir_dims_remove(shape, d);
    return ir_reshape(reduced, shape);
}

static int64_t count_of(const ir_node *x, unsigned axes) {
    int64_t count = 1;
    for (int d = 0; d < x->rank; d++) count *= axes >> d & 1 ? x->shape[d] : 1;
    return count;
}

static ir_node *sum_divided(ir_node *x, unsigned axes, ir_node *count) {
    return with_each_part(IR_DIV, ir_reduce_as_given(IR_ADD, x, axes), ir_cast(count, dtype_part(x->dtype)));
}

ir_node *mean_of(ir_node *x, unsigned axes) { return sum_divided(x, axes, ir_count(x, axes, KN_I64)); }

/* Integers add and multiply in 64 bits. */
static ir_node *accumulated(ir_node *x) {
    return dtype_is_inexact(x->dtype) ? x : ir_cast(x, dtype_is_unsigned(x->dtype) ? KN_U64 : KN_I64);
}

static ir_node *sum(ir_node *x, unsigned axes) { return ir_reduce_as_given(IR_ADD, accumulated(x), axes); }
static ir_node *any(ir_node *x, unsigned axes) { return ir_reduce(IR_MAX, ir_cast(x, KN_BOOL), axes); }
static ir_node *all(ir_node *x, unsigned axes) { return ir_reduce(IR_MIN, ir_cast(x, KN_BOOL), axes); }

static ir_node *mean(ir_node *x, unsigned axes) {
    kn_dtype type = unify_tensors(1, &x, AS_FLOAT);
    return ir_cast(mean_of(x, axes), type);
}

/* Complex values are multiplied half by half, since the primitive has one part only. */
static ir_node *product(ir_node *x, unsigned axes) {
    if (!dtype_is_complex(x->dtype)) return ir_reduce_as_given(IR_MUL, accumulated(x), axes);
    for (int d = 0; d < x->rank; d++) {
        if (axes >> d & 1) x = ir_filled_up(x, d, ir_full(x->graph, x->dtype, IR_NO_DIMS, 1));
        if (axes >> d & 1 && x->shape[d] == 0) x = kn_pad(x, d, 0, 1, 1);
        while (axes >> d & 1 && kn_dim(x, d) > 1) {
            int64_t half = x->shape[d] / 2, odd = x->shape[d] % 2;
            kn_value pieces[] = {complex_mul(ir_slice(x, d, 0, half, 1), ir_slice(x, d, half, half, 1)),
                                 ir_slice(x, d, 2 * half, odd, 1)};
            x = ir_concat(1 + (int)odd, pieces, d);
        }
    }
    return x;
}

static ir_node *extreme(ir_op op, ir_node *x, unsigned axes) {
    require_order(x);
    if (count_of(x, axes) == 0) return ir_fail(x->graph, "an empty axis of %s has no extreme", IR_TYPE(x));
    return ir_reduce_as_given(op, x, axes);
}

/* Each element's place among those that it is reduced with. Where there are none, the run fails. */
static ir_node *places_among(ir_node *x, unsigned axes) {
    int64_t count = count_of(x, axes);
    ir_dims span = ir_dims_of(x);
    bool has_length = false;
    for (int d = 0; d < x->rank; d++) {
        span.at[d] = axes >> d & 1 ? span.at[d] : 1;
        has_length |= axes >> d & 1 && ir_length_of(x, d);
    }
    if (!has_length) return ir_reshape(ir_iota(x->graph, ir_index_type(count), IR_DIMS(count), 0), span);

    ir_node *has_any = ir_with(IR_NE, ir_count(x, axes, KN_I64), 0);
    return ir_check(ir_dense_places(x, axes, ir_index_type(count)), has_any, "an empty axis has no extreme");
}

static ir_node *position_of_extreme(ir_op op, ir_node *x, unsigned axes) {
    ir_node *best = ir_widen(extreme(op, x, axes));
    x = ir_widen(x);
    ir_node *position = ir_broadcast(places_among(x, axes), ir_dims_of(x));
    ir_node *found = ir_binary(IR_OR, apply(IR_EQ, x, best), ir_binary(IR_NE, x, x));
    return ir_cast(
        ir_reduce(IR_MIN, ir_select(found, position, ir_like_bits(position, scalar_highest(position->dtype).u)), axes),
        KN_I64);
}

static ir_node *largest(ir_node *x, unsigned axes) { return extreme(IR_MAX, x, axes); }
static ir_node *smallest(ir_node *x, unsigned axes) { return extreme(IR_MIN, x, axes); }
static ir_node *argmax(ir_node *x, unsigned axes) { return position_of_extreme(IR_MAX, x, axes); }
static ir_node *argmin(ir_node *x, unsigned axes) { return position_of_extreme(IR_MIN, x, axes); }

static ir_node *spread(ir_node *x, unsigned axes, int64_t lost) {
    kn_dtype type = unify_tensors(1, &x, AS_FLOAT);
    ir_node *squares = squared_magnitude(apply(IR_SUB, x, mean_of(x, axes)));
    ir_node *count = ir_count(squares, axes, KN_I64);
    if (lost) count = ir_with(IR_MAX, ir_with(IR_SUB, count, (double)lost), 0);
    return ir_cast(sum_divided(squares, axes, count), dtype_part(type));
}

static ir_node *population_variance(ir_node *x, unsigned axes) { return spread(x, axes, 0); }
static ir_node *sample_variance(ir_node *x, unsigned axes) { return spread(x, axes, 1); }

ir_node *log_sum_exp(ir_node *x, unsigned axes) {
    kn_dtype type = unify_tensors(1, &x, AS_FLOAT);
    ir_node *peak = ir_unary(IR_DETACH, ir_reduce(IR_MAX, kn_real(x), axes));
    peak = ir_select(kn_isinf(peak), ir_like(peak, 0), peak);
    return ir_cast(kn_add(kn_log(ir_reduce_as_given(IR_ADD, kn_exp(kn_sub(x, peak)), axes)), peak), type);
}

/* `formula` keeps the reduced axes. */
static kn_value reduction(const char *name, ir_node *(*formula)(ir_node *, unsigned), kn_value x, kn_shape axes,
                          bool keep) {
    if (!BEGIN(name, x)) return refused(x);
    unsigned mask = axes_of(x, axes);
    return end_op(reduced_shape(formula(carried(x), mask), mask, keep));
}

kn_value kn_sum_over(kn_value x, kn_shape axes, bool keep) { return reduction("sum", sum, x, axes, keep); }
kn_value kn_mean_over(kn_value x, kn_shape axes, bool keep) { return reduction("mean", mean, x, axes, keep); }
kn_value kn_prod_over(kn_value x, kn_shape axes, bool keep) { return reduction("prod", product, x, axes, keep); }
kn_value kn_max_over(kn_value x, kn_shape axes, bool keep) { return reduction("max", largest, x, axes, keep); }
kn_value kn_min_over(kn_value x, kn_shape axes, bool keep) { return reduction("min", smallest, x, axes, keep); }
kn_value kn_argmax_over(kn_value x, kn_shape axes, bool keep) { return reduction("argmax", argmax, x, axes, keep); }
kn_value kn_argmin_over(kn_value x, kn_shape axes, bool keep) { return reduction("argmin", argmin, x, axes, keep); }
kn_value kn_logsumexp_over(kn_value x, kn_shape axes, bool keep) {
    return reduction("logsumexp", log_sum_exp, x, axes, keep);
}
kn_value kn_any_over(kn_value x, kn_shape axes, bool keep) { return reduction("any", any, x, axes, keep); }
kn_value kn_all_over(kn_value x, kn_shape axes, bool keep) { return reduction("all", all, x, axes, keep); }

kn_value kn_variance_over(kn_value x, kn_shape axes, bool keep, bool sample) {
    return reduction("variance", sample ? sample_variance : population_variance, x, axes, keep);
}

static kn_shape every_axis(kn_value x) {
    kn_shape axes = {.rank = kn_shape_of(x).rank};
    for (int d = 0; d < axes.rank; d++) axes.dims[d] = d;
    return axes;
}

kn_value kn_count_over(kn_value x, kn_shape axes) {
    if (!BEGIN("count", x)) return refused(x);
    return end_as(measured_count(x, axes_of(x, axes)), KN_I64 | WEAK_TYPES);
}

kn_value kn_count(kn_value x) { return kn_count_over(x, every_axis(x)); }
kn_value kn_sum(kn_value x) { return kn_sum_over(x, every_axis(x), false); }
kn_value kn_mean(kn_value x) { return kn_mean_over(x, every_axis(x), false); }
kn_value kn_prod(kn_value x) { return kn_prod_over(x, every_axis(x), false); }
kn_value kn_max(kn_value x) { return kn_max_over(x, every_axis(x), false); }
kn_value kn_min(kn_value x) { return kn_min_over(x, every_axis(x), false); }
kn_value kn_argmax(kn_value x) { return kn_argmax_over(x, every_axis(x), false); }
kn_value kn_argmin(kn_value x) { return kn_argmin_over(x, every_axis(x), false); }
kn_value kn_logsumexp(kn_value x) { return kn_logsumexp_over(x, every_axis(x), false); }
kn_value kn_any(kn_value x) { return kn_any_over(x, every_axis(x), false); }
kn_value kn_all(kn_value x) { return kn_all_over(x, every_axis(x), false); }
kn_value kn_variance(kn_value x, bool sample) { return kn_variance_over(x, every_axis(x), false, sample); }

kn_value kn_cumsum(kn_value x, int axis) {
    if (!BEGIN("cumsum", x)) return refused(x);
    axis = axis_of(x, axis);
    return end_op(ir_cumsum(accumulated(carried(x)), axis));
}

/* Each step combines an element with the one `span` before it, and the span doubles. */
static ir_node *running(kn_value (*combine)(kn_value, kn_value), double neutral, ir_node *x, int axis) {
    ir_node *filler = ir_full(x->graph, x->dtype, IR_NO_DIMS, neutral);
    ir_node *y = ir_filled_up(x, axis, filler);
    for (int64_t span = 1; span < kn_dim(x, axis); span *= 2) y = combine(ir_pad(y, axis, span, -span, filler), y);
    return ir_with_lengths_of(y, x);
}

static kn_value cumulated(const char *name, kn_value (*combine)(kn_value, kn_value), double neutral, kn_value x,
                          int axis) {
    if (!BEGIN(name, x)) return refused(x);
    axis = axis_of(x, axis);
    if (combine != kn_mul) require_order(x);
    x = combine == kn_mul ? accumulated(carried(x)) : carried(x);

    kn_dtype type = unify_tensors(1, &x, combine == kn_logaddexp ? AS_FLOAT : AS_NUMBER);
    return end_as(running(combine, neutral, x, axis), type);
}

kn_value kn_cumprod(kn_value x, int axis) { return cumulated("cumprod", kn_mul, 1, x, axis); }
kn_value kn_cummax(kn_value x, int axis) { return cumulated("cummax", kn_maximum, -INFINITY, x, axis); }
kn_value kn_cummin(kn_value x, int axis) { return cumulated("cummin", kn_minimum, INFINITY, x, axis); }
kn_value kn_logcumsumexp(kn_value x, int axis) { return cumulated("logcumsumexp", kn_logaddexp, -INFINITY, x, axis); }
