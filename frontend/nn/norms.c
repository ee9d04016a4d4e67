/* Normalisation. Variances are taken about the mean, so a large offset costs no accuracy. */
#include "frontend/nn/forms.h"
#include "frontend/nn/layer.h"
#include "ir/graph/counts.h"
#include <inttypes.h>

enum { X, WEIGHT, BIAS, MEAN, VARIANCE };
static const char *const operand_names[] = {"input", "weight", "bias", "mean", "variance"};

static bool check_eps(ir_node *x, double eps) {
    if (!(eps > 0)) ir_fail(x->graph, "eps must be positive, not %g", eps);
    return !ir_failed(x->graph);
}

static ir_node *inverse_deviation(ir_node *variance, double eps) { return kn_rsqrt(ir_with(IR_ADD, variance, eps)); }

static ir_node *scale_and_shift(ir_node *y, ir_node *weight, ir_node *bias) {
    if (weight) y = kn_mul(y, weight);
    return bias ? kn_add(y, bias) : y;
}

/* ---- Over the last axes ---- */

typedef enum centring { SUBTRACT_MEAN, KEEP_MEAN, ABOUT_ZERO } centring;

static ir_node *standardize(ir_node *x, int first_axis, centring how, double eps) {
    unsigned axes = all_axes(x) & ~((1U << first_axis) - 1);
    ir_node *centred = how == ABOUT_ZERO ? x : kn_sub(x, mean_of(x, axes));
    return kn_mul(how == KEEP_MEAN ? x : centred, inverse_deviation(mean_of(kn_square(centred), axes), eps));
}

static kn_value row_norm(const char *op, centring how, kn_value x, kn_value weight, kn_value bias, double eps) {
    if (!BEGIN(op, x, OPTIONAL(weight, x), OPTIONAL(bias, x))) return refused(x);
    if (!check_eps(x, eps)) return end_op(x);
    kn_value all[] = {x, weight, bias};
    int rank = (int)max64(1, weight ? weight->rank : bias ? bias->rank : 1);
    if (x->rank == 0) return refuse(x, "%s has no axis to normalise", IR_TYPE(x));
    for (int i = WEIGHT; i <= BIAS; i++)
        if (all[i] && (rank > x->rank || !dims_equal(all[i]->rank, all[i]->shape, rank, x->shape + x->rank - rank)))
            return refuse(x, "the %s %s does not match the last axes of %s", operand_names[i], IR_TYPE(all[i]),
                          IR_TYPE(x));
    kn_dtype type = unify_reals(3, all);
    return end_as(scale_and_shift(standardize(all[X], x->rank - rank, how, eps), all[WEIGHT], all[BIAS]), type);
}

static kn_value row_norm_layer(const char *op, centring how, kn_value x, const char *name, double eps) {
    if (!BEGIN(op, x)) return refused(x);
    kn_shape shape = KN_SHAPE(kn_dim(x, -1));
    ir_node *weight = constant_parameter(x, name, "weight", shape, 1);
    return end_op(
        row_norm(op, how, x, weight, how == ABOUT_ZERO ? NULL : constant_parameter(x, name, "bias", shape, 0), eps));
}

kn_value kn_layer_norm(kn_value x, const char *name, double eps) {
    return row_norm_layer("layer_norm", SUBTRACT_MEAN, x, name, eps);
}

kn_value kn_layer_norm_with(kn_value x, kn_value weight, kn_value bias, double eps) {
    return row_norm("layer_norm", SUBTRACT_MEAN, x, weight, bias, eps);
}

kn_value kn_uncentred_layer_norm(kn_value x, const char *name, double eps) {
    return row_norm_layer("uncentred_layer_norm", KEEP_MEAN, x, name, eps);
}

kn_value kn_uncentred_layer_norm_with(kn_value x, kn_value weight, kn_value bias, double eps) {
    return row_norm("uncentred_layer_norm", KEEP_MEAN, x, weight, bias, eps);
}

kn_value kn_rms_norm(kn_value x, const char *name, double eps) {
    return row_norm_layer("rms_norm", ABOUT_ZERO, x, name, eps);
}

kn_value kn_rms_norm_with(kn_value x, kn_value weight, double eps) {
    return row_norm("rms_norm", ABOUT_ZERO, x, weight, NULL, eps);
}

/* ---- By channels ---- */

/* Checks that all operands but the first are [channels], and shapes them to broadcast. */
static bool align_channels(int count, kn_value *all) {
    ir_node *x = all[X];
    if (x->rank < 2) ir_fail(x->graph, "the input %s is not [batch, channels, ...]", IR_TYPE(x));
    for (int i = WEIGHT; i < count && !ir_failed(x->graph); i++) {
        if (all[i] && !dims_equal(all[i]->rank, all[i]->shape, 1, x->shape + 1))
            ir_fail(x->graph, "the %s %s does not match the channels of %s", operand_names[i], IR_TYPE(all[i]),
                    IR_TYPE(x));
        if (all[i]) all[i] = per_channel(all[i], x);
    }
    return !ir_failed(x->graph);
}

kn_value kn_group_norm_with(kn_value x, int64_t groups, kn_value weight, kn_value bias, double eps) {
    if (!BEGIN("group_norm", x, OPTIONAL(weight, x), OPTIONAL(bias, x))) return refused(x);
    kn_value all[] = {x, weight, bias};
    if (!check_eps(x, eps) || !align_channels(3, all)) return end_op(x);
    if (groups < 1 || x->shape[1] % groups)
        return refuse(x, "the channels of %s are not divisible by %" PRId64 " groups", IR_TYPE(x), groups);
    if (groups > 1) ir_require_fixed(x, 1);
    kn_dtype type = unify_reals(3, all);
    ir_node *y = ir_reshape(standardize(split_groups(all[X], 1, groups), 2, SUBTRACT_MEAN, eps), ir_dims_of(x));
    return end_as(scale_and_shift(y, all[WEIGHT], all[BIAS]), type);
}

kn_value kn_group_norm(kn_value x, const char *name, int64_t groups, double eps) {
    if (!BEGIN("group_norm", x)) return refused(x);
    kn_shape shape = KN_SHAPE(kn_dim(x, 1));
    ir_node *weight = constant_parameter(x, name, "weight", shape, 1);
    return end_op(kn_group_norm_with(x, groups, weight, constant_parameter(x, name, "bias", shape, 0), eps));
}

/* A layer that is applied twice in a run, as in a siamese network, moves its statistics twice. `has_values` is a
 * bool scalar, or NULL for true. */
static void track(ir_node *running, ir_node *batch, double momentum, ir_node *has_values) {
    if (!running || momentum == 0 || (running->op != IR_STATE && running->op != IR_PARAMETER)) return;
    ir_variable *v = ir_find_variable(running->graph, running->name);
    ir_node *old = ir_widen(v->update ? v->update : running);
    v->update = NULL;
    ir_node *moved =
        kn_add(ir_with(IR_MUL, old, 1 - momentum), ir_with(IR_MUL, ir_reshape(batch, ir_dims_of(running)), momentum));
    kn_assign(running, has_values ? kn_where(has_values, moved, old) : moved);
}

/* Replaces the mean and the variance in `all` by those of the batch, and moves the running ones towards them. */
static void take_statistics(kn_value *all, ir_node *mean, ir_node *variance, double momentum) {
    ir_node *x = all[X], *has_values = NULL;
    unsigned axes = all_axes(x) & ~2U;
    if (!x->size) momentum = 0;
    if (x->lengths) {
        ir_node *count = ir_count(x, axes, KN_I64);
        x = ir_check(x, ir_with(IR_NE, count, 1), "statistics need more than one value in each channel");
        has_values = ir_with(IR_NE, count, 0);
    }

    all[MEAN] = mean_of(x, axes);
    all[VARIANCE] = mean_of(kn_square(kn_sub(all[X], all[MEAN])), axes);
    track(mean, all[MEAN], momentum, has_values);
    ir_node *correction = ir_cast(ir_variance_correction(x, axes), all[VARIANCE]->dtype);
    track(variance, apply(IR_MUL, all[VARIANCE], correction), momentum, has_values);
}

kn_value kn_batch_norm_with(kn_value x, kn_value weight, kn_value bias, kn_value mean, kn_value variance, double eps,
                            double momentum) {
    if (!BEGIN("batch_norm", x, OPTIONAL(weight, x), OPTIONAL(bias, x), OPTIONAL(mean, x), OPTIONAL(variance, x)))
        return refused(x);
    kn_value all[] = {x, weight, bias, mean, variance};
    if (!check_eps(x, eps) || !align_channels(5, all)) return end_op(x);
    if (!(momentum >= 0 && momentum <= 1)) return refuse(x, "the momentum must be in [0, 1], not %g", momentum);
    if (!mean != !variance) return refuse(x, "it needs both the mean and the variance, or neither");
    if (mean && !(dtype_is_float(mean->dtype) && dtype_is_float(variance->dtype)))
        return refuse(x, "the mean %s and the variance %s must be floating", IR_TYPE(mean), IR_TYPE(variance));
    kn_dtype type = unify_reals(3, all);
    if (!mean || takes_training_form(x->graph)) {
        if (x->size && x->size == x->shape[1])
            return refuse(x, "statistics need more than one value in each channel of %s", IR_TYPE(x));
        take_statistics(all, mean, variance, momentum);
    }
    ir_node *centred = kn_sub(all[X], ir_cast(all[MEAN], all[X]->dtype));
    ir_node *scale = inverse_deviation(ir_cast(all[VARIANCE], all[X]->dtype), eps);
    return end_as(scale_and_shift(centred, weight ? kn_mul(scale, all[WEIGHT]) : scale, all[BIAS]), type);
}

/* Small steps would be lost in f16 or bf16. */
static ir_node *running_statistic(ir_node *x, const char *name, const char *suffix, double initial) {
    return declare_untrained(
        scoped_name(x->graph, name, suffix),
        ir_full(x->graph, settled_type(x) == KN_F64 ? KN_F64 : KN_F32, IR_DIMS(kn_dim(x, 1)), initial));
}

kn_value kn_batch_norm(kn_value x, const char *name, double eps, double momentum) {
    if (!BEGIN("batch_norm", x)) return refused(x);
    kn_shape shape = KN_SHAPE(kn_dim(x, 1));
    ir_node *weight = constant_parameter(x, name, "weight", shape, 1),
            *bias = constant_parameter(x, name, "bias", shape, 0);
    ir_node *mean = running_statistic(x, name, "running_mean", 0),
            *variance = running_statistic(x, name, "running_var", 1);
    return end_op(kn_batch_norm_with(x, weight, bias, mean, variance, eps, momentum));
}
