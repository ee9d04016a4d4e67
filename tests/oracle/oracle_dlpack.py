"""Binds the DLPack tensors that PyTorch itself makes, of every element type and of several layouts."""

import ctypes as C

import numpy as np
import torch
from kiln import DTYPES, Error, Graph, kn

LAYOUTS = {
    "row-major": lambda t: t.flatten()[:12].reshape(3, 4),
    "transposed": lambda t: t[:4, :3].T,
    "stepped": lambda t: t[1::2, ::2][:3, :4],
    "repeated": lambda t: t[2, 1:5].expand(3, 4),
}
capsule_pointer = C.PYFUNCTYPE(C.c_void_p, C.py_object, C.c_char_p)(("PyCapsule_GetPointer", C.pythonapi))


def bind(binding, role, name, tensor, error):
    capsule = torch.utils.dlpack.to_dlpack(tensor)
    assert kn.bind_dlpack(binding, role, name, capsule_pointer(capsule, b"dltensor"), error), error.message


def check(dtype):
    error = Error()
    with Graph() as g:
        kn.output("y", kn.flip(kn.input(g, "x", dtype, (3, 4)), 1))
        program = kn.compile(g, None, error)
    runner = kn.runner_new(program, None, error)
    binding = kn.binding_new(runner, None, error)
    numbers = torch.from_numpy(np.random.default_rng(0).integers(0, 5, (8, 8))).to(getattr(torch, dtype.name))
    for source in LAYOUTS:
        for destination in LAYOUTS.keys() - {"repeated"}:
            x, y = LAYOUTS[source](numbers), LAYOUTS[destination](torch.zeros_like(numbers))
            bind(binding, kn.INPUTS, "x", x, error)
            bind(binding, kn.OUTPUTS, "y", y, error)
            assert kn.binding_run(binding, error), error.message
            assert y.tolist() == [row[::-1] for row in x.tolist()], (dtype, source, destination)
    kn.binding_free(binding)
    kn.runner_free(runner)
    kn.program_free(program)


if __name__ == "__main__":
    for dtype in DTYPES:
        check(dtype)
    print(f"DLPack tensors of {len(DTYPES)} types agree")
