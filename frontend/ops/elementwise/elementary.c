/* Functions of reals that are composed from the primitives, in forms that neither cancel nor overflow early. */
#include "frontend/ops/elementwise/complex.h"
#include <math.h>

static kn_value of_real(const char *name, ir_node *(*formula)(ir_node *), kn_value x) {
    if (!BEGIN(name, x)) return refused(x);
    if (dtype_is_complex(x->dtype)) return refuse(x, "it takes reals, not %s", IR_TYPE(x));
    kn_dtype type = unify(1, &x, AS_FLOAT);
    return end_as(formula(x), type);
}

static kn_value of_two_reals(const char *name, ir_node *(*formula)(ir_node *, ir_node *), kn_value a, kn_value b) {
    if (!BEGIN(name, a, b)) return refused(a ? a : b);
    if (dtype_is_complex(a->dtype) || dtype_is_complex(b->dtype))
        return refuse(a, "it takes reals, not %s and %s", IR_TYPE(a), IR_TYPE(b));
    kn_value both[] = {a, b};
    kn_dtype type = unify_elementwise(2, both, AS_FLOAT);
    return end_as(formula(both[0], both[1]), type);
}

/* ---- Inverse trigonometric functions ---- */

static ir_node *one_minus(ir_node *x) { return ir_binary(IR_SUB, ir_like(x, 1), x); }
static ir_node *cosine_of(ir_node *sine) { return kn_sqrt(kn_mul(one_minus(sine), ir_with(IR_ADD, sine, 1))); }
static ir_node *arc_sine(ir_node *x) { return kn_atan2(x, cosine_of(x)); }
static ir_node *arc_cosine(ir_node *x) { return kn_atan2(cosine_of(x), x); }
static ir_node *arc_tangent(ir_node *x) { return kn_atan2(x, ir_like(x, 1)); }

kn_value kn_asin(kn_value x) { return of_real("asin", arc_sine, x); }
kn_value kn_acos(kn_value x) { return of_real("acos", arc_cosine, x); }
kn_value kn_atan(kn_value x) { return of_real("atan", arc_tangent, x); }

/* ---- Hyperbolic functions ---- */

/* -x where `of` is negative. Unlike abs, it has a derivative at 0. */
static ir_node *mirrored(ir_node *x, ir_node *of) { return ir_select(ir_with(IR_LT, of, 0), kn_neg(x), x); }

static ir_node *hyperbolic_cosine(ir_node *x) {
    ir_node *root = kn_exp(ir_with(IR_MUL, mirrored(x, x), 0.5));
    ir_node *half = kn_mul(ir_with(IR_MUL, root, 0.5), root);
    return kn_add(half, kn_div(ir_like(half, 0.25), half));
}

static ir_node *hyperbolic_sine(ir_node *x) { return kn_mul(kn_tanh(x), hyperbolic_cosine(x)); }

/* Beyond 2^28, both inverses are log(2x) to the precision of a double. */
static ir_node *log_of_twice_if_large(ir_node *x, ir_node *otherwise) {
    return ir_select(ir_with(IR_LE, x, 0x1p28), otherwise, ir_with(IR_ADD, kn_log(x), M_LN2));
}

static ir_node *area_sine(ir_node *x) {
    ir_node *size = mirrored(x, x), *square = kn_square(size);
    ir_node *excess = kn_div(square, ir_with(IR_ADD, kn_sqrt(ir_with(IR_ADD, square, 1)), 1));
    return mirrored(log_of_twice_if_large(size, kn_log1p(kn_add(size, excess))), x);
}

static ir_node *area_cosine(ir_node *x) {
    ir_node *above = ir_with(IR_SUB, x, 1);
    return log_of_twice_if_large(x, kn_log1p(kn_add(above, kn_mul(kn_sqrt(above), kn_sqrt(ir_with(IR_ADD, x, 1))))));
}

static ir_node *area_tangent(ir_node *x) { return ir_with(IR_MUL, kn_sub(kn_log1p(x), kn_log1p(kn_neg(x))), 0.5); }

kn_value kn_sinh(kn_value x) { return of_real("sinh", hyperbolic_sine, x); }
kn_value kn_cosh(kn_value x) { return of_real("cosh", hyperbolic_cosine, x); }
kn_value kn_asinh(kn_value x) { return of_real("asinh", area_sine, x); }
kn_value kn_acosh(kn_value x) { return of_real("acosh", area_cosine, x); }
kn_value kn_atanh(kn_value x) { return of_real("atanh", area_tangent, x); }

/* ---- Logarithms. That of a power of the base is whole, since it is often rounded down to count digits. ---- */

/* The derivative stays that of y. */
static ir_node *rounded_where(ir_node *is_power, ir_node *y) {
    ir_node *excess = ir_unary(IR_DETACH, kn_sub(y, kn_round(y)));
    return ir_select(kn_and(is_power, kn_not(kn_isnan(excess))), kn_sub(y, excess), y);
}

static ir_node *binary_logarithm(ir_node *x) {
    bool is_double = x->dtype == KN_F64;
    ir_node *bits = ir_bitcast(x, is_double ? KN_U64 : KN_U32);
    uint64_t mantissa = (UINT64_C(1) << (is_double ? 52 : 23)) - 1;
    ir_node *is_power = ir_with(IR_EQ, ir_binary(IR_AND, bits, ir_like_bits(bits, mantissa)), 0);
    return rounded_where(is_power, ir_with(IR_MUL, kn_log(x), M_LOG2E));
}

static ir_node *decimal_logarithm(ir_node *x) {
    ir_node *y = ir_with(IR_MUL, kn_log(x), M_LOG10E);
    return rounded_where(kn_eq(x, kn_pow(ir_like(x, 10), kn_round(y))), y);
}

kn_value kn_log2(kn_value x) { return of_real("log2", binary_logarithm, x); }
kn_value kn_log10(kn_value x) { return of_real("log10", decimal_logarithm, x); }

/* ---- Of two values ---- */

static ir_node *hypotenuse(ir_node *a, ir_node *b) { return complex_abs(from_parts(a, b)); }

/* Each side of the select is the whole function, so its derivatives are right where a and b are equal too. */
static ir_node *log_of_added_powers(ir_node *a, ir_node *b) {
    ir_node *rises = kn_lt(a, b), *high = ir_select(rises, b, a), *low = ir_select(rises, a, b);
    ir_node *same_infinity = kn_and(kn_eq(a, b), kn_isinf(a));
    ir_node *gap = ir_select(same_infinity, ir_like(a, 0), kn_sub(low, high));
    return kn_add(high, kn_log1p(kn_exp(gap)));
}

kn_value kn_hypot(kn_value a, kn_value b) { return of_two_reals("hypot", hypotenuse, a, b); }
kn_value kn_logaddexp(kn_value a, kn_value b) { return of_two_reals("logaddexp", log_of_added_powers, a, b); }
