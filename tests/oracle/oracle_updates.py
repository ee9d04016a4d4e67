"""Quantizing, compound assignments and clipping against NumPy and PyTorch, and the random ops against PyTorch's
distributions."""

import itertools
import sys

import numpy as np
import torch
from kiln import MODES, Graph, kn, values

RANDOM = np.random.default_rng(0)
SAMPLES = 20_000
# By the Dvoretzky-Kiefer-Wolfowitz inequality, a true sample's distribution is this far off once in a million times.
LARGEST_GAP = np.sqrt(np.log(2 / 1e-6) / (2 * SAMPLES))
ASSIGNMENTS = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "rem": torch.fmod,
    "max": torch.maximum,
    "min": torch.minimum,
}


def agree(got, want):
    tolerance = 8 * np.finfo(want.dtype).eps if want.dtype.kind in "fc" else 0
    return got.dtype == want.dtype and np.allclose(got, want, rtol=tolerance, atol=0)


def truncated(x, bits):
    """A normal number with so many fewer digits, by arithmetic rather than by a mask."""
    if x.dtype.kind == "c":
        return truncated(x.real, bits) + 1j * truncated(x.imag, bits)
    fraction, exponent = np.frexp(x.astype(np.float64))
    digits = np.finfo(x.dtype).nmant + 1 - bits
    return np.ldexp(np.trunc(np.ldexp(fraction, digits)), exponent - digits).astype(x.dtype)


def draw(dtype, shape):
    """Of either sign, and at least 1 in size."""
    parts = RANDOM.uniform(1, 100, (2, *shape)) * RANDOM.choice([-1, 1], (2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def check_quantize(mode):
    cases = list(itertools.product((np.float16, np.float32, np.float64, np.complex64), (0, 3, 10)))
    arrays = [draw(dtype, (37,)) for dtype, _ in cases]
    with Graph() as g:
        got = g.run([kn.quantize(g.input(x), bits) for x, (_, bits) in zip(arrays, cases, strict=True)], mode)
    for y, x, (_, bits) in zip(got, arrays, cases, strict=True):
        yield f"quantize {x.dtype} by {bits}", np.array_equal(y, truncated(x, bits))


def check_assignments(mode):
    """Two runs, so that the second reads what the first has stored."""
    names, results, wanted = [], [], []
    with Graph() as g:
        for (name, theirs), dtype in itertools.product(
            ASSIGNMENTS.items(), (np.int8, np.int64, np.float32, np.float64)
        ):
            first, value = draw(dtype, (3, 7)), draw(dtype, (7,))
            variable = kn.state(f"s{len(names)}", kn.constant(g, dtype, first.shape, first))
            names.append(f"{name}_assign {first.dtype}")
            results.append(getattr(kn, f"{name}_assign")(variable, g.input(value)))
            wanted.append(theirs(theirs(torch.tensor(first), torch.tensor(value)), torch.tensor(value)).numpy())
        got = g.run(results, mode, 2)
    yield from zip(names, map(agree, got, wanted), strict=True)


def check_clipping(mode):
    for dtype, limit in itertools.product((np.float32, np.float64, np.complex128), (2.5, 1e4)):
        arrays = [draw(dtype, shape) for shape in ((3, 5), (7,), (1,))]
        parameters = [torch.tensor(x, requires_grad=True) for x in arrays]
        for parameter in parameters:
            parameter.grad = parameter.detach().clone()
        wanted = [torch.nn.utils.clip_grad_norm_(parameters, limit), *(p.grad for p in parameters)]
        with Graph() as g:
            gradients = values(len(arrays))
            gradients[:] = [g.input(x) for x in arrays]
            norm = kn.clip_by_global_norm(len(arrays), gradients, limit)
            got = g.run([norm, *gradients], mode)
        yield f"clip {arrays[0].dtype} to {limit}", all(agree(y, w.numpy()) for y, w in zip(got, wanted, strict=True))


def follows(sample, cdf):
    """The Kolmogorov-Smirnov test, which also holds for a distribution with steps."""
    points, counts = np.unique(sample.astype(np.float64), return_counts=True)
    upto = np.cumsum(counts) / sample.size
    gaps = (upto - cdf(points), upto - counts / sample.size - cdf(np.nextafter(points, -np.inf)))
    return np.abs(gaps).max() < LARGEST_GAP


def cdf_of(distribution):
    return lambda points: distribution.cdf(torch.tensor(points)).numpy()


def steps(*levels_and_chances):
    return lambda points: sum(chance * (points >= level) for level, chance in levels_and_chances)


def check_distributions(mode):
    shape = (SAMPLES,)
    uniform, normal = cdf_of(torch.distributions.Uniform(-2, 3, False)), cdf_of(torch.distributions.Normal(1, 2))
    with Graph() as g:
        kn.set_training(g, True)
        cases = {"uniform int32": (kn.uniform(g, np.int32, shape, -3, 4), steps(*((i, 1 / 7) for i in range(-3, 4))))}
        for dtype in map(np.dtype, (np.float32, np.float64)):
            cases[f"uniform {dtype}"] = kn.uniform(g, dtype, shape, -2, 3), uniform
            cases[f"normal {dtype}"] = kn.normal(g, dtype, shape, 1, 2), normal
            cases[f"bernoulli {dtype}"] = kn.bernoulli(kn.scalar(g, 0.3), dtype, shape), steps((0, 0.7), (1, 0.3))
            cases[f"dropout {dtype}"] = kn.dropout(kn.ones(g, dtype, shape), 0.75), steps((0, 0.75), (4, 0.25))
        got = g.run([value for value, _ in cases.values()], mode)
    for (name, (_, cdf)), sample in zip(cases.items(), got, strict=True):
        yield name, follows(sample, cdf)
    correlations = np.corrcoef([*got, *(np.roll(sample, 1) for sample in got)]) - np.eye(2 * len(got))
    yield "independence of streams and of neighbours", np.abs(correlations).max() < 6 / np.sqrt(SAMPLES)


def main():
    torch.set_num_threads(1)
    groups = (check_quantize, check_assignments, check_clipping, check_distributions)
    checks = [(f"{name}, {mode}", ok) for group in groups for mode in MODES for name, ok in group(mode)]
    failures = [name for name, ok in checks if not ok]
    print(*failures, f"{len(checks)} comparisons, {len(failures)} differences", sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
