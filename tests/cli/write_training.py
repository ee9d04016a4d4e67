"""Writes the models under training/, as both of PyTorch's exporters and other tools spell them.

NAME.safetensors has a model's data, and as `y` what PyTorch makes of `x` after three steps of SGD on all rows.
"""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import torch
import torch.nn.functional as F
from onnx import numpy_helper
from safetensors.torch import save_file
from torch import nn

FOLDER = Path(__file__).parent / "training"
STEPS, RATE, ROWS = 3, 0.1, 6


def module(forward, **members):
    """Members that are plain tensors become buffers."""
    net = type("Net", (nn.Module,), {"forward": forward})()
    for name, member in members.items():
        if type(member) is torch.Tensor:
            net.register_buffer(name, member)
        else:
            setattr(net, name, member)
    return net.eval()


def parameter(*shape, around=0.0):
    return nn.Parameter(around + 0.3 * torch.randn(shape))


def write_result(name, net, x, t, loss=F.mse_loss):
    optimizer = torch.optim.SGD(net.parameters(), RATE)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss(net(x), t).backward()
        optimizer.step()
    statistics = {name: value.clone() for name, value in net.named_buffers() if "running" in name}
    y = net(x).detach().contiguous()
    tensors = {"x": x, "t": t.contiguous(), "y": y, "loss": loss(y, t), **statistics}
    save_file(tensors, FOLDER / f"{name}.safetensors")


def without_paths(model):
    """Stack traces name the files of whoever wrote the model."""
    for node in model.graph.node:
        kept = [entry for entry in node.metadata_props if entry.key.endswith("fx_node")]
        node.ClearField("doc_string")
        del node.metadata_props[:]
        node.metadata_props.extend(kept)
    return model


def export(name, net, x, t, loss=F.mse_loss, exporters=("old", "new"), **options):
    for exporter in exporters:
        path = FOLDER / f"{name}.{exporter}.onnx"
        if exporter == "new":
            own = {"dynamo": True, "external_data": False, "dynamic_shapes": ({0: "N"},), "verbose": False}
        else:
            own = {"dynamo": False, "dynamic_axes": {"x": {0: "N"}}}
        torch.onnx.export(net, (x,), path, input_names=["x"], output_names=["y"], **own, **options)
        onnx.save(without_paths(onnx.load(path)), path)
    write_result(name, net, x, t, loss)


def sinusoids(rows, width):
    angles = torch.arange(rows)[:, None] / 100 ** (torch.arange(0, width, 2) / width)
    return torch.cat([angles.sin(), angles.cos()], 1)


def write_members():
    def forward(m, x):
        x = torch.cat([m.cls_token.expand(x.shape[0], -1, -1), (x - m.mean) / m.std], 1)
        x = x + m.pos_embed + m.position.pe + m.position.embedding
        x = x + m.fc(m.norm(x)) * m.gamma.view(1, 1, -1)
        x = m.groups(x)
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + m.eps) * m.g
        return (x.abs() + 0.5).pow(m.p) / m.temperature + m.shifts

    net = module(
        forward,
        cls_token=parameter(1, 1, 4),
        pos_embed=parameter(1, 3, 4),
        gamma=parameter(4),
        g=parameter(4, around=1),
        p=nn.Parameter(torch.tensor([1.5])),
        temperature=nn.Parameter(torch.tensor(2.0)),
        mean=torch.randn(4),
        std=torch.rand(4) + 1,
        eps=torch.tensor(0.01),
        shifts=torch.randn(4),
        position=module(None, pe=torch.randn(3, 4), embedding=sinusoids(3, 4)),
        norm=nn.LayerNorm(4),
        groups=nn.GroupNorm(1, 3),
        fc=nn.Linear(4, 4),
    )
    export("members", net, torch.randn(ROWS, 2, 4), torch.randn(ROWS, 3, 4))


def write_filters():
    def forward(m, x):
        return m.fc(m.links @ (m.similarity @ F.conv1d(x, m.kernel, padding=1, groups=3)) @ m.projection)

    similarity, links = torch.rand(3, 3), torch.tensor([[0.0, 1, 1], [0, 0, 1], [1, 0, 0]])
    fixed = {"kernel": torch.tensor([0.25, 0.5, 0.25]).repeat(3, 1, 1), "similarity": similarity + similarity.T}
    net = module(forward, fc=nn.Linear(4, 4), projection=parameter(4, 4), links=links, **fixed)
    export("filters", net, torch.randn(ROWS, 3, 4), torch.randn(ROWS, 3, 4), exporters=["old"])


def write_copies():
    """Its norms are equal and apart, its table and head tied, and one layer is applied twice."""

    def forward(m, x):
        h = m.second(m.fc(m.fc(m.first(m.table(x))).tanh()))
        return m.head(m.batch(h))

    norms = {"first": nn.LayerNorm(4), "second": nn.LayerNorm(4), "batch": nn.BatchNorm1d(4)}
    net = module(forward, table=nn.Embedding(6, 4), fc=nn.Linear(4, 4), head=nn.Linear(4, 6, bias=False), **norms)
    net.head.weight = net.table.weight
    export("tied", net, torch.randint(6, (ROWS, 4)), torch.randn(ROWS, 4, 6))

    net = module(lambda m, x: m.b(m.a(x).tanh()), a=nn.Linear(4, 4), b=nn.Linear(4, 4))
    net.b.load_state_dict(net.a.state_dict())
    export("clones", net, torch.randn(ROWS, 2, 4), torch.randn(ROWS, 2, 4))

    net = module(lambda m, x: m.b(m.a(x).tanh()), a=nn.Linear(4, 4), b=nn.Linear(4, 4))
    net.b.weight = net.a.weight
    export("shared", net, torch.randn(ROWS, 2, 4), torch.randn(ROWS, 2, 4))

    net = module(lambda m, x: m.b(m.a(x).tanh()), a=nn.Linear(4, 4), b=nn.Linear(4, 4))
    for layer in net.a, net.b:  # the exporter drops these
        layer.bias.requires_grad_(False).zero_()
    net.b.load_state_dict(net.a.state_dict())
    export("unbiased", net, torch.randn(ROWS, 4), torch.randn(ROWS, 4), exporters=["new"])


def write_statistics():
    net = module(lambda m, x: m.norm(m.fc(x)), fc=nn.Linear(4, 3), norm=nn.BatchNorm1d(3)).train()
    x, t = torch.randn(ROWS, 4) + 2, torch.randn(ROWS, 3)
    options = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False, "dynamo": False}
    start = {name: value.clone() for name, value in net.state_dict().items()}
    torch.onnx.export(net, (x,), FOLDER / "statistics.onnx", input_names=["x"], output_names=["y"], **options)
    net.load_state_dict(start)
    model = without_paths(onnx.load(FOLDER / "statistics.onnx"))
    for tensor in model.graph.initializer:  # tracing has moved the statistics
        tensor.CopyFrom(numpy_helper.from_array(start[tensor.name].numpy(), tensor.name))
    onnx.save(model, FOLDER / "statistics.onnx")
    write_result("statistics", net, x, t)


def write_losses():
    def write(name, ending, t, loss, layer=lambda: nn.Linear(4, 3), shape=(ROWS, 4)):
        export(name, module(lambda m, x: ending(m.layer(x)), layer=layer()), torch.randn(shape), t, loss, ["old"])

    def of_probabilities(p, t):
        return F.nll_loss(p.log(), t)

    classes, ignored = torch.arange(ROWS) % 3, torch.tensor([0, -100, 2, 1, -100, -100])
    write("softmax", lambda h: h.softmax(1).double(), classes, of_probabilities)
    write("log_softmax", lambda h: h.log_softmax(1), ignored, F.nll_loss)
    write("spelled_out", lambda h: h.exp() / h.exp().sum(1, keepdim=True), classes, of_probabilities)
    write("clipped", lambda h: h.softmax(1).clamp(1e-7, 1), classes, of_probabilities)
    write("sigmoid", torch.sigmoid, torch.rand(ROWS, 3), F.binary_cross_entropy)
    write("one_sigmoid", lambda h: h.sigmoid()[:, 1], torch.rand(ROWS).round(), F.binary_cross_entropy)
    write("one_class", lambda h: h.softmax(1)[:, 1], torch.rand(ROWS).round(), F.binary_cross_entropy)

    image = {"layer": lambda: nn.Conv2d(2, 3, 1), "shape": (ROWS, 2, 3, 3)}
    pixels = torch.randint(3, (ROWS, 3, 3))
    void = torch.where(torch.rand(ROWS, 3, 3) < 0.3, 255, pixels).to(torch.uint8)
    write("void", lambda h: h, void, lambda y, t: F.cross_entropy(y, t.long(), ignore_index=255), **image)
    write("one_hot", lambda h: h, F.one_hot(pixels).permute(0, 3, 1, 2).float(), F.cross_entropy, **image)
    write(
        "moved_axis",
        lambda h: h.softmax(1).permute(0, 2, 1, 3),
        pixels,
        lambda p, t: of_probabilities(p.transpose(1, 2), t),
        **image,
    )


def write_text(name, text, rename=None, metadata=None, **initialisers):
    """A model from ONNX's text form. `rename` gives values names that the text cannot spell."""
    rename = rename or {}
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> g {text}')
    for key, value in initialisers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), rename.get(key, key)))
    for node in model.graph.node:
        for names in node.input, node.output:
            names[:] = [rename.get(key, key) for key in names]
    for dim in (dim for value in model.graph.input for dim in value.type.tensor_type.shape.dim):
        if dim.dim_param in rename:
            dim.dim_param = rename[dim.dim_param]
    onnx.helper.set_model_props(model, metadata or {})
    onnx.save(model, FOLDER / f"{name}.onnx")


def write_other_tools():
    """y = 2 ((x - mean) W + b) in each."""
    w, b, mean = np.float32([[0.5], [-1.5]]), np.float32([0.25]), np.float32([1, 2])
    head, tail = "(float[N,2] x) => (float[N,1] y) { ", "c = Sub(x, m) h = MatMul(c, v) s = Add(h, b) y = Mul(s, k) }"
    stored = {"b": b, "m": mean, "k": np.float32(2)}

    keras = {"w": "model/dense/Cast/ReadVariableOp:0", "b": "model/dense/Add/ReadVariableOp:0", "m": "model/sub/y:0"}
    write_text("keras", head + "t = Transpose(w) v = Cast<to=1>(t) " + tail, keras, w=np.float64(w.T), **stored)
    constants = """v = Constant<value=float[2,1] {0.5, -1.5}>() b = Constant<value_floats=[0.25]>()
        m = Constant<value=float[2] {1, 2}>() k = Constant<value_float=2.0>() """
    write_text("paddle", head + constants + tail, {"v": "linear_0.w_0", "b": "linear_0.b_0", "m": "assign_0.tmp_0"})
    write_text("constants", head + constants + tail)
    write_text("stated", head + tail, {"b": "mean", "m": "bias"}, {"kiln.trained": "v\nmean"}, v=w, **stored)

    weights = {"w": nn.Parameter(torch.tensor(w)), "b": nn.Parameter(torch.tensor(b))}
    net = module(lambda m, x: 2 * ((x - torch.tensor(mean)) @ m.w + m.b), **weights)
    write_result("linear", net, torch.tensor(mean) + 0.5 * torch.randn(ROWS, 2), torch.randn(ROWS, 1))


def write_forms():
    ends = "(float[N,1] x) => (float[N,1] y) "
    dropout = ends + "{ d = Dropout(x, p, on) y = MatMul(d, w) }"
    write_text("dropout", dropout, p=np.float32(0.5), on=True, w=np.float32([[2]]))
    write_text("half", "(float16[N,1] x) => (float16[N,1] y) { y = MatMul(x, w) }", w=np.float16([[1]]))

    twice = ends + "{ h = MatMul(x, a) y = MatMul(h, b) }"
    a = np.float32([[1, 1]])
    write_text("stated_tie", twice, None, {"kiln.trained": "a\nb", "kiln.tied": "b\ta"}, a=a, b=a.T)
    write_text("false_tie", twice, None, {"kiln.tied": "b\ta"}, a=a, b=2 * a.T)

    branches = """{ y = If(c) <then_branch = a () => (float[N,1] p) { p = Neg(q) q = Add(late, late) },
        else_branch = b () => (float[N,1] r) { r = Identity(x) }> late = Abs(x) }"""
    write_text("unsorted", ends + branches, c=True)
    write_text("cycle", ends + "{ y = Add(x, h) h = Neg(y) }")
    write_text("unnamed", "(float[A,B] x) => (float[1,1] y) { y = ReduceSum(x) }", {"A": "?", "B": "?"})


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    models = write_members, write_filters, write_copies, write_statistics, write_losses, write_other_tools, write_forms
    for write in models:
        torch.manual_seed(0)
        write()
