"""Batching, loops and branches. Their functions are called while the graph is built, and may read any outer value."""

from __future__ import annotations

import inspect
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

import kiln.ops as ops
from kiln import tree
from kiln._arrays import as_array, viewed
from kiln._derivatives import Function, transformed
from kiln._errors import invalid
from kiln._library import Arguments, ffi, lib
from kiln._trace import GRAPH, Node, Operand, apply_to_many, current, operation, thread

__all__ = ["checkpoint", "cond", "custom_gradient", "fori_loop", "pure_callback", "scan", "vmap", "while_loop"]

UNMAPPED = 2**31 - 1


def callback(function: Callable[[list[Any]], list[Any]], argument_count: int) -> Any:
    """A kn_function. No exception may cross the library, so the op raises it once that has returned."""
    trace = current()

    @ffi.callback("kn_function")
    def invoke(arguments: Any, results: Any, _: Any) -> None:
        try:
            for i, x in enumerate(function([trace.wrap(arguments[i]) for i in range(argument_count)])):
                results[i] = ffi.NULL if x is None else trace.raw(x)
        except BaseException as raised:
            thread.raised = raised
            lib.kn_fail(trace.graph, b"a function has raised an exception")

    return invoke


class Results:
    """C needs the number of a function's results before it calls it. So that is guessed, from the last time, and if the
    guess is wrong the op gets stand-ins and is built again."""

    counts: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def __init__(self, function: Function) -> None:
        self.code = getattr(inspect.unwrap(function), "__code__", None)
        self.count = self.found = self.counts.get(self.code, 1) if self.code else 1
        self.form: Any = None

    @property
    def slots(self) -> int:
        return max(self.count, 1)

    @property
    def fit(self) -> bool:
        return 0 < self.found == self.count

    def of(self, results: Any) -> list[Any]:
        self.form, leaves = results, tree.leaves(results)
        self.found = len(leaves)
        return leaves if self.fit else [0.0] * self.slots

    def built_by(self, build: Callable[[], list[Any]]) -> Any:
        values = build()
        if self.found != self.count:
            self.count = self.found
            values = build()
        if self.found != self.count:
            raise invalid("a function returned another number of results when it was called again")
        if self.code:
            self.counts[self.code] = self.count
        return tree.unflatten(self.form, values)


def axis_of_each_leaf(axes: Any, values: Any) -> list[Any]:
    """A number or None stands for all the leaves below it."""
    if axes is None or isinstance(axes, int):
        return [axes] * len(tree.leaves(values))
    given, own = tree.branches(axes), tree.branches(values)
    if given is None or own is None or given.keys() != own.keys():
        raise invalid(f"the axes {axes} do not fit {tree.outline(values)}")
    return [axis for key in own for axis in axis_of_each_leaf(given[key], own[key])]


def vmap(function: Function, in_axes: Any = 0, out_axes: Any = 0, axis_size: int | None = None) -> Function:
    """A function that applies `function` to each sample, as batched ops.

    `in_axes` and `out_axes` give the samples' axis, or None where all share a value: one for everything, or a tree for
    the positional arguments or the results. Each sample draws its own random numbers.
    """

    @transformed(function)
    def batched(*arguments: Any, **keywords: Any) -> Any:
        leaves, results = tree.leaves((arguments, keywords)), Results(function)
        axes = axis_of_each_leaf((in_axes, 0), (arguments, keywords))
        mapped = [i for i, axis in enumerate(axes) if axis is not None]

        def build() -> list[Any]:
            result_axes = ffi.new("int[]", results.slots)  # they are only read once the function has returned

            def for_one_sample(samples: list[Any]) -> list[Any]:
                own = dict(zip(mapped, samples, strict=True))
                positional, named = tree.unflatten((arguments, keywords), (own.get(i, x) for i, x in enumerate(leaves)))
                values = results.of(function(*positional, **named))
                for i, axis in enumerate(axis_of_each_leaf(out_axes, results.form) if results.fit else ()):
                    result_axes[i] = UNMAPPED if axis is None else axis
                return values

            options = {"operands": [leaves[i] for i in mapped], "in_axes": [axes[i] for i in mapped]}
            converted = Arguments(current().raw)
            struct = converted.struct(ffi.typeof("kn_vmap_options"), {**options, "samples": axis_size})
            struct.result_count, struct.out_axes = results.slots, result_axes
            return apply_to_many(results.slots, lib.kn_vmap, GRAPH, callback(for_one_sample, len(mapped)), None, struct)

        return results.built_by(build)

    return batched


@operation
def scan(function: Function, init: Any, xs: Any = None, length: int | None = None, reverse: bool = False) -> Any:
    """A loop along the first axis of `xs`, in which function(carry, x) gives (carry, y). Returns (carry, ys)."""
    carries, sequences, stacked = tree.leaves(init), tree.leaves(xs), Results(function)
    last: list[Any] = []

    def step(values: list[Any]) -> list[Any]:
        pair = function(*tree.unflatten((init, xs), values))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise invalid("a scan's function has to return a pair: the carry, and a result to stack or None")
        return tree.leaves_like(init, pair[0]) + stacked.of(pair[1])

    def build() -> list[Any]:
        options = {"carries": carries, "sequences": sequences, "length": length, "reverse": reverse}
        body = callback(step, len(carries) + len(sequences))
        values = apply_to_many(
            len(carries) + stacked.slots, lib.kn_scan, GRAPH, body, None, {**options, "stacked_count": stacked.slots}
        )
        last[:] = values[: len(carries)]
        return values[len(carries) :]

    ys = stacked.built_by(build)
    return tree.unflatten(init, last), ys


@operation
def while_loop(condition: Function, step: Function, init: Any, bound: int | None = None) -> Any:
    """Replaces the carry by step(carry) while condition(carry) holds. Only a bounded loop has a reverse derivative."""
    carries = tree.leaves(init)
    goes_on = callback(lambda values: [condition(tree.unflatten(init, values))], len(carries))
    body = callback(lambda values: tree.leaves_like(init, step(tree.unflatten(init, values))), len(carries))
    options = {"carries": carries, "bound": bound}
    return tree.unflatten(init, apply_to_many(len(carries), lib.kn_while, GRAPH, goes_on, body, None, options))


@operation
def fori_loop(lower: Any, upper: Any, step: Function, init: Any) -> Any:
    """Replaces the carry by step(i, carry) for each i in range(lower, upper). A gradient needs static ends."""

    def counted(both: Any) -> Any:
        return both[0] + 1, step(*both)

    if isinstance(lower, Node) or isinstance(upper, Node):
        return while_loop(lambda both: both[0] < upper, counted, (lower, init))[1]
    return scan(lambda both, _: (counted(both), None), (lower, init), length=max(upper - lower, 0))[0][1]


@operation
def cond(predicate: Operand, yes: Function, no: Function, *operands: Any) -> Any:
    """yes(*operands) if the predicate is not 0, else no(*operands). Only that branch runs."""
    results = Results(yes)
    first = callback(lambda _: results.of(yes(*operands)), 0)
    second = callback(
        lambda _: tree.leaves_like(results.form, no(*operands)) if results.fit else results.of(results.form), 0
    )
    return results.built_by(
        lambda: apply_to_many(results.slots, lib.kn_cond, predicate, first, second, None, 0, None, results.slots)
    )


def checkpoint(function: Function) -> Function:
    """The same function, but the backward pass computes it again instead of keeping its intermediate values."""

    @transformed(function)
    def recomputed(*arguments: Any, **keywords: Any) -> Any:
        results = Results(function)
        body = callback(lambda _: results.of(function(*arguments, **keywords)), 0)
        return results.built_by(
            lambda: apply_to_many(results.slots, lib.kn_checkpoint, GRAPH, body, None, 0, None, results.slots)
        )

    return recomputed


def custom_gradient(function: Function, rule: Function) -> Function:
    """The same function, whose derivative is rule(arguments, result, cotangent): a tuple with a cotangent, or None, for
    each argument."""

    @transformed(function)
    def with_rule(*arguments: Any) -> Any:
        operands, results = tree.leaves(arguments), Results(function)
        forward = callback(lambda values: results.of(function(*tree.unflatten(arguments, values))), len(operands))

        def backward(values: list[Any]) -> list[Any]:
            if not results.fit:
                return []
            given = rule(*tree.unflatten((arguments, results.form, results.form), values))
            if not isinstance(given, tuple | list) or len(given) != len(arguments):
                raise invalid(f"the rule has to return a tuple of {len(arguments)}, one for each argument")
            whole = [
                tree.map(ops.zeros_like, x) if own is None else own for x, own in zip(arguments, given, strict=True)
            ]
            return tree.leaves_like(arguments, whole)

        def build() -> list[Any]:
            both = forward, callback(backward, len(operands) + 2 * results.slots)
            rest = None, len(operands), operands, results.slots
            return apply_to_many(results.slots, lib.kn_custom_gradient, GRAPH, *both, *rest)

        return results.built_by(build)

    return with_rule


CALLBACK_NUMBERS = itertools.count()


@operation
def pure_callback(function: Function, results_like: Any, *arguments: Any) -> Any:
    """Calls a Python function of NumPy arrays while the program runs. Its results have to depend on its arguments
    alone, and to have the types and shapes of `results_like`, a tree of arrays or values."""
    operands = [ops.distinct(x) for x in tree.leaves(arguments)]
    given = [(x.dtype, x.shape) for x in operands]
    wanted = [(x.dtype, tuple(x.shape)) for x in tree.leaves(results_like)]
    argument_form, result_form = tree.map(lambda _: 0, (arguments, results_like))

    @ffi.callback("kn_extern_function")
    def invoke(inputs: Any, outputs: Any, _: Any) -> int:
        try:
            arrays = (viewed(inputs[i], *kind).copy() for i, kind in enumerate(given))
            results = function(*tree.unflatten(argument_form, arrays))
            for i, x in enumerate(map(as_array, tree.leaves_like(result_form, results))):
                if x.shape != wanted[i][1]:
                    raise invalid(f"the callback's result {i} has the shape {x.shape} instead of {wanted[i][1]}")
                np.copyto(viewed(outputs[i], *wanted[i]), x)
        except BaseException as raised:
            thread.raised = raised
        return thread.raised is not None

    current().callbacks.append(invoke)
    options = {"operands": operands, "result_types": [(None, *kind, None) for kind in wanted]}
    name = f"python_callback_{next(CALLBACK_NUMBERS)}"
    return tree.unflatten(results_like, apply_to_many(len(wanted), lib.kn_extern, GRAPH, name, invoke, None, options))
