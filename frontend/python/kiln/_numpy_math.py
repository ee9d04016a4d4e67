"""NumPy's arithmetic, statistics and products, where names or arguments differ from those of the C ops."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import kiln.ops as ops
from kiln._errors import invalid
from kiln._library import dims, lib
from kiln._numpy import axes_of, diagonal, eye, fits_a_double, moveaxis, ravel, with_rank
from kiln._trace import Dims, Operand, apply, operation, value

if TYPE_CHECKING:
    from kiln._value import Value

__all__ = [
    "absolute", "allclose", "amax", "amin", "angle", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2",
    "arctanh", "array_equal", "average", "bitwise_and", "bitwise_or", "bitwise_xor", "clip", "conjugate", "copysign",
    "count_nonzero", "cross", "cumprod", "cumsum", "deg2rad", "degrees", "diff", "divide", "dot", "einsum", "equal",
    "exp2", "floor_divide", "fmax", "fmin", "fmod", "greater", "greater_equal", "heaviside", "inner", "interp", "inv",
    "invert", "isclose", "isfinite", "kron", "left_shift", "less", "less_equal", "logical_and", "logical_not",
    "logical_or", "logical_xor", "logits_of", "median", "multiply", "nan_to_num", "nanmax", "nanmean", "nanmin",
    "nansum", "negative", "norm", "not_equal", "percentile", "polyval", "power", "ptp", "quantile", "rad2deg",
    "radians", "remainder", "right_shift", "rint", "round", "searchsorted", "signbit", "sinc", "std", "subtract",
    "tensordot", "trace", "true_divide", "var", "vdot",
]  # fmt: skip

absolute, negative, power = ops.abs, ops.neg, ops.pow
subtract, multiply, divide, true_divide = ops.sub, ops.mul, ops.div, ops.div
floor_divide, remainder, fmod = ops.floor_div, ops.mod, ops.rem
equal, not_equal, array_equal = ops.eq, ops.ne, ops.equal
less, less_equal, greater, greater_equal = ops.lt, ops.le, ops.gt, ops.ge
bitwise_and, bitwise_or, bitwise_xor, invert = ops.and_, ops.or_, ops.xor, ops.not_
left_shift, right_shift = ops.shift_left, ops.shift_right
arctan2, angle, conjugate, rint = ops.atan2, ops.phase, ops.conj, ops.round
arcsin, arccos, arctan = ops.asin, ops.acos, ops.atan
arcsinh, arccosh, arctanh = ops.asinh, ops.acosh, ops.atanh
amax, amin = ops.max, ops.min


def inexact(x: Operand) -> Value:
    """Integers as the floats that an op would take them for."""
    return value(x) * 1.0


# ---- Elementwise ----


@operation
def round(x: Operand, decimals: int = 0) -> Value:
    """Rounds to so many decimals, and a half to the even neighbour."""
    y = value(x)
    if not decimals or y.dtype.kind == "c" or (y.dtype.kind in "biu" and decimals > 0):
        return ops.round(y)
    wide, scale = ops.cast(y, np.float64), 10.0 ** abs(decimals)
    return ops.cast(ops.round(wide * scale) / scale if decimals > 0 else ops.round(wide / scale) * scale, y.dtype)


def allclose(a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8) -> Value:
    """Whether everywhere a == b, or both are finite and |a - b| <= atol + rtol * |b|."""
    return ops.allclose(a, b, rtol, atol)


@operation
def clip(x: Operand, min: Operand | None = None, max: Operand | None = None) -> Value:
    """x held within the bounds, of which either may be None."""
    if all(bound is None or fits_a_double(bound) for bound in (min, max)):
        return ops.clamp(x, -math.inf if min is None else min, math.inf if max is None else max)
    x = x if min is None else ops.maximum(x, min)
    return x if max is None else ops.minimum(x, max)  # type: ignore[return-value]


@operation
def isfinite(x: Operand) -> Value:
    """Whether x is neither NaN nor infinite."""
    return ~(ops.isnan(x) | ops.isinf(x))


@operation
def logical_not(x: Operand) -> Value:
    """Whether x is 0."""
    return ~ops.cast(x, bool)


@operation
def logical_and(a: Operand, b: Operand) -> Value:
    """Whether neither is 0."""
    return ops.cast(a, bool) & ops.cast(b, bool)


@operation
def logical_or(a: Operand, b: Operand) -> Value:
    """Whether either is not 0."""
    return ops.cast(a, bool) | ops.cast(b, bool)


@operation
def logical_xor(a: Operand, b: Operand) -> Value:
    """Whether just one is not 0."""
    return ops.cast(a, bool) ^ ops.cast(b, bool)


@operation
def isclose(a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8) -> Value:
    """Whether a == b, or both are finite and |a - b| <= atol + rtol * |b|."""
    a, b = inexact(a), inexact(b)
    return (a == b) | (isfinite(a) & isfinite(b) & (abs(a - b) <= atol + rtol * abs(b)))


@operation
def nan_to_num(x: Operand, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Value:
    """Replaces NaN and the infinities, those by default with the type's largest numbers."""
    y = value(x)
    if y.dtype.kind in "biu":
        return y
    if y.dtype.kind == "c":
        return ops.complex(*(nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf) for part in (y.real, y.imag)))

    import ml_dtypes  # whose finfo knows bfloat16 too

    largest = float(ml_dtypes.finfo(y.dtype).max)
    held = ops.where(y == math.inf, largest if posinf is None else posinf, y)
    held = ops.where(y == -math.inf, -largest if neginf is None else neginf, held)
    return ops.where(ops.isnan(y), nan, held)


@operation
def fmax(a: Operand, b: Operand) -> Value:
    """The larger; NaN only if both are."""
    return ops.where(ops.isnan(b) | ops.gt(a, b), a, b)


@operation
def fmin(a: Operand, b: Operand) -> Value:
    """The smaller; NaN only if both are."""
    return ops.where(ops.isnan(b) | ops.lt(a, b), a, b)


@operation
def signbit(x: Operand) -> Value:
    """Whether x is negative, or -0."""
    y = value(x)
    return (y if y.dtype.kind in "biu" else ops.bitcast(y[None], f"i{y[None].dtype.itemsize}")[0]) < 0


@operation
def copysign(x: Operand, sign: Operand) -> Value:
    """|x| with the sign of the other."""
    size = abs(inexact(x))
    return ops.where(signbit(sign), -size, size)


@operation
def heaviside(x: Operand, at_zero: Operand) -> Value:
    """0 below 0, 1 above it, and `at_zero` there."""
    return ops.where(ops.eq(x, 0), at_zero, ops.maximum(ops.sign(inexact(x)), 0))


@operation
def exp2(x: Operand) -> Value:
    """2 to the x."""
    return ops.pow(2.0, x)


@operation
def sinc(x: Operand) -> Value:
    """sin(pi x) / (pi x), and 1 at 0."""
    angle = value(x) * math.pi
    return ops.where(angle == 0, 1 - angle * angle / 6, ops.sin(angle) / angle)


@operation
def radians(x: Operand) -> Value:
    """From degrees."""
    return value(x) * (math.pi / 180)


@operation
def degrees(x: Operand) -> Value:
    """From radians."""
    return value(x) * (180 / math.pi)


deg2rad, rad2deg = radians, degrees


@operation
def polyval(coefficients: Operand, x: Operand) -> Value:
    """The polynomial whose coefficients start with the highest power's."""
    y = value(x)
    return functools.reduce(lambda total, c: total * y + c, value(coefficients), ops.zeros_like(y))


# ---- Along an axis ----


@operation
def cumsum(x: Operand, axis: int | None = None) -> Value:
    """Running sums along an axis, or through all elements."""
    return ops.cumsum(ravel(x), 0) if axis is None else ops.cumsum(x, axis)


@operation
def cumprod(x: Operand, axis: int | None = None) -> Value:
    """Running products along an axis, or through all elements."""
    return ops.cumprod(ravel(x), 0) if axis is None else ops.cumprod(x, axis)


@operation
def diff(x: Operand, n: int = 1, axis: int = -1) -> Value:
    """Each element less the one before it, n times over."""
    y = moveaxis(x, axis, 0)
    for _ in range(n):
        y = y[1:] - y[:-1]
    return moveaxis(y, 0, axis)


@operation
def searchsorted(a: Operand, v: Operand, side: str = "left") -> Value:
    """Where in the sorted vector each value would go: before its equals, or with side="right" behind them."""
    known, wanted = value(a), value(v)
    if known.ndim != 1 or side not in ("left", "right"):
        raise invalid(f'searchsorted takes a vector, and the side "left" or "right"; not {known} and {side!r}')

    place = ops.cast(ops.zeros_like(wanted), np.int64)
    for bit in reversed(range(len(known).bit_length())):
        further = ops.minimum(place + (1 << bit), len(known))
        last = ops.gather(known, further - 1)
        if side == "left":
            is_before = (last < wanted) | (ops.isnan(wanted) & ~ops.isnan(last))
        else:
            is_before = (last <= wanted) | ops.isnan(wanted)
        place = ops.where(is_before, further, place)
    return place


@operation
def interp(x: Operand, xp: Operand, fp: Operand) -> Value:
    """At x, the lines that join the points (xp, fp), for a rising xp. Beyond its ends the value stays the same."""
    at, places, heights = inexact(x), inexact(xp), inexact(fp)
    if places.ndim != 1 or places.shape != heights.shape or len(places) < 2:
        raise invalid(f"interp takes two vectors of one size, at least 2; not {places} and {heights}")

    after = ops.clamp(searchsorted(places, at, "right"), 1, len(places) - 1)
    x0, x1, y0, y1 = (ops.gather(v, i) for v in (places, heights) for i in (after - 1, after))
    between = y0 + (at - x0) * ((y1 - y0) / (x1 - x0))
    return ops.where(at < places[0], heights[0], ops.where(at >= places[-1], heights[-1], between))


# ---- Statistics ----


@operation
def var(x: Operand, axis: Dims | None = None, *, ddof: int = 0, keepdims: bool = False) -> Value:
    """The variance, divided by the count less `ddof`, which is 0 or 1."""
    if ddof not in (0, 1):
        raise invalid(f"ddof has to be 0 or 1, not {ddof}")
    return ops.variance(x, axis, keepdims, bool(ddof))


@operation
def std(x: Operand, axis: Dims | None = None, *, ddof: int = 0, keepdims: bool = False) -> Value:
    """The root of the variance."""
    return ops.sqrt(var(x, axis, ddof=ddof, keepdims=keepdims))


@operation
def ptp(x: Operand, axis: Dims | None = None, *, keepdims: bool = False) -> Value:
    """The largest less the smallest."""
    return ops.max(x, axis, keepdims) - ops.min(x, axis, keepdims)


@operation
def count_nonzero(x: Operand, axis: Dims | None = None, *, keepdims: bool = False) -> Value:
    """How many elements are not 0."""
    return ops.sum(ops.cast(x, bool), axis, keepdims)


@operation
def average(x: Operand, axis: int | None = None, weights: Operand | None = None, *, keepdims: bool = False) -> Value:
    """The mean, with weights in the shape of x, or a vector of them for the axis."""
    if weights is None:
        return ops.mean(x, axis, keepdims)
    y, w = inexact(x), value(weights)
    if axis is not None and w.bounds == (y.bounds[axes_of(axis, y.ndim)[0]],):
        w = moveaxis(with_rank(w, y.ndim), -1, axis)
    elif w.bounds != y.bounds:
        raise invalid(f"the weights {w} fit neither {y} nor the axis {axis}")
    w = w * ops.ones_like(y) if y.has_length() else w
    return ops.sum(y * w, axis, keepdims) / ops.sum(w, axis, keepdims)


@operation
def nansum(x: Operand, axis: Dims | None = None, *, keepdims: bool = False) -> Value:
    """The sum of what is not NaN."""
    return ops.sum(ops.where(ops.isnan(x), 0, x), axis, keepdims)


@operation
def nanmean(x: Operand, axis: Dims | None = None, *, keepdims: bool = False) -> Value:
    """The mean of what is not NaN."""
    y = inexact(x)
    wide = ops.cast(y, np.float32) if y.dtype.itemsize == 2 else y  # so that the sum and the count fit
    return ops.cast(nansum(wide, axis, keepdims=keepdims) / ops.sum(~ops.isnan(y), axis, keepdims), y.dtype)


def without_nan(extreme: Any, neutral: float, x: Value, axis: Dims | None, keepdims: bool) -> Value:
    if x.dtype.kind in "biu":
        return extreme(x, axis, keepdims)
    found = extreme(ops.where(ops.isnan(x), neutral, x), axis, keepdims)
    return ops.where(ops.all(ops.isnan(x), axis, keepdims), math.nan, found)


@operation
def nanmax(x: Operand, axis: Dims | None = None, *, keepdims: bool = False) -> Value:
    """The largest element; NaN only if all are."""
    return without_nan(ops.max, -math.inf, value(x), axis, keepdims)


@operation
def nanmin(x: Operand, axis: Dims | None = None, *, keepdims: bool = False) -> Value:
    """The smallest element; NaN only if all are."""
    return without_nan(ops.min, math.inf, value(x), axis, keepdims)


def interpolated(rows: Value, share: float) -> Value:
    """What lies that far from the first row to the last."""
    if not rows.has_length(0):
        below, rest = divmod(share * (rows.bounds[0] - 1), 1)
        return rows[int(below)] * (1 - rest) + rows[int(below) + 1] * rest if rest else rows[int(below)]

    place = ops.cast(ops.length_of(rows, 0) - 1, np.float64) * share
    lower, upper = (ops.gather(rows, ops.cast(end(place), np.int64), 0) for end in (ops.floor, ops.ceil))
    part = ops.cast(place - ops.floor(place), rows.dtype)
    return ops.where(part == 0, lower, lower * (1 - part) + upper * part)


@operation
def quantile(x: Operand, q: float | Sequence[float], axis: Dims | None = None, *, keepdims: bool = False) -> Value:
    """The number that a static share q of the elements lies below, interpolated. Several give a new first axis."""
    y = inexact(x)
    if np.ndim(q):
        return ops.stack([quantile(y, float(each), axis, keepdims=keepdims) for each in q])  # type: ignore[union-attr]

    axes = list(range(y.ndim)) if axis is None else axes_of(axis, y.ndim)
    share, count = float(q), math.prod(y.bounds[i] for i in axes)  # type: ignore[arg-type]
    if not 0 <= share <= 1 or not count:
        raise invalid(f"there is no quantile {share} of {count} elements")

    y = moveaxis(y, axes, range(len(axes)))
    ordered = ops.sort(ops.flatten(y, 0, len(axes) - 1) if axes else y[None], 0)
    found = ops.where(ops.isnan(ordered[-1]), math.nan, interpolated(ordered, share))
    return functools.reduce(ops.unsqueeze, sorted(axes), found) if keepdims else found


def percentile(x: Operand, q: float | Sequence[float], axis: Dims | None = None, *, keepdims: bool = False) -> Value:
    """The quantile q / 100."""
    return quantile(x, (np.asarray(q) / 100).tolist(), axis, keepdims=keepdims)


def median(x: Operand, axis: Dims | None = None, *, keepdims: bool = False) -> Value:
    """The middle element, or the mean of the two there."""
    return quantile(x, 0.5, axis, keepdims=keepdims)


# ---- Products and matrices ----


@operation
def norm(x: Operand, ord: float | str | None = None, axis: Dims | None = None, keepdims: bool = False) -> Value:
    """The Euclidean length; or along one axis, the norm of any order."""
    sizes = abs(inexact(x))
    rank = sizes.ndim if axis is None else len(dims(axis))
    if ord is None or (ord, rank) in (("fro", 2), (2, 1)):
        wide = ops.cast(sizes, np.float32) if sizes.dtype.itemsize == 2 else sizes  # so that the squares fit
        return ops.cast(ops.sqrt(ops.sum(ops.square(wide), axis, keepdims)), sizes.dtype)
    if rank != 1 or isinstance(ord, str):
        raise invalid(f"Kiln has no norm of the order {ord!r} over {rank} axes")

    if math.isinf(ord):
        return (ops.max if ord > 0 else ops.min)(sizes, axis, keepdims)
    if not ord:
        return ops.cast(count_nonzero(sizes, axis, keepdims=keepdims), sizes.dtype)
    return ops.sum(sizes**ord, axis, keepdims) ** (1 / ord)


@operation
def trace(x: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """The sum of a diagonal."""
    return ops.sum(diagonal(x, offset, axis1, axis2), -1)


@operation
def einsum(equation: str, *operands: Operand, optimize: Any = None) -> Value:
    """Einstein summation, such as "bij,bjk->bik". It always multiplies in pairs, the cheapest pair first."""
    return ops.einsum(equation, operands)


@operation
def tensordot(a: Operand, b: Operand, axes: int | Sequence[Dims] = 2) -> Value:
    """Sums over so many last axes of a and first ones of b, or over a list of axes for each."""
    a, b = value(a), value(b)
    first, second = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    first, second = axes_of(first, a.ndim), axes_of(second, b.ndim)
    if [a.bounds[i] for i in first] != [b.bounds[i] for i in second]:
        raise invalid(f"the axes {first} of {a} do not fit the axes {second} of {b}")

    left, shared = "abcdefgh"[: a.ndim], dict(zip(second, first, strict=True))
    right = "".join(left[shared[i]] if i in shared else "ijklmnop"[i] for i in range(b.ndim))
    kept = "".join(letter for letter in left + right if (left + right).count(letter) == 1)
    return ops.einsum(f"{left},{right}->{kept}", [a, b])


@operation
def dot(a: Operand, b: Operand) -> Value:
    """Sums over the last axis of a and the last but one of b; for a scalar it is the plain product."""
    a, b = value(a), value(b)
    if not a.ndim or not b.ndim:
        return a * b
    return ops.matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@operation
def inner(a: Operand, b: Operand) -> Value:
    """Sums over the last axis of both; for a scalar it is the plain product."""
    a, b = value(a), value(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@operation
def vdot(a: Operand, b: Operand) -> Value:
    """The sum of conj(a) * b, with both as vectors."""
    return ops.matmul(ops.conj(ravel(a)), ravel(b))


@operation
def kron(a: Operand, b: Operand) -> Value:
    """Blocks of b, each times an element of a."""
    a, b = value(a), value(b)
    a, b = with_rank(a, b.ndim), with_rank(b, a.ndim)
    blocks = a[(slice(None), None) * a.ndim] * b[(None, slice(None)) * b.ndim]
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@operation
def cross(a: Operand, b: Operand, *, axis: int = -1) -> Value:
    """The cross product of vectors of 3."""
    a, b = moveaxis(a, axis, -1), moveaxis(b, axis, -1)
    if a.bounds[-1] != 3 or b.bounds[-1] != 3 or a.has_length(-1) or b.has_length(-1):
        raise invalid(f"a cross product takes vectors of 3, not {a} and {b}")
    pairs = ((1, 2), (2, 0), (0, 1))
    return ops.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in pairs], axis)


@operation
def inv(a: Operand) -> Value:
    """The inverse, over the last two axes. That of a singular matrix is not finite."""
    a = inexact(a)
    rows, columns = (1, 1, *a.bounds)[-2:]
    return ops.solve(a, ops.where(eye(rows, columns, dtype=bool), 1, ops.zeros_like(a)))


@operation
def logits_of(y: Operand) -> Value:
    """What y is the sigmoid, softmax or log-softmax of; else y itself."""
    return apply(lib.kn_logits_of, y, None, None)
