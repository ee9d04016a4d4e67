"""Writes the models under floating/, which the tests of `kiln quantize` start from. Each has an input "x"."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto as T
from onnx import helper, numpy_helper
from onnx.helper import make_node as node
from onnx.helper import make_tensor_value_info as value
from write_models import model_of


def weights(dtype=np.float32, **shapes):
    rng = np.random.default_rng(0)
    return {name: (rng.normal(size=s) / np.sqrt(np.prod(s) / max(s))).astype(dtype) for name, s in shapes.items()}


def convnet(dtype=np.float32, opset=13):
    """With a batch norm and a bias to fold, a channel without weights, a residual sum, a join and pools."""
    w = weights(dtype, w1=(8, 3, 3, 3), gain=[8], shift=[8], mean=[8], w2=(8, 8, 3, 3), b2=[8], w3=(4, 8, 1, 1))
    w |= weights(dtype, b3=[4], up=(12, 6, 2, 2), up_bias=[6], fc=(5, 6), fc_bias=[5])
    w["w2"][3] = 0
    w |= {"variance": np.full(8, 9, dtype), "low": dtype(0), "high": dtype(6), "upright": np.int64([1, -1, 1, 1])}
    nodes = [
        node("Conv", ["x", "w1"], ["c1"], "first", pads=[1] * 4),
        node("BatchNormalization", ["c1", "gain", "shift", "mean", "variance"], ["n1"]),
        node("Relu", ["n1"], ["r1"]),
        node("MaxPool", ["r1"], ["p1"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", ["p1", "w2", "b2"], ["c2"], "second", pads=[1] * 4),
        node("Add", ["c2", "p1"], ["sum"]),
        node("Clip", ["sum", "low", "high"], ["r2"]),
        node("Conv", ["r2", "w3"], ["c3"], "third"),
        node("Reshape", ["b3", "upright"], ["b3_upright"]),
        node("Add", ["c3", "b3_upright"], ["biased"]),
        node("Relu", ["biased"], ["r3"]),
        node("Concat", ["r2", "r3"], ["joined"], axis=1),
        node("ConvTranspose", ["joined", "up", "up_bias"], ["large"], "enlarge", strides=[2, 2]),
        node("GlobalAveragePool", ["large"], ["means"]),
        node("Flatten", ["means"], ["features"]),
        node("Gemm", ["features", "fc", "fc_bias"], ["y"], "head", transB=1, alpha=0.5, beta=2.0),
    ]
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return model_of(nodes, [value("x", code, ["batch", 3, 8, 8])], [value("y", code, ["batch", 5])], w, opset)


def language_model():
    """Of opset 11, with a table that is tied to the head, a weight that two layers share, and a recurrent layer."""
    w = weights(table=(40, 48), shared=(48, 48), bias=[48], lstm_w=(1, 192, 48), lstm_r=(1, 192, 48))
    w["head"] = w["table"].T.copy()
    nodes = [
        node("Gather", ["table", "x"], ["rows"], "embed"),
        node("MatMul", ["rows", "shared"], ["a"], "once"),
        node("Add", ["a", "bias"], ["b"]),
        node("Tanh", ["b"], ["c"]),
        node("MatMul", ["c", "shared"], ["d"], "twice"),
        node("Transpose", ["d"], ["steps"], perm=[1, 0, 2]),
        node("LSTM", ["steps", "lstm_w", "lstm_r"], ["", "last"], "memory", hidden_size=48),
        node("Squeeze", ["last"], ["state"], axes=[0]),
        node("MatMul", ["state", "head"], ["logits"], "predict"),
        node("Softmax", ["logits"], ["y"]),
    ]
    model = model_of(nodes, [value("x", T.INT64, ["batch", 3])], [value("y", T.FLOAT, ["batch", 40])], w, 11)
    helper.set_model_props(model, {"kiln.tied": "head\ttable", "author": "nobody"})
    return model


def nested():
    """Layers in both branches, on an outer and an inner weight, one in a function, and one with its weight first."""
    w = weights(outer=(16, 16), inner=(16, 16), called=(16, 16), left=(7, 16), last=(7, 33))
    inner = numpy_helper.from_array(w.pop("inner"), "inner")
    result = [value("chosen", T.FLOAT, ["batch", 16])]
    then = helper.make_graph([node("MatMul", ["x", "outer"], ["chosen"], "in_then")], "then", [], result)
    other = helper.make_graph([node("MatMul", ["x", "inner"], ["chosen"], "in_else")], "else", [], result, [inner])
    body = [
        node("MatMul", ["a", "b"], ["ab"]),
        node("ReduceMax", ["ab"], ["m"], axes=[1]),
        node("Sub", ["ab", "m"], ["c"]),
    ]
    function = helper.make_function("local", "Layer", ["a", "b"], ["c"], body, [helper.make_opsetid("", 12)])
    nodes = [
        node("Constant", [], ["last"], value=numpy_helper.from_array(w.pop("last"))),
        node("ReduceSum", ["x"], ["total"], keepdims=0),
        node("Greater", ["total", "zero"], ["positive"]),
        node("If", ["positive"], ["picked"], then_branch=then, else_branch=other),
        node("Layer", ["picked", "called"], ["z"], "call", domain="local"),
        node("Gemm", ["left", "z"], ["columns"], "from_left", transB=1),
        node("Transpose", ["columns"], ["rows"]),
        node("MatMul", ["rows", "last"], ["y"], "final"),
    ]
    inputs, outputs = [value("x", T.FLOAT, ["batch", 16])], [value("y", T.FLOAT, ["batch", 33])]
    return model_of(nodes, inputs, outputs, w | {"zero": np.float32(0)}, 12, [function])


def uneven():
    """Channels of very different sizes: after a convolution that a floating op reads, and after a norm's gains."""
    w = weights(w=(16, 2, 1), mix=(16, 16), head=(16, 16))
    sizes = np.float32([300] + [1] * 15)
    w |= {"w": w["w"] * sizes[:, None, None], "gain": sizes, "head": w["head"] / sizes[:, None]}
    nodes = [
        node("Conv", ["x", "w"], ["c"], "conv"),
        node("Softsign", ["c"], ["soft"]),
        node("Transpose", ["soft"], ["rows"], perm=[0, 2, 1]),
        node("MatMul", ["rows", "mix"], ["mixed"], "mix"),
        node("LayerNormalization", ["mixed", "gain"], ["normal"]),
        node("MatMul", ["normal", "head"], ["y"], "head"),
    ]
    return model_of(nodes, [value("x", T.FLOAT, ["batch", 2, 5])], [value("y", T.FLOAT, ["batch", 5, 16])], w, 18)


def ancient():
    """Of IR version 3, which lists each initialiser as an input, with a fixed batch of 2."""
    w = weights(w=(4, 3, 3, 3), b=[4], fc=(256, 5), fc_bias=[5])
    nodes = [
        node("Conv", ["x", "w", "b"], ["c"], "conv"),
        node("Clip", ["c"], ["clipped"], min=0.0, max=6.0),
        node("Upsample", ["clipped"], ["large"], scales=[1.0, 1.0, 2.0, 2.0]),
        node("Slice", ["large"], ["part"], starts=[1, 2], ends=[9, 10], axes=[2, 3]),
        node("Dropout", ["part"], ["dropped", "mask"], ratio=0.3),
        node("Flatten", ["dropped"], ["flat"]),
        node("Gemm", ["flat", "fc", "fc_bias"], ["y"], "fc"),
    ]
    inputs = [value("x", T.FLOAT, [2, 3, 8, 8]), *(value(name, T.FLOAT, x.shape) for name, x in w.items())]
    model = model_of(nodes, inputs, [value("y", T.FLOAT, [2, 5])], w, 7)
    model.ir_version = 3
    return model


def stuck():
    """GroupNormalization changed its meaning in opset 21."""
    nodes = [
        node("MatMul", ["x", "w"], ["z"]),
        node("GroupNormalization", ["z", "g", "g"], ["y"], "norm", num_groups=2),
    ]
    stored = weights(w=(16, 4), g=[2])
    return model_of(nodes, [value("x", T.FLOAT, ["batch", 4, 16])], [value("y", T.FLOAT, None)], stored, 18)


def write(folder):
    models = {"convnet": convnet(), "halves": convnet(np.float16), "nested": nested(), "ancient": ancient()}
    for name, model in (models | {"uneven": uneven(), "stuck": stuck()}).items():
        onnx.save(model, folder / f"{name}.onnx")
    (folder / "language.bin").unlink(missing_ok=True)
    onnx.save(language_model(), folder / "language.onnx", save_as_external_data=True, location="language.bin")


if __name__ == "__main__":
    (committed := Path(__file__).parent / "floating").mkdir(exist_ok=True)
    write(committed)
