/* One element of an elementwise op: floats in double, integers in 64 bits. */
#include "ir/reference/reference.h"
#include <assert.h>
#include <math.h>

static double float_op(ir_op op, double a, double b, double c) {
    switch (op) {
    case IR_NEG: return -a;
    case IR_ABS: return fabs(a);
    case IR_RELU: return a < 0 ? 0 : a;
    case IR_SQRT: return sqrt(a);
    case IR_FLOOR: return floor(a);
    case IR_CEIL: return ceil(a);
    case IR_ROUND: return nearbyint(a);
    case IR_TRUNC: return trunc(a);
    case IR_EXP: return exp(a);
    case IR_EXPM1: return expm1(a);
    case IR_LOG: return log(a);
    case IR_LOG1P: return log1p(a);
    case IR_SIN: return sin(a);
    case IR_COS: return cos(a);
    case IR_TANH: return tanh(a);
    case IR_ERF: return erf(a);
    case IR_ADD: return a + b;
    case IR_SUB: return a - b;
    case IR_MUL: return a * b;
    case IR_DIV: return a / b;
    case IR_REM: return fmod(a, b);
    case IR_POW: return pow(a, b);
    case IR_ATAN2: return atan2(a, b);
    case IR_MAX: return b > a || isnan(b) ? b : a;
    case IR_MIN: return b < a || isnan(b) ? b : a;
    case IR_SCALE: return a == 0 ? 0 : a * b;
    case IR_FMA: return fma(a, b, c);
    default: assert(!"not an op on floats"); return NAN;
    }
}

static bool less(kn_dtype dtype, scalar a, scalar b) {
    return dtype_is_float(dtype) ? a.f < b.f : dtype_is_signed(dtype) ? a.i < b.i : a.u < b.u;
}

static uint64_t divide(ir_op op, bool is_signed, scalar a, scalar b) {
    if (b.u == 0) return 0;
    if (!is_signed) return op == IR_DIV ? a.u / b.u : a.u % b.u;
    if (b.i == -1) return op == IR_DIV ? -a.u : 0;
    return (uint64_t)(op == IR_DIV ? a.i / b.i : a.i % b.i);
}

/* In 64 bits; storing the result wraps it to the type. */
static uint64_t integer_op(ir_op op, kn_dtype dtype, scalar a, scalar b) {
    bool negative = dtype_is_signed(dtype) && a.i < 0, shifts_all = b.u >= (uint64_t)dtype_bits(dtype);
    switch (op) {
    case IR_NEG: return -a.u;
    case IR_ABS: return negative ? -a.u : a.u;
    case IR_RELU: return negative ? 0 : a.u;
    case IR_NOT: return dtype == KN_BOOL ? !a.u : ~a.u;
    case IR_ADD: return a.u + b.u;
    case IR_SUB: return a.u - b.u;
    case IR_MUL: return a.u * b.u;
    case IR_MUL_HIGH: return a.u * b.u >> 32;
    case IR_DIV:
    case IR_REM: return divide(op, dtype_is_signed(dtype), a, b);
    case IR_MAX: return less(dtype, a, b) ? b.u : a.u;
    case IR_MIN: return less(dtype, b, a) ? b.u : a.u;
    case IR_AND: return a.u & b.u;
    case IR_OR: return a.u | b.u;
    case IR_XOR: return a.u ^ b.u;
    case IR_SHL: return shifts_all ? 0 : a.u << b.u;
    case IR_SHR:
        if (negative) return shifts_all ? UINT64_MAX : ~(~a.u >> b.u);
        return shifts_all ? 0 : a.u >> b.u;
    default: assert(!"not an op on integers"); return 0;
    }
}

scalar reference_scalar(ir_op op, kn_dtype dtype, scalar a, scalar b, scalar c) {
    if (ir_op_compares(op)) {
        bool equal = dtype_is_float(dtype) ? a.f == b.f : a.u == b.u;
        return (scalar){.u = op == IR_EQ ? equal : op == IR_NE ? !equal : less(dtype, a, b) || (op == IR_LE && equal)};
    }
    if (op == IR_SELECT) return a.u ? b : c;
    if (dtype_is_float(dtype)) return (scalar){.f = float_op(op, a.f, b.f, c.f)};
    return (scalar){.u = integer_op(op, dtype, a, b)};
}
