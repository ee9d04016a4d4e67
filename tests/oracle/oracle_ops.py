"""Compares the ops of kiln/ops.h with JAX: the type, shape and values of each result for every element type, its
gradients, and the promotion table. Gradients at kinks are compared with PyTorch, and extreme arguments with NumPy."""

import functools
import itertools
import unittest

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
import torch
from kiln import DTYPES, Graph, KilnError, dtype_of, kn, shape_of, values

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_disable_most_optimizations", True)  # compiling is nearly all of the time
torch.set_num_threads(1)

BITS, INTEGERS, FLOATS, COMPLEX = DTYPES[:9], DTYPES[1:9], DTYPES[9:13], DTYPES[13:]
INEXACT, REALS, NUMBERS, REAL_NUMBERS = DTYPES[9:], DTYPES[:13], DTYPES[1:], DTYPES[1:13]
TOLERANCE = dict(zip(INEXACT, (2e-3, 1.6e-2, 1e-5, 1e-12, 1e-5, 1e-12), strict=True))
MODES = ("reference", "fused")
random = np.random.default_rng(0)


def widest(x):
    return x.astype(np.complex128 if x.dtype in COMPLEX else np.float64) if x.dtype in INEXACT else x


def moderate(*shape, low=-2.0):
    def draw(dtype):
        if dtype in BITS:
            least = 1 if low > 0 else -9 if dtype.kind == "i" else 0
            return random.integers(least, 2 if dtype == np.bool_ else 10, shape).astype(dtype)
        x = random.uniform(low, 2, shape)
        return np.asarray(x + 1j * random.uniform(-2, 2, shape) if dtype in COMPLEX else x).astype(dtype)

    return draw


def distinct(*shape):
    """No two alike, even in bf16, so that no gradient depends on how ties are broken."""
    return lambda dtype: ((random.permutation(np.prod(shape)).reshape(shape) - 20) / 8).astype(dtype)


def indices(shape, bound):
    return lambda _: random.integers(0, bound, shape)


def permutations(rows, count, bound):
    return lambda _: np.stack([random.permutation(bound)[:count] for _ in range(rows)])


def dominant(*shape):
    return lambda dtype: (widest(moderate(*shape)(dtype)) / 8 + 2 * np.eye(shape[-1])).astype(dtype)


def pivoted(*shape):
    return lambda dtype: np.roll(dominant(*shape)(dtype), 1, -2)


def ordered(*shape):
    return lambda dtype: (distinct if dtype in INEXACT else moderate)(*shape)(dtype)


A, B, POSITIVE, CUBE = moderate(3, 19), moderate(19), moderate(3, 19, low=0.25), moderate(2, 3, 5)
ROW = np.arange(3)[:, None]


def second(op, count):
    def call(x):
        results = values(count)
        op(x, results)
        return results[min(1, count - 1)]

    return call


def named(names, types, operands, module=jnp):
    """Rows for ops that JAX has under the same name, or under the one after a colon."""
    pairs = [(name + ":" + name).split(":")[:2] for name in names.split()]
    return [(ours, types, operands, getattr(kn, ours), getattr(module, theirs)) for ours, theirs in pairs]


def reductions(names, types, operand):
    rows = named(names, types, [operand])
    for name, _, _, _, theirs in list(rows):
        over = getattr(kn, name + "_over")
        axes = (1,) if name.startswith("arg") else (0, -1)
        axis = axes[0] if len(axes) == 1 else axes
        rows.append((name + "_over", types, [operand], lambda x, f=over, a=axes: f(x, a, True),
                     lambda x, f=theirs, a=axis: f(x, a, keepdims=True)))  # fmt: skip
    return rows


def einsum(equation, *shapes):
    operands = [moderate(*shape) for shape in shapes]
    return (
        equation,
        NUMBERS,
        operands,
        lambda *x: kn.einsum(equation, len(x), list(x)),
        lambda *x: jnp.einsum(equation, *x),
    )


def source(name, types, ours, theirs):
    return (name, types, [A], lambda x: ours(kn.graph_of(x), dtype_of(x)), lambda x: theirs(x.dtype))


# A name, the element types, the operands, our op and JAX's.
# fmt: off
ROWS = [
    source("full", DTYPES, lambda g, t: kn.full(g, t, (2, 3), 5), lambda t: jnp.full((2, 3), 5, t)),
    source("zeros", DTYPES, lambda g, t: kn.zeros(g, t, (2,)), lambda t: jnp.zeros(2, t)),
    source("ones", DTYPES, lambda g, t: kn.ones(g, t, ()), lambda t: jnp.ones((), t)),
    source("arange", REAL_NUMBERS, lambda g, t: kn.arange(g, t, 3, 50, 4), lambda t: jnp.arange(3, 50, 4, t)),
    source("arange down", FLOATS, lambda g, t: kn.arange(g, t, 2, -1, -0.25), lambda t: jnp.arange(2, -1, -0.25, t)),
    source("eye", DTYPES, lambda g, t: kn.eye(g, t, 3, 5), lambda t: jnp.eye(3, 5, dtype=t)),
    ("full_like", DTYPES, [A], lambda x: kn.full_like(x, 3), lambda x: jnp.full_like(x, 3)),
    *named("zeros_like ones_like abs exp expm1 sin cos tan tanh isnan isinf real imag conj", DTYPES, [A]),
    *named("sqrt log log1p reciprocal", DTYPES, [POSITIVE]),
    *named("neg:negative square", NUMBERS, [A]),
    *named("sign", REAL_NUMBERS, [A]),
    ("sign", COMPLEX, [A], kn.sign, lambda x: x / abs(x)),  # jnp.sign has no gradient here, but torch.sgn has
    *named("floor ceil round trunc", REAL_NUMBERS, [A]),
    *named("erf", FLOATS, [A], jsp.special),
    *named("relu", REAL_NUMBERS, [A], jax.nn),
    *named("rsqrt", INEXACT, [POSITIVE], jax.lax),
    *named("phase:angle", INEXACT, [A]),
    ("reciprocal_or_zero", DTYPES, [A], kn.reciprocal_or_zero, lambda x: jnp.where(x == 0, 0, jnp.reciprocal(x))),
    ("affine", INEXACT, [A], lambda x: kn.affine(x, 1.5, -2), lambda x: 1.5 * x - 2),
    *[("cast", REALS, [POSITIVE], lambda x, t=t: kn.cast(x, t), lambda x, t=t: x.astype(t)) for t in DTYPES],
    ("bitcast", [DTYPES[3], DTYPES[7]], [POSITIVE], lambda x: kn.bitcast(x, np.uint32), lambda x: x.view(np.uint32)),
    *named("add mul:multiply eq:equal ne:not_equal", DTYPES, [A, B]),
    *named("sub:subtract", NUMBERS, [A, B]),
    *named("div:true_divide", DTYPES, [B, POSITIVE]),
    *named("pow:power", NUMBERS, [POSITIVE, POSITIVE]),
    ("pow of a constant", INEXACT, [A], lambda x: kn.pow(x, kn.integer(kn.graph_of(x), -3)), lambda x: x**-3),
    *named("floor_div:floor_divide rem:fmod mod", REAL_NUMBERS, [B, lambda t: -POSITIVE(t)]),
    *named("floor_div:floor_divide rem:fmod mod", REAL_NUMBERS, [B, POSITIVE]),
    *named("maximum minimum atan2 lt:less le:less_equal gt:greater ge:greater_equal", REALS, [A, B]),
    *named("and:bitwise_and or:bitwise_or xor:bitwise_xor", BITS, [A, B]),
    *named("not:invert", BITS, [A]),
    *named("shift_left:left_shift shift_right:right_shift", INTEGERS, [B, POSITIVE]),
    *named("where", DTYPES, [indices((3, 1), 2), A, B]),
    ("clamp", REAL_NUMBERS, [POSITIVE], lambda x: kn.clamp(x, 0, 3), lambda x: jnp.clip(x, 0, 3)),
    *named("clamp_between:clip", [*BITS, *FLOATS[2:]], [A, B, POSITIVE]),
    *[("allclose", INEXACT, [A, B], lambda a, b, t=t: kn.allclose(a, b, 0.1, t),
       lambda a, b, t=t: jnp.allclose(a, b, 0.1, t)) for t in (1, 9)],
    *named("equal:array_equal", DTYPES, [A, A]),
    *named("complex", FLOATS[2:], [A, A], jax.lax),
    ("polar", FLOATS, [A, B], kn.polar, lambda r, a: r * jnp.exp(1j * a)),
    ("adjoint", DTYPES, [CUBE], kn.adjoint, lambda x: x.mT.conj()),
    ("reshape", DTYPES, [CUBE], lambda x: kn.reshape(x, (5, -1)), lambda x: x.reshape(5, -1)),
    ("flatten", DTYPES, [CUBE], lambda x: kn.flatten(x, 1, -1), lambda x: x.reshape(2, 15)),
    ("squeeze", DTYPES, [moderate(2, 1, 3)], lambda x: kn.squeeze(x, -2), lambda x: x.squeeze(-2)),
    ("unsqueeze", DTYPES, [A], lambda x: kn.unsqueeze(x, -2), lambda x: jnp.expand_dims(x, -2)),
    ("transpose", DTYPES, [CUBE], lambda x: kn.transpose(x, 0, -1), lambda x: x.swapaxes(0, -1)),
    ("permute", DTYPES, [CUBE], lambda x: kn.permute(x, (2, 0, 1)), lambda x: x.transpose(2, 0, 1)),
    ("broadcast_to", DTYPES, [B], lambda x: kn.broadcast_to(x, (2, 19)), lambda x: jnp.broadcast_to(x, (2, 19))),
    ("slice", DTYPES, [A], lambda x: kn.slice(x, 1, -2, kn.OPEN, -3), lambda x: x[:, -2::-3]),
    ("narrow", DTYPES, [A], lambda x: kn.narrow(x, 1, -7, 4), lambda x: x[:, -7:-3]),
    ("flip", DTYPES, [A], lambda x: kn.flip(x, 0), lambda x: x[::-1]),
    ("pad", DTYPES, [B], lambda x: kn.pad(x, 0, 2, -3, 1), lambda x: jnp.pad(x[:-3], (2, 0), constant_values=1)),
    ("concat", DTYPES, [A, moderate(3, 2)], lambda *x: kn.concat(2, list(x), 1), lambda *x: jnp.concat(x, axis=1)),
    ("stack", DTYPES, [A, A], lambda *x: kn.stack(2, list(x), -1), lambda *x: jnp.stack(x, -1)),
    ("split", DTYPES, [A], second(lambda x, r: kn.split(x, 1, 3, np.array([4, 9, 6]), r), 3), lambda x: x[:, 4:13]),
    ("tile", DTYPES, [A], lambda x: kn.tile(x, (2, 1, 3)), lambda x: jnp.tile(x, (2, 1, 3))),
    ("tril", DTYPES, [CUBE], lambda x: kn.tril(x, 1), lambda x: jnp.tril(x, 1)),
    ("triu", DTYPES, [CUBE], lambda x: kn.triu(x, -1), lambda x: jnp.triu(x, -1)),
    ("gather", DTYPES, [CUBE, indices((2, 4), 3)], lambda x, i: kn.gather(x, i, 1), lambda x, i: jnp.take(x, i, 1)),
    ("take_along_axis", DTYPES, [CUBE, indices((1, 4, 5), 3)], lambda x, i: kn.take_along_axis(x, i, 1),
     lambda x, i: jnp.take_along_axis(x, i, 1)),
    ("scatter", DTYPES, [A, permutations(3, 4, 19), moderate(4)], lambda *x: kn.scatter(*x, 1),
     lambda x, i, v: x.at[ROW, i].set(v)),
    ("scatter_add", NUMBERS, [A, indices((3, 19), 5), A], lambda *x: kn.scatter_add(*x, 1),
     lambda x, i, v: x.at[ROW, i].add(v)),
    ("one_hot", DTYPES, [A, indices((2, 3), 5)], lambda x, i: kn.one_hot(i, 5, dtype_of(x)),
     lambda x, i: jax.nn.one_hot(i, 5, dtype=x.dtype)),
    ("slice_at", DTYPES, [A, indices((), 15)], lambda x, i: kn.slice_at(x, 1, i, 5),
     lambda x, i: jax.lax.dynamic_slice_in_dim(x, i, 5, 1)),
    ("update_at", DTYPES, [A, indices((), 15), moderate(3, 5)], lambda x, i, v: kn.update_at(x, 1, i, v),
     lambda x, i, v: jax.lax.dynamic_update_slice_in_dim(x, v, i, 1)),
    ("sort", REALS, [ordered(3, 19)], lambda x: kn.sort(x, 0, False), lambda x: jnp.sort(x, 0)),
    ("argsort", REALS, [A], lambda x: kn.argsort(x, 1, True), lambda x: jnp.argsort(x, 1, descending=True)),
    ("topk", REALS, [ordered(3, 19)], lambda x: kn.topk(x, 4, -1, None), lambda x: jax.lax.top_k(x, 4)[0]),
    ("topk's indices", REALS, [A], second(lambda x, r: kn.topk(x, 4, -1, r), 1),
     lambda x: jax.lax.top_k(x, 4)[1].astype(np.int64)),
    *reductions("sum mean any all", DTYPES, CUBE),
    *reductions("prod", DTYPES, moderate(2, 2, 3)),
    *reductions("max min argmax argmin", REALS, CUBE),
    ("variance", DTYPES, [A], lambda x: kn.variance(x, False), jnp.var),
    ("variance_over", DTYPES, [A], lambda x: kn.variance_over(x, (1,), False, True), lambda x: jnp.var(x, 1, ddof=1)),
    *named("logsumexp", DTYPES, [A], jsp.special),
    ("logsumexp_over", DTYPES, [A], lambda x: kn.logsumexp_over(x, (0,), False), lambda x: jsp.special.logsumexp(x, 0)),
    ("cumsum", DTYPES, [A], lambda x: kn.cumsum(x, 1), lambda x: jnp.cumsum(x, 1, jnp.sum(x).dtype)),
    *[row for shapes in (((5,), (5,)), ((5,), (2, 5, 3)), ((2, 3, 5), (5,)), ((4, 1, 3, 5), (2, 5, 7)))
      for row in named("matmul", DTYPES, [moderate(*shape) for shape in shapes])],
    *named("outer", DTYPES, [B, moderate(3)]),
    ("gram", DTYPES, [CUBE], kn.gram, lambda x: x @ x.mT),
    einsum("bij,bjk->bki", (2, 3, 4), (1, 4, 5)),
    einsum("jA, ij", (3, 4), (2, 3)),
    einsum("iji->ji", (3, 2, 3)),
    einsum("ii", (4, 4)),
    einsum("i...j,...j,k->k...", (2, 3, 1, 4), (5, 4), (2,)),
    einsum(",ab,bc,ca", (), (2, 3), (3, 4), (4, 2)),
    ("solve", INEXACT[2:], [pivoted(2, 1, 5, 5), moderate(3, 5, 2)], kn.solve, jnp.linalg.solve),
    ("solve for a vector", INEXACT[2:], [pivoted(6, 6), moderate(6)], kn.solve, jnp.linalg.solve),
    *[("triangular_solve", INEXACT[2:], [dominant(2, 4, 4), moderate(2, 4, 3)],
       lambda a, b, u=upper, d=unit: kn.triangular_solve(a, b, u, d),
       lambda a, b, u=upper, d=unit: jsp.linalg.solve_triangular(a, b, lower=not u, unit_diagonal=d))
      for upper, unit in itertools.product((False, True), repeat=2)],
    *named("cholesky", INEXACT[2:], [dominant(2, 5, 5)], jnp.linalg),
    *named("det", INEXACT[2:], [pivoted(3, 4, 4)], jnp.linalg),
    ("fft", INEXACT[2:], [moderate(2, 45)], lambda x: kn.fft(x, 0, 1), jnp.fft.fft),
    ("ifft", INEXACT[2:], [moderate(9, 2)], lambda x: kn.ifft(x, 131, 0), lambda x: jnp.fft.ifft(x, 131, 0)),
    ("rfft", INEXACT[2:4], [moderate(2, 45)], lambda x: kn.rfft(x, 32, 1), lambda x: jnp.fft.rfft(x, 32)),
    ("irfft", INEXACT[2:], [moderate(2, 21)], lambda x: kn.irfft(x, 0, 1), jnp.fft.irfft),
]

# Our op and PyTorch's, of two operands that are full of zeros and ties.
KINKS = [
    ("abs", lambda a, b: kn.abs(a), lambda a, b: a.abs()),
    ("relu", lambda a, b: kn.relu(a), lambda a, b: a.relu()),
    ("maximum", kn.maximum, torch.maximum),
    ("minimum", kn.minimum, torch.minimum),
    ("clamp", lambda a, b: kn.clamp(a, -1, 1), lambda a, b: a.clamp(-1, 1)),
    ("clamp_between", lambda a, b: kn.clamp_between(a, b, kn.full_like(b, 3)), lambda a, b: a.clamp(b, 0 * b + 3)),
    ("max", lambda a, b: kn.max_over(a, (1,), False), lambda a, b: a.amax(1)),
    ("min", lambda a, b: kn.min(a), lambda a, b: a.min()),
    ("prod", lambda a, b: kn.prod_over(a, (1,), False), lambda a, b: a.prod(1)),
    ("sort", lambda a, b: kn.sort(a, 1, True), lambda a, b: a.sort(dim=1, descending=True, stable=True)[0]),
    ("pow", lambda a, b: kn.pow(kn.abs(a), kn.abs(b)), lambda a, b: a.abs() ** b.abs()),
    ("complex abs", lambda a, b: kn.abs(kn.complex(a, b)), lambda a, b: torch.complex(a, b).abs()),
    ("complex sign", lambda a, b: kn.real(kn.sign(kn.complex(a, b))), lambda a, b: torch.complex(a, b).sgn().real),
    ("phase", lambda a, b: kn.phase(kn.complex(a, b)), lambda a, b: torch.complex(a, b).angle()),
    ("complex prod", lambda a, b: kn.imag(kn.prod_over(kn.complex(a, b), (1,), False)),
     lambda a, b: torch.complex(a, b).prod(1).imag),
]
# fmt: on


@functools.partial(jax.jit, static_argnums=(0, 1))
def reverse_by_jax(theirs, varying, arrays, cotangent):
    """JAX's complex cotangents are the conjugates of ours, which are PyTorch's."""

    def of_varying(*given):
        return theirs(*(given[varying.index(i)] if i in varying else a for i, a in enumerate(arrays)))

    y, pull_back = jax.vjp(of_varying, *(arrays[i] for i in varying))
    return [gradient.conj() for gradient in pull_back(cotangent.conj().astype(y.dtype))]


def add_case(g, row, dtype):
    """Yields our values with what they should be. JAX computes floats in 64 bits, and only says the narrow type."""
    _, _, operands, ours, theirs = row
    arrays = [np.asarray(draw(dtype)) for draw in operands]
    xs, wide = [g.input(a) for a in arrays], [widest(a) for a in arrays]
    y, typed = ours(*xs), jax.eval_shape(theirs, *arrays)
    g.check()
    yield y, typed.dtype, np.asarray(jax.jit(theirs)(*wide))
    varying = tuple(i for i, a in enumerate(arrays) if a.dtype in INEXACT)
    if varying and typed.dtype in INEXACT and shape_of(y) == typed.shape:
        cotangent, gradients = np.asarray(moderate(*typed.shape)(typed.dtype)), values(len(varying))
        kn.vjp(1, [y], [g.input(cotangent)], len(varying), [xs[i] for i in varying], gradients)
        wanted = map(np.asarray, reverse_by_jax(theirs, varying, wide, widest(cotangent)))
        yield from zip(gradients, (arrays[i].dtype for i in varying), wanted, strict=True)


class Oracle(unittest.TestCase):
    def check(self, got, dtype, want, tolerance):
        self.assertEqual((got.dtype, got.shape), (dtype, want.shape))
        if dtype not in INEXACT:
            np.testing.assert_array_equal(got, want)
            return
        with np.errstate(over="ignore"):
            want = widest(want.astype(dtype))
        scale = max(1, np.abs(want[np.isfinite(want)]).max(initial=0))
        np.testing.assert_allclose(widest(got), want, rtol=0, atol=tolerance * scale)

    def test_values_and_gradients(self):
        for dtype in DTYPES:
            if dtype not in FLOATS[1:] + COMPLEX[1:]:  # those reuse what JAX compiled for the type before
                jax.clear_caches()
            with Graph() as g:
                cases = [
                    (row[0], n, *case)
                    for row in ROWS
                    if dtype in row[1]
                    for n, case in enumerate(add_case(g, row, dtype))
                ]
                for mode in MODES:
                    for (name, n, _, wanted_type, want), got in zip(
                        cases, g.run([c[2] for c in cases], mode), strict=True
                    ):
                        with self.subTest(op=name, gradient=n, dtype=dtype.name, mode=mode):
                            self.check(got, wanted_type, want, max(TOLERANCE.get(t, 0) for t in (dtype, wanted_type)))

    def test_gradients_at_kinks(self):
        for (name, ours, theirs), mode in itertools.product(KINKS, MODES):
            with self.subTest(op=name, mode=mode), Graph() as g:
                arrays = random.integers(-2, 3, (2, 40, 4)).astype(np.float64)
                xs, tensors = [g.input(a) for a in arrays], [torch.tensor(a, requires_grad=True) for a in arrays]
                y, gradients = theirs(*tensors), values(2)
                cotangent = moderate(*y.shape)(arrays.dtype)
                kn.vjp(1, [ours(*xs)], [g.input(cotangent)], 2, xs, gradients)
                wanted = torch.autograd.grad(y, tensors, torch.tensor(cotangent), materialize_grads=True)
                for got, want in zip(g.run(list(gradients), mode), wanted, strict=True):
                    self.check(got, arrays.dtype, want.numpy(), 1e-12)

    def test_promotion(self):
        with Graph() as g:
            xs = {t: g.input(np.ones(2, t)) for t in DTYPES}
            for a, b in itertools.product(DTYPES, repeat=2):
                with self.subTest(a=a.name, b=b.name):
                    self.assertEqual(dtype_of(kn.add(xs[a], xs[b])), jnp.promote_types(a, b))
                    quotient = jax.eval_shape(jnp.true_divide, np.ones(2, a), np.ones(2, b))
                    self.assertEqual(dtype_of(kn.div(xs[a], xs[b])), quotient.dtype)
            scalars = {2: kn.integer(g, 2), 2.5: kn.scalar(g, 2.5), 2j: kn.complex(kn.scalar(g, 0), kn.scalar(g, 2))}
            for t, (number, scalar) in itertools.product(DTYPES, scalars.items()):
                # JAX takes an integer tensor with a float scalar to 64 bits; here that needs 64-bit integers.
                floated = jax.eval_shape(jnp.sqrt, np.ones(2, t)).dtype if number != 2 else t
                with self.subTest(tensor=t.name, scalar=number):
                    self.assertEqual(dtype_of(kn.mul(scalar, xs[t])), jnp.result_type(floated, number))

    def test_every_slice(self):
        ends, x = [None, *range(-5, 6)], np.arange(5)
        slices = list(itertools.product(ends, ends, (-7, -2, -1, 1, 2, 7)))
        with Graph() as g:
            ours = g.input(x)
            results = [kn.slice(ours, 0, *(kn.OPEN if end is None else end for end in s)) for s in slices]
            for s, got in zip(slices, g.run(results, "reference"), strict=True):
                np.testing.assert_array_equal(got, x[slice(*s)], str(s))
            kn.slice(ours, 0, 0, 6, 1)
            self.assertRaises(KilnError, g.check)

    def test_special_values_of_reals(self):
        special = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2.5, 6, 0.1]
        unary = "abs sqrt reciprocal exp expm1 log log1p sin cos tan tanh floor ceil round trunc isnan isinf"
        binary = "add sub:subtract mul:multiply div:divide floor_div:floor_divide rem:fmod mod pow:power atan2:arctan2"
        for dtype, mode in itertools.product(FLOATS[2:], MODES):
            with Graph() as g, np.errstate(all="ignore"):
                arrays = np.array(np.meshgrid(special, special), dtype)
                xs, rows = [g.input(a) for a in arrays], named(unary, 0, 1, np) + named(binary, 0, 2, np)
                results = g.run([ours(*xs[:count]) for _, _, count, ours, _ in rows], mode)
                for (name, _, count, _, theirs), got in zip(rows, results, strict=True):
                    with self.subTest(op=name, dtype=dtype.name, mode=mode):
                        want = theirs(*arrays[:count])
                        np.testing.assert_allclose(got, want, rtol=8 * np.finfo(dtype).eps)
                        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))

    def test_complex_functions_over_the_whole_range(self):
        """Within 8 epsilons of the result's magnitude, on both sides of each branch cut too."""
        for dtype, mode in itertools.product(COMPLEX, MODES):
            limits = np.finfo(dtype)
            sizes = [
                0,
                limits.tiny * 8,
                limits.tiny**0.55,
                1e-9,
                1e-3,
                0.3,
                0.99,
                1,
                1.5,
                4,
                30,
                80,
                limits.max**0.55,
                limits.max / 4,
            ]
            line = np.array([sign * float(size) for size in sizes for sign in (1, -1)], limits.dtype)
            z = np.stack(np.meshgrid(line, line), -1).view(dtype).ravel()
            rows = named("abs phase:angle sign sqrt reciprocal exp expm1 log sin cos tan tanh", 0, 0, np)
            # Subtracting keeps an imaginary -0, which adding would lose.
            rows.append(
                ("log1p", 0, 0, kn.log1p, lambda x: np.where(abs(x) < 1e-6, x - x * x / 2 + x**3 / 3, np.log(x - -1)))
            )
            with Graph() as g, np.errstate(all="ignore"):
                x = g.input(z)
                for (name, _, _, _, theirs), got in zip(rows, g.run([row[3](x) for row in rows], mode), strict=True):
                    want = theirs(z.astype(np.clongdouble))
                    bound = 8 * limits.eps * abs(want) + limits.tiny
                    wrong = (abs(want) < limits.max / 2) & ~(abs(got - want) <= bound)
                    with self.subTest(op=name, dtype=dtype.name, mode=mode):
                        self.assertFalse(wrong.any(), f"{z[wrong][:3]} gives {got[wrong][:3]}, not {want[wrong][:3]}")


if __name__ == "__main__":
    unittest.main()
