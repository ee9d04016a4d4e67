"""Scopes, and the parameters of a jitted function as trees."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import kiln.ops as ops
from kiln import tree
from kiln._library import ffi, lib, plain, text
from kiln._trace import apply, current, new_values, operation

if TYPE_CHECKING:
    from kiln._value import Value

__all__ = ["clip_by_global_norm", "parameters", "scope", "select_parameters", "set_training"]


@contextlib.contextmanager
def scope(name: str) -> Iterator[None]:
    """Within it, new variables are called "name.VARIABLE", and errors mention it."""
    trace = current()
    plain(lib.kn_push_scope, trace.graph, name)
    trace.check()
    trace.scopes.append(name)
    try:
        yield
    finally:
        trace.scopes.pop()
        lib.kn_pop_scope(trace.graph)


def set_training(training: bool) -> None:
    """Whether dropout and batch norm, when added from now on, take their training form."""
    trace = current()
    trace.training = training
    lib.kn_set_training(trace.graph, training)


def parameters(initial: Any) -> Any:
    """A tree of initial values as a tree of parameters, which are named by their paths: "layers.0.weight"."""
    return tree.unflatten(initial, [ops.parameter(name, x) for name, x in tree.named_leaves(initial)])


def select_parameters(pattern: str | None = None) -> dict[str, Value]:
    """The trained parameters so far that fit a pattern such as "encoder.*,!*.bias", or all, by name."""
    trace, count = current(), ffi.new("int *")
    found = plain(lib.kn_select_parameters, trace.graph, pattern, count)
    trace.check()
    return {text(lib.kn_name_of(found[i])): trace.wrap(found[i]) for i in range(count[0])}


@operation
def clip_by_global_norm(gradients: Any, limit: float) -> tuple[Any, Value]:
    """The tree of gradients, scaled so that their norm together is at most `limit`; and the norm that they had."""
    trace, leaves = current(), tree.leaves(gradients)
    raw = new_values(len(leaves))
    raw[0 : len(leaves)] = [trace.raw(x) for x in leaves]
    norm = apply(lib.kn_clip_by_global_norm, len(leaves), raw, limit)
    return tree.unflatten(gradients, map(trace.wrap, raw)), norm
