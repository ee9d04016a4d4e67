"""Rows of models.py and training.py with products in bf16: beside Kiln in f32, PyTorch's autocast and OpenVINO."""

from collections.abc import Callable
from functools import partial
from typing import Any

import models
import networks
import torch
import training
from case import Case, Files
from suite import Tensors

STEPS = ("distilbert_step", "vit_step")


def encoder(name: str, kind: str = "AutoModel", part: str = "", output: str = "last_hidden_state") -> Callable[[], Any]:
    return lambda: networks.OneOutput(models.from_transformers(name, kind).get_submodule(part), output)


def swin() -> Any:
    """It is untrained, so it draws its numbers in the order of `models.untrained`."""
    example = torch.tensor(models.image()["image"])
    return networks.as_if_trained(models.from_timm("swin_tiny_patch4_window7_224"), example)


# What the rows' files were exported from.
MODULES: dict[str, Callable[[], Any]] = {
    "minilm": encoder("sentence-transformers/all-MiniLM-L6-v2"),
    "minilm_short": encoder("sentence-transformers/all-MiniLM-L6-v2"),
    "distilbert": encoder("distilbert/distilbert-base-uncased"),
    "distilgpt2": lambda: networks.DecodingStep(
        models.from_transformers("distilbert/distilgpt2", "AutoModelForCausalLM")
    ),
    "whisper": encoder("openai/whisper-tiny", part="encoder"),
    "vit": encoder("google/vit-base-patch16-224", "AutoModelForImageClassification", output="logits"),
    "swin": swin,
    "resnet50": lambda: training.folded(models.from_timm("hf-hub:timm/resnet50.a1_in1k")),
    "resnet18": lambda: training.folded(models.from_timm("hf-hub:timm/resnet18.a1_in1k")),
    "dinov2": encoder("facebook/dinov2-small"),
    "t5": encoder("google-t5/t5-small", "T5EncoderModel"),
}


def start_module(name: str) -> tuple[Any, Tensors]:
    """With the inputs in the order that it takes them."""
    import onnx

    files = Files(name)
    inputs = files.read_inputs()
    torch.manual_seed(0)
    return MODULES[name](), {declared.name: inputs[declared.name] for declared in onnx.load(files.model).graph.input}


def write_exact_step(name: str, files: Files) -> None:
    """After as many steps as the engines have taken when they are compared."""
    import with_torch
    import worker

    running, _ = worker.load(with_torch, "torch", "training", [name])
    worker.save(running, str(files.exact))


def in_bf16(original: Case, peers: dict[str, list[str]], write_exact: Callable[[Files], None]) -> Case:
    files = Files(f"{original.name}_bf16")

    def make() -> None:
        original.make()
        if not files.exact.exists() or files.exact.stat().st_mtime < original.files.inputs.stat().st_mtime:
            write_exact(files)

    commands = {engine: ["bf16", *words] for engine, words in ({"kiln": original.commands["kiln"]} | peers).items()}
    commands["f32"] = original.commands["kiln"]
    return Case(files, original.title, make, commands, original.held_out, approximate=True)


def inference(name: str) -> Case:
    original = models.case(name, models.MODELS[name])
    peers = {"openvino": original.commands["openvino"], "torch": ["module", name], "torch.compile": ["module", name]}
    return in_bf16(original, peers, lambda files: files.write_exact(original.files.model, original.files.read_inputs()))


def step(name: str) -> Case:
    original = training.case(name, training.TASKS[name])
    original.title = f"an Adam step of {original.title}"
    peers = {engine: original.commands[engine] for engine in ("torch", "torch.compile")}
    return in_bf16(original, peers, partial(write_exact_step, name))


def cases() -> list[Case]:
    return [*map(inference, MODULES), *map(step, STEPS)]
