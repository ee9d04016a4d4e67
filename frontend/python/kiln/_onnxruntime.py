"""What scripts for ONNX Runtime use around a session, so that `import kiln as ort` is all that they need."""

from __future__ import annotations

import enum
import itertools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kiln._arrays import as_array
from kiln._errors import Error, invalid
from kiln._library import as_python, checked, device_word, ffi, lib

__all__ = [
    "ExecutionMode", "GraphOptimizationLevel", "IOBinding", "ModelMetadata", "OrtValue", "RunOptions", "SessionOptions",
    "get_all_providers", "get_available_providers", "get_device", "set_default_logger_severity",
]  # fmt: skip

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    """Where there is a GPU, this starts its driver."""
    return [CUDA, CPU] if lib.kn_device_available(lib.KN_DEVICE_CUDA, ffi.NULL) else [CPU]


def get_device() -> str:
    return "GPU" if CUDA in get_available_providers() else "CPU"


def set_default_logger_severity(level: int) -> None:
    """Kiln logs nothing."""


def device_for(providers: Sequence[Any] | None, options: Sequence[Any] | None, device: str | None) -> str:
    """That of the first provider that can run, unless one is given. As in ONNX Runtime, passing CUDA over warns."""
    pairs: Any = itertools.zip_longest(providers or (), options or (), fillvalue={})
    settings = dict((p, own) if isinstance(p, str) else p for p, own in pairs if p)
    wanted = {"cpu": [CPU], "cuda": [CUDA], None: [CPU, CUDA]}[device]
    names = [name for name in settings if name in wanted]
    if settings and not names:
        raise invalid(f"the providers {providers} leave out {' and '.join(wanted)}")
    if not names or names[0] == CPU:
        return device or "cpu"

    try:
        checked(lib.kn_device_available, "cuda")
    except Error as reason:
        if CPU not in names:
            raise
        warnings.warn(f"the session runs on the CPU: {reason}", RuntimeWarning, stacklevel=3)
        return "cpu"
    return device_word(f"cuda:{settings[CUDA].get('device_id', 0)}")


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """Only the first has an effect. The others tune ONNX Runtime, and those that would write a file are not here."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = True
    log_severity_level: int = 2
    log_verbosity_level: int = 0
    logid: str = ""
    entries: dict[str, str] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self.entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self.entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """A session compiles for the sizes that it meets anyway."""


@dataclass(slots=True)
class RunOptions:
    """None has an effect."""

    log_severity_level: int = 2
    log_verbosity_level: int = 0
    logid: str = ""


class ModelMetadata(NamedTuple):
    """What an ONNX model says about itself."""

    producer_name: str = ""
    domain: str = ""
    description: str = ""
    graph_name: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = {}


def metadata_of(onnx: Any) -> ModelMetadata:
    about = as_python(lib.kn_onnx_about_of(onnx)[0]) if onnx else {}
    notes = {note["key"]: note["value"] for note in about.pop("notes", ())}
    return ModelMetadata(**about, custom_metadata_map=notes)


def require_memory(device_type: str) -> None:
    if device_type != "cpu":
        raise invalid(
            f'a bound tensor is on the device "cpu", not {device_type!r}; give arrays on the GPU to Session.run'
        )


class OrtValue:
    """An array, which is not copied."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    @staticmethod
    def ortvalue_from_numpy(array: np.ndarray, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        require_memory(device_type)
        return OrtValue(as_array(array))

    def numpy(self) -> np.ndarray:
        return self._array

    def __array__(self, *arguments: Any, **keywords: Any) -> np.ndarray:
        return self._array.__array__(*arguments, **keywords)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def device_name(self) -> str:
        return "cpu"

    def update_inplace(self, array: np.ndarray) -> None:
        if (array.dtype, array.shape) != (self._array.dtype, self._array.shape):
            raise invalid(f"{array.dtype}{list(array.shape)} does not fit {self._array.dtype}{self.shape()}")
        self._array[...] = array


class IOBinding:
    """Inputs and outputs by name, for Session.run_with_iobinding. It is no faster than Session.run."""

    def __init__(self) -> None:
        self._inputs: dict[str, Any] = {}
        self._places: dict[str, OrtValue | None] = {}
        self._outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, array: np.ndarray) -> None:
        self._inputs[name] = array

    def bind_ortvalue_input(self, name: str, value: OrtValue) -> None:
        self._inputs[name] = value.numpy()

    def bind_output(self, name: str, device_type: str = "cpu", device_id: int = 0) -> None:
        require_memory(device_type)
        self._places[name] = None

    def bind_ortvalue_output(self, name: str, value: OrtValue) -> None:
        self._places[name] = value

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._places.clear()

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[np.ndarray]:
        return [x.numpy().copy() for x in self._outputs]

    def _fill_by(self, run: Callable[..., list[np.ndarray]]) -> None:
        if not self._places:
            raise invalid("no output is bound")
        pairs = list(zip(self._places.values(), run(list(self._places), self._inputs), strict=True))
        for place, array in pairs:
            if place is not None:
                place.update_inplace(array)
        self._outputs = [place or OrtValue(array) for place, array in pairs]
