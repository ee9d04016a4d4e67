"""Derivatives of functions over trees, as in JAX."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import kiln.ops as ops
from kiln import tree
from kiln._arrays import copied, is_array
from kiln._compiled import run_once
from kiln._errors import invalid
from kiln._library import dims, lib
from kiln._trace import Operand, apply_to_many, operation, thread, value

__all__ = ["grad", "gradients", "hessian", "jacfwd", "jacobian", "jacrev", "jvp", "value_and_grad", "vjp"]

Function = Callable[..., Any]
Positions = int | Sequence[int]


def transformed(function: Function) -> Callable[[Function], Function]:
    return lambda inner: functools.wraps(function, updated=())(operation(inner))


def call_on_sources(function: Function, argnums: Positions, has_aux: bool, arguments: Any, keywords: Any) -> Any:
    """Gives the result, the extra result, and the arguments that the derivatives are for."""
    arguments = list(arguments)
    for i in dims(argnums):
        if not -len(arguments) <= i < len(arguments):
            raise invalid(f"argnums has {i}, but there are {len(arguments)} positional arguments")
        arguments[i] = tree.map(ops.distinct, arguments[i])

    results = function(*arguments, **keywords)
    if has_aux and not (isinstance(results, tuple | list) and len(results) == 2):
        raise invalid("with has_aux, the function has to return a pair")
    sources = arguments[argnums] if isinstance(argnums, int) else tuple(arguments[i] for i in argnums)
    return *(results if has_aux else (results, None)), sources


def gradients(y: Operand, xs: Any) -> Any:
    """Inside a jitted function: the gradients of a scalar for a tree of values that it was computed from."""
    if tree.branches(y) is not None:
        raise invalid(f"a gradient is that of a scalar, not of {tree.outline(y)}; see has_aux and jacobian")
    leaves = tree.leaves(xs)
    return tree.unflatten(xs, apply_to_many(len(leaves), lib.kn_grads, y, len(leaves), leaves))


def value_and_grad(function: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """A function that gives the scalar result of `function`, and its gradients for the arguments at `argnums`.

    With `has_aux`, `function` returns a pair (scalar, extra), and this gives ((scalar, extra), gradients).
    """

    @transformed(function)
    def both(*arguments: Any, **keywords: Any) -> Any:
        y, aux, sources = call_on_sources(function, argnums, has_aux, arguments, keywords)
        return (y, aux) if has_aux else y, gradients(y, sources)

    return both


def grad(function: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """A function that gives only the gradients; with `has_aux`, a pair of them and the extra result."""
    if not callable(function):
        raise invalid("kiln.grad takes a function; for the gradient of a value, see kiln.gradients")

    @transformed(function)
    def gradient(*arguments: Any, **keywords: Any) -> Any:
        results, slopes = value_and_grad(function, argnums, has_aux)(*arguments, **keywords)
        return (slopes, results[1]) if has_aux else slopes

    return gradient


def jacobian(function: Function, argnums: Positions = 0) -> Function:
    """A function that gives the derivative of each result for each argument, with the result's axes first."""

    @transformed(function)
    def derivatives(*arguments: Any, **keywords: Any) -> Any:
        ys, _, sources = call_on_sources(function, argnums, False, arguments, keywords)
        return tree.map(lambda y: tree.map(lambda x: ops.jacobian(y, x), sources), ys)

    return derivatives


jacfwd = jacrev = jacobian  # the shapes decide the direction


def hessian(function: Function, argnums: Positions = 0) -> Function:
    """The Jacobian of the Jacobian."""
    return jacobian(jacobian(function, argnums), argnums)


@operation
def jvp(function: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """Forward mode: function(*primals), and how that changes along the tangents."""
    results, _, sources = call_on_sources(function, range(len(primals)), False, primals, {})
    ys, xs, given = tree.leaves(results), tree.leaves(sources), tree.leaves_like(sources, tangents)
    return results, tree.unflatten(results, apply_to_many(len(ys), lib.kn_jvp, len(ys), ys, len(xs), xs, given))


def vjp(function: Function, *primals: Any) -> tuple[Any, Function]:
    """Reverse mode: function(*primals), and a function from its cotangents to a tuple of those of the primals."""
    if thread.trace is None:
        kept = tree.map(lambda x: copied(x) if is_array(x) else x, primals)
        refusal = "the backward pass would run this function again, with other random numbers; use vjp inside kiln.jit"
        results = run_once(lambda *xs: function(*tree.map(value, xs)), kept, {}, refusal)
        return results, operation(lambda cotangents: vjp(function, *kept)[1](cotangents))

    results, _, sources = call_on_sources(function, range(len(primals)), False, primals, {})
    ys, xs = tree.leaves(results), tree.leaves(sources)

    def pull_back(cotangents: Any) -> Any:
        given = tree.leaves_like(results, cotangents)
        return tree.unflatten(sources, apply_to_many(len(xs), lib.kn_vjp, len(ys), ys, given, len(xs), xs))

    return results, pull_back
