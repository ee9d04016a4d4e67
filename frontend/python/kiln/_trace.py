"""The graph that a thread is building, and how an op adds to it."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypeVar

import numpy as np

import kiln
from kiln._arrays import address_of, as_argument, as_array
from kiln._device import DeviceArray
from kiln._errors import caller, invalid
from kiln._library import Arguments, c_shape, dtype_code, dtype_of, failure, ffi, lib, owned, shape_of
from kiln._weights import HasWeights

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from kiln._value import Value

Operand: TypeAlias = "Value | ArrayLike"
Dims: TypeAlias = int | Sequence[int]
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# Among an op's arguments these stand for the graph, a place for a further result, and all axes of the first.
GRAPH, RESULT, ALL_AXES = object(), object(), object()


# C lets a number at these places wrap into the result's type, where NumPy refuses it.
WRAPPING = {
    **dict.fromkeys((lib.kn_add, lib.kn_sub, lib.kn_mul, lib.kn_and, lib.kn_or, lib.kn_xor), (0, 1)),
    **dict.fromkeys((lib.kn_scatter, lib.kn_scatter_add), (2,)),
    **dict.fromkeys((lib.kn_assign, lib.kn_add_assign, lib.kn_sub_assign, lib.kn_mul_assign), (1,)),
    lib.kn_cast: (0,),
    lib.kn_where: (1, 2),
    lib.kn_update_at: (3,),
    lib.kn_stack: (1,),
}


class Thread(threading.local):
    trace: Trace | None = None
    raised: BaseException | None = None  # by a callback, until the C function that called it has returned


thread = Thread()


def raise_from_callback() -> None:
    raised, thread.raised = thread.raised, None
    if raised:
        raise raised


class Node:
    """The part of a Value that needs no op."""

    __slots__ = ("_raw", "_trace")

    def __init__(self, raw: Any, trace: Trace) -> None:
        self._raw, self._trace = raw, trace

    @property
    def bounds(self) -> tuple[int, ...]:
        """The shape, in which an axis with a run-time length has its bound."""
        shape = lib.kn_shape_of(self._raw)
        return shape_of(shape)

    def has_length(self, axis: int | None = None) -> bool:
        """Whether that axis, or any, has a run-time length."""
        return any(lib.kn_has_length(self._raw, i) for i in (range(self.ndim) if axis is None else [axis]))

    @property
    def shape(self) -> tuple[int, ...]:
        if self.has_length():
            raise invalid("this needs a shape, but the value has a run-time length; see kiln.length_of and x.bounds")
        return self.bounds

    @property
    def dtype(self) -> np.dtype:
        return dtype_of(lib.kn_dtype_of(self._raw))

    @property
    def ndim(self) -> int:
        return lib.kn_shape_of(self._raw).rank


class Trace:
    """While it is entered, ops add to its graph. Arrays become constants, unless it is for one call only, whose
    arguments are `given`."""

    def __init__(self, owner: HasWeights, given: list[Any] | None = None) -> None:
        self.graph = owned(lib.kn_graph_new(), lib.kn_graph_free)
        self.owner = owner
        self.arrays: list[np.ndarray | DeviceArray] | None = None if given is None else []
        self.given = {id(x): x for x in given or ()}
        self.callbacks: list[Any] = []  # that the program will call
        self.scopes: list[str] = []
        self.training = False
        self.device: str | None = None  # "cuda" once it calls a model or a function that is for the GPU
        self.families: dict[Any, object] = {}  # of the models that it calls, by their parameters

    def __enter__(self) -> Trace:
        self.outer, thread.trace = thread.trace, self
        return self

    def __exit__(self, *_: object) -> None:
        thread.trace = self.outer

    def check(self) -> None:
        raise_from_callback()
        if not lib.kn_graph_ok(self.graph, ffi.NULL):
            error = ffi.new("kn_error *")
            lib.kn_graph_ok(self.graph, error)
            raise failure(error)

    def wrap(self, raw: Any) -> Value:
        return kiln.Value(raw, self)

    def done(self, raw: Any) -> Value:
        """Gives the op that has just returned its place."""
        file, line = caller()
        lib.kn_located(raw, os.fsencode(file), line)
        self.check()
        if not raw:
            raise invalid("an op got None where it needs a value")
        return self.wrap(raw)

    def input(self, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> Value:
        return apply(lib.kn_input, GRAPH, name, dtype, shape)

    def raw(self, x: Any) -> Any:
        if isinstance(x, Node):
            if x._trace is not self:
                raise invalid("this value is from another call of a jitted function; return it, or pass it in")
            return x._raw
        if isinstance(x, np.generic):
            return self.constant(as_array(x))
        if isinstance(x, bool):
            return self.constant(np.array(x))
        if isinstance(x, int):
            if not -(2**63) <= x < 2**63:
                raise invalid(f"{x} does not fit int64; write it as a float, or as np.uint64")
            return lib.kn_integer(self.graph, x)
        if isinstance(x, float):
            return lib.kn_scalar(self.graph, x)
        if isinstance(x, complex):
            return lib.kn_complex(self.raw(x.real), self.raw(x.imag))
        if isinstance(x, tuple | list) and any(isinstance(leaf, Node) for leaf in kiln.tree.leaves(x)):
            return apply(lib.kn_stack, len(x), x, 0)._raw
        return self.array(x)

    def constant(self, array: np.ndarray) -> Any:
        return lib.kn_constant(self.graph, dtype_code(array.dtype), c_shape(array.shape), address_of(array))

    def array(self, x: Any) -> Any:
        """One that is no argument is copied, since the function may fill it anew before the program runs."""
        if self.arrays is None:
            return self.constant(as_array(x))
        array = as_argument(x) if id(x) in self.given else as_array(x).copy()
        self.arrays.append(array)
        return self.input(f"array{len(self.arrays)}", array.dtype, array.shape)._raw

    def follow(self, device: str | None) -> None:
        if device == "cuda":
            self.device = device

    def settled(self, compiling: Mapping[str, Any]) -> dict[str, Any]:
        """These options, with its own device if they name none."""
        return {**compiling, "device": compiling.get("device") or self.device}


def current() -> Trace:
    if thread.trace is None:
        raise invalid("this only works inside a function that kiln.jit compiles")
    return thread.trace


def value(x: Any) -> Value:
    trace = current()
    return trace.wrap(trace.raw(x))


def new_values(count: int) -> Any:
    return ffi.new("kn_value[]", max(count, 1))


def require_fit(operand: Any, result: Value) -> None:
    for number in operand if isinstance(operand, tuple | list) else (operand,):
        if type(number) is not int or result.dtype.kind not in "iu":
            continue
        if not np.iinfo(result.dtype).min <= number <= np.iinfo(result.dtype).max:
            raise invalid(f"the number {number} does not fit {result.dtype}; cast the array to a wider type")


def apply(function: Any, *arguments: Any) -> Any:
    """Calls a C op. Gives its value, or a tuple if it has further results."""
    trace = current()
    given, further = list(arguments), []
    for i, x in enumerate(given):
        if x is GRAPH:
            given[i] = trace.graph
        elif x is RESULT:
            given[i] = new_values(1)
            further.append(given[i])
        elif x is ALL_AXES:
            given[0] = value(given[0])
            given[i] = range(given[0].ndim)

    converted = Arguments(trace.raw)
    first = trace.done(function(*converted.of(function, tuple(given))))
    for place in WRAPPING.get(function, ()):
        require_fit(given[place], first)
    return (first, *(trace.wrap(place[0]) for place in further)) if further else first


def apply_to_many(count: int, function: Any, *arguments: Any) -> list[Value]:
    """Calls a C op whose last parameter is an array for so many results."""
    results = new_values(count)
    apply(function, *arguments, results)
    return [current().wrap(results[i]) for i in range(count)]


def operation(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Outside a jitted function, the function is compiled by itself, and gives arrays."""

    @functools.wraps(function)
    def anywhere(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        if thread.trace is not None:
            return function(*arguments, **keywords)
        return kiln._compiled.run_once(function, arguments, keywords)

    return anywhere
