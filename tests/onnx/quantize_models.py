"""What `kiln quantize` writes, against ONNX's checker and ONNX Runtime:  quantize_models.py KILN"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from draw_ops import DRAWS
from onnx import TensorProto as T
from onnx import helper, numpy_helper
from safetensors.numpy import save_file
from write_models import drawn_case, run

FLOATING = Path(__file__).parent / "floating"
LARGEST_ERROR = {"int8": 0.05, "int8-dynamic": 0.05, "int4": 0.25}
OLD_OPSETS = (7, 9, 10, 12, 17, 19)
CHANGED_FOR_GOOD = {"BatchNormalization", "Dropout", "GroupNormalization", "OneHot", "Resize"}  # in some forms


def quantize(source, form, inputs, folder):
    save_file(inputs, folder / "data.safetensors")
    options = ["--to", form, "--data", folder / "data.safetensors", "-o", folder / "new.onnx"]
    return subprocess.run([sys.argv[1], "quantize", source, *options], capture_output=True, text=True)


def session(path, optimized=None):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(optimized)
    else:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options)


def samples(path):
    declared, rng = session(path).get_inputs()[0], np.random.default_rng(0)
    shape = [24 if size == "batch" else size for size in declared.shape]
    if "int" in declared.type:
        return {"x": rng.integers(0, 40, shape)}
    return {"x": rng.normal(size=shape).astype(np.float16 if "16" in declared.type else np.float32)}


def check_model(name, form, folder):
    source, new = FLOATING / f"{name}.onnx", folder / "new.onnx"
    inputs = samples(source)
    done = quantize(source, form, inputs, folder)
    assert done.returncode == 0, done.stderr
    onnx.checker.check_model(new, full_check=True)

    exact, got = (np.float64(session(path).run(None, inputs)[0]) for path in (source, new))
    error = np.linalg.norm(got - exact) / np.linalg.norm(exact)
    printed = float(re.search(r"([\d.]+)%  y\n", done.stdout)[1]) / 100
    print(f"{name} as {form}: the error is {error:.4f}, and {printed:.4f} by Kiln")
    assert error < LARGEST_ERROR[form] and abs(printed - error) < 0.05 * error + 2e-4
    session(new, folder / "optimized.onnx").run(None, inputs)


def check_fusion(folder):
    """Only the transposed convolution, for which ONNX Runtime has no integer form, leaves 8 bits."""
    check_model("convnet", "int8", folder)
    ops = [n.op_type for n in onnx.load(folder / "optimized.onnx").graph.node]
    floating = [op for op in ops if not op.startswith("Q") and op != "DequantizeLinear"]
    assert floating == ["MaxPool", "ConvTranspose", "Flatten"] and ops.count("QuantizeLinear") == 2, ops


def check_raising(op, opset, folder):
    """The op stands beside a layer, and has to give what it gave."""
    if not (case := drawn_case(op, opset, opset)) or any(np.isnan(x).any() for x in case[1].values()):
        return
    model, feeds, (expected,) = case
    model.graph.input.append(helper.make_tensor_value_info("beside", T.FLOAT, [1, 2]))
    model.graph.initializer.append(numpy_helper.from_array(np.eye(2, dtype=np.float32), "weight"))
    model.graph.node.append(helper.make_node("MatMul", ["beside", "weight"], ["product"]))
    model.graph.output.append(helper.make_tensor_value_info("product", T.FLOAT, [1, 2]))
    onnx.save(model, folder / "old.onnx")

    feeds["beside"] = np.float32([[1, 2]])
    done = quantize(folder / "old.onnx", "int4", feeds, folder)
    if done.returncode:
        print(done.stderr, end="")
        assert op in CHANGED_FOR_GOOD and "cannot be raised" in done.stderr
        return
    got = run(onnx.load(folder / "new.onnx"), feeds)[0]
    np.testing.assert_allclose(got, expected, rtol=1e-5, err_msg=f"{op} of opset {opset}")


def main(folder):
    for name in ("convnet", "halves", "language", "nested", "ancient"):
        for form in LARGEST_ERROR:
            check_model(name, form, folder)
    check_model("uneven", "int8-dynamic", folder)
    check_fusion(folder)

    for op in DRAWS:
        versions = {
            onnx.defs.get_schema(op, opset).since_version: opset for opset in OLD_OPSETS if onnx.defs.has(op, opset)
        }
        for opset in versions.values():
            check_raising(op, opset, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
