"""Trains the LSTM and the physics-informed example again in JAX, from the same weights, and compares where they end."""

import os
import subprocess
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from safetensors.numpy import load_file

jax.config.update("jax_enable_x64", True)
EXAMPLES = Path(os.environ["KILN_LIBRARY"]).parent / "examples"


def weights_after(program, steps):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([EXAMPLES / program, str(steps), f"{folder}/w"], check=True, stdout=subprocess.DEVNULL)
        return {name: value.astype(np.float64) for name, value in load_file(f"{folder}/w").items()}


def linear(weights, name, x):
    return x @ weights[name + ".weight"].T + weights[name + ".bias"]


def lstm_loss(weights, sequence, sums):
    def cell(carry, x):
        i, f, g, o = jnp.split(linear(weights, "gates", jnp.concatenate([x, carry[0]], 1)), 4, 1)
        c = jax.nn.sigmoid(f + 2) * carry[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

    (hidden, _), _ = jax.lax.scan(cell, (jnp.zeros((32, 32)),) * 2, sequence)
    return jnp.mean((linear(weights, "answer", hidden)[:, 0] - sums) ** 2)


def lstm_batches(steps):
    state = 1

    def draw():
        nonlocal state
        state = (state * 1664525 + 1013904223) % 2**32
        return np.float32((state >> 8) / 2**24)

    for _ in range(steps):
        sequence = np.zeros((40, 32, 2))
        for b in range(32):
            sequence[[int(draw() * np.float32(20)), 20 + int(draw() * np.float32(20))], b, 1] = 1
            sequence[:, b, 0] = [draw() for _ in range(40)]
        yield 1e-2, sequence, sequence.prod(2).sum(0)


def physics_loss(weights, times):
    def u(t):
        h = jnp.tanh(linear(weights, "second", jnp.tanh(linear(weights, "first", (4 * t - 2)[None]))))
        return 1 + 8 * t * t * linear(weights, "last", h)[0]

    return jnp.mean(jax.vmap(lambda t: u(t) + (jax.grad(jax.grad(u))(t) + 2 * jax.grad(u)(t)) / 64)(times) ** 2)


def physics_batches(steps):
    return ((1e-2 * (1 - step / steps), np.arange(48) / 47) for step in range(steps))


def compare(program, loss, batches, steps, tolerance):
    weights, gradient_of = weights_after(program, 0), jax.jit(jax.grad(loss))
    first, mean, square = dict(weights), dict.fromkeys(weights, 0), dict.fromkeys(weights, 0)
    for step, (rate, *data) in enumerate(batches(steps), 1):
        for name, gradient in gradient_of(weights, *data).items():
            mean[name], square[name] = 0.9 * mean[name] + 0.1 * gradient, 0.999 * square[name] + 0.001 * gradient**2
            change = mean[name] / (1 - 0.9**step) / (np.sqrt(square[name] / (1 - 0.999**step)) + 1e-8)
            weights[name] = weights[name] - rate * change
    for name, got in weights_after(program, steps).items():
        error = np.linalg.norm(got - weights[name]) / np.linalg.norm(weights[name] - first[name])
        print(f"{program}, {name}: after {steps} steps it differs by {error:.1e} of the distance that it moved")
        assert error < tolerance


if __name__ == "__main__":
    compare("lstm/train_lstm", lstm_loss, lstm_batches, 30, 1e-4)
    compare("physics_informed", physics_loss, physics_batches, 100, 1e-10)
