"""Writes lengths/: models whose sizes only a run knows, and for each several runs with ONNX Runtime's results.

Their dimensions are `rows`, from 1 to 3, and `steps` and `past`, from 0 to 9.
"""

import shutil
from pathlib import Path

import numpy as np
import onnx
from draw_ops import Builder
from onnx import TensorProto as T
from onnx import helper
from onnx.reference import ReferenceEvaluator
from safetensors.numpy import save_file
from write_models import model_of, run, value

FOLDER = Path(__file__).parent / "lengths"
END = 2**63 - 1
SHAPES = {"x": ["rows", 4, "steps"], "held": ["rows", 4, "past"]}
SOME_STEPS = [(1, 1, 0), (2, 5, 3), (3, 9, 9), (3, 2, 7)]
ANY_STEPS = [*SOME_STEPS, (2, 0, 4)]


def size(b, x, axis):
    return b("Gather", b("Shape", x), [axis])


def shape(b, *sizes):
    return b("Concat", *[[s] if isinstance(s, int) else s for s in sizes], axis=0)


def counting(b, start, limit, step=1):
    return b("Range", *[b("Squeeze", end) if isinstance(end, str) else end for end in (start, limit)], step)


def moves(b):
    steps, past, joined = size(b, "x", 2), size(b, "held", 2), b("Concat", "held", "x", axis=2)
    total, table = size(b, joined, 2), b.floats(30, 2)
    ends = [(1, END, 1), (-2, END, 1), (0, -1, 2), (-1, -END, -1), (7, 1, -3), (2, 4, 1)]
    yield from (b("Slice", "x", [start], [end], [2], [step]) for start, end, step in ends)
    yield b("Slice", table, past, total)
    yield b("Slice", joined, b("Neg", steps), [END], [2])
    yield from b("Split", joined, shape(b, steps, past), axis=2, outputs=2)
    yield b("Pad", "x", shape(b, past, b("Mod", b("Neg", steps), [4])), np.float32(7), [2])
    yield b("Tile", "x", shape(b, 1, 2, b("Add", past, [1])))
    yield b("Expand", b.floats(4, 1), shape(b, size(b, "x", 0), 1, total))
    yield b("Trilu", b("ConstantOfShape", shape(b, steps, total), value=helper.make_tensor("", T.FLOAT, [1], [2])), 1)
    yield counting(b, total, past, -2)
    yield b("Range", np.float32(0.5), b("Cast", b("Squeeze", total), to=T.FLOAT), np.float32(1.5))
    yield b("Size", joined)
    yield b("Pad", "x", shape(b, 0, b("Abs", b("Sub", steps, [4]))), None, [2])


def reshapes(b):
    rows, steps = size(b, "x", 0), size(b, "x", 2)
    flat = b("Reshape", b("Transpose", "x", perm=[0, 2, 1]), [-1, 4])
    padded = b("Pad", "x", shape(b, 0, b("Mod", b("Neg", steps), [4])), None, [2])
    yield from (flat, b("Reshape", flat, shape(b, rows, steps, 2, -1)), b("Reshape", flat, shape(b, steps, rows, 4)))
    yield from (b("Reshape", "x", [0, -1, 2]), b("Reshape", "x", [2, -1]), b("Reshape", padded, [0, 0, -1, 4]))
    yield from (b("Flatten", "x", axis=2), b("Gather", "x", [-1, 0], axis=2))
    yield b("Add", b("Slice", b.floats(7 + 9), [0], steps), "x")
    yield from (b("Pad", "x", [3, 11], None, [2], mode=mode) for mode in ("edge", "wrap"))
    yield b("Pad", b("Concat", "x", "x", "x", axis=2), [2, 1], None, [2], mode="reflect")
    yield from b("TopK", "x", b("Min", steps, [3]), outputs=2)


def layers(b):
    yield b("Conv", "x", b.floats(2, 4, 3), strides=[2], auto_pad="SAME_UPPER")
    yield b("Conv", "x", b.floats(2, 4, 4), strides=[3], auto_pad="SAME_LOWER")
    yield b("ConvTranspose", "x", b.floats(4, 2, 4), strides=[2], pads=[1, 1])
    for op in ("MaxPool", "AveragePool"):
        yield b(op, "x", kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1)
        yield b(op, "x", kernel_shape=[3], strides=[2], auto_pad="SAME_UPPER")
    for mode, mapping in (("nearest", "asymmetric"), ("linear", "half_pixel"), ("linear", "align_corners")):
        options = {"mode": mode, "coordinate_transformation_mode": mapping}
        yield b("Resize", "x", None, np.float32([1, 1, 3]), **options)
        yield b("Resize", "x", None, None, shape(b, size(b, "x", 0), 4, b("Add", size(b, "held", 2), [2])), **options)
    yield b("InstanceNormalization", "x", b.floats(4), b.floats(4))
    grouped = b("InstanceNormalization", b("Reshape", "x", [0, 2, -1]), b.floats(2), b.floats(2))
    yield grouped
    yield b("Reshape", grouped, b("Shape", "x"))
    weights = b.floats(2, 8, 4), b.floats(2, 8, 2)
    yield from b(
        "LSTM", b("Transpose", "x", perm=[2, 0, 1]), *weights, hidden_size=2, direction="bidirectional", outputs=3
    )


def selections(b):
    is_large = b("Greater", "x", np.float32(0.5))
    places = b("Transpose", b("NonZero", is_large))
    large = b("GatherND", "x", places)
    yield from (places, large, b("ScatterND", "x", places, b("Neg", large)))
    yield b("Compress", "held", b("Greater", b("ReduceSum", "held", [0, 1], keepdims=0), np.float32(0)), axis=2)
    yield from b("Unique", b("Round", large), outputs=4, sorted=0)
    yield from b("Unique", b("Cast", is_large, to=T.FLOAT), outputs=4, axis=2)
    yield b("NonMaxSuppression", b("Transpose", "x", perm=[0, 2, 1]), "x", [3], np.float32([0.1]), np.float32([-1]))

    yes, no = (b.body([], lambda y=y: [(b("Reshape", y, [-1]), T.FLOAT)]) for y in (large, b.operand(b.floats(3))))
    yield b("If", b("Greater", b("Size", large), 4), then_branch=yes, else_branch=no)


def durations(b):
    """The sum reaches 3 * 4 * 9 * 2 at most."""
    frames = b("Cast", b("ReduceSum", b("Ceil", b("Abs", "x")), keepdims=0), to=T.INT64)
    yield counting(b, 0, frames)
    yield b("Expand", size(b, "held", 2), shape(b, 2, b("Unsqueeze", frames, [0])))


def branches(b):
    """The first branch would fail in the runs that do not take it."""
    yes = b.body([], lambda: [(b("Add", b("Gather", "x", [4], axis=2), "x"), T.FLOAT)])
    no = b.body([], lambda: [(b("Neg", "held"), T.FLOAT)])
    yield b("If", b("Greater", b("Squeeze", size(b, "x", 2)), 4), then_branch=yes, else_branch=no)


def tuples(b):
    """With lengths among the axes that are indexed, in the slices, and in the batch."""
    steps_first, last = b("Transpose", "x", perm=[2, 0, 1]), b("Transpose", "x", perm=[1, 0, 2])
    for x in ("x", steps_first, last):
        for indices in ([[-1], [0]], [[0, -1]], [[[-1, 0, -1]], [[0, -1, 0]]]):
            taken = b("GatherND", x, indices)
            yield from (taken, b("ScatterND", x, indices, b("Exp", taken), reduction="add"))
        yield b("ScatterND", x, [[-1, 0]], b("Neg", b("GatherND", x, [[0, -1]])))
    yield b("GatherND", last, [[[0, -1], [-1, 0]]] * 4, batch_dims=1)
    yield b("GatherND", steps_first, b("ArgMax", steps_first, axis=2), batch_dims=2)


def determinants(b):
    x = b("Mul", b("Tanh", "x"), np.float32(0.4))
    turned = b("Transpose", x, perm=[0, 2, 1])
    yield from (b("Det", b("Cos", b("MatMul", *pair))) for pair in ((x, turned), (turned, x)))
    yield b("Det", b("MatMul", x, turned))
    longer = b(
        "Slice",
        b("Concat", x, x, axis=2),
        [0],
        b("Sub", size(b, b("Concat", x, "held", axis=2), 2), size(b, "held", 2)),
        [2],
    )
    yield b("Det", b("Cos", b("MatMul", turned, longer)))


def samples(b):
    rows, steps, past = size(b, "x", 0), size(b, "x", 2), size(b, "held", 2)
    image = b("MatMul", b("Unsqueeze", "x", [3]), b("Unsqueeze", b("Concat", "held", "x", axis=2), [2]))
    theta = b("Reshape", b("Slice", b("Flatten", b("Concat", "x", "x", axis=1)), [0], [6], [1]), [-1, 2, 3])
    for corners in (0, 1):
        sides = b("Add", past, [2]), b("Add", steps, [1])
        grid = b("AffineGrid", theta, shape(b, rows, 4, *sides), align_corners=corners)
        yield grid
        for mode, padding in (("linear", "zeros"), ("linear", "border"), ("cubic", "reflection")):
            yield b("GridSample", b("Tanh", image), grid, mode=mode, padding_mode=padding, align_corners=corners)

    crops = [b("CenterCropPad", "x", [n], axes=[2]) for n in (4, 5)]
    yield from crops
    yield b("Col2Im", crops[1], [2, 6], [2, 2])
    pooled, places = b("MaxPool", crops[0], kernel_shape=[2], strides=[2], outputs=2)
    for given in (None, b("Shape", crops[0])):
        yield b("MaxUnpool", pooled, places, given, kernel_shape=[2], strides=[2])

    counts = b("Add", b("ArgMax", b("ReduceSum", "x", [1], keepdims=0), axis=1, keepdims=0), [1])
    yield b("ReverseSequence", b("Transpose", "x", perm=[2, 0, 1]), counts)
    yield b("Multinomial", b("Mul", b("Hardmax", b("Flatten", crops[0])), np.float32(1000)), sample_size=2)


def images(b):
    rows, steps, past = size(b, "x", 0), size(b, "x", 2), size(b, "held", 2)
    image = b("MatMul", b("Unsqueeze", "x", [3]), b("Unsqueeze", b("Concat", "held", "x", axis=2), [2]))
    small = b("Tanh", image)
    for excludes, mapping in ((0, "half_pixel"), (1, "asymmetric"), (0, "align_corners")):
        options = {"mode": "cubic", "exclude_outside": excludes, "coordinate_transformation_mode": mapping}
        yield b("Resize", small, None, None, shape(b, rows, 4, b("Add", past, [2]), 3), **options)
        yield b("Resize", b.floats(1, 2, 5, 5), None, None, shape(b, 1, 2, b("Add", steps, [1]), 7), **options)

    boxes, last = np.float32([[0, 0, 3, 2], [-1, 1.5, 20, 6]]), b("Sub", rows, [1])
    for ratio in (0, 2):
        yield b("RoiAlign", image, boxes, shape(b, last, 0), output_height=2, output_width=3, sampling_ratio=ratio)

    some_boxes = b("Slice", np.tile(boxes, (5, 1)), [0], past)
    yield b("RoiAlign", image, some_boxes, b("Expand", last, past), mode="avg", output_height=2)

    nothing = b("Slice", "x", [0], [0], [1])
    yield b("MaxUnpool", nothing, b("Cast", nothing, to=T.INT64), kernel_shape=[2], strides=[2])

    window = {"kernel_shape": [3, 3], "strides": [2, 2], "outputs": 2}
    yield from b("MaxPool", image, pads=[1] * 4, ceil_mode=1, storage_order=1, **window)
    yield from b("MaxPool", image, auto_pad="SAME_UPPER", **window)
    doubled, window = b("Tile", image, [1, 1, 2, 2]), {"kernel_shape": [2, 2], "strides": [2, 2]}
    pooled, places = b("MaxPool", doubled, outputs=2, **window)
    yield from (b("MaxUnpool", pooled, places, given, **window) for given in (None, b("Shape", doubled)))


def picture(b):
    """[rows, 4, steps, past + steps]"""
    return b("Tanh", b("MatMul", b("Unsqueeze", "x", [3]), b("Unsqueeze", b("Concat", "held", "x", axis=2), [2])))


def filters(b):
    image, rows, past = picture(b), size(b, "x", 0), size(b, "held", 2)
    wide = b("Tile", b("Slice", image, [0], [1], [1]), [1, 1, 2, 2])
    for mode, excludes in (("linear", 0), ("linear", 1), ("cubic", 0), ("cubic", 1)):
        options = {"mode": mode, "exclude_outside": excludes, "antialias": 1}
        yield b("Resize", image, None, None, shape(b, rows, 4, 2, b("Add", past, [2])), **options)
        yield b("Resize", b.floats(1, 2, 7, 9), None, None, shape(b, 1, 2, b("Add", past, [1]), 4), **options)
        yield b("Resize", wide, None, np.float32([1, 1, 0.5, 0.75]), **options)

    for policy, sizes in (("not_larger", [5, 7]), ("not_smaller", shape(b, 2, b("Add", past, [1])))):
        options = {"keep_aspect_ratio_policy": policy, "axes": [2, 3]}
        for mode, antialias in (("nearest", 0), ("linear", 0), ("linear", 1)):
            yield b(
                "Resize", b("Slice", wide, [0], [7], [3]), None, None, sizes, mode=mode, antialias=antialias, **options
            )


def crops(b):
    image, rows, past = picture(b), size(b, "x", 0), size(b, "held", 2)
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    inside, beyond = np.float32([[0, 0, 0.25, 0, 1, 1, 0.75, 1], [0, 0, -0.25, 1.125, 1, 1, 0.875, 0.25]])
    for mode in ("nearest", "linear", "cubic"):
        for roi in (inside, beyond):
            yield b("Resize", image, roi, None, shape(b, rows, 4, b("Add", past, [1]), 5), mode=mode, **options)
    yield b("Resize", image, np.float32([0, 0, 0, 0, 1, 1, 1, 1]), np.float32([1, 1, 2, 1]), mode="linear", **options)
    yield b("CenterCropPad", image, shape(b, b("Add", past, [1]), size(b, "x", 2)), axes=[2, 3])
    yield b("CenterCropPad", b.floats(6, 2), b("Add", past, [1]), axes=[0])


def folds(b):
    rows, steps, past = size(b, "x", 0), size(b, "x", 2), size(b, "held", 2)
    joined = b("Concat", "held", "x", axis=2)
    yield b("Col2Im", "x", shape(b, 2, b("Add", steps, [1])), [2, 2])
    yield b("Col2Im", joined, b("Mul", size(b, joined, 2), [2]), [2], strides=[2])
    columns = b("Reshape", picture(b), shape(b, rows, 4, -1))
    sides = b("Mul", steps, [2]), b("Add", past, steps)
    yield b("Col2Im", columns, shape(b, *sides), [2, 2], strides=[2, 1], dilations=[1, 2], pads=[0, 1, 0, 1])
    yield b("Col2Im", b("Transpose", b("Concat", "x", "x", axis=2), perm=[0, 2, 1]), [5], [2])


def shaped(b):
    """With fewer than 3 steps, the results would need negative padding."""
    for auto_pad, extra in ((None, 0), ("SAME_UPPER", 0), ("SAME_LOWER", 1)):
        options = {"strides": [3], "auto_pad": auto_pad, "output_padding": [extra]}
        yield b("ConvTranspose", "x", b.floats(4, 2, 5), b.floats(2), output_shape=[12], **options)
    yield b("ConvTranspose", picture(b), b.floats(4, 1, 3, 2), strides=[2, 1], output_shape=[7, 5], group=2)


def classes(b):
    steps, scores = size(b, "x", 2), b("Transpose", "x", perm=[0, 2, 1])
    labels = b("ArgMin", b("Cos", scores), axis=1, keepdims=0)
    weights = b("Exp", b("ReduceMean", "x", [0, 1], keepdims=0))
    for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
        yield b(op, scores, labels, reduction="none")
        yield b(op, scores, labels, weights)
    yield b("OneHot", b("Sub", labels, [1]), steps, np.float32([-1, 2]), axis=1)

    for row in (
        b("ReduceSum", "x", [1], keepdims=0),
        b("Cast", b("Unsqueeze", counting(b, 0, steps), [0]), to=T.FLOAT),
    ):
        yield b("Multinomial", b("Mul", b("Hardmax", row), np.float32(1000)), sample_size=3)


def channels(b):
    tokens, image = b("Transpose", "x", perm=[0, 2, 1]), b("Transpose", picture(b), perm=[0, 2, 1, 3])
    window = {"kernel_shape": [2], "strides": [2]}
    pooled, places = b("MaxPool", tokens, outputs=2, **window)
    yield from (pooled, places, b("MaxUnpool", pooled, places, **window), b("LpPool", tokens, **window))
    yield b("AveragePool", tokens, kernel_shape=[3], pads=[1, 1])
    yield b("SpaceToDepth", b("Concat", image, image, axis=3), blocksize=2)
    for ratio in (0, 2):
        yield b("RoiAlign", image, np.float32([[0, 0, 3, 2]]), [0], output_height=2, sampling_ratio=ratio)

    peaks = b("ReduceMax", b("Abs", tokens), [0, 2], keepdims=0)
    blocks = b("ReduceMax", b("Reshape", b("Abs", tokens), [0, 0, 2, 2]), [3], keepdims=0)
    for peak, options in ((peaks, {"axis": 1}), (blocks, {"axis": 2, "block_size": 2})):
        scale = b("Pow", np.float32(2), b("Sub", b("Ceil", peak), np.float32(3)))
        zero = b("Cast", peak, to=T.INT8)
        levels = b("QuantizeLinear", tokens, scale, zero, **options)
        yield from (levels, b("MatMul", b("DequantizeLinear", levels, scale, zero, **options), b.floats(4, 3)))


def grid(b):
    """[rows, 8, steps, past + 1], from a convolution."""
    columns = b("Unsqueeze", b("Pad", "held", [0, 1], np.float32(1), [2]), [2])
    return b("Conv", b("Mul", b("Unsqueeze", "x", [3]), columns), b.floats(8, 4, 1, 1) / 4)


def tokens(b):
    """An image as tokens, as heads and in windows, and back."""
    image = grid(b)
    rows, height, width = (size(b, image, axis) for axis in (0, 2, 3))
    flat = b("MatMul", b("Transpose", b("Reshape", image, [0, 0, -1]), perm=[0, 2, 1]), b.floats(8, 8) / 4)
    yield from (flat, b("Reshape", b("Transpose", flat, perm=[0, 2, 1]), shape(b, rows, 8, height, width)))
    heads = b("Reshape", image, shape(b, rows, 2, 4, b("Mul", height, width)))
    yield from (heads, b("Reshape", b("Neg", heads), shape(b, rows, 8, width, height)))

    more = [b("Mod", b("Sub", [3], b("Mod", side, [3])), [3]) for side in (height, width)]
    padded = b("Pad", b("Transpose", image, perm=[0, 2, 3, 1]), shape(b, 0, 0, *more), None, [1, 2])
    down, across = (b("Div", b("Add", *pair), [3]) for pair in zip((height, width), more, strict=True))
    split = b("Transpose", b("Reshape", padded, shape(b, rows, down, 3, across, 3, 8)), perm=[0, 1, 3, 2, 4, 5])
    windows = b("Softmax", b("Reshape", split, [-1, 9, 8]), axis=1)
    count = b("Mul", down, across)
    yield b("Reshape", windows, shape(b, b("Div", size(b, windows, 0), count), count, 72))
    joined = b("Transpose", b("Reshape", windows, shape(b, -1, down, across, 3, 3, 8)), perm=[0, 1, 3, 2, 4, 5])
    yield b("Reshape", joined, shape(b, -1, size(b, padded, 1), size(b, padded, 2), 8))


def halves(b):
    """Sizes as exporters spell them, for an even number of steps."""
    steps = size(b, "x", 2)
    yield b("Reshape", "x", shape(b, -1, 4, b("Div", steps, [2]), 2))
    strided = b("MaxPool", b("MaxPool", "x", kernel_shape=[1], strides=[2]), kernel_shape=[1], strides=[2])
    yield b("Reshape", strided, shape(b, -1, 4, b("Add", b("Div", b("Sub", steps, [1]), [4]), [1])))
    yield b("Pad", "x", shape(b, 0, b("Mul", size(b, "held", 2), [5])), None, [2])
    yield b("Reshape", "x", shape(b, b("Mul", steps, [2]), -1, size(b, "x", 0)))


def nothing(b):
    """A fixed batch of 0."""
    none, boxes = np.zeros((0, 2, 3, 3), np.float32), np.zeros((0, 4), np.float32)
    grid = b("Expand", np.zeros((0, 1, 1, 2), np.float32), shape(b, 1, size(b, "x", 2), 2, 2))
    yield from (b("GridSample", none, g) for g in (grid, np.zeros((0, 4, 5, 2), np.float32)))
    for ratio in (0, 2):
        yield b("RoiAlign", none, boxes, np.int64([]), output_height=2, output_width=3, sampling_ratio=ratio)


def misfits(b):
    """Each op fails at sizes that the others take: they need a past of 5, an even number of steps above 2, 2 rows."""
    yield b("Col2Im", "held", [2, 6], [2, 2])
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": "linear"}
    yield b("Resize", "x", np.float32([0, 0, 0, 1, 1, 1]), np.float32([1, 1, 1.5]), **crop)
    yield b("Resize", b("Slice", "x", [2], [END], [2]), None, None, [3], axes=[2], mode="linear")
    logits = b("Slice", b("Reshape", b("Cast", counting(b, 0, size(b, "x", 0)), to=T.FLOAT), [1, -1]), [1], [END], [1])
    yield b("Multinomial", b("Mul", logits, np.float32(1000)))


def embeddings(b):
    ids = b("ArgMax", "x", axis=1, keepdims=0)
    ids, segments = (b("Cast", y, to=T.INT32) for y in (ids, b("Mod", ids, [2])))
    tables = [b.whole(np.uint8, 0, 255, *dims) for dims in ([4, 8], [9, 8], [2, 8], [8], [8])]
    inputs = [ids, segments, *tables, None, *[np.float32(0.01)] * 5, *[np.uint8(120)] * 5]
    names = [b.name(), b.name()]
    b.nodes.append(helper.make_node("QEmbedLayerNormalization", map(b.operand, inputs), names, domain="com.microsoft"))
    yield names[0]


def caches(b):
    cache = b("Concat", "held", "x", "x", axis=2)
    starts = b("ArgMax", b("ReduceSum", "x", [1], keepdims=0), axis=1, keepdims=0)
    yield b("TensorScatter", cache, b("Neg", "x"), starts, axis=2)
    yield b("TensorScatter", cache, b("Neg", "x"), b("Mul", starts, [5]), axis=2, mode="circular")
    y, state = b("CausalConvWithState", "x", b.floats(4, 1, 3), b.floats(4), outputs=2)
    yield from (y, state, *b("CausalConvWithState", cache, b.floats(4, 1, 3), None, state, outputs=2))


def by_reference(model, feed):
    """For ops that are too new for ONNX Runtime."""
    return [y.copy() for y in ReferenceEvaluator(model).run(None, feed)]  # a view would be saved without its strides


def write(graph, runs, opset=20, oracle=run):
    b = Builder(opset, np.random.default_rng(0))
    names = list(graph(b))
    inputs = [value(name, T.FLOAT, dims) for name, dims in SHAPES.items()]
    model = model_of(b.nodes, inputs, [helper.make_empty_tensor_value_info(y) for y in names], b.data, b.opset)
    model.opset_import.extend(helper.make_opsetid(name, 1) for name in {node.domain for node in b.nodes} - {""})
    for i, sizes in enumerate(runs):
        lengths = dict(zip(("rows", "steps", "past"), sizes, strict=True))
        feed = {name: b.floats(*[lengths.get(d, d) for d in dims]) for name, dims in SHAPES.items()}
        results = dict(zip(names, oracle(model, feed), strict=True))
        tensors = feed | results | {name: np.array(n) for name, n in lengths.items()}
        save_file(tensors, FOLDER / f"{graph.__name__}_{i}.safetensors")
    for output in model.graph.output:
        output.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(results[output.name].dtype)
    onnx.save(model, FOLDER / f"{graph.__name__}.onnx")


def write_refused():
    b = Builder(20, np.random.default_rng(0))
    outputs = [b("CumSum", "x", size(b, "x", 2)), b("DFT", "x", None, 1)]
    outputs.append(b("Conv", b.floats(1, 9, 9), "x"))
    inputs = [value("x", T.FLOAT, ["rows", "past", "steps"])]
    model = model_of(b.nodes, inputs, [value(y, T.FLOAT, None) for y in outputs], b.data, b.opset)
    onnx.save(model, FOLDER / "refused.onnx")


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    write(moves, ANY_STEPS)
    for graph in (reshapes, layers, selections, durations, branches, tuples, determinants, samples, images, embeddings):
        write(graph, SOME_STEPS)
    for graph in (filters, crops, folds, classes, nothing, tokens):
        write(graph, SOME_STEPS)
    write(channels, SOME_STEPS, 21)
    write(shaped, [(1, 4, 1), (3, 9, 9), (2, 3, 1), (2, 5, 0)])
    write(halves, [(1, 2, 0), (2, 6, 3), (3, 8, 9)])
    write(misfits, [(3, 4, 5)])
    write(caches, SOME_STEPS, 27, by_reference)
    write_refused()
