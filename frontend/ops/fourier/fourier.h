/* Discrete Fourier transforms as products of real values. A signal is [..., parts, n, inner], and is transformed along
 * n. It has one part if it is real, and else two. */
#pragma once
#include "frontend/ops/call.h"

enum { AXIS_PARTS = -3, AXIS_N = -2, AXIS_INNER = -1 };

/* y[k] = scale * sum of x[n] exp(sign 2 pi i n k / length). An x that is shorter than the length counts as padded with
 * zeros. Those, and what is not wanted of y, cost less. */
typedef struct fourier {
    int64_t length, wanted; /* the first so many of y */
    int sign, parts;        /* of y; with one, only its real part */
    double scale;
} fourier;

ir_node *fourier_transform(ir_node *x, fourier f);

/* ---- radices.c ---- */

enum { MOST_RADICES = 32 };

typedef struct radices {
    int count; /* 0 if the length has a prime factor that is too large */
    int64_t at[MOST_RADICES];
    double cost; /* for each number, in multiply-adds / 2 */
} radices;

/* The factors of a length, in the order of their passes over a signal like x. */
radices choose_radices(const fourier *f, const ir_node *x);
/* The length of at least `least` whose transform is cheapest. */
int64_t quickest_length(int64_t least, const ir_node *x);

/* ---- passes.c ---- */

/* x with other last axes in place of so many. */
ir_node *with_last_axes(ir_node *x, int replaced, ir_dims axes);
/* exp(sign 2 pi i turns / period) as a signal, for i64 turns [n] that are not negative. */
ir_node *unit_roots(ir_node *turns, int64_t period, int sign, kn_dtype type);
/* A complex product. The factor's first axis has its parts, and all its axes broadcast to the last ones of x. */
ir_node *signal_product(ir_node *x, ir_node *factor);

/* ---- chirp.c ---- */

ir_node *by_convolution(ir_node *x, fourier f);

/* ---- rows.c ---- */

/* How many rows to cut a signal into; 0 if it is best left whole. */
int64_t rows_for(const fourier *f, ir_node *x);
ir_node *by_rows(ir_node *x, fourier f, int64_t rows);
