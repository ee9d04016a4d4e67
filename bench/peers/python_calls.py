"""Times whole calls from Python, small and large, beside JAX and ONNX Runtime. Prints a table for the manual."""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import kiln
import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

ROUNDS, SECONDS_A_ROUND = 5, 0.02
generator = np.random.default_rng(0)
Row = tuple[str, Callable[[], Any], str, Callable[[], Any]]


def random(*shape: int) -> np.ndarray:
    return generator.standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5)


def microseconds(call: Callable[[], Any]) -> float:
    """The best of some rounds. A pause first lets the other library's threads stop spinning."""
    call()
    time.sleep(0.1)
    means = []
    for _ in range(ROUNDS):
        calls, start = 0, time.perf_counter()
        while time.perf_counter() - start < SECONDS_A_ROUND:
            for _ in range(1 + calls):
                call()
            calls += 1 + calls
        means.append((time.perf_counter() - start) / calls)
    return min(means) * 1e6


def layers(library: Any, weights: list[Any], x: Any) -> Any:
    for w in weights:
        x = library.tanh(x @ w)
    return x


def beside_jax(name: str, make: Callable[[Any, Any], Any], *arguments: Any) -> Row:
    """JAX gets arrays of its own, and so copies nothing either."""
    own, peer = kiln.jit(make(kiln, kiln.grad)), jax.jit(make(jax.numpy, jax.grad))
    placed = jax.device_put(arguments)
    for a, b in zip(kiln.tree.leaves(own(*arguments)), jax.tree.leaves(peer(*placed)), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3)
    return name, partial(own, *arguments), "JAX", lambda: jax.tree.leaves(peer(*placed))[0].block_until_ready()


def beside_onnx_runtime(name: str, folder: Path, rows: int, width: int) -> Row:
    nodes = [helper.make_node("MatMul", ["x", "w"], ["product"]), helper.make_node("Tanh", ["product"], ["y"])]
    x, y = ([helper.make_tensor_value_info(end, TensorProto.FLOAT, ["rows", width])] for end in "xy")
    graph = helper.make_graph(nodes, "layer", x, y, [numpy_helper.from_array(random(width, width), "w")])
    path = str(folder / f"{rows}x{width}.onnx")
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = kiln._library.lib.kn_available_cores()
    feed = {"x": random(rows, width)}
    own, peer = (
        partial(Session(path, options).run, None, feed) for Session in (kiln.Session, onnxruntime.InferenceSession)
    )
    np.testing.assert_allclose(own()[0], peer()[0], atol=1e-5)
    return name, own, "ONNX Runtime", peer


def rows_of_table(folder: Path) -> Iterator[Row]:
    def elementwise(library: Any, _: Any) -> Any:
        return lambda x: library.tanh(x) * 2 + x

    def gradient(library: Any, grad: Any) -> Any:
        return grad(lambda weights, x: layers(library, weights, x).sum())

    yield beside_jax("`tanh(x) * 2 + x`, 8 elements", elementwise, random(8))
    yield beside_jax("the same, 4 million", elementwise, random(4_000_000))
    yield beside_jax("gradient of 4 layers of 8, one row", gradient, [random(8, 8) for _ in range(4)], random(1, 8))
    yield beside_jax("of 4 layers of 512, 256 rows", gradient, [random(512, 512) for _ in range(4)], random(256, 512))
    yield beside_onnx_runtime("`Session.run`, a layer of 8, one row", folder, 1, 8)
    yield beside_onnx_runtime("a layer of 512, 256 rows", folder, 256, 512)
    yield beside_onnx_runtime("a layer of 16, 250,000 rows", folder, 250_000, 16)


def main() -> None:
    print("| Call | Kiln, µs | Peer | Its µs |\n| --- | ---: | --- | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        for name, own, peer_name, peer in rows_of_table(Path(folder)):
            print(f"| {name} | {microseconds(own):.4g} | {peer_name} | {microseconds(peer):.4g} |", flush=True)


if __name__ == "__main__":
    main()
