"""Arrays in a GPU's memory. Kiln has no type for them: results are allocated by the library of the arguments."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

import kiln._call as _call
from kiln._errors import invalid
from kiln._library import device_word, dtype_code, dtype_of

Shape = tuple[int, ...]
DL_CUDA, DL_CUDA_MANAGED = 2, 13
DEFAULT_STREAM = 1  # CUDA's legacy one, as DLPack and the driver both spell it
NOWHERE = np.empty(1, np.complex128)  # for an empty array, since a run with lengths refuses NULL


class DeviceArray:
    """A row-major array on the GPU, for as long as `owner` lasts."""

    __slots__ = ("address", "dtype", "library", "owner", "shape")

    def __init__(self, library: Library, owner: Any, address: int, dtype: np.dtype, shape: Shape) -> None:
        self.library, self.owner, self.dtype, self.shape = library, owner, dtype, shape
        self.address = NOWHERE.ctypes.data if 0 in shape else address

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Library:
    """One that only has DLPack, and so gets NumPy's arrays back. The C module calls its `methods`."""

    def __init__(self) -> None:
        self.methods = self.address, self.empty, self.stream, self.cut

    def address(self, x: Any, dtype: np.dtype, shape: Shape) -> int | None:
        """That of an argument, if it is this library's, has this form, and is ready as it is."""
        fits = type(x) is DeviceArray and x.library is self and x.dtype == dtype and x.shape == shape
        return x.address if fits else None

    def empty(self, dtype: np.dtype, shape: Shape) -> tuple[Any, int]:
        """Room for a result, and its address."""
        array = np.empty(shape, dtype)
        return array, array.ctypes.data

    def stream(self) -> int:
        """Where to queue a run. With 0 it goes to the default stream, and is waited for."""
        return 0

    def exported(self, x: Any) -> tuple[DeviceArray, bool, bool]:
        """Also whether it is row-major, and writable. The producer makes our stream wait for x's values."""
        stream = self.stream() or DEFAULT_STREAM
        try:
            capsule = x.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:
            capsule = x.__dlpack__(stream=stream)
        address, code, shape, is_row_major, is_writable = _call.read_capsule(capsule)
        return DeviceArray(self, capsule, address, dtype_of(code), shape), is_row_major, is_writable

    def taken(self, x: Any) -> DeviceArray:
        device_word(f"cuda:{x.__dlpack_device__()[1]}")
        array, is_row_major, _ = self.exported(x)
        return array if is_row_major else self.exported(self.row_major(x))[0]

    def row_major(self, x: Any) -> Any:
        raise invalid(f"an array on the GPU has to be row-major, and this {type(x).__name__} is not")

    def copy(self, x: Any) -> Any:
        return x.copy()

    def reshaped(self, x: Any, shape: Shape) -> Any:
        return x.reshape(shape)

    def cut(self, room: Any, shape: Shape) -> Any:
        """The result that a run has written to the start of `room`."""
        if tuple(room.shape) == shape:
            return room
        dense = self.reshaped(self.reshaped(room, (-1,))[: math.prod(shape)], shape)
        return self.copy(dense) if 2 * math.prod(shape) < math.prod(room.shape) else dense

    def on_host(self, x: Any) -> Any:
        """A copy that NumPy can read."""
        return np.asarray(x) if hasattr(x, "__array__") else np.from_dlpack(x, device="cpu")


class Standard(Library):
    """One with a namespace of the array API, which has no notion of a current stream."""

    def __init__(self, namespace: Any, device: Any) -> None:
        super().__init__()
        self.namespace, self.device = namespace, device

    def new(self, dtype: np.dtype, shape: Shape) -> Any:
        return self.namespace.empty(shape, dtype=getattr(self.namespace, dtype.name), device=self.device)

    def empty(self, dtype: np.dtype, shape: Shape) -> tuple[Any, int]:
        array = self.new(dtype, shape)
        seen, is_row_major, is_writable = self.exported(array)
        if seen.dtype != dtype or seen.shape != shape or not (is_row_major and is_writable):
            raise invalid(f"{self.namespace.__name__}.empty gives no writable {dtype}{list(shape)} for a result")
        return array, seen.address

    def copy(self, x: Any) -> Any:
        return self.namespace.asarray(x, copy=True)

    def reshaped(self, x: Any, shape: Shape) -> Any:
        return self.namespace.reshape(x, shape)


class CuPy(Library):
    def __init__(self, cupy: Any) -> None:
        super().__init__()
        self.cupy = cupy

    def empty(self, dtype: np.dtype, shape: Shape) -> tuple[Any, int]:
        array = self.cupy.empty(shape, dtype)
        return array, array.data.ptr

    def stream(self) -> int:
        return self.cupy.cuda.get_current_stream().ptr or DEFAULT_STREAM

    def row_major(self, x: Any) -> Any:
        return self.cupy.ascontiguousarray(x)

    def on_host(self, x: Any) -> Any:
        return x.get()


class Torch(Library):
    """Its tensors are used on its current stream, as by its own ops. That needs no export, which would take longer than
    a small run."""

    def __init__(self, torch: Any) -> None:
        super().__init__()
        self.plain_types, self.new = (torch.Tensor, torch.nn.Parameter), torch.empty
        self.device = torch.device("cuda", 0)
        self.own_dtype = functools.cache(lambda dtype: getattr(torch, dtype.name))
        self.numpy_dtype = functools.cache(lambda own: dtype_of(dtype_code(str(own).removeprefix("torch."))))
        self.stream_of = getattr(
            torch._C, "_cuda_getCurrentRawStream", lambda device: torch.cuda.current_stream(device).cuda_stream
        )

    def address(self, x: Any, dtype: np.dtype, shape: Shape) -> int | None:
        if type(x) not in self.plain_types:
            return super().address(x, dtype, shape)
        fits = x.shape == shape and x.dtype is self.own_dtype(dtype) and x.is_cuda and x.is_contiguous()
        return x.data_ptr() if fits and not (x.is_neg() or x.is_conj()) else None

    def empty(self, dtype: np.dtype, shape: Shape) -> tuple[Any, int]:
        tensor = self.new(shape, dtype=self.own_dtype(dtype), device=self.device)
        return tensor, tensor.data_ptr()

    def stream(self) -> int:
        return self.stream_of(0) or DEFAULT_STREAM

    def taken(self, x: Any) -> DeviceArray:
        if x.get_device():
            device_word(x.device)
        if x.is_neg() or x.is_conj() or not x.is_contiguous():
            x = x.detach().resolve_conj().resolve_neg().contiguous()
        return DeviceArray(self, x, x.data_ptr(), self.numpy_dtype(x.dtype), tuple(x.shape))

    def copy(self, x: Any) -> Any:
        return x.detach().clone()

    def on_host(self, x: Any) -> Any:
        return x.detach().cpu()


PLAIN = Library()
libraries: dict[Any, Library] = {}  # by their modules


def library_of(x: Any) -> Library | None:
    """None unless x is an array on an NVIDIA GPU."""
    if type(x) is np.ndarray:
        return None
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(x, torch.Tensor):
        is_cuda = x.is_cuda and not torch.version.hip
        return (libraries.get(torch) or libraries.setdefault(torch, Torch(torch))) if is_cuda else None
    try:
        if not hasattr(x, "__dlpack_device__") or x.__dlpack_device__()[0] not in (DL_CUDA, DL_CUDA_MANAGED):
            return None
    except BufferError:  # it is spread over several devices
        return None

    if cupy and isinstance(x, cupy.ndarray):
        return libraries.get(cupy) or libraries.setdefault(cupy, CuPy(cupy))
    if not hasattr(x, "__array_namespace__"):
        return PLAIN
    device_word(f"cuda:{x.__dlpack_device__()[1]}")  # before its device is kept for results
    namespace = x.__array_namespace__()
    return libraries.get(namespace) or libraries.setdefault(namespace, Standard(namespace, x.device))


def common_library(arguments: Iterable[Any], runs_on_gpu: bool) -> Library | None:
    """That of a call's arrays on the GPU. Another's could be freed while the run is still queued."""
    found = {x.library for x in arguments if type(x) is DeviceArray}
    if found and not runs_on_gpu:
        raise invalid(
            'an array is on the GPU, but this runs on the CPU; give device="cuda" to kiln.jit, the model or the session'
        )
    if len(found) > 1:
        raise invalid("the arrays on the GPU are of several libraries; convert them to one with its from_dlpack")
    return found.pop() if found else None
