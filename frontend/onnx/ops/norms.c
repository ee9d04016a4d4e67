/* Normalisations. They compute in f32, or in f64 for f64, whatever their stash_type. */
#include "frontend/onnx/lengths/lengths.h"
#include "ir/graph/counts.h"

static ir_node *inverse_deviation(onnx_op *o, ir_node *variance) {
    return kn_rsqrt(ir_with(IR_ADD, variance, float_attribute(o, "epsilon", 1e-5)));
}

static ir_node *fitted(ir_node *part, const ir_node *x) { return spread(ir_cast(part, x->dtype), x); }

static ir_node *scale_and_shift(ir_node *y, ir_node *scale, ir_node *bias) {
    y = ir_binary(IR_MUL, y, fitted(scale, y));
    return bias ? ir_binary(IR_ADD, y, fitted(bias, y)) : y;
}

static ir_node *standardized(onnx_op *o, ir_node *x, unsigned axes) {
    ir_node *centred = kn_sub(x, mean_of(x, axes));
    return kn_mul(centred, inverse_deviation(o, mean_of(kn_square(centred), axes)));
}

static unsigned trailing_axes(onnx_op *o) {
    return axes_from(o->in[0], axis_in(o, int_attribute(o, "axis", -1), o->in[0]->rank));
}

static ir_node *layer_norm(onnx_op *o) {
    ir_node *x = o->in[0];
    unsigned axes = trailing_axes(o);
    kn_dtype stash = type_attribute(o, "stash_type", KN_F32);
    o->out[1] = ir_cast(mean_of(x, axes), stash);
    o->out[2] = ir_cast(inverse_deviation(o, mean_of(kn_square(kn_sub(x, mean_of(x, axes))), axes)), stash);
    return scale_and_shift(standardized(o, x, axes), o->in[1], o->in[2]);
}

/* The result has the type of the scale. */
static ir_node *rms_norm(onnx_op *o) {
    ir_node *x = ir_widen(o->in[0]);
    ir_node *factor = inverse_deviation(o, mean_of(kn_square(x), trailing_axes(o)));
    o->out[1] = ir_cast(factor, type_attribute(o, "stash_type", KN_F32));
    return ir_cast(scale_and_shift(kn_mul(x, factor), o->in[1], NULL), o->in[1]->dtype);
}

static ir_node *channel_input(onnx_op *o, int index, const ir_node *x) {
    return along(o->in[index], x->rank > 1, x->rank);
}

/* What x is reshaped from, if that has only merged each group of channels with the positions; else NULL. */
static ir_node *before_grouping(const ir_node *x) {
    ir_node *whole = x->op == IR_REPACK && x->rank == 3 ? x->operands[0] : NULL;
    if (!whole || !whole->lengths || whole->rank < 3 || whole->rank == KN_MAX_RANK || !x->size) return NULL;
    bool keeps_rows = whole->shape[0] == x->shape[0] && ir_same_length(ir_length_of(whole, 0), ir_length_of(x, 0));
    bool has_groups = !ir_length_of(whole, 1) && !ir_length_of(x, 1) && whole->shape[1] % x->shape[1] == 0;
    return keeps_rows && has_groups ? whole : NULL;
}

static ir_node *by_instance(onnx_op *o, ir_node *x) {
    return scale_and_shift(standardized(o, x, axes_from(x, 2)), channel_input(o, 1, x), channel_input(o, 2, x));
}

/* PyTorch writes a group norm as this op between two reshapes, which would be copies where there are lengths. */
static ir_node *instance_norm(onnx_op *o) {
    ir_node *x = o->in[0], *whole = before_grouping(x);
    expect_rank(o, x, 2, KN_MAX_RANK);
    if (!whole) return by_instance(o, x);

    ir_node *y = ir_reshape(by_instance(o, split_axis_in(o, whole, 1, x->shape[1])), ir_dims_of(whole));
    return ir_repack(y, ir_dims_of(x), ir_lengths_of(x));
}

static ir_node *group_norm(onnx_op *o) {
    expect_rank(o, o->in[0], 2, KN_MAX_RANK);
    expect_fixed(o, o->in[0], 1U << 1);
    ir_node *x = split_axis_in(o, o->in[0], 1, required_int(o, "num_groups"));
    ir_node *y = standardized(o, x, axes_from(x, 2));
    if (o->opset >= 21) y = ir_reshape(y, ir_dims_of(o->in[0]));
    return ir_reshape(scale_and_shift(y, channel_input(o, 1, y), channel_input(o, 2, y)), ir_dims_of(o->in[0]));
}

static ir_node *moved_towards(onnx_op *o, ir_node *running, ir_node *batch) {
    double momentum = float_attribute(o, "momentum", 0.9);
    ir_node *old = ir_cast(running, batch->dtype), *step = ir_reshape(batch, ir_dims_of(old));
    return ir_cast(ir_binary(IR_ADD, ir_with(IR_MUL, old, momentum), ir_with(IR_MUL, step, 1 - momentum)),
                   running->dtype);
}

/* A layer that is applied twice moves its statistics twice. The body of a loop or branch cannot assign. */
static void track(onnx_op *o, ir_node *running, ir_node *batch) {
    while (running->op == IR_CAST || running->op == IR_RESHAPE) running = running->operands[0];
    if (running->op != IR_PARAMETER || kn_is_trained(running) || o->in[0]->size == 0) return;
    if (o->g->body_depth) unsupported(o, "training mode inside a loop or branch");

    ir_variable *variable = ir_find_variable(o->g, running->name);
    variable->update = moved_towards(o, variable->update ? variable->update : running, batch);
}

static ir_node *batch_norm(onnx_op *o) {
    ir_node *x = ir_widen(o->in[0]), *given[5];
    expect_rank(o, x, 1, KN_MAX_RANK);
    bool spatial = flag_attribute(o, "spatial", true), training = flag_attribute(o, "training_mode", false);
    for (int i = 1; i < 5; i++) given[i] = ir_cast(spatial ? channel_input(o, i, x) : o->in[i], x->dtype);

    ir_node *mean = given[3], *variance = given[4];
    if (training) {
        unsigned axes = all_axes(x) & ~2U;
        mean = mean_of(x, axes);
        variance = mean_of(kn_square(kn_sub(x, mean)), axes);
        o->out[1] = moved_towards(o, o->in[3], mean);
        o->out[2] = moved_towards(o, o->in[4], variance);

        /* The format tracks the batch's own variance, but the module that PyTorch has exported an unbiased one. */
        bool unbiased = same(o->scope->importer->model->about.producer_name, "pytorch") && x->size > variance->size;
        ir_node *correction = unbiased ? ir_cast(ir_variance_correction(x, axes), x->dtype) : NULL;
        track(o, o->in[3], mean);
        track(o, o->in[4], correction ? apply(IR_MUL, variance, correction) : variance);
    }

    ir_node *scale = ir_binary(IR_MUL, given[1], inverse_deviation(o, variance));
    return ir_cast(scale_and_shift(ir_binary(IR_SUB, x, spread(mean, x)), scale, given[2]), o->type);
}

static ir_node *mean_variance_norm(onnx_op *o) {
    ir_node *x = o->in[0];
    integers listed = ints_attribute(o, "axes");
    static const int64_t all_but_channels[] = {0, 2, 3};
    if (listed.count < 0) listed = (integers){3, all_but_channels};
    unsigned axes = listed.count ? axes_in(o, listed, x->rank) : all_axes(x);
    ir_node *centred = kn_sub(x, mean_of(x, axes));
    return kn_div(centred,
                  ir_with(IR_ADD, kn_sqrt(mean_of(kn_square(centred), axes)), float_attribute(o, "epsilon", 1e-9)));
}

static ir_node *lp_norm(onnx_op *o) {
    ir_node *x = o->in[0];
    unsigned axes = 1U << axis_in(o, int_attribute(o, "axis", -1), x->rank);
    int64_t p = int_attribute(o, "p", 2);
    ir_node *total = ir_reduce(IR_ADD, p == 1 ? kn_abs(x) : kn_square(x), axes);
    return choose(ir_with(IR_EQ, total, 0), ir_like(x, 0), kn_div(x, p == 1 ? total : kn_sqrt(total)));
}

static ir_node *local_response_norm(onnx_op *o) {
    ir_node *x = o->in[0];
    int64_t size = modest(o, required_int(o, "size"));
    if (x->size == 0) return x;
    ir_node *near = ir_window(ir_pad_zeros(kn_square(x), 1, (size - 1) / 2, size / 2), 1, size, 1, 1);
    ir_node *total = ir_squeeze(ir_reduce(IR_ADD, near, 1U << x->rank), x->rank);
    total = kn_affine(total, float_attribute(o, "alpha", 1e-4) / (double)size, float_attribute(o, "bias", 1));
    return kn_div(x, ir_with(IR_POW, total, float_attribute(o, "beta", 0.75)));
}

const onnx_rule onnx_norm_rules[] = {
    {"BatchNormalization", 7, "XWWSS", AS_GIVEN, batch_norm, 0, "epsilon momentum spatial? training_mode?"},
    {"GroupNormalization", 18, "XWW", ON_FLOATS, group_norm, 0, "epsilon num_groups stash_type:"},
    {"InstanceNormalization", 6, "XWW", ON_FLOATS, instance_norm, 0, "epsilon"},
    {"LRN", 1, "X", ON_FLOATS, local_response_norm, 0, "alpha beta bias size"},
    /* It is standard from opset 17, but ONNX Runtime's optimiser writes it into older models too. */
    {"LayerNormalization", 1, "XWw", ON_FLOATS, layer_norm, 0, "axis epsilon stash_type:"},
    {"LpNormalization", 1, "X", ON_FLOATS, lp_norm, 0, "axis p=1|2"},
    {"MeanVarianceNormalization", 9, "X", ON_FLOATS, mean_variance_norm, 0, "axes epsilon"},
    {"RMSNormalization", 23, "XW", AS_GIVEN, rms_norm, 0, "axis epsilon stash_type:"},
    {"SimplifiedLayerNormalization", 1, "XW", AS_GIVEN, rms_norm, 0, "axis epsilon stash_type:"}, /* ONNX Runtime's */
    {0}};
