/* Resize and Upsample, one axis at a time: each output is a weighted sum of a few inputs, all worked out at import. */
#include "frontend/onnx/lengths/lengths.h"
#include "frontend/onnx/ops/sizes.h"
#include <math.h>

enum { TAP_COST = 4 }; /* in numbers, for will_compute: an index and a weight, and the graph's copy of each */

/* The scale is a fraction, so that positions are exact where sizes were given. */
typedef struct stretch {
    int64_t from, to;
    double numerator, denominator, roi_start, roi_end;
    /* If only a run knows one of the sizes, this is the new one; and unless a scale was given, the fraction is 0 / 0.
     */
    ir_node *size;
} stretch;

static const char *mapping_of(onnx_op *o) {
    return o->opset < 11 ? "asymmetric" : string_attribute(o, "coordinate_transformation_mode", "half_pixel");
}

/* A scale is an f32, and divides as one: 6 / 1.2f is 5 only in f32. */
static double unscaled(const stretch *s, double position) {
    return s->denominator == 1 ? (float)(position / s->numerator) : position * s->denominator / s->numerator;
}

static double source_position(onnx_op *o, const stretch *s, int64_t index) {
    const char *mapping = mapping_of(o);
    double i = (double)index, last = (double)s->from - 1, steps = (double)s->to - 1;
    double centre = unscaled(s, i + 0.5);
    if (same(mapping, "asymmetric")) return unscaled(s, i);
    if (same(mapping, "align_corners")) return s->to > 1 ? i * last / steps : 0;
    if (same(mapping, "tf_half_pixel_for_nn")) return centre;
    if (same(mapping, "tf_crop_and_resize"))
        return s->to > 1 ? s->roi_start * last + i * (s->roi_end - s->roi_start) * last / steps
                         : (s->roi_start + s->roi_end) * last / 2;
    if (same(mapping, "half_pixel_symmetric"))
        centre += ((double)s->from - (double)s->to * s->denominator / s->numerator) / 2;
    return same(mapping, "pytorch_half_pixel") && s->to == 1 ? 0 : centre - 0.5;
}

static int64_t inside(const stretch *s, double position) {
    return (int64_t)fmax(0, fmin(position, (double)s->from - 1));
}

static const char *rounding_of(onnx_op *o, const stretch *s) {
    const char *old_rule = s->numerator < s->denominator ? "ceil" : "floor";
    return o->opset < 11 ? old_rule : string_attribute(o, "nearest_mode", "round_prefer_floor");
}

static double rounded(onnx_op *o, const stretch *s, double position) {
    const char *rule = rounding_of(o, s);
    if (same(rule, "floor") || same(rule, "ceil")) return same(rule, "floor") ? floor(position) : ceil(position);
    return same(rule, "round_prefer_ceil") ? floor(position + 0.5) : ceil(position - 0.5);
}

static int64_t nearest_index(onnx_op *o, const stretch *s, int64_t index) {
    return inside(s, rounded(o, s, source_position(o, s, index)));
}

static bool only_repeats(onnx_op *o, const stretch *s) {
    will_compute(o, TAP_COST * (double)s->to);
    bool repeats_each = s->to % s->from == 0;
    for (int64_t i = 0; i < s->to && repeats_each; i++) repeats_each = nearest_index(o, s, i) == i / (s->to / s->from);
    return repeats_each;
}

static ir_node *nearest(onnx_op *o, ir_node *x, int axis, const stretch *s) {
    if (only_repeats(o, s)) return repeat_each(x, axis, s->to / s->from);
    int64_t *indices = SCRATCH(o, int64_t, s->to);
    for (int64_t i = 0; i < s->to; i++) indices[i] = nearest_index(o, s, i);
    return kn_gather(x, index_list(o, s->to, indices), axis);
}

/* A piece of Keys' kernel: a factor, and a polynomial's coefficients from the highest power down. */
typedef struct cubic_piece {
    double factor, c[4];
} cubic_piece;

static cubic_piece keys_piece(bool near, double a) {
    return near ? (cubic_piece){1, {a + 2, -(a + 3), 0, 1}} : (cubic_piece){a, {1, -5, 8, -4}};
}

static double cubic_weight(double t, double a) {
    cubic_piece p = keys_piece(t < 1, a);
    return t < 2 ? p.factor * (((p.c[0] * t + p.c[1]) * t + p.c[2]) * t + p.c[3]) : 0;
}

ir_node *cubic_weights(ir_node *t, bool near, double a) {
    cubic_piece p = keys_piece(near, a);
    ir_node *quadratic = ir_with(IR_ADD, kn_mul(kn_affine(t, p.c[0], p.c[1]), t), p.c[2]);
    return kn_affine(kn_mul(quadratic, t), p.factor, p.factor * p.c[3]);
}

/* A tap of weight 0 would turn an infinity that it does not reach into NaN. It reads the heaviest tap's element
 * instead, with a share that rounding loses, which costs less than a mask. One output's taps lie `step` apart. */
static void retire_idle_taps(int64_t taps, int64_t step, int64_t *indices, double *weights, kn_dtype type) {
    int64_t heaviest = 0;
    for (int64_t k = 0; k < taps * step; k += step)
        if (weights[k] > weights[heaviest]) heaviest = k;

    for (int64_t k = 0; k < taps * step; k += step) {
        if (weights[k] != 0) continue;
        indices[k] = indices[heaviest];
        weights[k] = weights[heaviest] * (type == KN_F64 ? 0x1p-80 : 0x1p-40);
    }
}

static ir_node *interpolate(onnx_op *o, ir_node *x, int axis, const stretch *s, bool cubic) {
    double narrowing = flag_attribute(o, "antialias", false) ? fmin(1, s->numerator / s->denominator) : 1;
    double reach = ceil((cubic ? 2 : 1) / narrowing), a = float_attribute(o, "cubic_coeff_a", -0.75);
    will_compute(o, TAP_COST * 2 * reach * (double)s->to);
    bool excludes = flag_attribute(o, "exclude_outside", false);
    int64_t taps = 2 * (int64_t)reach, *indices = SCRATCH(o, int64_t, taps * s->to);
    double *weights = SCRATCH(o, double, taps * s->to);
    for (int64_t i = 0; i < s->to; i++) {
        double position = source_position(o, s, i), total = 0;
        for (int64_t k = 0; k < taps; k++) {
            double at = floor(position) - reach + 1 + (double)k, distance = fabs(at - position) * narrowing;
            double weight = cubic ? cubic_weight(distance, a) : fmax(0, 1 - distance);
            indices[k * s->to + i] = inside(s, at);
            total += weights[k * s->to + i] = excludes && (at < 0 || at >= (double)s->from) ? 0 : weight;
        }
        for (int64_t k = 0; k < taps && total != 0; k++) weights[k * s->to + i] /= total;
        retire_idle_taps(taps, s->to, indices + i, weights + i, x->dtype);
    }

    ir_node *picked = kn_gather(x, index_list(o, taps * s->to, indices), axis);
    ir_node *factors = ir_cast(ir_constant(o->g, KN_F64, IR_DIMS(taps * s->to), weights), x->dtype);
    ir_node *terms = split_axis_in(o, apply(IR_MUL, picked, along(factors, axis, x->rank)), axis, taps);
    return ir_squeeze(ir_reduce(IR_ADD, terms, 1U << axis), axis);
}

static ir_node *extrapolate(onnx_op *o, ir_node *y, int axis, const stretch *s) {
    will_compute(o, TAP_COST * (double)s->to);
    bool *outside = SCRATCH(o, bool, s->to);
    for (int64_t i = 0; i < s->to; i++) {
        double position = source_position(o, s, i);
        outside[i] = position < 0 || position > (double)s->from - 1;
    }
    return choose(along(ir_constant(o->g, KN_BOOL, IR_DIMS(s->to), outside), axis, y->rank),
                  ir_like(y, float_attribute(o, "extrapolation_value", 0)), y);
}

/* ---- Axes whose sizes only a run knows: the same, but in the graph ---- */

static ir_node *as_real(ir_node *x) { return ir_cast(x, KN_F64); }

static ir_node *unscaled_in_run(const stretch *s, ir_node *position, ir_node *from) {
    if (s->denominator == 1) return as_real(ir_cast(ir_with(IR_DIV, position, s->numerator), KN_F32));
    return kn_div(kn_mul(position, from), as_real(s->size));
}

static ir_node *source_positions(onnx_op *o, const stretch *s, ir_node *from) {
    const char *mapping = mapping_of(o);
    ir_node *i = as_real(counting_to(o, bounded_size(o, s->size, NO_BOUND))), *to = as_real(s->size);
    ir_node *centre = unscaled_in_run(s, ir_with(IR_ADD, i, 0.5), from);
    if (same(mapping, "asymmetric")) return unscaled_in_run(s, i, from);
    if (same(mapping, "align_corners"))
        return kn_div(kn_mul(i, ir_with(IR_SUB, from, 1)), ir_with(IR_MAX, ir_with(IR_SUB, to, 1), 1));
    if (same(mapping, "tf_half_pixel_for_nn")) return centre;
    if (same(mapping, "half_pixel_symmetric") && s->denominator == 1)
        centre = kn_add(centre, ir_with(IR_MUL, kn_sub(from, ir_with(IR_DIV, to, s->numerator)), 0.5));

    centre = ir_with(IR_SUB, centre, 0.5);
    return same(mapping, "pytorch_half_pixel") ? choose(ir_with(IR_EQ, to, 1), ir_like(to, 0), centre) : centre;
}

static ir_node *elements_at(ir_node *x, int axis, ir_node *positions) {
    ir_node *last = ir_length_plus(ir_size_of(x, axis), -1);
    ir_node *places = ir_cast(apply(IR_MIN, ir_with(IR_MAX, ir_cast(positions, KN_I64), 0), last), KN_I32);
    return ir_gather(x, ir_broadcast(along(places, axis, x->rank), ir_dims_with(ir_dims_of(x), axis, places->size)),
                     axis);
}

static ir_node *cubic_at(onnx_op *o, ir_node *x, int axis, ir_node *positions) {
    enum { TAPS = 4 };
    ir_node *places[TAPS], *weights[TAPS], *total = NULL, *y = NULL, *size = as_real(ir_size_of(x, axis));
    for (int k = 0; k < TAPS; k++) {
        places[k] = ir_with(IR_ADD, kn_floor(positions), k - 1);
        weights[k] = cubic_weights(kn_abs(kn_sub(positions, places[k])), k == 1 || k == 2,
                                   float_attribute(o, "cubic_coeff_a", -0.75));
        if (flag_attribute(o, "exclude_outside", false))
            weights[k] = kn_mul(weights[k], kn_and(kn_ge(places[k], ir_like(size, 0)), kn_lt(places[k], size)));
        total = ir_sum_of(total, weights[k]);
    }

    for (int k = 0; k < TAPS; k++) { /* no NaN from a tap of weight 0 */
        ir_node *share = along(ir_cast(kn_div(weights[k], total), x->dtype), axis, x->rank);
        y = ir_sum_of(y, apply(IR_SCALE, share, elements_at(x, axis, places[k])));
    }
    return y;
}

/* Whether what holds at the bound holds at any length: the scale is whole, and positions do not depend on the size. */
static bool is_like_its_bound(onnx_op *o, const stretch *s) {
    enum { EXACT_IN_F32 = 1 << 24 };
    return s->denominator == 1 && s->numerator == floor(s->numerator) && s->from > 1 && s->to < EXACT_IN_F32 &&
           !same(mapping_of(o), "align_corners");
}

static ir_node *resized_in_run(onnx_op *o, ir_node *x, int axis, const stretch *s) {
    const char *mode = string_attribute(o, "mode", "nearest"), *rule = rounding_of(o, s);
    bool crops = same(mapping_of(o), "tf_crop_and_resize");
    if (!crops && ir_same_length(s->size, ir_size_of(x, axis)) && (s->denominator != 1 || s->numerator == 1)) return x;
    if (crops || flag_attribute(o, "antialias", false))
        unsupported(o, "antialiased or cropped resizing of a run-time length");

    if (same(mode, "nearest") && is_like_its_bound(o, s) && only_repeats(o, s))
        return repeat_each(x, axis, s->to / s->from);

    ir_node *positions = source_positions(o, s, as_real(ir_size_of(x, axis))), *below = kn_floor(positions);
    if (same(mode, "nearest")) {
        if (same(rule, "floor") || same(rule, "ceil"))
            return elements_at(x, axis, same(rule, "floor") ? below : kn_ceil(positions));
        return elements_at(x, axis,
                           same(rule, "round_prefer_ceil") ? kn_floor(ir_with(IR_ADD, positions, 0.5))
                                                           : kn_ceil(ir_with(IR_SUB, positions, 0.5)));
    }

    if (same(mode, "cubic")) return cubic_at(o, x, axis, positions);

    ir_node *share = kn_sub(positions, below), *near = elements_at(x, axis, below);
    ir_node *weight = along(ir_cast(share, x->dtype), axis, x->rank), *far = elements_at(x, axis, kn_ceil(positions));
    ir_node *mixed = kn_add(kn_mul(near, kn_affine(weight, -1, 1)), kn_mul(far, weight));
    return choose(ir_with(IR_EQ, weight, 0), near, mixed);
}

/* ---- The op ---- */

static ir_node *given(ir_node *x) { return x && x->size ? x : NULL; }

static ir_node *scaled_size(onnx_op *o, ir_node *size, double scale) {
    ir_node *product = folded(o, IR_MUL, ir_cast(size, KN_F32), ir_full(o->g, KN_F32, IR_NO_DIMS, scale));
    return simplified(o, ir_cast(product, KN_I64));
}

static void stretch_by_scales(onnx_op *o, ir_node *input, int count, stretch *list) {
    const onnx_attribute *old = input ? NULL : attribute(o, "scales", ATTRIBUTE_FLOATS);
    if ((input ? input->size : old ? old->floats.count : -1) != count) invalid(o, "it needs %d scales or sizes", count);
    const double *scales = input ? reals_of(o, input) : old->floats.items;
    for (int i = 0; i < count; i++) {
        if (!(scales[i] > 0)) invalid(o, "a scale of %g is not positive", scales[i]);
        list[i].numerator = scales[i];
        list[i].denominator = 1;
        float length = fminf((float)scales[i] * (float)list[i].from, 0x1p40F); /* 0.7f of 10 is 7 only in f32 */
        list[i].to = (int64_t)length;
        if (list[i].size) list[i].size = scaled_size(o, list[i].size, scales[i]);

        /* ONNX's reference code maps the corners to the ends of the fractional length; PyTorch and ONNX Runtime map
         * them to the first and last elements. Exporters of the latter kind write their scales into the model. */
        bool cropped = same(mapping_of(o), "tf_crop_and_resize"), fractional = length != floorf(length);
        if (fractional && cropped) unsupported(o, "tf_crop_and_resize with a scale that gives a fractional size");
        if (fractional && same(mapping_of(o), "align_corners") && !constant_data(o, input))
            unsupported(o, "align_corners with a scale that is an input and gives a fractional size");
        if (cropped && list[i].roi_end - list[i].roi_start != 1) unsupported(o, "a roi with scales");
    }
}

static void stretch_to_sizes(onnx_op *o, ir_node *input, int count, stretch *list) {
    const char *policy = string_attribute(o, "keep_aspect_ratio_policy", "stretch");
    size_list sizes = sizes_of(o, input);
    if (sizes.count != count) invalid(o, "it needs %d scales or sizes", count);
    int ruling = 0;
    for (int i = 0; i < count; i++) {
        if (list[i].size || !is_settled(sizes.at[i])) {
            if (!same(policy, "stretch")) unsupported(o, "keep_aspect_ratio_policy with a run-time length");
            list[i].size = sizes.at[i];
            continue;
        }
        list[i].numerator = (double)(list[i].to = modest(o, settled_size(sizes.at[i])));
        list[i].denominator = (double)list[i].from;
        if (list[i].to == list[i].from) follows_operands(o, input, UINT64_C(1) << i);
        bool larger = list[i].numerator * list[ruling].denominator > list[ruling].numerator * list[i].denominator;
        if (larger == same(policy, "not_smaller")) ruling = i;
    }
    for (int i = 0; i < count && !same(policy, "stretch"); i++) {
        list[i].numerator = list[ruling].numerator;
        list[i].denominator = list[ruling].denominator;
        list[i].to =
            (int64_t)fmax(0, fmin((double)list[i].from * list[i].numerator / list[i].denominator + 0.5, 0x1p40));
    }
}

static int read_stretches(onnx_op *o, int *axes, stretch *list) {
    ir_node *x = o->in[0], *sizes = given(o->in[3]), *scales = given(o->in[o->opset < 11 ? 1 : 2]);
    ir_node *roi = same(mapping_of(o), "tf_crop_and_resize") ? given(o->in[1]) : NULL;
    integers listed = ints_attribute(o, "axes");
    int count = listed.count > 0 ? __builtin_popcount(axes_in(o, listed, x->rank)) : x->rank;
    if (roi && roi->size != 2 * (int64_t)count) invalid(o, "the roi %s does not fit %d axes", IR_TYPE(roi), count);
    if (sizes && scales) invalid(o, "it has both scales and sizes");
    const double *ends = roi ? reals_of(o, roi) : NULL;
    for (int i = 0; i < count; i++) {
        axes[i] = listed.count > 0 ? axis_in(o, listed.at[i], x->rank) : i;
        list[i] = (stretch){
            .from = x->shape[axes[i]], .roi_start = ends ? ends[i] : 0, .roi_end = ends ? ends[count + i] : 1};
        if (ir_length_of(x, axes[i])) list[i].size = real_size(o, x, axes[i]);
    }
    if (sizes)
        stretch_to_sizes(o, sizes, count, list);
    else
        stretch_by_scales(o, scales, count, list);
    return count;
}

/* Along the innermost axis each element is fetched by itself, and along the others whole rows are. So that axis has its
 * turn when the tensor is smallest: after the others that shrink, and before those that grow. */
static int turn_of(const stretch *s, bool is_innermost) { return is_innermost ? 1 : s->to < s->from ? 0 : 2; }

static ir_node *resized_along(onnx_op *o, ir_node *x, int axis, const stretch *s) {
    const char *mode = string_attribute(o, "mode", "nearest");
    if (s->size) return resized_in_run(o, x, axis, s);
    if (s->to < 0 || (s->from == 0 && s->to > 0)) invalid(o, "%s cannot be resized to %" PRId64, IR_TYPE(x), s->to);
    bool unmoved = s->numerator == s->denominator || same(mapping_of(o), "align_corners");
    if (s->to == s->from && unmoved && s->roi_start == 0 && s->roi_end == 1) return x;
    if (s->to == 0) return ir_slice(x, axis, 0, 0, 1);
    return same(mode, "nearest") ? nearest(o, x, axis, s) : interpolate(o, x, axis, s, same(mode, "cubic"));
}

static ir_node *resize(onnx_op *o) {
    const char *mode = string_attribute(o, "mode", "nearest");
    int axes[KN_MAX_RANK];
    stretch list[KN_MAX_RANK];
    int count = read_stretches(o, axes, list);
    ir_node *x = o->in[0];
    if (!same(mode, "nearest") && !dtype_is_float(x->dtype)) unsupported(o, "interpolation of integers");
    for (int turn = 0; turn < 3; turn++)
        for (int i = count - 1; i >= 0; i--)
            if (turn_of(&list[i], axes[i] == x->rank - 1) == turn) x = resized_along(o, x, axes[i], &list[i]);
    for (int i = 0; i < count && same(mapping_of(o), "tf_crop_and_resize"); i++)
        x = extrapolate(o, x, axes[i], &list[i]);
    return x;
}

static ir_node *upsample(onnx_op *o) {
    if (o->opset > 10) invalid(o, "it was replaced by Resize");
    return resize(o);
}

const onnx_rule onnx_resize_rules[] = {
    {"Resize", 10, "Xsss", ON_NUMBERS, resize, 0,
     "mode=nearest|linear|cubic >=11 antialias? axes cubic_coeff_a exclude_outside? extrapolation_value "
     "keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
     "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil "
     "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|"
     "tf_half_pixel_for_nn|tf_crop_and_resize"},
    {"Upsample", 7, "Xs", ON_NUMBERS, upsample, 0, "mode=nearest|linear <9 scales"},
    {0}};
