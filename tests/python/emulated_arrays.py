"""Small array libraries over the emulated GPU's memory, which the host cannot touch without a crash.

The emulator runs a stream's work as late as it may, so a consumer that ignores the stream protocol reads NaN.
"""

import ctypes as c
import gc
import math
import types

import numpy as np

driver = c.CDLL("libcuda.so.1")
COUNTERS = (
    "calls kernel_launches graph_launches kernels_run gemms_32f gemms_64f gemms_tf32 gemms_16bf bytes_to_device"
    " bytes_to_host bytes_within_device synchronizations complaints"
)


class Counters(c.Structure):
    _fields_ = [(name, c.c_int64) for name in COUNTERS.split()] + [("room_for_more", c.c_int64 * 32)]


driver.emulator_get_counters.restype = Counters
counters = driver.emulator_get_counters


def reset_counters():
    gc.collect()  # freeing a runner waits for it
    driver.emulator_reset_counters()


def call(name, *arguments):
    assert getattr(driver, name)(*(c.c_uint64(x) if isinstance(x, int) else x for x in arguments)) == 0


def made(name, *arguments):
    handle = c.c_uint64()
    call(name, c.byref(handle), *arguments)
    return handle.value


def new_stream():
    return made("cuStreamCreate", 1)  # it does not wait for the default one


call("cuInit", 0)
call("cuCtxPushCurrent_v2", made("cuDevicePrimaryCtxRetain", 0))
now = types.SimpleNamespace(stream=new_stream())  # on which all of these libraries work


class DLTensor(c.Structure):
    _fields_ = [
        ("data", c.c_uint64),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    ]


class Versioned(c.Structure):
    _fields_ = [("version", c.c_uint32 * 2), ("manager", c.c_void_p * 2), ("flags", c.c_uint64), ("tensor", DLTensor)]


new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))
NAMES = b"dltensor", b"dltensor_versioned"


class Memory:
    """It is never freed, since that would wait for the device."""

    gpu = 0

    def __init__(self, shape, dtype, pointer=None, is_transposed=False):
        self.shape, self.element, self.is_transposed = tuple(shape), np.dtype(dtype), is_transposed
        self.bytes = math.prod(shape) * self.element.itemsize
        self.pointer = made("cuMemAlloc_v2", self.bytes) if pointer is None and self.bytes else pointer or 0

    @classmethod
    def of(cls, values, dtype=np.float32):
        """Its values only arrive with a copy that is still queued."""
        values = np.asarray(values, dtype)
        staged = cls(values.shape, dtype)
        if staged.bytes:
            call("cuMemcpyAsync", staged.pointer, values.ctypes.data, staged.bytes, now.stream)
            call("cuStreamSynchronize", now.stream)
        return staged.copy()

    def copy(self):
        other = type(self)(self.shape, self.element)
        if self.bytes:
            call("cuMemcpyAsync", other.pointer, self.pointer, self.bytes, now.stream)
        return other

    def get(self):
        values = np.empty(self.shape, self.element, order="F" if self.is_transposed else "C")
        if self.bytes:
            call("cuMemcpyAsync", values.ctypes.data, self.pointer, self.bytes, now.stream)
        call("cuStreamSynchronize", now.stream)
        return values

    def reshape(self, shape):
        return type(self)((math.prod(self.shape),) if shape == (-1,) else shape, self.element, self.pointer)

    def __getitem__(self, start):
        return type(self)((start.stop,), self.element, self.pointer)

    @property
    def T(self):
        return type(self)(self.shape[::-1], self.element, self.pointer, is_transposed=True)

    def contiguous(self):
        return self.of(np.ascontiguousarray(self.get()), self.element)


class Old(Memory):
    """A producer from before DLPack 1.0, with no namespace."""

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, *, stream=None):
        return self.capsule(stream, False)

    def capsule(self, stream, is_versioned, flags=0):
        assert stream != 0, "the standard forbids it"
        if stream != -1:
            event = made("cuEventCreate", 2)
            call("cuEventRecord", event, now.stream)
            call("cuStreamWaitEvent", stream or 1, event, 0)

        sizes = c.c_int64 * len(self.shape)
        code, strides = "iuf..cb".index(self.element.kind), None
        if self.is_transposed:
            strides = sizes(1, self.shape[0])
        tensor = DLTensor(max(self.pointer - 64, 0), (2, self.gpu), len(self.shape), code, 8 * self.element.itemsize, 1)
        tensor.shape, tensor.strides, tensor.byte_offset = sizes(*self.shape), strides, self.pointer - tensor.data
        self.exported = tensor, Versioned((1, 1), (None, None), flags, tensor)
        return new_capsule(c.addressof(self.exported[is_versioned]), NAMES[is_versioned], None)


class Array(Old):
    """As the array API has it."""

    device, flags = "the GPU", 0

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device is not None:
            return self.get().__dlpack__(max_version=max_version)
        return self.capsule(stream, max_version >= (1, 0), self.flags)

    def __array_namespace__(self):
        return standard


DTYPE_NAMES = ("bool", "int64", "float32", "float64")
standard = types.ModuleType("standard")
vars(standard).update({name: name for name in DTYPE_NAMES})
standard.empty = lambda shape, *, dtype, device: Array(shape, dtype).copy()  # which it is still filling
standard.reshape = Array.reshape
standard.asarray = lambda x, *, copy: x.copy()


class CuPyArray(Array):
    data = property(lambda self: types.SimpleNamespace(ptr=self.pointer))


cupy = types.ModuleType("cupy")
cupy.ndarray, cupy.empty, cupy.ascontiguousarray = CuPyArray, CuPyArray, CuPyArray.contiguous
cupy.cuda = types.SimpleNamespace(get_current_stream=lambda: types.SimpleNamespace(ptr=now.stream))


class Tensor(Memory):
    """What Kiln uses of PyTorch's. test_torch.py holds that against the real one."""

    is_cuda = True
    dtype = property(lambda self: getattr(torch, self.element.name))
    device = property(lambda self: f"cuda:{self.gpu}")
    is_neg = is_conj = lambda self: False
    detach = resolve_conj = resolve_neg = lambda self: self
    clone, cpu = Memory.copy, Memory.get

    def __dlpack__(self, **_):
        raise AssertionError("that is slow")

    def is_contiguous(self):
        return not self.is_transposed

    def data_ptr(self):
        return self.pointer

    def get_device(self):
        return self.gpu


torch = types.ModuleType("torch")
vars(torch).update({name: f"torch.{name}" for name in DTYPE_NAMES})
torch.Tensor, torch.nn, torch.version = Tensor, types.SimpleNamespace(Parameter=Tensor), types.SimpleNamespace(hip=None)
torch.device = lambda kind, number: f"{kind}:{number}"
torch.empty = lambda shape, *, dtype, device: Tensor(shape, dtype.removeprefix("torch."))
torch._C = types.SimpleNamespace(_cuda_getCurrentRawStream=lambda device: now.stream)
