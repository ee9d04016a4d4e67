"""Running a model file, with the interface of ONNX Runtime's InferenceSession."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

import kiln._call as _call
from kiln._arrays import as_argument, is_array
from kiln._device import DeviceArray, common_library
from kiln._errors import error_of, invalid
from kiln._library import DTYPES, checked, dtype_of, ffi, lib, owned, shape_of, split_options, text
from kiln._onnxruntime import CPU, CUDA, IOBinding, ModelMetadata, device_for, metadata_of
from kiln._weights import Path

ONNX_TYPES = {"float32": "float", "float64": "double"}


class Argument(NamedTuple):
    """An input or an output of a model. An open dimension is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]
    dtype: np.dtype


def arguments_of(session: Any, role: int) -> list[Argument]:
    found = []
    for i in range(lib.kn_session_count(session, role)):
        t = lib.kn_session_tensor_at(session, role, i)
        names = [text(name) if name else None for name in t.dim_names]
        shape = [names[d] if size < 0 else size for d, size in enumerate(shape_of(t.shape))]
        dtype = dtype_of(t.dtype)
        found.append(Argument(text(t.name), f"tensor({ONNX_TYPES.get(dtype.name, dtype.name)})", shape, dtype))
    return found


class Session:
    """Runs an ONNX or .kiln model, on inputs of any size and from any number of threads. It compiles when it has to.

    Bytes are those of an ONNX model. Of ONNX Runtime's `sess_options` it takes the number of threads,
    and of its `providers` those for the CPU and for CUDA. Further options are the fields of kn_session_options,
    kn_compile_options and kn_runner_options, such as device="cuda", threads=1 or weights="tuned.safetensors".
    """

    __module__ = "kiln"

    def __init__(
        self,
        path_or_bytes: Path | bytes,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Any = None,
        **options: Any,
    ) -> None:
        options.setdefault("threads", getattr(sess_options, "intra_op_num_threads", 0))
        own, compiling, running = split_options(
            options, "kn_session_options", "kn_compile_options", "kn_runner_options"
        )
        self._device = compiling["device"] = device_for(providers, provider_options, compiling.get("device"))
        own.update(compile=compiling, run=running)

        if isinstance(path_or_bytes, bytes):
            source = ffi.from_buffer(path_or_bytes)
            handle = checked(lib.kn_session_from_onnx, checked(lib.kn_onnx_parse, source, len(source)), own)
            self._handle = owned(handle, lambda session: source and lib.kn_session_free(session))
        else:
            self._handle = owned(checked(lib.kn_session_open, path_or_bytes, own), lib.kn_session_free)

        self._inputs, self._outputs = (arguments_of(self._handle, role) for role in (lib.KN_INPUTS, lib.KN_OUTPUTS))
        self._address = int(ffi.cast("uintptr_t", self._handle))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a session cannot be copied or pickled; open the model again")

    def get_inputs(self) -> list[Argument]:
        """The inputs that each run has to supply."""
        return list(self._inputs)

    def get_outputs(self) -> list[Argument]:
        return list(self._outputs)

    def get_providers(self) -> list[str]:
        return [CUDA if self._device == "cuda" else CPU]

    def set_providers(self, providers: Sequence[Any] | None = None, provider_options: Any = None) -> None:
        if device_for(providers or self.get_providers(), provider_options, None) != self._device:
            raise invalid("a session stays on its device; open another with these providers")

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in self.get_providers()}

    def get_modelmeta(self) -> ModelMetadata:
        """All empty for a .kiln model."""
        return metadata_of(lib.kn_session_onnx(self._handle))

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        iobinding._fill_by(self.run)

    @property
    def compilations(self) -> int:
        """How many programs it has compiled so far."""
        return lib.kn_session_compilations(self._handle)

    def _array_for(self, name: str, x: Any) -> np.ndarray | DeviceArray:
        """Lists and numbers take the input's type, and arrays have to have it."""
        declared = None if is_array(x) else next((own.dtype for own in self._inputs if own.name == name), None)
        return as_argument(x if declared is None else np.array(x, declared))

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The named outputs, or all for None, for inputs by name. What only other outputs need is not computed.

        They are NumPy arrays, unless an input is on the GPU: then they are too, and of its kind.
        """
        try:
            outputs = _call.run_session(self._address, DTYPES, output_names, input_feed, None)
            if outputs is NotImplemented:
                arrays = {name: self._array_for(name, x) for name, x in input_feed.items()}
                library = common_library(arrays.values(), self._device == "cuda")
                outputs = _call.run_session(self._address, DTYPES, output_names, arrays, library and library.methods)
        except _call.RunFailure as failed:
            raise error_of(*failed.args) from None
        if outputs is NotImplemented:
            raise invalid(f"the names have to be strings, and an input has at most {lib.KN_MAX_RANK} axes")
        return outputs


InferenceSession = Session
