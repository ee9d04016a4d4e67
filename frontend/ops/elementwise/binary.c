/* Arithmetic on two values. */
#include "frontend/ops/elementwise/complex.h"
#include <math.h>

enum { LARGEST_UNROLLED_POWER = 64 };

/* Two operands of one type and shape. A real that was promoted still scales each part of the other alone, so its zero
 * imaginary part never meets an infinity. */
typedef struct operands {
    ir_node *a, *b;
    bool a_was_real, b_was_real;
    double known_b; /* NaN unless b is a constant */
} operands;

static ir_node *power(operands o);

static kn_value arithmetic(const char *name, ir_node *(*formula)(operands), type_rule rule, bool ordered, kn_value a,
                           kn_value b) {
    if (!BEGIN(name, a, b)) return refused(a ? a : b);
    kn_value both[] = {a, b};
    double known_b = NAN;
    is_known_number(b, &known_b);
    for (int i = 0; ordered && i < 2; i++) require_order(both[i]);
    kn_dtype type = unify_elementwise(2, both, rule);
    if (ordered) require_scalars_fit(2, (kn_value[]){a, b}, type); /* sums and products wrap anyway */
    if (formula == power) require_scalars_fit(1, &b, type);
    operands o = {both[0], both[1], !dtype_is_complex(a->dtype), !dtype_is_complex(b->dtype), known_b};
    return end_as(formula(o), type);
}

static ir_node *sum(operands o) { return ir_binary(IR_ADD, o.a, o.b); }
static ir_node *difference(operands o) { return ir_binary(IR_SUB, o.a, o.b); }
static ir_node *remainder_of(operands o) { return ir_binary(IR_REM, o.a, o.b); }
static ir_node *larger(operands o) { return ir_binary(IR_MAX, o.a, o.b); }
static ir_node *smaller(operands o) { return ir_binary(IR_MIN, o.a, o.b); }
static ir_node *angle(operands o) { return ir_binary(IR_ATAN2, o.a, o.b); }

static ir_node *product(operands o) {
    if (o.b_was_real) return with_each_part(IR_MUL, o.a, kn_real(o.b));
    return o.a_was_real ? with_each_part(IR_MUL, o.b, kn_real(o.a)) : complex_mul(o.a, o.b);
}

static ir_node *quotient(operands o) {
    return o.b_was_real ? with_each_part(IR_DIV, o.a, kn_real(o.b)) : complex_div(o.a, o.b);
}

/* Where the remainder is not 0 and its sign is not the divisor's, so that truncating has rounded up. */
static ir_node *rounded_up(ir_node *remainder, ir_node *divisor) {
    return ir_binary(IR_AND, ir_with(IR_NE, remainder, 0),
                     ir_binary(IR_XOR, ir_with(IR_LT, remainder, 0), ir_with(IR_LT, divisor, 0)));
}

/* For floats, flooring a / b would be one too high where that quotient rounds up to a whole number. */
static ir_node *floored_quotient(operands o) {
    ir_node *left = remainder_of(o), *plain = ir_binary(IR_DIV, o.a, o.b);
    ir_node *excess = ir_cast(rounded_up(left, o.b), left->dtype);
    if (!dtype_is_float(left->dtype)) return ir_binary(IR_SUB, plain, excess);
    ir_node *whole = ir_unary(IR_ROUND, ir_binary(IR_DIV, ir_binary(IR_SUB, o.a, left), o.b));
    whole = ir_binary(IR_SUB, whole, excess);
    whole = ir_select(ir_with(IR_EQ, whole, 0), ir_with(IR_MUL, plain, 0), whole);
    return ir_unary(IR_DETACH, ir_select(ir_with(IR_EQ, o.b, 0), plain, whole));
}

static ir_node *modulus(operands o) {
    ir_node *left = remainder_of(o);
    left = ir_select(rounded_up(left, o.b), ir_binary(IR_ADD, left, o.b), left);
    if (!dtype_is_float(left->dtype)) return left;
    /* Both branches are the identity, but give a zero the divisor's sign. */
    return ir_select(ir_with(IR_LT, o.b, 0), ir_unary(IR_NEG, ir_binary(IR_SUB, ir_like(left, 0), left)),
                     ir_with(IR_ADD, left, 0));
}

/* By squaring, over every bit of the exponent; the steps that a constant one does not need fold away. */
static ir_node *integer_power(ir_node *base, ir_node *exponent) {
    ir_node *power = ir_like(base, 1), *square = base;
    for (int bit = 0; bit < dtype_bits(base->dtype); bit++) {
        ir_node *set = ir_cast(ir_binary(IR_AND, exponent, ir_like_bits(exponent, UINT64_C(1) << bit)), KN_BOOL);
        power = ir_select(set, ir_binary(IR_MUL, power, square), power);
        square = ir_binary(IR_MUL, square, square);
    }
    ir_node *fraction = ir_binary(IR_AND, ir_with(IR_LT, exponent, 0), ir_with(IR_NE, ir_unary(IR_ABS, base), 1));
    return ir_select(fraction, ir_like(power, 0), power);
}

static ir_node *whole_complex_power(ir_node *z, int exponent) {
    if (exponent < 0) return complex_div(ir_like(z, 1), whole_complex_power(z, -exponent));
    if (exponent < 2) return exponent ? z : ir_with_lengths_of(ir_like(z, 1), z);
    ir_node *even = whole_complex_power(complex_mul(z, z), exponent / 2);
    return exponent % 2 ? complex_mul(even, z) : even;
}

static ir_node *complex_power(operands o) {
    if (fabs(o.known_b) <= LARGEST_UNROLLED_POWER && o.known_b == floor(o.known_b))
        return whole_complex_power(o.a, (int)o.known_b);
    ir_node *general = complex_exp(product((operands){complex_log(o.a), o.b, false, o.b_was_real, NAN}));
    ir_node *zero = ir_like(o.a, 0), *one = ir_like(o.a, 1), *positive = kn_gt(kn_real(o.b), kn_real(zero));
    ir_node *of_zero = kn_where(positive, kn_where(kn_eq(o.b, one), o.a, zero), kn_where(o.b, general, one));
    return kn_where(o.a, general, of_zero);
}

static ir_node *power(operands o) {
    if (dtype_is_complex(o.a->dtype)) return complex_power(o);
    return dtype_is_float(o.a->dtype) ? ir_binary(IR_POW, o.a, o.b) : integer_power(o.a, o.b);
}

kn_value kn_add(kn_value a, kn_value b) { return arithmetic("add", sum, AS_NUMBER, false, a, b); }
kn_value kn_sub(kn_value a, kn_value b) { return arithmetic("sub", difference, AS_NUMBER, false, a, b); }
kn_value kn_mul(kn_value a, kn_value b) { return arithmetic("mul", product, AS_NUMBER, false, a, b); }
kn_value kn_div(kn_value a, kn_value b) { return arithmetic("div", quotient, AS_FLOAT, false, a, b); }
kn_value kn_pow(kn_value a, kn_value b) { return arithmetic("pow", power, AS_NUMBER, false, a, b); }
kn_value kn_floor_div(kn_value a, kn_value b) {
    return arithmetic("floor_div", floored_quotient, AS_NUMBER, true, a, b);
}
kn_value kn_rem(kn_value a, kn_value b) { return arithmetic("rem", remainder_of, AS_NUMBER, true, a, b); }
kn_value kn_mod(kn_value a, kn_value b) { return arithmetic("mod", modulus, AS_NUMBER, true, a, b); }
kn_value kn_maximum(kn_value a, kn_value b) { return arithmetic("maximum", larger, AS_NUMBER, true, a, b); }
kn_value kn_minimum(kn_value a, kn_value b) { return arithmetic("minimum", smaller, AS_NUMBER, true, a, b); }
kn_value kn_atan2(kn_value y, kn_value x) { return arithmetic("atan2", angle, AS_FLOAT, true, y, x); }
