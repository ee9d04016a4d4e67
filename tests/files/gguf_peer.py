"""Kiln's reading of what the gguf package writes:  gguf_peer.py CONVERT_TENSORS DECODE_BLOCKS

With --samples FOLDER, it writes the small files that test_gguf.c reads instead.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (lets safetensors read BF16)
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Value
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

FLOATS = [Type.F32, Type.F16, Type.BF16]
BLOCKS = [Type.Q8_0, Type.Q4_0, Type.Q4_1, Type.Q5_0, Type.Q5_1, Type.Q4_K, Type.Q5_K, Type.Q6_K]
OTHERS = {Type.I8: "i1", Type.I16: "i2", Type.I32: "i4", Type.I64: "i8", Type.F64: "f8"}
RANDOM = np.random.default_rng(0)

METADATA = {
    "u8": (255, Value.UINT8),
    "i8": (-128, Value.INT8),
    "u16": (65535, Value.UINT16),
    "i16": (-32768, Value.INT16),
    "u32": (2**32 - 1, Value.UINT32),
    "i32": (-(2**31), Value.INT32),
    "u64": (2**64 - 1, Value.UINT64),
    "i64": (-(2**63), Value.INT64),
    "f32": (0.15625, Value.FLOAT32),
    "f64": (0.1, Value.FLOAT64),
    "bool": (True, Value.BOOL),
    "string": ('é "\n', Value.STRING),
    "strings": (['"\\', "\0\n", "é\U0001f642", ""], Value.ARRAY),
    "reals": ([1.5, float("-inf")], Value.ARRAY),
    "nested": ([[1, -2], [3]], Value.ARRAY),
}


def random_bytes(kind, *shape):
    """Any bits, so that scales are also subnormal, infinite or NaN. The last dimension counts blocks."""
    return RANDOM.integers(0, 256, (*shape[:-1], shape[-1] * gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)


def values_of(stored, kind):
    with np.errstate(all="ignore"):
        return gguf.dequantize(stored, kind)


def write(path, tensors, alignment=None, **options):
    writer = gguf.GGUFWriter(path, "sample", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for key, (value, kind) in METADATA.items():
        writer.add_key_value(key, value, kind)
    for name, (stored, kind) in tensors.items():
        writer.add_tensor(name, stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_samples(folder):
    tensors = {
        kind.name: (random_bytes(kind, 2, 1 if kind.name.endswith("K") else 2), kind) for kind in FLOATS + BLOCKS
    }
    values = {name: values_of(*tensor) for name, tensor in tensors.items()}
    assert all(np.isfinite(each).all() for each in values.values())
    write(folder / "sample.gguf", tensors)
    save_file(values, folder / "sample_values.safetensors")


def convert(source, target, program=1):
    done = subprocess.run([sys.argv[program], source, target], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def expect_same_floats(got, want, name):
    assert (got.dtype, got.shape) == (np.float32, want.shape), (name, got.dtype, got.shape, want.shape)
    assert ((got.view("u4") == want.view("u4")) | (np.isnan(got) & np.isnan(want))).all(), name


def every_type():
    shapes = [(3,), (1, 1), (130, 7), (2, 3, 4, 5)]
    tensors = {
        f"{kind.name} {shape}": (random_bytes(kind, *shape), kind) for kind in FLOATS + BLOCKS for shape in shapes
    }
    for alignment in [None, 1, 4096]:
        write("all.gguf", tensors, alignment)
        convert("all.gguf", "all.safetensors")
        convert("all.safetensors", "decoded.npz")
        convert("all.gguf", "compiled.safetensors", program=2)

        kept, decoded, compiled = (
            load_file("all.safetensors"),
            np.load("decoded.npz"),
            load_file("compiled.safetensors"),
        )
        for name, (stored, kind) in tensors.items():
            assert kept[name].tobytes() == stored.tobytes(), name
            expect_same_floats(decoded[name].astype("f4"), values_of(stored, kind), name)
            expect_same_floats(compiled[name], values_of(stored, kind), name)


def plain_types_and_metadata():
    tensors = {kind.name: (random_bytes(kind, 2, 3).view(dtype), kind) for kind, dtype in OTHERS.items()}
    write("plain.gguf", tensors)
    convert("plain.gguf", "plain.safetensors")

    with safe_open("plain.safetensors", "numpy") as file:
        for name, (stored, _) in tensors.items():
            got = file.get_tensor(name)
            assert (got.dtype, got.shape, got.tobytes()) == (stored.dtype, stored.shape, stored.tobytes()), name
        for key, (value, kind) in METADATA.items():
            text = file.metadata()[key]
            assert (text if kind == Value.STRING else json.loads(text)) == value, (key, text)


def split_models():
    tensors = {kind.name: (random_bytes(kind, 3, 2), kind) for kind in BLOCKS}
    for parts, small_first in [(3, False), (4, True)]:
        write("split.gguf", tensors, split_max_tensors=3, small_first_shard=small_first)
        convert(f"split-00001-of-{parts:05}.gguf", "joined.safetensors")
        joined = load_file("joined.safetensors")
        assert {name: each.tobytes() for name, each in joined.items()} == {
            n: t[0].tobytes() for n, t in tensors.items()
        }


def expect_refusal(cause):
    done = subprocess.run([sys.argv[1], "refused.gguf", "unwritten.safetensors"], capture_output=True, text=True)
    assert done.returncode == 1 and cause in done.stderr, (cause, done.stderr)


def refusals():
    for kind in set(Type) - {*FLOATS, *BLOCKS, *OTHERS}:
        write("refused.gguf", {"w": (random_bytes(kind, 1, 1), kind)})
        expect_refusal(f"has the type {kind.name},")
    write("refused.gguf", {}, endianess=gguf.GGUFEndian.BIG)
    expect_refusal("big-endian")


def main():
    if sys.argv[1] == "--samples":
        return write_samples(Path(sys.argv[2]))

    sys.argv[1:] = map(os.path.abspath, sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for case in [every_type, plain_types_and_metadata, split_models, refusals]:
            case()
            print(f"{case.__name__}: passed")


if __name__ == "__main__":
    main()
