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

for rows, name in (4, "4_rows"), (1, "1_row"):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> g (float[{rows}, 2] x) => {BODY}')
    onnx.save(model, Path(__file__).parent / "sizes" / f"{name}.onnx")
