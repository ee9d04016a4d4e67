"""Sets of named tensors, and who shares one."""

import itertools
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kiln._arrays import as_array, copy_of, described
from kiln._errors import invalid
from kiln._library import checked, ffi, lib, owned, plain, text
from kiln._turns import Turns

Path = str | os.PathLike[str]


class Seeds:
    """Each function and set takes the next one, so that no two draw the same numbers."""

    remaining = itertools.count()


class Weights(Mapping[str, np.ndarray]):
    """Named tensors that functions and models share. Reading one gives a copy, and assigning to one copies it in.

    A function adds the parameters that the set lacks, initialised from `seed` and their names.
    """

    __module__ = "kiln"

    def __init__(self, tensors: Mapping[str, Any] | Path | None = None, *, seed: int | None = None) -> None:
        self._handle = owned(lib.kn_weights_new(next(Seeds.remaining) if seed is None else seed), lib.kn_weights_free)
        self._turns = Turns()
        self._lock = self._turns.lock
        if isinstance(tensors, Mapping):
            self.update(tensors)
        elif tensors is not None:
            self.load(tensors)

    def __len__(self) -> int:
        return lib.kn_weights_count(self._handle)

    def __iter__(self) -> Iterator[str]:
        with self._lock:
            return iter([text(lib.kn_weights_name(self._handle, i)) for i in range(len(self))])

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and plain(lib.kn_weights_describe, self, name, None)

    def __getitem__(self, name: str) -> np.ndarray:
        with self._lock:
            if name not in self:
                raise KeyError(name)
            return copy_of(plain(lib.kn_weights_find, self, name))

    def __setitem__(self, name: str, values: Any) -> None:
        self.update({name: values})

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle has tensors of its own."""
        with self._lock:
            return Weights, (dict(self),)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"<kiln.Weights: {', '.join(self) or 'empty'}>"

    def update(self, tensors: Mapping[str, Any]) -> None:
        """Copies each of these tensors in. No run sees only some of them."""
        given = [described(name, as_array(values)) for name, values in tensors.items()]
        self._turns.alone(lambda: [checked(lib.kn_weights_set, self, [tensor]) for tensor in given])

    def load(self, path: Path) -> None:
        """Adds or replaces the tensors of a safetensors, .npy or .npz file, or the weights of a checkpoint."""
        self._turns.alone(checked, lib.kn_weights_load, self, path)

    def save(self, path: Path) -> None:
        """Writes safetensors, unless the path ends in .npz, .npy or .csv."""
        with self._lock:
            checked(lib.kn_weights_save, self, path)


def adopted(handle: Any) -> Weights:
    weights = Weights(seed=0)
    weights._handle = ffi.gc(handle, lib.kn_weights_free)
    return weights


class HasWeights:
    """A function or a model. It gets its set as late as it can, so that one that calls another can share that one's."""

    def __init__(self, weights: Weights | None = None) -> None:
        self._place = [weights]  # which a shallow copy shares

    @property
    def _weights(self) -> Weights | None:
        return self._place[0]

    @property
    def weights(self) -> Weights:
        """The parameters. They are added when they are first used."""
        return self._made_weights()

    def _made_weights(self) -> Weights:
        weights = self._place[0] = Weights() if self._weights is None else self._weights
        return weights

    def _share_with(self, other: "HasWeights") -> None:
        if self._weights is None:
            self._place[0] = other._made_weights()
        elif other._weights is None:
            other._place[0] = self._weights
        elif self._weights is not other._weights:
            raise invalid(f"{other!r} has other weights than its caller; give one of them the other's, with `weights=`")
