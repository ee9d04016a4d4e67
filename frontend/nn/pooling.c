#include "frontend/nn/convolution.h"
#include <math.h>

kn_value kn_max_pool(kn_value x, kn_shape kernel, const kn_conv_options *options) {
    if (!BEGIN("max_pool", x)) return refused(x);
    geometry g;
    if (!read_geometry(x, kernel, options, true, &g)) return end_op(x);
    ir_node *windows = windows_of(x, &g, x->dtype == KN_BOOL ? 0 : -INFINITY);
    unsigned offsets = all_axes(windows) & ~all_axes(x);
    return end_op(reduced_shape(ir_reduce(IR_MAX, windows, offsets), offsets, false));
}
