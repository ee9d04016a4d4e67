"""NumPy's names and argument orders, where they differ from those of the C ops. Those stay in kiln.ops."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import kiln.ops as ops
from kiln import tree
from kiln._errors import invalid
from kiln._indexing import from_start
from kiln._library import dims, lib
from kiln._trace import Dims, Node, Operand, apply, apply_to_many, operation, value

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from kiln._value import Value

__all__ = [
    "absolute", "allclose", "amax", "amin", "angle", "arange", "arctan2", "array", "array_equal", "asarray", "astype",
    "bitwise_and", "bitwise_or", "bitwise_xor", "clip", "concatenate", "conjugate", "cumsum", "diag", "divide", "dot",
    "einsum", "equal", "expand_dims", "eye", "flip", "floor_divide", "fmod", "full", "full_like", "greater",
    "greater_equal", "hstack", "invert", "isfinite", "left_shift", "less", "less_equal", "linspace", "log10", "log2",
    "logical_and", "logical_not", "logical_or", "logits_of", "moveaxis", "multiply", "negative", "norm", "not_equal",
    "ones_like", "pad", "power", "ravel", "remainder", "repeat", "right_shift", "rint", "roll", "round", "split",
    "squeeze", "std", "subtract", "swapaxes", "take", "trace", "transpose", "tril", "triu", "true_divide", "var",
    "vstack", "zeros_like",
]  # fmt: skip

absolute, negative, power = ops.abs, ops.neg, ops.pow
subtract, multiply, divide, true_divide = ops.sub, ops.mul, ops.div, ops.div
floor_divide, remainder, fmod = ops.floor_div, ops.mod, ops.rem
equal, not_equal, array_equal = ops.eq, ops.ne, ops.equal
less, less_equal, greater, greater_equal = ops.lt, ops.le, ops.gt, ops.ge
bitwise_and, bitwise_or, bitwise_xor, invert = ops.and_, ops.or_, ops.xor, ops.not_
left_shift, right_shift = ops.shift_left, ops.shift_right
arctan2, angle, conjugate, rint = ops.atan2, ops.phase, ops.conj, ops.round
amax, amin, astype = ops.max, ops.min, ops.cast
concatenate, swapaxes = ops.concat, ops.transpose


def axes_of(axis: Dims, rank: int) -> list[int]:
    axes = [a % rank for a in dims(axis) if -rank <= a < rank]
    if len(set(axes)) != len(dims(axis)):
        raise invalid(f"{axis} are not different axes of a value that has {rank}")
    return axes


# ---- Sources ----


@operation
def asarray(x: Any, dtype: DTypeLike | None = None) -> Value:
    """An array, a number or nested lists as a value. Python's floats become float32 unless a type is given."""
    if dtype is None:
        return value(x)
    is_plain = isinstance(x, list | tuple) and not any(isinstance(leaf, Node) for leaf in tree.leaves(x))
    return ops.cast(np.asarray(x) if is_plain else x, dtype)


array = asarray


@operation
def arange(start: float, stop: float | None = None, step: float = 1, dtype: DTypeLike | None = None) -> Value:
    """start, start + step, ... up to but without `stop`: int64 if all three are integers, else float32."""
    start, stop = (0, start) if stop is None else (start, stop)
    are_whole = all(isinstance(x, int | np.integer) for x in (start, stop, step))
    return ops.arange(start, stop, step, (np.int64 if are_whole else np.float32) if dtype is None else dtype)


@operation
def linspace(
    start: Operand, stop: Operand, num: int = 50, endpoint: bool = True, dtype: DTypeLike = "float32"
) -> Value:
    """So many evenly spaced numbers."""
    share = ops.arange(0, num, 1, np.float64) / max(num - endpoint, 1)
    return ops.cast(start * (1 - share) + stop * share, dtype)


@operation
def eye(rows: int, columns: int | None = None, dtype: DTypeLike = "float32") -> Value:
    """A matrix with 1 on its diagonal and 0 elsewhere."""
    return ops.eye(rows, rows if columns is None else columns, dtype)


@operation
def full(shape: Dims, fill_value: Operand, dtype: DTypeLike | None = None) -> Value:
    """All elements equal to `fill_value`, in its type unless another is given."""
    is_float = type(fill_value) is float
    return ops.broadcast_to(asarray(fill_value, np.float32 if dtype is None and is_float else dtype), shape)


@operation
def full_like(x: Operand, fill_value: Operand, dtype: DTypeLike | None = None) -> Value:
    """`fill_value` in the shape of x, and in its type unless another is given."""
    x = value(x) if dtype is None else ops.cast(x, dtype)
    if type(fill_value) in (int, float):
        return ops.full_like(x, fill_value)
    return ops.where(True, ops.cast(fill_value, x.dtype), x)


def zeros_like(x: Operand, dtype: DTypeLike | None = None) -> Value:
    """0 in the shape of x, and in its type unless another is given."""
    return full_like(x, 0, dtype)


def ones_like(x: Operand, dtype: DTypeLike | None = None) -> Value:
    """1 in the shape of x, and in its type unless another is given."""
    return full_like(x, 1, dtype)


# ---- Elementwise ----


@operation
def round(x: Operand, decimals: int = 0) -> Value:
    """Rounds to so many decimals, and a half to the even neighbour."""
    return ops.round(value(x) * 10.0**decimals) / 10.0**decimals if decimals else ops.round(x)


def allclose(a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8) -> Value:
    """Whether everywhere a == b, or both are finite and |a - b| <= atol + rtol * |b|."""
    return ops.allclose(a, b, rtol, atol)


@operation
def clip(x: Operand, min: Operand | None = None, max: Operand | None = None) -> Value:
    """x held within the bounds, of which either may be None."""
    if all(bound is None or type(bound) in (int, float) for bound in (min, max)):
        return ops.clamp(x, -math.inf if min is None else min, math.inf if max is None else max)
    x = x if min is None else ops.maximum(x, min)
    return x if max is None else ops.minimum(x, max)  # type: ignore[return-value]


@operation
def isfinite(x: Operand) -> Value:
    """Whether x is neither NaN nor infinite."""
    return ~(ops.isnan(x) | ops.isinf(x))


@operation
def log2(x: Operand) -> Value:
    """The logarithm to the base 2."""
    return ops.log(x) / math.log(2)


@operation
def log10(x: Operand) -> Value:
    """The logarithm to the base 10."""
    return ops.log(x) / math.log(10)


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


# ---- Shape ----


@operation
def ravel(x: Operand) -> Value:
    """All elements as a vector."""
    return ops.flatten(x)


@operation
def transpose(x: Operand, axes: Sequence[int] | None = None) -> Value:
    """Axis i of the result is axis axes[i] of x; by default they are reversed."""
    x = value(x)
    return ops.permute(x, range(x.ndim)[::-1] if axes is None else axes)


@operation
def moveaxis(x: Operand, source: Dims, destination: Dims) -> Value:
    """Moves some axes, and keeps the order of the others."""
    x = value(x)
    placed = dict(zip(axes_of(destination, x.ndim), axes_of(source, x.ndim), strict=True))
    others = (axis for axis in range(x.ndim) if axis not in placed.values())
    return ops.permute(x, [placed[i] if i in placed else next(others) for i in range(x.ndim)])


@operation
def squeeze(x: Operand, axis: Dims | None = None) -> Value:
    """Drops the given axes, or all that have size 1."""
    x = value(x)
    axes = [i for i, size in enumerate(x.shape) if size == 1] if axis is None else axes_of(axis, x.ndim)
    for i in sorted(axes, reverse=True):
        x = ops.squeeze(x, i)
    return x  # type: ignore[return-value]


@operation
def expand_dims(x: Operand, axis: Dims) -> Value:
    """Adds axes of size 1, which are these of the result."""
    y = value(x)
    for i in sorted(axes_of(axis, y.ndim + len(dims(axis)))):
        y = ops.unsqueeze(y, i)
    return y


@operation
def flip(x: Operand, axis: Dims | None = None) -> Value:
    """Reverses the given axes, or all."""
    y = value(x)
    for i in range(y.ndim) if axis is None else axes_of(axis, y.ndim):
        y = ops.flip(y, i)
    return y


@operation
def roll(x: Operand, shift: int, axis: int | None = None) -> Value:
    """Moves the elements along an axis; those that leave at one end come back at the other."""
    y = value(x)
    if axis is None:
        return roll(y.ravel(), shift, 0).reshape(y.shape)
    size = y.shape[axes_of(axis, y.ndim)[0]]
    return ops.concat(split(y, [size - shift % size], axis)[::-1], axis) if size else y


@operation
def repeat(x: Operand, repeats: int, axis: int | None = None) -> Value:
    """Repeats each element so many times along an axis."""
    y = ravel(x) if axis is None else value(x)
    own = axes_of(axis or 0, y.ndim)[0]
    shape = (*y.shape[: own + 1], repeats, *y.shape[own + 1 :])
    return ops.flatten(ops.broadcast_to(ops.unsqueeze(y, own + 1), shape), own, own + 1)


@operation
def split(x: Operand, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Value]:
    """Cuts an axis into so many equal parts, or at the given positions."""
    y = value(x)
    if isinstance(indices_or_sections, int | np.integer):
        return apply_to_many(indices_or_sections, lib.kn_split, y, axis, indices_or_sections, None)
    before = (slice(None),) * axes_of(axis, y.ndim)[0]
    return [y[(*before, slice(*ends))] for ends in itertools.pairwise([0, *indices_or_sections, None])]


@operation
def pad(x: Operand, pad_width: Any, constant_values: float = 0) -> Value:
    """Adds elements at the ends: so many everywhere, (before, after) on each axis, or such a pair for each."""
    y = value(x)
    for axis, (before, after) in enumerate(np.broadcast_to(pad_width, (y.ndim, 2))):
        y = ops.pad(y, axis, before, after, constant_values)
    return y


@operation
def take(x: Operand, indices: Operand, axis: int | None = None) -> Value:
    """The slices along an axis that the indices name. Negative ones count from the end."""
    y = ravel(x) if axis is None else value(x)
    return ops.gather(y, from_start(indices, y.shape[axes_of(axis or 0, y.ndim)[0]]), axis or 0)


@operation
def diag(x: Operand) -> Value:
    """The diagonal of a square matrix, or the matrix that has a vector as its diagonal."""
    y = value(x)
    return ops.where(eye(len(y), dtype=bool), y, ops.zeros_like(y)) if y.ndim == 1 else einsum("ii->i", y)


def tril(x: Operand, k: int = 0) -> Value:
    """Keeps entry (i, j) of the last two axes where j <= i + k; the others are 0."""
    return ops.tril(x, k)


def triu(x: Operand, k: int = 0) -> Value:
    """Keeps entry (i, j) of the last two axes where j >= i + k; the others are 0."""
    return ops.triu(x, k)


def with_rank(x: Operand, least: int) -> Value:
    y = value(x)
    return y[(None,) * (least - y.ndim)]


@operation
def hstack(parts: Sequence[Operand]) -> Value:
    """Joins vectors end to end, and anything larger along its second axis."""
    values = [with_rank(x, 1) for x in parts]
    return ops.concat(values, int(any(x.ndim > 1 for x in values)))


@operation
def vstack(parts: Sequence[Operand]) -> Value:
    """Joins along the first axis, with vectors as rows."""
    return ops.concat([with_rank(x, 2) for x in parts], 0)


# ---- Reductions and products ----


@operation
def trace(x: Operand) -> Value:
    """The sum of a square matrix's diagonal."""
    return ops.einsum("ii", [x])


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
def norm(x: Operand, *, axis: Dims | None = None, keepdims: bool = False) -> Value:
    """The Euclidean length."""
    return ops.sqrt(ops.sum(ops.square(ops.abs(x)), axis, keepdims))


@operation
def cumsum(x: Operand, axis: int | None = None) -> Value:
    """Running sums along an axis, or through all elements."""
    return ops.cumsum(ravel(x), 0) if axis is None else ops.cumsum(x, axis)


@operation
def einsum(equation: str, *operands: Operand) -> Value:
    """Einstein summation, such as "bij,bjk->bik". The operands are multiplied in pairs, the cheapest pair first."""
    return ops.einsum(equation, operands)


@operation
def dot(a: Operand, b: Operand) -> Value:
    """Sums over the last axis of a and the last but one of b; for a scalar it is the plain product."""
    a, b = value(a), value(b)
    if not a.ndim or not b.ndim:
        return a * b
    own = "abcdefgh"[: max(b.ndim - 2, 0)]
    return ops.matmul(a, b) if b.ndim <= 2 else einsum(f"...k,{own}kn->...{own}n", a, b)


@operation
def logits_of(y: Operand) -> Value:
    """What y is the sigmoid, softmax or log-softmax of; else y itself."""
    return apply(lib.kn_logits_of, y, None, None)
