"""device="cuda", on the emulated driver."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import emulated_arrays as gpu
import kiln
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

TESTS = Path(__file__).parents[1]
NETWORK, SESSIONS = TESTS / "cli" / "lora" / "floats.onnx", TESTS / "session" / "models"
X = np.arange(6, dtype=np.float32).reshape(2, 3)
each_kind = pytest.mark.parametrize("kind", [gpu.Array, gpu.CuPyArray, gpu.Tensor])
with_a_current_stream = pytest.mark.parametrize("kind", [gpu.CuPyArray, gpu.Tensor])


@pytest.fixture(autouse=True)
def libraries(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", gpu.torch)
    monkeypatch.setitem(sys.modules, "cupy", gpu.cupy)
    yield
    assert gpu.counters().complaints == 0


def values(x, kind):
    assert type(x) is kind
    return x.get()


def test_numpy_in_gives_numpy_out():
    gpu.reset_counters()
    y = kiln.jit(lambda x: x * x, device="CUDA:0")(X)
    assert type(y) is np.ndarray and gpu.counters().kernels_run == 1
    assert_array_equal(y, X * X)


@pytest.mark.parametrize(
    ("device", "part"), [("gpu", '"cuda" for'), (0, "not 0"), ("cuda:1", "CUDA_VISIBLE_DEVICES=1")]
)
def test_a_wrong_device_is_explained(device, part):
    for start in (lambda: kiln.jit(abs, device=device), lambda: kiln.load(NETWORK, device=device)):
        with pytest.raises(kiln.InvalidError, match=part):
            start()


@each_kind
def test_results_are_of_the_arguments_kind(kind):
    f = kiln.jit(lambda p, scale: {"y": p["x"] * scale + p["shift"], "large": p["x"] > 2}, device="cuda")
    for i in range(3):
        results = f({"x": kind.of(X + i), "shift": X}, 2.0)
        assert_array_equal(values(results["y"], kind), 2 * (X + i) + X)
        assert_array_equal(values(results["large"], kind), X + i > 2)
        assert type(f({"x": X, "shift": X}, 2.0)["y"]) is np.ndarray
    assert len(f._programs) == 1
    assert values(f({"x": kind.of(X, np.float64), "shift": X}, 2.0)["y"], kind).dtype == np.float64
    assert values(f({"x": kind.of(X[:0]), "shift": X[:0]}, 2.0)["y"], kind).shape == (0, 3)


@each_kind
def test_nothing_passes_through_the_host(kind):
    f, x = kiln.jit(lambda x: x + 1, device="cuda"), kind.of(X)
    x = f(x)
    gpu.reset_counters()
    for _ in range(3):
        x = f(x)
    assert gpu.counters().synchronizations == 0 or kind is gpu.Array
    assert_array_equal(values(x, kind), X + 4)
    assert (gpu.counters().bytes_to_device, gpu.counters().bytes_to_host) == (0, X.nbytes)


@with_a_current_stream
def test_each_call_goes_to_the_current_stream(kind, monkeypatch):
    f = kiln.jit(lambda x: x + 1, device="cuda")
    for stream in (0, gpu.new_stream(), 0, gpu.new_stream()):
        monkeypatch.setattr(gpu.now, "stream", stream)
        assert_array_equal(values(f(kind.of(X)), kind), X + 1)
    gpu.call("cuStreamDestroy_v2", stream)
    assert_array_equal(f(X), X + 1)


def test_a_bare_producer_gets_numpy_arrays():
    assert_array_equal(kiln.jit(lambda x: -x, device="cuda")(gpu.Old.of(X)), -X)


@with_a_current_stream
def test_the_library_makes_an_array_row_major(kind):
    f = kiln.jit(lambda x: x * 2, device="cuda")
    f(kind.of(X.T.copy()))
    assert_array_equal(values(f(kind.of(X).T), kind), 2 * X.T)


def test_what_cannot_be_done_is_named(monkeypatch):
    f = kiln.jit(lambda x, y: x + y, device="cuda")
    with pytest.raises(kiln.InvalidError, match="has to be row-major"):
        f(gpu.Array.of(X).T, X.T)
    with pytest.raises(kiln.InvalidError, match="several libraries"):
        f(gpu.Array.of(X), gpu.Tensor.of(X))
    monkeypatch.setattr(gpu.Array, "flags", 1)
    with pytest.raises(kiln.InvalidError, match="no writable float32"):
        f(gpu.Array.of(X), X)


@each_kind
def test_an_array_on_another_gpu_or_for_the_cpu_is_refused(kind):
    x, session = kind.of(X), kiln.Session(SESSIONS / "scaled.onnx")
    for run in (kiln.jit(abs), kiln.tanh, lambda x: kiln.vjp(abs, x), lambda x: session.run(None, {"x": x})):
        with pytest.raises(kiln.InvalidError, match='this runs on the CPU; give device="cuda"'):
            run(x)
    x.gpu = 1
    with pytest.raises(kiln.InvalidError, match="CUDA_VISIBLE_DEVICES=1"):
        kiln.jit(abs, device="cuda")(x)


@each_kind
def test_constants_and_weights_may_come_from_the_gpu(kind):
    x = kind.of(X)
    assert_array_equal(kiln.jit(lambda y: kiln.add(y, x), device="cuda")(X), 2 * X)
    assert_array_equal(kiln.Weights({"w": x})["w"], X)


@each_kind
def test_lengths_give_results_their_real_sizes(kind):
    f = kiln.jit(lambda x: x * 2, device="cuda", lengths={"x": {0: kiln.Length("rows", 0, 3)}})
    for rows in (2, 1, 0):
        assert_array_equal(values(f(kind.of(X[:rows])), kind), 2 * X[:rows], strict=True)


def test_training_stays_on_the_device_and_follows_the_cpu():
    def step(x):
        return kiln.sgd(((kiln.linear(x, "line", 64) - 1) ** 2).mean(), 0.1, momentum=0.9)

    on_cpu, on_gpu = (kiln.jit(step, device=d, weights=kiln.Weights(seed=1)) for d in ("cpu", "cuda"))
    x = gpu.Tensor.of(X)
    losses = [on_gpu(x)]
    gpu.reset_counters()
    losses += [on_gpu(x) for _ in range(4)]
    assert gpu.counters().synchronizations == 0

    assert_allclose([loss.get() for loss in losses], [on_cpu(X) for _ in losses], rtol=1e-5)
    assert (gpu.counters().bytes_to_device, gpu.counters().bytes_to_host) == (0, 4 * len(losses))
    assert_allclose(on_gpu.weights["line.weight"], on_cpu.weights["line.weight"], atol=1e-5)


def test_a_step_waits_for_a_queued_run_that_reads_its_weights():
    step = kiln.jit(lambda x: kiln.sgd(kiln.linear(x, "line", 2).sum(), 1.0), device="cuda")
    predict = kiln.jit(lambda x: kiln.linear(x, "line", 2), device="cuda", weights=step.weights)
    step(X)
    want, queued = predict(X), predict(gpu.Tensor.of(X))
    step(X)
    assert_array_equal(queued.get(), want)
    assert (predict(X) != want).all()


def test_a_models_device_goes_to_its_callers():
    x = np.linspace(-1, 1, 96, dtype=np.float32).reshape(2, 48)
    model, want = kiln.load(NETWORK, device="cuda"), kiln.load(NETWORK)(x)
    for run in (model, kiln.jit(lambda x: model(x)), lambda x: model(x, inner="hid*")[0]):
        assert_allclose(values(run(gpu.Tensor.of(x)), gpu.Tensor), want, atol=1e-5)

    gpu.reset_counters()
    assert_allclose(kiln.jit(lambda x: model(x), device="cpu")(x), want, atol=1e-5)
    assert gpu.counters().kernels_run == 0
    assert ".entry" in kiln.jit(lambda x: model(x)).show(x, stage="assembly")


@each_kind
def test_a_session_keeps_arrays_on_the_device(kind):
    session = kiln.Session(SESSIONS / "scaled.onnx", device="cuda")
    for rows in (2, 1, 0):
        y, sums = session.run(None, {"x": kind.of(X[:rows]), "gain": np.float32(3)})
        assert_array_equal(values(y, kind), 3 * X[:rows], strict=True)
        assert_array_equal(values(sums, kind), 3 * X[:rows].sum(1), strict=True)
    assert_array_equal(session.run(["sums"], {"x": X})[0], 2 * X.sum(1), strict=True)
    with pytest.raises(kiln.InvalidError, match='no output "z"'):
        session.run(["z"], {"x": kind.of(X)})

    (places,) = kiln.Session(SESSIONS / "found.onnx", device="cuda").run(["places"], {"x": kind.of([0, 7, 0, 7])})
    assert_array_equal(values(places, kind), [[1, 3]])


def test_a_librarys_lack_of_memory_reaches_the_caller(monkeypatch):
    def empty(*_):
        raise MemoryError("the pool is full")

    session, f, x = (
        kiln.Session(SESSIONS / "scaled.onnx", device="cuda"),
        kiln.jit(abs, device="cuda"),
        gpu.CuPyArray.of(X),
    )
    for run in (f, lambda x: session.run(None, {"x": x})[0]):
        with monkeypatch.context() as patch, pytest.raises(MemoryError, match="pool"):
            patch.setattr(gpu.cupy, "empty", empty)
            run(x)
        assert run(x).get()[0, 0] == 0


def test_threads_share_a_function_and_a_session():
    f, session = kiln.jit(lambda x: x * 2, device="cuda"), kiln.Session(SESSIONS / "scaled.onnx", device="cuda")
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda i: session.run(["y"], {"x": f(X + i)})[0], range(40)))
    assert_array_equal(results, [4 * (X + i) for i in range(40)])


def test_providers_choose_the_device():
    path, (cuda, cpu) = SESSIONS / "scaled.onnx", kiln.get_available_providers()
    assert kiln.get_device() == "GPU"
    assert kiln.Session(path).get_providers() == kiln.Session(path, providers=[cpu, cuda]).get_providers() == [cpu]
    session = kiln.Session(path, providers=["TensorrtExecutionProvider", (cuda, {"device_id": 0}), cpu])
    assert session.get_providers() == [cuda]
    with pytest.raises(kiln.InvalidError, match="stays on its device"):
        session.set_providers([cpu])
    with pytest.raises(kiln.InvalidError, match="CUDA_VISIBLE_DEVICES=1"):
        kiln.Session(path, providers=[cuda], provider_options=[{"device_id": "1"}])
    with pytest.raises(kiln.InvalidError, match="leave out"):
        kiln.Session(path, providers=[cpu], device="cuda")


def test_without_a_gpu_nothing_falls_back_silently():
    script = f"""if True:
        import kiln, pytest
        path, (cuda, cpu) = {str(SESSIONS / "scaled.onnx")!r}, kiln.get_all_providers()
        with pytest.warns(RuntimeWarning, match="runs on the CPU.*no GPU"):
            assert kiln.Session(path, providers=[cuda, cpu]).get_providers() == kiln.get_available_providers() == [cpu]
        for options in ({{"providers": [cuda]}}, {{"device": "cuda"}}):
            pytest.raises(kiln.UnsupportedError, kiln.Session, path, **options).match("no GPU")
        pytest.raises(kiln.UnsupportedError, kiln.jit(abs, device="cuda"), 1.0).match("no GPU")
    """
    subprocess.run([sys.executable, "-c", script], env={**os.environ, "KILN_EMULATOR_NO_GPU": "1"}, check=True)
