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

static ir_node *pool(ir_op op, ir_node *x, const geometry *g, double padding) {
    ir_node *windows = windows_of(x, g, padding);
    unsigned offsets = all_axes(windows) & ~all_axes(x);
    return reduced_shape(ir_reduce(op, windows, offsets), offsets, false);
}

kn_value kn_max_pool(kn_value x, kn_shape kernel, const kn_pool_options *options) {
    if (!BEGIN("max_pool", x)) return refused(x);
    geometry g;
    require_order(x);
    x = carried(x);
    if (!read_pool(x, kernel, pool_options_from(x, options), &g)) return end_op(x);
    return end_as(pool(IR_MAX, ir_widen(x), &g, x->dtype == KN_BOOL ? 0 : -INFINITY), x->dtype);
}

kn_value kn_avg_pool(kn_value x, kn_shape kernel, const kn_pool_options *given) {
    if (!BEGIN("avg_pool", x)) return refused(x);
    geometry g;
    kn_pool_options options = pool_options_from(x, given);
    if (!read_pool(x, kernel, options, &g)) return end_op(x);
    ir_dims plane = ir_dims_remove(ir_dims_remove(ir_dims_of(x), 0), 0);
    kn_dtype type = unify_tensors(1, &x, AS_FLOAT), real = dtype_part(x->dtype);
    ir_node *count = options.exclude_padding ? pool(IR_ADD, ir_full(x->graph, real, plane, 1), &g, 0)
                                             : ir_full(x->graph, real, IR_NO_DIMS, (double)dims_size(g.axes, g.kernel));
    return end_as(with_each_part(IR_DIV, pool(IR_ADD, x, &g, 0), count), type);
}
