"""Writes the cases under attention/: spelled-out attention, with masks that are causal and masks that only look so."""

import shutil
from pathlib import Path

import numpy as np
from onnx import TensorProto as T
from onnx.helper import make_node as node
from onnx.helper import make_tensor_value_info as value
from write_models import model_of, run, write_case

QUERIES, KEYS = 5, 7
LOWEST = np.finfo(np.float32).min


def triangle(diagonal):
    return np.tril(np.ones((QUERIES, KEYS), bool), diagonal)


def added(mask):
    return [node("Add", ["scores", "mask"], ["masked"])], {"mask": np.float32(mask)}


def cut(diagonal, upper, ones=None):
    nodes = [
        node("Expand", ["one", "shape"], ["ones"]),
        node("Trilu", ["ones", "diagonal"], ["cut"], upper=upper),
        node("Equal", ["cut", "one" if upper else "zero"], ["hidden"]),
        node("Where", ["hidden", "lowest", "zero"], ["mask"]),
        node("Add", ["mask", "scores"], ["masked"]),
    ]
    data = {"one": np.float32(1), "zero": np.float32(0), "lowest": LOWEST, "diagonal": np.int64(diagonal)}
    return (nodes, data | {"shape": np.int64([QUERIES, KEYS])}) if ones is None else (nodes[1:], data | {"ones": ones})


def selected(condition, scores_first):
    branches = ["scores", "fill"] if scores_first else ["fill", "scores"]
    return [node("Where", ["condition", *branches], ["masked"])], {"condition": condition, "fill": LOWEST}


def with_hole(mask):
    mask[3, 1] = False
    return mask


CAUSAL = [
    cut(0, 0),
    cut(3, 1),
    cut(1, 0, np.ones((QUERIES, KEYS), np.float32)),
    added(np.where(triangle(2), 0, -np.inf)),
    selected(triangle(0)[None, None], True),
    selected(~triangle(1), False),
]
OTHER = [
    cut(-1, 0),  # the first query sees nothing
    added(np.where(triangle(0), 0, -3)),
    added(np.where(triangle(0), LOWEST, 0)),
    selected(with_hole(triangle(0)), True),
    selected(triangle(0), False),
    selected(np.stack([triangle(0), triangle(1)]), True),
]


def write(folder, masking, data):
    rng = np.random.default_rng(0)
    shapes = {"q": (1, 2, QUERIES, 3), "k": (1, 2, 3, KEYS), "v": (1, 2, KEYS, 2)}
    feeds = {name: rng.uniform(0.5, 2, shape).astype(np.float32) for name, shape in shapes.items()}
    nodes = [
        node("MatMul", ["q", "k"], ["product"]),
        node("Div", ["product", "root"], ["scores"]),
        *masking,
        node("Softmax", ["masked"], ["weights"]),
        node("MatMul", ["weights", "v"], ["y"]),
    ]
    inputs = [value(name, T.FLOAT, shape) for name, shape in shapes.items()]
    model = model_of(nodes, inputs, [value("y", T.FLOAT, None)], data | {"root": np.float32(1.7)})
    write_case(folder, model, feeds, run(model, feeds))


if __name__ == "__main__":
    root = Path(__file__).parent / "attention"
    shutil.rmtree(root, ignore_errors=True)
    for kind, cases in (("causal", CAUSAL), ("other", OTHER)):
        for i, case in enumerate(cases):
            write(root / f"{kind}_{i}", *case)
