"""The suite in JAX, with weights in the layouts that XLA prefers and with donated training state."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from running import Running
from suite import DIFFERENTIATED, Array, Suite, Tensors
from workloads import files_of, read_start


class Model(Suite):
    relu, tanh, row_softmax = staticmethod(jax.nn.relu), staticmethod(jnp.tanh), staticmethod(jax.nn.softmax)

    def __init__(self, weights: Tensors) -> None:
        self.w = weights

    def gelu(self, x: Array) -> Array:
        return x * (0.5 + 0.5 * jax.lax.erf(x * 0.5**0.5))

    def linear(self, x: Array, name: str) -> Array:
        return x @ self.w[f"{name}.weight"] + self.w[f"{name}.bias"]

    def normalize(self, x: Array, weight: Array, bias: Array) -> Array:
        centred = x - x.mean(-1, keepdims=True)
        return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * weight + bias

    def cross_entropy(self, logits: Array, labels: Array) -> Array:
        return (jax.nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, labels[:, None], -1)[:, 0]).mean()

    def embed(self, tokens: Array, table: Array) -> Array:
        return table[tokens]

    def attend(self, q: Array, k: Array, v: Array, causal: bool) -> Array:
        return jax.nn.dot_product_attention(*(x.swapaxes(1, 2) for x in (q, k, v)), is_causal=causal).swapaxes(1, 2)

    def lstm(self, x: Array) -> Array:
        def step(carry: tuple[Array, Array], projected: Array) -> tuple[tuple[Array, Array], Array]:
            i, f, g, o = jnp.split(projected + self.linear(carry[0], "hh"), 4, -1)
            cell = jax.nn.sigmoid(f) * carry[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            hidden = jax.nn.sigmoid(o) * jnp.tanh(cell)
            return (hidden, cell), hidden

        return jax.lax.scan(step, (jnp.zeros((1, 64)), jnp.zeros((1, 64))), self.linear(x, "ih"))[1]

    def image(self, x: Array) -> Array:
        return x.transpose(0, 2, 3, 1)

    def conv(self, x: Array, name: str, stride: int) -> Array:
        weight = self.w[f"{name}.weight"]
        padding = [(weight.shape[0] // 2,) * 2] * 2
        y = jax.lax.conv_general_dilated(x, weight, (stride,) * 2, padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))
        return y + self.w[f"{name}.bias"]

    def pool(self, x: Array, size: int, padding: int) -> Array:
        sides = [(0, 0), (padding, padding), (padding, padding), (0, 0)]
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, size, size, 1), (1, 2, 2, 1), sides)

    def flatten(self, x: Array) -> Array:
        return x.transpose(0, 3, 1, 2).reshape(len(x), -1)

    def average(self, x: Array) -> Array:
        return x.mean((1, 2))


def relaid(key: str, weight: Array) -> Array:
    if weight.ndim == 4:
        return weight.transpose(2, 3, 1, 0)
    return weight.T if key.endswith(".weight") and key != "tokens.weight" else weight


def adam(loss_of: Callable[..., Array], state: tuple[Array, ...], inputs: Tensors) -> tuple[Array, tuple[Array, ...]]:
    weights, mean, power, steps = state
    loss, gradients = jax.value_and_grad(loss_of)(weights, inputs)
    steps += 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradients)
    power = jax.tree.map(lambda p, g: 0.999 * p + 0.001 * g * g, power, gradients)
    rate, scale = 1e-3 / (1 - 0.9**steps), jax.lax.rsqrt(1 - 0.999**steps)
    weights = jax.tree.map(lambda w, m, p: w - rate * m / (jnp.sqrt(p) * scale + 1e-8), weights, mean, power)
    return loss, (weights, mean, power, steps)


def jax_step(name: str, inputs: Tensors, weights: Tensors) -> Callable[[], list[Array]]:
    inputs = jax.device_put(inputs)
    weights = jax.device_put({key: relaid(key, value).copy() for key, value in weights.items()})

    def forward(w: Tensors, t: Tensors) -> Array:
        return getattr(Model(w), name)(t)

    if name in DIFFERENTIATED:
        keys = DIFFERENTIATED[name]
        gradient = jax.jit(jax.grad(lambda wanted, t: forward({}, t | dict(zip(keys, wanted, strict=True)))))
        arguments = [inputs[key] for key in keys]
        return lambda: jax.block_until_ready(gradient(arguments, inputs))
    if not name.endswith("_train"):
        compiled = jax.jit(forward)
        return lambda: [compiled(weights, inputs).block_until_ready()]
    update = jax.jit(lambda state, t: adam(forward, state, t), donate_argnums=0)
    state = (weights, jax.tree.map(jnp.zeros_like, weights), jax.tree.map(jnp.zeros_like, weights), jnp.zeros(()))

    def train() -> list[Array]:
        nonlocal state
        loss, state = update(state, inputs)
        return [loss.block_until_ready()]

    return train


def load_workload(name: str) -> Running:
    inputs, weights = read_start(files_of(name))
    return Running(jax_step(name, inputs, weights))
