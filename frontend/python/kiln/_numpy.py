"""NumPy's sources and shapes, where names or arguments differ from those of the C ops. Those stay in kiln.ops."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import kiln.ops as ops
from kiln import tree
from kiln._errors import invalid
from kiln._indexing import from_start, size_along
from kiln._library import dims, lib
from kiln._trace import Dims, Node, Operand, apply_to_many, operation, require_fit, value

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from kiln._value import Value

__all__ = [
    "append", "arange", "array", "array_split", "asarray", "astype", "atleast_1d", "atleast_2d", "broadcast_arrays",
    "column_stack", "concatenate", "diag", "diagonal", "expand_dims", "eye", "flip", "full", "full_like", "hstack",
    "identity", "linspace", "meshgrid", "moveaxis", "ones_like", "pad", "ravel", "repeat", "roll", "split", "squeeze",
    "swapaxes", "take", "take_along_axis", "transpose", "tril", "triu", "unstack", "vstack", "zeros_like",
]  # fmt: skip

astype, concatenate, swapaxes = ops.cast, ops.concat, ops.transpose


def axes_of(axis: Dims, rank: int) -> list[int]:
    axes = [a % rank for a in dims(axis) if -rank <= a < rank]
    if len(set(axes)) != len(dims(axis)):
        raise invalid(f"{axis} are not different axes of a value that has {rank}")
    return axes


def fits_a_double(x: Any) -> bool:
    """Whether x is a plain number that an op can take as a setting."""
    return type(x) is float or (type(x) is int and abs(x) <= 2**53)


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
    """So many evenly spaced numbers, along a new first axis."""
    start, stop = value(start), value(stop)
    share = ops.arange(0, num, 1, np.float64) / max(num - endpoint, 1)
    share = share.reshape(num, *[1] * max(start.ndim, stop.ndim))
    return ops.cast(start * (1 - share) + stop * share, dtype)


@operation
def eye(rows: int, columns: int | None = None, k: int = 0, dtype: DTypeLike = "float32") -> Value:
    """A matrix with 1 on the diagonal that lies k above the main one, and 0 elsewhere."""
    columns = rows if columns is None else columns
    return ops.tril(ops.triu(ops.ones((rows, columns), dtype), k), k) if k else ops.eye(rows, columns, dtype)


def identity(n: int, dtype: DTypeLike = "float32") -> Value:
    """A square matrix with 1 on its diagonal and 0 elsewhere."""
    return eye(n, dtype=dtype)


@operation
def meshgrid(*vectors: Operand, indexing: str = "xy") -> list[Value]:
    """Each vector, repeated along the others' axes. With "xy" the first two axes are swapped, and with "ij" not."""
    if indexing not in ("xy", "ij"):
        raise invalid(f'indexing is "xy" or "ij", not {indexing!r}')
    count = len(vectors)
    axes = [1, 0, *range(2, count)] if indexing == "xy" and count > 1 else range(count)
    shapes = ([-1 if i == axis else 1 for i in range(count)] for axis in axes)
    return broadcast_arrays(*map(ops.reshape, vectors, shapes))


@operation
def full(shape: Dims, fill_value: Operand, dtype: DTypeLike | None = None) -> Value:
    """All elements equal to `fill_value`, in its type unless another is given."""
    is_float = type(fill_value) is float
    return ops.broadcast_to(asarray(fill_value, np.float32 if dtype is None and is_float else dtype), shape)


@operation
def full_like(x: Operand, fill_value: Operand, dtype: DTypeLike | None = None) -> Value:
    """`fill_value` in the shape of x, and in its type unless another is given."""
    x = value(x) if dtype is None else ops.cast(x, dtype)
    require_fit(fill_value, x)
    if fits_a_double(fill_value):
        return ops.full_like(x, fill_value)
    return ops.where(True, ops.cast(fill_value, x.dtype), x)


def zeros_like(x: Operand, dtype: DTypeLike | None = None) -> Value:
    """0 in the shape of x, and in its type unless another is given."""
    return full_like(x, 0, dtype)


def ones_like(x: Operand, dtype: DTypeLike | None = None) -> Value:
    """1 in the shape of x, and in its type unless another is given."""
    return full_like(x, 1, dtype)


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


def counting(x: Value, axis: int, more: int = 0) -> Value:
    """0, 1, 2, ... for each element of an axis with a length, and so many more."""
    numbers = ops.arange(0, x.bounds[axis] + more, 1, np.int64)
    return ops.with_length(numbers, 0, ops.length_of(x, axis) + more)


@operation
def roll(x: Operand, shift: int, axis: int | None = None) -> Value:
    """Moves the elements along an axis; those that leave at one end come back at the other."""
    y = value(x)
    if axis is None:
        return roll(y.ravel(), shift, 0).reshape(y.shape)
    size = size_along(y, axes_of(axis, y.ndim)[0])
    if isinstance(size, Node):
        return ops.gather(y, (counting(y, axis) - shift) % size, axis)
    return ops.concat(split(y, [size - shift % size], axis)[::-1], axis) if size else y


@operation
def repeat(x: Operand, repeats: int, axis: int | None = None) -> Value:
    """Repeats each element so many times along an axis."""
    y = ravel(x) if axis is None else value(x)
    own = axes_of(axis or 0, y.ndim)[0]
    shape = (*y.bounds[: own + 1], repeats, *y.bounds[own + 1 :])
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
def array_split(x: Operand, sections: int | Sequence[int], axis: int = 0) -> list[Value]:
    """Like split, but the first parts may be longer by one."""
    y = value(x)
    if isinstance(sections, int | np.integer):
        size = y.shape[axes_of(axis, y.ndim)[0]]
        sections = list(itertools.accumulate(map(len, np.array_split(np.empty(size), sections))))[:-1]
    return split(y, sections, axis)


@operation
def unstack(x: Operand, axis: int = 0) -> tuple[Value, ...]:
    """The slices along an axis."""
    return tuple(moveaxis(x, axis, 0))


def folded_into(places: Value, size: Value, mode: str) -> Value:
    """The element that each place of a padded axis takes."""
    if mode == "edge":
        return ops.minimum(ops.maximum(places, 0), size - 1)
    if mode == "wrap":
        return places % size
    is_symmetric = int(mode == "symmetric")
    period = ops.maximum(2 * (size - 1 + is_symmetric), 1)
    return ops.minimum(places % period, period - is_symmetric - places % period)


@operation
def pad(x: Operand, pad_width: Any, mode: str = "constant", constant_values: float = 0) -> Value:
    """Adds elements at the ends: so many everywhere, (before, after) on each axis, or such a pair for each.

    mode: "constant", "edge", "reflect", "symmetric" or "wrap".
    """
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise invalid(f"there is no padding mode {mode!r}")
    y = value(x)
    for axis, (before, after) in enumerate(np.broadcast_to(pad_width, (y.ndim, 2))):
        if mode == "constant":
            y = ops.pad(y, axis, before, after, constant_values)
        elif y.has_length(axis) and (before or after):
            places = counting(y, axis, before + after) - int(before)
            y = ops.gather(y, folded_into(places, ops.length_of(y, axis), mode), axis)
        elif before or after:
            size = y.bounds[axis]
            first, _, last = np.split(np.pad(np.arange(size), (before, after), mode), [before, before + size])
            y = ops.concat([ops.gather(y, first, axis), y, ops.gather(y, last, axis)], axis)
    return y


@operation
def take(x: Operand, indices: Operand, axis: int | None = None) -> Value:
    """The slices along an axis that the indices name. Negative ones count from the end."""
    y = ravel(x) if axis is None else value(x)
    return ops.gather(y, from_start(indices, y, axes_of(axis or 0, y.ndim)[0]), axis or 0)


@operation
def take_along_axis(x: Operand, indices: Operand, axis: int = -1) -> Value:
    """For axis 1, result[i, j] = x[i, indices[i, j]]. Negative indices count from the end."""
    y = value(x)
    return ops.take_along_axis(y, from_start(indices, y, axes_of(axis, y.ndim)[0]), axis)


@operation
def diagonal(x: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """The elements [i, i + offset] of two axes, along a new last one."""
    y = moveaxis(x, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    size = min(y.shape[-2:])
    return ops.einsum("...ii->...i", [y[..., :size, :size]])


@operation
def diag(x: Operand, k: int = 0) -> Value:
    """The diagonal of a matrix that lies k above the main one, or the matrix that has a vector there."""
    y = value(x)
    if y.ndim not in (1, 2):
        raise invalid(f"diag takes a vector or a matrix, not {y}")
    if y.ndim == 2:
        return diagonal(y, k)
    square, above, below = ops.where(eye(len(y), dtype=bool), y, ops.zeros_like(y)), max(k, 0), max(-k, 0)
    return pad(square, ((below, above), (above, below)))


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
def atleast_1d(x: Operand) -> Value:
    """x, with a first axis of size 1 if it has none."""
    return with_rank(x, 1)


@operation
def atleast_2d(x: Operand) -> Value:
    """x, with first axes of size 1 if it has fewer than two."""
    return with_rank(x, 2)


@operation
def broadcast_arrays(*operands: Operand) -> list[Value]:
    """Each in the shape that all broadcast to."""
    values = list(map(value, operands))
    return [ops.broadcast_to(x, np.broadcast_shapes(*(y.shape for y in values))) for x in values]


@operation
def append(x: Operand, values: Operand, axis: int | None = None) -> Value:
    """Joins the two along an axis, or as vectors."""
    return ops.concat([ravel(x), ravel(values)]) if axis is None else ops.concat([x, values], axis)


@operation
def column_stack(parts: Sequence[Operand]) -> Value:
    """Joins along the second axis, with vectors as columns."""
    return ops.concat([x if x.ndim > 1 else x.reshape(-1, 1) for x in map(value, parts)], 1)


@operation
def hstack(parts: Sequence[Operand]) -> Value:
    """Joins vectors end to end, and anything larger along its second axis."""
    values = [with_rank(x, 1) for x in parts]
    return ops.concat(values, int(any(x.ndim > 1 for x in values)))


@operation
def vstack(parts: Sequence[Operand]) -> Value:
    """Joins along the first axis, with vectors as rows."""
    return ops.concat([with_rank(x, 2) for x in parts], 0)
