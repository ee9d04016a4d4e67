"""Times each op of op_table.py with a run-time length on each axis in turn, against a program of the exact size.

Axes of one size share the length, whose bound is `--factor` times that size. The pattern selects rows by name.
"""

import argparse
import math
import re
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import kiln
import numpy as np
import onnx
from kiln._library import checked, dtype_of, ffi, lib, owned, plain, shape_of, text
from op_table import OPS
from ops import sized_ops
from suite import Array, Tensors

ROUNDS, SECONDS_A_ROUND = 15, 0.004
LENGTH = "length"
TARGET = 1.2


def graph_of(path: Path, options: dict[str, Any], wrt: str | None) -> Any:
    """With `wrt`, it also gives the gradient of the first output's squares."""
    model = owned(checked(lib.kn_onnx_open, path), lib.kn_onnx_free)
    graph = owned(checked(lib.kn_onnx_import, model, options), lib.kn_graph_free)
    if wrt:
        y = lib.kn_graph_find(graph, lib.KN_OUTPUTS, lib.kn_graph_name(graph, lib.KN_OUTPUTS, 0))
        x = plain(lib.kn_graph_find, graph, "inputs", wrt)
        lib.kn_output(b"gradient", lib.kn_grad(lib.kn_sum(lib.kn_mul(y, y)), x))
    return graph


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    size = math.prod(shape) * dtype.itemsize
    room = np.empty(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def aligned_copy(x: Array) -> Array:
    copy = aligned(x.shape, x.dtype)
    copy[...] = x
    return copy


class Engine:
    def __init__(self, graph: Any, inputs: Tensors) -> None:
        self.program = owned(checked(lib.kn_compile, graph, {}), lib.kn_program_free)
        self.runner = owned(checked(lib.kn_runner_new, self.program, None), lib.kn_runner_free)
        self.inputs = [inputs[text(t.name)] for t in self.tensors(lib.KN_INPUTS)]
        self.outputs = [aligned(shape_of(t.shape), dtype_of(t.dtype)) for t in self.tensors(lib.KN_OUTPUTS)]
        self.pointers = [
            ffi.new("void *[]", [ffi.cast("void *", x.ctypes.data) for x in arrays])
            for arrays in (self.inputs, self.outputs)
        ]
        checked(lib.kn_run, self.runner, *self.pointers)

    def tensors(self, role: int) -> list[Any]:
        count = lib.kn_program_count(self.program, 0, role)
        return [lib.kn_program_tensor(self.program, 0, role, i) for i in range(count)]

    def seconds(self) -> float:
        inputs, outputs = self.pointers
        lib.kn_run(self.runner, inputs, outputs, ffi.NULL)
        runs, start = 0, time.perf_counter()
        while (spent := time.perf_counter() - start) < SECONDS_A_ROUND:
            lib.kn_run(self.runner, inputs, outputs, ffi.NULL)
            runs += 1
        return spent / runs


def with_open_size(path: Path, size: int) -> Path:
    model = onnx.load(path)
    for x in model.graph.input:
        for dim in x.type.tensor_type.shape.dim:
            if dim.dim_value == size:
                dim.dim_param = LENGTH
    for y in model.graph.output:
        y.type.tensor_type.ClearField("shape")
    model.graph.ClearField("value_info")
    onnx.save(model, opened := path.with_name("open.onnx"))
    return opened


def pairs(folder: Path, pattern: str, factor: int, gradient: bool) -> Iterator[tuple[str, Any, Any, Tensors]]:
    """For each op at its last size: a name, its graph with a length and without, and the inputs."""
    rows = {name.rpartition("_")[0]: row for name, row in sized_ops().items()}
    path = folder / "exact.onnx"
    for name in filter(re.compile(pattern.partition("/")[0]).search, OPS):
        inputs = {key: aligned_copy(x) for key, x in rows[name].write(path).items()}
        wrt = next((key for key, x in inputs.items() if x.dtype.kind == "f"), None) if gradient else None
        if gradient and not wrt:
            continue

        fixed = {1, *(size for t in onnx.load(path).graph.initializer if len(t.dims) > 1 for size in t.dims[:2])}
        for size in dict.fromkeys(size for x in inputs.values() for size in x.shape):
            if size in fixed or not re.search(pattern, label := f"{name}/{size}"):
                continue
            try:
                graph = graph_of(with_open_size(path, size), {"ranges": [(LENGTH, 1, factor * size)]}, wrt)
                checked(lib.kn_graph_ok, graph)
            except kiln.Error:  # the op itself fixes this size, or there is no gradient
                continue
            yield label, graph, graph_of(path, {}, wrt), inputs | {LENGTH: np.array(size)}


def compare(bounded: Engine, exact: Engine) -> tuple[float, float]:
    """The exact program's seconds, and the other's over those."""
    expected, found = exact.outputs[0].ravel(), bounded.outputs[0].ravel()
    np.testing.assert_allclose(found[: expected.size], expected, atol=1e-3 * float(np.abs(expected).max()))
    rounds = [(bounded.seconds(), exact.seconds()) for _ in range(ROUNDS)]
    return statistics.median(other for _, other in rounds), statistics.median(own / other for own, other in rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--factor", type=int, default=4)
    parser.add_argument("--gradient", action="store_true")
    options = parser.parse_args()

    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for label, bounded, exact, inputs in pairs(Path(folder), options.pattern, options.factor, options.gradient):
            seconds, ratio = compare(Engine(bounded, inputs), Engine(exact, inputs))
            ratios.append(ratio)
            print(f"{label:32} {seconds * 1e6:10.1f} µs {ratio:6.2f}{' *' * (ratio > TARGET)}", flush=True)

    over = sum(ratio > TARGET for ratio in ratios)
    print(f"{len(ratios)} rows: a mean of {statistics.geometric_mean(ratios):.2f}, and {over} over {TARGET}")


if __name__ == "__main__":
    main()
