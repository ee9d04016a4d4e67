/* Resize and Upsample, one axis at a time: each output is a weighted sum of a few inputs, all worked out at import. */
#include "frontend/onnx/lengths/lengths.h"
#include "frontend/onnx/ops/sizes.h"
#include <math.h>

enum { TAP_COST = 4 }; /* in numbers, for will_compute: an index and a weight, and the graph's copy of each */

/* The scale is a fraction, so that positions are exact where sizes were given. */
typedef struct stretch {
    int64_t from, to;
    double numerator, denominator, roi_start, roi_end;
    /* The same as i64 scalars. `to` is NULL unless a run decides one of the sizes. Then this fraction takes the place
     * of the one above, unless a scale was given. */
    struct {
        ir_node *from, *to, *numerator, *denominator;
    } run;
} stretch;

static const char *mapping_of(onnx_op *o) {
    return o->opset < 11 ? "asymmetric" : string_attribute(o, "coordinate_transformation_mode", "half_pixel");
}

static bool crops(onnx_op *o) { return same(mapping_of(o), "tf_crop_and_resize"); }
static bool has_whole_roi(const stretch *s) { return s->roi_start == 0 && s->roi_end == 1; }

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
    if (crops(o))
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

static ir_node *unscaled_in_run(const stretch *s, ir_node *position) {
    if (!s->run.numerator) return as_real(ir_cast(ir_with(IR_DIV, position, s->numerator), KN_F32));
    return kn_div(kn_mul(position, as_real(s->run.denominator)), as_real(s->run.numerator));
}

static ir_node *source_positions(onnx_op *o, const stretch *s) {
    const char *mapping = mapping_of(o);
    ir_node *i = as_real(counting_to(o, bounded_size(o, s->run.to, NO_BOUND)));
    ir_node *from = as_real(s->run.from), *to = as_real(s->run.to), *is_single = ir_with(IR_EQ, to, 1);
    ir_node *last = ir_with(IR_SUB, from, 1), *steps = ir_with(IR_MAX, ir_with(IR_SUB, to, 1), 1);
    if (same(mapping, "asymmetric")) return unscaled_in_run(s, i);
    if (same(mapping, "align_corners")) return kn_div(kn_mul(i, last), steps);
    if (crops(o)) {
        ir_node *way = ir_with(IR_MUL, choose(is_single, ir_like(to, 0.5), i), s->roi_end - s->roi_start);
        return kn_add(ir_with(IR_MUL, last, s->roi_start), kn_div(kn_mul(way, last), steps));
    }

    ir_node *centre = unscaled_in_run(s, ir_with(IR_ADD, i, 0.5));
    if (same(mapping, "tf_half_pixel_for_nn")) return centre;
    if (same(mapping, "half_pixel_symmetric")) {
        ir_node *covered = s->run.numerator ? unscaled_in_run(s, to) : ir_with(IR_DIV, to, s->numerator);
        centre = kn_add(centre, ir_with(IR_MUL, kn_sub(from, covered), 0.5));
    }

    centre = ir_with(IR_SUB, centre, 0.5);
    return same(mapping, "pytorch_half_pixel") ? choose(is_single, ir_like(to, 0), centre) : centre;
}

static ir_node *lies_inside(const stretch *s, ir_node *positions) {
    return kn_and(kn_ge(positions, ir_like(positions, 0)), kn_le(positions, ir_with(IR_SUB, as_real(s->run.from), 1)));
}

/* So that the last axis of the positions broadcasts along `axis`. */
static ir_node *aligned(ir_node *positions, int axis, int rank) {
    for (int d = axis + 1; d < rank; d++) positions = ir_unsqueeze(positions, positions->rank);
    return positions;
}

static ir_node *elements_at(ir_node *x, int axis, ir_node *positions) {
    ir_node *last = ir_length_plus(ir_size_of(x, axis), -1);
    ir_node *places = ir_cast(apply(IR_MIN, ir_with(IR_MAX, ir_cast(positions, KN_I64), 0), last), KN_I32);
    ir_dims shape = ir_dims_with(ir_dims_of(x), axis, kn_dim(places, -1));
    return ir_gather(x, ir_broadcast(aligned(places, axis, x->rank), shape), axis);
}

/* Antialiasing stretches the kernel by the inverse of a scale below 1. */
static ir_node *widening_of(onnx_op *o, const stretch *s) {
    if (!flag_attribute(o, "antialias", false)) return ir_full(o->g, KN_F64, IR_NO_DIMS, 1);
    if (!s->run.numerator) return ir_full(o->g, KN_F64, IR_NO_DIMS, fmax(1, 1 / s->numerator));

    ir_node *divisor = as_real(folded_with(o, IR_MAX, s->run.numerator, 1));
    return ir_with(IR_MAX, ir_binary(IR_DIV, as_real(s->run.denominator), divisor), 1);
}

static ir_node *kernel_at(onnx_op *o, ir_node *distances, bool cubic) {
    if (!cubic) return ir_with(IR_MAX, kn_affine(distances, -1, 1), 0);
    double a = float_attribute(o, "cubic_coeff_a", -0.75);
    return ir_select(ir_with(IR_LT, distances, 1), cubic_weights(distances, true, a),
                     cubic_weights(ir_with(IR_MIN, distances, 2), false, a));
}

/* Places and weights are [taps, results]. A weight of 0 makes no NaN. A few taps are faster one by one. */
static ir_node *sum_of_taps(onnx_op *o, ir_node *x, int axis, ir_node *places, ir_node *weights) {
    enum { FEW = 4 };
    int64_t taps = places->shape[0];
    if (taps > FEW || ir_length_of(places, 0)) {
        ir_node *all = elements_at(x, axis, ir_reshape(ir_with_length(places, 1, NULL), IR_DIMS(places->size)));
        all = ir_with_length(split_axis_in(o, all, axis, taps), axis + 1, ir_length_of(places, 1));
        ir_node *terms = apply(IR_SCALE, aligned(weights, axis, x->rank), all);
        return ir_squeeze(ir_reduce(IR_ADD, terms, 1U << axis), axis);
    }

    ir_node *y = NULL;
    for (int k = 0; k < taps; k++) {
        ir_node *share = along(ir_slice(weights, 0, k, 1, 1), axis, x->rank);
        y = ir_sum_of(y, apply(IR_SCALE, share, elements_at(x, axis, ir_squeeze(ir_slice(places, 0, k, 1, 1), 0))));
    }
    return y;
}

/* The number of taps is a length too, if the scale depends on one. */
static ir_node *filtered_at(onnx_op *o, ir_node *x, int axis, const stretch *s, ir_node *positions, bool cubic) {
    ir_node *widening = widening_of(o, s);
    ir_node *reach = ir_unary(IR_CEIL, ir_with(IR_MUL, widening, cubic ? 2 : 1));
    onnx_size taps = bounded_size(o, ir_cast(ir_with(IR_MUL, reach, 2), KN_I64), NO_BOUND);
    ir_node *offsets = kn_sub(as_real(counting_to(o, taps)), ir_with(IR_SUB, reach, 1));
    ir_node *places = kn_add(kn_floor(positions), ir_unsqueeze(offsets, 1));

    ir_node *weights = kernel_at(o, kn_div(kn_abs(kn_sub(places, positions)), widening), cubic);
    if (flag_attribute(o, "exclude_outside", false)) weights = kn_mul(weights, lies_inside(s, places));
    ir_node *totals = ir_reduce(IR_ADD, weights, 1U);
    weights = kn_div(weights, ir_select(ir_with(IR_EQ, totals, 0), ir_like(totals, 1), totals));

    return sum_of_taps(o, x, axis, places, ir_cast(weights, x->dtype));
}

/* Whether what holds at the bound holds at any length: the scale is whole, and positions do not depend on the size. */
static bool is_like_its_bound(onnx_op *o, const stretch *s) {
    enum { EXACT_IN_F32 = 1 << 24 };
    return s->denominator == 1 && s->numerator == floor(s->numerator) && s->from > 1 && s->to < EXACT_IN_F32 &&
           !same(mapping_of(o), "align_corners") && !crops(o);
}

static ir_node *resized_in_run(onnx_op *o, ir_node *x, int axis, const stretch *s) {
    const char *mode = string_attribute(o, "mode", "nearest"), *rule = rounding_of(o, s);
    bool keeps_scale = s->run.numerator ? ir_same_length(s->run.numerator, s->run.denominator) : s->numerator == 1;
    if (keeps_scale && ir_same_length(s->run.to, s->run.from) && has_whole_roi(s)) return x;

    if (s->run.numerator) {
        ir_node *has_source =
            folded(o, IR_OR, folded_with(o, IR_NE, s->run.from, 0), folded_with(o, IR_EQ, s->run.to, 0));
        x = provided(x, has_source, "an empty axis cannot be resized to another size");
    }

    if (same(mode, "nearest") && is_like_its_bound(o, s) && only_repeats(o, s))
        return repeat_each(x, axis, s->to / s->from);

    ir_node *positions = source_positions(o, s), *below = kn_floor(positions);
    if (same(mode, "nearest")) {
        if (same(rule, "floor") || same(rule, "ceil"))
            return elements_at(x, axis, same(rule, "floor") ? below : kn_ceil(positions));
        return elements_at(x, axis,
                           same(rule, "round_prefer_ceil") ? kn_floor(ir_with(IR_ADD, positions, 0.5))
                                                           : kn_ceil(ir_with(IR_SUB, positions, 0.5)));
    }

    if (same(mode, "cubic") || flag_attribute(o, "antialias", false))
        return filtered_at(o, x, axis, s, positions, same(mode, "cubic"));

    ir_node *share = kn_sub(positions, below), *near = elements_at(x, axis, below);
    ir_node *weight = along(ir_cast(share, x->dtype), axis, x->rank), *far = elements_at(x, axis, kn_ceil(positions));
    ir_node *mixed = kn_add(kn_mul(near, kn_affine(weight, -1, 1)), kn_mul(far, weight));
    return choose(ir_with(IR_EQ, weight, 0), near, mixed);
}

static ir_node *extrapolated_in_run(onnx_op *o, ir_node *y, int axis, const stretch *s) {
    if (has_whole_roi(s)) return y;
    return choose(along(lies_inside(s, source_positions(o, s)), axis, y->rank), y,
                  ir_like(y, float_attribute(o, "extrapolation_value", 0)));
}

/* ---- The op ---- */

static ir_node *given(ir_node *x) { return x && x->size ? x : NULL; }

/* ONNX's reference code maps the corners to the ends of a fractional length; PyTorch and ONNX Runtime map them to the
 * first and last elements. Exporters of the latter kind write their scales into the model. NULL if all agree. */
static const char *doubt_about_fractions(onnx_op *o, ir_node *scales) {
    if (crops(o)) return "tf_crop_and_resize with a scale that gives a fractional size";
    if (same(mapping_of(o), "align_corners") && !constant_data(o, scales))
        return "align_corners with a scale that is an input and gives a fractional size";
    return NULL;
}

static ir_node *scaled_size(onnx_op *o, ir_node *size, double scale, const char *doubt) {
    ir_node *product = folded(o, IR_MUL, ir_cast(size, KN_F32), ir_full(o->g, KN_F32, IR_NO_DIMS, scale));
    ir_node *whole = simplified(o, ir_cast(product, KN_I64));
    if (!doubt || scale == floor(scale)) return whole;
    return ir_check(whole, ir_binary(IR_EQ, product, ir_unary(IR_FLOOR, product)), doubt);
}

static void stretch_by_scales(onnx_op *o, ir_node *input, int count, stretch *list) {
    const onnx_attribute *old = input ? NULL : attribute(o, "scales", ATTRIBUTE_FLOATS);
    if ((input ? input->size : old ? old->floats.count : -1) != count) invalid(o, "it needs %d scales or sizes", count);
    const double *scales = input ? reals_of(o, input) : old->floats.items;
    const char *doubt = doubt_about_fractions(o, input);
    for (int i = 0; i < count; i++) {
        if (!(scales[i] > 0)) invalid(o, "a scale of %g is not positive", scales[i]);
        list[i].numerator = scales[i];
        list[i].denominator = 1;
        float length = fminf((float)scales[i] * (float)list[i].from, 0x1p40F); /* 0.7f of 10 is 7 only in f32 */
        list[i].to = (int64_t)length;

        if (!is_settled(list[i].run.from))
            list[i].run.to = scaled_size(o, list[i].run.from, scales[i], doubt);
        else if (doubt && length != floorf(length))
            unsupported(o, "%s", doubt);
        if (crops(o) && list[i].roi_end - list[i].roi_start != 1) unsupported(o, "a roi with scales");
    }
}

/* The size of one axis under the scale that another asks for, with halves rounded up. */
static ir_node *size_in_proportion(onnx_op *o, const stretch *s, const stretch *other) {
    if (s == other) return s->run.numerator;
    ir_node *divisor = folded_with(o, IR_MAX, other->run.from, 1);
    ir_node *twice = folded_with(o, IR_MUL, folded(o, IR_MUL, s->run.from, other->run.numerator), 2);
    ir_node *rounding = ir_with(IR_ADD, ir_binary(IR_DIV, twice, divisor), 1);
    return ir_with(IR_DIV, rounding, 2);
}

/* All axes get the least of their scales (IR_MIN) or the greatest. Each size is picked among those that the scales
 * give, since that shows its bound. */
static void share_scale_in_run(onnx_op *o, ir_op pick, int count, stretch *list) {
    ir_node *numerator = list[0].run.numerator, *denominator = list[0].run.from;
    for (stretch *s = list; s < list + count; s++) {
        for (const stretch *other = list; other < list + count; other++)
            s->run.to = folded(o, pick, s->run.to, size_in_proportion(o, s, other));

        ir_node *own = folded(o, IR_MUL, s->run.numerator, denominator);
        ir_node *best = folded(o, IR_MUL, numerator, s->run.from);
        ir_node *rules = pick == IR_MIN ? folded(o, IR_LT, own, best) : folded(o, IR_LT, best, own);
        numerator = simplified(o, ir_select(rules, s->run.numerator, numerator));
        denominator = simplified(o, ir_select(rules, s->run.from, denominator));
    }

    for (stretch *s = list; s < list + count; s++) {
        s->run.numerator = numerator;
        s->run.denominator = denominator;
    }
}

static void share_scale(bool greatest, int count, stretch *list) {
    int ruling = 0;
    for (int i = 0; i < count; i++) {
        bool larger = list[i].numerator * list[ruling].denominator > list[ruling].numerator * list[i].denominator;
        if (larger == greatest) ruling = i;
    }

    for (int i = 0; i < count; i++) {
        list[i].numerator = list[ruling].numerator;
        list[i].denominator = list[ruling].denominator;
        list[i].to =
            (int64_t)fmax(0, fmin((double)list[i].from * list[i].numerator / list[i].denominator + 0.5, 0x1p40));
    }
}

static void stretch_to_sizes(onnx_op *o, ir_node *input, int count, stretch *list) {
    const char *policy = string_attribute(o, "keep_aspect_ratio_policy", "stretch");
    size_list sizes = sizes_of(o, input);
    if (sizes.count != count) invalid(o, "it needs %d scales or sizes", count);

    unsigned in_run = 0;
    for (int i = 0; i < count; i++) {
        if (is_settled(sizes.at[i])) modest(o, settled_size(sizes.at[i]));
        if (!is_settled(list[i].run.from) || !is_settled(sizes.at[i]))
            in_run |= same(policy, "stretch") ? 1U << i : ~0U;
    }

    for (int i = 0; i < count; i++) {
        if (in_run >> i & 1) {
            list[i].run.to = list[i].run.numerator = sizes.at[i];
            list[i].run.denominator = list[i].run.from;
            continue;
        }
        list[i].numerator = (double)(list[i].to = settled_size(sizes.at[i]));
        list[i].denominator = (double)list[i].from;
        if (list[i].to == list[i].from) follows_operands(o, input, UINT64_C(1) << i);
    }

    if (same(policy, "stretch")) return;
    if (in_run)
        share_scale_in_run(o, same(policy, "not_smaller") ? IR_MAX : IR_MIN, count, list);
    else
        share_scale(same(policy, "not_smaller"), count, list);
}

static int read_stretches(onnx_op *o, int *axes, stretch *list) {
    ir_node *x = o->in[0], *sizes = given(o->in[3]), *scales = given(o->in[o->opset < 11 ? 1 : 2]);
    ir_node *roi = crops(o) ? given(o->in[1]) : NULL;
    integers listed = ints_attribute(o, "axes");
    int count = listed.count > 0 ? __builtin_popcount(axes_in(o, listed, x->rank)) : x->rank;
    if (roi && roi->size != 2 * (int64_t)count) invalid(o, "the roi %s does not fit %d axes", IR_TYPE(roi), count);
    if (sizes && scales) invalid(o, "it has both scales and sizes");
    const double *ends = roi ? reals_of(o, roi) : NULL;
    for (int i = 0; i < count; i++) {
        axes[i] = listed.count > 0 ? axis_in(o, listed.at[i], x->rank) : i;
        list[i] = (stretch){
            .from = x->shape[axes[i]], .roi_start = ends ? ends[i] : 0, .roi_end = ends ? ends[count + i] : 1};
        list[i].run.from = real_size(o, x, axes[i]);
    }
    if (sizes)
        stretch_to_sizes(o, sizes, count, list);
    else
        stretch_by_scales(o, scales, count, list);
    return count;
}

/* Along the innermost axis each element is fetched by itself, and along the others whole rows are. So that axis has its
 * turn when the tensor is smallest: after the others that shrink, and before those that grow. */
static int turn_of(onnx_op *o, const stretch *s, bool is_innermost) {
    int64_t to = s->run.to ? bounded_size(o, s->run.to, NO_BOUND).bound : s->to;
    bool only_source_varies = s->run.to && is_settled(s->run.to); /* then it is likely to be well below its bound */
    return is_innermost ? 1 : to < (only_source_varies ? s->from / 2 : s->from) ? 0 : 2;
}

static ir_node *resized_along(onnx_op *o, ir_node *x, int axis, const stretch *s) {
    const char *mode = string_attribute(o, "mode", "nearest");
    if (s->run.to) return resized_in_run(o, x, axis, s);
    if (s->to < 0 || (s->from == 0 && s->to > 0)) invalid(o, "%s cannot be resized to %" PRId64, IR_TYPE(x), s->to);
    bool unmoved = s->numerator == s->denominator || same(mapping_of(o), "align_corners");
    if (s->to == s->from && unmoved && has_whole_roi(s)) return x;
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
            if (turn_of(o, &list[i], axes[i] == x->rank - 1) == turn) x = resized_along(o, x, axes[i], &list[i]);
    for (int i = 0; i < count && crops(o); i++)
        x = (list[i].run.to ? extrapolated_in_run : extrapolate)(o, x, axes[i], &list[i]);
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
