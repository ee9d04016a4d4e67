"""Writes the models under models/, for the tests of sessions."""

from pathlib import Path

import onnx
import onnx.parser

MODELS = {
    "scaled": """(float[rows, columns] x, float gain) => (float[rows, columns] y, float[rows] sums)
        <float gain = {2}, int64[1] last = {1}> { y = Mul(x, gain) sums = ReduceSum<keepdims=0>(y, last) }""",
    "projected": """(float[rows, 2] x, float[rows, 2] shift) => (float[rows, 2] y)
        <float[2, 2] weight = {1, 2, 3, 4}> { p = MatMul(x, weight) y = Add(p, shift) }""",
    "reshaped": "(float[n] x, int64[2] shape) => (float[?, ?] y) { y = Reshape(x, shape) }",
    "picked": "(float[n] x, int64[m] places) => (float[m] y) { y = Gather(x, places) }",
    "unknown": "(float[n] x) => (float[n] y) { y = Nonesuch(x) }",
}

for name, text in MODELS.items():
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> g {text}')
    onnx.save(model, Path(__file__).parent / "models" / f"{name}.onnx")
