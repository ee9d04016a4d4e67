"""Operators, indexing and NumPy's names, against NumPy."""

import re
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
    np.fft.fft(x); np.fft.irfft(np.fft.rfft(x, axis=1), 3, 1)
    x[0, 0] + m.arange(4) + m.linspace(-1, 1, 4) + m.eye(4) + m.full((4,), 2.5) + m.ones(4) + m.asarray([1.5])
"""


@pytest.mark.parametrize("text", [e.strip() for e in re.split(r"[;\n]", EXPRESSIONS) if e.strip()])
@pytest.mark.parametrize("module", [kiln, np], ids=["kiln", "numpy"])
def test_expressions(text, module):
    def evaluate(x, m):
        return eval(text, {"x": x, "m": m, "X": X, "np": np})

    assert_same(interpreted(lambda x: evaluate(x, module), X), evaluate(X, np))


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
    assert lacking(cpp) == {"kn_extern"}
