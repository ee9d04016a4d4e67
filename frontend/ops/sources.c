/* Constant tensors. */
#include "frontend/ops/call.h"
#include "ir/graph/counts.h"
#include <math.h>

static kn_value filled(const char *name, kn_graph *g, kn_dtype dtype, kn_shape shape, double value) {
    if (!begin_in(g, name)) return refused_in(g);
    return end_op(ir_full(g, dtype, ir_dims_from(shape), value));
}

kn_value kn_full(kn_graph *g, kn_dtype dtype, kn_shape shape, double value) {
    return filled("full", g, dtype, shape, value);
}
kn_value kn_zeros(kn_graph *g, kn_dtype dtype, kn_shape shape) { return filled("zeros", g, dtype, shape, 0); }
kn_value kn_ones(kn_graph *g, kn_dtype dtype, kn_shape shape) { return filled("ones", g, dtype, shape, 1); }

static kn_value filled_like(const char *name, kn_value x, double value) {
    if (!BEGIN(name, x)) return refused(x);
    return end_op(ir_shaped_like(ir_like(carried(x), value), x));
}

kn_value kn_full_like(kn_value x, double value) { return filled_like("full_like", x, value); }
kn_value kn_zeros_like(kn_value x) { return filled_like("zeros_like", x, 0); }
kn_value kn_ones_like(kn_value x) { return filled_like("ones_like", x, 1); }

kn_value kn_arange(kn_graph *g, kn_dtype dtype, double start, double stop, double step) {
    if (!begin_in(g, "arange")) return refused_in(g);
    double steps = ceil((stop - start) / step);
    if (step == 0 || !isfinite(step) || !isfinite(stop - start) || steps > 0x1p62)
        return refuse(&g->poison, "cannot count from %g to %g in steps of %g", start, stop, step);
    int64_t count = (int64_t)fmax(steps, 0);
    /* Whole numbers are counted as integers, which is exact and needs no f64 on the target. */
    double reach = fabs(start) + fabs(stop) + fabs(step);
    bool whole = start == floor(start) && step == floor(step) && reach < 0x1p62;
    ir_node *x =
        ir_cast(ir_iota(g, ir_index_type(count), IR_DIMS(count), 0), whole ? ir_index_type((int64_t)reach) : KN_F64);
    return end_op(kn_cast(ir_with(IR_ADD, ir_with(IR_MUL, x, step), start), dtype));
}

kn_value kn_eye(kn_graph *g, kn_dtype dtype, int64_t rows, int64_t columns) {
    if (!begin_in(g, "eye")) return refused_in(g);
    ir_dims shape = ir_dims_of(ir_full(g, dtype, IR_DIMS(rows, columns), 0));
    kn_dtype index = ir_index_type(max64(rows, columns));
    return end_op(kn_cast(ir_binary(IR_EQ, ir_iota(g, index, shape, 0), ir_iota(g, index, shape, 1)), dtype));
}
