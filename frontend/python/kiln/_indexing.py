"""NumPy's indexing, from slices and gathers."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

import kiln.ops as ops
from kiln import tree
from kiln._arrays import as_array, is_array
from kiln._errors import invalid
from kiln._trace import Node, Operand, value

if TYPE_CHECKING:
    from kiln._value import Value

OPEN = -(2**63)
WHOLE = slice(None)


def is_index_array(item: Any) -> bool:
    return isinstance(item, Node | list | tuple) or (is_array(item) and not isinstance(item, np.integer))


def without_masks(item: Any) -> list[Any]:
    """A known mask becomes the positions where it is true, each with the size that its axis has to have."""
    if isinstance(item, bool | np.bool_) or (isinstance(item, Node) and item.dtype == bool):
        raise invalid("a mask that is computed would give a shape that is not static; use kiln.where")
    if not is_index_array(item) or any(isinstance(leaf, Node) for leaf in tree.leaves(item)):
        return [(item, None)]
    array = as_array(item) if len(tree.leaves(item)) else np.zeros(0, np.int64)
    return list(zip(array.nonzero(), array.shape, strict=True)) if array.dtype == bool else [(array, None)]


def one_for_each_axis(index: Any, shape: tuple[int, ...]) -> list[Any]:
    """The items, with None among them. An ellipsis stays behind what it stands for, since it parts index arrays."""
    pairs = [pair for item in (index if isinstance(index, tuple) else (index,)) for pair in without_masks(item)]
    ellipses = [i for i, (item, _) in enumerate(pairs) if item is ...]
    missing = len(shape) - sum(item is not None and item is not ... for item, _ in pairs)
    if missing < 0 or len(ellipses) > 1:
        raise invalid(f"there are too many indices for the shape {shape}")

    at = ellipses[0] if ellipses else len(pairs)
    pairs[at:at] = [(WHOLE, None)] * missing
    needs = [size for item, size in pairs if item is not None and item is not ...]
    if any(size not in (None, own) for size, own in zip(needs, shape, strict=True)):
        raise invalid(f"a mask does not fit the shape {shape}")
    return [item for item, _ in pairs]


def steps_of(item: slice, size: int) -> range:
    if any(isinstance(end, Node) for end in (item.start, item.stop, item.step)):
        raise invalid("the ends of a slice have to be static; for a position that is computed, use kiln.slice_at")
    return range(*item.indices(size))


def sliced(x: Value, axis: int, item: slice) -> Value:
    steps = steps_of(item, x.bounds[axis])
    if x.has_length(axis) and item != WHOLE:
        return ops.slice(x, axis, *(OPEN if end is None else end for end in (item.start, item.stop)), steps.step)
    if not steps:
        return ops.narrow(x, axis, 0, 0)
    stop = steps[-1] + (1 if steps.step > 0 else -1)
    return x if steps == range(x.bounds[axis]) else ops.slice(x, axis, steps[0], OPEN if stop < 0 else stop, steps.step)


def position(item: Any, size: int) -> int:
    index = operator.index(item)
    if not -size <= index < size:
        raise invalid(f"the index {index} is beyond an axis of {size}")
    return index % size


def picked(x: Value, axis: int, item: Any) -> Value:
    index = position(item, x.bounds[axis])
    if x.has_length(axis):
        return ops.gather(x, ops.length_of(x, axis) + item if item < 0 else np.int64(index), axis)
    return ops.squeeze(ops.narrow(x, axis, index, 1), axis)


def size_along(x: Value, axis: int) -> int | Value:
    return ops.length_of(x, axis) if x.has_length(axis) else x.bounds[axis]


def from_start(item: Any, x: Value, axis: int) -> Value:
    size = size_along(x, axis)
    if not is_index_array(item):
        index = position(item, x.bounds[axis])
        return value(size + (index - x.bounds[axis]) if item < 0 else index)
    indices = value(item)
    if indices.dtype.kind not in "iu":
        raise invalid(f"indices have to be integers, not {indices.dtype}")
    if indices.dtype.kind == "u":
        return indices
    indices = indices.astype(np.int32) if indices.dtype.itemsize < 4 else indices
    return ops.where(indices < 0, indices + size, indices)


def gathered(x: Value, arrays: dict[int, Any], are_adjacent: bool) -> Value:
    """Their axes become one, at the place of the first if nothing stood between them, and else in front."""
    axes = list(arrays)
    flat = from_start(arrays[axes[0]], x, axes[0])
    for axis in axes[1:]:
        indices, size = from_start(arrays[axis], x, axis).astype(np.int64), size_along(x, axis)
        is_inside = (flat >= 0) & (indices >= 0) & (indices < size)
        flat = ops.where(is_inside, flat.astype(np.int64) * size + indices, -1)  # or the run fails

    first = axes[0] if are_adjacent else 0
    if not are_adjacent:
        x = ops.permute(x, axes + [axis for axis in range(x.ndim) if axis not in arrays])
    return ops.gather(ops.flatten(x, first, first + len(axes) - 1), flat, first)


def indexed(x: Value, index: Any) -> Value:
    items = one_for_each_axis(index, x.bounds)
    has_arrays = any(map(is_index_array, items))
    arrays, places, axis = {}, [], 0
    for place, item in enumerate(items):
        if item is ...:
            continue
        if item is None:
            x = ops.unsqueeze(x, axis)
        elif isinstance(item, slice):
            x = sliced(x, axis, item)
        elif has_arrays:
            arrays[axis] = item
            places.append(place)
        else:
            x = picked(x, axis, item)
            continue
        axis += 1
    return gathered(x, arrays, places[-1] - places[0] == len(places) - 1) if arrays else x


def with_lengths_of(y: Value, x: Value) -> Value:
    """Both have the same bounds."""
    for axis in range(x.ndim):
        y = ops.with_length(y, axis, ops.length_of(x, axis)) if x.has_length(axis) else y
    return y


def places_in(x: Value) -> Value:
    """Each element's place in row-major order, within the room for the bounds."""
    return with_lengths_of(ops.arange(0, math.prod(x.bounds), 1, np.int64).reshape(x.bounds), x)


def spread_over(values: Operand, x: Value, dtype: np.dtype) -> Value:
    """Broadcast to x's shape. Lengths of their own have to be x's."""
    values = ops.broadcast_to(ops.cast(values, dtype), x.bounds)
    return ops.where(ops.cast(ops.ones_like(x), bool), values, values) if x.has_length() else values


class At:
    """x.at[index].set(values) and x.at[index].add(values) give x with those elements changed."""

    def __init__(self, x: Value, index: Any = ()) -> None:
        self.x, self.index = x, index

    def __getitem__(self, index: Any) -> At:
        return At(self.x, index)

    def set(self, values: Operand) -> Value:
        """Of several values for one place, the last stays."""
        window = self.window()
        if window is None:
            return self.scattered(ops.scatter, values)
        axis, start, length = window
        values = spread_over(values, indexed(self.x, self.index), self.x.dtype)
        shape = self.x.bounds
        return ops.update_at(self.x, axis, start, values.reshape(*shape[:axis], length, *shape[axis + 1 :]))

    def add(self, values: Operand) -> Value:
        """Several values for one place are all added."""
        if self.window() is None:
            return self.scattered(ops.scatter_add, values)
        return self.set(indexed(self.x, self.index) + ops.cast(values, self.x.dtype))

    def window(self) -> tuple[int, Any, int] | None:
        """The axis, start and length, if the index takes neighbours along one axis and all of the others."""
        items = [item for item in one_for_each_axis(self.index, self.x.bounds) if item is not ... and item is not None]
        cut = [axis for axis, item in enumerate(items) if not isinstance(item, slice) or item != WHOLE]
        if len(cut) != 1:
            return None

        item, size = items[cut[0]], self.x.bounds[cut[0]]
        if isinstance(item, slice) and self.x.has_length(cut[0]):
            return None
        if isinstance(item, slice):
            steps = steps_of(item, size)
            return (cut[0], steps.start, len(steps)) if steps.step == 1 and steps else None
        start = from_start(item, self.x, cut[0])
        return None if start.ndim else (cut[0], start, 1)

    def scattered(self, scatter: Any, values: Operand) -> Value:
        room, places = self.x, indexed(places_in(self.x), self.index)
        for axis in range(room.ndim):
            room = ops.with_length(room, axis, None) if room.has_length(axis) else room
        room = scatter(room.ravel(), places.ravel(), spread_over(values, places, room.dtype).ravel(), 0)
        return with_lengths_of(room.reshape(self.x.bounds), self.x)
