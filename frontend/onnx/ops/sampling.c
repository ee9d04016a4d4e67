/* Sampling at positions that are only known at run time. Grids list their coordinates from the last axis to the first,
 * with -1 and 1 at the image's ends. */
#include "frontend/onnx/lengths/lengths.h"
#include "frontend/onnx/ops/sizes.h"

enum { MOST_AXES = 3, MOST_TAPS = 4 };

/* Of the grid along one axis of the image. */
static ir_node *coordinates_along(onnx_op *o, const ir_node *image, int axis, kn_dtype type) {
    bool corners = flag_attribute(o, "align_corners", false);
    ir_node *size = real_size(o, image, axis), *gaps = folded_with(o, IR_SUB, size, corners);
    if (corners && is_settled(size) && settled_size(size) == 1) unsupported(o, "align_corners on an axis of size 1");
    if (corners) gaps = provided(gaps, kn_not(folded_with(o, IR_EQ, size, 1)), "align_corners on an axis of size 1");

    ir_node *places = ir_with_lengths_of(ir_iota(o->g, KN_I64, ir_dims_of(image), axis), image);
    return ir_with(IR_SUB, kn_div(kn_affine(ir_cast(places, type), 2, !corners), ir_cast(gaps, type)), 1);
}

static ir_node *affine_grid(onnx_op *o) {
    ir_node *whole = filled_to(o, ir_full(o->g, KN_BOOL, (ir_dims){0}, 0), o->in[1]), *columns[MOST_AXES + 1];
    int axes = whole->rank - 2;
    if (axes != 2 && axes != 3) invalid(o, "the size must have 4 or 5 numbers");
    follows_operands(o, o->in[1], 1);
    expect_fixed(o, o->in[0], axes_from(o->in[0], 1));
    ir_node *theta = o->in[0]->rank ? of_size(o, o->in[0], 0, size_along(whole, 0)) : o->in[0];
    theta = ir_reshape(theta, IR_DIMS(whole->shape[0], axes, axes + 1));

    ir_node *image = ir_full(o->g, KN_BOOL, ir_dims_remove(ir_dims_remove(ir_dims_of(whole), 0), 0), 0);
    for (int d = 0; d < axes; d++) image = ir_with_length(image, d, ir_length_of(whole, 2 + d));
    for (int d = 0; d < axes; d++) columns[axes - 1 - d] = coordinates_along(o, image, d, theta->dtype);
    columns[axes] = ir_with_lengths_of(ir_like(columns[0], 1), image);

    theta = kn_transpose(theta, 1, 2);
    for (int d = 1; d < axes; d++) theta = ir_unsqueeze(theta, 1);
    return kn_matmul(kn_stack(axes + 1, columns, -1), theta);
}

/* The positions that a sample reads along one axis, each [batch, samples], with their weights. */
typedef struct taps {
    int count;
    ir_node *index[MOST_TAPS], *weight[MOST_TAPS], *inside[MOST_TAPS];
} taps;

static ir_node *within(ir_node *at, ir_node *size) {
    return clamped_between(at, ir_like(size, 0), ir_with(IR_SUB, size, 1));
}

static ir_node *brought_inside(onnx_op *o, ir_node *at, ir_node *size) {
    const char *padding = string_attribute(o, "padding_mode", "zeros");
    bool corners = flag_attribute(o, "align_corners", false);
    if (same(padding, "zeros")) return at;
    if (same(padding, "reflection")) {
        double low = corners ? 0 : -0.5;
        ir_node *span = ir_with(IR_MAX, ir_with(IR_SUB, size, corners), 1);
        ir_node *phase = kn_mod(ir_with(IR_SUB, at, low), ir_with(IR_MUL, span, 2));
        at = kn_sub(ir_with(IR_ADD, span, low), kn_abs(kn_sub(phase, span)));
    }
    return within(at, size);
}

static taps taps_of(onnx_op *o, ir_node *coordinate, ir_node *length) {
    const char *mode = string_attribute(o, "mode", "linear");
    taps t = {.count = same(mode, "nearest") ? 1 : strstr(mode, "cubic") ? 4 : 2};
    ir_node *size = ir_cast(length, coordinate->dtype);
    ir_node *at = ir_with(IR_ADD, coordinate, 1);
    at = flag_attribute(o, "align_corners", false) ? kn_mul(at, kn_affine(size, 0.5, -0.5))
                                                   : ir_with(IR_SUB, kn_mul(at, ir_with(IR_MUL, size, 0.5)), 0.5);
    if (t.count < 4) at = brought_inside(o, at, size);
    ir_node *first = t.count == 1 ? kn_round(at) : ir_with(IR_SUB, kn_floor(at), t.count == 4);
    for (int k = 0; k < t.count; k++) {
        ir_node *place = ir_with(IR_ADD, first, k), *distance = 2 * k < t.count ? kn_sub(at, place) : kn_sub(place, at);
        t.weight[k] = t.count == 1   ? ir_like(at, 1)
                      : t.count == 2 ? kn_affine(distance, -1, 1)
                                     : cubic_weights(distance, k == 1 || k == 2, -0.75);
        if (t.count == 4) place = brought_inside(o, place, size);
        t.inside[k] = kn_eq(place, within(place, size));
        t.index[k] = ir_cast(within(place, size), KN_I64);
    }
    return t;
}

static ir_node *grid_sample(onnx_op *o) {
    ir_node *x = o->in[0], *grid = ir_cast(o->in[1], x->dtype), *y = NULL;
    int axes = x->rank - 2, corners = 1;
    expect_rank(o, grid, 3, KN_MAX_RANK);
    expect_fixed(o, grid, 1U << (grid->rank - 1));
    meet_along(o, &x, 0, &grid, 0);
    if (grid->rank != x->rank || kn_dim(grid, -1) != axes || grid->shape[0] != x->shape[0])
        invalid(o, "the grid %s does not fit %s", IR_TYPE(grid), IR_TYPE(x));
    if (axes > MOST_AXES) unsupported(o, "an image of shape %s", IR_TYPE(x));

    ir_lengths lengths = ir_lengths_of(x);
    for (int d = 0; d < axes; d++) lengths.at[2 + d] = ir_length_of(grid, 1 + d);
    ir_dims shape = ir_dims_insert(ir_dims_remove(ir_dims_of(grid), axes + 1), 1, x->shape[1]);
    if (dims_size(shape.rank, shape.at) == 0) return ir_with_lengths(ir_full(o->g, x->dtype, shape, 0), lengths);
    if (x->size == 0) invalid(o, "the image %s has no pixel to sample", IR_TYPE(x));

    taps t[MOST_AXES];
    for (int d = 0; d < axes; d++) {
        t[d] =
            taps_of(o, merge_axes(ir_slice(grid, axes + 1, axes - 1 - d, 1, 1), 1, grid->rank), real_size(o, x, 2 + d));
        corners *= t[d].count;
    }
    for (int corner = 0; corner < corners; corner++) {
        ir_node *index = NULL, *weight = NULL, *inside = NULL;
        for (int d = 0, rest = corner; d < axes; rest /= t[d++].count) {
            int k = rest % t[d].count;
            index = d ? kn_add(kn_mul(index, real_size(o, x, 2 + d)), t[d].index[k]) : t[d].index[k];
            weight = d ? kn_mul(weight, t[d].weight[k]) : t[d].weight[k];
            inside = d ? kn_and(inside, t[d].inside[k]) : t[d].inside[k];
        }
        ir_node *picked = kn_take_along_axis(merge_axes(x, 2, x->rank), kn_unsqueeze(index, 1), 2);
        ir_node *term = apply(IR_SCALE, kn_unsqueeze(weight, 1), picked); /* no NaN from a neighbour of weight 0 */
        y = ir_sum_of(y, choose(kn_unsqueeze(inside, 1), term, ir_like(term, 0)));
    }
    return unflattened(y, shape, lengths);
}

const onnx_rule onnx_sampling_rules[] = {
    {"AffineGrid", 20, "XS", ON_FLOATS, affine_grid, 0, "align_corners?"},
    {"GridSample", 16, "XX", ON_FLOATS, grid_sample, 0,
     "align_corners? mode=nearest|linear|cubic|bilinear|bicubic padding_mode=zeros|border|reflection"},
    {0}};
