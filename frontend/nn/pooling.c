/* Pooling reduces the offsets of a windowed view. */
#include "frontend/nn/convolution.h"
#include <inttypes.h>
#include <math.h>

static kn_pool_options pool_options_from(ir_node *x, const kn_pool_options *given) {
    kn_pool_options options = KN_POOL_DEFAULTS;
    if (!READ_OPTIONS(options, given)) ir_fail(x->graph, "%s", OPTIONS_FAULT(given));
    return options;
}

static bool read_pool(ir_node *x, kn_shape kernel, kn_pool_options options, geometry *g) {
    kn_conv_options window = KN_CONV_DEFAULTS;
    window.stride = options.stride.rank ? options.stride : kernel;
    window.padding = options.padding;
    window.dilation = options.dilation;
    for (int d = 0, ok = read_geometry(x, kernel, &window, g); ok && d < g->axes; d++)
        if (g->before[d] > (g->kernel[d] - 1) * g->dilation[d])
            ir_fail(x->graph, "a padding of %" PRId64 " fills a whole window of %" PRId64, g->before[d], g->kernel[d]);
    return !ir_failed(x->graph);
}

typedef struct pooling {
    ir_op op;
    const geometry *geometry;
} pooling;

ir_node *reduce_windows(ir_op op, ir_node *windows, const geometry *g) {
    unsigned offsets = all_axes(windows) & ~(all_axes(windows) >> g->axes);
    return reduced_shape(ir_reduce(op, windows, offsets), offsets, false);
}

static ir_node *padded_windows(const pooling *p, ir_node *x) {
    return windows_of(x, p->geometry, p->op == IR_MAX && x->dtype != KN_BOOL ? -INFINITY : 0);
}

static void pool_forward(const kn_value *in, kn_value *out, void *context) {
    const pooling *p = context;
    out[0] = reduce_windows(p->op, padded_windows(p, in[0]), p->geometry);
}

/* ---- The gradient gathers. Position q * stride + r can only lie in a few windows around q, which are its candidates.
 * Along each spatial axis it has blocks q and phases r, and the candidates follow as the last axes. ---- */

typedef struct candidates {
    int64_t first, count; /* the windows q + first, and so on */
} candidates;

static candidates candidates_along(const geometry *g, int d) {
    int64_t reach = g->before[d] - g->kernel[d] + 1, stride = g->stride[d];
    int64_t first = reach > 0 ? ceil_div(reach, stride) : reach / stride;
    return (candidates){first, ceil_div(g->before[d], stride) - first + 1};
}

/* Where x has a length along spatial axis d, y gets one there: `each` for each block that exists, and some `more`. */
static ir_node *in_blocks_of(ir_node *y, const ir_node *x, const geometry *g, int d, int64_t each, int64_t more) {
    int axis = x->rank - g->axes + d;
    ir_node *length = ir_length_of(x, axis);
    if (!length) return y;
    return ir_with_length(y, axis,
                          ir_length_sum(ir_length(x->graph, more), each, ir_steps_below(length, g->stride[d])));
}

static ir_node *at_candidates(ir_node *y, const ir_node *x, const geometry *g, ir_dims shape) {
    int lead = shape.rank - 3 * g->axes;
    for (int d = g->axes - 1; d >= 0; d--) {
        candidates c = candidates_along(g, d);
        int64_t lacking = c.first + shape.at[lead + 2 * d] + c.count - 1 - y->shape[lead + d];
        lacking += ir_length_of(x, lead + d) && g->stride[d] > 1; /* a shorter run may round the other way */
        y = ir_pad_zeros(y, lead + d, max64(0, -c.first), max64(0, lacking));
    }
    for (int d = 0; d < g->axes; d++) {
        candidates c = candidates_along(g, d);
        y = ir_slice(y, lead + d, max64(0, c.first), shape.at[lead + 2 * d] + c.count - 1, 1);
        y = in_blocks_of(y, x, g, d, 1, c.count - 1);
    }

    for (int d = 0; d < g->axes; d++) y = ir_window(y, lead + d, candidates_along(g, d).count, 1, 1);
    for (int d = g->axes; d > 0; d--) y = ir_unsqueeze(y, lead + d);
    return ir_broadcast(y, shape);
}

static ir_node *at_positions(ir_node *x, const geometry *g, ir_dims shape) {
    int lead = shape.rank - 3 * g->axes;
    ir_dims split = shape;
    for (int d = 0; d < g->axes; d++) {
        ir_node *padded = ir_pad_zeros(x, lead + d, 0, round_up(x->shape[lead + d], g->stride[d]) - x->shape[lead + d]);
        x = in_blocks_of(padded, x, g, d, g->stride[d], 0);
        split.at[shape.rank - 1 - d] = 1;
    }
    return ir_broadcast(ir_reshape(x, split), shape);
}

/* Zero where the candidate along axis d does not cover the position. */
static ir_node *only_covering(ir_node *terms, const geometry *g, int d) {
    candidates c = candidates_along(g, d);
    int64_t lowest = g->before[d] - (c.first + c.count - 1) * g->stride[d];
    if (lowest >= 0 && lowest + c.count * g->stride[d] <= g->kernel[d]) return terms;

    ir_dims shape = ir_dims_of(terms);
    ir_node *phase = ir_iota(terms->graph, KN_I64, shape, shape.rank - 3 * g->axes + 2 * d + 1);
    ir_node *candidate = ir_iota(terms->graph, KN_I64, shape, shape.rank - g->axes + d);
    ir_node *offset = ir_binary(IR_SUB, phase, ir_with(IR_MUL, candidate, (double)g->stride[d]));
    offset = ir_with(IR_ADD, offset, (double)(g->before[d] - c.first * g->stride[d]));
    ir_node *covers =
        ir_binary(IR_AND, ir_binary(IR_LE, ir_like(offset, 0), offset), ir_with(IR_LT, offset, (double)g->kernel[d]));
    return ir_select(covers, terms, ir_like(terms, 0));
}

/* Equal maxima share the cotangent. */
static ir_node *share_of_each(const pooling *p, ir_node *x, ir_node *y, ir_node *cotangent) {
    for (int d = 0; d < p->geometry->axes; d++) y = ir_unsqueeze(y, y->rank);
    ir_node *ties = reduce_windows(IR_ADD, ir_cast(apply(IR_EQ, padded_windows(p, x), y), x->dtype), p->geometry);
    return ir_binary(IR_DIV, cotangent, ir_with(IR_MAX, ties, 1));
}

static void pool_backward(const kn_value *in, kn_value *gradients, void *context) {
    const pooling *p = context;
    const geometry *g = p->geometry;
    ir_node *x = in[0], *y = in[1];
    gradients[0] = x;
    if (ir_failed(x->graph)) return;

    int lead = x->rank - g->axes;
    ir_dims shape = ir_dims_of(x), merged = shape;
    for (int d = g->axes - 1; d >= 0; d--) {
        merged.at[lead + d] = round_up(x->shape[lead + d], g->stride[d]);
        shape.at[lead + d] = merged.at[lead + d] / g->stride[d];
        shape = ir_dims_insert(shape, lead + d + 1, g->stride[d]);
    }
    for (int d = 0; d < g->axes; d++) shape = ir_dims_insert(shape, shape.rank, candidates_along(g, d).count);

    ir_node *terms = at_candidates(p->op == IR_MAX ? share_of_each(p, x, y, in[2]) : in[2], x, g, shape);
    if (p->op == IR_MAX) {
        ir_node *is_peak = ir_binary(IR_EQ, at_positions(x, g, shape), at_candidates(y, x, g, shape));
        terms = ir_select(is_peak, terms, ir_like(terms, 0));
    }
    for (int d = 0; d < g->axes; d++) terms = only_covering(terms, g, d);

    gradients[0] = ir_reshape(reduce_windows(IR_ADD, terms, g), merged);
    for (int d = lead; d < x->rank; d++) gradients[0] = ir_slice(gradients[0], d, 0, x->shape[d], 1);
}

ir_node *pool(ir_op op, ir_node *x, const geometry *g) {
    pooling p = {op, g};
    bool has_rule = dtype_is_float(x->dtype) && !dtype_is_half(x->dtype) && x->size;
    for (int d = 0, axis = x->rank - g->axes; has_rule && d < g->axes; d++, axis++)
        has_rule = g->dilation[d] == 1 && g->stride[d] <= x->shape[axis] - (ir_length_of(x, axis) != NULL);
    if (has_rule) return call_composite(&(composite){1, 1, pool_forward, pool_backward, &p}, &x);
    return reduce_windows(op, padded_windows(&p, x), g);
}

/* ---- The public ops ---- */

kn_value kn_max_pool(kn_value x, kn_shape kernel, const kn_pool_options *options) {
    if (!BEGIN("max_pool", x)) return refused(x);
    geometry g;
    require_order(x);
    x = carried(x);
    if (!read_pool(x, kernel, pool_options_from(x, options), &g)) return end_op(x);
    return end_as(pool(IR_MAX, ir_widen(x), &g), x->dtype);
}

/* Ones, with the spatial axes of x. */
static ir_node *plane_of(const ir_node *x, kn_dtype dtype) {
    ir_node *ones = ir_full(x->graph, dtype, ir_dims_remove(ir_dims_remove(ir_dims_of(x), 0), 0), 1);
    for (int d = 0; d < ones->rank; d++) ones = ir_with_length(ones, d, ir_length_of(x, 2 + d));
    return ones;
}

kn_value kn_avg_pool(kn_value x, kn_shape kernel, const kn_pool_options *given) {
    if (!BEGIN("avg_pool", x)) return refused(x);
    geometry g;
    kn_pool_options options = pool_options_from(x, given);
    if (!read_pool(x, kernel, options, &g)) return end_op(x);
    kn_dtype type = unify_tensors(1, &x, AS_FLOAT), real = dtype_part(x->dtype);
    ir_node *count = options.exclude_padding ? pool(IR_ADD, plane_of(x, real), &g)
                                             : ir_full(x->graph, real, IR_NO_DIMS, (double)dims_size(g.axes, g.kernel));
    return end_as(with_each_part(IR_DIV, pool(IR_ADD, x, &g), count), type);
}
