"""Single ops: a row or more for each family of docs/onnx.md.

An op is ONNX nodes in ONNX's text syntax, the same in PyTorch, and operands for a small size, a large one and perhaps a
third that is held out of the tuning. Operands go to the names that the nodes read, in order of first use. A bare
shape is an input of normal f32 values.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from case import TOLERANCE
from operands import (
    Operand,
    cast,
    distinct,
    indices,
    integers,
    mask,
    near_identity,
    setting,
    uniform,
    unique_indices,
    weight,
)

Operands = list[Operand | tuple[int, ...]]


@dataclass
class Op:
    nodes: str
    torch: Callable[..., Any] | None  # None where it has no such op; it gets settings as Python's numbers and lists
    sizes: list[Operands]
    opset: int = 21
    tolerance: float = TOLERANCE


def sized(operands: Callable[..., Operands], *sizes: tuple[Any, ...]) -> list[Operands]:
    return [operands(*size) for size in sizes]


def matrices(operands: Callable[[int, int], Operands] = lambda m, n: [(m, n)], held_out: bool = True) -> list[Operands]:
    return sized(operands, *[(64, 512), (1024, 2048), (777, 1001)][: 2 + held_out])


def images(operands: Callable[[int, int], Operands] = lambda c, s: [(1, c, s, s)]) -> list[Operands]:
    return sized(operands, (64, 28), (128, 112), (72, 75))


def unary(node: str, function: Callable[..., Any]) -> Op:
    return Op(f"y = {node}(x)", function, matrices(held_out=False))


def along(axis: int) -> list[Operands]:
    return matrices(lambda m, n: [(m, n), setting([axis])])


def convolution(size: int, stride: int, groups: int, *sizes: tuple[int, int, int], dilation: int = 1) -> Op:
    """Each size is the channels in, the channels out, and the image's side."""
    pad = dilation * (size // 2)
    attributes = f"strides = {[stride] * 2}, pads = {[pad] * 4}, dilations = {[dilation] * 2}, group = {groups}"
    return Op(
        f"y = Conv <{attributes}> (x, w, b)",
        lambda x, w, b: F.conv2d(x, w, b, stride, pad, dilation, groups),
        sized(lambda i, o, side: [(1, i, side, side), weight(o, i // groups, size, size), weight(o)], *sizes),
    )


def pool(node: str, size: int, stride: int, function: Callable[..., Any], sizes: list[Operands]) -> Op:
    pad = (size - 1) // 2
    attributes = f"kernel_shape = {[size] * 2}, strides = {[stride] * 2}, pads = {[pad] * 4}"
    attributes += ", count_include_pad = 1" if node == "AveragePool" else ""
    return Op(f"y = {node} <{attributes}> (x)", lambda x: function(x, size, stride, pad), sizes)


def resize(attributes: str, options: dict[str, Any], *sizes: tuple[int, int, int, int, int]) -> Op:
    """Each size is the channels, and the height and width before and after."""
    return Op(
        f'y = Resize <{attributes}> (x, "", "", sizes)',
        lambda x, sizes: F.interpolate(x, sizes[2:], **options),
        sized(lambda c, h, w, new_h, new_w: [(1, c, h, w), setting([1, c, new_h, new_w])], *sizes),
    )


def top(*sizes: tuple[int, int, int]) -> Op:
    """Each size is the rows, their length, and how many are taken."""
    operands = sized(lambda rows, length, k: [distinct(rows, length), setting([k])], *sizes)
    return Op("y, where = TopK(x, k)", lambda x, k: x.topk(k[0]), operands)


def attention(causal: bool, *sizes: tuple[int, int, int, int]) -> Op:
    """Each size is the heads, the queries, the keys, and their width."""
    return Op(
        f"y = Attention <is_causal = {int(causal)}> (q, k, v)",
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=causal),
        sized(lambda h, q, k, d: [(1, h, q, d), (1, h, k, d), (1, h, k, d)], *sizes),
        opset=23,
    )


def recurrent(node: str, gates: int) -> Op:
    """PyTorch orders the gates otherwise, and is no rival to ONNX Runtime here."""
    sizes = sized(
        lambda steps, batch, width: [(steps, batch, width), *[weight(1, gates * 128, n) for n in (width, 128)]],
        (20, 1, 32),
        (100, 32, 256),
        (63, 5, 80),
    )
    return Op(f"y = {node} <hidden_size = 128> (x, w, r)", None, sizes)


def product(operands: Callable[[int, int, int], Operands], *sizes: tuple[int, int, int]) -> Op:
    return Op("y = MatMul(a, b)", torch.matmul, sized(operands, *sizes))


def quantised(zero: int, dtype: type = np.uint8, scale: float = 0.02) -> Operands:
    return [setting(scale), setting(zero, dtype)]


def rotate(x: Any, cos: Any, sin: Any) -> Any:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


def decay(state: Any, steps: Any) -> Any:
    history = []
    for step in steps:
        state = torch.tanh(state + step)
        history.append(state)
    return state, torch.stack(history)


def sliced(x: Any, starts: list[int], ends: list[int], axes: list[int], steps: list[int]) -> Any:
    return x[tuple(map(slice, starts, ends, steps))].contiguous()


ARITHMETIC = {
    "add": Op("y = Add(a, b)", torch.add, matrices(lambda m, n: [(m, n), (m, n)])),
    "mul_outer": Op("y = Mul(a, b)", torch.mul, matrices(lambda m, n: [(m, 1), (1, n)])),
    "div_rows": Op("y = Div(a, b)", torch.div, matrices(lambda m, n: [(m, n), uniform(m, 1)], held_out=False)),
    "pow": Op("y = Pow(a, b)", torch.pow, matrices(lambda m, n: [uniform(m, n), (m, n)], held_out=False)),
    "exp": unary("Exp", torch.exp),
    "log": Op("y = Log(x)", torch.log, matrices(lambda m, n: [uniform(m, n)], held_out=False)),
    "sin": unary("Sin", torch.sin),
    "atan": unary("Atan", torch.atan),
    "erf": unary("Erf", torch.erf),
    "where": Op("y = Where(c, a, b)", torch.where, matrices(lambda m, n: [mask(m, n), (m, n), (m, n)])),
    "less": Op("y = Less(a, b)", torch.lt, matrices(lambda m, n: [(m, n), (n,)], held_out=False)),
    "mod_i32": Op(
        "y = Mod(a, b)",
        torch.remainder,
        matrices(lambda m, n: [integers(np.int32, -9999, 9999, m, n), integers(np.int32, 1, 99, n)], held_out=False),
    ),
    "cast_f16": unary("Cast <to = 10>", torch.Tensor.half),
    "add_f64": Op("y = Add(a, b)", torch.add, matrices(lambda m, n: [cast(np.float64, m, n)] * 2, held_out=False)),
}

ACTIVATIONS = {
    "gelu": unary("Gelu", F.gelu),
    "sigmoid": unary("Sigmoid", torch.sigmoid),
    "tanh": unary("Tanh", torch.tanh),
    "mish": unary("Mish", F.mish),
    "hard_swish": unary("HardSwish", F.hardswish),
    "softmax_rows": Op("y = Softmax(x)", lambda x: x.softmax(-1), matrices()),
    "softmax_channels": Op("y = Softmax <axis = 1> (x)", lambda x: x.softmax(1), images()),
    "log_softmax_long": Op(
        "y = LogSoftmax(x)", lambda x: x.log_softmax(-1), [[(1, 50257)], [(32, 50257)], [(3, 151936)]]
    ),
}

SOURCES = {
    "range": Op(
        "r = Range(start, limit, step)\ny = Mul(x, r)",
        lambda start, limit, step, x: x * torch.arange(start, limit, step),
        sized(lambda n: [setting(0.0), setting(float(n)), setting(1.0), (n,)], (30_000,), (2_000_000,)),
    ),
    "eye": Op(
        "e = EyeLike(x)\ny = Add(x, e)", lambda x: x + torch.eye(len(x)), sized(lambda n: [(n, n)], (180,), (1400,))
    ),
}

SHAPES = {
    "transpose": Op("y = Transpose(x)", lambda x: x.T.contiguous(), [[(128, 256)], [(2048, 2048)], [(1000, 1531)]]),
    "to_channels_last": Op(
        "y = Transpose <perm = [0, 2, 3, 1]> (x)", lambda x: x.permute(0, 2, 3, 1).contiguous(), images()
    ),
    "to_planes": Op(
        "y = Transpose <perm = [2, 0, 1]> (x)",
        lambda x: x.permute(2, 0, 1).contiguous(),
        [[(112, 112, 3)], [(720, 1280, 3)], [(481, 641, 4)]],
    ),
    "flip": Op(
        "y = Slice(x, starts, ends, axes, steps)",
        lambda x, starts, ends, axes, steps: x.flip(axes),
        sized(
            lambda m, n: [(m, n), setting([-1]), setting([-n - 1]), setting([1]), setting([-1])],
            (128, 256),
            (2048, 2048),
            (1000, 1531),
        ),
    ),
    "slice_strided": Op(
        "y = Slice(x, starts, ends, axes, steps)",
        sliced,
        matrices(lambda m, n: [(m, n), setting([0, 1]), setting([m, n]), setting([0, 1]), setting([2, 2])]),
    ),
    "tile": Op(
        "y = Tile(x, repeats)",
        torch.tile,
        sized(lambda n, times: [(n, n), setting([times] * 2)], (64, 3), (512, 4), (13, 77)),
    ),
    "concat": Op(
        "y = Concat <axis = 1> (a, b, c)",
        lambda *parts: torch.cat(parts, 1),
        matrices(lambda m, n: [(m, n // 2), (m, n // 3), (m, n // 6)]),
    ),
    "pad_reflect": Op(
        'y = Pad <mode = "reflect"> (x, pads)',
        lambda x, pads: F.pad(x, pads[2:4] * 2, "reflect"),
        images(lambda c, s: [(1, c, s, s), setting([0, 0, 3, 3] * 2)]),
    ),
    "depth_to_space": Op(
        'y = DepthToSpace <blocksize = 2, mode = "CRD"> (x)', lambda x: F.pixel_shuffle(x, 2), images()
    ),
    "triangle": unary("Trilu", torch.triu),
}

INDEXED = {
    "gather_rows": Op(
        "y = Gather(table, i)",
        lambda table, i: F.embedding(i, table),
        sized(lambda v, d, n: [weight(v, d), indices(v, n)], (5000, 256, 128), (10000, 768, 2048), (9001, 50, 7000)),
    ),
    "gather_elements": Op(
        "y = GatherElements <axis = 1> (x, i)",
        lambda x, i: x.gather(1, i),
        matrices(lambda m, n: [(m, n), indices(n, m, n // 2)]),
    ),
    "gather_nd": Op(
        "y = GatherND(x, i)",
        lambda x, i: x[i.unbind(1)],
        sized(lambda side, n: [(side, side, 8), indices(side, n, 2)], (64, 2000), (512, 100_000)),
    ),
    "scatter_add": Op(
        'y = ScatterElements <axis = 0, reduction = "add"> (x, i, updates)',
        lambda x, i, updates: x.scatter_add(0, i, updates),
        sized(
            lambda m, n, k: [(m, n), indices(m, k, n), (k, n)], (100, 64, 200), (2000, 128, 8000), (1000, 1, 300_000)
        ),
    ),
    "scatter_rows": Op(
        'y = ScatterND <reduction = "add"> (x, i, updates)',
        lambda x, i, updates: x.index_add(0, i[:, 0], updates),
        sized(lambda m, n, k: [(m, n), unique_indices(m, k, 1), (k, n)], (500, 64, 100), (10000, 128, 5000)),
    ),
    "one_hot": Op(
        "y = OneHot(i, depth, values)",
        lambda i, depth, values: torch.zeros(len(i), depth).scatter_(1, i[:, None], 1.0),
        matrices(lambda m, n: [indices(n, m), setting(n), setting([0.0, 1.0])], held_out=False),
    ),
    "topk": top((1, 50257, 50), (1, 1_000_000, 100), (7, 128_256, 20)),
    "topk_1": top((32, 1000, 1), (1024, 1000, 1), (333, 3001, 1)),
    "topk_rows": top((256, 64, 4), (1024, 1000, 10), (900, 91, 5)),
    "sort": top((1, 5000, 5000), (1, 500_000, 500_000), (300, 777, 777)),
}

REDUCTIONS = {
    "sum_rows": Op("y = ReduceSum(x, axes)", lambda x, axes: x.sum(axes, True), along(1)),
    "sum_columns": Op("y = ReduceSum(x, axes)", lambda x, axes: x.sum(axes, True), along(0)),
    "sum_all": Op(
        "y = ReduceSum <keepdims = 0> (x)", torch.sum, matrices(lambda m, n: [uniform(m, n)], held_out=False)
    ),
    "max_columns": Op("y = ReduceMax(x, axes)", lambda x, axes: x.amax(axes, True), along(0)),
    "norm_short_rows": Op(
        "y = ReduceL2(x, axes)",
        lambda x, axes: torch.linalg.vector_norm(x, 2, axes, True),
        sized(lambda m, n: [(m, n), setting([1])], (10_000, 3), (500_000, 3), (100_000, 7)),
    ),
    "log_sum_exp": Op("y = ReduceLogSumExp(x, axes)", lambda x, axes: x.logsumexp(axes, True), along(1)),
    "argmax_rows": Op("y = ArgMax <axis = 1> (x)", lambda x: x.argmax(1, True), matrices()),
    "argmax_channels": Op("y = ArgMax <axis = 1> (x)", lambda x: x.argmax(1, True), images()),
    "cumsum_rows": Op("y = CumSum(x, axis)", torch.cumsum, matrices(lambda m, n: [(m, n), setting(1)])),
    "cumsum_columns": Op("y = CumSum(x, axis)", torch.cumsum, matrices(lambda m, n: [(m, n), setting(0)])),
    "cross_entropy": Op(
        "y = SoftmaxCrossEntropyLoss(x, labels)", F.cross_entropy, matrices(lambda m, n: [(m, n), indices(n, m)])
    ),
}

PRODUCTS = {
    "matmul": product(lambda m, k, n: [(m, k), (k, n)], (96, 96, 96), (1024, 1024, 1024), (333, 777, 555)),
    "matmul_weight": product(lambda m, k, n: [(m, k), weight(k, n)], (16, 256, 256), (128, 768, 3072), (50, 1000, 600)),
    "matvec": product(lambda m, k, n: [(m, k), weight(k, n)], (1, 512, 512), (1, 2048, 2048), (3, 1100, 3001)),
    "matmul_batched": product(lambda b, m, k: [(b, m, k), (b, k, m)], (1000, 4, 4), (48, 128, 64), (200, 49, 32)),
    "gemm_transposed": Op(
        "y = Gemm <transA = 1> (a, b, c)",
        lambda a, b, c: torch.addmm(c, a.T, b),
        sized(lambda k, m, n: [(k, m), (k, n), (n,)], (256, 64, 64), (4096, 256, 256), (20_000, 27, 40)),
    ),
    "einsum_chain": Op(
        'y = Einsum <equation = "ij,jk,k->i"> (a, b, c)',
        lambda *operands: torch.einsum("ij,jk,k->i", *operands),
        sized(lambda i, j, k: [(i, j), (j, k), (k,)], (128, 128, 128), (1000, 1000, 1000), (700, 300, 900)),
    ),
    "det": Op("y = Det(x)", torch.det, [[near_identity(32, 32)], [near_identity(200, 200)], [near_identity(333, 333)]]),
    "det_batched": Op(
        "y = Det(x)", torch.det, [[near_identity(500, 3, 3)], [near_identity(2000, 8, 8)], [near_identity(90, 21, 21)]]
    ),
}

CONVOLUTIONS = {
    "conv_3x3": convolution(3, 1, 1, (32, 32, 14), (128, 128, 56), (48, 80, 37)),
    "conv_1x1": convolution(1, 1, 1, (96, 24, 14), (256, 128, 56), (120, 200, 29)),
    "conv_stem": convolution(7, 2, 1, (3, 16, 64), (3, 64, 224), (1, 48, 199)),
    "conv_strided": convolution(3, 2, 1, (32, 64, 14), (128, 256, 56), (40, 72, 75)),
    "conv_dilated": convolution(3, 1, 1, (32, 32, 16), (128, 128, 40), dilation=4),
    "conv_grouped": convolution(3, 1, 32, (128, 128, 14), (256, 256, 56), (384, 384, 19)),
    "depthwise_3x3": convolution(3, 1, 144, (144, 144, 14), (144, 144, 112), (144, 144, 45)),
    "depthwise_7x7": convolution(7, 1, 96, (96, 96, 14), (96, 96, 56), (96, 96, 33)),
    "conv_1d": Op(
        "y = Conv <pads = [2, 2]> (x, w)",
        lambda x, w: F.conv1d(x, w, padding=2),
        sized(lambda c, n: [(1, c, n), weight(c, c, 5)], (32, 200), (256, 2000), (80, 1234)),
    ),
    "conv_3d": Op(
        "y = Conv <pads = [1, 1, 1, 1, 1, 1]> (x, w)",
        lambda x, w: F.conv3d(x, w, padding=1),
        sized(lambda c, n: [(1, c, n, n, n), weight(c, c, 3, 3, 3)], (8, 12), (32, 28)),
    ),
    "conv_transpose": Op(
        "y = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w)",
        lambda x, w: F.conv_transpose2d(x, w, None, 2, 1),
        sized(lambda c, n: [(1, c, n, n), weight(c, c // 2, 4, 4)], (32, 14), (128, 56), (80, 27)),
    ),
    "max_pool": pool("MaxPool", 3, 2, F.max_pool2d, images()),
    "max_pool_wide": pool("MaxPool", 13, 1, F.max_pool2d, [[(1, 32, 20, 20)], [(1, 256, 40, 40)], [(1, 3, 150, 201)]]),
    "average_pool": pool("AveragePool", 3, 1, F.avg_pool2d, images()),
    "global_pool": Op("y = GlobalAveragePool(x)", lambda x: x.mean((2, 3), True), images()),
}

NORMS = {
    "layer_norm": Op(
        "y = LayerNormalization(x, w, b)",
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        matrices(lambda m, n: [(m, n), weight(n), weight(n)]),
    ),
    "rms_norm": Op(
        "y = RMSNormalization(x, w)",
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-5),
        matrices(lambda m, n: [(m, n), weight(n)], held_out=False),
        opset=23,
    ),
    "batch_norm": Op(
        "y = BatchNormalization(x, w, b, mean, variance)",
        lambda x, w, b, mean, variance: F.batch_norm(x, mean, variance, w, b),
        images(lambda c, s: [(1, c, s, s), weight(c), weight(c), weight(c), uniform(c).stored()]),
    ),
    "group_norm": Op(
        "y = GroupNormalization <num_groups = 8> (x, w, b)",
        lambda x, w, b: F.group_norm(x, 8, w, b),
        images(lambda c, s: [(1, c, s, s), weight(c), weight(c)]),
    ),
    "instance_norm": Op(
        "y = InstanceNormalization(x, w, b)",
        lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
        images(lambda c, s: [(1, c, s, s), weight(c), weight(c)]),
    ),
    "local_response": Op(
        "y = LRN <size = 5, alpha = 0.1> (x)",
        lambda x: F.local_response_norm(x, 5, 0.1),
        [[(1, 64, 14, 14)], [(1, 96, 55, 55)]],
    ),
}

ATTENTION = {
    "attention": attention(False, (4, 64, 64, 32), (8, 1024, 1024, 64), (6, 257, 401, 48)),
    "attention_causal": attention(True, (4, 64, 64, 32), (8, 1024, 1024, 64), (5, 333, 333, 80)),
    "attention_decoding": attention(False, (12, 1, 128, 64), (16, 1, 2048, 128)),
    "rotary": Op(
        "y = RotaryEmbedding(x, cos, sin)",
        rotate,
        sized(lambda h, t, d: [(1, h, t, d), (1, t, d // 2), (1, t, d // 2)], (8, 64, 64), (32, 512, 128)),
        opset=23,
    ),
}

RECURRENT = {"lstm": recurrent("LSTM", 4), "gru": recurrent("GRU", 3)}

RESIZING = {
    "shrink_bilinear": resize(
        'mode = "linear"',
        {"mode": "bilinear"},
        (3, 240, 320, 96, 96),
        (3, 1080, 1920, 224, 224),
        (3, 719, 1279, 300, 417),
    ),
    "shrink_antialias": resize(
        'mode = "linear", antialias = 1, exclude_outside = 1',
        {"mode": "bilinear", "antialias": True},
        (3, 240, 320, 96, 96),
        (3, 1080, 1920, 224, 224),
    ),
    "grow_bilinear": resize(
        'mode = "linear"', {"mode": "bilinear"}, (32, 16, 16, 32, 32), (21, 64, 64, 256, 256), (19, 33, 45, 129, 177)
    ),
    "grow_nearest": resize(
        'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"',
        {"mode": "nearest"},
        (32, 16, 16, 32, 32),
        (128, 64, 64, 128, 128),
    ),
    "grow_bicubic": resize('mode = "cubic"', {"mode": "bicubic"}, (3, 48, 48, 96, 96), (3, 256, 256, 512, 512)),
    "grid_sample": Op(
        "y = GridSample(x, grid)",
        lambda x, grid: F.grid_sample(x, grid, align_corners=False),
        sized(lambda c, s: [(1, c, s, s), uniform(1, s, s, 2, low=-1, high=1)], (8, 48), (32, 160), (3, 301)),
    ),
}


def complex_transform(x: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(torch.fft.fft(torch.view_as_complex(x)))


def spectrogram(x: torch.Tensor, hop: int, window: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(
        torch.stft(x[..., 0], len(window), hop, window=window, center=False, return_complex=True).mT
    )


SIGNALS = {
    "fft": Op("y = DFT(x)", complex_transform, [[(1, 1024, 2)], [(1, 1 << 18, 2)], [(1, 44100, 2)]]),
    "fft_rows": Op("y = DFT(x)", complex_transform, [[(256, 64, 2)], [(256, 1024, 2)], [(100, 1000, 2)]]),
    "fft_prime": Op("y = DFT(x)", complex_transform, [[(1, 1009, 2)], [(16, 10007, 2)]]),
    "rfft": Op(
        "y = DFT <onesided = 1> (x)",
        lambda x: torch.view_as_real(torch.fft.rfft(x[..., 0])),
        [[(1, 4096, 1)], [(512, 1024, 1)], [(300, 400, 1)]],
    ),
    "stft": Op(
        "y = STFT(x, hop, window)",
        spectrogram,
        sized(lambda n, hop, size: [(1, n, 1), setting(hop), weight(size)], (16000, 160, 400), (480000, 256, 1024)),
    ),
}

# Engines round ties otherwise, and one step in 255 is allowed for that.
QUANTISED = {
    "quantise": Op(
        "y = QuantizeLinear(x, scale, zero)",
        None,
        matrices(lambda m, n: [(m, n), *quantised(128)], held_out=False),
        tolerance=1.5 / 255,
    ),
    "dequantise": Op(
        "y = DequantizeLinear(x, scale, zero)",
        None,
        matrices(lambda m, n: [integers(np.uint8, 0, 256, m, n), *quantised(128)], held_out=False),
    ),
    "matmul_integer": Op(
        "y = MatMulInteger(a, b)",
        None,
        sized(
            lambda m, k, n: [integers(np.uint8, 0, 256, m, k), integers(np.int8, -64, 64, k, n).stored()],
            (16, 256, 256),
            (128, 768, 3072),
            (50, 1000, 600),
        ),
    ),
    "conv_quantised": Op(
        "y = QLinearConv <pads = [1, 1, 1, 1]> (x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero)",
        None,
        sized(
            lambda c, s: [
                *[integers(np.uint8, 0, 256, 1, c, s, s), *quantised(128)],
                *[integers(np.int8, -64, 64, c, c, 3, 3).stored(), *quantised(0, np.int8)],
                *quantised(128, scale=0.4),
            ],
            (32, 14),
            (128, 56),
        ),
        tolerance=1.5 / 255,
    ),
}

CONTROL_FLOW = {
    "scan": Op(
        """last, history = Scan <num_scan_inputs = 1,
                body = step (float[N] h, float[N] x) => (float[N] g, float[N] out) {
            sum = Add(h, x)
            g = Tanh(sum)
            out = Identity(g)
        }> (state, steps)""",
        decay,
        sized(lambda t, n: [(n,), (t, n)], (50, 64), (500, 2048), (1001, 10)),
    ),
    "if": Op(
        """x = Identity(given)
        top = ReduceMax <keepdims = 0> (x)
        above = Greater(top, limit)
        y = If <then_branch = scaled () => (float[M, N] a) { a = Div(x, top) },
                else_branch = kept () => (float[M, N] b) { b = Identity(x) }> (above)""",
        lambda x, limit: x / top if (top := x.max()) > limit else x.clone(),
        matrices(lambda m, n: [(m, n), setting(1.0)], held_out=False),
    ),
}

OPS = (ARITHMETIC | ACTIVATIONS | SOURCES | SHAPES | INDEXED | REDUCTIONS | PRODUCTS | CONVOLUTIONS | NORMS) | (
    ATTENTION | RECURRENT | RESIZING | SIGNALS | QUANTISED | CONTROL_FLOW
)
