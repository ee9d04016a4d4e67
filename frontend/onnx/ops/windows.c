/* Convolution and pooling, on [batch, channels, spatial...]. */
#include "frontend/nn/convolution.h"
#include "frontend/onnx/lengths/lengths.h"
#include <math.h>

/* `numbers` keeps its defaults if the attribute is absent. */
static bool read_numbers(onnx_op *o, const char *name, int count, int64_t least, int64_t *numbers) {
    integers given = ints_attribute(o, name);
    if (given.count <= 0) return false;
    if (given.count != count) invalid(o, "%s has %d numbers, but needs %d", name, given.count, count);
    for (int i = 0; i < count; i++) {
        numbers[i] = modest(o, given.at[i]);
        if (numbers[i] < least) invalid(o, "%s cannot hold %" PRId64, name, numbers[i]);
    }
    return true;
}

static const char *auto_pad(onnx_op *o) { return string_attribute(o, "auto_pad", "NOTSET"); }
static bool pads_to_same(onnx_op *o) { return strncmp(auto_pad(o), "SAME", 4) == 0; }
static int64_t extent(const geometry *g, int d) { return (g->kernel[d] - 1) * g->dilation[d] + 1; }

/* An odd element goes to the end for SAME_UPPER, and otherwise to the start. */
static void share_padding(onnx_op *o, geometry *g, int d, int64_t total) {
    g->before[d] = same(auto_pad(o), "SAME_UPPER") ? total / 2 : total - total / 2;
    g->after[d] = total - g->before[d];
}

/* The same for a total that only a run knows. */
static ir_node *share_before(onnx_op *o, ir_node *total) {
    return folded_with(o, IR_DIV, folded_with(o, IR_ADD, total, !same(auto_pad(o), "SAME_UPPER")), 2);
}

/* With the explicit padding. Pooling has no weight. */
static geometry stated_geometry(onnx_op *o, const ir_node *x, const ir_node *weight) {
    expect_rank(o, x, 3, KN_MAX_RANK);
    if (x->rank > 2 + MOST_SPATIAL_AXES) unsupported(o, "more than %d spatial axes", MOST_SPATIAL_AXES);
    geometry g = {
        .axes = x->rank - 2, .stride = {1, 1, 1}, .dilation = {1, 1, 1}, .groups = int_attribute(o, "group", 1)};
    int64_t pads[2 * MOST_SPATIAL_AXES] = {0};
    if (weight) expect_rank(o, weight, x->rank, x->rank);
    bool stated = read_numbers(o, "kernel_shape", g.axes, 1, g.kernel);
    if (!weight && !stated) invalid(o, "attribute kernel_shape is missing");
    read_numbers(o, "strides", g.axes, 1, g.stride);
    read_numbers(o, "dilations", g.axes, 1, g.dilation);
    if (same(auto_pad(o), "NOTSET") || !*auto_pad(o)) read_numbers(o, "pads", 2 * g.axes, 0, pads);
    for (int d = 0; d < g.axes; d++) {
        if (weight && (weight->shape[2 + d] < 1 || (stated && g.kernel[d] != weight->shape[2 + d])))
            invalid(o, "the kernel's shape does not fit the weight %s", IR_TYPE(weight));
        if (weight) g.kernel[d] = modest(o, weight->shape[2 + d]);
        modest(o, x->shape[2 + d]);
        g.before[d] = pads[d];
        g.after[d] = pads[g.axes + d];
    }
    if (g.groups < 1 || x->shape[1] % g.groups || (weight && weight->shape[0] % g.groups))
        invalid(o, "the channels do not divide into %" PRId64 " groups", g.groups);
    return g;
}

static bool pads_at_run_time(onnx_op *o, const ir_node *x, const geometry *g, int d) {
    return pads_to_same(o) && g->stride[d] > 1 && ir_length_of(x, 2 + d);
}

/* Adds the padding that sliding_geometry has left out. */
static ir_node *padded_to_same(onnx_op *o, ir_node *x, const geometry *g, double filler) {
    for (int d = 0; d < g->axes; d++) {
        if (!pads_at_run_time(o, x, g, d)) continue;
        ir_node *last = folded_with(o, IR_MAX, folded_with(o, IR_SUB, real_size(o, x, 2 + d), 1), 0);
        ir_node *past_start = folded_with(o, IR_REM, last, g->stride[d]);
        ir_node *total = folded_with(o, IR_MAX, folded(o, IR_SUB, ir_length(o->g, extent(g, d) - 1), past_start), 0);
        ir_node *before = share_before(o, total);
        ir_node *amounts[] = {before, folded_with(o, IR_MAX, folded(o, IR_SUB, total, before), 0)};
        x = pad_at_run_time(o, x, 2 + d, amounts, "constant", ir_full(o->g, x->dtype, IR_NO_DIMS, filler));
    }
    return x;
}

static ir_node *ready_for_windows(onnx_op *o, ir_node *x, const geometry *g, double filler) {
    if (pads_to_same(o)) return padded_to_same(o, x, g, filler);
    for (int d = 0; d < g->axes; d++) x = holding_a_window(o, x, 2 + d, extent(g, d) - g->before[d] - g->after[d]);
    return x;
}

static geometry sliding_geometry(onnx_op *o, const ir_node *x, const ir_node *weight) {
    geometry g = stated_geometry(o, x, weight);
    for (int d = 0; d < g.axes && pads_to_same(o); d++) {
        if (pads_at_run_time(o, x, &g, d)) continue;
        int64_t size = x->shape[2 + d];
        share_padding(o, &g, d, max64(0, (ceil_div(size, g.stride[d]) - 1) * g.stride[d] + extent(&g, d) - size));
    }
    return g;
}

ir_node *onnx_convolve(onnx_op *o, ir_node *x, ir_node *weight) {
    expect_fixed(o, x, 1U << 1);
    geometry g = sliding_geometry(o, x, weight);
    if (weight->shape[1] != x->shape[1] / g.groups)
        invalid(o, "the weight %s does not fit the channels of %s in %" PRId64 " groups", IR_TYPE(weight), IR_TYPE(x),
                g.groups);
    return convolve(ready_for_windows(o, x, &g, 0), weight, &g);
}

static ir_node *with_bias(ir_node *y, ir_node *bias) {
    return bias ? ir_binary(IR_ADD, y, spread(along(bias, 1, y->rank), y)) : y;
}
static ir_node *conv(onnx_op *o) { return with_bias(onnx_convolve(o, o->in[0], o->in[1]), o->in[2]); }

static const char negative_padding[] = "an output that needs negative padding";

/* Takes off the padding that output_shape implies, if that depends on a length. y has one further element. */
static ir_node *cut_to_shape(onnx_op *o, ir_node *y, int axis, int64_t size) {
    ir_node *spare = folded_with(o, IR_SUB, real_size(o, y, axis), size);
    ir_node *total = folded_with(o, IR_MAX, folded_with(o, IR_SUB, spare, 1), 0);
    y = provided(y, folded(o, IR_LE, ir_length(o->g, 0), spare), negative_padding);
    return ir_slice_at(y, axis, share_before(o, total), 1, NULL, size);
}

static ir_node *conv_transpose(onnx_op *o) {
    ir_node *x = o->in[0], *weight = o->in[1];
    expect_fixed(o, x, 1U << 1);
    geometry g = stated_geometry(o, x, weight);
    int64_t extra[MOST_SPATIAL_AXES] = {0}, sizes[MOST_SPATIAL_AXES] = {0}, given[2 + MOST_SPATIAL_AXES] = {0};
    read_numbers(o, "output_padding", g.axes, 0, extra);
    int skipped = ints_attribute(o, "output_shape").count == x->rank ? 2 : 0; /* some writers list the whole shape */
    bool sized = read_numbers(o, "output_shape", g.axes + skipped, 0, given);
    for (int d = 0; d < g.axes; d++) {
        int64_t whole = g.stride[d] * (x->shape[2 + d] - 1) + extra[d] + extent(&g, d);
        sizes[d] = sized             ? given[skipped + d]
                   : pads_to_same(o) ? x->shape[2 + d] * g.stride[d]
                                     : whole - g.before[d] - g.after[d];
        if (sizes[d] < 1) invalid(o, "the padding leaves nothing of the output");
        /* Implementations agree only on a single further element, which goes to the end. */
        if (sizes[d] > whole + 1 && (sized || pads_to_same(o))) unsupported(o, "%s", negative_padding);
        if (sized && ir_length_of(x, 2 + d)) sizes[d] = whole + 1;
        if (sized || pads_to_same(o)) share_padding(o, &g, d, max64(0, whole - sizes[d]));
        modest(o, sizes[d]);
    }

    ir_node *y = convolve_transposed(x, weight, &g, sizes);
    for (int d = 0; d < g.axes && sized; d++)
        if (ir_length_of(x, 2 + d)) y = cut_to_shape(o, y, 2 + d, given[skipped + d]);
    return with_bias(y, o->in[2]);
}

static ir_node *causal_conv(onnx_op *o) {
    ir_node *x = o->in[0], *weight = o->in[1];
    expect_rank(o, x, 3, 3);
    expect_rank(o, weight, 3, 3);
    expect_fixed(o, x, 1U << 1);
    if (o->in[3]) {
        expect_fixed(o, o->in[3], axes_from(o->in[3], 1));
        meet_along(o, &x, 0, &o->in[3], 0);
    }

    geometry g = {
        1, {modest(o, weight->shape[2])}, {1}, {modest(o, int_attribute(o, "dilation", 1))}, .groups = x->shape[1]};
    if (g.groups < 1 || weight->shape[0] != g.groups || weight->shape[1] != 1)
        invalid(o, "the weight %s does not fit %s", IR_TYPE(weight), IR_TYPE(x));
    ir_dims kept = ir_dims_with(ir_dims_of(x), 2, extent(&g, 0) - 1);
    ir_node *past = o->in[3] ? ir_reshape(o->in[3], kept) : ir_full(o->g, x->dtype, kept, 0);
    ir_node *joined = ir_concat(2, (ir_node *[]){past, x}, 2);
    ir_node *steps = ir_length_of(x, 2);
    o->out[1] = ir_cast(steps ? ir_slice_at(joined, 2, steps, 1, NULL, kept.at[2])
                              : ir_slice(joined, 2, x->shape[2], kept.at[2], 1),
                        o->type);
    ir_node *y = x->size ? with_bias(convolve(joined, weight, &g), o->in[2]) : x;
    return same(string_attribute(o, "activation", "none"), "none") ? y : kn_silu(y);
}

/* ---- Pooling ---- */

/* ceil_mode pads the end further, but no window may start there. */
static geometry rounded_up(onnx_op *o, const ir_node *x, geometry g) {
    bool ceiling = flag_attribute(o, "ceil_mode", false) && !pads_to_same(o);
    for (int d = 0; d < g.axes && ceiling; d++) {
        if (g.stride[d] > 1 && ir_length_of(x, 2 + d)) {
            if (same(auto_pad(o), "VALID")) unsupported(o, "ceil_mode with auto_pad VALID");
            g.after[d] += g.stride[d] - 1;
            continue;
        }
        int64_t size = x->shape[2 + d], room = g.before[d] + size + g.after[d] - extent(&g, d);
        int64_t last = ceil_div(room, g.stride[d]) * g.stride[d];
        if (same(auto_pad(o), "VALID") && last != room) unsupported(o, "ceil_mode with auto_pad VALID");
        if (last >= g.before[d] + size) last -= g.stride[d];
        if (room > -g.stride[d]) g.after[d] = max64(0, g.after[d] + last - room);
    }
    return g;
}

/* Along a run-time length, the window that starts in the padding is only dropped afterwards. */
static ir_node *pooled(onnx_op *o, ir_op op, ir_node *x, const geometry *g) {
    ir_node *y = pool(op, ready_for_windows(o, x, g, op == IR_MAX ? -INFINITY : 0), g);
    for (int d = 0; d < g->axes && flag_attribute(o, "ceil_mode", false) && !pads_to_same(o); d++) {
        if (g->stride[d] == 1 || !ir_length_of(x, 2 + d)) continue;
        ir_node *starts = ir_steps_below(ir_length_plus(ir_length_of(x, 2 + d), g->before[d]), g->stride[d]);
        y = ir_with_length(y, 2 + d, folded(o, IR_MIN, real_size(o, y, 2 + d), starts));
    }
    return y;
}

static ir_node *column_major(onnx_op *o, ir_node *at, const ir_node *x) {
    ir_node *turned = ir_like(at, 0), *area = ir_length(o->g, 1);
    for (int d = x->rank - 1; d >= 2; d--) {
        ir_node *size = real_size(o, x, d);
        turned = apply(IR_ADD, apply(IR_MUL, turned, size), apply(IR_REM, at, size));
        at = apply(IR_DIV, at, size);
        area = folded(o, IR_MUL, area, size);
    }
    return apply(IR_ADD, apply(IR_MUL, at, area), turned);
}

static ir_node *max_pool(onnx_op *o) {
    ir_node *x = o->in[0];
    geometry g = rounded_up(o, x, sliding_geometry(o, x, NULL));
    ir_node *y = pooled(o, IR_MAX, x, &g);
    if (wants_output(o, 1)) {
        ir_node *windows = windows_of(ready_for_windows(o, x, &g, -INFINITY), &g, -INFINITY);
        ir_node *at =
            windows_of(ready_for_windows(o, ir_dense_places(x, all_axes(x), KN_I64), &g, INFINITY), &g, INFINITY);
        ir_node *found = apply(IR_EQ, windows, ir_reduce(IR_MAX, windows, axes_from(windows, x->rank)));
        found = ir_binary(IR_OR, found, ir_binary(IR_NE, windows, windows));
        at = reduce_windows(IR_MIN, ir_select(found, at, ir_like(at, INFINITY)), &g);
        o->out[1] = ir_with_lengths_of(flag_attribute(o, "storage_order", false) ? column_major(o, at, x) : at, y);
    }
    return y;
}

/* The divisor is the same pooling of ones. It never counts what ceil_mode adds. */
static ir_node *average_pool(onnx_op *o) {
    ir_node *x = o->in[0];
    geometry stated = sliding_geometry(o, x, NULL), g = rounded_up(o, x, stated), counting = g;
    ir_dims counted = {.rank = g.axes};
    ir_lengths lengths = {0};
    bool with_padding = flag_attribute(o, "count_include_pad", false), uniform = true;
    for (int d = 0; d < g.axes; d++) {
        counted.at[d] = x->shape[2 + d] + (with_padding ? stated.before[d] + stated.after[d] : 0);
        if (ir_length_of(x, 2 + d))
            lengths.at[d] = ir_length_plus(ir_length_of(x, 2 + d), counted.at[d] - x->shape[2 + d]);
        if (with_padding) {
            counting.before[d] = 0;
            counting.after[d] -= stated.after[d];
        }
        uniform &= counting.before[d] == 0 && counting.after[d] == 0;
        if (pads_at_run_time(o, x, &g, d)) uniform &= with_padding;
    }
    ir_node *sums = pooled(o, IR_ADD, x, &g);
    if (uniform) return ir_with(IR_DIV, sums, (double)dims_size(g.axes, g.kernel));

    ir_node *ones = ir_with_lengths(ir_full(o->g, x->dtype, counted, 1), lengths);
    ones = padded_to_same(o, ir_unsqueeze(ir_unsqueeze(ones, 0), 0), &g, with_padding);
    ir_node *counts = pool(IR_ADD, ones, &counting);
    for (int d = 2; d < x->rank; d++) counts = with_size(counts, d, size_along(sums, d));
    return apply(IR_DIV, sums, counts);
}

static ir_node *to_the(ir_node *x, double p) {
    return p == 1 ? x : p == 2 ? kn_square(x) : p == 0.5 ? kn_sqrt(x) : ir_with(IR_POW, x, p);
}

static double order_of(onnx_op *o) {
    int64_t p = int_attribute(o, "p", 2);
    if (p < 1) invalid(o, "p must be positive");
    return (double)p;
}

static ir_node *lp_pool(onnx_op *o) {
    geometry g = rounded_up(o, o->in[0], sliding_geometry(o, o->in[0], NULL));
    return to_the(pooled(o, IR_ADD, to_the(kn_abs(o->in[0]), order_of(o)), &g), 1 / order_of(o));
}

static ir_node *global_pool(onnx_op *o) {
    ir_node *x = o->in[0];
    expect_rank(o, x, 2, KN_MAX_RANK);
    if (o->rule->detail == IR_POW)
        return to_the(ir_reduce(IR_ADD, to_the(kn_abs(x), order_of(o)), axes_from(x, 2)), 1 / order_of(o));
    return o->rule->detail == IR_MAX ? ir_reduce(IR_MAX, x, axes_from(x, 2)) : mean_of(x, axes_from(x, 2));
}

/* ---- Undoing windows ---- */

/* A stand-in for the result of Col2Im. */
static ir_node *image_for(onnx_op *o, size_list sizes, int64_t block) {
    ir_node *x = o->in[0], *channels = folded_with(o, IR_DIV, real_size(o, x, 1), max64(1, block));
    ir_dims shape = IR_DIMS(x->shape[0]);
    ir_lengths lengths = {.at = {ir_length_of(x, 0)}};
    for (int d = -1; d < sizes.count; d++) {
        onnx_size size = bounded_size(o, d < 0 ? channels : sizes.at[d], NO_BOUND);
        lengths.at[shape.rank] = size.length;
        shape = ir_dims_insert(shape, shape.rank, size.bound);
    }
    return ir_with_lengths(ir_argument(o->g, x->dtype, shape), lengths);
}

/* Each column is one window of the image, and is added to its place. */
static ir_node *columns_to_image(onnx_op *o) {
    ir_node *x = o->in[0];
    size_list sizes = sizes_of(o, o->in[1]);
    integers block = integers_of(o, o->in[2]);
    expect_rank(o, x, 3, 3);
    if (sizes.count < 1 || sizes.count != block.count) invalid(o, "image_shape and block_shape differ in length");
    if (sizes.count > MOST_SPATIAL_AXES) unsupported(o, "more than %d spatial axes", MOST_SPATIAL_AXES);

    ir_dims kernel = ir_dims_insert(ir_dims_insert(dims_of_list(o, block), 0, 1), 0, 1);
    ir_node *window = ir_full(o->g, x->dtype, kernel, 0), *image = image_for(o, sizes, window->size);
    geometry g = stated_geometry(o, image, window);

    ir_node *columns = windows_of(image, &g, 0);
    for (int d = 0; d < g.axes; d++) columns = ir_move_axis(columns, image->rank + d, 2 + d);
    columns = merge_axes(merge_axes(columns, 1, 2 + g.axes), 2, 2 + g.axes);
    for (int d = 1; d < 3; d++) x = of_size(o, x, d, size_along(columns, d));
    if (!ir_same_shape(columns, x)) invalid(o, "the image has the columns %s, not %s", IR_TYPE(columns), IR_TYPE(x));

    ir_node *y = transpose_applied(columns, image, ir_fitted_to(x, ir_lengths_of(columns)));
    return ready_for_windows(o, ir_with_lengths_of(y, image), &g, 0);
}

static ir_node *max_unpool(onnx_op *o) {
    ir_node *x = o->in[0];
    geometry g = stated_geometry(o, x, NULL);
    for (int d = 0; d < x->rank; d++) meet_along(o, &x, d, &o->in[1], d);
    if (!ir_same_shape(x, o->in[1])) invalid(o, "the indices %s do not fit %s", IR_TYPE(o->in[1]), IR_TYPE(x));

    ir_dims shape = ir_dims_of(x);
    ir_lengths lengths = ir_lengths_of(x);
    for (int d = 0; d < g.axes; d++) {
        int64_t more = g.kernel[d] - g.stride[d] - g.before[d] - g.after[d];
        shape.at[2 + d] = x->shape[2 + d] * g.stride[d] + more;
        if (lengths.at[2 + d])
            lengths.at[2 + d] = ir_steps_below(ir_length_sum(ir_length(o->g, more), g.stride[d], lengths.at[2 + d]), 1);
    }
    ir_node *zeros = ir_with_lengths(ir_full(o->g, x->dtype, shape, 0), lengths);

    /* The specification counts the indices in that shape, and ONNX Runtime in the one that is given. */
    size_list given = sizes_of(o, o->in[2]);
    const char *other = "an output_shape that adds elements";
    if (o->in[2] && given.count != x->rank) unsupported(o, "%s", other);
    for (int d = 0; d < given.count; d++) {
        ir_node *equal = folded(o, IR_EQ, given.at[d], real_size(o, zeros, d));
        if (is_settled(equal) && !*(const bool *)equal->data) unsupported(o, "%s", other);
        x = provided(x, equal, other);
    }

    ir_node *y =
        kn_scatter(merge_axes(zeros, 0, x->rank), merge_axes(o->in[1], 0, x->rank), merge_axes(x, 0, x->rank), 0);
    return unflattened(y, shape, lengths);
}

const onnx_rule onnx_window_rules[] = {
    {"AveragePool", 7, "X", ON_FLOATS, average_pool, 0, SLIDING " ceil_mode? count_include_pad?"},
    {"CausalConvWithState", 27, "XWws", ON_FLOATS, causal_conv, 0, "activation=none|silu|swish dilation"},
    {"Col2Im", 18, "XSS", ON_FLOATS, columns_to_image, 0, "dilations pads strides"},
    {"Conv", 1, "XWw", ON_FLOATS, conv, 0, SLIDING " group"},
    {"ConvTranspose", 1, "XWw", ON_FLOATS, conv_transpose, 0, SLIDING " group output_padding output_shape"},
    {"GlobalAveragePool", 1, "X", ON_FLOATS, global_pool, IR_ADD, ""},
    {"GlobalLpPool", 2, "X", ON_FLOATS, global_pool, IR_POW, "p"},
    {"GlobalMaxPool", 1, "X", ON_FLOATS, global_pool, IR_MAX, ""},
    {"LpPool", 2, "X", ON_FLOATS, lp_pool, 0, SLIDING " ceil_mode? p"},
    {"MaxPool", 1, "X", ON_NUMBERS, max_pool, 0, SLIDING " ceil_mode? storage_order?"},
    {"MaxUnpool", 9, "XXs", ON_FLOATS, max_unpool, 0, "kernel_shape pads strides"},
    {0}};
