"""ONNX Runtime, with its inputs and outputs bound once, as Kiln's are."""

import time
from functools import partial

import onnxruntime
from running import CORES, Running
from safetensors import numpy as safetensors
from suite import Tensors


def start(path: str, inputs: Tensors, sizes: dict[str, int]) -> Running:
    """The rival is told the sizes of the open dimensions, which Kiln knows too."""
    began = time.perf_counter()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    options.log_severity_level = 3
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    binding = session.io_binding()
    found: dict[str, int] = {}
    for declared in session.get_inputs():
        value = inputs[declared.name]
        aligned = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(value.shape), value.dtype)
        aligned.update_inplace(value)
        binding.bind_ortvalue_input(declared.name, aligned)
        found |= {dim: size for dim, size in zip(declared.shape, value.shape, strict=False) if isinstance(dim, str)}
    for declared in session.get_outputs():
        binding.bind_output(declared.name)

    return Running(
        partial(session.run_with_iobinding, binding),
        results=lambda _: binding.copy_outputs_to_cpu(),
        loading_seconds=time.perf_counter() - began,
        rival=partial(start, path, inputs, found) if found and not sizes else None,
    )


def load_file(path: str, inputs: str) -> Running:
    return start(path, safetensors.load_file(inputs), {})
