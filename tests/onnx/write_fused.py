"""Draws uses of ONNX Runtime's fused ops, and of the standard's ops on regions and signals. The expected results are
ONNX Runtime's.

write_fused.py                      the committed cases under fused/
write_fused.py FOLDER SEED COUNT    adds COUNT test cases for each op, for `kiln check`
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx.parser
from draw_ops import Builder
from onnx import TensorProto as T
from onnx import helper
from onnx.helper import make_tensor_value_info as value
from write_models import model_of, run, summary, write_case

DRAWS = {}


def draws(ops):
    def register(function):
        DRAWS.update(dict.fromkeys(ops.split(), function))
        return function

    return register


def fused(b, op, *inputs, outputs=(0,), domain="com.microsoft", **attributes):
    """Returns the outputs with those numbers."""
    names = [b.name() if i in outputs else "" for i in range(max(outputs) + 1)]
    inputs = [b.operand(x) for x in inputs]
    while not inputs[-1]:
        inputs.pop()
    attributes = {name: setting for name, setting in attributes.items() if setting is not None}
    b.nodes.append(helper.make_node(op, inputs, names, domain=domain, **attributes))
    return [name for name in names if name]


def maybe(b, x):
    return b.pick(None, x)


@draws("Gelu BiasGelu FastGelu QuickGelu")
def gelu(b, op):
    bias = {"BiasGelu": b.floats(3), "FastGelu": maybe(b, b.floats(3))}.get(op)
    return fused(b, op, b.floats(2, 3), bias, alpha=maybe(b, 0.5) if op == "QuickGelu" else None)


@draws("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def skip_norm(b, op):
    skip = b.floats(*b.pick((2, 3, 4), (1, 3, 4), (3, 4)))
    rest = [maybe(b, b.floats(4)) for _ in range(1 if "Simplified" in op else 2)]
    return fused(b, op, b.floats(2, 3, 4), skip, b.floats(4), *rest, outputs=(0, 3), epsilon=maybe(b, 0.25))


@draws("SimplifiedLayerNormalization")
def simplified_norm(b, op):
    axis = b.pick(-1, 1, 2)
    return fused(b, op, b.floats(2, 3, 4), b.floats(*(2, 3, 4)[axis:]), domain="", axis=axis, epsilon=maybe(b, 0.25))


@draws("EmbedLayerNormalization")
def embedding_norm(b, op):
    segments, table = b.pick((None, None), (b.whole(np.int32, 0, 1, 2, 3), b.floats(2, 4)))
    tables = b.floats(7, 4), b.floats(5, 4), table, b.floats(4), b.floats(4)
    mask, positions = np.int32([[1, 1, 1], [1, 0, 0]]), b.whole(np.int32, 0, 4, b.ints(1, 2), 3)
    inputs = b.whole(np.int32, 0, 6, 2, 3), segments, *tables, maybe(b, mask), maybe(b, positions)
    return fused(b, op, *inputs, outputs=(0, 1, 2), epsilon=maybe(b, 0.25))


@draws("FusedMatMul")
def matmul(b, op):
    flags = {f"trans{kind}{side}": b.ints(0, 1) for kind in ("", "Batch") for side in "AB"}

    def factor(side, rows, columns):
        x = b.floats(2, 3, rows, columns)
        x = x.swapaxes(-1, -2) if flags[f"trans{side}"] else x
        return np.moveaxis(x, -2, 0) if flags[f"transBatch{side}"] else x

    return fused(b, op, factor("A", 4, 5), factor("B", 5, 1), alpha=maybe(b, 0.5), **flags)


@draws("FusedConv")
def conv(b, op):
    numbers = {"Relu": None, "Tanh": None, "Sigmoid": None, "LeakyRelu": [0.5], "Clip": [-1.0, 2.0]}
    numbers["HardSigmoid"] = [0.25, 0.125]
    name = b.pick(*numbers)
    inputs = b.floats(1, 2, 3, 3), b.floats(3, 2, 2, 2), maybe(b, b.floats(3)), maybe(b, b.floats(1, 3, 3, 2))
    return fused(b, op, *inputs, pads=[1, 0, 0, 0], activation=name, activation_params=numbers[name])


@draws("FusedGemm")
def gemm(b, op):
    numbers = {"LeakyRelu": {"activation_alpha": 0.5}, "Elu": {"activation_alpha": 1.5}, "Relu": {}, "Softsign": {}}
    numbers["HardSigmoid"] = {"activation_alpha": 0.25, "activation_beta": 0.125}
    name = b.pick(*numbers)
    inputs = b.floats(2, 3), b.floats(4, 3), b.floats(4)
    return fused(b, op, *inputs, transB=1, alpha=maybe(b, 0.5), activation=name, **numbers[name])


def padding_mask(b, queries, keys, with_starts):
    ends = b.whole(np.int32, 2, keys, 2) if keys > 1 else np.int32([1, 1])
    masks = [b.whole(np.int32, 0, 1, 2, keys), b.whole(np.int32, 0, 1, 2, queries, keys)]
    for mask in masks:
        mask[..., 0] = 1  # next to -10000, the scores of a row that is all padding keep only a few bits
    if with_starts:
        masks.append(np.int32([*ends, 0, keys > 1]))
    return b.pick(None, ends, *masks)


def attention_settings(b):
    return {"num_heads": 2, "scale": maybe(b, 0.25), "mask_filter_value": maybe(b, -2.0)}


@draws("Attention")
def attention(b, op):
    steps, past, causal = b.ints(1, 3), b.pick(0, 2), b.ints(0, 1)
    sizes = b.pick(None, None if past else [8, 8, 4])
    columns, keys = sum(sizes or [8] * 3), past + steps
    inputs = (
        b.floats(2, steps, 3),
        b.floats(3, columns) / 2,
        b.floats(columns),
        padding_mask(b, steps, keys, not causal),
    )
    bias = maybe(b, b.floats(b.ints(1, 2), b.ints(1, 2), steps, keys))
    cache = (b.floats(2, 2, 2, past, 4), None) if past else (None, bias)
    settings = attention_settings(b) | {"unidirectional": causal, "qkv_hidden_sizes": sizes}
    return fused(b, op, *inputs, *cache, outputs=(0, 1) if past else (0,), **settings)


@draws("MultiHeadAttention")
def multi_head(b, op):
    kind, steps = b.pick("self", "causal", "cached", "cross", "cached cross"), b.ints(1, 3)
    new, past = 4 if "cross" in kind else steps, 2 * (kind == "cached")
    shape = (2, 2, new, 4) if kind == "cached cross" else (2, new, 8)
    inputs = b.floats(2, steps, 8), b.floats(*shape), b.floats(*shape), maybe(b, b.floats(24))
    masks = padding_mask(b, steps, past + new, False), maybe(b, b.floats(b.ints(1, 2), 2, steps, past + new))
    cache = [b.floats(2, 2, past, 4) for _ in range(past)]
    causal = int(kind == "causal" or (kind == "cached" and b.ints(0, 1)))
    outputs = (0, 1, 2) if past or (kind == "cross" and b.ints(0, 1)) else b.pick((0,), (0,) if causal else (0, 3))
    return fused(b, op, *inputs, *masks, *cache, outputs=outputs, unidirectional=causal, **attention_settings(b))


@draws("RotaryEmbedding")
def rotary(b, op):
    x, width = b.floats(*b.pick((2, 3, 16), (2, 2, 3, 8))), b.pick(8, 4)
    positions = b.pick(b.whole(np.int64, 0, 3, 1), b.whole(np.int64, 0, 5, 2, 3))
    partial = {"rotary_embedding_dim": width, "num_heads": 2} if width < 8 or b.ints(0, 1) else {}
    tables = b.floats(6, width // 2), b.floats(6, width // 2)
    return fused(b, op, x, positions, *tables, interleaved=b.ints(0, 1), **partial)


def cache_layout(b):
    """The steps, the size of the past, and each row's length."""
    kind = b.pick("prompt", "padded prompt", "token", "ragged token", "continuation")
    steps, rows = 1 if "token" in kind else 3, 1 if kind == "continuation" else b.ints(1, 2)
    total = steps if "prompt" in kind else steps + 3
    lengths = [total, total - (kind in ("padded prompt", "ragged token"))][:rows]
    return steps, b.pick(total - steps, total + 2), np.int32(lengths)


@draws("GroupQueryAttention")
def group_query(b, op):
    steps, held, lengths = cache_layout(b)
    rows, total, groups, rotates, causal = len(lengths), lengths.max(), b.ints(1, 2), b.ints(0, 1), b.ints(0, 4) > 0
    q, k, v = (b.floats(rows, steps, heads * 32) / 4 for heads in (4, groups, groups))
    qkv = b.pick((q, k, v), (np.concatenate([q, k, v], -1), None, None))
    past = [b.floats(rows, groups, held, 32) / 4 for _ in range(2)]

    half = b.pick(8, 16)
    positions = b.whole(np.int64, 0, 3, rows, 1) + np.arange(steps)
    rotation = (b.floats(9, half), b.floats(9, half), maybe(b, positions)) if rotates else (None,) * 3
    extras = b.pick(None, None, b.floats(rows, b.pick(1, 4), steps, total)), b.pick(None, None, b.floats(4))
    settings = {"num_heads": 4, "kv_num_heads": groups, "scale": maybe(b, 0.5), "softcap": b.pick(None, None, 1.5)}
    settings |= {"do_rotary": rotates, "rotary_interleaved": b.ints(0, 1), "smooth_softmax": b.pick(None, 0, 1)}
    settings |= {"local_window_size": b.pick(None, None, 2)} if causal else {"causal": 0}
    return fused(b, op, *qkv, *past, lengths - 1, total, *rotation, *extras, outputs=(0, 1, 2), **settings)


@draws("RoiAlign")
def roi_align(b, op):
    corners = np.asarray(b.rng.uniform(-3, 9, (3, 2)), np.float32)
    boxes = np.concatenate([corners, corners + np.asarray(b.rng.uniform(0, 9, (3, 2)), np.float32)], 1)
    settings = {"output_height": b.ints(1, 2), "output_width": b.ints(1, 3), "sampling_ratio": b.ints(0, 2)}
    settings |= {"coordinate_transformation_mode": b.pick(None, "output_half_pixel"), "mode": b.pick("avg", "max")}
    return [b(op, b.floats(2, 2, 5, 7), boxes, b.whole(np.int64, 0, 1, 3), spatial_scale=maybe(b, 0.5), **settings)]


@draws("Col2Im")
def columns_to_image(b, op):
    axes = b.ints(1, 3)
    image, block, strides, pads = b.ints(3, 4, axes), b.ints(1, 2, axes), b.ints(1, 3, axes), b.ints(0, 1, 2 * axes)
    dilations = b.ints(1, 1 + (axes == 2), axes)  # with other ranks, ONNX Runtime misplaces dilated blocks
    room = np.array(image) + pads[:axes] + pads[axes:] - np.array(dilations) * (np.array(block) - 1) - 1
    columns = b.floats(1, 2 * np.prod(block), np.prod(room // strides + 1))
    return [b(op, columns, image, block, strides=strides, dilations=dilations, pads=pads)]


@draws("MaxUnpool")
def unpool(b, op):
    side = b.ints(2, 3)
    window = {"kernel_shape": [side, 2], "strides": [side, 2]}
    pooled = b("MaxPool", b.floats(1, 2, 6, 4), outputs=2, **window)
    return [b(op, *pooled, maybe(b, [1, 2, 6, 4]), **window)]


@draws("DFT")
def dft(b, op):
    inverse, onesided, axis = b.ints(0, 1), b.ints(0, 1), b.pick(1, 2, -2, -3)
    parts = 1 + inverse if onesided else b.ints(1, 2)
    x, length = b.floats(1, 5, 4, parts) / 16, b.pick(None, None, 7, 8)
    return [b(op, x, length, axis, axis=axis, inverse=inverse, onesided=onesided)]


@draws("STFT")
def stft(b, op):
    parts, size = b.ints(1, 2), b.pick(4, 5)
    window, length = b.pick((b.floats(size), None), (None, size), (b.floats(size), size))
    if parts == 2:
        window, length = None, size  # ONNX Runtime reads a complex signal's window as complex too
    onesided = b.ints(0, 1) if parts == 1 else 0
    return [b(op, b.floats(1, 11, parts) / 16, b.ints(1, 3), window, length, onesided=onesided)]


@draws("MelWeightMatrix")
def mel_weights(b, op):
    edges = np.float32(b.pick(0, 300)), np.float32(b.pick(3000, 3500))
    return [b(op, b.ints(2, 6), b.pick(8, 21, 32), 8000, *edges)]


def write_ops(folder, ops, seed, opset, as_inputs):
    b = Builder(opset, np.random.default_rng(seed))
    y = summary(b, [result for op in ops for result in DRAWS[op](b, op)])
    feeds, fixed = (b.data, {}) if as_inputs else ({}, b.data)
    inputs = [value(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for name, x in feeds.items()]
    model = model_of(b.nodes, inputs, [value(y, T.FLOAT, None)], fixed, opset)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    scores = [node.output[3] for node in b.nodes if node.op_type == "MultiHeadAttention" and len(node.output) > 3]
    model.graph.value_info.extend(value(name, T.FLOAT, None) for name in scores)  # their type is not inferred
    write_case(folder, model, feeds, run(model, feeds))


TEXTS = {
    "random": """() => (normal, normal_like, uniform, uniform_like, bernoulli, multinomial)
        <int64[2] shape = {100, 100}, float quarter = {0.25}, float[1, 4] logits = {0, -1e9, 1.0986123, -1e9}> {
        p = Expand(quarter, shape)
        normal = RandomNormal<shape=[10000], mean=3.0, scale=2.0>()
        normal_like = RandomNormalLike<dtype=11>(p)
        uniform = RandomUniform<shape=[10, 1000], low=1.0, high=7.0>()
        uniform_like = RandomUniformLike(p)
        bernoulli = Bernoulli<dtype=9>(p)
        multinomial = Multinomial<sample_size=10000>(logits) }""",
    "cached": """(int32[1] last) => (y)
        <float[1, 1, 2] x = {1, 2}, float[1, 1, 2, 2] past = {1, 2, 3, 4}, int32 total = {3}> {
        y = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(x, x, x, past, past, last, total) }""",
    "refused": """(float[1, 1, 2] x, float[2, 2] m, int64[1, 1, 2] i) => (y) <int64[3] shape = {1, 1, 5}> {
        y = com.microsoft.Attention<do_rotary=1>(x, m)
        a = com.microsoft.MultiHeadAttention<num_heads=1>(x)
        b = com.microsoft.GroupQueryAttention<k_quant_type="PER_TENSOR">(x)
        c = com.microsoft.FusedGemm<activation="Odd">(m, m)
        d = MaxUnpool<kernel_shape=[2], strides=[2]>(x, i, shape) }""",
}


def write_committed(folder):
    shutil.rmtree(folder, ignore_errors=True)
    attentions = [op for op in DRAWS if "Attention" in op]
    write_ops(folder / "attention", attentions * 4, 1, 20, False)
    write_ops(folder / "others", [op for op in DRAWS if op not in attentions] * 2, 1, 20, False)
    for name, text in TEXTS.items():
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20, "com.microsoft" : 1]> g {text}')
        onnx.save(model, folder / f"{name}.onnx")


def write_drawn_cases(folder, seed, count):
    for number, op in enumerate(DRAWS):
        for i in range(count * (4 if "Attention" in op else 1)):
            write_ops(folder / f"fused_{op}_{i}", [op], [seed, number, i], 18 + 2 * (i % 2), True)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        write_committed(Path(__file__).parent / "fused")
    else:
        write_drawn_cases(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
