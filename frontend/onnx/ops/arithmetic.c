/* Elementwise arithmetic, logic and casts. */
#include "frontend/onnx/ops/quantized.h"
#include <float.h>
#include <math.h>

static ir_node *unary(onnx_op *o) { return ir_unary((ir_op)o->rule->detail, o->in[0]); }
static ir_node *binary(onnx_op *o) { return apply((ir_op)o->rule->detail, o->in[0], o->in[1]); }
static ir_node *swapped(onnx_op *o) { return apply((ir_op)o->rule->detail, o->in[1], o->in[0]); }

static ir_node *variadic(onnx_op *o) {
    ir_node *y = o->in[0];
    for (int i = 1; i < o->count; i++) y = apply((ir_op)o->rule->detail, y, required(o, i));
    return y;
}

static ir_node *mean(onnx_op *o) { return ir_with(IR_DIV, variadic(o), o->count); }
static ir_node *sign(onnx_op *o) { return kn_sign(o->in[0]); }
static ir_node *reciprocal(onnx_op *o) { return kn_reciprocal(o->in[0]); }
static ir_node *tangent(onnx_op *o) { return kn_tan(o->in[0]); }
static ir_node *arc_sine(onnx_op *o) { return kn_asin(o->in[0]); }
static ir_node *arc_cosine(onnx_op *o) { return kn_acos(o->in[0]); }
static ir_node *arc_tangent(onnx_op *o) { return kn_atan(o->in[0]); }
static ir_node *hyperbolic_sine(onnx_op *o) { return kn_sinh(o->in[0]); }
static ir_node *hyperbolic_cosine(onnx_op *o) { return kn_cosh(o->in[0]); }
static ir_node *area_sine(onnx_op *o) { return kn_asinh(o->in[0]); }
static ir_node *area_cosine(onnx_op *o) { return kn_acosh(o->in[0]); }
static ir_node *area_tangent(onnx_op *o) { return kn_atanh(o->in[0]); }
static ir_node *error_function(onnx_op *o) { return ir_cast(kn_erf(o->in[0]), o->in[0]->dtype); }
static ir_node *is_nan(onnx_op *o) { return kn_isnan(o->in[0]); }
static ir_node *where(onnx_op *o) { return choose(o->in[0], o->in[1], o->in[2]); }
static ir_node *modulo(onnx_op *o) { return (flag_attribute(o, "fmod", false) ? kn_rem : kn_mod)(o->in[0], o->in[1]); }

static ir_node *is_infinite(onnx_op *o) {
    ir_node *x = o->in[0], *never = ir_with_lengths_of(ir_full(o->g, KN_BOOL, ir_dims_of(x), 0), x);
    return ir_binary(IR_OR, flag_attribute(o, "detect_negative", true) ? ir_with(IR_EQ, x, -INFINITY) : never,
                     flag_attribute(o, "detect_positive", true) ? ir_with(IR_EQ, x, INFINITY) : never);
}

static ir_node *shift(onnx_op *o) {
    bool left = same(required_attribute(o, "direction", ATTRIBUTE_STRING)->strings.items[0], "LEFT");
    return (left ? kn_shift_left : kn_shift_right)(o->in[0], o->in[1]);
}

/* The exponent has a type of its own. Norms and GELU spell their squares and cubes this way. */
static ir_node *power(onnx_op *o) {
    ir_node *x = o->in[0], *y = o->in[1];
    if (y->size == 1 && y->rank <= x->rank && constant_data(o, y)) {
        double exponent = real_of(o, y);
        if (exponent == 2) return ir_binary(IR_MUL, x, x);
        if (exponent == 3) return ir_binary(IR_MUL, ir_binary(IR_MUL, x, x), x);
    }
    kn_dtype computed = dtype_is_float(x->dtype) ? x->dtype : dtype_is_float(y->dtype) ? KN_F64 : KN_I64;
    return ir_cast(kn_pow(ir_cast(x, computed), ir_cast(y, computed)), x->dtype);
}

/* The maximum or the minimum with a bound, but with the slope 0 at the bound itself, as in PyTorch's relu6 and clamp.
 */
static ir_node *held_by(ir_op op, ir_node *x, ir_node *bound) {
    if (!dtype_is_float(x->dtype)) return apply(op, x, bound);
    ir_node *reached = op == IR_MAX ? kn_le(x, bound) : kn_ge(x, bound);
    scalar number;
    if (dtype_is_float(x->dtype) && ir_is_splat(bound, &number) && !isnan(number.f)) /* it compiles to the op alone */
        return ir_select(reached, apply(op, ir_unary(IR_DETACH, x), bound), x);
    return choose(kn_or(reached, kn_isnan(bound)), bound, x);
}

static ir_node *clip(onnx_op *o) {
    ir_node *x = o->in[0], *bounds[2];
    if (o->opset < 11 && (o->in[1] || o->in[2])) invalid(o, "the bounds are attributes before opset 11");
    for (int i = 0; i < 2; i++) {
        if (o->opset < 11)
            bounds[i] = ir_like(x, i ? float_attribute(o, "max", FLT_MAX) : float_attribute(o, "min", -FLT_MAX));
        else
            bounds[i] = o->in[1 + i] ? ir_cast(lone(o, o->in[1 + i]), x->dtype) : NULL;
    }

    scalar low, high;
    if (dtype_is_float(x->dtype) && bounds[0] && bounds[1] && ir_is_splat(bounds[0], &low) &&
        ir_is_splat(bounds[1], &high) && low.f <= high.f)
        return kn_clamp(x, low.f, high.f);
    for (int i = 0; i < 2; i++)
        if (bounds[i]) x = held_by(i ? IR_MIN : IR_MAX, x, bounds[i]);
    return x;
}

/* ---- Casts. Their other attributes only concern 8-bit floats. ---- */

static kn_dtype target_type(onnx_op *o) {
    if (!required_int(o, "to")) invalid(o, "the type to cast to is undefined");
    return type_attribute(o, "to", KN_F32);
}

static ir_node *cast_to(onnx_op *o, kn_dtype type, int narrow_bits) {
    o->narrow = (onnx_narrow){.bits = narrow_bits};
    return narrow_bits ? low_bits(o->in[0], type, narrow_bits) : cast_with_slope(o, o->in[0], type);
}

static ir_node *cast(onnx_op *o) { return cast_to(o, target_type(o), onnx_narrow_bits(required_int(o, "to"))); }
static ir_node *cast_like(onnx_op *o) { return cast_to(o, o->in[1]->dtype, narrow_input(o, 1).bits); }

static ir_node *bit_cast(onnx_op *o) {
    kn_dtype to = target_type(o);
    if (to == KN_BOOL && o->type != KN_BOOL) unsupported(o, "to bool");
    return o->type == to ? o->in[0] : kn_bitcast(ir_cast(o->in[0], o->type == KN_BOOL ? KN_U8 : o->type), to);
}

const onnx_rule onnx_arithmetic_rules[] = {
    {"Abs", 6, "X", ON_NUMBERS, unary, IR_ABS, ""},
    {"Acos", 7, "X", ON_FLOATS, arc_cosine, 0, ""},
    {"Acosh", 9, "X", ON_FLOATS, area_cosine, 0, ""},
    {"Add", 7, "XX", ON_NUMBERS, binary, IR_ADD, ""},
    {"And", 7, "XX", AS_GIVEN, binary, IR_AND, ""},
    {"Asin", 7, "X", ON_FLOATS, arc_sine, 0, ""},
    {"Asinh", 9, "X", ON_FLOATS, area_sine, 0, ""},
    {"Atan", 7, "X", ON_FLOATS, arc_tangent, 0, ""},
    {"Atanh", 9, "X", ON_FLOATS, area_tangent, 0, ""},
    {"BitCast", 26, "X", AS_GIVEN, bit_cast, 0, "to:"},
    {"BitShift", 11, "XX", AS_GIVEN, shift, 0, "direction=LEFT|RIGHT"},
    {"BitwiseAnd", 18, "XX", AS_GIVEN, binary, IR_AND, ""},
    {"BitwiseNot", 18, "X", AS_GIVEN, unary, IR_NOT, ""},
    {"BitwiseOr", 18, "XX", AS_GIVEN, binary, IR_OR, ""},
    {"BitwiseXor", 18, "XX", AS_GIVEN, binary, IR_XOR, ""},
    {"Cast", 6, "X", AS_GIVEN, cast, 0, "to:: saturate? round_mode=up|down|nearest"},
    {"CastLike", 15, "XX", AS_GIVEN, cast_like, 0, "saturate? round_mode=up|down|nearest"},
    {"Ceil", 6, "X", ON_FLOATS, unary, IR_CEIL, ""},
    {"Clip", 6, "Xss", ON_NUMBERS, clip, 0, "<11 min max"},
    {"Cos", 7, "X", ON_FLOATS, unary, IR_COS, ""},
    {"Cosh", 9, "X", ON_FLOATS, hyperbolic_cosine, 0, ""},
    {"Div", 7, "XX", ON_NUMBERS, binary, IR_DIV, ""},
    {"Equal", 7, "XX", ON_NUMBERS, binary, IR_EQ, ""},
    {"Erf", 9, "X", ON_NUMBERS, error_function, 0, ""},
    {"Exp", 6, "X", ON_FLOATS, unary, IR_EXP, ""},
    {"Expm1", 29, "X", ON_FLOATS, unary, IR_EXPM1, ""},
    {"Floor", 6, "X", ON_FLOATS, unary, IR_FLOOR, ""},
    {"Greater", 7, "XX", ON_NUMBERS, swapped, IR_LT, ""},
    {"GreaterOrEqual", 12, "XX", ON_NUMBERS, swapped, IR_LE, ""},
    {"IsInf", 10, "X", ON_FLOATS, is_infinite, 0, "detect_negative? detect_positive?"},
    {"IsNaN", 9, "X", ON_FLOATS, is_nan, 0, ""},
    {"Less", 7, "XX", ON_NUMBERS, binary, IR_LT, ""},
    {"LessOrEqual", 12, "XX", ON_NUMBERS, binary, IR_LE, ""},
    {"Log", 6, "X", ON_FLOATS, unary, IR_LOG, ""},
    {"Log1p", 29, "X", ON_FLOATS, unary, IR_LOG1P, ""},
    {"Max", 6, "X*", ON_NUMBERS, variadic, IR_MAX, ""},
    {"Mean", 6, "X*", ON_FLOATS, mean, IR_ADD, ""},
    {"Min", 6, "X*", ON_NUMBERS, variadic, IR_MIN, ""},
    {"Mod", 10, "XX", ON_NUMBERS, modulo, 0, "fmod?"},
    {"Mul", 7, "XX", ON_NUMBERS, binary, IR_MUL, ""},
    {"Neg", 6, "X", ON_NUMBERS, unary, IR_NEG, ""},
    {"Not", 1, "X", AS_GIVEN, unary, IR_NOT, ""},
    {"Or", 7, "XX", AS_GIVEN, binary, IR_OR, ""},
    {"Pow", 7, "XS", ON_NUMBERS, power, 0, ""},
    {"Reciprocal", 6, "X", ON_FLOATS, reciprocal, 0, ""},
    {"Relu", 6, "X", ON_NUMBERS, unary, IR_RELU, ""},
    {"Round", 11, "X", ON_FLOATS, unary, IR_ROUND, ""},
    {"Sign", 9, "X", ON_NUMBERS, sign, 0, ""},
    {"Sin", 7, "X", ON_FLOATS, unary, IR_SIN, ""},
    {"Sinh", 9, "X", ON_FLOATS, hyperbolic_sine, 0, ""},
    {"Sqrt", 6, "X", ON_FLOATS, unary, IR_SQRT, ""},
    {"Sub", 7, "XX", ON_NUMBERS, binary, IR_SUB, ""},
    {"Sum", 6, "X*", ON_FLOATS, variadic, IR_ADD, ""},
    {"Tan", 7, "X", ON_FLOATS, tangent, 0, ""},
    {"Where", 9, "SXX", AS_GIVEN, where, 0, ""},
    {"Xor", 7, "XX", AS_GIVEN, binary, IR_XOR, ""},
    {0}};
