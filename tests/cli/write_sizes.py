"""Writes the models under sizes/, whose batch is fixed but read from the input's shape, for test_batch_size.c."""

from pathlib import Path

import onnx
import onnx.parser

BODY = """(over_rows, over_size, over_columns, over_4, over_ones, tiled, expanded)
<int64 zero = {0}, int64 one = {1}, int64[1] start = {0}, int64[1] ones = {1},
    float four = {4}, float[1, 2] row = {2, 3}> {
    total = ReduceSum<keepdims=0>(x) shape = Shape(x)
    rows = Gather(shape, zero) n = Cast<to=1>(rows) over_rows = Div(total, n)
    size = Size(x) m = Cast<to=1>(size) over_size = Div(total, m)
    columns = Gather(shape, one) k = Cast<to=1>(columns) over_columns = Div(total, k)
    over_4 = Div(total, four)
    filled = ConstantOfShape<value=float[1] {1}>(shape) f = ReduceSum<keepdims=0>(filled) over_ones = Div(total, f)
    first = Slice(shape, start, ones) repeats = Concat<axis=0>(first, ones)
    t = Tile(row, repeats) tiled = ReduceSum<keepdims=0>(t)
    e = Expand(row, shape) expanded = ReduceSum<keepdims=0>(e)
}"""


# Each has the number of rows, n, in a setting that cannot follow it.
FIXED = {
    "slice": "v = Slice(x, start, first, ones)",
    "doubled": "twice = Add(first, first) v = ConstantOfShape<value=float[1] {1}>(twice)",
    "pad": "pads = Concat<axis=0>(first, first) v = Pad(four, pads)",
    "eye": "t = Transpose(x) square = MatMul(x, t) v = EyeLike(square)",
    "loop": """v = Loop(n, yes, x) <body = b (int64 i, bool c, float[?, 2] a) => (bool d, float[?, 2] s) {
        d = Identity(c) s = Add(a, x) }>""",
    "body": """v = Loop(zero, yes, x) <body = b (int64 i, bool c, float[?, 2] a) => (bool d, float[?, 2] s) {
        d = Identity(c) size = Shape<end=1>(a) k = Squeeze(size) s = Trilu(a, k) }>""",
}
# Here the rows stand in one list with the columns, which alone decide a setting.
FREE = """last = Slice(shape, ones, two) wide = Add(last, last) sizes = Concat<axis=0>(first, wide)
    r = Resize(x, , , sizes) flat = Concat<axis=0>(first, two, two) f = Reshape(r, flat)
    more = Add(shape, shape) end = Slice(more, ones, two) v = Slice(f, start, end, ones)"""
# x[arange(n), argmax(x, 1)]
PICKED = """step = Squeeze(ones) numbers = Range(zero, n, step) column = Unsqueeze(numbers, ones)
    best = ArgMax<axis=1>(x) tuples = Concat<axis=1>(column, best) v = GatherND(x, tuples)"""
NUMBERED = "step = Squeeze(ones) numbers = Range(zero, n, step) v = Cast<to=1>(numbers)"


def save(name: str, rows: int, body: str) -> None:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> g (float[{rows}, 2] x) => {body}')
    onnx.save(model, Path(__file__).parent / "sizes" / f"{name}.onnx")


def summed(nodes: str) -> str:
    return f"""(y) <int64 zero = {{0}}, int64[1] start = {{0}}, int64[1] ones = {{1}}, int64[1] two = {{2}},
        float[1] four = {{4}}, bool yes = {{1}}> {{
        shape = Shape(x) first = Slice(shape, start, ones) n = Gather(shape, zero) {nodes}
        y = ReduceSum<keepdims=0>(v) }}"""


save("4_rows", 4, BODY)
save("1_row", 1, BODY)
for rows in 4, 1:
    save(f"free_{rows}", rows, summed(FREE))
    save(f"picked_{rows}", rows, summed(PICKED))
    save(f"numbered_{rows}", rows, summed(NUMBERED))
    for name, nodes in FIXED.items():
        save(f"{name}_{rows}", rows, summed(nodes))
