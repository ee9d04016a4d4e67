/* Functions of one value, and casts. */
#include "frontend/ops/elementwise/complex.h"
#include <math.h>

typedef ir_node *(*formula)(ir_node *x);

/* `complex_form` is NULL if the primitive takes complex values itself, or refuses them. */
static kn_value unary(const char *name, ir_op op, formula complex_form, type_rule rule, kn_value x) {
    if (!BEGIN(name, x)) return refused(x);
    if (op == IR_RELU) require_order(x);
    kn_dtype type = unify(1, &x, rule);
    x = complex_form && dtype_is_complex(x->dtype) ? complex_form(x) : ir_unary(op, x);
    return end_as(x, op == IR_ABS ? real_type(type) : type);
}

kn_value kn_neg(kn_value x) { return unary("neg", IR_NEG, NULL, AS_NUMBER, x); }
kn_value kn_abs(kn_value x) { return unary("abs", IR_ABS, complex_abs, AS_NUMBER, x); }
kn_value kn_relu(kn_value x) { return unary("relu", IR_RELU, NULL, AS_NUMBER, x); }
kn_value kn_sqrt(kn_value x) { return unary("sqrt", IR_SQRT, complex_sqrt, AS_FLOAT, x); }
kn_value kn_exp(kn_value x) { return unary("exp", IR_EXP, complex_exp, AS_FLOAT, x); }
kn_value kn_expm1(kn_value x) { return unary("expm1", IR_EXPM1, complex_expm1, AS_FLOAT, x); }
kn_value kn_log(kn_value x) { return unary("log", IR_LOG, complex_log, AS_FLOAT, x); }
kn_value kn_log1p(kn_value x) { return unary("log1p", IR_LOG1P, complex_log1p, AS_FLOAT, x); }
kn_value kn_sin(kn_value x) { return unary("sin", IR_SIN, complex_sin, AS_FLOAT, x); }
kn_value kn_cos(kn_value x) { return unary("cos", IR_COS, complex_cos, AS_FLOAT, x); }
kn_value kn_tanh(kn_value x) { return unary("tanh", IR_TANH, complex_tanh, AS_FLOAT, x); }
kn_value kn_erf(kn_value x) { return unary("erf", IR_ERF, NULL, AS_FLOAT, x); }

static kn_value composed(const char *name, formula f, type_rule rule, kn_value x) {
    if (!BEGIN(name, x)) return refused(x);
    kn_dtype type = unify(1, &x, rule);
    return end_as(f(x), type);
}

static ir_node *square(ir_node *x) { return kn_mul(x, x); }
static ir_node *reciprocal(ir_node *x) { return kn_div(ir_like(x, 1), x); }
static ir_node *rsqrt(ir_node *x) { return reciprocal(kn_sqrt(x)); }
static ir_node *reciprocal_or_zero(ir_node *x) { return kn_where(x, reciprocal(x), ir_like(x, 0)); }

static ir_node *tangent(ir_node *x) {
    return dtype_is_complex(x->dtype) ? complex_tan(x) : ir_binary(IR_DIV, ir_unary(IR_SIN, x), ir_unary(IR_COS, x));
}

static ir_node *sign(ir_node *x) {
    ir_node *kept = ir_unary(IR_DETACH, x);
    if (dtype_is_complex(x->dtype)) return kn_where(x, with_each_part(IR_DIV, x, complex_abs(x)), kept);
    return ir_select(ir_binary(IR_LT, ir_like(x, 0), x), ir_like(x, 1),
                     ir_select(ir_with(IR_LT, x, 0), ir_like(x, -1), kept));
}

kn_value kn_square(kn_value x) { return composed("square", square, AS_NUMBER, x); }
kn_value kn_sign(kn_value x) { return composed("sign", sign, AS_NUMBER, x); }
kn_value kn_reciprocal(kn_value x) { return composed("reciprocal", reciprocal, AS_FLOAT, x); }
kn_value kn_reciprocal_or_zero(kn_value x) { return composed("reciprocal_or_zero", reciprocal_or_zero, AS_FLOAT, x); }
kn_value kn_rsqrt(kn_value x) { return composed("rsqrt", rsqrt, AS_FLOAT, x); }
kn_value kn_tan(kn_value x) { return composed("tan", tangent, AS_FLOAT, x); }

static kn_value rounded(const char *name, ir_op op, kn_value x) {
    if (!BEGIN(name, x)) return refused(x);
    return end_op(dtype_is_inexact(x->dtype) ? unary(name, op, NULL, AS_FLOAT, x) : x);
}

kn_value kn_floor(kn_value x) { return rounded("floor", IR_FLOOR, x); }
kn_value kn_ceil(kn_value x) { return rounded("ceil", IR_CEIL, x); }
kn_value kn_round(kn_value x) { return rounded("round", IR_ROUND, x); }
kn_value kn_trunc(kn_value x) { return rounded("trunc", IR_TRUNC, x); }

static kn_value classified(const char *name, formula test, kn_value x) {
    if (!BEGIN(name, x)) return refused(x);
    if (!dtype_is_inexact(x->dtype)) return end_op(ir_with_lengths_of(ir_full(x->graph, KN_BOOL, ir_dims_of(x), 0), x));
    if (!dtype_is_complex(x->dtype)) return end_op(test(ir_widen(x)));
    return end_op(ir_binary(IR_OR, test(real_part(x)), test(imaginary_part(x))));
}

static ir_node *is_nan(ir_node *x) { return ir_binary(IR_NE, x, x); }
static ir_node *is_infinite(ir_node *x) { return ir_with(IR_EQ, ir_unary(IR_ABS, x), INFINITY); }

kn_value kn_isnan(kn_value x) { return classified("isnan", is_nan, x); }
kn_value kn_isinf(kn_value x) { return classified("isinf", is_infinite, x); }

kn_value kn_affine(kn_value x, double a, double b) {
    if (!BEGIN("affine", x)) return refused(x);
    kn_dtype type = unify(1, &x, AS_FLOAT);
    ir_node *re = ir_with(IR_ADD, ir_with(IR_MUL, kn_real(x), a), b);
    return end_as(dtype_is_complex(x->dtype) ? from_parts(re, ir_with(IR_MUL, imaginary_part(x), a)) : re, type);
}

kn_value kn_cast(kn_value x, kn_dtype dtype) {
    if (!BEGIN("cast", x)) return refused(x);
    if (!dtype_is_valid(dtype)) return refuse(x, "%d is not an element type", (int)dtype);
    return end_op(cast_value(x, dtype));
}

kn_value kn_bitcast(kn_value x, kn_dtype dtype) {
    if (!BEGIN("bitcast", x)) return refused(x);
    if (!dtype_is_valid(dtype)) return refuse(x, "%d is not an element type", (int)dtype);
    x = settled(x);
    return end_op(x->dtype == dtype ? ir_unary(IR_DETACH, x) : ir_bitcast(x, dtype));
}

/* Subtracting a zero that varies with x keeps the cleared value's bits, those of -0 too, and gives it x's derivative.
 */
static ir_node *quantized(ir_node *x, int bits) {
    ir_node *raw = ir_bitcast(x, x->dtype == KN_F64   ? KN_U64
                                 : x->dtype == KN_F32 ? KN_U32
                                                      : KN_U16),
            *wide = ir_widen(x);
    ir_node *cleared = ir_widen(ir_bitcast(ir_binary(IR_AND, raw, ir_like_bits(raw, UINT64_MAX << bits)), x->dtype));
    ir_node *zero = ir_binary(IR_SUB, ir_unary(IR_DETACH, wide), wide);
    return ir_select(is_nan(zero), wide, ir_binary(IR_SUB, cleared, zero));
}

kn_value kn_quantize(kn_value x, int bits) {
    if (!BEGIN("quantize", x)) return refused(x);
    x = settled(x);
    kn_dtype part = dtype_part(x->dtype);
    int mantissa = part == KN_F64 ? 52 : part == KN_F32 ? 23 : part == KN_F16 ? 10 : 7;
    if (!dtype_is_float(part)) return refuse(x, "%s has no mantissa", IR_TYPE(x));
    if (bits < 0 || bits > mantissa)
        return refuse(x, "cannot clear %d bits: the mantissa of %s has %d", bits, IR_TYPE(x), mantissa);
    if (part == x->dtype) return end_as(quantized(x, bits), part);
    return end_op(from_parts(quantized(real_part(x), bits), quantized(imaginary_part(x), bits)));
}
