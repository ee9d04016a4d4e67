"""An ONNX model that is imported with ranges and compiled once, through the shared library."""

import ctypes as c

import numpy as np

TYPES = ["bool", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "V2", "f4", "f8"]
INPUTS, OUTPUTS = 0, 1
FUSED, EAGER, REFERENCE = 0, 1, 2
UNSUPPORTED = 3


def structure(**fields):
    return type("Structure", (c.Structure,), {"_fields_": list(fields.items())})


Error = structure(status=c.c_int, message=c.c_char * 2044)
Shape = structure(rank=c.c_int, dims=c.c_int64 * 8)
Tensor = structure(name=c.c_char_p, dtype=c.c_int, shape=Shape, data=c.c_void_p)
Range = structure(name=c.c_char_p, low=c.c_int64, high=c.c_int64)
CompileOptions = structure(size=c.c_size_t, mode=c.c_int, matmul=c.c_int, cpu=c.c_char_p, flags=c.c_bool * 8)
Options = structure(
    size=c.c_size_t,
    dim_count=c.c_int,
    dims=c.c_void_p,
    input_count=c.c_int,
    inputs=c.POINTER(Tensor),
    copies=c.c_int,
    others=c.c_void_p * 3,
    range_count=c.c_int,
    ranges=c.POINTER(Range),
)


class KilnError(Exception):
    def __init__(self, error):
        super().__init__(error.message.decode())
        self.status = error.status


def example(name, x):
    shape = Shape(x.ndim, (c.c_int64 * 8)(*x.shape))
    return Tensor(name.encode(), [np.dtype(t) for t in TYPES].index(x.dtype), shape, x.ctypes.data)


class Ranged:
    def __init__(self, library, path, ranges, examples=None, mode=FUSED):
        """`ranges` has (low, high) by name."""
        self.kiln, self.owned = c.CDLL(str(library)), []
        self.kiln.kn_program_tensor.restype = c.POINTER(Tensor)
        self.kiln.kn_run.restype = c.c_bool

        given = [example(name, x) for name, x in (examples or {}).items()]
        listed = [Range(name.encode(), *ends) for name, ends in ranges.items()]
        options = Options(c.sizeof(Options), input_count=len(given), inputs=(Tensor * len(given))(*given))
        options.range_count, options.ranges = len(listed), (Range * len(listed))(*listed)

        model = self.make("kn_onnx_open", "kn_onnx_free", str(path).encode())
        graph = self.make("kn_onnx_import", "kn_graph_free", model, c.byref(options))
        how = CompileOptions(c.sizeof(CompileOptions), mode)
        self.program = self.make("kn_compile", "kn_program_free", graph, c.byref(how))
        self.runner = self.make("kn_runner_new", "kn_runner_free", self.program, None)

    def make(self, function, free, *arguments):
        error, call = Error(), getattr(self.kiln, function)
        call.restype = c.c_void_p
        handle = c.c_void_p(call(*arguments, c.byref(error)))
        if not handle:
            raise KilnError(error)
        self.owned.append((getattr(self.kiln, free), handle))
        return handle

    def __del__(self):
        for free, handle in reversed(self.owned):
            free(handle)

    def tensors(self, role):
        for i in range(self.kiln.kn_program_count(self.program, 0, role)):
            t = self.kiln.kn_program_tensor(self.program, 0, role, i).contents
            yield t.name.decode(), TYPES[t.dtype], t.shape.dims[: t.shape.rank]

    def run(self, feed):
        """`feed` has the lengths too. The outputs have their real shapes."""
        inputs = [np.array(feed[name], dtype, order="C") for name, dtype, _ in self.tensors(INPUTS)]
        outputs = {name: np.empty(shape, dtype) for name, dtype, shape in self.tensors(OUTPUTS)}
        pointers = [(c.c_void_p * len(xs))(*[x.ctypes.data for x in xs]) for xs in (inputs, outputs.values())]
        error = Error()
        if not self.kiln.kn_run(self.runner, *pointers, c.byref(error)):
            raise KilnError(error)

        for name in [name for name in outputs if name + ".shape" in outputs]:
            shape = outputs.pop(name + ".shape")
            outputs[name] = outputs[name].ravel()[: shape.prod()].reshape(shape)
        return outputs
