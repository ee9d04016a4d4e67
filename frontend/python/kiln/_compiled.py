"""From a traced graph to a program that dispatch.c can run, which also says what the descriptions below mean."""

from __future__ import annotations

import struct
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

import kiln._call as _call
from kiln import tree
from kiln._arrays import copy_of, is_array
from kiln._device import DeviceArray, Library, common_library
from kiln._errors import error_of, invalid
from kiln._lengths import Packed, Varying, unpacked
from kiln._library import checked, ffi, graph_names, lib, owned, plain, split_options, taken_text, text
from kiln._trace import Node, Trace, apply, raise_from_callback, thread
from kiln._turns import Turn, at_once
from kiln._weights import HasWeights, Weights

ARRAY, FLOAT, INTEGER, STATIC, SEQUENCE, DICT, SIZES, PACKED = range(8)
Description = tuple[Any, ...]
MOST_KEPT_FOR_SINGLE_CALLS = 256


def static(x: Any) -> Description:
    """A tuple goes by its items, since (1,) equals (1.0,)."""
    return (SEQUENCE, tuple, tuple(map(static, x))) if type(x) is tuple else (STATIC, type(x), x)


def array_of(dtype: np.dtype, shape: tuple[int, ...]) -> Description:
    return ARRAY, dtype, shape, struct.pack(f"{len(shape)}n", *shape)


def describe(x: Any, numbers_vary: bool) -> Description:
    if isinstance(x, Node) and x.has_length():
        return PACKED, Packed, (array_of(x.dtype, x.bounds), (SIZES, np.dtype(np.int64), (x.ndim,)))
    if isinstance(x, np.ndarray | DeviceArray | Node | Varying):
        return array_of(x.dtype, x.shape)
    if numbers_vary and type(x) in (float, int):
        return (FLOAT if type(x) is float else INTEGER,)
    if isinstance(x, tuple | list):
        return SEQUENCE, tree.sequence_type(x), tuple(describe(child, numbers_vary) for child in x)
    if isinstance(x, Mapping):
        return DICT, tuple(x), tuple(describe(child, numbers_vary) for child in x.values())
    return static(x)


def unique(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def add_outputs(results: Any) -> Description:
    """Makes each value among the results an output, named by its path."""
    taken: set[str] = set()

    def outputs() -> Iterator[Any]:
        for name, x in tree.named_leaves(results, "" if isinstance(results, Mapping) else "output"):
            if isinstance(x, Node) or is_array(x):
                yield apply(lib.kn_output, unique(name or "output", taken), x)
            elif isinstance(x, str | int | float | complex):
                yield x
            else:
                raise invalid(f"a jitted function returns arrays in tuples, lists and dicts, not {type(x).__name__}")

    return describe(tree.unflatten(results, list(outputs())), numbers_vary=False)


def tap_callback(tap: Callable[[str, np.ndarray], object]) -> Any:
    @ffi.callback("kn_tap_function")
    def deliver(tensor: Any, _: Any) -> bool:
        try:
            tap(text(tensor.name), copy_of(tensor))
        except BaseException as raised:
            thread.raised = raised
        return thread.raised is None

    return deliver


def dispatch(entries: tuple[Any, ...], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    try:
        return _call.dispatch(entries, arguments, keywords)
    except _call.RunFailure as failed:
        error = error_of(*failed.args)
    raise_from_callback()
    raise error


class Compiled:
    """One program, with a runner for each thread that is using it."""

    def __init__(self, trace: Trace, descriptions: tuple[Description, ...], options: Mapping[str, Any], state: Weights):
        """`descriptions` are those of the positional arguments, the keyword arguments and the results."""
        compiling, self.running = split_options(options, "kn_compile_options", "kn_runner_options")
        if compiling.get("tap"):
            compiling["tap"] = tap_callback(compiling["tap"])
        self.callbacks = [*trace.callbacks, compiling.get("tap")]
        self.program = owned(checked(lib.kn_compile, trace.graph, trace.settled(compiling)), lib.kn_program_free)
        self.address = int(ffi.cast("uintptr_t", self.program))
        self.is_on_gpu = lib.kn_program_device(self.program) == lib.KN_DEVICE_CUDA

        roles = (lib.KN_INPUTS, lib.KN_OUTPUTS, lib.KN_PARAMETERS, lib.KN_STATES)
        inputs, outputs, parameters, states = (lib.kn_program_count(self.program, 0, role) for role in roles)
        self.weights, self.state = trace.owner.weights if parameters else None, state
        self.changes = states > 0 or lib.kn_program_writes_weights(self.program, 0)
        turns = (state if self.weights is None else self.weights)._turns
        self.turn: Turn = turns.alone if self.changes else turns.shared if parameters else at_once

        found = (plain(lib.kn_graph_find, trace.graph, "outputs", name) for name in graph_names(trace.graph, roles[1]))
        self.has_packed_results = any(trace.wrap(x).has_length() for x in found)

        self.runners: list[Any] = []
        self.idle = [self.new_runner()]
        self.descriptions, self.counts = descriptions, (inputs, outputs)

    def entry(
        self, library: Library | None, idle: list[int], forms: tuple[Description, ...] = (), lengths: int = 0
    ) -> tuple[Any, ...]:
        described = *forms, *self.descriptions[len(forms) :], *self.counts
        return *described, library and library.methods, idle, lengths, self.address

    def new_runner(self) -> int:
        with (self.state if self.weights is None else self.weights)._lock:
            runner = checked(lib.kn_runner_new_with, self.program, self.weights, {**self.running, "state": self.state})
        self.runners.append(owned(runner, lib.kn_runner_free))
        return int(ffi.cast("uintptr_t", runner))

    def run(
        self,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        library: Library | None,
        forms: tuple[Description, ...] = (),
    ) -> Any:
        """With lengths, `forms` describe these very arguments."""
        try:
            own = [self.idle.pop()]
        except IndexError:
            own = [self.new_runner()]
        try:
            results = dispatch((self.entry(library, own, forms),), arguments, keywords)
        finally:
            self.idle += own
        if results is NotImplemented:
            raise invalid("an integer does not fit 64 bits, or a static argument is not equal to itself")
        return unpacked(results, library) if self.has_packed_results else results


class SingleCalls:
    """The programs of functions that are not jitted. Those are traced on each call, and known by their graph's text."""

    programs: OrderedDict[Any, Compiled] = OrderedDict()
    lock = threading.RLock()


def program_of_single_call(trace: Trace, descriptions: tuple[Description, ...]) -> Compiled:
    key = taken_text(checked(lib.kn_graph_text, trace.graph)), descriptions, trace.owner._weights, trace.device
    with SingleCalls.lock:
        programs = SingleCalls.programs
        if key not in programs:
            programs[key] = Compiled(trace, descriptions, {}, Weights())
        programs.move_to_end(key)
        if len(programs) > MOST_KEPT_FOR_SINGLE_CALLS:
            programs.popitem(last=False)
        return programs[key]


def run_once(
    function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any], refusal: str = ""
) -> Any:
    """With a refusal, the function has to give the same in each run."""
    with Trace(HasWeights(), given=tree.leaves((arguments, keywords))) as trace:
        results = function(*arguments, **keywords)
        if not any(isinstance(x, Node) for x in tree.leaves(results)):
            return results
        described = add_outputs(results)

    variables = graph_names(trace.graph, lib.KN_STATES)
    if trace.owner._weights is None:
        variables += graph_names(trace.graph, lib.KN_PARAMETERS)
    if variables:
        raise invalid(f'nothing would keep the variable "{variables[0]}"; use it in a function that kiln.jit compiles')

    arrays = tuple(trace.arrays or ())
    library = common_library(arrays, trace.device == "cuda")
    compiled = program_of_single_call(trace, (describe(arrays, False), describe({}, False), described))
    if refusal and compiled.changes:
        raise invalid(refusal)
    return compiled.turn(compiled.run, arrays, {}, library)
