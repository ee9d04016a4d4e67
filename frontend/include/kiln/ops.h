/* Tensor ops. Where nothing is said, they take every element type, and broadcast and count negative axes as NumPy does.
 * Types promote as in JAX with 64-bit types on. Whatever needs an order refuses complex values. */
#ifndef KILN_OPS_H
#define KILN_OPS_H

#include "kiln/graph.h"

#define KN_AXES KN_SHAPE
/* An open end of a slice. */
#define KN_OPEN INT64_MIN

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
/* `value`, in the type and shape of x. */
KN_API kn_value kn_full_like(kn_value x, double value);
/* 0, in the type and shape of x. */
KN_API kn_value kn_zeros_like(kn_value x);
/* 1, in the type and shape of x. */
KN_API kn_value kn_ones_like(kn_value x);
/* start, start + step, ... up to but without `stop`. The step may be negative, but not 0. */
KN_API kn_value kn_arange(kn_graph *graph, kn_dtype dtype, double start, double stop, double step);
/* A matrix with 1 on its diagonal and 0 elsewhere. */
KN_API kn_value kn_eye(kn_graph *graph, kn_dtype dtype, int64_t rows, int64_t columns);

/* ---- Unary. Functions of reals take integers as f32, or as f64 if they have 64 bits. ---- */

/* -x */
KN_API kn_value kn_neg(kn_value x);
/* |x|, which is real for a complex x. Its gradient at 0 is 0. */
KN_API kn_value kn_abs(kn_value x);
/* x / |x|; a zero or a NaN stays as it is. */
KN_API kn_value kn_sign(kn_value x);
/* x * x */
KN_API kn_value kn_square(kn_value x);
/* The principal square root. */
KN_API kn_value kn_sqrt(kn_value x);
/* 1 / sqrt(x) */
KN_API kn_value kn_rsqrt(kn_value x);
/* 1 / x */
KN_API kn_value kn_reciprocal(kn_value x);
/* 1 / x, but 0, with a gradient of 0, where x is 0. */
KN_API kn_value kn_reciprocal_or_zero(kn_value x);
/* e to the x. */
KN_API kn_value kn_exp(kn_value x);
/* exp(x) - 1, accurate near 0. */
KN_API kn_value kn_expm1(kn_value x);
/* The principal natural logarithm. */
KN_API kn_value kn_log(kn_value x);
/* log(1 + x), accurate near 0. */
KN_API kn_value kn_log1p(kn_value x);
/* The logarithm of a real x to the base 2. That of a normal power of 2 is whole. */
KN_API kn_value kn_log2(kn_value x);
/* The logarithm of a real x to the base 10. */
KN_API kn_value kn_log10(kn_value x);
/* The sine. */
KN_API kn_value kn_sin(kn_value x);
/* The cosine. */
KN_API kn_value kn_cos(kn_value x);
/* The tangent. */
KN_API kn_value kn_tan(kn_value x);
/* The inverse sine of a real x, in [-pi/2, pi/2]. */
KN_API kn_value kn_asin(kn_value x);
/* The inverse cosine of a real x, in [0, pi]. */
KN_API kn_value kn_acos(kn_value x);
/* The inverse tangent of a real x, in [-pi/2, pi/2]. */
KN_API kn_value kn_atan(kn_value x);
/* The hyperbolic sine of a real x. */
KN_API kn_value kn_sinh(kn_value x);
/* The hyperbolic cosine of a real x. */
KN_API kn_value kn_cosh(kn_value x);
/* The hyperbolic tangent. */
KN_API kn_value kn_tanh(kn_value x);
/* The inverse hyperbolic sine of a real x. */
KN_API kn_value kn_asinh(kn_value x);
/* The inverse hyperbolic cosine of a real x; NaN below 1. */
KN_API kn_value kn_acosh(kn_value x);
/* The inverse hyperbolic tangent of a real x; NaN beyond 1 and -1. */
KN_API kn_value kn_atanh(kn_value x);
/* The error function of a real x. */
KN_API kn_value kn_erf(kn_value x);
/* Rounds a real x down. Like the next three, it leaves integers as they are. */
KN_API kn_value kn_floor(kn_value x);
/* Rounds up. */
KN_API kn_value kn_ceil(kn_value x);
/* Rounds to the nearest whole number, and a half to the even one. */
KN_API kn_value kn_round(kn_value x);
/* Rounds towards 0. */
KN_API kn_value kn_trunc(kn_value x);
/* Whether x, or either part of it, is NaN. */
KN_API kn_value kn_isnan(kn_value x);
/* Whether x, or either part of it, is infinite. */
KN_API kn_value kn_isinf(kn_value x);
/* To any type. A float truncates and saturates into an integer, NaN to 0; a real type takes the real part. */
KN_API kn_value kn_cast(kn_value x, kn_dtype dtype);
/* The same bits as another integer or floating type of the same size. No derivative passes. */
KN_API kn_value kn_bitcast(kn_value x, kn_dtype dtype);
/* a * x + b */
KN_API kn_value kn_affine(kn_value x, double a, double b);
/* Clears the lowest `bits` bits of the mantissa of a finite float, or of both parts. The gradient passes unchanged. */
KN_API kn_value kn_quantize(kn_value x, int bits);

/* ---- Binary. Integers wrap, and give 0 for a divisor of 0. ---- */

/* a + b */
KN_API kn_value kn_add(kn_value a, kn_value b);
/* a - b */
KN_API kn_value kn_sub(kn_value a, kn_value b);
/* a * b */
KN_API kn_value kn_mul(kn_value a, kn_value b);
/* a / b; integers divide as floats. */
KN_API kn_value kn_div(kn_value a, kn_value b);
/* The quotient of reals, rounded down. */
KN_API kn_value kn_floor_div(kn_value a, kn_value b);
/* The remainder with the sign of a, as in C. */
KN_API kn_value kn_rem(kn_value a, kn_value b);
/* The remainder with the sign of b, as in Python. */
KN_API kn_value kn_mod(kn_value a, kn_value b);
/* a to the power b. Between integers, a negative power is 0 unless a is 1 or -1. */
KN_API kn_value kn_pow(kn_value a, kn_value b);
/* The larger; NaN if either is. Equal operands share the gradient. */
KN_API kn_value kn_maximum(kn_value a, kn_value b);
/* The smaller; NaN if either is. */
KN_API kn_value kn_minimum(kn_value a, kn_value b);
/* The angle of the real point (x, y), in [-pi, pi]. */
KN_API kn_value kn_atan2(kn_value y, kn_value x);
/* sqrt(a * a + b * b) of reals, without overflow. Its gradient at the origin is 0. */
KN_API kn_value kn_hypot(kn_value a, kn_value b);
/* log(exp(a) + exp(b)) of reals, without overflow. */
KN_API kn_value kn_logaddexp(kn_value a, kn_value b);

/* ---- Bits and logic. Bit ops take bools and integers; comparisons give bools. ---- */

/* a & b */
KN_API kn_value kn_and(kn_value a, kn_value b);
/* a | b */
KN_API kn_value kn_or(kn_value a, kn_value b);
/* a ^ b */
KN_API kn_value kn_xor(kn_value a, kn_value b);
/* ~x, or !x for bools. */
KN_API kn_value kn_not(kn_value x);
/* a << b; 0 if b is negative or at least the width. */
KN_API kn_value kn_shift_left(kn_value a, kn_value b);
/* a >> b, keeping the sign; 0 or -1 if b is negative or at least the width. */
KN_API kn_value kn_shift_right(kn_value a, kn_value b);
/* a == b */
KN_API kn_value kn_eq(kn_value a, kn_value b);
/* a != b */
KN_API kn_value kn_ne(kn_value a, kn_value b);
/* a < b */
KN_API kn_value kn_lt(kn_value a, kn_value b);
/* a <= b */
KN_API kn_value kn_le(kn_value a, kn_value b);
/* a > b */
KN_API kn_value kn_gt(kn_value a, kn_value b);
/* a >= b */
KN_API kn_value kn_ge(kn_value a, kn_value b);
/* `yes` where the condition is not 0, else `no`. The other branch adds nothing to a gradient, even where it is NaN. */
KN_API kn_value kn_where(kn_value condition, kn_value yes, kn_value no);
/* x held within lo <= hi, which may be infinite. NaN stays, and so does an integer type if the bounds are whole. The
 * gradient at a bound is 0. */
KN_API kn_value kn_clamp(kn_value x, double lo, double hi);
/* minimum(maximum(x, lo), hi), for bounds that are tensors. */
KN_API kn_value kn_clamp_between(kn_value x, kn_value lo, kn_value hi);
/* A bool scalar: whether everywhere a == b, or both are finite and |a - b| <= absolute + relative * |b|. */
KN_API kn_value kn_allclose(kn_value a, kn_value b, double relative, double absolute);
/* A bool scalar: whether the shapes are the same and all elements are equal. */
KN_API kn_value kn_equal(kn_value a, kn_value b);

/* ---- Complex values. The gradient of a real loss L is dL/d(re) + i dL/d(im), so descent subtracts it. ---- */

/* re + i im, from reals. Two C numbers give a complex C number. */
KN_API kn_value kn_complex(kn_value re, kn_value im);
/* magnitude * exp(i angle), from reals. */
KN_API kn_value kn_polar(kn_value magnitude, kn_value angle);
/* The real part; a real x itself. */
KN_API kn_value kn_real(kn_value x);
/* The imaginary part; 0 for a real x. */
KN_API kn_value kn_imag(kn_value x);
/* The complex conjugate; a real x itself. */
KN_API kn_value kn_conj(kn_value x);
/* The angle in [-pi, pi]. Its gradient at 0 is 0. */
KN_API kn_value kn_phase(kn_value x);
/* The conjugate transpose over the last two axes. */
KN_API kn_value kn_adjoint(kn_value x);

/* ---- Shape ---- */

/* The same elements in another shape, of which one dimension may be -1. */
KN_API kn_value kn_reshape(kn_value x, kn_shape shape);
/* Merges the axes from `first` to `last` into one; 0 and -1 give a vector, of a scalar too. */
KN_API kn_value kn_flatten(kn_value x, int first, int last);
/* Drops an axis, which must have size 1. */
KN_API kn_value kn_squeeze(kn_value x, int axis);
/* Adds an axis of size 1, which is `axis` of the result. */
KN_API kn_value kn_unsqueeze(kn_value x, int axis);
/* Swaps two axes. */
KN_API kn_value kn_transpose(kn_value x, int first, int second);
/* Axis i of the result is axis order[i] of x. */
KN_API kn_value kn_permute(kn_value x, kn_shape order);
/* Repeats x along new leading axes and axes of size 1. */
KN_API kn_value kn_broadcast_to(kn_value x, kn_shape shape);
/* Python's start:stop:step on one axis, with KN_OPEN for an end left out. An end beyond the axis is an error. */
KN_API kn_value kn_slice(kn_value x, int axis, int64_t start, int64_t stop, int64_t step);
/* `length` elements of one axis, from `start`, which counts from the end if negative. */
KN_API kn_value kn_narrow(kn_value x, int axis, int64_t start, int64_t length);
/* Reverses one axis. */
KN_API kn_value kn_flip(kn_value x, int axis);
/* Adds elements equal to `value` at both ends of one axis. A negative amount cuts instead. */
KN_API kn_value kn_pad(kn_value x, int axis, int64_t before, int64_t after, double value);
/* Joins values along an axis that they have. */
KN_API kn_value kn_concat(int count, const kn_value *parts, int axis);
/* Joins values of one shape along a new axis. */
KN_API kn_value kn_stack(int count, const kn_value *parts, int axis);
/* Cuts an axis into `count` parts of the given sizes, or of equal size if `sizes` is NULL. Returns the first. */
KN_API kn_value kn_split(kn_value x, int axis, int count, const int64_t *sizes, kn_value *parts);
/* Repeats the whole of x so many times along each axis. The shorter of x's shape and the list gains leading 1s. */
KN_API kn_value kn_tile(kn_value x, kn_shape repeats);
/* Keeps entry (i, j) of the last two axes where j <= i + diagonal; the others are 0. */
KN_API kn_value kn_tril(kn_value x, int64_t diagonal);
/* Keeps entry (i, j) of the last two axes where j >= i + diagonal; the others are 0. */
KN_API kn_value kn_triu(kn_value x, int64_t diagonal);

/* ---- Indexed. Indices have any integer type; one that is negative or too large makes the run fail. ---- */

/* The slices of x along `axis` that the indices name; their shape replaces that axis. An embedding is axis 0. */
KN_API kn_value kn_gather(kn_value x, kn_value indices, int axis);
/* For axis 1, result[i, j] = x[i, indices[i, j]]. The ranks are equal, and the other axes broadcast. */
KN_API kn_value kn_take_along_axis(kn_value x, kn_value indices, int axis);
/* x with, for axis 1, x[i, indices[i, j]] = values[i, j]; of several for one place the last stays. The indices have
 * x's rank and broadcast along its other axes; the values broadcast to that shape and are cast to x's type. */
KN_API kn_value kn_scatter(kn_value x, kn_value indices, kn_value values, int axis);
/* The same, but each value is added to its place, in order. */
KN_API kn_value kn_scatter_add(kn_value x, kn_value indices, kn_value values, int axis);
/* Adds a last axis of size `classes`, which is 1 at each index and 0 elsewhere. */
KN_API kn_value kn_one_hot(kn_value indices, int64_t classes, kn_dtype dtype);
/* `length` elements of one axis, from a position that an integer with one element gives at run time. */
KN_API kn_value kn_slice_at(kn_value x, int axis, kn_value start, int64_t length);
/* x with `values`, which have its rank and are cast to its type, written along one axis from a run-time position. */
KN_API kn_value kn_update_at(kn_value x, int axis, kn_value start, kn_value values);
/* Sorts along an axis. Equal elements keep their order, and NaN counts as the largest. */
KN_API kn_value kn_sort(kn_value x, int axis, bool descending);
/* The i64 positions that kn_sort takes its elements from. */
KN_API kn_value kn_argsort(kn_value x, int axis, bool descending);
/* The k largest along an axis, largest first. Their i64 positions go to `indices` unless that is NULL. */
KN_API kn_value kn_topk(kn_value x, int64_t k, int axis, kn_value *indices);

/* ---- Reductions. The short forms reduce all axes; `keep` leaves the reduced ones with size 1. ---- */

/* The sum of all elements. */
KN_API kn_value kn_sum(kn_value x);
/* The sum over some axes. Bools and signed integers give i64, and unsigned ones u64. */
KN_API kn_value kn_sum_over(kn_value x, kn_shape axes, bool keep);
/* The mean of all elements. */
KN_API kn_value kn_mean(kn_value x);
/* The mean over some axes. */
KN_API kn_value kn_mean_over(kn_value x, kn_shape axes, bool keep);
/* The product of all elements. */
KN_API kn_value kn_prod(kn_value x);
/* The product over some axes, in the type of a sum. Its derivatives are right at zeros too. */
KN_API kn_value kn_prod_over(kn_value x, kn_shape axes, bool keep);
/* The largest element. */
KN_API kn_value kn_max(kn_value x);
/* The largest over some axes, which may not be empty; NaN if any is. Ties share the gradient equally. */
KN_API kn_value kn_max_over(kn_value x, kn_shape axes, bool keep);
/* The smallest element. */
KN_API kn_value kn_min(kn_value x);
/* The smallest over some axes, likewise. */
KN_API kn_value kn_min_over(kn_value x, kn_shape axes, bool keep);
/* The row-major position of the largest element. */
KN_API kn_value kn_argmax(kn_value x);
/* The i64 position of the first largest element, or the first NaN, counted row-major over the given axes. */
KN_API kn_value kn_argmax_over(kn_value x, kn_shape axes, bool keep);
/* The row-major position of the smallest element. */
KN_API kn_value kn_argmin(kn_value x);
/* The i64 position of the first smallest element, or the first NaN, likewise. */
KN_API kn_value kn_argmin_over(kn_value x, kn_shape axes, bool keep);
/* The variance of all elements. */
KN_API kn_value kn_variance(kn_value x, bool sample);
/* The sum of |x - mean|^2 over some axes, divided by the count, or by one less for a sample. It is real. */
KN_API kn_value kn_variance_over(kn_value x, kn_shape axes, bool keep, bool sample);
/* log(sum(exp(x))) of all elements. */
KN_API kn_value kn_logsumexp(kn_value x);
/* log(sum(exp(x))) over some axes, without overflow. */
KN_API kn_value kn_logsumexp_over(kn_value x, kn_shape axes, bool keep);
/* Whether any element is not 0. */
KN_API kn_value kn_any(kn_value x);
/* The same over some axes. */
KN_API kn_value kn_any_over(kn_value x, kn_shape axes, bool keep);
/* Whether no element is 0. */
KN_API kn_value kn_all(kn_value x);
/* The same over some axes. */
KN_API kn_value kn_all_over(kn_value x, kn_shape axes, bool keep);
/* Running sums along an axis, in the type of a sum. */
KN_API kn_value kn_cumsum(kn_value x, int axis);
/* Running products, in the type of a sum. Like the next three, it takes log2(size) passes over x. */
KN_API kn_value kn_cumprod(kn_value x, int axis);
/* The largest element so far along an axis; NaN from the first NaN on. */
KN_API kn_value kn_cummax(kn_value x, int axis);
/* The smallest element so far, likewise. */
KN_API kn_value kn_cummin(kn_value x, int axis);
/* log(cumsum(exp(x))) of reals, without overflow. */
KN_API kn_value kn_logcumsumexp(kn_value x, int axis);

/* ---- Products. None of them conjugates. ---- */

/* Matrix product over the last two axes, with the others broadcast. A vector on either side loses its axis. */
KN_API kn_value kn_matmul(kn_value a, kn_value b);
/* The matrix of a[i] * b[j], for two vectors. */
KN_API kn_value kn_outer(kn_value a, kn_value b);
/* x times its transpose, over the last two axes. */
KN_API kn_value kn_gram(kn_value x);
/* Einstein summation as in NumPy, such as "bij,bjk->bik", "ii" or "...i,...i->...". The operands are multiplied
 * in pairs, the cheapest pair first. */
KN_API kn_value kn_einsum(const char *equation, int count, const kn_value *operands);

/* ---- Linear algebra on the last two axes. Integers are taken as floats. ---- */

/* The x with a x = b, by elimination with partial pivoting. b is a vector, or matrices whose batch axes broadcast with
 * a's. A singular matrix gives values that are not finite. */
KN_API kn_value kn_solve(kn_value a, kn_value b);
/* The same, reading only the upper or the lower triangle of a, and taking its diagonal for 1 if `unit_diagonal`. */
KN_API kn_value kn_triangular_solve(kn_value a, kn_value b, bool upper, bool unit_diagonal);
/* The lower triangular L with L adjoint(L) = (a + adjoint(a)) / 2. It holds NaN if that is not positive definite. */
KN_API kn_value kn_cholesky(kn_value a);
/* The determinant. Its gradient is the matrix of cofactors, for a singular matrix too. */
KN_API kn_value kn_det(kn_value a);

/* ---- Fourier transforms along one axis, of any length, as in NumPy. Integers and halves are taken as floats. ---- */

/* The complex spectrum of x, which is first cut or padded with zeros to `length`, unless that is 0. */
KN_API kn_value kn_fft(kn_value x, int64_t length, int axis);
/* Its inverse, which divides by the length. */
KN_API kn_value kn_ifft(kn_value x, int64_t length, int axis);
/* The first length / 2 + 1 bins of the spectrum of a real x. The others are their conjugates. */
KN_API kn_value kn_rfft(kn_value x, int64_t length, int axis);
/* The real signal that has these first bins. A length of 0 stands for 2 * (bins - 1). */
KN_API kn_value kn_irfft(kn_value x, int64_t length, int axis);
/* [..., samples] to [..., frames, bins]: the kn_rfft of frames that start `hop` apart, each times the real vector
 * `window`; of a complex x, the kn_fft. If `centred`, x is first mirrored at both ends by half a window. */
KN_API kn_value kn_stft(kn_value x, kn_value window, int64_t hop, bool centred);
/* The real signal whose kn_stft is nearest to this one, cut or padded to `length` unless that is 0. A sample that no
 * window gives any weight is 0. */
KN_API kn_value kn_istft(kn_value spectrum, kn_value window, int64_t hop, bool centred, int64_t length);

#ifdef __cplusplus
}
#endif
#endif
