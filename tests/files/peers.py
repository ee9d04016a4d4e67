"""Passes files between Kiln and the reference safetensors and numpy packages:  peers.py CONVERT_TENSORS

Each case changes the format on the way, so that a fault in a reader cannot be undone by the same fault in a writer.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import zipfile

import ml_dtypes
import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

CONVERT = os.path.abspath(sys.argv[1])
TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
SHAPES = [(), (5,), (2, 0, 3), (3, 4), (2, 3, 1, 4, 1, 1, 2, 2)]
RANDOM = np.random.default_rng(0)


def convert(source, target):
    subprocess.run([CONVERT, source, target], check=True)


def random_array(dtype, shape):
    """Any bits, NaN payloads included."""
    size = np.dtype(dtype).itemsize * int(np.prod(shape))
    return RANDOM.integers(0, 2 if dtype == "?" else 256, size, np.uint8).view(dtype).reshape(shape)


def expect_same(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), (got.dtype, got.shape, want.dtype, want.shape)
    assert got.tobytes() == want.tobytes(), (got, want)


def from_npy():
    versions = itertools.cycle([(1, 0), (2, 0), (3, 0)])
    for dtype, shape, byte_order, order in itertools.product(TYPES, [*SHAPES, (700, 400)], "<>", "CF"):
        array = random_array(dtype, shape)
        stored = array.byteswap().view(array.dtype.newbyteorder()) if byte_order == ">" else array
        with open("x.npy", "wb") as file:
            np.lib.format.write_array(file, stored.copy(order), next(versions))
        convert("x.npy", "out.safetensors")
        want = array.reshape(-1).view("f8").reshape(*shape, 2) if dtype == "c16" else array
        expect_same(load_file("out.safetensors")["x"], want)
        convert("out.safetensors", "out.npy")
        expect_same(np.load("out.npy"), array)


def from_safetensors():
    arrays = {f"{t} é {s}": random_array(t, s) for t in [*TYPES[:-1], ml_dtypes.bfloat16] for s in SHAPES}
    for array in arrays.values():
        save_file({"x": array}, "x.safetensors")
        convert("x.safetensors", "out.npy")
        expect_same(np.load("out.npy"), array.astype("f4") if array.dtype == ml_dtypes.bfloat16 else array)
    metadata = {"format": "pt", "note": 'a "quote", \\, \n and \U0001f525'}
    save_file(arrays, "all.safetensors", metadata)
    convert("all.safetensors", "out.safetensors")
    with safe_open("out.safetensors", "np") as file:
        assert file.metadata() == metadata
        assert sorted(file.keys()) == sorted(arrays)
        for name, array in arrays.items():
            expect_same(file.get_tensor(name), array)
    save_file({}, "none.safetensors")
    convert("none.safetensors", "out.safetensors")
    assert load_file("out.safetensors") == {}


def through_npz():
    arrays = {f"{t}/é {s}": random_array(t, s) for t in TYPES for s in [*SHAPES, (300, 100)]}
    arrays["fortran"] = np.asfortranarray(random_array("i4", (3, 5)))
    for write in np.savez, np.savez_compressed:
        write("in.npz", **arrays)
        convert("in.npz", "between.safetensors")
        convert("between.safetensors", "out.npz")
        with zipfile.ZipFile("out.npz") as archive:
            assert archive.testzip() is None
        with np.load("out.npz") as back:
            assert sorted(back) == sorted(arrays)
            for name, array in arrays.items():
                expect_same(back[name], array)
    np.savez("in.npz")
    convert("in.npz", "out.npz")
    assert not np.load("out.npz").files


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    from_npy()
    from_safetensors()
    through_npz()
