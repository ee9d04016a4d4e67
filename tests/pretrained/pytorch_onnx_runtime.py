"""ONNX Runtime runs what `kiln train` writes back, and agrees with Kiln where single precision decides the result."""

import subprocess

import numpy as np
import onnx
import onnxruntime
import torch
from safetensors.numpy import save_file
from support import KILN, expect_close, export_onnx, kiln, run_in_folder, run_kiln, save_inputs


def run_peer(path, inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)[0]


def written_back():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 300), torch.nn.Tanh(), torch.nn.Linear(300, 2)).eval()
    x = torch.randn(16, 4)
    inputs, target = {"x": x.numpy()}, x[:, :2].contiguous().numpy()
    save_file(inputs | {"target": target}, "data.safetensors")
    export_onnx(model, {"x": x}, ["y"], "torchscript", "inline.onnx")
    onnx.save(onnx.load("inline.onnx"), "external.onnx", save_as_external_data=True, location="weights.bin")
    for source in ("inline.onnx", "external.onnx"):
        tuned = f"tuned_{source}"
        options = "--of y --loss mse --label target --data data.safetensors --batch 16 --epochs 50 --rate 0.01"
        kiln("train", source, *options.split(), "-o", tuned)
        before, after = run_peer(source, inputs), run_peer(tuned, inputs)
        assert np.square(after - target).mean() < 0.1 * np.square(before - target).mean()
        expect_close(tuned, run_kiln(tuned, inputs)["y"], after, 1e-5)


def parsed(text):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "local" : 1]> {text}'), "model.onnx")
    return "model.onnx"


def nearest_pixels():
    inputs = {"x": np.arange(10, dtype=np.float32).reshape(1, 1, 1, 10)}
    for scale in (0.6, 1.2):
        path = parsed(
            f"g (float[1,1,1,10] x) => (float[1,1,1,n] y) <float[4] s = {{1, 1, 1, {scale}}}> {{"
            'y = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (x, "", s) }'
        )
        expect_close(f"Resize by {scale}", run_kiln(path, inputs)["y"], run_peer(path, inputs), 0)


def half_precision_scales():
    path = parsed(
        "g (uint8[1,1] a, float16 s, float16 t, uint8 z) => (uint8[1,1] y)"
        "{ y = QLinearMatMul (a, s, z, a, s, z, t, z) }"
    )
    scalars = {"s": np.float16(2e-4), "t": np.float16(1e-5), "z": np.uint8(0)}
    save_file({"a": np.uint8([[200]])} | {name: np.array(value) for name, value in scalars.items()}, "in.safetensors")
    kiln("run", path, "-i", "in.safetensors", "-o", "y.npy")
    assert np.load("y.npy").item() == 160


def graphs_passed_to_functions():
    path = parsed(
        "g (bool[1] c) => (float y) { y = local.Choose <branch = b () => (float r) {"
        "r = Constant <value_float = 1.0> () }> (c) }"
        '<domain: "local", opset_import: ["" : 21]> Choose <branch> (c) => (y) {'
        "y = If <then_branch: graph = @branch, else_branch: graph = @branch> (c) }"
    )
    done = subprocess.run([KILN, "run", path, "-i", save_inputs({"c": [True]})], capture_output=True, text=True)
    assert done.returncode == 1 and "a graph as a function's attribute" in done.stderr, done.stderr


def main():
    written_back()
    nearest_pixels()
    half_precision_scales()
    graphs_passed_to_functions()


if __name__ == "__main__":
    run_in_folder(main)
