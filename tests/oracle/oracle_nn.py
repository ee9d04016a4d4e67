"""The network ops and the optimizers against PyTorch: values, gradients, and the parameters after several steps."""

import ctypes as C
import itertools
import sys

import numpy as np
import torch
import torch.nn.functional as F
from kiln import MODES, Graph, dtype_of, kn, options, shape_of

RANDOM = np.random.default_rng(0)
REAL, ANY = (np.float64, np.float32), (np.float64, np.float32, np.complex128, np.complex64)
CASES = []


def case(name, types, operands, ours, theirs):
    """An operand is a shape, a shape with the range of its values, or an array that is used as it is."""
    CASES.append((name, types, operands, ours, theirs))


def draw(operand, dtype):
    if isinstance(operand, np.ndarray):
        return operand
    shape, lo, hi = operand if operand and isinstance(operand[0], tuple) else (operand, -3, 3)
    parts = RANDOM.uniform(lo, hi, (2, *shape))
    return np.asarray(parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0], dtype)


def training(x):
    kn.set_training(kn.graph_of(x), True)
    return x


def by_parts(f):
    return lambda x: torch.complex(f(x.real), f(x.imag)) if x.is_complex() else f(x)


def pairs(first, second):
    return torch.stack([first, second], -1).flatten(-2)


def log_softmax(x, axis):
    return x - x.exp().sum(axis, keepdim=True).log() if x.is_complex() else x.log_softmax(axis)


def cosine(a, b):
    if not a.is_complex():
        return F.cosine_similarity(a, b, -1)
    return torch.linalg.vecdot(a, b) / (a.norm(dim=-1) * b.norm(dim=-1))


def orthogonality(x):
    return torch.stack([cosine(a, b) for a, b in itertools.combinations(x.unbind(-2), 2)], -1)


def add_activations():
    x, fraction = [(3, 37)], [((3, 5, 7), 0.05, 0.95)]
    case("relu", REAL, x, kn.relu, F.relu)
    case("leaky_relu", REAL, x, lambda x: kn.leaky_relu(x, 0.2), lambda x: F.leaky_relu(x, 0.2))
    case("elu", REAL, x, lambda x: kn.elu(x, 1.5), lambda x: F.elu(x, 1.5))
    case("gelu", REAL, x, kn.gelu, F.gelu)
    case("gelu_tanh", REAL, x, kn.gelu_tanh, lambda x: F.gelu(x, approximate="tanh"))
    case("silu", ANY, x, kn.silu, lambda x: x * x.sigmoid())
    case("sigmoid", ANY, x, kn.sigmoid, torch.sigmoid)
    case("softplus", ANY, [((3, 37), -8, 8)], kn.softplus, lambda x: x.exp().log1p())
    case("everett", ANY, x, kn.everett, by_parts(lambda x: pairs(x.clamp(max=0), x.clamp(min=0))))
    case("everett_relu", ANY, x, kn.everett_relu, by_parts(lambda x: pairs(0 * x, x.relu())))
    case("softmax", ANY, fraction, lambda x: kn.softmax(x, 1), lambda x: log_softmax(x, 1).exp())
    case("log_softmax", ANY, fraction, lambda x: kn.log_softmax(x, -1), lambda x: log_softmax(x, -1))
    case("linear", ANY, [(2, 3, 17), (5, 17), (5,)], kn.linear_with, F.linear)


def add_norms():
    x, row, channel = (3, 6, 7), (7,), (6,)
    case(
        "layer_norm",
        REAL,
        [x, (6, 7), (6, 7)],
        lambda *a: kn.layer_norm_with(*a, 0.01),
        lambda x, w, b: F.layer_norm(x, (6, 7), w, b, 0.01),
    )
    case(
        "uncentred_layer_norm",
        REAL,
        [x, row, row],
        lambda *a: kn.uncentred_layer_norm_with(*a, 0.01),
        lambda x, w, b: x / (x.var(-1, correction=0, keepdim=True) + 0.01).sqrt() * w + b,
    )
    case("rms_norm", REAL, [x, row], lambda *a: kn.rms_norm_with(*a, 0.01), lambda x, w: F.rms_norm(x, row, w, 0.01))
    case(
        "group_norm",
        REAL,
        [x, channel, channel],
        lambda x, w, b: kn.group_norm_with(x, 2, w, b, 0.01),
        lambda x, w, b: F.group_norm(x, 2, w, b, 0.01),
    )
    case(
        "batch_norm",
        REAL,
        [x, channel, channel, channel, (channel, 0.5, 2)],
        lambda x, w, b, *running: kn.batch_norm_with(x, w, b, *map(kn.stop_gradient, running), 0.01, 0.1),
        lambda x, w, b, mean, var: F.batch_norm(x, mean.detach(), var.detach(), w, b, eps=0.01),
    )
    case(
        "training batch_norm",
        REAL,
        [x, channel, channel],
        lambda x, w, b: kn.batch_norm_with(training(x), w, b, None, None, 0.01, 0.1),
        lambda x, w, b: F.batch_norm(x, None, None, w, b, True, eps=0.01),
    )


def rope(x, cos, sin, position, interleaved):
    """Each pair as a complex number, times cos + i sin."""
    table = torch.complex(cos, sin).expand(len(x), -1, -1)
    turn = torch.stack([rows[p : p + x.shape[2]] for rows, p in zip(table, position.expand(len(x)), strict=True)])
    z = torch.complex(*((x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1))) * turn[:, None]
    return pairs(z.real, z.imag) if interleaved else torch.cat([z.real, z.imag], -1)


def add_attention():
    for table, position in (((9, 4), np.array(3)), ((2, 9, 4), np.array([4, 0])), ((9, 4), np.array([1, 2]))):
        operands = [(2, 3, 5, 8), table, table, position]
        case(f"rope {table}", REAL, operands, kn.rope, lambda *a: rope(*a, False))
        case(f"rope_interleaved {table}", REAL, operands, kn.rope_interleaved, lambda *a: rope(*a, True))
    seen = torch.ones(5, 11, dtype=torch.bool)
    case(
        "causal_mask",
        REAL,
        [(2, 5, 11), np.array(2)],
        lambda *a: kn.exp(kn.causal_mask(*a)),
        lambda x, offset: x.exp() * seen.tril(int(offset)),
    )
    qkv, flags = [(2, 6, 5, 8), (2, 2, 11, 8), (2, 2, 11, 3)], RANDOM.random((2, 1, 5, 11)) < 0.5
    flags[0, 0, 1] = False

    def variant(name, more, ours, theirs):
        case(
            f"attention, {name}",
            REAL,
            qkv + more,
            lambda q, k, v, *a: kn.attention(q, k, v, options("kn_attention_options", **ours(*a))),
            lambda q, k, v, *a: F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **theirs(*a)),
        )

    variant("scaled", [], lambda: {"scale": 0.2}, lambda: {"scale": 0.2})
    variant("causal", [], lambda: {"causal": True}, lambda: {"is_causal": True})
    variant("bool mask", [flags], lambda m: {"mask": m}, lambda m: {"attn_mask": m})
    variant("added mask", [(6, 1, 11)], lambda m: {"mask": m}, lambda m: {"attn_mask": m})
    variant(
        "cache and mask",
        [flags, np.array(4)],
        lambda m, p: {"causal": True, "mask": m, "position": p},
        lambda m, p: {"attn_mask": m & seen.tril(int(p))},
    )


def add_convolution(axes):
    def numbers(lo, hi):
        return tuple(int(n) for n in RANDOM.integers(lo, hi, axes))

    kernel, groups = numbers(1, 5 - axes // 2), int(RANDOM.integers(1, 4))
    shared = {"stride": numbers(1, 4), "dilation": numbers(1, 3), "padding": numbers(0, 3), "groups": groups}
    extra = {"output_padding": numbers(0, np.maximum(shared["stride"], shared["dilation"]))}
    x = (2, 2 * groups, *numbers(7, 10))
    for name, weight, given in (("conv", (3 * groups, 2), shared), ("conv_transpose", (x[1], 3), shared | extra)):
        ours, theirs = getattr(kn, f"{name}_with"), getattr(F, f"{name}{axes}d")
        case(
            f"{name} {kernel} {given}",
            ANY if axes < 3 else REAL,
            [x, weight + kernel, (3 * groups,)],
            lambda *a, f=ours, o=given: f(*a, options("kn_conv_options", **o)),
            lambda *a, f=theirs, o=given: f(*a, **o),
        )
    window = {"stride": shared["stride"], "padding": numbers(0, np.array(kernel) // 2 + 1)}
    dilated, exclude = window | {"dilation": shared["dilation"]}, bool(RANDOM.integers(2))
    case(
        f"max_pool {kernel} {dilated}",
        REAL,
        [x],
        lambda x: kn.max_pool(x, kernel, options("kn_pool_options", **dilated)),
        lambda x: getattr(F, f"max_pool{axes}d")(x, kernel, **dilated),
    )
    case(
        f"avg_pool {kernel} {window}",
        ANY,
        [x],
        lambda x: kn.avg_pool(x, kernel, options("kn_pool_options", exclude_padding=exclude, **window)),
        by_parts(lambda x: getattr(F, f"avg_pool{axes}d")(x, kernel, count_include_pad=not exclude, **window)),
    )


def add_losses():
    x, fraction, labels = (5, 19), ((5, 19), 0.05, 0.95), RANDOM.integers(0, 19, 5)
    case("quadratic", ANY, [x, (19,)], kn.quadratic, lambda a, b: (a - b).abs().square().sum(-1) / 2)
    case("mse", ANY, [x, x], kn.mse, lambda a, b: (a - b).abs().square().mean(-1))
    case(
        "binary_cross_entropy",
        REAL,
        [fraction, fraction],
        lambda p, t: kn.binary_cross_entropy(p, t, 0),
        lambda p, t: F.binary_cross_entropy(p, t, reduction="none").sum(-1),
    )
    case(
        "binary_cross_entropy with eps",
        ANY,
        [fraction, fraction],
        lambda p, t: kn.binary_cross_entropy(p, t, 0.01),
        lambda p, t: -(t * (p + 0.01).log() + (1 - t) * (1.01 - p).log()).sum(-1),
    )
    case(
        "sigmoid_cross_entropy",
        REAL,
        [x, fraction],
        kn.sigmoid_cross_entropy,
        lambda x, t: F.binary_cross_entropy_with_logits(x, t, reduction="none").sum(-1),
    )
    for target in (labels, fraction):
        case(
            "cross_entropy",
            REAL,
            [x, target],
            kn.softmax_cross_entropy,
            lambda *a: F.cross_entropy(*a, reduction="none"),
        )
    case(
        "complex cross_entropy",
        ANY[2:],
        [fraction, fraction],
        kn.softmax_cross_entropy,
        lambda x, t: -(t * log_softmax(x, -1)).sum(-1),
    )
    case(
        "complex cross_entropy with labels",
        ANY[2:],
        [fraction, labels],
        kn.softmax_cross_entropy,
        lambda x, t: -log_softmax(x, -1)[torch.arange(5), t],
    )
    case("cosine_similarity", ANY, [x, (1, 19)], kn.cosine_similarity, cosine)
    case("entropy", ANY, [fraction], kn.entropy, lambda p: -(p * p.log()).sum(-1))
    case("orthogonality", ANY, [(2, 5, 9)], kn.orthogonality, orthogonality)


def exact(array):
    """PyTorch computes in double precision, whatever Kiln's type is."""
    wide = {"f": np.float64, "c": np.complex128}.get(array.dtype.kind)
    return torch.tensor(array.astype(wide or array.dtype), requires_grad=wide is not None)


def differences(what, got, want, dtype):
    tolerance = 2e-5 if np.finfo(dtype).bits == 32 else 1e-12
    for i, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        theirs = theirs.detach().resolve_conj().numpy()
        if ours.shape != theirs.shape or np.iscomplexobj(ours) != np.iscomplexobj(theirs):
            yield f"{what}: result {i} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
        elif not (error := np.abs(ours - theirs).max()) <= tolerance * (1 + np.abs(theirs).max()):
            yield f"{what}: result {i} is off by {error:.3g}"


def check_op(name, dtype, operands, ours, theirs, mode):
    arrays = [draw(operand, dtype) for operand in operands]
    tensors = [exact(array) for array in arrays]
    varied = [i for i, tensor in enumerate(tensors) if tensor.requires_grad]
    with Graph() as g:
        inputs = [g.input(array) for array in arrays]
        y = ours(*inputs)
        cotangent = draw(shape_of(y), dtype_of(y))
        loss = kn.sum(kn.real(kn.mul(y, kn.conj(g.input(cotangent)))))
        got = g.run([y] + [kn.grad(loss, inputs[i]) for i in varied], mode)
    want = theirs(*tensors)
    gradients = torch.autograd.grad(want, [tensors[i] for i in varied], exact(cotangent), materialize_grads=True)
    return differences(f"{name}, {np.dtype(dtype)}, {mode}", got, [want, *gradients], dtype)


STEPS = 12
OPTIMIZERS = [
    ("sgd", {}),
    ("sgd", {"momentum": 0.9, "decay": 0.1}),
    ("sgd", {"momentum": 0.8, "nesterov": True, "clip_norm": 0.5, "accumulate": 2}),
    ("adam", {}),
    ("adam", {"beta1": 0, "beta2": 0.9, "eps": 1e-3, "decay": 0.1, "accumulate": 3}),
    ("adamw", {}),
    ("adamw", {"decay": 0.3, "clip_norm": 0.5}),
]


def torch_optimizer(method, given, weight, bias):
    groups = [{"params": [weight], "lr": 0.02}, {"params": [bias], "lr": 0.05, "weight_decay": 0}]
    settings = {"weight_decay": given["decay"]} if "decay" in given else {}
    settings |= {key: given[key] for key in ("momentum", "nesterov", "eps") if key in given}
    if "beta1" in given:
        settings["betas"] = (float(given["beta1"]), given["beta2"])
    return {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[method](groups, **settings)


def check_optimizer(method, given, dtype, mode):
    """A fit to inputs that change with each run. The bias has its own group, and the weight's rate falls."""
    x, target, weight, bias = (draw((shape, -0.5, 0.5), dtype) for shape in ((9, 5), (9, 3), (3, 5), (3,)))
    with Graph() as g:
        variables = [kn.parameter(n, kn.constant(g, dtype, a.shape, a)) for n, a in (("w", weight), ("b", bias))]
        runs = kn.add_assign(kn.state("runs", kn.zeros(g, np.float64, ())), kn.integer(g, 1))
        shifted = kn.add(g.input(x), kn.cast(kn.sin(runs), dtype))
        loss = kn.sum(kn.quadratic(kn.linear_with(shifted, *variables), g.input(target)))
        group = options("kn_parameter_group", pattern="b", rate=kn.scalar(g, 0.05), decay=0)
        settings = options("kn_optimizer_options", group_count=1, groups=C.addressof(group), **given)
        getattr(kn, method)(loss, kn.div(kn.scalar(g, 0.02), runs), settings)
        got = g.run(variables, mode, STEPS + 1)  # a run gives the values from before its step
    want = [exact(weight), exact(bias)]
    optimizer, accumulate = torch_optimizer(method, given, *want), given.get("accumulate", 1)
    for run in range(1, STEPS + 1):
        ((F.linear(exact(x) + np.sin(run), *want) - exact(target)).abs().square().sum() / 2 / accumulate).backward()
        if run % accumulate == 0:
            if "clip_norm" in given:
                torch.nn.utils.clip_grad_norm_(want, given["clip_norm"])
            optimizer.param_groups[0]["lr"] = 0.02 / run
            optimizer.step()
            optimizer.zero_grad()
    return differences(f"{method} {given}, {np.dtype(dtype)}, {mode}", got, want, dtype)


def check_running_statistics(mode):
    x, layer = draw((4, 3, 5, 2), np.float64), torch.nn.BatchNorm2d(3, momentum=0.3).double()
    with Graph() as g:
        kn.batch_norm(training(g.input(x)), "norm", 1e-5, 0.3)
        got = g.run([kn.graph_find(g, kn.PARAMETERS, f"norm.running_{name}") for name in ("mean", "var")], mode, 4)
    for _ in range(3):
        layer(exact(x))
    return differences(f"running statistics, {mode}", got, [layer.running_mean, layer.running_var], np.float64)


def main():
    torch.set_num_threads(1)
    for add in (add_activations, add_norms, add_attention, add_losses):
        add()
    for axes in (1, 1, 1, 1, 1, 1, 2, 2, 2, 3, 3):
        add_convolution(axes)
    checks = [check_running_statistics(mode) for mode in MODES]
    for (name, types, *rest), mode in itertools.product(CASES, MODES):
        checks += [check_op(name, dtype, *rest, mode) for dtype in types]
    checks += [check_optimizer(*o, dtype, mode) for o, dtype, mode in itertools.product(OPTIMIZERS, ANY, MODES)]
    failures = list(itertools.chain(*checks))
    print(*failures, f"{len(checks)} comparisons, {len(failures)} differences", sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
