"""Writes test cases for the quantised ops, with random shapes and attributes. Expected results come from ONNX Runtime.

write_quantized.py                      the committed files under quantized/, with several forms in each
write_quantized.py FOLDER SEED COUNT    COUNT cases for each kind, one op each, for `kiln check`
"""

import shutil
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto as T
from onnx import helper
from onnx.helper import make_tensor_value_info as value
from write_models import model_of, run, write_case

INPUT_SIZE, OFFSET = 512, 0.05
NARROW = {ml_dtypes.int4: (-8, 8), ml_dtypes.uint4: (0, 16)}
KINDS = {}


def kind(function):
    KINDS[function.__name__] = function
    return function


class Builder:
    """Every activation is cut from the one input, so that nothing is folded."""

    def __init__(self, seed):
        self.rng, self.nodes, self.stored = np.random.default_rng(seed), [], {}

    def name(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        self.stored[name := f"t{len(self.stored)}"] = operand
        return name

    def __call__(self, op, *operands, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        domain = "com.microsoft" if op.startswith(".") else ""
        self.nodes.append(
            helper.make_node(op.lstrip("."), map(self.name, operands), names, domain=domain, **attributes)
        )
        return names if outputs > 1 else names[0]

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def maybe(self, operand):
        return self.pick(operand, operand, None)

    def floats(self, *shape):
        return self("Reshape", self("Slice", "x", np.int64([0]), np.int64([np.prod(shape)])), np.int64(shape))

    def normal(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def scale(self, *shape, size=0.02):
        return np.asarray(size * self.rng.uniform(0.5, 1.5, shape), np.float32)

    def levels(self, dtype, *shape):
        """Of 7 bits, on which ONNX Runtime's products do not saturate with AVX2."""
        low, high = NARROW.get(dtype) or ((-60, 60) if dtype == np.int8 else (0, 120))
        return np.asarray(self.rng.integers(low, high, shape)).astype(dtype)

    def bytes(self, *shape):
        return self.rng.integers(0, 256, shape, np.uint8)

    def quantized(self, dtype, *shape):
        scale, zero = self.scale(), self.levels(dtype)
        return [self("QuantizeLinear", self.floats(*shape), scale, zero), scale, zero]

    def result(self, dtype, size=0.02):
        return [self.scale(size=size), self.levels(dtype)]

    def byte_type(self):
        return self.pick(np.uint8, np.int8)


@kind
def narrow_weights(b):
    dtype, shape, axis = b.pick(*NARROW), (b.pick(5, 32, 40), b.pick(7, 16, 48)), b.pick(0, 1)
    form = b.pick("whole", "axis", "blocks", "blocks")
    blocks = [-(-size // 16) if d == axis else size for d, size in enumerate(shape)]
    each = {"whole": [], "axis": [shape[axis]], "blocks": blocks}[form]
    levels = b.levels(dtype, *shape)
    if b.pick(True, False):
        levels = b("Transpose", levels.T.copy())
    options = {"axis": axis, "block_size": 16 * (form == "blocks")}
    weight = b("DequantizeLinear", levels, b.scale(*each), b.maybe(b.levels(dtype, *each)), **options)
    return b("MatMul", b.floats(3, shape[0]), weight)


@kind
def narrow_activations(b):
    op, dtype, each = b.pick("", "."), b.pick(*NARROW), b.pick([], [5])
    scale, zero = b.scale(*each, size=0.2), b.levels(dtype, *each)
    levels = b(f"{op}QuantizeLinear", b.floats(3, 5), scale, zero, axis=1)
    return b(f"{op}DequantizeLinear", levels, scale, zero, axis=1)


@kind
def matmul_n_bits(b):
    bits, block, depth, columns = b.pick(4, 4, 4, 8, 2), b.pick(16, 32, 64), b.pick(64, 96, 40), b.pick(5, 16)
    blocks = -(-depth // block)
    form = b.pick("plain", "packed", "floats", "groups") if bits == 4 else b.pick("plain", "packed")
    zeros = b.bytes(columns, -(-blocks * bits // 8)) if form != "plain" else None
    if form in ("floats", "groups"):  # with groups and packed zero points, ONNX Runtime contradicts itself
        zeros = b.maybe(8 + b.normal(columns, blocks))
    groups = b.rng.permutation(np.arange(depth, dtype=np.int32) // block) if form == "groups" else None
    level = b.pick(0, 4) if bits > 2 and form in ("plain", "packed") else 0
    weight, scales = b.bytes(columns, blocks, block * bits // 8), b.scale(columns, blocks, size=0.3 / 2**bits)
    operands = [b.floats(*b.pick([1], [2, 2]), depth), weight, scales, zeros, groups, b.maybe(b.normal(columns))]
    return b(".MatMulNBits", *operands, K=depth, N=columns, bits=bits, block_size=block, accuracy_level=level)


@kind
def matmul_n_bits_of_halves(b):
    scales = np.float16(2.0 ** b.rng.integers(-6, -4, (6, 2)))
    x = b("Cast", b("Round", b.floats(2, 64)), to=T.FLOAT16)  # all is exact
    return b(".MatMulNBits", x, b.bytes(6, 2, 16), scales, K=64, N=6, bits=4, block_size=32)


@kind
def matmul_by_table(b):
    depth, columns = b.pick(32, 25), b.pick(3, 8)
    operands = [b.floats(2, depth), b.bytes((depth * columns + 1) // 2), b.scale(-(-depth * columns // 16), size=1)]
    return b(".MatMulBnb4", *operands, K=depth, N=columns, block_size=16, quant_type=b.pick(0, 1))


def indices(b, size):
    steps = b("Div", b.floats(*b.pick([4], [2, 3])), np.float32(2 / size))
    return b("Cast", steps, to=b.pick(T.INT32, T.INT64))


@kind
def gather_narrow_blocks(b):
    dtype, shape = b.pick(*NARROW), b.pick((20, 32), (18, 3, 21))
    axis, block_axis = b.pick(0, 0, len(shape) - 1), b.pick(0, len(shape) - 1, len(shape) - 1)
    each = [-(-size // 16) if d == block_axis else size for d, size in enumerate(shape)]
    operands = [b.levels(dtype, *shape), indices(b, shape[axis]), b.scale(*each), b.maybe(b.levels(dtype, *each))]
    return b(".GatherBlockQuantized", *operands, gather_axis=axis, quantize_axis=block_axis, block_size=16)


@kind
def gather_byte_blocks(b):
    bits, blocks = b.pick(2, 4, 8), b.pick(3, 4)
    zeros = b.maybe(b.bytes(9, -(-blocks * bits // 8)))
    operands = [b.bytes(9, blocks * 2 * bits), indices(b, 9), b.scale(9, blocks), zeros]
    return b(".GatherBlockQuantized", *operands, bits=bits, block_size=16)


@kind
def elementwise(b):
    dtype, op = b.byte_type(), b.pick(".QLinearAdd", ".QLinearMul", ".QLinearSigmoid", ".QLinearLeakyRelu")
    second = b.quantized(dtype, *b.pick([3, 7], [7], [3, 1])) if op in (".QLinearAdd", ".QLinearMul") else []
    options = {"alpha": 0.2} if op == ".QLinearLeakyRelu" else {}
    return b(op, *b.quantized(dtype, 3, 7), *second, *b.result(dtype), **options)


@kind
def softmax(b):
    dtype = b.byte_type()
    result = [np.float32(1 / 256), dtype(np.iinfo(dtype).min)]
    return b(".QLinearSoftmax", *b.quantized(dtype, 2, 3, 4), *result, axis=b.pick(1, -1), opset=b.pick(11, 13))


@kind
def joins(b):
    dtype = b.byte_type()
    first, second = b.quantized(dtype, 2, 3), b.quantized(dtype, 2, 3)
    result = b.pick(first[1:], b.result(dtype))
    if b.pick(True, False):
        return b(".QLinearConcat", *result, *first, *second, axis=b.pick(0, -1))
    return b(".QLinearWhere", b("Less", b.floats(3), np.float32(0)), *first, *second, *result)


@kind
def pools(b):
    dtype, options = b.byte_type(), {"channels_last": b.pick(0, 1)}
    operands = [*b.quantized(dtype, 2, 5, 6, 4), *b.result(dtype, 0.005)]
    if b.pick(True, False, False):
        return b(".QLinearGlobalAveragePool", *operands, **options)
    options |= {"pads": [b.pick(0, 1)] * 4, "strides": [b.pick(1, 2)] * 2, "count_include_pad": b.pick(0, 1)}
    return b(".QLinearAveragePool", *operands, kernel_shape=[3, 2], **options)


@kind
def convolution(b):
    dtype, group, last = b.byte_type(), b.pick(1, 2), b.pick(0, 1)
    weight = [b.levels(np.int8, 6, 4 // group, 3, 3), b.scale(*b.pick([], [6]), size=0.002), np.int8(0)]
    operands = [*b.quantized(dtype, 1, *((5, 6, 4) if last else (4, 5, 6))), *weight, *b.result(dtype)]
    bias = b.maybe(b.rng.integers(-9000, 9000, 6, np.int32))
    return b(".QLinearConv", *operands, bias, group=group, channels_last=last, pads=[1, 0, 1, 1])


def matrix(b, shape, columns):
    dtype, each = b.byte_type(), b.pick([], [columns])
    return [b.levels(dtype, *shape), b.scale(*each, size=0.003), b.levels(dtype, *each)]


@kind
def gemm(b):
    turn_a, turn_b = b.pick(0, 1), b.pick(0, 1)
    operands = [*b.quantized(np.uint8, *((9, 3) if turn_a else (3, 9))), *matrix(b, (5, 9) if turn_b else (9, 5), 5)]
    operands += [b.maybe(b.rng.integers(-9000, 9000, b.pick([5], [3, 5]), np.int32)), *b.pick([], b.result(np.uint8))]
    return b(".QGemm", *operands, transA=turn_a, transB=turn_b, alpha=b.pick(1.0, 0.7))


@kind
def scaled_products(b):
    (weight, scale, zero), bias = matrix(b, (9, 5), 5), b.maybe(b.normal(5))
    if b.pick(True, False):
        return b(".DynamicQuantizeMatMul", b.floats(2, 3, 9), weight, scale, b.maybe(zero), bias)
    x, x_scale, x_zero = b.quantized(np.uint8, 2, 3, 9)
    return b(".MatMulIntegerToFloat", x, weight, x_scale, scale, b.maybe(x_zero), b.maybe(zero), bias)


@kind
def lstm(b):
    direction, hidden = b.pick("forward", "reverse", "bidirectional"), 4
    count = 1 + (direction == "bidirectional")
    each = b.pick([count], [count, 4 * hidden])
    weights = [b.levels(np.int8, count, depth, 4 * hidden) for depth in (5, hidden)]
    scales = [part for _ in weights for part in (b.scale(*each, size=0.01), np.zeros(each, np.int8))]
    states = [b.maybe(b.normal(count, 2, hidden)) for _ in range(2)]
    rest = [b.maybe(b.normal(count, 8 * hidden)), None, *states, b.maybe(b.normal(count, 3 * hidden))]
    operands = [b.floats(3, 2, 5), *weights, *rest, *scales]
    return b(".DynamicQuantizeLSTM", *operands, outputs=3, hidden_size=hidden, direction=direction)


@kind
def attention(b):
    (x, x_scale, x_zero), (weight, scale, zero) = b.quantized(np.uint8, 2, 3, 8), matrix(b, (8, 24), 24)
    mask = b.pick(None, np.int32([3, 2]), np.int32([[1, 1, 1], [1, 1, 0]]))
    operands = [x, weight, b.normal(24), x_scale, scale, mask, x_zero, zero]
    return b(".QAttention", *operands, num_heads=2, unidirectional=b.pick(0, 1))


@kind
def embeddings(b):
    ids = b("Cast", b("Abs", b.floats(2, 3)), to=T.INT32)
    segments = b.maybe(np.int32([[0, 0, 1], [0, 1, 1]]))
    shapes = [(9, 6), (4, 6), None if segments is None else (2, 6), (6,), (6,)]
    tables, scales, zeros = (
        [shape and make(shape) for shape in shapes]
        for make in (lambda s: b.levels(np.uint8, *s), lambda _: b.scale(), lambda _: b.levels(np.uint8))
    )
    mask = b.maybe(np.int32([[1, 1, 1], [1, 1, 0]]))
    return b(".QEmbedLayerNormalization", ids, segments, *tables, mask, *scales, *zeros, outputs=2)


def with_runtime_ops(model):
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def write(folder, draws, seed):
    """The output has the results' shapes and elements. Its offset gives the comparison an absolute tolerance."""
    b, results = Builder(seed), []
    for draw in draws:
        drawn = draw(b)
        results += [drawn] if isinstance(drawn, str) else drawn
    parts = [b("Reshape", b("Cast", z, to=T.FLOAT), np.int64([-1])) for y in results for z in (b("Shape", y), y)]
    joined = b("Concat", *parts, axis=0)
    y = b("Add", b("Concat", b("Relu", joined), b("Relu", b("Neg", joined)), axis=0), np.float32(OFFSET))

    feeds = {"x": b.normal(INPUT_SIZE)}
    model = model_of(b.nodes, [value("x", T.FLOAT, [INPUT_SIZE])], [value(y, T.FLOAT, None)], b.stored, 21)
    write_case(folder, with_runtime_ops(model), feeds, run(model, feeds))


def write_slopes(folder):
    """Four forms of x @ w, from x [4]. The levels less the zero point, times the scale, are w's rows: (1, -2), (3, 4),
    (-1, 0) and (2, 5), so the slopes of each form's sum are -1, 7, -1 and 7."""
    w, half, b = np.int8([[2, -4], [6, 8], [-2, 0], [4, 10]]), np.float32(0.5), Builder(0)
    x, step, zero = b("Unsqueeze", "x", np.int64([0])), np.float32(0.25), np.uint8(128)
    levels, scale, own_zero = b("DynamicQuantizeLinear", x, outputs=3)
    sums = b("Cast", b("MatMulInteger", levels, w, own_zero), to=T.FLOAT)
    static = b("QLinearMatMul", b("QuantizeLinear", x, step, zero), step, zero, w, half, np.int8(0), step, zero)
    fields = np.pad(w.T // 2 + 8, ((0, 0), (0, 12))).astype(np.uint8)
    packed = (fields[:, ::2] | fields[:, 1::2] << 4)[:, None]
    results = {
        "dynamic": b("Mul", sums, b("Mul", scale, half)),
        "static": b("DequantizeLinear", static, step, zero),
        "fused": b(".DynamicQuantizeMatMul", x, w, half),
        "blocks": b(".MatMulNBits", x, packed, np.float32([1, 1]), K=4, N=2, block_size=16, accuracy_level=4),
    }
    outputs = [value(b("Identity", y), T.FLOAT, [1, 2]) for y in results.values()]
    model = model_of(b.nodes, [value("x", T.FLOAT, [4])], outputs, b.stored, 21)
    onnx.save(with_runtime_ops(model), folder / "slopes.onnx")


def write_frozen(folder):
    """A table and a product in 4 bits, each with too many scales for a constant, and a bias that can be trained."""
    b = Builder(0)
    b.stored["bias"] = b.normal(1040)
    rows = b(".GatherBlockQuantized", b.levels(ml_dtypes.int4, 1040, 16), "x", b.scale(1040, 1), block_size=16)
    product = b(".MatMulNBits", rows, b.bytes(1040, 1, 8), b.scale(1040, 1), K=16, N=1040, block_size=16)
    output = value(b("Add", product, "bias"), T.FLOAT, [2, 1040])
    model = model_of(b.nodes, [value("x", T.INT64, [2])], [output], b.stored, 21)
    onnx.save(with_runtime_ops(model), folder / "frozen.onnx")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        for name, draw in KINDS.items():
            for i in range(int(sys.argv[3])):
                write(Path(sys.argv[1]) / f"quantized_{name}_{i}", [draw], [int(sys.argv[2]), i])
    else:
        shutil.rmtree(folder := Path(__file__).parent / "quantized", ignore_errors=True)
        draws = list(KINDS.values())
        write(folder / "narrow", draws[: draws.index(elementwise)] * 3 + [matmul_n_bits] * 5, 0)
        write(folder / "bytes", draws[draws.index(elementwise) :] * 3 + [elementwise] * 5, 0)
        write_slopes(folder)
        write_frozen(folder)
