"""PyTorch, eager and compiled: the workloads, which are also exported from here, training steps and single ops."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from running import Running
from suite import DIFFERENTIATED, Array, Suite, Tensors
from workloads import files_of, read_start


class Model(Suite, torch.nn.Module):
    relu, tanh, gelu = staticmethod(F.relu), staticmethod(torch.tanh), staticmethod(F.gelu)
    cross_entropy, embed = staticmethod(F.cross_entropy), staticmethod(F.embedding)

    def __init__(self, name: str, weights: Tensors, keys: list[str], channels_last: bool) -> None:
        torch.nn.Module.__init__(self)
        self.name, self.keys = name, keys
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.w = {}
        for key, value in weights.items():
            tensor = torch.tensor(value)
            self.w[key] = torch.nn.Parameter(self.image(tensor) if tensor.ndim == 4 else tensor)
            self.register_parameter(key.replace(".", "_"), self.w[key])
        if name == "lstm_infer":
            self.cell = torch.nn.LSTM(16, 64)
            self.cell.load_state_dict({"{1}_{0}_l0".format(*key.split(".")): value for key, value in self.w.items()})

    def forward(self, *inputs: Array) -> Array:
        return getattr(self, self.name)(dict(zip(self.keys, inputs, strict=True)))

    def row_softmax(self, x: Array) -> Array:
        return x.softmax(-1)

    def linear(self, x: Array, name: str) -> Array:
        return F.linear(x, self.w[f"{name}.weight"], self.w[f"{name}.bias"])

    def normalize(self, x: Array, weight: Array, bias: Array) -> Array:
        return F.layer_norm(x, weight.shape, weight, bias)

    def attend(self, q: Array, k: Array, v: Array, causal: bool) -> Array:
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal)

    def lstm(self, x: Array) -> Array:
        return self.cell(x)[0]

    def image(self, x: Array) -> Array:
        return x.contiguous(memory_format=self.layout)

    def conv(self, x: Array, name: str, stride: int) -> Array:
        weight = self.w[f"{name}.weight"]
        return F.conv2d(x, weight, self.w[f"{name}.bias"], stride, weight.shape[-1] // 2)

    def pool(self, x: Array, size: int, padding: int) -> Array:
        return F.max_pool2d(x, size, 2, padding)

    def flatten(self, x: Array) -> Array:
        return x.flatten(1)

    def average(self, x: Array) -> Array:
        return x.mean((2, 3))


def as_tensors(inputs: Tensors) -> list[Array]:
    return [torch.tensor(x, dtype=torch.int64 if x.dtype.kind == "i" else None) for x in inputs.values()]


class ExportedModel(Model):
    """The exporter takes a parameter that is reached through a plain dictionary for a constant."""

    def forward(self, *inputs: Array) -> Array:
        kept, self.w = self.w, {key: getattr(self, key.replace(".", "_")) for key in self.w}
        result = super().forward(*inputs)
        self.w = kept
        return result


def export_workload(name: str, inputs: Tensors, weights: Tensors, path: Path) -> Tensors:
    model, tensors = ExportedModel(name, weights, list(inputs), channels_last=False).eval(), as_tensors(inputs)
    torch.onnx.export(model, tuple(tensors), path, input_names=list(inputs), verbose=False, external_data=False)
    return {key: tensor.numpy() for key, tensor in zip(inputs, tensors, strict=True)}


def compile_fairly(forward: Callable[..., Any], inference: bool) -> Any:
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    if not pick_vec_isa():
        raise SystemExit("torch.compile found no vector instruction set here, so its times would be unfair")
    torch.compiler.reset()
    return torch.compile(forward, dynamic=False, options={"freezing": inference})


def adam_steps(model: Any, forward: Callable[[], list[Array]], rate: float) -> Running:
    """The last result of `forward` is the loss."""
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)

    def step() -> list[Array]:
        optimizer.zero_grad()
        results = forward()
        results[-1].backward()
        optimizer.step()
        return results

    return Running(step, lambda results: [result.detach() for result in results])


def is_inference(name: str) -> bool:
    return not name.endswith(("_train", "_grad"))


def workload_steps(model: Model, forward: Callable[..., Array], tensors: list[Array]) -> Running:
    inference = is_inference(model.name)
    torch.set_grad_enabled(not inference)
    model.train(not inference)

    if inference:
        return Running(lambda: [forward(*tensors)])
    if model.name in DIFFERENTIATED:
        wanted = [tensors[model.keys.index(key)].requires_grad_() for key in DIFFERENTIATED[model.name]]
        return Running(lambda: torch.autograd.grad(forward(*tensors), wanted))
    return adam_steps(model, lambda: [forward(*tensors)], 1e-3)


def load_workload(name: str, compiled: bool = False) -> Running:
    inputs, weights = read_start(files_of(name))
    model = Model(name, weights, list(inputs), channels_last=True)
    return workload_steps(model, compile_fairly(model, is_inference(name)) if compiled else model, as_tensors(inputs))


def channels_last(inputs: Tensors) -> list[Array]:
    """For images, and not for a cache of keys."""
    pairs = zip(inputs, as_tensors(inputs), strict=True)
    return [x.contiguous(memory_format=torch.channels_last) if name == "image" else x for name, x in pairs]


def load_module(name: str, compiled: bool = False, bf16: bool = False) -> Running:
    """The weights of products are cast beforehand, which autocast would do in each run."""
    from bf16 import start_module

    torch.set_grad_enabled(False)
    model, inputs = start_module(name)
    model, tensors = model.eval().to(memory_format=torch.channels_last), channels_last(inputs)
    for part in model.modules():
        if bf16 and type(part).__name__ in ("Linear", "Conv1d", "Conv2d", "Conv1D"):
            for key, value in part.named_parameters(recurse=False):
                setattr(part, key, torch.nn.Parameter(value.bfloat16()))  # a table that is tied to it stays in f32
    forward = compile_fairly(model, True) if compiled else model

    def step() -> Any:
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            return forward(*tensors)

    return Running(step, lambda y: [part.float() for part in ([y] if isinstance(y, torch.Tensor) else y)])


def load_training(name: str, compiled: bool = False, bf16: bool = False) -> Running:
    from training import LOSSES, RATE, TASKS

    torch.set_grad_enabled(True)
    model, inputs = TASKS[name].start()
    model, loss = model.to(memory_format=torch.channels_last), LOSSES[TASKS[name].loss]
    tensors = [x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in as_tensors(inputs)]

    def predict(*inputs_and_labels: Array) -> list[Array]:
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            prediction = model(*inputs_and_labels[:-1]).float()
        return [prediction.detach(), loss(prediction, inputs_and_labels[-1])]

    return adam_steps(model, partial(compile_fairly(predict, False) if compiled else predict, *tensors), RATE)


def load_op(name: str) -> Running:
    from ops import sized_ops

    torch.set_grad_enabled(False)
    row = sized_ops()[name]
    assert row.op.torch
    arguments = [
        value.tolist() if operand.kind == "setting" else torch.tensor(value)
        for operand, value in zip(row.operands, row.draw(), strict=True)
    ]
    return Running(partial(row.op.torch, *arguments), lambda y: [y] if isinstance(y, torch.Tensor) else list(y))
