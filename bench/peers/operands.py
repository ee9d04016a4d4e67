"""The kinds of operand in op_table.py."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from suite import Array


@dataclass(frozen=True)
class Operand:
    text: str
    draw: Callable[[Any], Array]  # from a generator of random numbers
    kind: str = "input"  # or "weight" or "setting", which are stored in the model

    def stored(self) -> "Operand":
        return replace(self, kind="weight")


def shaped(shape: tuple[int, ...], draw: Callable[[Any], Array], dtype: type = np.float32) -> Operand:
    return Operand("×".join(map(str, shape)), lambda random: draw(random).astype(dtype, copy=False).reshape(shape))


def cast(dtype: type, *shape: int) -> Operand:
    return shaped(shape, lambda random: random.standard_normal(shape, np.float32), dtype)


def normal(*shape: int) -> Operand:
    return cast(np.float32, *shape)


def weight(*shape: int) -> Operand:
    """Small enough that a recurrent layer does not amplify rounding errors."""
    return shaped(shape, lambda random: 0.05 * random.standard_normal(shape, np.float32)).stored()


def uniform(*shape: int, low: float = 0.5, high: float = 2) -> Operand:
    return shaped(shape, lambda random: random.uniform(low, high, shape))


def distinct(*shape: int) -> Operand:
    """With no ties, which engines may break as they like."""
    return shaped(shape, lambda random: random.permutation(math.prod(shape)) - math.prod(shape) // 2)


def near_identity(*shape: int) -> Operand:
    """Its determinant is within f32's range. Its rows are shuffled, so that it needs pivoting."""
    side = shape[-1]
    return shaped(shape, lambda random: random.permutation(np.eye(side)) + random.normal(0, 0.3 / side**0.5, shape))


def mask(*shape: int) -> Operand:
    return shaped(shape, lambda random: random.integers(0, 2, shape), np.bool_)


def integers(dtype: type, low: int, high: int, *shape: int) -> Operand:
    return shaped(shape, lambda random: random.integers(low, high, shape), dtype)


def indices(below: int, *shape: int) -> Operand:
    return integers(np.int64, 0, below, *shape)


def unique_indices(below: int, *shape: int) -> Operand:
    """Indices, none of them twice."""
    return shaped(shape, lambda random: random.permutation(below)[: math.prod(shape)], np.int64)


def setting(value: Any, dtype: type | None = None) -> Operand:
    array = np.array(value, dtype or (np.float32 if np.array(value).dtype.kind == "f" else np.int64))
    return Operand(str(value), lambda _: array, "setting")
