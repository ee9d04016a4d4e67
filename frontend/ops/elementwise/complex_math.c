/* The formulas for complex values, arranged so that they overflow no earlier than their results. */
#include "frontend/ops/elementwise/complex.h"
#include <math.h>

static ir_node *add(ir_node *a, ir_node *b) { return ir_binary(IR_ADD, a, b); }
static ir_node *sub(ir_node *a, ir_node *b) { return ir_binary(IR_SUB, a, b); }
static ir_node *mul(ir_node *a, ir_node *b) { return ir_binary(IR_MUL, a, b); }
static ir_node *over(ir_node *a, ir_node *b) { return ir_binary(IR_DIV, a, b); }
static ir_node *neg(ir_node *x) { return ir_unary(IR_NEG, x); }
static ir_node *half(ir_node *x) { return ir_with(IR_MUL, x, 0.5); }
static ir_node *size_of(ir_node *x) { return ir_unary(IR_ABS, x); }
static ir_node *is_zero(ir_node *x) { return ir_with(IR_EQ, x, 0); }
static ir_node *is_infinite(ir_node *x) { return ir_with(IR_EQ, size_of(x), INFINITY); }
static ir_node *both(ir_node *a, ir_node *b) { return ir_binary(IR_AND, a, b); }
static ir_node *negated_if(ir_node *condition, ir_node *x) { return ir_select(condition, neg(x), x); }
static ir_node *times_i(ir_node *z) { return from_parts(neg(imaginary_part(z)), real_part(z)); }
static ir_node *over_i(ir_node *z) { return from_parts(imaginary_part(z), neg(real_part(z))); }

ir_node *with_each_part(ir_op op, ir_node *z, ir_node *real) {
    if (!dtype_is_complex(z->dtype)) return apply(op, z, real);
    return from_parts(apply(op, real_part(z), real), apply(op, imaginary_part(z), real));
}

ir_node *squared_magnitude(ir_node *z) {
    if (!dtype_is_complex(z->dtype)) return mul(z, z);
    return add(squared_magnitude(real_part(z)), squared_magnitude(imaginary_part(z)));
}

static ir_node *has_sign_bit(ir_node *x) {
    return ir_with(IR_LT, ir_bitcast(x, x->dtype == KN_F64 ? KN_I64 : KN_I32), 0);
}

ir_node *complex_mul(ir_node *z, ir_node *w) {
    ir_node *a = real_part(z), *b = imaginary_part(z), *c = real_part(w), *d = imaginary_part(w);
    return from_parts(sub(mul(a, c), mul(b, d)), add(mul(a, d), mul(b, c)));
}

static ir_node *real_part_dominates(ir_node *z) {
    return ir_binary(IR_LE, size_of(imaginary_part(z)), size_of(real_part(z)));
}

/* Smith's method, which squares nothing and so does not overflow early. */
ir_node *complex_div(ir_node *z, ir_node *w) {
    ir_node *a = real_part(z), *b = imaginary_part(z), *c = real_part(w), *d = imaginary_part(w);
    ir_node *flat = real_part_dominates(w), *large = ir_select(flat, c, d), *small = ir_select(flat, d, c);
    ir_node *ratio = over(small, ir_select(is_zero(large), ir_like(large, 1), large));
    ir_node *divisor = add(large, mul(small, ratio));
    ir_node *re = add(ir_select(flat, a, b), mul(ir_select(flat, b, a), ratio));
    ir_node *im = sub(ir_select(flat, b, neg(a)), mul(ir_select(flat, a, neg(b)), ratio));
    return from_parts(over(re, divisor), over(im, divisor));
}

/* k to a power, for the power of four k that lets the parts of k z be squared without overflow or underflow. */
static ir_node *safe_scale(ir_node *z, double power) {
    bool wide = z->dtype == KN_C128;
    ir_node *size = ir_binary(IR_MAX, size_of(real_part(z)), size_of(imaginary_part(z)));
    ir_node *tiny = ir_with(IR_LT, size, wide ? 0x1p-500 : 0x1p-60),
            *moderate = ir_with(IR_LT, size, wide ? 0x1p500 : 0x1p60);
    return ir_select(tiny, ir_like(size, exp2(power * (wide ? 564 : 88))),
                     ir_select(moderate, ir_like(size, 1), ir_like(size, exp2(power * (wide ? -514 : -66)))));
}

/* |k z|, which is infinite if either part is, even beside a NaN. */
static ir_node *scaled_abs(ir_node *z) {
    ir_node *root = ir_unary(IR_SQRT, squared_magnitude(with_each_part(IR_MUL, z, safe_scale(z, 1))));
    return ir_select(kn_isinf(z), ir_like(root, INFINITY), root);
}

ir_node *complex_abs(ir_node *z) {
    ir_node *scaled = scaled_abs(z);
    return ir_select(is_zero(scaled), ir_like(scaled, 0), mul(scaled, safe_scale(z, -1)));
}

ir_node *complex_sqrt(ir_node *z) {
    ir_node *a = real_part(z), *b = imaginary_part(z), *left = ir_with(IR_LT, a, 0), *below = has_sign_bit(b);
    ir_node *mean = half(add(mul(negated_if(left, a), safe_scale(z, 1)), scaled_abs(z)));
    ir_node *large = mul(ir_unary(IR_SQRT, mean), safe_scale(z, -0.5));
    ir_node *small = ir_select(is_zero(large), b, over(b, add(large, large)));
    ir_node *root =
        from_parts(ir_select(left, negated_if(below, small), large), ir_select(left, negated_if(below, large), small));
    return ir_select(is_infinite(b), from_parts(ir_like(b, INFINITY), b), root);
}

/* A product in which an exact zero wins over a factor that has overflowed. */
static ir_node *times_growth(ir_node *x, ir_node *growth) {
    return mul(x, ir_select(both(is_zero(x), is_infinite(growth)), kn_sign(growth), growth));
}

ir_node *complex_exp(ir_node *z) {
    ir_node *growth = ir_unary(IR_EXP, real_part(z)), *b = imaginary_part(z);
    return from_parts(mul(ir_unary(IR_COS, b), growth), times_growth(ir_unary(IR_SIN, b), growth));
}

ir_node *complex_expm1(ir_node *z) {
    ir_node *b = imaginary_part(z), *sine = ir_unary(IR_SIN, half(b));
    ir_node *re = sub(mul(ir_unary(IR_EXPM1, real_part(z)), ir_unary(IR_COS, b)), mul(add(sine, sine), sine));
    return from_parts(re, imaginary_part(complex_exp(z)));
}

/* `excess` is |z|^2 - 1, computed without cancellation. */
static ir_node *logarithm(ir_node *z, ir_node *excess) {
    ir_node *far = sub(ir_unary(IR_LOG, scaled_abs(z)), ir_unary(IR_LOG, safe_scale(z, 1)));
    return from_parts(ir_select(ir_with(IR_LT, size_of(excess), 0.5), half(ir_unary(IR_LOG1P, excess)), far),
                      ir_binary(IR_ATAN2, imaginary_part(z), real_part(z)));
}

ir_node *complex_log(ir_node *z) {
    ir_node *a = real_part(z), *b = imaginary_part(z), *flat = real_part_dominates(z);
    ir_node *large = ir_select(flat, a, b), *small = ir_select(flat, b, a);
    return logarithm(z, add(mul(ir_with(IR_SUB, large, 1), ir_with(IR_ADD, large, 1)), mul(small, small)));
}

ir_node *complex_log1p(ir_node *z) {
    ir_node *a = real_part(z), *b = imaginary_part(z);
    return logarithm(from_parts(ir_with(IR_ADD, a, 1), b), add(mul(a, ir_with(IR_ADD, a, 2)), mul(b, b)));
}

static ir_node *real_sinh(ir_node *x) { return half(sub(ir_unary(IR_EXPM1, x), ir_unary(IR_EXPM1, neg(x)))); }
static ir_node *real_cosh(ir_node *x) { return half(add(ir_unary(IR_EXP, x), ir_unary(IR_EXP, neg(x)))); }

ir_node *complex_sin(ir_node *z) {
    ir_node *a = real_part(z), *b = imaginary_part(z);
    return from_parts(times_growth(ir_unary(IR_SIN, a), real_cosh(b)), mul(ir_unary(IR_COS, a), real_sinh(b)));
}

ir_node *complex_cos(ir_node *z) {
    ir_node *a = real_part(z), *b = imaginary_part(z);
    return from_parts(mul(ir_unary(IR_COS, a), real_cosh(b)), neg(times_growth(ir_unary(IR_SIN, a), real_sinh(b))));
}

/* (tanh a + i sin b cos b sech^2 a) / (tanh^2 a + cos^2 b sech^2 a), in which nothing grows with a. */
ir_node *complex_tanh(ir_node *z) {
    ir_node *a = real_part(z), *b = imaginary_part(z), *t = ir_unary(IR_TANH, a), *cosine = ir_unary(IR_COS, b);
    ir_node *decay = ir_unary(IR_EXP, ir_with(IR_MUL, negated_if(ir_with(IR_LT, a, 0), a), -2));
    ir_node *damped = mul(cosine, over(ir_with(IR_MUL, decay, 4), squared_magnitude(ir_with(IR_ADD, decay, 1))));
    return with_each_part(IR_DIV, from_parts(t, mul(ir_unary(IR_SIN, b), damped)), add(mul(t, t), mul(cosine, damped)));
}

ir_node *complex_tan(ir_node *z) { return over_i(complex_tanh(times_i(z))); }
