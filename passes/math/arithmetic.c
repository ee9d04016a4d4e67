/* From an elementwise primitive to instructions. Spelled out here are those whose meaning differs from the bare
 * instruction only at the edges: NaN, zero divisors, long shifts. */
#include "passes/math/math.h"
#include <assert.h>
#include <math.h>

lir_value expand_constant(lir_function *f, kn_dtype dtype, scalar value) {
    uint16_t bits = 0;
    if (!dtype_is_half(dtype)) return lir_constant(f, dtype, value);
    scalar_store(dtype, &bits, 0, value);
    return lir_number(f, KN_U16, bits);
}

lir_value expand_rounding(lir_function *f, ir_op op, lir_value x) {
    if (f->module->target->has_rounding && target_has_float(f->module->target, lir_dtype(f, x)))
        return lir_unary(f,
                         op == IR_FLOOR   ? LIR_FLOOR
                         : op == IR_CEIL  ? LIR_CEIL
                         : op == IR_ROUND ? LIR_ROUND
                                          : LIR_TRUNC,
                         x);
    double whole_from = is_double(f, x) ? 0x1p52 : 0x1p23;
    lir_value size = lir_unary(f, LIR_ABS, x);
    lir_value rounded = lir_with(f, LIR_SUB, lir_with(f, LIR_ADD, size, whole_from), whole_from);
    if (op != IR_ROUND) {
        lir_value exact = op == IR_TRUNC ? size : x;
        if (op != IR_TRUNC) rounded = with_sign_of(f, rounded, x);
        lir_value overshot =
            op == IR_CEIL ? lir_binary(f, LIR_LT, rounded, exact) : lir_binary(f, LIR_LT, exact, rounded);
        rounded = lir_unary(f, LIR_ABS,
                            lir_select(f, overshot, lir_with(f, LIR_ADD, rounded, op == IR_CEIL ? 1 : -1), rounded));
    }
    lir_value fractional = lir_with(f, LIR_LT, size, whole_from);
    return lir_select(f, fractional, with_sign_of(f, rounded, x), x);
}

static lir_value negate(lir_function *f, lir_value x) {
    return dtype_is_float(lir_dtype(f, x)) ? lir_unary(f, LIR_NEG, x) : lir_binary(f, LIR_SUB, number_like(f, x, 0), x);
}

/* No vector unit divides integers. A float that holds them with a digit to spare gives the same quotient. A
 * microcontroller may have to emulate that float, and divides one lane at a time. */
static lir_value divide_safe_integers(lir_function *f, lir_op op, lir_value a, lir_value b) {
    kn_dtype dtype = lir_dtype(f, a), wide = dtype_bits(dtype) == 32 ? KN_F64 : KN_F32;
    bool is_scalar = lir_lanes(f, a) == 1 && lir_lanes(f, b) == 1;
    if (dtype_bits(dtype) > 32 || is_scalar || f->module->target->is_microcontroller) return lir_binary(f, op, a, b);
    lir_value quotient =
        lir_convert(f, lir_binary(f, LIR_DIV, lir_convert(f, a, wide), lir_convert(f, b, wide)), dtype);
    return op == LIR_DIV ? quotient : minus(f, a, times(f, quotient, b));
}

static lir_value divide_integers(lir_function *f, lir_op op, lir_value a, lir_value b) {
    int64_t known;
    if (lir_is_integer(f, b, &known) && known > 0) return lir_binary(f, op, a, b);
    lir_value by_zero = lir_with(f, LIR_EQ, b, 0);
    lir_value by_minus_one = dtype_is_signed(lir_dtype(f, b)) ? lir_with(f, LIR_EQ, b, -1) : by_zero;
    lir_value trapping = lir_binary(f, LIR_OR, by_zero, by_minus_one);
    lir_value result = divide_safe_integers(f, op, a, lir_select(f, trapping, number_like(f, b, 1), b));
    return op == LIR_REM ? result : lir_select(f, trapping, lir_binary(f, LIR_MUL, a, b), result);
}

static lir_value shift(lir_function *f, lir_op op, lir_value a, lir_value b) {
    kn_dtype dtype = lir_dtype(f, a);
    int64_t known, last = dtype_bits(dtype) - 1;
    if (lir_is_integer(f, b, &known) && known >= 0 && known <= last) return lir_binary(f, op, a, b);
    lir_value in_range = lir_with(f, LIR_EQ, lir_with_bits(f, LIR_AND, b, ~last), 0);
    lir_value shifted = lir_binary(f, op, a, lir_select(f, in_range, b, number_like(f, b, (double)last)));
    return op == LIR_SHR && dtype_is_signed(dtype) ? shifted : lir_select(f, in_range, shifted, number_like(f, a, 0));
}

static lir_value extreme(lir_function *f, ir_op op, lir_value a, lir_value b) {
    if (lir_dtype(f, a) == KN_BOOL) return lir_binary(f, op == IR_MAX ? LIR_OR : LIR_AND, a, b);
    lir_value unless_nan = op == IR_MAX ? lir_max(f, b, a) : lir_min(f, b, a);
    if (!dtype_is_float(lir_dtype(f, a))) return unless_nan;
    /* With b for the NaN, LLVM would join both tests, and a reduction would wait three times as long for each term. */
    return lir_select(f, lir_binary(f, LIR_EQ, b, b), unless_nan, number_like(f, b, NAN));
}

static lir_value upper_product(lir_function *f, lir_value a, lir_value b) {
    lir_value wide = lir_convert(f, a, KN_I64);
    return lir_convert(f, lir_with(f, LIR_SHR, times(f, wide, lir_convert(f, b, KN_I64)), 32), KN_I32);
}

lir_value expand_op(lir_function *f, ir_op op, kn_dtype result, const lir_value *operands) {
    lir_value a = operands[0], b = operands[ir_ops[op].operands > 1];
    bool is_float = dtype_is_float(lir_dtype(f, a));
    switch (op) {
    case IR_NEG: return negate(f, a);
    case IR_ABS:
        return is_float ? lir_unary(f, LIR_ABS, a) : dtype_is_signed(lir_dtype(f, a)) ? lir_max(f, a, negate(f, a)) : a;
    case IR_RELU: return lir_max(f, number_like(f, a, 0), a);
    case IR_NOT: return lir_with(f, LIR_XOR, a, -1);
    case IR_SQRT: return expand_sqrt(f, a);
    case IR_FLOOR:
    case IR_CEIL:
    case IR_ROUND:
    case IR_TRUNC: return expand_rounding(f, op, a);
    case IR_EXP: return expand_exp(f, a);
    case IR_EXPM1: return expand_expm1(f, a);
    case IR_LOG: return expand_log(f, a);
    case IR_LOG1P: return expand_log1p(f, a);
    case IR_SIN:
    case IR_COS: return expand_sin_or_cos(f, a, op == IR_COS);
    case IR_TANH: return expand_tanh(f, a);
    case IR_ERF: return expand_erf(f, a);
    case IR_ADD: return lir_binary(f, LIR_ADD, a, b);
    case IR_SUB: return lir_binary(f, LIR_SUB, a, b);
    case IR_MUL: return lir_binary(f, LIR_MUL, a, b);
    case IR_MUL_HIGH: return upper_product(f, a, b);
    case IR_DIV: return is_float ? lir_binary(f, LIR_DIV, a, b) : divide_integers(f, LIR_DIV, a, b);
    case IR_REM: return is_float ? expand_fmod(f, a, b) : divide_integers(f, LIR_REM, a, b);
    case IR_POW: return expand_pow(f, a, b);
    case IR_ATAN2: return expand_atan2(f, a, b);
    case IR_MAX:
    case IR_MIN: return extreme(f, op, a, b);
    case IR_SCALE: {
        lir_value product = lir_binary(f, LIR_MUL, a, b), zero = number_like(f, a, 0);
        return lir_select(f, lir_binary(f, LIR_NE, a, zero), product, zero);
    }
    case IR_AND: return lir_binary(f, LIR_AND, a, b);
    case IR_OR: return lir_binary(f, LIR_OR, a, b);
    case IR_XOR: return lir_binary(f, LIR_XOR, a, b);
    case IR_SHL: return shift(f, LIR_SHL, a, b);
    case IR_SHR: return shift(f, LIR_SHR, a, b);
    case IR_EQ: return lir_binary(f, LIR_EQ, a, b);
    case IR_NE: return lir_binary(f, LIR_NE, a, b);
    case IR_LT: return lir_binary(f, LIR_LT, a, b);
    case IR_LE: return lir_binary(f, LIR_LE, a, b);
    case IR_FMA: return lir_multiply_add(f, a, b, operands[2]);
    case IR_SELECT: return lir_select(f, a, b, operands[2]);
    case IR_BITCAST: return lir_bitcast(f, a, carrier_of(result));
    default: assert(!"not an elementwise op on reals"); return 0;
    }
}
