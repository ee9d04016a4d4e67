"""Writes ONNX models for the tests. Expected results come from ONNX Runtime.

write_models.py                      the committed files under models/
write_models.py FOLDER SEED COUNT    COUNT test cases for each op, one op each, for `kiln check`
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from draw_ops import DRAWS, Builder
from onnx import TensorProto as T
from onnx import helper, numpy_helper
from onnx.helper import make_node as node
from onnx.helper import make_tensor_value_info as value

NEWEST_IN_RUNTIME = 24


def model_of(nodes, inputs, outputs, initializers=None, opset=18, functions=()):
    tensors = [numpy_helper.from_array(np.asarray(x), name) for name, x in (initializers or {}).items()]
    opsets = [helper.make_opsetid("", opset)] + [helper.make_opsetid("local", 1)] * bool(functions)
    graph = helper.make_graph(nodes, "test", inputs, outputs, tensors)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)


def run(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    copies = {name: x.copy() for name, x in feeds.items()}  # a batch norm in training overwrites its statistics
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, copies)


def write_case(folder, model, feeds, results):
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    for kind, arrays in (("input", feeds.values()), ("output", results)):
        for i, array in enumerate(arrays):
            onnx.save_tensor(numpy_helper.from_array(array), data / f"{kind}_{i}.pb")


def summary(b, results):
    """One vector of the results' shapes and elements. Its offset gives the comparison an absolute 1e-5."""
    flat = b.operand([-1])
    parts = [b("Reshape", b("Cast", z, to=T.FLOAT), flat) for y in results for z in (b("Shape", y), y)]
    joined = b("Concat", *parts, axis=0)
    return b("Add", b("Concat", b("Relu", joined), b("Relu", b("Neg", joined)), axis=0), np.float32(0.01))


def draw(b, op):
    results = DRAWS[op](b, op)
    return [results] if isinstance(results, str) else results


def drawn_case(op, opset, seed):
    """A model with all its data as inputs; None if the opset or ONNX Runtime lacks that form of the op."""
    b = Builder(opset, np.random.default_rng(seed))
    try:
        results = draw(b, op)
    except onnx.defs.SchemaError:
        return None
    feeds = dict(b.data)
    y = summary(b, results)
    inputs = [value(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for name, x in feeds.items()]
    fixed = {name: x for name, x in b.data.items() if name not in feeds}
    model = model_of(b.nodes, inputs, [value(y, T.FLOAT, None)], fixed, opset)
    try:
        return model, feeds, run(model, feeds)
    except Exception as error:  # its exceptions have no common base
        if "NOT_IMPLEMENTED" not in str(error) and "deprecated" not in str(error):
            raise
        return None


def write_drawn_cases(folder, seed, count):
    rng, schemas = np.random.default_rng(seed), onnx.defs.get_all_schemas_with_history()
    for op in DRAWS:
        first = min(s.since_version for s in schemas if s.name == op)
        for i in range(count):
            opset = int(rng.integers(max(7, first - (op == "Resize") * 3), NEWEST_IN_RUNTIME + 1))
            if case := drawn_case(op, opset, [seed, i]):
                write_case(folder / f"{op}_{opset}_{i}", *case)


def write_all_ops(folder, opset, earlier):
    """One model with each op whose definition has changed since the earlier opset, and the data as initialisers."""
    b, results = Builder(opset, None), []
    for op in DRAWS:
        if drawn_case(op, opset, opset) and (op == "Resize" or onnx.defs.get_schema(op, opset).since_version > earlier):
            b.rng = np.random.default_rng(opset)
            results += draw(b, op)
    y = summary(b, results)
    model = model_of(b.nodes, [], [value(y, T.FLOAT, None)], b.data, opset)
    write_case(folder / f"opset_{opset}", model, {}, run(model, {}))


def network():
    """y = (2 * relu(norm(x W + b)) + mask) V, with names as an exporter gives them."""
    initializers = {
        "onnx::MatMul_7": np.float32([[1, 2], [3, 4], [5, 6]]),
        "fc.bias": np.float32([1, -100]),
        "norm.weight": np.float32([1, 1]),
        "norm.bias": np.float32([0, 0]),
        "norm.running_mean": np.float32([1, 1]),
        "norm.running_var": np.float32([4, 4]),
        "two": np.float32(2),
        "mask": np.float32([0, -1e30]),
        "head": np.float32([[3], [0]]),
    }
    norm = [name for name in initializers if name.startswith("norm")]
    nodes = [
        node("MatMul", ["x", "onnx::MatMul_7"], ["a"], "/fc/MatMul"),
        node("Add", ["a", "fc.bias"], ["b"], "/fc/Add"),
        node("BatchNormalization", ["b", *norm], ["c"], epsilon=0.0),
        node("Scaled", ["c", "two"], ["d"], domain="local", slope=0.0),
        node("Add", ["d", "mask"], ["e"]),
        node("MatMul", ["e", "head"], ["y"], "/head/MatMul"),
    ]
    leaky = node("LeakyRelu", ["x"], ["r"])
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    body = [leaky, node("Mul", ["r", "k"], ["y"])]
    scaled = helper.make_function("local", "Scaled", ["x", "k"], ["y"], body, [helper.make_opsetid("", 18)], ["slope"])
    ends = [value("x", T.FLOAT, ["batch", 3])], [value("y", T.FLOAT, ["batch", 1])]
    return model_of(nodes, *ends, initializers, functions=[scaled])


def refused():
    inner = helper.make_graph(
        [node("TfIdfVectorizer", ["n"], ["u"], "inside")], "branch", [], [value("u", T.INT64, None)]
    )
    nodes = [
        node("SequenceLength", ["x"], ["n"], "counted"),
        node("Pad", ["n", "n"], ["p"], "odd_pad", mode="mirror"),
        node("Relu", ["x"], ["r"], "odd_relu", leak=0.5),
        node("Cast", ["x"], ["s"], "to_text", to=T.STRING),
        node("If", ["n"], ["i"], then_branch=inner, else_branch=inner),
        node("Mystery", ["x"], ["m"], "mystery", domain="com.example"),
        node("Reshape", ["x", "target"], ["y"], "by_data"),
    ]
    return model_of(nodes, [value("x", T.FLOAT, [4]), value("target", T.INT64, [2])], [value("y", T.FLOAT, None)])


def write_refusals(folder):
    """Models of nodes that are each refused."""

    def write(name, opset, *forms):
        nodes = [node(op, ["x"], [f"y{i}"], **options) for i, (op, options) in enumerate(forms)]
        ends = [value("x", T.FLOAT, [4])], [value("y0", T.FLOAT, None)]
        onnx.save(model_of(nodes, *ends, opset=opset), folder / f"{name}.onnx")

    path = "/model/decoder/layers.11/cross_attention/projection/"
    for count in (22, 60, 120, 160):
        write(f"unknown_{count}", 18, *((f"UnheardOf{i:03}", dict(name=f"{path}é_{i:03}")) for i in range(count)))
    write("odd_8", 8, ("Scan", dict(scan_input_axes=[1])), ("Scan", dict(directions=[0, -1])))
    write("odd_10", 10, ("Resize", dict(nearest_mode="ceil")), ("Upsample", dict(scales=[2.0])), ("TopK", dict(k=1)))
    write(
        "odd_24",
        24,
        ("Clip", dict(min=0.0)),
        ("Pad", dict(value=1.0)),
        ("HammingWindow", dict(alpha=0.5)),
        ("Scan", dict(directions=[1])),
        ("Scan", dict(scan_input_directions=[2])),
        ("Scan", dict(scan_output_directions=[1, 10])),
        ("TopK", dict(sorted=2)),
        ("MaxPool", dict(storage_order=2)),
        ("LpNormalization", dict(p=3)),
        ("Attention", dict(qk_matmul_output_mode=4)),
        ("Cast", dict(round_mode="sideways")),
    )
    ends = [value("x", T.FLOAT, [])], [value("y", T.FLOAT, None)]
    onnx.save(model_of([node("Clip", ["x", "x"], ["y"])], *ends, opset=10), folder / "early_clip.onnx")


def write_external(folder):
    for name, location in (
        ("external", "external.bin"),
        ("climbing", "../external.bin"),
        ("absolute", "/external.bin"),
    ):
        model = network()
        tensor = model.graph.initializer[0]
        (folder / "external.bin").write_bytes(bytes(3) + tensor.raw_data)
        onnx.external_data_helper.set_external_data(tensor, location, offset=3, length=len(tensor.raw_data))
        tensor.ClearField("raw_data")
        (folder / f"{name}.onnx").write_bytes(model.SerializeToString())


def write_nesting(folder):
    ends = [value("x", T.BOOL, [])], [value("y", T.BOOL, [])]
    nodes = [node("Identity", ["x"], ["y"])]
    for _ in range(26):
        nodes = [node("If", ["x"], ["y"], then_branch=helper.make_graph(nodes, "", [], ends[1]))]
    onnx.save(model_of(nodes, *ends), folder / "deep.onnx")
    calls = [node("Again", ["x"], ["t"], domain="local"), node("Again", ["t"], ["y"], domain="local")]
    again = helper.make_function("local", "Again", ["x"], ["y"], calls, [])
    onnx.save(model_of(calls, *ends, functions=[again]), folder / "recursive.onnx")


def write_committed(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    opsets = [0, 9, 11, 17, NEWEST_IN_RUNTIME]
    for earlier, opset in zip(opsets, opsets[1:], strict=False):
        write_all_ops(folder, opset, earlier)
    feeds = {"x": np.float32([[1, 0, 2], [0, 1, 0]])}
    (y,) = run(network(), feeds)
    write_case(folder / "network", network(), feeds, [y])
    write_case(folder / "wrong", network(), feeds, [y * np.float32([[1], [1.002]])])
    write_case(folder / "refused", refused(), {"x": np.ones(4, np.float32), "target": np.int64([2, 2])}, [])
    empty = {"x": np.zeros((1, 0, 2, 2), np.float32)}
    lrn = model_of([node("LRN", ["x"], ["y"], size=3)], [value("x", T.FLOAT, None)], [value("y", T.FLOAT, None)])
    write_case(folder / "no_channels", lrn, empty, run(lrn, empty))
    reshape = refused()
    del reshape.graph.node[:-1]
    onnx.save(reshape, folder / "reshape.onnx")
    write_refusals(folder)
    write_external(folder)
    write_nesting(folder)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        write_committed(Path(__file__).parent / "models")
    else:
        shutil.rmtree(sys.argv[1], ignore_errors=True)
        write_drawn_cases(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
