"""Writes the models under corners/, each from x to y, for test_onnx_corners.c."""

from pathlib import Path

import onnx
import onnx.parser

QUANTIZE = "<float s = {0.5}, int8 z = {100}"
MODELS = {
    "fake_quantized": QUANTIZE + "> { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }",
    "clipped_levels": QUANTIZE
    + """, int8 low = {98}, int8 high = {102}, int64[4] order = {3, 3, 1, 0}> {
        q = QuantizeLinear(x, s, z) c = Clip(q, low, high) r = Gather(c, order) y = DequantizeLinear(r, s, z) }""",
    "dynamic": "{ q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z) }",
    "clip": "<float low = {0}, float high = {6}> { y = Clip(x, low, high) }",
    "hard_swish": "{ y = HardSwish(x) }",
    "corners": """<float[1] s = {0.9}> {
        y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , s) }""",
    "stretched": """<int64[1] n = {7}> {
        y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , , n) }""",
    "sampled": """<int64[4] n = {1, 1, 2, 2}, float[1, 1, 2, 2] grid = {-1, -1, 1, 0}> {
        image = Reshape(x, n) y = GridSample<align_corners=1>(image, grid) }""",
    "lengths": """<float[2, 4, 1] steps = {1, 1, 1, 1, 1, 1, 1, 1}, float[1, 1, 1] w = {1}> {
        n = Cast<to=6>(x) all, y = RNN<hidden_size=1, activations=["Relu"]>(steps, w, w, , n) }""",
}

for name, body in MODELS.items():
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> g (float[4] x) => (y) {body}')
    onnx.save(model, Path(__file__).parent / "corners" / f"{name}.onnx")
