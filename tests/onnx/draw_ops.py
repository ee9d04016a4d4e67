"""Draws uses of each ONNX op, with random shapes and attributes, in the form that a given opset has."""

import numpy as np
from onnx import TensorProto as T
from onnx import defs, helper, numpy_helper


class Builder:
    """Collects nodes. Arrays become data (inputs or initialisers) and lists become i64 constants."""

    def __init__(self, opset, rng):
        self.opset, self.rng, self.nodes, self.data, self.count = opset, rng, [], {}, 0

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def operand(self, x):
        if x is None or isinstance(x, str):
            return x or ""
        name = self.name()
        self.data[name] = np.asarray(x, np.int64 if isinstance(x, list | int) else None)
        return name

    def __call__(self, op, *inputs, outputs=1, **attributes):
        known = defs.get_schema(op, self.opset)  # raises if the opset lacks the op
        names = [self.name() for _ in range(outputs)]
        attributes = {k: v for k, v in attributes.items() if v is not None and k in known.attributes}
        inputs = [self.operand(x) for x in inputs[: known.max_input]]
        while inputs and not inputs[-1]:
            inputs.pop()
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def ints(self, low, high, count=None):
        return self.rng.integers(low, high + 1, count).tolist()

    def floats(self, *shape):
        """On a grid, so that sums and products are exact and ties occur."""
        return np.asarray(self.rng.integers(-16, 17, shape) / 8, np.float32)

    def positive(self, *shape):
        return np.asarray(np.abs(self.floats(*shape)) + 0.25, np.float32)

    def whole(self, dtype, low, high, *shape):
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)

    def axis(self, rank):
        return self.ints(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank):
        chosen = self.rng.permutation(rank)[: self.ints(1, rank)].tolist()
        return [a - rank * self.ints(0, self.opset >= 11) for a in chosen]

    def body(self, inputs, build):
        """A graph attribute from (type, shape) pairs, and a function from their names to (name, type) pairs."""
        outer, self.nodes = self.nodes, []
        declared = [helper.make_tensor_value_info(self.name(), *kind) for kind in inputs]
        results = [(self("Identity", y), kind) for y, kind in build(*(v.name for v in declared))]
        outputs = [helper.make_tensor_value_info(y, kind, None) for y, kind in results]
        graph, self.nodes = helper.make_graph(self.nodes, self.name(), declared, outputs), outer
        return graph


DRAWS = {}


def draws(ops):
    def register(function):
        DRAWS.update(dict.fromkeys(ops.split(), function))
        return function

    return register


@draws("Abs Asinh Atan Ceil Cos Cosh Erf Exp Floor HardSwish Mish Neg Relu Round Sigmoid Sign Sin Sinh Softplus")
@draws("Softsign Tan Tanh Celu Elu HardSigmoid LeakyRelu Selu Shrink Swish ThresholdedRelu Gelu Identity Dropout Size")
def unary(b, op):
    numbers = {name: b.pick(None, 0.5, 1.25) for name in ("alpha", "beta", "gamma", "bias", "lambd")}
    return b(op, b.floats(2, 3), approximate=b.pick(None, "tanh"), **numbers)


@draws("Acos Asin Atanh Log Sqrt Reciprocal Acosh")
def restricted(b, op):
    return b(op, b.floats(5) / 2.5 if op in ("Acos", "Asin", "Atanh") else b.positive(5) + 1)


@draws("IsInf IsNaN")
def classify(b, op):
    return b(op, np.float32([1, np.inf, -np.inf, np.nan]), detect_negative=b.ints(0, 1), detect_positive=b.ints(0, 1))


@draws("Add Sub Mul Div Less Greater LessOrEqual GreaterOrEqual Equal Mod BitwiseAnd BitwiseOr BitwiseXor")
def binary(b, op):
    if "Bit" in op or op in ("Equal", "Mod") or (b.opset >= 9 and b.ints(0, 1)):
        divisors = b.whole(np.int32, 1, 4, 3) * np.int32([1, -1, 1])
        return b(op, b.whole(np.int32, -9, 9, 2, 1), divisors, fmod=b.ints(0, 1))
    return b(op, b.floats(2, 1), b.positive(3))


@draws("And Or Xor Not Where")
def logic(b, op):
    rest = [b.floats(3), b.floats(2, 1)] if op == "Where" else [b.floats(3) > 0]
    return b(op, b.floats(2, 3) > 0, *rest)


@draws("BitShift")
def shift(b, op):
    return b(op, b.whole(np.uint8, 0, 255, 4), b.whole(np.uint8, 0, 7, 4), direction=b.pick("LEFT", "RIGHT"))


@draws("Max Min Sum Mean PRelu")
def variadic(b, op):
    return b(op, b.floats(2, 3), *(b.floats(*[2, 3][b.opset > 7 :]) for _ in range(b.ints(op == "PRelu", 2))))


@draws("Pow")
def power(b, op):
    if b.opset >= 12 and b.ints(0, 1):
        return b(op, b.pick(b.whole(np.int64, -3, 3, 4), b.floats(4)), b.whole(np.int32, 0, 4, 4))
    return b(op, b.positive(4), b.pick(np.float32(2), np.float32(3), np.float32(-0.5), b.floats(2, 1)))


@draws("Clip")
def clip(b, op):
    low, high = b.pick(None, -0.5), b.pick(None, 0.75)
    return b(op, b.floats(6), low and np.float32(low), high and np.float32(high), min=low, max=high)


@draws("Cast CastLike")
def cast(b, op):
    kind = b.pick(T.INT8, T.INT64, T.BOOL, T.FLOAT16, T.DOUBLE)
    return b(op, b.floats(5) * 2, np.zeros(1, helper.tensor_dtype_to_np_dtype(kind)), to=kind)


@draws("Softmax LogSoftmax Hardmax Flatten LpNormalization ArgMax ArgMin")
def along_axis(b, op):
    more = dict(p=b.ints(1, 2), keepdims=b.ints(0, 1), select_last_index=b.ints(0, 1))
    return b(op, b.floats(2, 3, 2), axis=b.pick(None, b.axis(3)), **more)


@draws("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum")
@draws("ReduceSumSquare")
def reduce(b, op):
    axes = b.pick(None, b.axes(3), b.axes(3))
    x = b.positive(2, 3, 2) if op == "ReduceLogSum" else b.floats(2, 3, 2)
    return b(op, x, axes, axes=axes, keepdims=b.ints(0, 1), noop_with_empty_axes=b.ints(0, 1))


@draws("CumSum")
def cumulate(b, op):
    return b(op, b.floats(3, 4), b.axis(2), exclusive=b.ints(0, 1), reverse=b.ints(0, 1))


@draws("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(b, op):
    rest, labels = b.pick([], [2]), np.int64([0, 1, 2])
    labels = np.repeat(labels[:, None], 2, 1) if rest else labels
    options = dict(ignore_index=b.pick(None, 1), reduction=b.pick("none", "sum", "mean"))
    return b(op, b.floats(3, 4, *rest), labels, b.pick(None, b.positive(4)), **options)


@draws("Shape Transpose Tile Expand Reshape Trilu EyeLike ConstantOfShape Range")
def shaped(b, op):
    x = b.floats(2, 3) if op == "EyeLike" else b.floats(2, 1, 3)
    if op == "Range":
        return b(op, *b.pick([7, b.ints(-3, 3), -2], [np.float32(v) for v in (0.5, 3, 0.75)]))
    if op == "ConstantOfShape":
        return b(op, b("Shape", x), value=numpy_helper.from_array(np.int32([7])))
    second = dict(Tile=b.ints(1, 2, 3), Expand=[2, 1, 2, 1], Reshape=b.pick([0, -1], [-1, 2]), Trilu=b.ints(-1, 2))
    options = dict(perm=b.pick(None, [1, 2, 0]), start=b.ints(-5, 1), end=b.ints(2, 5), k=b.ints(-1, 1))
    return b(op, x, second.get(op), upper=b.ints(0, 1), **options)


@draws("Squeeze Unsqueeze")
def squeeze(b, op):
    axes = b.pick(None, [2], [0, 2]) if op == "Squeeze" else b.pick([0], [3, 1], [b.axis(4)])
    return b(op, b.floats(1, 2, 1), axes, axes=axes)


@draws("Concat Split")
def join(b, op):
    if op == "Concat":
        return b(op, b.floats(2, 2), b.floats(2, 2), axis=b.axis(2))
    sizes = b.pick(None, [1, 0, 5])
    x = b.floats(2, 7 if b.opset >= 18 and not sizes else 6)
    return b(op, x, sizes, outputs=3, axis=1, split=sizes, num_outputs=None if sizes else 3)


@draws("Slice")
def slices(b, op):
    axes = b.axes(2)
    starts, ends = ([b.pick(b.ints(-7, 7), b.ints(-3, 3), 2**40, -(2**63)) for _ in axes] for _ in range(2))
    steps = [b.pick(1, 2, -1, -3) for _ in axes]
    return b(op, b.floats(4, 5), starts, ends, axes, steps, starts=starts, ends=ends, axes=axes)


@draws("Pad")
def pad(b, op):
    mode = b.pick("constant", "edge", "reflect", "wrap" if b.opset >= 19 else "edge")
    axes = b.axes(2) if b.opset >= 18 else None
    pads = b.ints(-1 if mode == "constant" else 0, 2, 2 * len(axes or "xy"))
    return b(op, b.floats(3, 4), pads, np.float32(1.5), axes, mode=mode, pads=pads, value=1.5)


@draws("CenterCropPad")
def crop(b, op):
    return b(op, b.floats(4, 5), b.ints(1, 7, 2), axes=b.pick(None, [1, 0]))


@draws("DepthToSpace SpaceToDepth")
def blocks(b, op):
    return b(op, b.floats(1, 8, 1, 2) if op[0] == "D" else b.floats(1, 2, 2, 4), blocksize=2, mode=b.pick("DCR", "CRD"))


@draws("Gather GatherElements TopK ReverseSequence")
def gather(b, op):
    low, k = -3 * (b.opset >= 11), b.ints(1, 3)
    second = dict(Gather=b.whole(np.int32, low, 2, *b.pick([], [2], [2, 2])), TopK=[k], ReverseSequence=[1, 3, 2])
    indices = second.get(op, b.whole(np.int64, low, 2, 2, 2))
    return b(op, b.floats(3, 3), indices, outputs=1 + (op == "TopK"), axis=b.axis(2), k=k, largest=b.ints(0, 1))


@draws("GatherND")
def gather_nd(b, op):
    return b(op, b.floats(2, 3, 2), b.whole(np.int64, -2, 1, 2, 2, b.ints(1, 2)), batch_dims=b.ints(0, 1))


@draws("ScatterElements ScatterND")
def scatter(b, op):
    reduction = b.pick(*["none", "add", "mul", "max", "min"][: 1 if b.opset < 16 else 3 if b.opset < 18 else 5])
    rows = np.int64([2, -3, 1]) if reduction == "none" else b.whole(np.int64, -2, 1, 3)
    indices = rows[:, None] if op == "ScatterND" else np.stack([rows, rows[::-1]], 1)
    return b(op, b.floats(3, 3), indices, b.floats(3, 3 if op == "ScatterND" else 2), reduction=reduction)


@draws("TensorScatter")
def update_cache(b, op):
    mode = b.pick("linear", "circular")
    return b(op, b.floats(2, 4, 2), b.floats(2, 2, 2), b.ints(0, 2 if mode == "linear" else 7, 2), mode=mode)


@draws("OneHot")
def one_hot(b, op):
    return b(op, b.whole(np.int64, -4 * (b.opset >= 11), 4, 2, 2), 3, np.float32([-1, 2]), axis=b.axis(3))


@draws("MatMul Einsum")
def product(b, op):
    if op == "MatMul":
        return b(op, b.floats(*b.pick([3], [2, 3], [2, 1, 2, 3])), b.floats(*b.pick([3], [3, 2], [2, 3, 1])))
    return b(op, b.floats(2, 2, 3), b.floats(3, 2), equation=b.pick("bij,jk", "...j, jk -> k...", "iij,ji->"))


@draws("Gemm")
def gemm(b, op):
    flips = dict(transA=b.ints(0, 1), transB=b.ints(0, 1))
    bias = b.floats(*b.pick([], [3], [3, 1]))
    return b(op, b.floats(3, 3), b.floats(3, 3), bias, alpha=b.pick(None, 0.5), beta=b.pick(None, 2.0), **flips)


def sliding(b, dilates=True):
    rank = b.pick(1, 1, 2, 2, 3)
    auto_pad = b.pick(None, None, None, "SAME_UPPER", "SAME_LOWER", "VALID")
    options = dict(kernel_shape=b.ints(2, 3 - (rank > 2), rank), strides=b.ints(1, 2, rank), auto_pad=auto_pad)
    if not auto_pad:
        options.update(pads=b.ints(0, 1, 2 * rank), dilations=b.ints(1, 1 + (dilates and rank < 3), rank))
    return b.ints(5, 6, rank) if rank < 3 else b.ints(2, 3, rank), options


@draws("Conv ConvTranspose")
def conv(b, op):
    (sizes, options), groups = sliding(b), b.ints(1, 2)
    if op == "ConvTranspose":
        sizes = [min(size, 3) for size in sizes]
        if not options["auto_pad"]:
            options["output_padding"] = [b.ints(0, s - 1) for s in options["strides"]]
    weight = b.floats(2, 2 // groups, *options["kernel_shape"])
    return b(op, b.floats(1, 2, *sizes), weight, b.pick(None, b.floats(2)), group=groups, **options)


@draws("MaxPool AveragePool LpPool")
def pool(b, op):
    sizes, options = sliding(b)
    options.update(count_include_pad=b.ints(0, 1), p=b.ints(1, 3), storage_order=b.ints(0, 1))
    options["ceil_mode"] = 0 if options["auto_pad"] or b.opset < 22 else b.ints(0, 1)
    return b(op, b.floats(1, 2, *sizes), outputs=b.ints(1, 1 + (op == "MaxPool" and b.opset > 7)), **options)


@draws("GlobalAveragePool GlobalMaxPool GlobalLpPool LRN MeanVarianceNormalization")
def spatial(b, op):
    return b(op, b.floats(2, 3, 2, 2), p=b.ints(1, 3), size=3, alpha=0.5, beta=b.pick(None, 0.5))


@draws("BatchNormalization InstanceNormalization GroupNormalization")
def channel_norm(b, op):
    training = op[0] == "B" and b.opset >= 14 and b.ints(0, 1)
    n = 2 if op[0] == "G" and b.opset < 21 else 4
    vectors = [b.floats(n), b.floats(n), b.floats(n), b.positive(n)]
    options = dict(epsilon=b.pick(None, 0.5), num_groups=2, training_mode=int(training))
    return b(op, b.floats(2, 4, 3), *vectors, outputs=3 if training else 1, **options)


@draws("LayerNormalization RMSNormalization")
def layer_norm(b, op):
    axis = b.ints(-2, -1)
    weights = b.floats(*[2, 4][axis:]), b.pick(None, b.floats(*[2, 4][axis:]))
    return b(op, b.floats(2, 2, 4), *weights, outputs=3 if op[0] == "L" else 1, axis=axis, epsilon=0.01)


@draws("Attention")
def attention(b, op):
    groups, past = b.ints(1, 2), b.pick(0, 2)
    mask = b.pick(None, b.floats(3, 3 + past), (b.floats(1, 2, 3, 3 + past) > 0) | (np.arange(3 + past) == 0))
    caches = [b.floats(1, groups, past, 2) for _ in range(2 * bool(past))]
    qkv, heads = [b.floats(1, n, 3, 2) for n in (2, groups, groups)], {}
    if b.ints(0, 1):
        qkv, heads = [x.reshape(1, 3, -1) for x in qkv], dict(q_num_heads=2, kv_num_heads=groups)
    options = dict(is_causal=b.ints(0, 1), scale=b.pick(None, 0.5), softcap=b.pick(None, 2.0) if mask is None else None)
    return b(op, *qkv, mask, *caches, outputs=3 if past else 1, **heads, **options)


@draws("RotaryEmbedding")
def rotary(b, op):
    width, positions = b.pick(2, 4), b.pick(None, b.whole(np.int64, 0, 3, 1, 3))
    tables = [b.floats(*([1, 3] if positions is None else [4]), width // 2) for _ in range(2)]
    x = b.floats(*b.pick([1, 2, 3, 4], [1, 3, 8]))
    return b(op, x, *tables, positions, num_heads=2, rotary_embedding_dim=width, interleaved=b.ints(0, 1))


@draws("RNN GRU LSTM")
def recurrent(b, op):
    direction = b.pick("forward", "reverse", "bidirectional")
    n, gates = 1 + (direction[0] == "b"), dict(RNN=1, GRU=3, LSTM=4)[op]
    optional = [b.floats(n, 4 * gates), np.int32([3, 2]), b.floats(n, 2, 2), b.floats(n, 2, 2), b.floats(n, 6)]
    options = dict(clip=b.pick(None, 1.5), linear_before_reset=b.ints(0, 1), input_forget=b.ints(0, 1))
    if b.ints(0, 1):
        names = dict(RNN=["Relu"], GRU=["HardSigmoid", "Softsign"], LSTM=["HardSigmoid", "Tanh", "Softsign"])[op]
        options.update(activations=names * n, activation_alpha=[0.25] * n, activation_beta=[0.375] * n)
    given = (
        b.floats(3, 2, 2),
        b.floats(n, 2 * gates, 2),
        b.floats(n, 2 * gates, 2),
        *(b.pick(None, x) for x in optional),
    )
    return b(op, *given, outputs=2 + (op == "LSTM"), hidden_size=2, direction=direction, **options)


@draws("Resize")
def resize(b, op):
    x, scales = b.floats(1, 1, 4, 4), np.float32([1, 1, b.pick(0.5, 0.75, 2), b.pick(1, 1.5, 0.5)])
    if b.opset < 11:
        op, scales = (op, scales) if b.opset == 10 else ("Upsample", np.float32([1, 1, 2, 1.5]))
        return b(op, x, scales, mode=b.pick("nearest", "linear"), scales=scales.tolist())
    mode = b.pick("nearest", "linear", "cubic")
    mappings = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"]
    options = dict(coordinate_transformation_mode=b.pick(*mappings[: 4 + (b.opset >= 19)]), mode=mode)
    options.update(nearest_mode=b.pick(None, "round_prefer_ceil", "floor", "ceil"), cubic_coeff_a=b.pick(None, -0.5))
    options["exclude_outside"] = b.ints(0, mode == "cubic")
    empty = np.float32([]) if b.opset < 13 else None
    return b(op, x, empty, *b.pick([scales], [empty, [1, 1, b.pick(1, 2, 8), b.pick(2, 4, 16)]]), **options)


@draws("GridSample")
def grid_sample(b, op):
    mode = b.pick("nearest", *(("linear", "cubic") if b.opset >= 20 else ("bilinear", "bicubic")))
    options = dict(align_corners=b.ints(0, 1), padding_mode=b.pick("zeros", "border", "reflection"))
    return b(op, b.floats(2, 2, 3, 4), b.floats(2, 2, 2, 2) * np.float32(0.83) + np.float32(0.01), mode=mode, **options)


@draws("AffineGrid Det")
def matrices(b, op):
    if op == "Det":
        return b(op, b.floats(2, 2, 2) + 5 * np.eye(2, dtype=np.float32))
    sizes = b.ints(2, 3, b.ints(2, 3))
    return b(op, b.floats(1, len(sizes), len(sizes) + 1), [1, 2, *sizes], align_corners=b.ints(0, 1))


@draws("QuantizeLinear DequantizeLinear DynamicQuantizeLinear")
def quantize(b, op):
    shape = b.pick(*[[], [4], [2, 2]][: 1 + (b.opset >= 13) + (b.opset >= 21)])
    dtype = b.pick(np.uint8, np.int8)
    x = b.whole(dtype, 0, 127, 2, 4) if op[:2] == "De" else b.floats(2, 4) * 40
    scale = np.asarray(2.0 ** b.whole(int, -2, 1, *shape), np.float32)
    block = 2 if len(shape) == 2 else None
    return b(op, x, scale, b.whole(dtype, 0, 9, *shape), outputs=3 if op[:2] == "Dy" else 1, block_size=block)


@draws("MatMulInteger QLinearMatMul ConvInteger QLinearConv")
def integer_product(b, op):
    shapes = [(1, 2, 4), (2, 2, 2)] if "Conv" in op else [(2, 3), (3, 2)]
    x, weight = (b.whole(np.uint8, 0, 40, *shape) for shape in shapes)
    zeros = [b.whole(np.uint8, 5, 30) for _ in range(3)]
    if op[0] != "Q":
        return b(op, x, weight, *zeros[:2], pads=[1, 0])
    scales = np.float32(0.5), np.float32(0.25), np.float32(1.37)
    rest = scales[2], zeros[2], b.whole(np.int32, -50, 50, 2)
    return b(op, x, scales[0], zeros[0], weight, scales[1], zeros[1], *rest, pads=[1, 0])


@draws("HannWindow HammingWindow BlackmanWindow")
def window(b, op):
    return b(op, b.ints(3, 6), periodic=b.ints(0, 1))


@draws("If")
def branch(b, op):
    x = b.operand(b.floats(3))
    yes, no = (b.body([], lambda f=f: [(b(f, x), T.FLOAT)]) for f in ("Neg", "Exp"))
    return b(op, b("Less", b("ReduceSum", x), np.float32(0)), then_branch=yes, else_branch=no)


@draws("NonZero Compress")
def select(b, op):
    x = b.floats(2, 3, 4)
    if op == "NonZero":
        return b(op, b.pick(x > 0, np.trunc(x), x[0, 0] > 9))
    return b(op, x, b.floats(b.ints(1, 5)) > 0, axis=b.pick(None, b.axis(3)))


@draws("Unique")
def unique(b, op):
    x = b.whole(b.pick(np.float32, np.int64), 0, b.ints(1, 4), b.ints(1, 6), 2)
    return b(op, x, outputs=4, axis=b.pick(None, b.axis(2)), sorted=b.ints(0, 1))


@draws("NonMaxSuppression")
def suppress(b, op):
    images, count, centred = b.ints(1, 2), b.ints(1, 12), b.ints(0, 1)
    boxes = (b.positive if centred else b.floats)(images, count, 4)
    overlap, least = np.float32([b.pick(0, 0.25, 0.5)]), b.pick(None, np.float32([0]))
    return b(op, boxes, b.floats(images, 3, count), [b.pick(0, 2, 99)], overlap, least, center_point_box=centred)


@draws("Loop")
def loop(b, op):
    kind, step = b.pick("counted", "conditional", "bounded", "growing"), b.operand(b.positive(2))

    def body(iteration, goes_on, x):
        y = b("Concat", x, step, axis=0) if kind == "growing" else b("Add", x, step)
        if kind in ("conditional", "bounded"):
            return [(b("Less", b("ReduceSum", y, keepdims=0), np.float32(9)), T.BOOL), (y, T.FLOAT)]
        return [(goes_on, T.BOOL), (y, T.FLOAT), (b("Mul", step, b("Cast", iteration, to=T.FLOAT)), T.FLOAT)]

    graph = b.body([(T.INT64, []), (T.BOOL, []), (T.FLOAT, ["n"])], body)
    trips = None if kind == "conditional" else 3
    return b(op, trips, np.bool_(True), b.floats(2), outputs=len(graph.output) - 1, body=graph)


@draws("Scan")
def scan(b, op):
    graph = b.body([(T.FLOAT, [3])] * 2, lambda s, x: [(b("Add", s, x), T.FLOAT), (b("Mul", s, x), T.FLOAT)])
    if b.opset < 9:
        return b(op, None, b.floats(2, 3), b.floats(2, 2, 3), outputs=2, body=graph, num_scan_inputs=1, directions=[1])
    options = {
        f"scan_{side}_{what}": b.ints(0, 1, 1) for side in ("input", "output") for what in ("axes", "directions")
    }
    return b(op, b.floats(3), b.floats(3, 3), outputs=2, body=graph, num_scan_inputs=1, **options)
