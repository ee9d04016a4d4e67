/* Random numbers as pure functions of a stream's key and each element's position. */
#include "frontend/ops/call.h"
#include <math.h>

/* The 32-bit finaliser of MurmurHash3. */
static ir_node *scramble(ir_node *x) {
    x = ir_with(IR_MUL, ir_binary(IR_XOR, x, ir_with(IR_SHR, x, 16)), 0x85ebca6b);
    x = ir_with(IR_MUL, ir_binary(IR_XOR, x, ir_with(IR_SHR, x, 13)), 0xc2b2ae35);
    return ir_binary(IR_XOR, x, ir_with(IR_SHR, x, 16));
}

/* Uniform in [0, 1), with all the bits of an f32 or f64. Two keyed rounds on 32 bits vectorise on every target. */
static ir_node *unit_uniform(ir_graph *g, kn_dtype dtype, ir_dims shape) {
    int64_t size = ir_full(g, dtype, shape, 0)->size;
    ir_node *key = ir_key(g), *position = ir_iota(g, ir_index_type(size), IR_DIMS(size), 0), *bits;
    if (dtype == KN_F64 || position->dtype == KN_I64) {
        bits = ir_cast(ir_with(IR_SHR, ir_mix_key(key, position), dtype == KN_F64 ? 11 : 40), KN_I64);
    } else {
        bits = scramble(apply(IR_XOR, ir_cast(position, KN_U32), ir_cast(key, KN_U32)));
        bits = scramble(apply(IR_ADD, bits, ir_cast(ir_with(IR_SHR, key, 32), KN_U32)));
        bits = ir_cast(ir_with(IR_SHR, bits, 8), KN_I32);
    }
    return ir_reshape(ir_with(IR_MUL, ir_cast(bits, dtype), dtype == KN_F64 ? 0x1p-53 : 0x1p-24), shape);
}

static kn_dtype drawn_in(ir_graph *g, kn_dtype dtype) {
    if (!dtype_is_float(dtype)) ir_fail(g, "the type must be floating, not %s", kn_dtype_name(dtype));
    return dtype == KN_F64 ? KN_F64 : KN_F32;
}

/* The largest value of a floating type that is below `limit`. */
static double just_below(double limit, kn_dtype dtype) {
    uint64_t bits = 0;
    scalar_store(dtype, &bits, 0, (scalar){.f = limit});
    double nearest = scalar_load(dtype, &bits, 0).f;
    if (nearest < limit) return nearest;
    bits = nearest > 0 ? bits - 1 : (bits | UINT64_C(1) << (dtype_bits(dtype) - 1)) + 1;
    return scalar_load(dtype, &bits, 0).f;
}

kn_value kn_uniform(kn_graph *g, kn_dtype dtype, kn_shape shape, double lo, double hi) {
    if (!begin_in(g, "uniform")) return refused_in(g);
    if (!(lo <= hi) || !isfinite(hi - lo))
        return refuse(&g->poison, "the range must be finite with lo <= hi, not lo = %g and hi = %g", lo, hi);
    ir_node *x = kn_affine(unit_uniform(g, drawn_in(g, dtype), ir_dims_from(shape)), hi - lo, lo);
    if (ir_failed(g) || lo == hi) return end_as(x, ir_failed(g) ? KN_F32 : dtype);
    return end_as(ir_with(IR_MIN, x, fmax(lo, just_below(hi, dtype))), dtype); /* rounding could reach hi */
}

kn_value kn_normal(kn_graph *g, kn_dtype dtype, kn_shape shape, double mean, double deviation) {
    if (!begin_in(g, "normal")) return refused_in(g);
    if (!(deviation >= 0)) return refuse(&g->poison, "the deviation must not be negative, but is %g", deviation);
    ir_node *first = unit_uniform(g, drawn_in(g, dtype), ir_dims_from(shape)); /* Box and Muller's transform */
    ir_node *angle = ir_with(IR_MUL, unit_uniform(g, first->dtype, ir_dims_of(first)), 2 * M_PI);
    ir_node *radius = ir_unary(IR_SQRT, ir_with(IR_MUL, ir_unary(IR_LOG, kn_affine(first, -1, 1)), -2));
    return end_as(kn_affine(ir_binary(IR_MUL, radius, ir_unary(IR_COS, angle)), deviation, mean), dtype);
}
