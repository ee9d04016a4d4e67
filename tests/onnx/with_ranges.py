"""Usage: with_ranges.py LIBRARY MODE FOLDER...

Runs test cases in the ONNX project's layout again, with run-time lengths below larger bounds: on the inputs' axes of
each size in turn, and then on all. An import may be refused, but what is imported has to give the expected outputs.
"""

import collections
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import ranged
from onnx import numpy_helper


def tensors(folder, kind, values):
    files = [folder / "test_data_set_0" / f"{kind}_{i}.pb" for i in range(len(values))]
    return {v.name: numpy_helper.to_array(onnx.load_tensor(file)) for v, file in zip(values, files, strict=True)}


def with_open_axes(model, feed, is_open):
    """The model, and each new dimension's size."""
    model, sizes = onnx.ModelProto.FromString(model.SerializeToString()), {}
    for value in model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim if value.name in feed else []):
            size = feed[value.name].shape[axis]
            if is_open(value.name, size):
                dim.dim_param, sizes[f"n{size}"] = f"n{size}", size
    return model, sizes


def variants(model, feed):
    """Inputs after the first are often settings or weights, so each size is also tried on the first alone."""
    first, seen = next(iter(feed), None), set()
    data = {name for name, x in feed.items() if name == first or x.dtype.kind == "f" or x.ndim > 1}
    choices = [lambda name, size: name in data]
    for chosen in sorted({size for x in feed.values() for size in x.shape}):
        for names in (feed, data, [first]):
            choices.append(lambda name, size, chosen=chosen, names=names: size == chosen and name in names)
    for is_open in choices:
        opened, sizes = with_open_axes(model, feed, is_open)
        if sizes and str(opened.graph.input) not in seen:
            seen.add(str(opened.graph.input))
            yield opened, sizes


def differs(got, want):
    if got.shape != want.shape or want.dtype.kind != "f":
        return not np.array_equal(got, want)
    return not np.allclose(got, want, rtol=1e-3, atol=1e-7, equal_nan=True)


def verdict(library, mode, path, sizes, feed, expected):
    ranges = {name: (min(size, 1), 2 * size + 4) for name, size in sizes.items()}
    try:
        model = ranged.Ranged(library, path, ranges, feed, mode)
    except ranged.KilnError as error:
        return "refused" if error.status == ranged.UNSUPPORTED else "FAIL", error
    try:
        got = model.run(feed | sizes)
    except ranged.KilnError as error:  # a length of 1 is not broadcast
        return "refused" if 1 in sizes.values() and "length" in str(error) else "FAIL", error
    wrong = [name for name, want in expected.items() if differs(got[name], want)]
    return "FAIL" if wrong else "pass", [(name, got[name].shape, expected[name].shape) for name in wrong]


def check(library, mode, folder, path):
    model = onnx.load(folder / "model.onnx")
    stored = {t.name for t in model.graph.initializer}
    feed = tensors(folder, "input", [v for v in model.graph.input if v.name not in stored])
    expected = tensors(folder, "output", model.graph.output)
    if any(x.dtype not in ranged.TYPES for x in (*feed.values(), *expected.values())):
        return
    for opened, sizes in variants(model, feed):
        onnx.save(opened, path)
        word, why = verdict(library, mode, path, sizes, feed, expected)
        print(word, folder.name, *sizes, why or "", flush=True)
        yield word


def main(library, mode, *folders):
    counts = collections.Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for folder in folders:
            counts.update(check(library, getattr(ranged, mode.upper()), Path(folder), Path(scratch) / "model.onnx"))
    print(dict(counts))
    return counts["FAIL"] > 0 or not counts["pass"]


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
