/* Tensor ops. Where nothing is said, they broadcast, promote types and count negative axes as NumPy does. */
#ifndef KILN_OPS_H
#define KILN_OPS_H

#include "kiln/graph.h"

#define KN_AXES KN_SHAPE

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Sources ---- */

/* All elements equal to `value`. */
KN_API kn_value kn_full(kn_graph *graph, kn_dtype dtype, kn_shape shape, double value);
/* All 0. */
KN_API kn_value kn_zeros(kn_graph *graph, kn_dtype dtype, kn_shape shape);
/* All 1. */
KN_API kn_value kn_ones(kn_graph *graph, kn_dtype dtype, kn_shape shape);

/* ---- Random numbers: fresh on every run, and the same in any mode and on any number of threads ---- */

/* Uniform in [lo, hi); a floating type. */
KN_API kn_value kn_uniform(kn_graph *graph, kn_dtype dtype, kn_shape shape, double lo, double hi);
/* Normally distributed; a floating type. */
KN_API kn_value kn_normal(kn_graph *graph, kn_dtype dtype, kn_shape shape, double mean, double deviation);

/* ---- Unary. Functions of reals take integers as f32, or as f64 if they have 64 bits. ---- */

/* -x */
KN_API kn_value kn_neg(kn_value x);
/* |x| */
KN_API kn_value kn_abs(kn_value x);
/* x * x */
KN_API kn_value kn_square(kn_value x);
/* The square root. */
KN_API kn_value kn_sqrt(kn_value x);
/* 1 / sqrt(x) */
KN_API kn_value kn_rsqrt(kn_value x);
/* e to the x. */
KN_API kn_value kn_exp(kn_value x);
/* The natural logarithm. */
KN_API kn_value kn_log(kn_value x);
/* The sine. */
KN_API kn_value kn_sin(kn_value x);
/* The cosine. */
KN_API kn_value kn_cos(kn_value x);
/* The hyperbolic tangent. */
KN_API kn_value kn_tanh(kn_value x);
/* The error function. */
KN_API kn_value kn_erf(kn_value x);
/* To any type. A float truncates and saturates into an integer, NaN to 0. */
KN_API kn_value kn_cast(kn_value x, kn_dtype dtype);
/* a * x + b */
KN_API kn_value kn_affine(kn_value x, double a, double b);

/* ---- Binary ---- */

/* a + b */
KN_API kn_value kn_add(kn_value a, kn_value b);
/* a - b */
KN_API kn_value kn_sub(kn_value a, kn_value b);
/* a * b */
KN_API kn_value kn_mul(kn_value a, kn_value b);
/* a / b; integers divide as floats. */
KN_API kn_value kn_div(kn_value a, kn_value b);
/* The larger; NaN if either is. */
KN_API kn_value kn_maximum(kn_value a, kn_value b);
/* The smaller; NaN if either is. */
KN_API kn_value kn_minimum(kn_value a, kn_value b);
/* a == b, as bool. */
KN_API kn_value kn_eq(kn_value a, kn_value b);
/* a < b, as bool. */
KN_API kn_value kn_lt(kn_value a, kn_value b);
/* `yes` where the condition is not 0, else `no`. The other branch adds nothing to a gradient, even where it is NaN. */
KN_API kn_value kn_where(kn_value condition, kn_value yes, kn_value no);

/* ---- Shape ---- */

/* The same elements in another shape, of which one dimension may be -1. */
KN_API kn_value kn_reshape(kn_value x, kn_shape shape);
/* Swaps two axes. */
KN_API kn_value kn_transpose(kn_value x, int first, int second);
/* Axis i of the result is axis order[i] of x. */
KN_API kn_value kn_permute(kn_value x, kn_shape order);
/* Repeats x along new leading axes and axes of size 1. */
KN_API kn_value kn_broadcast_to(kn_value x, kn_shape shape);
/* `length` elements of one axis, from `start`, which counts from the end if negative. */
KN_API kn_value kn_narrow(kn_value x, int axis, int64_t start, int64_t length);
/* Joins values along an axis that they have. */
KN_API kn_value kn_concat(int count, const kn_value *parts, int axis);

/* ---- Indexed. An index out of range makes the run fail. ---- */

/* The slices of x along `axis` that the integer indices name; their shape replaces that axis. An embedding is axis 0.
 */
KN_API kn_value kn_gather(kn_value x, kn_value indices, int axis);

/* ---- Reductions. The short forms reduce all axes; `keep` leaves the reduced ones with size 1. ---- */

/* The sum of all elements. */
KN_API kn_value kn_sum(kn_value x);
/* The sum over some axes. Bools count as i64. */
KN_API kn_value kn_sum_over(kn_value x, kn_shape axes, bool keep);
/* The mean of all elements. */
KN_API kn_value kn_mean(kn_value x);
/* The mean over some axes. */
KN_API kn_value kn_mean_over(kn_value x, kn_shape axes, bool keep);
/* The largest element. */
KN_API kn_value kn_max(kn_value x);
/* The largest over some axes; NaN if any is. Ties share the gradient equally. */
KN_API kn_value kn_max_over(kn_value x, kn_shape axes, bool keep);
/* The i64 position of the first largest element, or the first NaN, counted row-major over the given axes. */
KN_API kn_value kn_argmax_over(kn_value x, kn_shape axes, bool keep);

/* ---- Products ---- */

/* Matrix product over the last two axes, with the others broadcast. A vector on either side loses its axis. */
KN_API kn_value kn_matmul(kn_value a, kn_value b);

#ifdef __cplusplus
}
#endif
#endif
