"""Operators, indexing and NumPy's names, against NumPy."""

import re
import warnings
from pathlib import Path

import kiln
import numpy as np
import pytest

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) * 7 % 11 - 4
PICKS = np.array([[1, -1], [0, 1]])
s = np.s_


def interpreted(function, *arguments):
    return kiln.jit(function, mode="reference")(*arguments)


def assert_same(got, wanted):
    assert got.shape == np.shape(wanted)
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6)


INDICES = [
    *(s[1], s[-1, 2], s[:, 1:], s[..., ::-1], s[:, 5:], s[-9:9, ::2, 3:0:-2], s[None, ..., None, 0], s[()], s[:, 2:1]),
    *(s[PICKS], s[:, PICKS, 1], s[PICKS, :, PICKS], s[0, :, [1, 2]], s[:, [0, 2], ..., [1, 3]], s[None, [1], [2], -1]),
    *(s[X > 0], s[:, np.array([True, False, True])], s[[]], s[np.int64(1), np.uint8([2, 0])]),
]


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_indexing(index):
    update = np.arange(X[index].size, dtype=np.float32).reshape(X[index].shape)
    written, added = X.copy(), X.copy()
    written[index] = update
    np.add.at(added, index, 2)

    got = interpreted(lambda x: (x[index], x.at[index].set(update), x.at[index].add(2)), X)
    for own, wanted in zip(got, (X[index], written, added), strict=True):
        assert_same(own, wanted)


def test_indices_of_the_run_count_from_the_end_and_are_checked():
    pick = kiln.jit(lambda x, i, j: (x[i, j], x.at[:, j].set(9)))
    got, written = pick(X, -1, 1)
    assert_same(got, X[-1, 1])
    assert (written[:, 1] == 9).all() and (written[:, 0] == X[:, 0]).all()
    for beyond in ((0, 3), (2, 0), (1, -4)):
        with pytest.raises(kiln.RunError):
            pick(X, *beyond)


EXPRESSIONS = """
    2 - x / 4 * x ** 2; x // 3 + x % 3; 2 ** abs(x); (x > 1) & ~(x == 3) | (0 >= x); x @ x.mT; X[0].T @ x; -x.T
    x.sum(); x.mean((0, -1), keepdims=True); x.max(1); x.argmax(); x.argmin(axis=-1); x.std(0, ddof=1); x.cumsum()
    x.reshape(-1, 4); x.transpose(1, 0, 2); x[:1].squeeze(); x.clip(None, 2); x.astype(np.int32) << 1; (x * 1j).imag
    m.concatenate([x, X], axis=-1); m.stack([x, x], 1); m.moveaxis(x, 0, -1); m.expand_dims(x, (0, -1)); m.flip(x)
    m.roll(x, -5, 2); m.repeat(x, 2, 1); m.split(x, [1, 9], 1)[1]; m.split(x, 2, -1)[1]; m.pad(x, (1, 2)); m.tile(x, 2)
    m.take(x, [-1, 2]); m.diag(x[0, 0]); m.diag(x[0, :, :3]); m.dot(x, x.mT); m.einsum("abc,dbc->ad", x, x); m.sort(x)
    m.where(x > 0, x, 0.5); m.log2(abs(x) + 1); m.isfinite(1 / (x + 0.5)); m.logical_and(x, x - 1); m.equal(x, 2)
    m.clip(x, x[0], 3); m.tanh(x); m.maximum(x, 0); m.var(x, axis=(1, 2)); m.swapaxes(x, 0, 2); m.arctan2(x, 2)
    m.zeros_like(x, dtype=bool); m.full_like(x, x[0, 0, 1]); m.round(x / 7, 2); m.tril(x, k=1); m.trace(x[0, :, :3])
    m.hstack([x, x]); m.hstack([x[0, 0], 1]); m.vstack([x[0], x[1, 1]]); m.allclose(x, x + 0.1, atol=0.2)
    m.cumprod(x / 3, 1); x[0].cumprod(); m.diff(x, 2); m.diff(x > 0, axis=0); m.ptp(x, 1); m.count_nonzero(x, (0, 2))
    m.median(x); m.median(x, (0, 2), keepdims=True); m.quantile(x, [0, 0.3, 1], 1); m.percentile(x, 40, axis=-1)
    m.average(x, 1, [1, 2, 4]); m.average(x, weights=x + 9); m.searchsorted(m.sort(x[0].ravel()), x)
    m.searchsorted(m.sort(x[0, 0]), x, "right"); m.interp(x, [-3, 0, 1, 5], x[0, 0]); m.polyval(x[0, 0], x / 4)
    m.sinc(x / 3); m.exp2(x); m.degrees(x); m.deg2rad(x); m.heaviside(x, 0.5); m.copysign(2, -x); m.signbit(-x)
    m.logical_xor(x, x - 1); m.isclose(x, 1, atol=1); m.pad(x, (5, 2), "reflect"); m.pad(x, (0, 1), mode="edge")
    m.pad(x, 1, constant_values=7); m.diag(x[0], -1); m.diag(x[0, 0], -2); x.diagonal(1, 2, 0); x.trace()
    m.tensordot(x, x, ([0, 2], [0, -1])); m.tensordot(x, x[0]); m.inner(x, x[0]); m.vdot(x * 1j, x); m.kron(x, x[0])
    m.cross(x, x[::-1], axis=1); m.append(x, x[0]); m.column_stack([x[0, :, 0], x[1]]); m.array_split(x, 3, 2)[1]
    m.meshgrid(x[0, 0], x[0, :, 0], x[:, 0, 0])[1]; m.broadcast_arrays(x[0, 0], x)[0]; m.atleast_2d(x[0, 0])
    m.linspace(x[0, 0], 9, 4); m.take_along_axis(x, np.full((2, 3, 1), -1), 2); x.reshape(np.size(x)); x.copy()
    np.linalg.inv(x[0, :, :3]); np.linalg.norm(x, 1, 2); np.linalg.norm(x[0, 0], np.inf); np.linalg.norm(x[0], "fro")
    np.linalg.norm((x * 9).astype(np.int8)); m.trace((abs(x) * 20).astype(np.int8)[0])
    m.round((x * 7).astype("i4"), -1); m.eye(2, 4, 1)
    np.fft.fft(x); np.fft.irfft(np.fft.rfft(x, axis=1), 3, 1)
    x[0, 0] + m.arange(4) + m.linspace(-1, 1, 4) + m.eye(4) + m.full((4,), 2.5) + m.ones(4) + m.asarray([1.5])
"""


@pytest.mark.parametrize("text", [e.strip() for e in re.split(r"[;\n]", EXPRESSIONS) if e.strip()])
@pytest.mark.parametrize("module", [kiln, np], ids=["kiln", "numpy"])
def test_expressions(text, module):
    def evaluate(x, m):
        return eval(text, {"x": x, "m": m, "X": X, "np": np})

    assert_same(interpreted(lambda x: evaluate(x, module), X), evaluate(X, np))


ODD = [-np.inf, -1e30, -88.9, -3, -1, -0.9999, -1e-20, 0, 1e-8, 0.4, 1, 1.0001, 7, 89, 1e30, np.inf, np.nan]
OF_ONE = "sinh cosh arcsin arccos arctan arcsinh arccosh arctanh log2 log10 nan_to_num".split()
OF_TWO = "hypot logaddexp fmax fmin isclose".split()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_hold_at_the_ends_of_their_range(dtype):
    def all_of(m, x):
        pairs = m.stack(m.broadcast_arrays(x, x[:, None]))
        results = {name: getattr(m, name)(x) for name in OF_ONE} | {name: getattr(m, name)(*pairs) for name in OF_TWO}
        return results | {name: getattr(m, name)(pairs, 0) for name in ("nansum", "nanmean", "nanmax", "nanmin")}

    x, limits = np.array(ODD, dtype), np.finfo(dtype)  # exp gives no subnormal numbers
    with warnings.catch_warnings(action="ignore"):
        wanted = all_of(np, x)
    for name, got in kiln.jit(lambda x: all_of(kiln, x))(x).items():
        assert got.dtype == wanted[name].dtype
        np.testing.assert_allclose(got, wanted[name], rtol=6 * limits.eps, atol=limits.tiny, err_msg=name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_logarithm_of_a_power_is_whole(dtype):
    twos, tens = np.arange(-126, 128), np.arange(11)
    got = kiln.jit(lambda a, b: (kiln.log2(a), kiln.log10(b)))((2.0**twos).astype(dtype), (10**tens).astype(dtype))
    assert (got[0] == twos).all() and (got[1] == tens).all()


def test_running_extremes_and_sums_of_powers():
    x = np.float32([[-np.inf, -np.inf, 500, 3, 501, np.nan, 1], [4, 2, 3, -1, 7, 0, np.inf]])
    got = interpreted(lambda x: [f(x, 1) for f in (kiln.cummax, kiln.cummin, kiln.logcumsumexp)], x)
    with np.errstate(invalid="ignore"):
        assert_same(np.stack(got), [f.accumulate(x, 1) for f in (np.maximum, np.minimum, np.logaddexp)])
    assert list(kiln.cummax(np.int8([-128, -5, -9]), 0)) == [-128, -5, -5]
    assert list(kiln.cumprod(np.int8([100, 100]))) == [100, 10000]


def test_running_ops_follow_a_length():
    def three(x):
        return x.cumprod(0), kiln.grad(lambda x: x.cumprod(0).sum())(x), kiln.diff(x)

    got = kiln.jit(three, lengths={"x": {0: kiln.Length("n", 1, 9)}})(np.float32([2, 0, 3]))
    assert [list(y) for y in got] == [[2, 0, 0], [1, 8, 0], [-2, 3]]


def test_large_integers_keep_their_digits():
    odd, x = 2**62 + 1, np.int64([2**62 + 5])
    got = interpreted(lambda x: (kiln.full_like(x, odd), x.clip(None, odd), x.round(1) - 4), x)
    assert [int(y[0]) for y in got] == [odd] * 3


@pytest.mark.parametrize(
    "text", ["np.sort(x, -1, 'stable')", "x.sum(0, np.float64)", "np.emath.sqrt(x)", "np.linalg.trace(x)"]
)
def test_what_numpy_means_otherwise_is_refused(text):
    with pytest.raises((TypeError, ValueError, AttributeError)):
        interpreted(lambda x: eval(text), X)


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.float16, kiln.bfloat16, np.float64, np.complex64])
def test_numbers_adopt_the_arrays_type(dtype):
    got = kiln.jit(lambda x, n: x * n + 1)(np.ones(3, dtype), 2)
    assert got.dtype == dtype and (got == 3).all()


def test_a_float_argument_keeps_its_digits():
    scale = kiln.jit(lambda x, factor: x * factor)
    assert scale(np.ones(1), 0.1)[0] == 0.1
    assert scale(np.ones(1, np.float32), 0.1).dtype == np.float32


def test_ops_work_outside_a_jitted_function():
    assert_same(kiln.softmax(X), np.exp(X) / np.exp(X).sum(-1, keepdims=True))
    assert_same(kiln.softmax(X + X)[0, 0], np.exp(2 * X[0, 0]) / np.exp(2 * X[0, 0]).sum())
    values, places = kiln.topk(X, 1)
    assert (values[..., 0] == X.max(-1)).all() and (places[..., 0] == X.argmax(-1)).all()


def test_every_op_of_the_headers_is_wrapped():
    """One that the generator cannot wrap has to be written by hand, in both languages, or be listed here."""
    frontend = Path(__file__).parents[2] / "frontend"
    generated = Path(kiln.ops.__file__).parents[2]
    ops = {
        name for h in frontend.glob("include/kiln/*.h") for name in re.findall(r"KN_API kn_value (\w+)", h.read_text())
    }
    python = "".join(path.read_text() for path in Path(kiln.__file__).parent.glob("[!_]*.py"))
    python += "".join(path.read_text() for path in frontend.glob("python/kiln/*.py"))
    cpp = "".join(path.read_text() for folder in (frontend, generated) for path in folder.glob("include/kiln/cpp/*"))

    def lacking(source):
        return {name for name in ops if not re.search(rf"\b{name}(_over|_edited)?\b", source)}

    assert lacking(python) == set()
    assert lacking(cpp) == set()
