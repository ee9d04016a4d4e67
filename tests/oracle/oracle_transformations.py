"""Nested transformations against JAX. A word such as "gvw" is the gradient of a vmap of a while loop around a layer."""

import ctypes as C
import itertools
import random

import jax
import jax.numpy as jnp
import numpy as np
from kiln import MODES, Graph, function, kn, options, values

jax.config.update("jax_enable_x64", True)
LETTERS, BOUND = "gjJHvscwku", 3
SCALES = np.array([[1.0, -0.7, 0.2]] * 3)


@jax.custom_jvp
def steep_sine(x):
    return jnp.sin(x)


steep_sine.defjvp(lambda xs, ts: (steep_sine(xs[0]), ts[0] * (2 + steep_sine(xs[0]) * xs[0])))


def in_jax(word, w, x):
    if not word:
        return jnp.tanh(w @ x + x * x)

    def inner(x, w=w):
        return in_jax(word[1:], w, x)

    def step(carry, _):
        return jax.lax.cond(carry[1] > 0.01, lambda x, fuel: (inner(x), fuel - 0.3), lambda *c: c, *carry), None

    match word[0]:
        case "g":
            in_x, in_w = jax.grad(lambda x, w: jnp.sin(inner(x, w)).sum(), (0, 1))(x, w)
            return in_x + in_w.sum(0)
        case "j":
            return jax.jvp(inner, (x, w), (jnp.cos(x), w))[1]
        case "J":
            return jax.jacfwd(inner)(x) @ jnp.cos(x)
        case "H":
            return jax.hessian(lambda x: jnp.sin(inner(x)).sum())(x) @ jnp.cos(x)
        case "v":
            return jax.vmap(inner, 1, 1)(x[:, None] * SCALES) @ jnp.sin(x)
        case "s":
            last, stacked = jax.lax.scan(lambda c, e: (inner(c * e), c), x, w, reverse=True)
            return last + stacked @ x
        case "c":
            return jax.lax.cond(x.sum() > 0.01, inner, jnp.cos, x)
        case "w":
            return jax.lax.scan(step, (x, x.sum()), length=BOUND)[0][0]
        case "k":
            return jax.checkpoint(inner)(x)
        case "u":
            return inner(steep_sine(x))


def derivative_in_kiln(letter, inner, w, x):
    own, w, out = kn.distinct(x), kn.distinct(w), values(2)
    y = inner(own, w)
    if letter == "g":
        kn.grads(kn.sum(kn.sin(y)), 2, [own, w], out)
        return kn.add(out[0], kn.sum_over(out[1], (0,), False))
    if letter == "j":
        return kn.jvp(1, [y], 2, [own, w], [kn.cos(x), w], out)
    return kn.matmul(kn.jacobian(y, own) if letter == "J" else kn.hessian(kn.sum(kn.sin(y)), own), kn.cos(x))


def in_kiln(word, w, x):
    if not word:
        return kn.tanh(kn.add(kn.matmul(w, x), kn.square(x)))
    g, out = kn.graph_of(x), values(2)

    def inner(x, w=w):
        return in_kiln(word[1:], w, x)

    def positive(value):
        return kn.gt(value, kn.scalar(g, 0.01))

    body = function(lambda x: [inner(x)], 1)
    match word[0]:
        case "v":
            samples, axes = kn.mul(kn.unsqueeze(x, 1), kn.constant(g, np.float64, (3, 3), SCALES)), (C.c_int * 1)(1)
            how = options("kn_vmap_options", operand_count=1, operands=[samples], in_axes=axes, out_axes=axes)
            return kn.matmul(kn.vmap(g, body, None, how, out), kn.sin(x))
        case "s":
            counts = {"carry_count": 1, "sequence_count": 1, "stacked_count": 1}
            how = options("kn_scan_options", carries=[x], sequences=[w], reverse=True, **counts)
            kn.scan(g, function(lambda c, e: [inner(kn.mul(c, e)), c], 2), None, how, out)
            return kn.add(out[0], kn.matmul(out[1], x))
        case "c":
            return kn.cond(positive(kn.sum(x)), body, function(lambda x: [kn.cos(x)], 1), None, 1, [x], 1, out)
        case "w":
            how = options("kn_while_options", carry_count=2, carries=[x, kn.sum(x)], bound=BOUND)
            step = function(lambda x, fuel: [inner(x), kn.affine(fuel, 1, -0.3)], 2)
            return getattr(kn, "while")(g, function(lambda _, fuel: [positive(fuel)], 2), step, None, how, out)
        case "k":
            return kn.checkpoint(g, body, None, 1, [x], 1, out)
        case "u":
            rule = function(lambda x, y, ct: [kn.mul(ct, kn.affine(kn.mul(y, x), 1, 2))], 3)
            return inner(kn.custom_gradient(g, function(lambda x: [kn.sin(x)], 1), rule, None, 1, [x], 1, out))
    return derivative_in_kiln(word[0], inner, w, x)


def main():
    words = ["".join(word) for word in itertools.product(LETTERS, repeat=2)]
    words += random.Random(0).sample(["".join(word) for word in itertools.product(LETTERS, repeat=3)], 100)
    w, x = np.random.default_rng(0).uniform(-1, 1, (3, 3)), np.array([0.4, -0.3, 0.35])
    for word in words:
        want = jax.jit(in_jax, static_argnums=0)(word, w, x)
        with Graph() as g:
            y = in_kiln(word, g.input(w), g.input(x))
            for mode in MODES:
                np.testing.assert_allclose(g.run([y], mode)[0], want, 1e-9, 1e-12, err_msg=f"{word}, {mode}")
    print(f"{len(words)} nestings agree with JAX in every mode")


if __name__ == "__main__":
    main()
