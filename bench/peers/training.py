"""One Adam step of real models. Batch norms are folded into their convolutions and dropout is off, on both sides."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import models
import networks
import torch
import torch.nn.functional as F
from case import BUILD, Case, Files
from suite import Tensors

# Low enough that the timed steps do not learn the batch, after which gradients would be subnormal, and that engines
# stay close although Adam turns the rounding error of a gradient near zero into a whole step.
RATE = 3e-6
LOSSES = {"cross_entropy": F.cross_entropy, "mse": F.mse_loss}


@dataclass
class Task:
    title: str
    build: Callable[[], tuple[Any, Tensors]]  # the model, and its inputs with "labels" last
    held_out: bool = False
    loss: str = "cross_entropy"
    dynamo: bool = False

    def start(self) -> tuple[Any, Tensors]:
        """The same in every process."""
        torch.manual_seed(0)
        return self.build()


def folded(model: Any) -> Any:
    from torch.fx.experimental.optimization import fuse

    if not any(isinstance(part, torch.nn.BatchNorm2d) for part in model.modules()):
        return model
    return fuse(model.eval()).requires_grad_()  # the biases that folding adds would not be trained


def classifier(model: Any, batch: int, side: int, pretrained: bool = False) -> tuple[Any, Tensors]:
    images = torch.randn(batch, 3, side, side)
    model = folded(model.eval() if pretrained else networks.as_if_trained(model, images))
    return model, {"image": images.numpy(), "labels": torch.randint(1000, (batch,)).numpy()}


def sentiment() -> tuple[Any, Tensors]:
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = networks.OneOutput(models.from_transformers(name, "AutoModelForSequenceClassification"), "logits")
    return model.eval(), models.text(64, batch=8) | {"labels": torch.randint(2, (8,)).numpy()}


def unet() -> tuple[Any, Tensors]:
    model, inputs = classifier(networks.UNet(), 4, 128)
    return model, inputs | {"labels": models.normal(4, 2, 128, 128)}


TASKS = {
    "resnet18_step": Task(
        "ResNet-18, 16 of 128×128",
        lambda: classifier(models.from_timm("hf-hub:timm/resnet18.a1_in1k"), 16, 128, pretrained=True),
    ),
    "mobilenet_v2_step": Task(
        "MobileNetV2, 16 of 128×128", lambda: classifier(models.from_torchvision("mobilenet_v2"), 16, 128)
    ),
    "distilbert_step": Task("DistilBERT, 8×64 tokens", sentiment, dynamo=True),
    "regnet_step": Task(
        "RegNetY-400MF, 16 of 128×128",
        lambda: classifier(models.from_torchvision("regnet_y_400mf"), 16, 128),
        held_out=True,
    ),
    "unet_step": Task("U-Net, 4 of 128×128", unet, held_out=True, loss="mse"),
    "vit_step": Task(
        "ViT-tiny, 8 of 160×160",
        lambda: classifier(models.from_timm("vit_tiny_patch16_224", img_size=160), 8, 160),
        held_out=True,
    ),
}


def write(task: Task, path: Path) -> Tensors:
    model, inputs = task.start()
    models.export(model, {key: value for key, value in inputs.items() if key != "labels"}, path, task.dynamo, ["y"])
    return inputs


def make(task: Task, files: Files) -> None:
    """The step is written every time, since the importer and the gradients are part of what is timed."""
    files.write_once(partial(write, task))
    objective = ["--of", "y", "--loss", task.loss, "--label", "labels", "--optimizer", "adam", "--rate", str(RATE)]
    subprocess.run([BUILD / "kiln", "grad", files.model, *objective, "-o", files.path("kiln")], check=True)


def case(name: str, task: Task) -> Case:
    files = Files(name)
    commands = {"kiln": ["file", str(files.path("kiln")), str(files.inputs)]}
    commands |= {engine: ["training", name] for engine in ("torch", "torch.compile")}
    return Case(files, task.title, partial(make, task, files), commands, task.held_out)


def cases() -> list[Case]:
    return [case(name, task) for name, task in TASKS.items()]
