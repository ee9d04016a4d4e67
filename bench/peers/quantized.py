"""The models of models.py as users quantise them: with ONNX Runtime's tools, or ready-made from the hub."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import models
import numpy as np
from case import Case, Files
from suite import Tensors

Quantizer = Callable[[Path, Path, Tensors], None]  # from an f32 file to a new one, given inputs that suit it
BOTH = ("onnxruntime", "openvino")
ONLY_RUNTIME = ("onnxruntime",)  # OpenVINO cannot read QOperator files
PER_CHANNEL_OPSET = 13
BLOCK = 32


@dataclass
class Model:
    title: str
    original: str  # its row in models.py
    quantize: Quantizer
    peers: tuple[str, ...] = BOTH
    held_out: bool = False


def prepared(source: Path, path: Path) -> Any:
    """With constants and batch norms folded, as ONNX Runtime advises before quantising."""
    import onnx
    from onnxruntime.quantization import quant_pre_process

    quant_pre_process(source, path, skip_symbolic_shape=True)
    model = onnx.load(path)
    if next(opset.version for opset in model.opset_import if not opset.domain) < PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET)
    return model


def calibration(inputs: Tensors) -> Any:
    """Two inputs that are like the timed one, and neither of which is."""
    flipped = {name: np.flip(x, -1).copy() for name, x in inputs.items()}
    rolled = {name: np.roll(x, x.shape[-1] // 3, -1) for name, x in inputs.items()}
    return SimpleNamespace(get_next=partial(next, iter([flipped, rolled]), None))


def static(form: str, activations: str, only: list[str] | None = None) -> Quantizer:
    """The results of `only` those ops stay in f32, without which a transformer loses half of its output."""

    def quantize(source: Path, path: Path, inputs: Tensors) -> None:
        from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

        options = {"quant_format": QuantFormat[form], "activation_type": QuantType[activations], "per_channel": True}
        if only:
            options |= {"op_types_to_quantize": only, "extra_options": {"OpTypesToExcludeOutputQuantization": only}}
        quantize_static(prepared(source, path), path, calibration(inputs), **options)

    return quantize


def dynamic(source: Path, path: Path, inputs: Tensors) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(prepared(source, path), path, op_types_to_quantize=["MatMul", "LSTM", "Gather"])


def from_hub(source: Path, path: Path, inputs: Tensors) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), path)


def without_gemms(model: Any) -> Any:
    """The quantiser to blocks knows only MatMul, so each plain Gemm becomes that and an Add."""
    from onnx import helper

    nodes = []
    for node in model.graph.node:
        plain = all(helper.get_attribute_value(a) == (a.name in ("alpha", "beta")) for a in node.attribute)
        if node.op_type != "Gemm" or len(node.input) < 3 or not plain:
            nodes.append(node)
            continue
        product = f"{node.output[0]}_product"
        nodes.append(helper.make_node("MatMul", node.input[:2], [product], product))
        nodes.append(helper.make_node("Add", [product, node.input[2]], node.output, node.name))

    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model


def blocks(accuracy_level: int, ops: tuple[str, ...] = ("MatMul",), symmetric: bool = True) -> Quantizer:
    def quantize(source: Path, path: Path, inputs: Tensors) -> None:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        options = {"block_size": BLOCK, "is_symmetric": symmetric, "accuracy_level": accuracy_level}
        quantizer = MatMulNBitsQuantizer(without_gemms(prepared(source, path)), op_types_to_quantize=ops, **options)
        quantizer.process()
        quantizer.model.save_model_to_file(str(path))

    return quantize


QDQ, QOPERATOR = static("QDQ", "QInt8"), static("QOperator", "QUInt8")

MODELS = {
    "minilm_dynamic": Model("MiniLM, dynamic int8, 128 tokens", "minilm", from_hub),
    "minilm_short_dynamic": Model("MiniLM, dynamic int8, 16 tokens", "minilm_short", from_hub),
    "resnet50_qdq": Model("ResNet-50, QDQ", "resnet50", QDQ),
    "mobilenet_v2_qdq": Model("MobileNetV2, QDQ", "mobilenet_v2", QDQ),
    "resnet18_qoperator": Model("ResNet-18, QOperator", "resnet18", QOPERATOR, ONLY_RUNTIME),
    "squeezenet_qoperator": Model("SqueezeNet 1.1, QOperator", "squeezenet", QOPERATOR, ONLY_RUNTIME),
    "minilm_qdq": Model("MiniLM, QDQ products", "minilm", static("QDQ", "QInt8", ["MatMul"])),
    "minilm_int4": Model("MiniLM, 4 bits, f32 activations", "minilm", blocks(0)),
    "minilm_int4_int8": Model("MiniLM, 4 bits, int8 activations", "minilm", blocks(4)),
    "lstm_tagger_dynamic": Model("a BiLSTM tagger, dynamic int8", "lstm_tagger", dynamic),
    "distilgpt2_int4": Model("distilgpt2's step, 4 bits", "distilgpt2", blocks(4, ("MatMul", "Gather"))),
    "inception_qdq": Model("Inception-v3, QDQ", "inception", QDQ, held_out=True),
    "unet_qdq": Model("U-Net, QDQ", "unet", static("QDQ", "QUInt8"), held_out=True),
    "regnet_qoperator": Model("RegNetY-800MF, QOperator", "regnet", QOPERATOR, ONLY_RUNTIME, held_out=True),
    "dinov2_dynamic": Model("DINOv2-small, dynamic int8", "dinov2", dynamic, held_out=True),
    "t5_int4": Model("T5-small's encoder, 4 bits with zero points", "t5", blocks(4, symmetric=False), held_out=True),
}


def write(model: Model, path: Path) -> Tensors:
    original = models.case(model.original, models.MODELS[model.original])
    original.make()
    inputs = original.files.read_inputs()

    logging.disable(logging.WARNING)
    model.quantize(original.files.model, path, inputs)
    Files(path.stem, path.parent).write_exact(original.files.model, inputs)
    return inputs


def case(name: str, model: Model) -> Case:
    files = Files(name)
    commands = {engine: files.load_command() for engine in ("kiln", *model.peers)}
    make = partial(files.write_once, partial(write, model))
    return Case(files, model.title, make, commands, model.held_out, approximate=True)


def cases() -> list[Case]:
    return [case(name, model) for name, model in MODELS.items()]
