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
static ir_node *uniform_at(ir_node *position, kn_dtype dtype) {
    ir_node *key = ir_key(position->graph), *bits;
    if (dtype == KN_F64 || position->dtype == KN_I64) {
        bits = ir_cast(ir_with(IR_SHR, ir_mix_key(key, position), dtype == KN_F64 ? 11 : 40), KN_I64);
    } else {
        bits = scramble(apply(IR_XOR, ir_cast(position, KN_U32), ir_cast(key, KN_U32)));
        bits = scramble(apply(IR_ADD, bits, ir_cast(ir_with(IR_SHR, key, 32), KN_U32)));
        bits = ir_cast(ir_with(IR_SHR, bits, 8), KN_I32);
    }
    return ir_with(IR_MUL, ir_cast(bits, dtype), dtype == KN_F64 ? 0x1p-53 : 0x1p-24);
}

static ir_node *unit_uniform(ir_graph *g, kn_dtype dtype, ir_dims shape) {
    int64_t size = ir_full(g, dtype, shape, 0)->size;
    return ir_reshape(uniform_at(ir_iota(g, ir_index_type(size), IR_DIMS(size), 0), dtype), shape);
}

/* The numbers are those of x's real size, whatever its bounds are. */
static ir_node *unit_uniform_like(ir_node *x) {
    if (!x->lengths) return unit_uniform(x->graph, x->dtype, ir_dims_of(x));
    return uniform_at(ir_dense_places(x, all_axes(x), ir_index_type(x->size)), x->dtype);
}

static kn_dtype drawn_in(kn_dtype dtype) { return dtype_part(dtype) == KN_F64 ? KN_F64 : KN_F32; }

/* The largest value of a floating type that is below `limit`. */
static double just_below(double limit, kn_dtype dtype) {
    uint64_t bits = 0;
    scalar_store(dtype, &bits, 0, (scalar){.f = limit});
    double nearest = scalar_load(dtype, &bits, 0).f;
    if (nearest < limit) return nearest;
    bits = nearest > 0 ? bits - 1 : (bits | UINT64_C(1) << (dtype_bits(dtype) - 1)) + 1;
    return scalar_load(dtype, &bits, 0).f;
}

static double rounded_to(kn_dtype dtype, double x) {
    return scalar_cast(scalar_cast((scalar){.f = x}, KN_F64, dtype), dtype, KN_F64).f;
}

static ir_node *uniform_reals(ir_graph *g, kn_dtype dtype, ir_dims shape, double lo, double hi) {
    if (!isfinite(rounded_to(dtype, lo)) || !isfinite(rounded_to(dtype, hi)) ||
        !isfinite(rounded_to(drawn_in(dtype), hi - lo)))
        return ir_fail(g, "the range from %g to %g is too wide for %s", lo, hi, kn_dtype_name(dtype));
    ir_node *x = kn_affine(unit_uniform(g, drawn_in(dtype), shape), hi - lo, lo);
    if (lo == hi) return x;
    /* Rounding could reach hi, or go below a lo that the type does not hold. */
    bool holds_lo = rounded_to(dtype, lo) >= lo;
    double least = holds_lo ? lo : -just_below(-lo, dtype), greatest = just_below(hi, dtype);
    if (least > greatest) return ir_fail(g, "no %s lies in the range from %g to %g", kn_dtype_name(dtype), lo, hi);
    return ir_with(IR_MIN, holds_lo ? x : ir_with(IR_MAX, x, least), greatest);
}

static ir_node *uniform_integers(ir_graph *g, kn_dtype dtype, ir_dims shape, double lo, double hi) {
    double last = fmax(lo, hi - 1);
    if (rounded_to(dtype, lo) != lo || rounded_to(dtype, last) != last || hi != floor(hi) || fmax(-lo, hi) > 0x1p53)
        return ir_fail(g, "the range from %g to %g is not of whole numbers, up to 2^53, that %s holds", lo, hi,
                       kn_dtype_name(dtype));
    ir_node *x = ir_unary(IR_FLOOR, ir_with(IR_MUL, unit_uniform(g, KN_F64, shape), hi - lo));
    return ir_with(IR_MIN, ir_with(IR_ADD, x, lo), last);
}

kn_value kn_uniform(kn_graph *g, kn_dtype dtype, kn_shape shape, double lo, double hi) {
    if (!begin_in(g, "uniform")) return refused_in(g);
    if (!dtype_is_valid(dtype)) return refuse(&g->poison, "%d is not an element type", (int)dtype);
    if (!(lo <= hi) || !isfinite(hi - lo))
        return refuse(&g->poison, "the range must be finite with lo <= hi, not lo = %g and hi = %g", lo, hi);
    ir_dims dims = ir_dims_from(shape);
    if (!dtype_is_inexact(dtype)) return end_as(uniform_integers(g, dtype, dims, lo, hi), dtype);
    ir_node *x = uniform_reals(g, dtype_part(dtype), dims, lo, hi);
    if (dtype_is_complex(dtype)) x = ir_binary(IR_COMPLEX, x, uniform_reals(g, x->dtype, dims, lo, hi));
    return end_as(x, dtype);
}

kn_value kn_normal(kn_graph *g, kn_dtype dtype, kn_shape shape, double mean, double deviation) {
    if (!begin_in(g, "normal")) return refused_in(g);
    if (!dtype_is_inexact(dtype))
        return refuse(&g->poison, "the type must be floating or complex, not %s", kn_dtype_name(dtype));
    if (!(deviation >= 0)) return refuse(&g->poison, "the deviation must not be negative, but is %g", deviation);
    ir_node *first = unit_uniform(g, drawn_in(dtype), ir_dims_from(shape)); /* Box and Muller's transform */
    ir_node *angle = ir_with(IR_MUL, unit_uniform(g, first->dtype, ir_dims_of(first)), 2 * M_PI);
    ir_node *radius = ir_unary(IR_SQRT, ir_with(IR_MUL, ir_unary(IR_LOG, kn_affine(first, -1, 1)), -2));
    if (dtype_is_complex(dtype)) deviation *= M_SQRT1_2;
    ir_node *x = kn_affine(ir_binary(IR_MUL, radius, ir_unary(IR_COS, angle)), deviation, mean);
    if (dtype_is_complex(dtype))
        x = ir_binary(IR_COMPLEX, x, ir_with(IR_MUL, ir_binary(IR_MUL, radius, ir_unary(IR_SIN, angle)), deviation));
    return end_as(x, dtype);
}

kn_value kn_bernoulli(kn_value probability, kn_dtype dtype, kn_shape shape) {
    if (!BEGIN("bernoulli", probability)) return refused(probability);
    double known;
    if (!dtype_is_valid(dtype)) return refuse(probability, "%d is not an element type", (int)dtype);
    if (is_known_number(probability, &known) && !(known >= 0 && known <= 1))
        return refuse(probability, "the probability must be in [0, 1], not %g", known);
    require_order(probability);
    probability = settled(probability);
    unify_tensors(1, &probability, AS_FLOAT);
    ir_node *p = ir_broadcast(probability, ir_dims_from(shape));
    return end_as(ir_binary(IR_LT, unit_uniform_like(p), p), dtype);
}

/* The largest logit after Gumbel noise has been added. A draw of 0 would make that noise infinite. */
kn_value kn_categorical(kn_value logits, int axis) {
    if (!BEGIN("categorical", logits)) return refused(logits);
    require_order(logits);
    axis = axis_of(logits, axis);
    logits = settled(logits);
    unify_tensors(1, &logits, AS_FLOAT);

    ir_node *draw = ir_with(IR_MAX, unit_uniform_like(logits), 0x1p-64);
    ir_node *noise = ir_unary(IR_LOG, ir_unary(IR_NEG, ir_unary(IR_LOG, draw)));
    return end_op(kn_argmax_over(ir_binary(IR_SUB, logits, noise), KN_AXES(axis), false));
}
