"""Calls of jitted functions: what they take, what they keep, and where their errors point."""

import itertools
import threading

import kiln
import numpy as np
import pytest

V = np.float32([1, 2, 3])


def test_a_function_is_traced_once_for_each_form():
    traces = []

    @kiln.jit(static_argnames="repeats")
    def f(x, repeats, scale=1.0, negate=False):
        traces.append(x.shape)
        return kiln.tile(-x if negate else x, repeats) * scale

    for _ in range(2):
        assert list(f(V, 1, 2.0)) == [2, 4, 6] and list(f(V + 1, 1, 3.0)) == [6, 9, 12]
        assert list(f(V[:1], repeats=2)) == [1, 1] and list(f(V[:1], repeats=3, negate=True)) == [-1, -1, -1]
        assert f(V.astype(np.float64), 1, 2.0).dtype == np.float64
    assert len(traces) == 4


def assigned(x, index, n):
    if isinstance(x, kiln.Value):
        return x.at[index].set(n)
    x = x.copy()
    x[index] = n
    return x


WITH_AN_INT = {
    "comparisons": lambda x, n: np.stack([x == n, x != n, x < n, x <= n, x > n, x >= n, np.less(n, x), x < n + 256]),
    "true division": lambda x, n: x / n > 0.5,
    "allclose": lambda x, n: np.allclose(x[:1], n),
    "sum": lambda x, n: x + n,
    "difference": lambda x, n: n - x,
    "product": lambda x, n: x * n,
    "mask": lambda x, n: x & n,
    "remainder": lambda x, n: x % n,
    "maximum": lambda x, n: np.maximum(x, n),
    "full_like": lambda x, n: np.full_like(x, n),
    "one element": lambda x, n: assigned(x, 1, n),
    "several elements": lambda x, n: assigned(x, [0, 2], n),
}


@pytest.mark.parametrize("name", WITH_AN_INT)
def test_ints_meet_narrow_arrays_as_in_numpy(name):
    function = WITH_AN_INT[name]
    varying, static = kiln.jit(function, mode="reference"), kiln.jit(function, static_argnums=1, mode="reference")
    for dtype, n in itertools.product("u1 i1 i4 u8".split(), (44, 300, -1, -212, 2**32 + 44)):
        x = np.array([44, 0, np.iinfo(dtype).max], dtype)
        try:
            np.array(n, dtype) if name == "full_like" else None  # which NumPy's own casts unsafely
            expected = function(x, n)
        except OverflowError:
            expected = None

        for jitted in (varying, static):
            if expected is None:
                with pytest.raises((kiln.RunError, kiln.InvalidError), match="does not fit"):
                    jitted(x, n)
            else:
                np.testing.assert_array_equal(jitted(x, n), expected, strict=True)


def test_an_int_argument_never_wraps_in_compiled_code():
    x = np.uint8([44, 45])
    assert [list(kiln.jit(lambda x, n: x == n)(x, n)) for n in (44, 300)] == [[True, False], [False, False]]
    for function in (lambda x, n: kiln.where(x > 44, x, n), lambda x, n: kiln.stack([x[0], n])):
        with pytest.raises(kiln.RunError, match="does not fit u8"):
            kiln.jit(function)(x, 300)


def test_equal_static_tuples_of_other_types_are_other_forms():
    f = kiln.jit(lambda x, factors: x * factors[0], static_argnums=-1)
    assert [f(np.int32(1), factors).dtype for factors in ((1,), (1.0,), (1,))] == [np.int32, np.float32, np.int32]


def test_an_object_that_could_change_is_not_static_by_itself():
    class Box:
        scale = 2

        @kiln.jit
        def scaled(self, x):
            return x * self.scale

    def scaled(box, x):
        return x * box.scale

    with pytest.raises(kiln.InvalidError, match="a Box could change"):
        kiln.jit(scaled)(Box(), V)
    assert list(kiln.jit(scaled, static_argnums=0)(Box(), V)) == list(Box().scaled(V)) == [2, 4, 6]


def test_a_buffer_may_be_filled_again_while_a_function_is_traced():
    def weighted(x):
        total, factor = 0, np.empty(3, np.float32)
        for n in (1, 10):
            factor[:] = n
            total += (x * factor).sum()
        return total

    assert list(kiln.grad(weighted)(V)) == list(kiln.jit(kiln.grad(weighted))(V)) == [11] * 3


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_arrays_come_in_any_layout():
    double = kiln.jit(lambda x: x * 2)
    unaligned = np.frombuffer(b"\0" + V.tobytes(), np.float32, offset=1)
    for x in (V, V[::-1][::-1], np.float32([1, 0, 2, 0, 3])[::2], V.astype(">f4"), unaligned, Foreign(V)):
        assert list(double(x)) == [2, 4, 6]
    square = np.float32([[1, 2], [3, 4]])
    assert (double(square) == 2 * square).all() and (double(square.T) == 2 * square.T).all()
    assert double(np.ones(1, np.longlong)) == 2 and double(np.ones(1, np.int64)) == 2
    assert double(np.float32(2)) == 4 and double(np.zeros((0, 2), np.float32)).shape == (0, 2)


@pytest.mark.parametrize("wrap", [lambda x: x, Foreign])
def test_inputs_are_not_copied_and_the_gil_is_released(wrap):
    """The loop only ends once another thread has written to the caller's own memory."""
    flags = np.zeros(2, np.int64)
    wait = kiln.jit(lambda x: kiln.while_loop(lambda i: (x[i % 2] == 0) & (i < 10**10), lambda i: i + 1, 0))
    assert wait(np.ones(2, np.int64)) == 0
    threading.Timer(0.02, flags.fill, [1]).start()
    assert wait(wrap(flags)) < 10**10


def test_threads_share_a_function():
    pure = kiln.jit(lambda x: (x @ x).sum())
    count = kiln.jit(lambda: kiln.run_count())
    failures = []

    def work(n):
        for _ in range(200):
            count()
            if pure(np.full((16, 16), n, np.float32)) != 16**3 * n * n:
                failures.append(n)

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not failures and count() == 800


def test_weights_do_not_change_under_a_run():
    """The tap holds a run open, between two reads of a parameter."""
    inside, changed = threading.Event(), threading.Event()

    def wait(*_):
        inside.set()
        changed.wait(0.1)

    def twice(x):
        w = kiln.parameter("w", np.float32(1))
        return kiln.tap(x * w, "first") * w

    f = kiln.jit(twice, tap=wait)
    step = kiln.jit(lambda: kiln.assign(kiln.parameter("w", np.float32(1)), 3), weights=f.weights)
    step(), f.weights.update({"w": 1.0})
    for change, wanted in ((lambda: f.weights.update({"w": 2.0}), 1), (step, 4)):
        inside.clear(), changed.clear()
        writer = threading.Thread(target=lambda change=change: (inside.wait(), change(), changed.set()))
        writer.start()
        assert f(V)[0] == wanted
        writer.join()
    assert f(V)[0] == 9


LEAKED = []
kiln.jit(lambda x: LEAKED.append(x) or x)(V)

MISTAKES = [
    ("f32.3. and f32.2.", lambda x: x + x[:2]),
    ("matmul", lambda x: x @ np.ones((2, 2))),
    ("beyond an axis of 3", lambda x: x[3]),
    ("kiln.cond", lambda x: x if x.sum() > 0 else -x),
    ("static_argnums", lambda x: kiln.zeros(x.argmax())),
    ("kiln.where", lambda x: x[x > 0]),
    (r"\.at\[", lambda x: x.__setitem__(0, 1)),
    ("carry 0", lambda x: kiln.scan(lambda c, v: (x, v), 0.0, x)),
    ("different forms", lambda x: kiln.while_loop(lambda c: False, lambda c: (c, c), [x])),
    ("not a real scalar", lambda x: kiln.grad(kiln.tanh)(x)),
    ("another call", lambda x: x + LEAKED[0]),
    ("no tensors of", lambda x: x + np.array(["text"])),
    ("training=True", lambda x: kiln.sgd(kiln.dropout(kiln.linear(x, "a", 2), 0.1).sum(), 1)),
    ("does not fit int64", lambda x: x * 2**63),
    ("null character", lambda x: kiln.linear(x, "a\0b", 2)),
]


@pytest.mark.parametrize(("part", "function"), MISTAKES)
def test_errors_point_at_the_users_line(part, function):
    with pytest.raises(kiln.InvalidError, match=part) as caught:
        kiln.jit(function)(V)
    assert str(caught.value).startswith(f"{__file__}:{function.__code__.co_firstlineno}: ")


def test_calls_are_checked():
    with pytest.raises(kiln.RunError, match=f"{__file__}:"):
        kiln.jit(lambda x, i: kiln.gather(x, i))(V, np.int32([3]))
    with pytest.raises(ValueError, match="no option 'thread'"):
        kiln.jit(kiln.tanh, thread=1)
    with pytest.raises(ValueError, match="none of fused, eager, reference"):
        kiln.jit(kiln.tanh, mode="quick")(V)
    with pytest.raises(ValueError, match="64 bits"):
        kiln.jit(kiln.neg)(2**64)
    with pytest.raises(ValueError, match="hashable"):
        kiln.jit(lambda x: 0)({1})
    with pytest.raises(ValueError, match="nothing would keep"):
        kiln.linear(V, "layer", 2)
    with pytest.raises(ValueError, match="other random numbers"):
        kiln.vjp(lambda x: x * kiln.normal(3), V)


def test_the_precision_is_a_word():
    def plan(precision):
        x = np.ones((64, 64), np.float32)
        return kiln.jit(lambda a, b: a @ b, precision=precision).show(x, x, stage="kernels")

    with open("/proc/cpuinfo") as cpu:
        has_bf16 = bool({"avx512_bf16", "bf16"} & set(cpu.read().split()))
    assert ("bf16" in plan("bf16")) == has_bf16 and "bf16" not in plan("f32")
    with pytest.raises(ValueError, match="none of f32, bf16"):
        plan("f16")


def test_a_mask_is_refused_and_other_subclasses_are_arrays():
    total = kiln.jit(lambda x: x.sum())
    assert total(V) == total(V.view(np.recarray)) == total(np.ma.array(V)) == 6
    with pytest.raises(TypeError, match="masked"):
        total(np.ma.array(V, mask=[0, 1, 0]))


def test_random_numbers_follow_the_seed():
    def draws():
        kiln.seed(5)
        return [kiln.normal(4), kiln.normal(4), kiln.normal(5)[:4], kiln.jit(lambda: kiln.normal(4))()]

    first = draws()
    assert np.array_equal(first, draws()) and len({x.tobytes() for x in first}) == 4


def test_lengths_give_one_program_and_real_sizes(tmp_path):
    traces, rows = [], kiln.Length("rows", 2, 8)

    @kiln.jit(lengths={"x": {-1: rows}, "more.gain": {0: rows}})
    def f(x, more):
        traces.append(x.bounds)
        return {
            "y": (x - x.mean(axis=1, keepdims=True)) * more["gain"],
            "steps": x[0, 1:] - x[0, :-1],
            "last": x[:, -1],
        }

    for n in (2, 5, 8):
        x, gain = np.arange(2 * n, dtype=np.float32).reshape(2, n) ** 2, np.arange(n, dtype=np.float32)
        got = f(x, more={"gain": gain})
        np.testing.assert_allclose(got["y"], (x - x.mean(axis=1, keepdims=True)) * gain, rtol=1e-6, strict=True)
        assert list(got["steps"]) == list(np.diff(x[0])) and list(got["last"]) == list(x[:, -1])
    assert traces == [(2, 8)]

    with pytest.raises(kiln.RunError, match='"rows" is outside its range, 2..8'):
        f(np.zeros((2, 9), np.float32), more={"gain": np.zeros(9, np.float32)})
    with pytest.raises(kiln.InvalidError, match='"rows" is 8, but 3 in "more.gain"'):
        f(x, more={"gain": V})
    with pytest.raises(kiln.InvalidError, match="run-time length"):
        kiln.jit(lambda x: x / x.shape[0], lengths={"x": {0: rows}})(V)

    f.save(tmp_path / "f.kiln", x, {"gain": gain})
    (steps,) = kiln.Session(tmp_path / "f.kiln").run(["steps"], {"x": x[:, :3], "more.gain": V})
    assert list(steps) == [1, 3]


@pytest.mark.parametrize(
    "form",
    [
        lambda x: np.roll(x, -4, 1),
        lambda x: np.repeat(x, 3, 0),
        lambda x: np.take(x, [-1, 0], 1),
        lambda x: x[[0, -1], [-1, 0]] + x[-1, [0, -1]],
        lambda x: np.linalg.inv(x),
        *(lambda x, mode=mode: np.pad(x, (2, 5), mode) for mode in ("edge", "reflect", "symmetric", "wrap")),
    ],
)
def test_numpy_forms_follow_a_length(form):
    side = kiln.Length("side", 1, 9)
    f = kiln.jit(lambda x: form(x), lengths={"x": {0: side, 1: side}})
    for n in (1, 2, 5, 9):
        x = np.random.default_rng(n).random((n, n)) + n * np.eye(n)
        np.testing.assert_allclose(f(x), form(x), rtol=1e-10, strict=True)


def test_a_narrow_index_counts_from_the_end_of_a_long_axis():
    assert kiln.jit(lambda x: np.take(x, np.int8(-1)))(np.arange(300.0)) == 299


def test_calls_with_lengths_need_no_python_after_the_first(monkeypatch):
    n, m = kiln.Length("n", 0, 1000), kiln.Length("m", 0, 1000)
    f = kiln.jit(lambda x, y, k: (x[:, None] * y, [x[::2] + k, y.sum()]), lengths={"x": {0: n}, "y": {0: m}})
    f(V, V, 1.0)
    monkeypatch.setattr(f, "_call_slowly", None)
    for x, y in ((V, V[:2]), (V[:0], V), (V[:1], V[:0])):
        outer, (even, total) = f(x, y, 2.0)
        np.testing.assert_array_equal(outer, np.outer(x, y), strict=True)
        assert outer.base is None and list(even) == list(x[::2] + 2) and total == y.sum()


@pytest.mark.parametrize("bound", [20, 150])
def test_linear_algebra_follows_the_length_of_its_sides(bound):
    def results(a, b, library):
        return library.solve(a[::-1], b), library.cholesky(a), library.det(a[::-1])

    def gradient(a, b):
        return kiln.grad(lambda a: sum((x**2).sum() for x in results(a, b, kiln)))(a)

    n = kiln.Length("n", 0, bound)
    lengths = {"a": {0: n, 1: n}, "b": {0: n, 1: kiln.Length("columns", 1, 9)}}
    f = kiln.jit(lambda a, b: (results(a, b, kiln), gradient(a, b)), lengths=lengths)
    for size in (0, 1, 17, bound // 2, bound - 7, bound):
        a, b = np.random.default_rng(size).normal(size=(2, size, bound))
        a, b = np.eye(size) + a @ a.T / bound**2, b[:, :3]
        got, slope = f(a, b)
        for x, wanted in zip(got, results(a, b, np.linalg), strict=True):
            np.testing.assert_allclose(x, wanted, atol=1e-9, strict=True)
        if size in (17, bound - 7):
            np.testing.assert_allclose(slope, kiln.jit(gradient)(a, b), atol=1e-9, strict=True)


def test_a_second_array_of_one_name_has_no_length():
    f = kiln.jit(lambda d: d["a.b"].sum() + d["a"]["b"].sum(), lengths={"d.a.b": {0: kiln.Length("n", 1, 8)}})
    for count in (3, 1, 2):
        assert f({"a.b": V[:count], "a": {"b": V[:count]}}) == 2 * V[:count].sum()


def test_data_may_decide_a_results_length():
    assert list(kiln.jit(lambda x: kiln.with_length(x, 0, (x < 3).sum()))(V)) == [1, 2]
    assert list(kiln.with_length(V, 0, 1)) == [1]
