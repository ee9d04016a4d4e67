"""Training, checkpoints, exports, sessions and imported models; and the manual's programs."""

import copy
import ctypes
import os
import re
import subprocess
from pathlib import Path

import kiln
import numpy as np
import pytest
from numpy.testing import assert_allclose

ROOT = Path(__file__).parents[2]
MODELS = ROOT / "tests" / "cli" / "lora"
DATA = kiln.Weights(MODELS / "data.safetensors")
X = np.float32([[0], [1], [2], [3]])


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def line(x):
    with kiln.scope("model"):
        return kiln.linear(x, "line", 1)


def fit(x, y):
    return kiln.adam(kiln.mse(line(x), y).mean(), kiln.cosine_schedule(kiln.run_count(), 0.2, 400, warmup=10))


def trained(steps):
    step = kiln.jit(fit, weights=kiln.Weights(seed=1))
    for _ in range(steps):
        step(X, 2 * X + 1)
    return step


def test_functions_share_their_weights():
    step = trained(400)
    predict = kiln.jit(line, weights=step.weights)
    assert_allclose(predict(np.float32([[10]])), 21, rtol=1e-3)
    assert_allclose(kiln.grad(lambda x: predict(x).sum())(X), 2, rtol=1e-3)

    step.weights["model.line.bias"] = [-20.0]
    assert abs(kiln.jit(lambda x: predict(x) * 2)(np.float32([[10]]))) < 0.1
    with pytest.raises(ValueError, match="other weights"):
        kiln.jit(lambda x: predict(x), weights=kiln.Weights())(X)


def test_a_scope_does_not_replace_learnt_parameters():
    predict = kiln.jit(line)
    predict(X)
    with pytest.raises(ValueError, match='would get a new "outer.model.line.weight"'):
        kiln.jit(kiln.scope("outer")(predict))(X)


def test_a_copy_of_weights_is_a_snapshot():
    weights = kiln.Weights({"w": X})
    copies = [copy.copy(weights), copy.deepcopy(weights)]
    weights["w"] += 1
    assert all((each["w"] == X).all() for each in copies)


def test_a_checkpoint_resumes_with_the_same_bits():
    trained(20).save_checkpoint("run.safetensors", step=20)
    step = kiln.jit(fit)
    for _ in range(step.load_checkpoint("run.safetensors").step, 30):
        step(X, 2 * X + 1)
    assert step.weights["model.line.weight"] == trained(30).weights["model.line.weight"]


def test_options_reach_the_optimizer():
    @kiln.jit
    def step(slope):
        p = kiln.parameters({"a": 0.0, "rest": [0.0]})
        loss = 3 * p["a"] + slope * p["rest"][0]
        shared = {"norm": kiln.gradient_norm(loss), "clip_norm": 1, "skip_nonfinite": True}
        kiln.sgd(loss, 1, pattern="a", **shared)
        kiln.sgd(loss, 1, parameters=kiln.select_parameters("rest.*"), groups=[{"pattern": "*", "rate": 10}], **shared)

    for slope in (np.nan, 4.0):
        step(slope)
    assert_allclose([step.weights["a"], step.weights["rest.0"]], [-0.6, -8], rtol=1e-5)
    assert step.state["sgd.a.skipped"] == 1


def test_an_export_runs_without_kiln():
    step = trained(400)
    kiln.export(
        kiln.jit(lambda x: {"y": line(x)}, weights=step.weights), "net.o", X, embed_weights=True, matmul="generated"
    )
    Path("main.c").write_text(EXPORT_USER)
    subprocess.run([os.environ.get("CC", "cc"), "-shared", "-fPIC", "main.c", "net.o", "-o", "net.so"], check=True)
    assert ctypes.CDLL("./net.so").rounded_prediction() == 21

    report = kiln.export({"train": (step, X, X), "predict": (line, X)}, "both.o")
    assert "both.o" in report["link_line"] and report["ram_bytes"] > 0
    assert "both_train(" in Path("both.h").read_text() and len(kiln.Weights("both.weights.safetensors")) == 2


EXPORT_USER = """
#include "net.h"
static _Alignas(NET_ALIGNMENT) char memory[NET_TOTAL_BYTES(1)];
int rounded_prediction(void) {
    net_instance net = net_instance_in(memory, NULL);
    float x[4] = {10}, y[4];
    return net_init(&net, 0) || net_run(&net, x, y) ? -1 : (int)(y[0] + 0.5f);
}
"""


def network(x):
    stored = kiln.load(MODELS / "floats.onnx")
    stored(x)
    w = stored.state_dict()
    return np.tanh(x @ w["first.weight"]) @ w["y.weight"]


@pytest.mark.filterwarnings("ignore:the session runs on the CPU")
@pytest.mark.parametrize("source", [MODELS / "gemm.onnx", (MODELS / "gemm.onnx").read_bytes()], ids=["path", "bytes"])
def test_a_session_is_used_like_onnx_runtimes(source):
    session = kiln.InferenceSession(source, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    assert [x[:3] for x in session.get_inputs()] == [("x", "tensor(float)", ["rows", 48])]
    x = DATA["x"]
    results = [session.run(None, {"x": x})[0], session.run(["y"], {"x": x[:2].tolist()})[0]]
    with pytest.raises(ValueError, match="f64"):
        session.run(None, {"x": x.astype(np.float64)})
    with pytest.raises(ValueError, match='"z"'):
        session.run(["z"], {"x": x})

    del session
    assert_allclose(results[0], network(x), atol=1e-5)
    assert_allclose(results[1], results[0][:2], atol=1e-5)


def field(number, payload):
    return bytes([number << 3 | 2, len(payload)]) + payload


def test_a_script_for_onnx_runtime_finds_what_it_needs():
    options = kiln.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 1, kiln.GraphOptimizationLevel.ORT_ENABLE_ALL
    note = field(14, field(1, b"names") + field(2, b"cat,dog"))
    source = (MODELS / "gemm.onnx").read_bytes() + field(2, b"me") + field(6, b"A net") + bytes([5 << 3, 7]) + note
    session = kiln.InferenceSession(
        path_or_bytes=source, sess_options=options, providers=kiln.get_available_providers()
    )
    about = session.get_modelmeta()
    assert (about.producer_name, about.description, about.version) == ("me", "A net", 7)
    assert about.custom_metadata_map == {"names": "cat,dog"} and about.graph_name == "lora"

    x, binding = DATA["x"], session.io_binding()
    y = np.zeros_like(x)
    binding.bind_cpu_input("x", x)
    binding.bind_ortvalue_output("y", kiln.OrtValue.ortvalue_from_numpy(y))
    session.run_with_iobinding(binding)
    assert_allclose([y, *binding.copy_outputs_to_cpu()], [network(x)] * 2, atol=1e-5)


def test_a_call_replaces_parameters_and_reaches_inner_values():
    model, x = kiln.load(MODELS / "floats.onnx", name="base"), DATA["x"][:3]
    y, inner = model(
        x=x, replace={"y.weight": np.eye(48, dtype=np.float32), "first": lambda v: v * 0 + 1}, inner="hid*"
    )
    assert_allclose([y, inner["hidden"]], np.tanh(1), rtol=1e-6)
    assert_allclose(model(x), network(x), atol=1e-5)
    assert "base.y.weight" in model.weights


def test_two_loads_of_a_file_stay_apart():
    path, x = MODELS / "floats.onnx", DATA["x"][:2]
    student, teacher, twin = kiln.load(path), kiln.load(path, name="teacher"), kiln.load(path)
    before, _ = teacher(x), student(x)
    step = kiln.jit(lambda x: kiln.sgd(kiln.mse(student(x), teacher(x) + 1).mean(), 0.5, pattern="!teacher.*"))
    assert step(x) > step(x) and (teacher(x) == before).all() and (student(x) != before).any()
    with pytest.raises(ValueError, match="two models have a parameter"):
        kiln.jit(lambda x: student(x) - twin(x))(x)


@pytest.mark.parametrize("name", ["floats", "four_bits"])
def test_lora_ends_in_a_file_that_gives_the_same(name):
    x, target = DATA["x"], DATA["t"]
    base = kiln.load(MODELS / f"{name}.onnx")
    before, tuned = base(x), base.lora(2, pattern="first.*")
    step = kiln.jit(lambda x, t: kiln.adam(kiln.mse(tuned(x), t).mean(), 0.02))
    losses = [step(x, target) for _ in range(200)]
    assert losses[-1] < losses[0] / 4 and (base(x) == before).all()
    with pytest.raises(ValueError, match="has adapters already"):
        base.lora(2, alpha=8, pattern="first.*")

    step.save_checkpoint("run.safetensors")
    tuned = kiln.load(MODELS / f"{name}.onnx").lora(2, pattern="first.*")
    resumed = kiln.jit(step.__wrapped__)
    resumed.load_checkpoint("run.safetensors")
    assert resumed(x, target) == step(x, target)

    tuned.save("tuned.onnx")
    assert_allclose(kiln.Session("tuned.onnx").run(None, {"x": x})[0], tuned(x), atol=1e-4)


def test_a_model_is_quantised_with_a_report():
    x = DATA["x"]
    report = kiln.quantize_model(MODELS / "floats.onnx", "small.onnx", "int8-dynamic", {"x": x})
    assert [layer["form"] for layer in report["layers"]] == ["int8_dynamic"] * 2
    change = np.linalg.norm(kiln.Session("small.onnx").run(None, {"x": x})[0] - network(x)) / np.linalg.norm(network(x))
    assert 0 < change < 0.05 and report["outputs"][0]["name"] == "y"


def test_a_saved_function_is_a_model_for_other_batches():
    kiln.jit(line, weights=trained(400).weights).save("line.kiln", X)
    assert_allclose(kiln.load("line.kiln")(X[:2]), [[1], [3]], rtol=1e-2)
    assert_allclose(kiln.Session("line.kiln").run(None, {"x": X[3:]})[0], 7, rtol=1e-2)


def test_the_manuals_programs_run():
    """Those that start with an import and need no other package or file."""
    programs = re.findall(r"```python\n(import kiln\n.*?)```", (ROOT / "docs" / "python.md").read_text(), re.S)
    assert programs
    for program in programs:
        exec(program, {})
