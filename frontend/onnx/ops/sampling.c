/* Sampling at positions that are only known at run time. Grids list their coordinates from the last axis to the first,
 * with -1 and 1 at the image's ends. */
#include "frontend/onnx/ops/sizes.h"

enum { MOST_AXES = 3, MOST_TAPS = 4 };

static ir_node *affine_grid(onnx_op *o) {
    ir_dims shape = dims_of_list(o, integers_of(o, o->in[1]));
    int axes = shape.rank - 2;
    if (axes != 2 && axes != 3) invalid(o, "the size must have 4 or 5 numbers");
    follows_operands(o, o->in[1], 1);
    ir_node *theta = ir_reshape(o->in[0], IR_DIMS(shape.at[0], axes, axes + 1)), *columns[MOST_AXES + 1];
    ir_dims image = ir_dims_remove(ir_dims_remove(shape, 0), 0);
    bool corners = flag_attribute(o, "align_corners", false);
    for (int d = 0; d < axes; d++) {
        double size = (double)image.at[d], step = 2 / (size - corners);
        if (corners && size == 1) unsupported(o, "align_corners on an axis of size 1");
        columns[axes - 1 - d] =
            kn_affine(ir_cast(ir_iota(o->g, KN_I64, image, d), theta->dtype), step, corners ? -1 : step / 2 - 1);
    }
    columns[axes] = ir_like(columns[0], 1);
    ir_node *grid = kn_matmul(merge_axes(kn_stack(axes + 1, columns, -1), 0, axes), kn_transpose(theta, 1, 2));
    return ir_reshape(grid, ir_dims_insert(ir_dims_remove(shape, 1), 1 + axes, axes));
}

/* The positions that a sample reads along one axis, each [batch, samples], with their weights. */
typedef struct taps {
    int count;
    ir_node *index[MOST_TAPS], *weight[MOST_TAPS], *inside[MOST_TAPS];
} taps;

static ir_node *brought_inside(onnx_op *o, ir_node *at, double size) {
    const char *padding = string_attribute(o, "padding_mode", "zeros");
    bool corners = flag_attribute(o, "align_corners", false);
    double low = corners ? 0 : -0.5, span = size - corners;
    if (same(padding, "zeros")) return at;
    if (same(padding, "reflection") && span > 0) {
        ir_node *phase = kn_mod(ir_with(IR_SUB, at, low), ir_like(at, 2 * span));
        at = kn_affine(kn_abs(ir_with(IR_SUB, phase, span)), -1, span + low);
    }
    return kn_clamp(at, 0, size - 1);
}

static ir_node *cubic_weight(ir_node *t, bool near) {
    const double a = -0.75;
    if (near) return kn_affine(kn_mul(kn_affine(t, a + 2, -(a + 3)), kn_square(t)), 1, 1);
    return kn_affine(kn_mul(kn_affine(kn_mul(kn_affine(t, 1, -5), t), 1, 8), t), a, -4 * a);
}

static taps taps_of(onnx_op *o, ir_node *coordinate, int64_t length) {
    const char *mode = string_attribute(o, "mode", "linear");
    taps t = {.count = same(mode, "nearest") ? 1 : strstr(mode, "cubic") ? 4 : 2};
    double size = (double)length;
    ir_node *at = ir_with(IR_ADD, coordinate, 1);
    at =
        flag_attribute(o, "align_corners", false) ? ir_with(IR_MUL, at, (size - 1) / 2) : kn_affine(at, size / 2, -0.5);
    if (t.count < 4) at = brought_inside(o, at, size);
    ir_node *first = t.count == 1 ? kn_round(at) : ir_with(IR_SUB, kn_floor(at), t.count == 4);
    for (int k = 0; k < t.count; k++) {
        ir_node *place = ir_with(IR_ADD, first, k), *distance = 2 * k < t.count ? kn_sub(at, place) : kn_sub(place, at);
        t.weight[k] = t.count == 1   ? ir_like(at, 1)
                      : t.count == 2 ? kn_affine(distance, -1, 1)
                                     : cubic_weight(distance, k == 1 || k == 2);
        if (t.count == 4) place = brought_inside(o, place, size);
        t.inside[k] = kn_eq(place, kn_clamp(place, 0, size - 1));
        t.index[k] = ir_cast(kn_clamp(place, 0, size - 1), KN_I64);
    }
    return t;
}

static ir_node *grid_sample(onnx_op *o) {
    ir_node *x = o->in[0], *grid = ir_cast(o->in[1], x->dtype), *y = NULL;
    int axes = x->rank - 2, corners = 1;
    expect_rank(o, grid, 3, KN_MAX_RANK);
    if (grid->rank != x->rank || kn_dim(grid, -1) != axes || grid->shape[0] != x->shape[0])
        invalid(o, "the grid %s does not fit %s", IR_TYPE(grid), IR_TYPE(x));
    if (axes > MOST_AXES || x->size == 0) unsupported(o, "an image of shape %s", IR_TYPE(x));
    taps t[MOST_AXES];
    for (int d = 0; d < axes; d++) {
        t[d] = taps_of(o, merge_axes(ir_slice(grid, axes + 1, axes - 1 - d, 1, 1), 1, grid->rank), x->shape[2 + d]);
        corners *= t[d].count;
    }
    for (int corner = 0; corner < corners; corner++) {
        ir_node *index = NULL, *weight = NULL, *inside = NULL;
        for (int d = 0, rest = corner; d < axes; rest /= t[d++].count) {
            int k = rest % t[d].count;
            index = d ? kn_add(ir_with(IR_MUL, index, (double)x->shape[2 + d]), t[d].index[k]) : t[d].index[k];
            weight = d ? kn_mul(weight, t[d].weight[k]) : t[d].weight[k];
            inside = d ? kn_and(inside, t[d].inside[k]) : t[d].inside[k];
        }
        ir_node *picked = kn_take_along_axis(merge_axes(x, 2, x->rank), kn_unsqueeze(index, 1), 2);
        ir_node *term = apply(IR_SCALE, kn_unsqueeze(weight, 1), picked); /* no NaN from a neighbour of weight 0 */
        y = ir_sum_of(y, choose(kn_unsqueeze(inside, 1), term, ir_like(term, 0)));
    }
    return ir_reshape(y, ir_dims_insert(ir_dims_remove(ir_dims_of(grid), axes + 1), 1, x->shape[1]));
}

const onnx_rule onnx_sampling_rules[] = {
    {"AffineGrid", 20, "XS", ON_FLOATS, affine_grid, 0, "align_corners?"},
    {"GridSample", 16, "XX", ON_FLOATS, grid_sample, 0,
     "align_corners? mode=nearest|linear|cubic|bilinear|bicubic padding_mode=zeros|border|reflection"},
    {0}};
