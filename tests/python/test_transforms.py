"""Derivatives, batching and control flow over trees, against values worked out by hand."""

from typing import NamedTuple

import kiln
import numpy as np
import pytest
from numpy.testing import assert_allclose

V = np.float32([1, 2, 3])


class Pair(NamedTuple):
    first: object
    second: object


def test_gradients_have_the_form_of_their_arguments():
    def loss(p, x):
        return (p["w"] * x).sum() * p["rest"].first, {"seen": x}

    p = {"w": V, "rest": Pair(2.0, [V, None])}
    (y, aux), (dp, dx) = kiln.jit(kiln.value_and_grad(loss, (0, 1), has_aux=True))(p, V)
    assert y == 28 and (aux["seen"] == V).all() and (dx == 2 * V).all() and (dp["w"] == 2 * V).all()
    assert type(dp["rest"]) is Pair and dp["rest"].first == 14
    assert (dp["rest"].second[0] == 0).all() and dp["rest"].second[1] is None


def test_derivatives_nest_without_jit():
    assert kiln.grad(kiln.grad(lambda x: x**3))(2.0) == 12
    assert_allclose(kiln.hessian(lambda x: (x**3).sum())(V), np.diag(6 * V))
    assert_allclose(kiln.jvp(lambda a, b: a * b, (V, V), (np.ones(3, np.float32), V))[1], V + V * V)
    y, pull_back = kiln.vjp(lambda x: {"y": x * x}, V)
    assert (y["y"] == V * V).all() and (pull_back({"y": V})[0] == 2 * V * V).all()


def test_a_function_that_is_not_jitted_sees_what_has_changed():
    factors = [2]
    slope = kiln.grad(lambda x: x * factors[-1])
    assert slope(1.0) == 2
    factors.append(5)
    assert slope(1.0) == 5


def test_vmap_takes_axes_as_trees():
    matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
    batched = kiln.vmap(lambda p, k: (p["a"] * k + p["b"].sum(), p["b"]), ({"a": 1, "b": None}, 0), (1, None))
    products, shared = batched({"a": matrix, "b": V}, V)
    assert (products == matrix * V + 6).all() and (shared == V).all()
    assert_allclose(kiln.vmap(kiln.vmap(kiln.grad(kiln.sin)))(matrix), np.cos(matrix), rtol=1e-6)


def test_loops_and_branches():
    def run(xs, rate):
        def step(carry, x):
            return {"count": carry["count"] + 1, "sum": carry["sum"] + rate * x}, (carry["sum"], x * x)

        last, (before, squares) = kiln.scan(step, {"sum": 0.0, "count": 0}, xs, reverse=True)
        return last["sum"], (last["count"], before, squares)

    (total, (count, before, squares)), slope = kiln.value_and_grad(run, 1, has_aux=True)(V, 10.0)
    assert (total, count, slope) == (60, 3, 6) and list(before) == [50, 30, 0] and list(squares) == [1, 4, 9]

    assert kiln.while_loop(lambda c: c[0] < 100, lambda c: (c[0] * 3, c[1] + 1), (1.0, 0)) == (243, 5)
    assert kiln.grad(lambda x: kiln.fori_loop(1, 4, lambda i, y: y * x + i, 0.0))(2.0) == 6
    assert kiln.jit(lambda n: kiln.fori_loop(0, n, lambda i, total: total + i, 0))(5) == 10

    choose = kiln.jit(lambda p, x: kiln.cond(p > 0, lambda v: {"a": v, "b": -v}, lambda v: {"b": v * v, "a": 0}, x))
    assert list(choose(1, V)["b"]) == [-1, -2, -3] and list(choose(0, V)["b"]) == [1, 4, 9]


def test_own_backward_passes():
    rounded = kiln.custom_gradient(lambda x, k: (kiln.round(x) * k, k), lambda _, __, dy: (dy[0] * 7, None))
    assert kiln.grad(lambda x, k: rounded(x, k)[0], (0, 1))(1.2, 3.0) == (7, 0)
    both = kiln.checkpoint(lambda x, power: (x**power, x))
    assert (kiln.grad(lambda x: sum(both(x, 2)).sum())(V) == 2 * V + 1).all()


def test_python_functions_run_inside_a_program():
    seen = []
    gamma = kiln.jit(
        lambda x: kiln.tap(kiln.pure_callback(np.cumprod, x, x), "products") + 1, tap=lambda *t: seen.append(t)
    )
    assert list(gamma(V)) == [2, 3, 7] and seen[0][0] == "products" and list(seen[0][1]) == [1, 2, 6]


class Own(Exception):
    pass


def refuse(*_):
    raise Own


@pytest.mark.parametrize(
    "function",
    [
        lambda: kiln.vmap(lambda x: kiln.scan(refuse, x, V))(V),
        lambda: kiln.pure_callback(refuse, V, V),
        lambda: kiln.jit(lambda x: kiln.tap(x, "x"), tap=refuse)(V),
    ],
)
def test_an_exception_comes_out_as_itself(function):
    with pytest.raises(Own):
        function()
    assert kiln.sum(V) == 6


def test_a_weight_gradient_by_winograd_ends_at_the_lengths():
    def slopes(x, w, cotangent):
        return kiln.grad(lambda w: (kiln.ops.conv_with(x, w, None, padding=1) * cotangent).sum())(w)

    axes = {0: kiln.Length("n", 0, 8), 2: kiln.Length("h", 1, 32), 3: kiln.Length("v", 1, 30)}
    f = kiln.jit(slopes, lengths={"x": axes, "cotangent": axes})
    w, random = np.zeros((32, 32, 3, 3)), np.random.default_rng(0)
    whole = np.full((8, 32, 32, 30), np.nan)
    assert "mix [gradient" in f.show(whole, w, whole, stage="kernels")

    for n, h, v in ((3, 9, 6), (1, 1, 30), (2, 31, 5), (0, 4, 4)):
        f(whole, w, whole)
        x, cotangent = random.random((2, n, 32, h, v))
        x[:1, 5, 0, 2] = np.inf
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 3), (2, 3))
        wanted = np.einsum("nihvab,nohv->oiab", windows, cotangent)
        np.testing.assert_allclose(f(x, w, cotangent), wanted, 1e-9, 1e-9)
