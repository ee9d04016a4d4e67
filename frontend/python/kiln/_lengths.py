"""Run-time lengths of a jitted function's arguments and results."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kiln import tree
from kiln._device import PLAIN, DeviceArray, Library
from kiln._errors import invalid
from kiln._library import lib
from kiln._trace import GRAPH, Trace, apply


class Length(NamedTuple):
    """A size that may differ from call to call of one program. Axes whose lengths have one name are equally long."""

    name: str
    low: int
    high: int


class Packed:
    """In a result, the pair of an array with room for its bounds and of its real shape."""

    __slots__ = ("room", "shape")

    def __init__(self, room: Any, shape: Any) -> None:
        self.room, self.shape = room, shape


class Varying:
    """Stands for an argument of any size. In its shape, -1 - k is the length k."""

    __slots__ = ("dtype", "shape")

    def __init__(self, dtype: np.dtype, shape: tuple[int, ...]) -> None:
        self.dtype, self.shape = dtype, shape


def unpacked(results: Any, library: Library | None) -> Any:
    cut = (library or PLAIN).cut
    return tree.map(lambda x: cut(x.room, tuple(x.shape.tolist())) if isinstance(x, Packed) else x, results)


class Lengths:
    """What the option `lengths` says: for an array's name, a length for some of its axes."""

    def __init__(self, axes: Mapping[str, Mapping[int, Any]]) -> None:
        self.axes = {name: {axis: Length(*length) for axis, length in own.items()} for name, own in axes.items()}
        self.all = list(dict.fromkeys(length for own in self.axes.values() for length in own.values()))
        if len({length.name for length in self.all}) < len(self.all):
            raise invalid("two lengths have one name, but other ranges")
        if clash := next((length.name for length in self.all if length.name in self.axes), None):
            raise invalid(f'"{clash}" names both a length and an array')

    def of(self, name: str, x: np.ndarray | DeviceArray) -> list[Length | None]:
        own = self.axes.get(name, {})
        if any(not -x.ndim <= axis < x.ndim for axis in own):
            raise invalid(f'"{name}" has {x.ndim} axes, too few for its lengths')
        return [own.get(axis) or own.get(axis - x.ndim) for axis in range(x.ndim)]

    def bounds(self, name: str, x: np.ndarray | DeviceArray) -> tuple[int, ...]:
        return tuple(length.high if length else size for length, size in zip(self.of(name, x), x.shape, strict=True))

    def varying(self, name: str, x: np.ndarray | DeviceArray) -> Varying:
        sizes = zip(self.of(name, x), x.shape, strict=True)
        return Varying(x.dtype, tuple(-1 - self.all.index(length) if length else size for length, size in sizes))

    def values(self, arrays: Mapping[str, np.ndarray | DeviceArray]) -> tuple[int, ...]:
        """For each length, its size in these arrays. The run checks the ranges."""
        sizes: dict[Length, int] = {}
        for name in self.axes:
            if name not in arrays:
                raise invalid(f'`lengths` names "{name}", but the arrays are {", ".join(arrays)}')
            for length, size in zip(self.of(name, arrays[name]), arrays[name].shape, strict=True):
                if length and sizes.setdefault(length, size) != size:
                    raise invalid(f'the length "{length.name}" is {sizes[length]}, but {size} in "{name}"')
        return tuple(sizes[length] for length in self.all)

    def declare(self) -> dict[Length, Any]:
        """They are the graph's first inputs."""
        return {length: apply(lib.kn_length, GRAPH, *length) for length in self.all}

    def input(self, trace: Trace, declared: Mapping[Length, Any], name: str, x: np.ndarray | DeviceArray) -> Any:
        if name not in self.axes:
            return trace.input(name, x.dtype, x.shape)
        lengths = [length and declared[length] for length in self.of(name, x)]
        return apply(lib.kn_input_with_lengths, GRAPH, name, x.dtype, self.bounds(name, x), lengths)
