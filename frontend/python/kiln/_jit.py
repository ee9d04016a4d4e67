"""Jitted functions: one program for each form of the arguments, over one set of weights and one state."""

from __future__ import annotations

import functools
import inspect
import itertools
import pathlib
import threading
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from kiln import tree
from kiln._arrays import as_argument, is_array
from kiln._compiled import (
    DICT,
    SEQUENCE,
    Compiled,
    Description,
    SingleCalls,
    add_outputs,
    describe,
    dispatch,
    static,
    unique,
)
from kiln._device import DeviceArray, Library, common_library
from kiln._errors import invalid
from kiln._lengths import Lengths
from kiln._library import as_python, checked, dims, ffi, graph_names, lib, split_options, taken_text
from kiln._trace import Node, Trace, apply, thread
from kiln._turns import Turn, at_once
from kiln._variables import set_training
from kiln._weights import HasWeights, Path, Seeds, Weights


class Progress(NamedTuple):
    """How far training had come when a checkpoint was saved."""

    step: int
    epoch: int
    loss: float


def prepared(x: Any) -> Any:
    if isinstance(x, Node):
        raise invalid("this value is from another call of a jitted function; return it from there")
    if is_array(x):
        return as_argument(x)
    if type(x).__hash__ is object.__hash__ and not (callable(x) or inspect.ismodule(x)):
        raise invalid(
            f"a {type(x).__name__} could change without being traced again; pass its arrays in tuples, lists and dicts,"
            " or name it in static_argnums or static_argnames"
        )
    return x


def positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def static_keys(given: set[int | str], names: list[str]) -> set[int | str]:
    """Each static argument by its position and by its name."""
    keys: set[int | str] = {key + len(names) if isinstance(key, int) and key < 0 else key for key in given}
    keys |= {0} if names[:1] == ["self"] else set()
    return keys | {key for pair in enumerate(names) if keys & set(pair) for key in pair}


class Function(HasWeights):
    """What kiln.jit returns. Any number of threads may call it; calls that change a variable take turns."""

    __module__ = "kiln"

    def __init__(
        self, function: Callable[..., Any], statics: set[int | str], training: bool | None, options: dict[str, Any]
    ) -> None:
        super().__init__(options.pop("weights"))
        functools.update_wrapper(self, function, updated=())
        self._lengths = Lengths(options.pop("lengths", None) or {})
        self._device = split_options(options, "kn_compile_options", "kn_runner_options")[0].get("device")
        self._function, self._training, self._options = function, training, options
        self._names = positional_names(function)
        self._statics = static_keys(statics, self._names)

        self.state = options.pop("state", None)
        """The states, such as an optimizer's, and the count of random draws."""
        if self.state is None:
            self.state = Weights()
        self._programs: dict[Any, Compiled] = {}
        self._entries: tuple[Any, ...] = ()
        self._entered: set[tuple[Compiled, Library | None]] = set()
        self._compiling = threading.RLock()
        self._turn: Turn = at_once  # the strictest that a program needs

    def __repr__(self) -> str:
        return f"<kiln.jit of {getattr(self._function, '__qualname__', self._function)}>"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if thread.trace is not None:
            return self._inlined(thread.trace, arguments, keywords)

        results = self._call_known(arguments, keywords)
        if results is NotImplemented:  # perhaps only for another library's arrays
            arguments, keywords = self._prepared(arguments, keywords)
            results = self._call_known(arguments, keywords)
        return self._call_slowly(arguments, keywords) if results is NotImplemented else results

    def _call_known(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        entries = self._entries  # before the turn, which is set first
        if self._turn is at_once:
            return dispatch(entries, arguments, keywords)
        return self._turn(dispatch, entries, arguments, keywords)

    def _each(self, varying: Any, fixed: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Maps each argument with its position or name, by the second function if it is static."""

        def mapped(key: int | str, x: Any) -> Any:
            return fixed(x) if key in self._statics else varying(key, x)

        return tuple(itertools.starmap(mapped, enumerate(arguments))), {k: mapped(k, x) for k, x in keywords.items()}

    def _prepared(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return self._each(lambda _, x: tree.map(prepared, x), lambda x: x, arguments, keywords)

    def _name_of(self, key: int | str) -> str:
        return key if isinstance(key, str) else self._names[key] if key < len(self._names) else f"argument{key}"

    def _forms(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Description, ...]:
        positional, named = self._each(lambda _, x: describe(x, True), static, arguments, keywords)
        return (SEQUENCE, tuple, positional), (DICT, tuple(named), tuple(named.values()))

    def _for_any_size(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, tuple[int, ...]]:
        """The arguments' forms whatever their lengths, and the lengths."""
        arrays: dict[str, np.ndarray | DeviceArray] = {}
        taken = {length.name for length in self._lengths.all}

        def stand_in(name: str, x: Any) -> Any:
            if type(x) in (float, int):
                unique(name, taken)  # as a trace names its inputs
            if not isinstance(x, np.ndarray | DeviceArray):
                return x
            arrays[name := unique(name, taken)] = x
            return self._lengths.varying(name, x)

        def stand_ins(key: int | str, x: Any) -> Any:
            return tree.unflatten(x, [stand_in(*leaf) for leaf in tree.named_leaves(x, self._name_of(key))])

        return self._forms(*self._each(stand_ins, lambda x: x, arguments, keywords)), self._lengths.values(arrays)

    def _call_slowly(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """For a new form of the arguments, for a further thread, and for lengths that data decides or a GPU has."""
        forms = self._forms(arguments, keywords)
        key, lengths = self._for_any_size(arguments, keywords) if self._lengths.all else (forms, ())
        try:
            compiled = self._programs.get(key)
        except TypeError as reason:
            raise invalid(f"an argument is no array, no number and no tree of them, nor hashable ({reason})") from None

        compiled = compiled or self._compiled(key, arguments, keywords)
        library = common_library(self._varying(arguments, keywords), compiled.is_on_gpu)
        can_be_quick = library is None if lengths else not compiled.has_packed_results
        if can_be_quick and (compiled, library) not in self._entered:
            self._enter(compiled, library)
        forms = (SEQUENCE, tuple, (describe(lengths, True), forms[0])), forms[1]
        return self._turn(compiled.run, (lengths, arguments), keywords, library, forms)

    def _varying(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        given = (*enumerate(arguments), *keywords.items())
        return [leaf for key, x in given if key not in self._statics for leaf in tree.leaves(x)]

    def _enter(self, compiled: Compiled, library: Library | None) -> None:
        """From now on such calls take the quick way."""
        with self._compiling:
            if (compiled, library) not in self._entered:
                self._entered.add((compiled, library))
                self._entries = (compiled.entry(library, compiled.idle, (), len(self._lengths.all)), *self._entries)

    def _compiled(self, key: tuple[Description, ...], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Compiled:
        with self._compiling:
            if key in self._programs:
                return self._programs[key]
            trace, results = self._traced(arguments, keywords)
            compiled = Compiled(trace, (*key, results), self._options, self.state)

            if any(program.changes for program in (compiled, *self._programs.values())):
                self._turn = (self.state if self._weights is None else self._weights)._turns.alone
            elif compiled.turn is not at_once:
                self._turn = compiled.turn
            self._programs[key] = compiled
            return compiled

    def _traced(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Trace, Description]:
        taken = {length.name for length in self._lengths.all}

        def input_for(name: str, x: Any) -> Any:
            if isinstance(x, np.ndarray | DeviceArray):
                return self._lengths.input(trace, declared, unique(name, taken), x)
            if type(x) not in (float, int):
                return x
            number = trace.input(unique(name, taken), np.dtype(np.float64 if type(x) is float else np.int64), ())
            return apply(lib.kn_as_number, number)

        def inputs_for(key: int | str, x: Any) -> Any:
            return tree.unflatten(x, [input_for(*leaf) for leaf in tree.named_leaves(x, self._name_of(key))])

        with Trace(self) as trace:
            declared = self._lengths.declare()
            if self._training is not None:
                set_training(self._training)
            arguments, keywords = self._each(inputs_for, lambda x: x, arguments, keywords)
            results = add_outputs(self._function(*arguments, **keywords))
            trace.check()
        return trace, results

    def _inlined(self, trace: Trace, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Inside another function, this one's parameters stay its own, so the two have to share their set."""
        trace.follow(self._device)
        parameters, was_training = lib.kn_graph_count(trace.graph, lib.KN_PARAMETERS), trace.training
        if self._training is not None:
            set_training(self._training)
        results = self._function(*arguments, **keywords)
        if self._training is not None:
            set_training(was_training)

        added = graph_names(trace.graph, lib.KN_PARAMETERS)[parameters:]
        if trace.scopes and any(compiled.weights is not None for compiled in self._programs.values()):
            self._refuse_twins(added, ".".join(trace.scopes) + ".")
        if self._weights is not None or added:
            trace.owner._share_with(self)
        return results

    def _refuse_twins(self, names: list[str], prefix: str) -> None:
        """A scope would silently give a function that has run new parameters, in place of those it may have learnt."""
        for name in names:
            if name not in self.weights and (own := name.removeprefix(prefix)) in self.weights:
                raise invalid(
                    f'{self!r} has the parameter "{own}", but in this scope would get a new "{name}"; call it outside'
                    " the scope, or for new parameters call its __wrapped__"
                )

    def _trace_for(self, examples: Sequence[Any], keywords: Mapping[str, Any] | None = None) -> Trace:
        given = self._prepared(tuple(examples), dict(keywords or {}))
        self._for_any_size(*given)  # which checks the lengths
        return self._traced(*given)[0]

    def _compile_options(self, trace: Trace) -> dict[str, Any]:
        compiling, _ = split_options(self._options, "kn_compile_options", "kn_runner_options")
        return {**trace.settled(compiling), "tap": None}

    def show(self, /, *examples: Any, stage: str = "graph", **keywords: Any) -> str:
        """The program for such arguments at one stage: graph, simplified, kernels, loops, llvm, assembly or dot."""
        trace = self._trace_for(examples, keywords)
        return taken_text(checked(lib.kn_show, trace.graph, stage, self._compile_options(trace)))

    def save(self, path: Path, /, *examples: Any, **keywords: Any) -> None:
        """Writes the graph for such arguments, with its present weights, as a .kiln file."""
        graph = self._trace_for(examples, keywords).graph
        if self._weights and lib.kn_graph_count(graph, lib.KN_PARAMETERS):
            checked(lib.kn_graph_set_weights, graph, self._weights)
        checked(lib.kn_graph_save, graph, path)

    def save_checkpoint(self, path: Path, step: int = 0, epoch: int = 0, loss: float = 0.0) -> None:
        """Writes the weights, the state and these three numbers to one safetensors file."""
        with self.weights._lock:
            checked(
                lib.kn_checkpoint_save, self.weights, self.state, {"step": step, "epoch": epoch, "loss": loss}, path
            )

    def load_checkpoint(self, path: Path) -> Progress:
        """Training then goes on with the same bits as if it had never stopped. It may come before the first call."""
        progress = ffi.new("kn_progress *", [ffi.sizeof("kn_progress")])
        self.weights._turns.alone(checked, lib.kn_checkpoint_load, self.weights, self.state, progress, path)
        return Progress(progress.step, progress.epoch, progress.loss)

    def reset(self) -> None:
        """Sets each state to its first value again."""
        for compiled in list(self._programs.values()):
            if compiled.changes:
                self._turn(checked, lib.kn_runner_reset, compiled.runners[0])


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Function: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Function]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    weights: Weights | None = None,
    training: bool | None = None,
    **options: Any,
) -> Function | Callable[[Callable[..., Any]], Function]:
    """Compiles a function of arrays, once for each form of its arguments. Use it as `@jit` or as `@jit(...)`.

    Arguments and results are arrays and numbers in nested tuples, lists and dicts. Floats and ints vary from call to
    call, unless they are declared static. Bools, strings, functions, `self` and objects that hash by their value are
    always static.

    weights: the set that has the parameters of its layers; by default that of a model that it calls, or a new one.
    training: whether dropout and batch norm take their training form.
    lengths: axes that may have any size within a range, by the arrays' names: {"x": {0: kiln.Length("rows", 1, 64)}}.
    device: "cuda" for an NVIDIA GPU. Arrays that are on it stay there, and the results then are of their kind.
        By default "cpu", unless it calls a model or a function that is for the GPU.
    tap: gets the label and the array of each value that passes kiln.tap; `print` will do.
    Further options are the fields of kn_compile_options and kn_runner_options, such as threads=1, mode="eager",
    cache=True, check_finite=True or state=other.state.
    """
    statics: set[int | str] = set(dims(static_argnums))
    statics.update([static_argnames] if isinstance(static_argnames, str) else static_argnames)

    def compiled(function: Callable[..., Any]) -> Function:
        if not callable(function):
            raise invalid(f"kiln.jit takes a function, not {type(function).__name__}")
        return Function(function, statics, training, {**options, "weights": weights})

    return compiled if function is None else compiled(function)


def export(
    function: Callable[..., Any] | Mapping[str, Sequence[Any]], path: Path, /, *examples: Any, **options: Any
) -> dict[str, Any]:
    """Compiles a function, for arguments like the examples, to an object file and a C header that need no Kiln.

    For several entries over one set of weights, give {"train": (step, x, y), "predict": (predict, x)}. The present
    weights go to NAME.weights.safetensors, or with embed_weights=True into the object. Further options are the fields
    of kn_export_options and kn_compile_options, such as target="wasm32" or cpu="x86-64-v3".

    Returns the fields of kn_export_report: the bytes of flash, RAM and stack, and how to link.
    """
    given = function if isinstance(function, Mapping) else {"run": (function, *examples)}
    functions = [f if isinstance(f, Function) else jit(f) for f, *_ in given.values()]
    traces = [f._trace_for(call[1:]) for f, call in zip(functions, given.values(), strict=True)]

    owner = HasWeights()
    for f, trace in zip(functions, traces, strict=True):
        if lib.kn_graph_count(trace.graph, lib.KN_PARAMETERS):
            owner._share_with(f)

    own, compiling = split_options(options, "kn_export_options", "kn_compile_options")
    own = {"weights": owner._weights, "compile": {**functions[0]._compile_options(traces[0]), **compiling}, **own}
    if owner._weights is not None and not own.get("embed_weights"):
        own.setdefault("weights_path", pathlib.Path(path).with_suffix(".weights.safetensors"))
    entries = [(name, trace.graph, None, 0) for name, trace in zip(given, traces, strict=True)]
    report = ffi.new("kn_export_report *", [ffi.sizeof("kn_export_report")])
    checked(lib.kn_export_entries, len(entries), entries, path, {**own, "report": report})
    return as_python(report[0])


def seed(number: int) -> None:
    """Decides the random numbers of the functions and weights that are made from now on, and of ops outside them."""
    SEEDS_APART = 1 << 32
    Seeds.remaining = itertools.count(number % SEEDS_APART * SEEDS_APART)
    with SingleCalls.lock:
        SingleCalls.programs.clear()
