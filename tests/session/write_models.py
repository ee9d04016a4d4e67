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
    "added": "(float[n] x, float[?] y) => (float[?] z) { z = Add(x, y) }",
    "measured": """(float[n] x, float[m] y) => (float[?] zeros, float[?] z, float[?] more)
        { z = Add(x, y) shape = Shape(z) zeros = ConstantOfShape(shape)
          own = Shape(y) grown = Expand(x, own) other = Shape(grown) more = ConstantOfShape(other) }""",
    "looped": """(float[n] x, float[m] y) => (int64 size, int64[3] sizes) <int64 trips = {3}, bool yes = {1}> {
        sums = Loop<body = adding (int64 i, bool a) => (bool b, float[?] z)
            { b = Identity(a) z = Add(x, y) }>(trips, yes)
        size = Size(sums)
        sizes = Loop<body = counting (int64 j, bool c) => (bool d, int64 k)
            { d = Identity(c) sum = Add(y, x) k = Size(sum) }>(trips, yes) }""",
    "cached": """(float[2, new] x, float[2, seen] past) => (float[2, ?] present, float[2] sums) <int64[1] last = {1}>
        { present = Concat<axis=1>(past, x) sums = ReduceSum<keepdims=0>(present, last) }""",
    "positioned": """(float[n] x) => (float[n] y)
        <float[8] table = {10, 20, 30, 40, 50, 60, 70, 80}, int64[1] zero = {0}>
        { size = Shape(x) first = Slice(table, zero, size) y = Add(x, first) }""",
    "transformed": """(float[rows, n] x) => (float[rows, ?] y) <int64[1] last = {2}>
        { signal = Unsqueeze(x, last) spectrum = DFT<axis=1>(signal) y = Flatten(spectrum) }""",
    "convolved": """(float[1, 1, n] x) => (float[1, 1, 1] y) <float[1, 1, 3] taps = {1, 1, 1}>
        { sums = Conv(x, taps) y = GlobalAveragePool(sums) }""",
    "pooled": """(float[1, 1, n] x) => (float[1, 1, ?] y)
        { y = MaxPool<kernel_shape=[4], strides=[2], ceil_mode=1>(x) }""",
    "halved": """(float[rows, height, width] x) => (float[?, 2, ?, 2, ?] y)
        <int64[1] open = {-1}, int64[1] two = {2}>
        { h = Shape<start=1, end=2>(x) w = Shape<start=2>(x) down = Div(h, two) across = Div(w, two)
          shape = Concat<axis=0>(down, two, across, two, open) y = Reshape(x, shape) }""",
    "found": "(float[n] x) => (int64[1, ?] places) { places = NonZero(x) }",
    "counted": """(int64[n] x) => (int64[?] y) <int64 zero = {0}, int64 one = {1}>
        { total = ReduceSum<keepdims=0>(x) y = Range(zero, total, one) }""",
    "unknown": "(float[n] x) => (float[n] y) { y = Nonesuch(x) }",
}

for name, text in MODELS.items():
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> g {text}')
    onnx.save(model, Path(__file__).parent / "models" / f"{name}.onnx")
