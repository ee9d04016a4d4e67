/* The elementary functions beside libm's long double ones, and the distance between them. */
#pragma once
#include "ir/graph/build.h"
#include "tests/support/expect.h"
#include <float.h>

#define PROMISED_ULP 4.0

typedef struct elementary {
    const char *name;
    ir_op op; /* IR_DIV stands for tan, the quotient of sin and cos */
    long double (*unary)(long double);
    long double (*binary)(long double, long double);
} elementary;

static const elementary elementaries[] = {
    {"exp", IR_EXP, expl, NULL},       {"expm1", IR_EXPM1, expm1l, NULL}, {"log", IR_LOG, logl, NULL},
    {"log1p", IR_LOG1P, log1pl, NULL}, {"tanh", IR_TANH, tanhl, NULL},    {"erf", IR_ERF, erfl, NULL},
    {"sin", IR_SIN, sinl, NULL},       {"cos", IR_COS, cosl, NULL},       {"tan", IR_DIV, tanl, NULL},
    {"sqrt", IR_SQRT, sqrtl, NULL},    {"pow", IR_POW, NULL, powl},       {"atan2", IR_ATAN2, NULL, atan2l},
    {"fmod", IR_REM, NULL, fmodl},
};
enum { ELEMENTARY_COUNT = sizeof elementaries / sizeof *elementaries };

static inline ir_node *apply_elementary(const elementary *e, ir_node *x, ir_node *y) {
    if (e->op == IR_DIV) return ir_binary(IR_DIV, ir_unary(IR_SIN, x), ir_unary(IR_COS, x));
    return e->unary ? ir_unary(e->op, x) : ir_binary(e->op, x, y);
}

/* In units of the last place of the true result. A wrong NaN, infinity or sign is infinitely far off. */
static inline double ulp_error(const elementary *e, kn_dtype dtype, double x, double y, double got) {
    long double want = e->unary ? e->unary(x) : e->binary(x, y);
    bool single = dtype == KN_F32;
    double rounded = single ? (float)want : (double)want, smallest = single ? FLT_MIN : DBL_MIN;
    if (isnan(rounded) || isnan(got)) return isnan(rounded) && isnan(got) ? 0 : INFINITY;
    if (!signbit(rounded) != !signbit(got)) return INFINITY;
    if (isinf(rounded) || want == 0) return got == rounded ? 0 : INFINITY;
    if (e->op == IR_EXP && got == 0 && want < smallest) return 0;
    return (double)ldexpl(fabsl(got - want), (single ? 23 : 52) - ilogbl(fmaxl(fabsl(want), smallest)));
}
