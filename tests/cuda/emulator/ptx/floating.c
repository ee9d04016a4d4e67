/* What the floating-point instructions and conversions compute. Each rounds in the host's current mode. */
#include "floats.h"
#include "ptx/computations.h"

#include <fenv.h>
#include <float.h>

/* A NaN loses to a number, and -0 is below +0. */
#define MINIMUM(x, y, a, b) ((x) != (x) ? (b) : (y) != (y) || (x) < (y) ? (a) : (x) == (y) ? (a) | (b) : (b))
#define MAXIMUM(x, y, a, b) ((x) != (x) ? (b) : (y) != (y) || (x) > (y) ? (a) : (x) == (y) ? (a) & (b) : (b))
#define COMPARED(x, y) (ORDERED(x, y) | ((TRUTH((x) != (x)) | TRUTH((y) != (y))) & -(mode >> 3 & 1)))
#define SATURATED(x) ((x) > 1 ? 1 : (x) > 0 ? (x) : 0)

enum { IS_NAN = 1, IS_INFINITE = 2, IS_SUBNORMAL = 4, IS_NORMAL = 8 };

/* testp counts the zeros as normal. */
static inline uint64_t class_of(double x, double smallest_normal) {
    return isnan(x) ? IS_NAN : isinf(x) ? IS_INFINITE : x != 0 && fabs(x) < smallest_normal ? IS_SUBNORMAL : IS_NORMAL;
}

static inline uint64_t with_sign(uint64_t sign, uint64_t magnitude, uint64_t bits) {
    uint64_t top = (uint64_t)1 << (bits - 1);
    return (sign & top) | (magnitude & ~top);
}

static uint64_t from_f16(double x) {
    if (isnan(x)) return CANONICAL_NAN_16;
    uint64_t sign = signbit(x) ? 0x8000 : 0;
    if (isinf(x)) return sign | 0x7c00;

    /* Count units in the last place. A carry out of the fraction lands in the exponent. */
    int exponent = fabs(x) < 0x1p-14 ? -14 : (int)(from_f64(fabs(x)) >> 52) - 1023;
    double units = fabs(nearbyint(x * f64((uint64_t)(1023 + 10 - exponent) << 52)));
    uint64_t magnitude = ((uint64_t)(exponent + 14) << 10) + (uint64_t)units;
    if (magnitude < 0x7c00) return sign | magnitude;

    int rounding = fegetround();
    return sign | (rounding == FE_TONEAREST || rounding == (sign ? FE_DOWNWARD : FE_UPWARD) ? 0x7c00 : 0x7bff);
}

/* These take a whole number, and saturate. */
static inline uint64_t to_unsigned(double x, uint64_t bits) {
    return x <= 0 ? 0 : x >= f64((1023 + bits) << 52) ? U(UINT64_MAX) : (uint64_t)x;
}

static inline uint64_t to_signed(double x, uint64_t bits) {
    double limit = f64((1022 + bits) << 52);
    uint64_t largest = U(UINT64_MAX) >> 1;
    return x <= -limit ? ~largest : x >= limit ? largest : (uint64_t)(int64_t)x;
}

// clang-format off
COMPUTATION(compare_f32, COMPARED(f32(a), f32(b)))
COMPUTATION(compare_f64, COMPARED(f64(a), f64(b)))
COMPUTATION(flush_f32, a & 0x7f800000 ? a : a & 0x80000000)
COMPUTATION(saturate_f32, from_f32(SATURATED(f32(a))))
COMPUTATION(saturate_f64, from_f64(SATURATED(f64(a))))
COMPUTATION(f16_to_f64, from_f64(f16(a)))
COMPUTATION(f32_to_f64, from_f64(f32(a)))
COMPUTATION(f64_to_f16, from_f16(f64(a)))
COMPUTATION(f64_to_f32, from_f32((float)f64(a)))
/* b is what a NaN becomes. */
COMPUTATION(f64_to_unsigned, isnan(f64(a)) ? b : to_unsigned(f64(a), bits))
COMPUTATION(f64_to_signed, isnan(f64(a)) ? b : to_signed(f64(a), bits))
COMPUTATION(unsigned_to_f32, from_f32((float)U(a)))
COMPUTATION(signed_to_f32, from_f32((float)S(a)))
COMPUTATION(unsigned_to_f64, from_f64(fabs((double)U(a))))
COMPUTATION(signed_to_f64, from_f64((double)S(a)))
COMPUTATION(round_to_even, from_f64(nearbyint(f64(a))))
COMPUTATION(round_to_zero, from_f64(trunc(f64(a))))
COMPUTATION(round_down, from_f64(floor(f64(a))))
COMPUTATION(round_up, from_f64(ceil(f64(a))))

static COMPUTATION(add_f32, from_f32(f32(a) + f32(b)))
static COMPUTATION(add_f64, from_f64(f64(a) + f64(b)))
static COMPUTATION(subtract_f32, from_f32(f32(a) - f32(b)))
static COMPUTATION(subtract_f64, from_f64(f64(a) - f64(b)))
static COMPUTATION(multiply_f32, from_f32(f32(a) * f32(b)))
static COMPUTATION(multiply_f64, from_f64(f64(a) * f64(b)))
static COMPUTATION(fused_f32, from_f32(fmaf(f32(a), f32(b), f32(c))))
static COMPUTATION(fused_f64, from_f64(fma(f64(a), f64(b), f64(c))))
static COMPUTATION(divide_f32, from_f32(f32(a) / f32(b)))
static COMPUTATION(divide_f64, from_f64(f64(a) / f64(b)))
static COMPUTATION(reciprocal_f32, from_f32(1 / f32(a)))
static COMPUTATION(reciprocal_f64, from_f64(1 / f64(a)))
static COMPUTATION(root_f32, from_f32(sqrtf(f32(a))))
static COMPUTATION(root_f64, from_f64(sqrt(f64(a))))
static COMPUTATION(min_f32, from_f32(f32(MINIMUM(f32(a), f32(b), a, b))))
static COMPUTATION(min_f64, from_f64(f64(MINIMUM(f64(a), f64(b), a, b))))
static COMPUTATION(max_f32, from_f32(f32(MAXIMUM(f32(a), f32(b), a, b))))
static COMPUTATION(max_f64, from_f64(f64(MAXIMUM(f64(a), f64(b), a, b))))
static COMPUTATION(absolute_f32, from_f32(fabsf(f32(a))))
static COMPUTATION(absolute_f64, isnan(f64(a)) ? a : from_f64(fabs(f64(a))))
static COMPUTATION(negate_f32, from_f32(-f32(a)))
static COMPUTATION(negate_f64, from_f64(-f64(a)))
static COMPUTATION(copy_sign, with_sign(a, b, bits))
static COMPUTATION(test_class, TRUTH(mode & (bits == 32 ? class_of(f32(a), FLT_MIN) : class_of(f64(a), DBL_MIN))))

#define FLOATS (TYPE(F32) | TYPE(F64))
/* Halves are computed as doubles, which have enough bits for the second rounding to do no harm. */
#define DOUBLE_OR_HALF (TYPE(F64) | TYPE(F16) | TYPE(F16X2))

const operation floating_operations[] = {
    {"add", TYPE(F32), "ttt", add_f32, 0, true},
    {"add", DOUBLE_OR_HALF, "ttt", add_f64, 0, true},
    {"sub", TYPE(F32), "ttt", subtract_f32, 0, true},
    {"sub", DOUBLE_OR_HALF, "ttt", subtract_f64, 0, true},
    {"mul", TYPE(F32), "ttt", multiply_f32, 0, true},
    {"mul", DOUBLE_OR_HALF, "ttt", multiply_f64, 0, true},
    {"fma", TYPE(F32), "tttt", fused_f32, 0, true},
    {"fma", DOUBLE_OR_HALF, "tttt", fused_f64, 0, true},
    {"mad", TYPE(F32), "tttt", fused_f32, 0, true},
    {"mad", TYPE(F64), "tttt", fused_f64, 0, true},
    {"div", TYPE(F32), "ttt", divide_f32, 0, true},
    {"div", TYPE(F64), "ttt", divide_f64, 0, true},
    {"rcp", TYPE(F32), "tt", reciprocal_f32, 0, true},
    {"rcp", TYPE(F64), "tt", reciprocal_f64, 0, true},
    {"sqrt", TYPE(F32), "tt", root_f32, 0, true},
    {"sqrt", TYPE(F64), "tt", root_f64, 0, true},
    {"min", TYPE(F32), "ttt", min_f32, 0, false},
    {"min", TYPE(F64), "ttt", min_f64, 0, false},
    {"max", TYPE(F32), "ttt", max_f32, 0, false},
    {"max", TYPE(F64), "ttt", max_f64, 0, false},
    {"abs", TYPE(F32), "tt", absolute_f32, 0, false},
    {"abs", DOUBLE_OR_HALF, "tt", absolute_f64, 0, false},
    {"neg", TYPE(F32), "tt", negate_f32, 0, false},
    {"neg", DOUBLE_OR_HALF, "tt", negate_f64, 0, false},
    {"copysign", FLOATS, "ttt", copy_sign, 0, false},
    {"testp.finite", FLOATS, "pt", test_class, IS_NORMAL | IS_SUBNORMAL, false},
    {"testp.infinite", FLOATS, "pt", test_class, IS_INFINITE, false},
    {"testp.number", FLOATS, "pt", test_class, IS_NORMAL | IS_SUBNORMAL | IS_INFINITE, false},
    {"testp.notanumber", FLOATS, "pt", test_class, IS_NAN, false},
    {"testp.normal", FLOATS, "pt", test_class, IS_NORMAL, false},
    {"testp.subnormal", FLOATS, "pt", test_class, IS_SUBNORMAL, false},
    {0},
};
// clang-format on
