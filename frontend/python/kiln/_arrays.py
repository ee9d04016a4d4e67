"""Arrays on their way in and out. Results on the host are NumPy arrays, which DLPack consumers take without a copy."""

import sys
from typing import Any

import numpy as np

from kiln._device import DeviceArray, library_of
from kiln._library import dtype_code, dtype_of, ffi, lib, shape_of


def is_array(x: Any) -> bool:
    is_foreign = (hasattr(x, "__dlpack__") or hasattr(x, "__array__")) and not isinstance(x, type)
    return isinstance(x, np.ndarray | np.generic) or is_foreign


def viewed_by_numpy(x: Any) -> np.ndarray:
    if isinstance(x, np.ndarray) and np.ma.is_masked(x):
        raise TypeError("Kiln has no masked arrays; pass x.filled(value), or the mask as an array of its own")
    torch = sys.modules.get("torch")
    if torch and isinstance(x, torch.Tensor):
        x = x.detach() if x.requires_grad else x
        x = x.resolve_conj().resolve_neg() if x.is_conj() or x.is_neg() else x
        return x.view(torch.int16).numpy().view(dtype_of(lib.KN_BF16)) if x.dtype == torch.bfloat16 else x.numpy()
    return np.from_dlpack(x) if hasattr(x, "__dlpack__") and not hasattr(x, "__array__") else np.asarray(x)


def as_array(x: Any) -> np.ndarray:
    """x as a row-major array on the host; a copy only if it is not that already. Lists of floats become float32."""
    library = library_of(x)
    return from_host(library.on_host(x) if library else x)


def as_argument(x: Any) -> np.ndarray | DeviceArray:
    """The same, but an array on the GPU stays there."""
    library = library_of(x)
    return library.taken(x) if library else from_host(x)


def copied(x: Any) -> Any:
    library = library_of(x)
    return library.copy(x) if library else from_host(x).copy()


def from_host(x: Any) -> np.ndarray:
    array = x if type(x) is np.ndarray else viewed_by_numpy(x)
    if not is_array(x) and array.dtype in (np.float64, np.complex128):
        array = array.astype(np.float32 if array.dtype == np.float64 else np.complex64)

    native = dtype_of(dtype_code(array.dtype if array.dtype.isnative else array.dtype.newbyteorder()))
    # NumPy has two types for each 64-bit integer, and a program knows only one.
    array = array.view(native) if array.dtype.isnative and type(array.dtype) is not type(native) else array
    is_ready = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
    return array if is_ready else np.array(array, native, order="C")


def address_of(array: np.ndarray) -> Any:
    """It keeps the array alive."""
    return ffi.from_buffer(array)


def described(name: str, array: np.ndarray) -> tuple[Any, ...]:
    """The fields of a kn_tensor, for as long as the array lasts."""
    return name, array.dtype, array.shape, address_of(array)


def viewed(data: Any, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """The array keeps `data`, a pointer, alive."""
    bytes_in_all = dtype.itemsize
    for size in shape:
        bytes_in_all *= size
    return np.ndarray(shape, dtype, ffi.buffer(data, bytes_in_all)) if bytes_in_all else np.empty(shape, dtype)


def copy_of(tensor: Any) -> np.ndarray:
    return viewed(tensor.data, dtype_of(tensor.dtype), shape_of(tensor.shape)).copy()
