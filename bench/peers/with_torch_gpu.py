"""PyTorch on a GPU: the workloads, eager and compiled. In a dry run the device is the CPU."""

import os
from typing import Any

import numpy as np
import torch
from running import Running
from suite import Array
from with_torch import Model, as_tensors, workload_steps
from workloads import by_role

DEVICE = os.environ["KILN_BENCH_TORCH_DEVICE"]
COMPILE_MODES = {"torch.compile": "default", "torch.graphs": "reduce-overhead"}


def choose_precision(tf32: bool) -> None:
    torch.set_float32_matmul_precision("high" if tf32 else "highest")
    torch.backends.cudnn.allow_tf32 = tf32
    torch.backends.cudnn.benchmark = True


def compiled(model: Model, tensors: list[Array], mode: str) -> Any:
    """Like Kiln's, the inputs stay where they are, so a CUDA graph need not copy them."""
    for tensor in tensors:
        torch._dynamo.mark_static_address(tensor)
    forward = torch.compile(model, dynamic=False, mode=mode)
    if mode == "default":
        return forward

    def replay(*inputs: Array) -> Array:
        torch.compiler.cudagraph_mark_step_begin()
        return forward(*inputs)

    return replay


def load_gpu(engine: str, name: str, start: str, precision: str) -> Running:
    torch.compiler.reset()
    torch.cuda.empty_cache()
    choose_precision(precision == "tf32")
    with np.load(start) as stored, torch.device(DEVICE):
        inputs, weights = by_role(dict(stored))
        model = Model(name.removeprefix("large_"), weights, list(inputs), channels_last=engine == "torch.nhwc")
        tensors = as_tensors(inputs)

    forward = compiled(model, tensors, COMPILE_MODES[engine]) if engine in COMPILE_MODES else model
    running = workload_steps(model, forward, tensors)
    running.results = lambda results: [result.detach().cpu() for result in results]
    if DEVICE == "cuda":
        running.wait = torch.cuda.synchronize
    return running
