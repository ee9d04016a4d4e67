/* Unary and binary ops, bits, logic and complex parts. */
#include "tests/ops/table.h"

static kn_dtype signed_of(kn_dtype t) {
    int bits = dtype_bits(t);
    return bits == 8 ? KN_I8 : bits == 16 ? KN_I16 : bits == 32 ? KN_I32 : KN_I64;
}

// clang-format off
#define ROWS(X) \
    X(neg, T_ANY, 0, kn_neg(A)) \
    X(abs, T_ANY, 0, kn_abs(A)) \
    X(sign, T_ANY, 0, kn_sign(A)) \
    X(square, T_ANY, 0, kn_square(A)) \
    X(reciprocal_or_zero, T_ANY, 0, kn_reciprocal_or_zero(kn_where(INDICES(c->shape, 2), POSITIVE, kn_integer(c->graph, 0)))) \
    X(exp, T_ANY, 0, kn_exp(A)) \
    X(expm1, T_ANY, 0, kn_expm1(A)) \
    X(sin, T_ANY, 0, kn_sin(A)) \
    X(cos, T_ANY, 0, kn_cos(A)) \
    X(tanh, T_ANY, 0, kn_tanh(A)) \
    X(real, T_ANY, 0, kn_real(A)) \
    X(imag, T_ANY, 0, kn_imag(A)) \
    X(conj, T_ANY, 0, kn_conj(A)) \
    X(sqrt, T_ANY, 0, kn_sqrt(POSITIVE)) \
    X(rsqrt, T_ANY, 0, kn_rsqrt(POSITIVE)) \
    X(reciprocal, T_ANY, 0, kn_reciprocal(POSITIVE)) \
    X(log, T_ANY, 0, kn_log(POSITIVE)) \
    X(log1p, T_ANY, 0, kn_log1p(POSITIVE)) \
    X(tan, T_ANY, 0, kn_tan(FRACTION)) \
    X(log2, T_REAL, 0, kn_log2(POSITIVE)) \
    X(log10, T_REAL, 0, kn_log10(POSITIVE)) \
    X(asin, T_REAL, 0, kn_asin(FRACTION)) \
    X(acos, T_REAL, 0, kn_acos(FRACTION)) \
    X(atan, T_REAL, 0, kn_atan(A)) \
    X(sinh, T_REAL, 0, kn_sinh(A)) \
    X(cosh, T_REAL, 0, kn_cosh(A)) \
    X(asinh, T_REAL, 0, kn_asinh(A)) \
    X(acosh, T_REAL, 0, kn_acosh(kn_affine(POSITIVE, 1, 1))) \
    X(atanh, T_REAL, 0, kn_atanh(FRACTION)) \
    X(hypot, T_REAL, 0, kn_hypot(A, B)) \
    X(logaddexp, T_REAL, 0, kn_logaddexp(A, B)) \
    X(phase, T_ANY, 0, kn_phase(A)) \
    X(erf, T_REAL, 0, kn_erf(A)) \
    X(relu, T_REAL, 0, kn_relu(A)) \
    X(floor, T_REAL, 0, kn_floor(A)) \
    X(ceil, T_REAL, 0, kn_ceil(A)) \
    X(round, T_REAL, 0, kn_round(A)) \
    X(trunc, T_REAL, 0, kn_trunc(A)) \
    X(isnan, T_ANY, 0, kn_isnan(EXTREMES)) \
    X(isinf, T_ANY, 0, kn_isinf(EXTREMES)) \
    X(cast_to_i16, T_ANY, 0, kn_cast(EXTREMES, KN_I16)) \
    X(cast_to_bf16, T_ANY, NOT_SMOOTH, kn_cast(A, KN_BF16)) \
    X(cast_to_c128, T_ANY, 0, kn_cast(A, KN_C128)) \
    X(bitcast, T_NUMBER | T_HALF, 0, kn_bitcast(A, signed_of(c->dtype))) \
    X(affine, T_ANY, 0, kn_affine(A, -1.5, 0.25)) \
    X(quantize, T_INEXACT, NOT_SMOOTH, kn_quantize(A, 5)) \
    X(add, T_ANY, 0, kn_add(A, B)) \
    X(sub, T_ANY, 0, kn_sub(B, A)) \
    X(mul, T_ANY, 0, kn_mul(A, B)) \
    X(mul_by_scalar, T_ANY, 0, kn_mul(kn_scalar(c->graph, 0.3), A)) \
    X(div, T_ANY, 0, kn_div(B, POSITIVE)) \
    X(floor_div, T_REAL, 0, kn_floor_div(EXTREMES, EXTREMES)) \
    X(rem, T_REAL, 0, kn_rem(A, POSITIVE)) \
    X(mod, T_REAL, 0, kn_mod(A, kn_neg(POSITIVE))) \
    X(mod_of_extremes, T_REAL, 0, kn_mod(EXTREMES, EXTREMES)) \
    X(pow, T_ANY, 0, kn_pow(POSITIVE, B)) \
    X(pow_to_constant, T_ANY, 0, kn_pow(A, kn_integer(c->graph, 3))) \
    X(maximum, T_REAL, 0, kn_maximum(A, B)) \
    X(minimum, T_REAL, 0, kn_minimum(A, B)) \
    X(atan2, T_REAL, 0, kn_atan2(A, B)) \
    X(and, T_BITS, 0, kn_and(EXTREMES, B)) \
    X(or, T_BITS, 0, kn_or(EXTREMES, B)) \
    X(xor, T_BITS, 0, kn_xor(EXTREMES, B)) \
    X(not, T_BITS, 0, kn_not(A)) \
    X(shift_left, T_BITS, 0, kn_shift_left(A, EXTREMES)) \
    X(shift_right, T_BITS, 0, kn_shift_right(EXTREMES, EXTREMES)) \
    X(eq, T_ANY, 0, kn_eq(EXTREMES, EXTREMES)) \
    X(ne, T_ANY, 0, kn_ne(EXTREMES, EXTREMES)) \
    X(lt, T_REAL, 0, kn_lt(EXTREMES, EXTREMES)) \
    X(le, T_REAL, 0, kn_le(EXTREMES, EXTREMES)) \
    X(gt, T_REAL, 0, kn_gt(EXTREMES, EXTREMES)) \
    X(ge, T_REAL, 0, kn_ge(EXTREMES, EXTREMES)) \
    X(where, T_ANY, 0, kn_where(INDICES(c->shape, 2), A, B)) \
    X(clamp, T_REAL, 0, kn_clamp(A, -1, 1)) \
    X(clamp_between, T_REAL, 0, kn_clamp_between(A, B, POSITIVE)) \
    X(allclose, T_ANY, 0, kn_allclose(A, B, 0.5, 3)) \
    X(equal, T_ANY, 0, kn_equal(A, A)) \
    X(complex, T_REAL, 0, kn_complex(A, B)) \
    X(polar, T_REAL, 0, kn_polar(A, B))
// clang-format on

OP_TABLE(ROWS)
