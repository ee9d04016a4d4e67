/* Constant tensors. */
#include "frontend/ops/call.h"

static kn_value filled(const char *name, kn_graph *g, kn_dtype dtype, kn_shape shape, double value) {
    if (!begin_in(g, name)) return refused_in(g);
    return end_op(ir_full(g, dtype, ir_dims_from(shape), value));
}

kn_value kn_full(kn_graph *g, kn_dtype dtype, kn_shape shape, double value) {
    return filled("full", g, dtype, shape, value);
}
kn_value kn_zeros(kn_graph *g, kn_dtype dtype, kn_shape shape) { return filled("zeros", g, dtype, shape, 0); }
kn_value kn_ones(kn_graph *g, kn_dtype dtype, kn_shape shape) { return filled("ones", g, dtype, shape, 1); }
