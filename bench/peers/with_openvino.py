"""OpenVINO, tuned for latency, on static shapes, and held to f32 unless a row asks for bf16."""

import sys
import time
from functools import partial

from running import CORES, Running
from safetensors import numpy as safetensors

# The model converter is not needed, and importing it reports to Intel.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
import openvino  # noqa: E402

SETTINGS = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": CORES}


def load_file(path: str, inputs_path: str, bf16: bool = False) -> Running:
    inputs = safetensors.load_file(inputs_path)
    began = time.perf_counter()
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: openvino.PartialShape(list(value.shape)) for name, value in inputs.items()})
    settings = SETTINGS | {"INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()

    for name, value in inputs.items():
        request.get_tensor(name).data[...] = value
    return Running(
        partial(request.infer, share_outputs=True),
        results=lambda _: [tensor.data for tensor in request.output_tensors],
        loading_seconds=time.perf_counter() - began,
    )
