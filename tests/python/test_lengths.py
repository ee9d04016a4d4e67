"""NumPy's forms, and some ops, on arrays whose axes have lengths."""

import kiln
import numpy as np
import pytest

LENGTHS = {"x": {0: kiln.Length("rows", 3, 12), 2: kiln.Length("columns", 2, 9)}}
SHAPES = [(12, 3, 9), (3, 3, 2), (7, 3, 4)]


def expect_like_numpy(traced, plain):
    f = kiln.jit(traced, lengths=LENGTHS)
    for shape in SHAPES:
        x = np.random.default_rng(shape[0]).standard_normal(shape)
        np.testing.assert_allclose(f(x), plain(x.copy()), 1e-12, 1e-12, strict=True)


@pytest.mark.parametrize(
    "text",
    [
        "np.quantile(x, 0.3, axis=0)",
        "np.quantile(x, [0, 0.5, 1], axis=(0, 2), keepdims=True)",
        "np.median(x, axis=1)",
        "np.median(x) + x",
        "np.squeeze(x[:, :1], 1)",
        "np.pad(x, ((0, 0), (2, 1), (1, 1)), 'reflect')",
        "np.average(x, 1, np.float64([1, 2, 4]))",
        "np.average(x, weights=x * x) + x",
        "np.tensordot(x, x, ([0, 2], [0, 2]))",
        "np.cross(x, x * x, axis=1)",
        "np.searchsorted(np.float64([-1, 0, 1]), x)",
    ],
)
def test_a_form_follows_the_lengths(text):
    def form(x):
        return eval(text, {"np": np, "x": x})

    expect_like_numpy(form, form)


INDICES = [np.s_[1], np.s_[-1], np.s_[1:], np.s_[-2:], np.s_[:, 1], np.s_[:, 1:, ::2], np.s_[..., -1], np.s_[::-2]]


@pytest.mark.parametrize("index", [*INDICES, np.s_[[0, -1]], np.s_[[0, 2], 1, [1, -2]], np.s_[None, :, :2]], ids=str)
def test_elements_are_changed_within_the_lengths(index):
    def in_place(x):
        x[index] = np.cos(x[index])
        x[index] += 2
        return x

    expect_like_numpy(lambda x: x.at[index].set(np.cos(x[index])).at[index].add(2), in_place)


@pytest.mark.parametrize("index", [np.s_[5], np.s_[[0, 5]], np.s_[5, 1]], ids=str)
def test_an_index_past_the_length_fails_the_run(index):
    with pytest.raises(kiln.RunError):
        kiln.jit(lambda x: x.at[index].set(1), lengths=LENGTHS)(np.zeros((4, 3, 2)))


def test_fixed_weights_end_with_the_values():
    f = kiln.jit(lambda x: np.average(x, weights=np.arange(1.0, 9)), lengths={"x": {0: kiln.Length("n", 1, 8)}})
    assert f(np.float64([6, 0, 0])) == 1


def with_unequal_lengths(function):
    lengths = {"x": {0: kiln.Length("n", 1, 8)}, "y": {0: kiln.Length("m", 1, 8)}}
    return kiln.jit(function, lengths=lengths)(np.ones(2), np.ones(3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: kiln.length_of(x + y, 0),
        lambda x, y: kiln.count(x + y, 0),
        lambda x, y: kiln.length_of(x + x[-3:].sum(), 0),
        lambda x, y: kiln.with_length(kiln.zeros(9), 0, kiln.length_of(x + y, 0) + 1),
    ],
)
def test_a_size_needs_the_lengths_under_it_to_fit(function):
    with pytest.raises(kiln.RunError, match="lengths"):
        with_unequal_lengths(function)


def test_a_branch_that_is_not_taken_checks_no_length():
    def either(x, y):
        fit = kiln.length_of(x, 0) == kiln.length_of(y, 0)
        return kiln.cond(fit, lambda: kiln.pad(x + y, (1, 1), "reflect")[1:-1], lambda: 2 * x)

    assert list(with_unequal_lengths(either)) == [2, 2]


@pytest.mark.parametrize(
    ("taps", "dilation", "padding", "stride"), [(3, 6, 6, 1), (3, 17, 17, 1), (3, 5, 4, 2), (2, 7, 9, 1), (5, 4, 8, 3)]
)
def test_a_wide_dilation_gives_what_it_does_at_the_exact_size(taps, dilation, padding, stride):
    numbers = np.random.default_rng(0)
    weight = 0.1 * numbers.standard_normal((3, 64, taps, taps))

    def loss(both):
        y = kiln.ops.conv_with(*both, None, stride=stride, padding=padding, dilation=dilation)
        return kiln.sin(y).sum()

    def step(x, weight):
        return kiln.value_and_grad(loss)((x, weight))

    lengths = {"x": {2: kiln.Length("height", 3, 18), 3: kiln.Length("width", 3, 21)}}
    f, exact = kiln.jit(step, lengths=lengths), kiln.jit(step, mode="reference")
    f(np.full((1, 64, 18, 21), np.nan), weight)
    for sides in [(18, 21), (3, 4), (7, 13), (12, 6)]:
        x = numbers.standard_normal((1, 64, *sides))
        for got, want in zip(kiln.tree.leaves(f(x, weight)), kiln.tree.leaves(exact(x, weight)), strict=True):
            np.testing.assert_allclose(got, want, 1e-9, 1e-9, strict=True)
