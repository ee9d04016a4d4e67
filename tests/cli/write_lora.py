"""Writes lora/: one small network with its matrices stored in each way that LoRA has to find them, and data."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file

FOLDER = Path(__file__).with_name("lora")
WIDTH, BLOCK = 48, 16  # square, so that no shape tells a matrix from its transpose
generator = np.random.default_rng(0)
node = helper.make_node


def floats(x, y, w, tensors):
    tensors[f"{y}.weight"] = w
    return [node("MatMul", [x, f"{y}.weight"], [y])]


def levels(y, w, tensors):
    scale = np.abs(w).max() / 127
    tensors.update({f"{y}.weight": np.round(w / scale).astype(np.int8), f"{y}.scale": np.float32(scale)})


def gemm(x, y, w, tensors):
    tensors[f"{y}.weight"] = w.T / 2
    return [node("Gemm", [x, f"{y}.weight"], [y], transB=1, alpha=2.0)]


def dequantized(x, y, w, tensors):
    levels(y, w.T / 2, tensors)
    return [
        node("DequantizeLinear", [f"{y}.weight", f"{y}.scale"], [f"{y}.floats"]),
        node("Gemm", [x, f"{y}.floats"], [y], transB=1, alpha=2.0),
    ]


def dynamic(x, y, w, tensors):
    levels(y, w, tensors)
    return [
        node("DynamicQuantizeLinear", [x], [f"{y}.x", f"{y}.step", f"{y}.zero"]),
        node("MatMulInteger", [f"{y}.x", f"{y}.weight", f"{y}.zero"], [f"{y}.sums"]),
        node("Cast", [f"{y}.sums"], [f"{y}.floats"], to=TensorProto.FLOAT),
        node("Mul", [f"{y}.step", f"{y}.scale"], [f"{y}.factor"]),
        node("Mul", [f"{y}.floats", f"{y}.factor"], [y]),
    ]


def four_bits(x, y, w, tensors):
    blocks = w.T.reshape(WIDTH, -1, BLOCK)
    scales = np.abs(blocks).max(axis=2, keepdims=True) / 7
    fields = (np.round(blocks / scales) + 8).astype(np.uint8)
    tensors.update({f"{y}.weight": fields[..., 0::2] | fields[..., 1::2] << 4, f"{y}.scale": scales.ravel()})
    sizes = {"K": WIDTH, "N": WIDTH, "bits": 4, "block_size": BLOCK}
    return [node("MatMulNBits", [x, f"{y}.weight", f"{y}.scale"], [y], domain="com.microsoft", **sizes)]


def write(layer, first, second):
    tensors = {}
    nodes = [*layer("x", "first", first, tensors), node("Tanh", ["first"], ["hidden"])]
    nodes += layer("hidden", "y", second, tensors)
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", WIDTH])] for name in "xy"]
    graph = helper.make_graph(
        nodes, "lora", *ends, [numpy_helper.from_array(np.array(t), n) for n, t in tensors.items()]
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), FOLDER / f"{layer.__name__}.onnx")


def random(*shape):
    return generator.standard_normal(shape, np.float32) / 7


FOLDER.mkdir(exist_ok=True)
first, second, x = random(WIDTH, WIDTH), random(WIDTH, WIDTH), 7 * random(64, WIDTH)
for layer in (floats, gemm, dequantized, dynamic, four_bits):
    write(layer, first, second)

# The task is the same network with an update of rank 2 to its first matrix, which the gradient reaches last.
save_file(
    {"x": x, "t": np.tanh(x @ (first + 2 * random(WIDTH, 2) @ random(2, WIDTH))) @ second}, FOLDER / "data.safetensors"
)
