"""The suite in PyTorch, eager and compiled, and exported from there for ONNX Runtime."""

import os
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from suite import DIFFERENTIATED, Array, Suite, Tensors

Step = Callable[[], list[Array]]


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


def torch_step(name: str, inputs: Tensors, weights: Tensors, compiled: bool) -> Step:
    model = Model(name, weights, list(inputs), channels_last=True)
    tensors = as_tensors(inputs)
    inference = not name.endswith(("_train", "_grad"))
    torch.set_grad_enabled(not inference)
    forward: Any = model.eval() if inference else model
    if compiled:
        from torch._inductor.cpu_vec_isa import pick_vec_isa

        if not pick_vec_isa():
            raise SystemExit("torch.compile found no vector instruction set here, so its times would be unfair")
        torch.compiler.reset()
        forward = torch.compile(forward, dynamic=False, options={"freezing": inference})
    if inference:
        return lambda: [forward(*tensors)]
    if name in DIFFERENTIATED:
        wanted = [tensors[list(inputs).index(key)].requires_grad_() for key in DIFFERENTIATED[name]]
        return lambda: list(torch.autograd.grad(forward(*tensors), wanted))
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)

    def train() -> list[Array]:
        optimizer.zero_grad()
        loss = forward(*tensors)
        loss.backward()
        optimizer.step()
        return [loss.detach()]

    return train


def export_onnx(name: str, inputs: Tensors, weights: Tensors, path: str) -> None:
    model = Model(name, weights, list(inputs), channels_last=False).eval()
    torch.onnx.export(model, tuple(as_tensors(inputs)), path, input_names=list(inputs), verbose=False)


def onnx_step(name: str, inputs: Tensors, weights: Tensors, path: str) -> Step:
    import onnxruntime

    if not os.path.exists(path):
        export_onnx(name, inputs, weights, path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, inputs)
