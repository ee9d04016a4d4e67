"""The workloads of bench/workloads.c, written once over the few ops in which the frameworks differ."""

from collections.abc import Callable
from typing import Any

Array = Any
Tensors = dict[str, Array]

NAMES = (
    "bias_gelu softmax norm_grad xent_grad tiny_infer tiny_train lstm_infer mlp_train cnn_train gpt_train attention "
    "encoder_infer resnet_infer"
).split()
# For the "grad" workloads: the inputs whose gradients are returned.
DIFFERENTIATED = {"norm_grad": ["x", "w", "b"], "xent_grad": ["x"]}


class Suite:
    """A subclass supplies the ops. Each workload maps the inputs to its output or its loss, with weights `self.w`."""

    w: Tensors
    relu: Callable[..., Array]
    tanh: Callable[..., Array]
    gelu: Callable[..., Array]
    row_softmax: Callable[..., Array]
    linear: Callable[..., Array]
    normalize: Callable[..., Array]
    cross_entropy: Callable[..., Array]
    embed: Callable[..., Array]
    attend: Callable[..., Array]  # on [batch, heads, time, d]
    lstm: Callable[..., Array]
    # Images may be in any layout between `image` and `flatten` or `average`.
    image: Callable[..., Array]
    conv: Callable[..., Array]
    pool: Callable[..., Array]
    flatten: Callable[..., Array]
    average: Callable[..., Array]

    def norm(self, x: Array, name: str) -> Array:
        return self.normalize(x, self.w[f"{name}.weight"], self.w[f"{name}.bias"])

    def bias_gelu(self, t: Tensors) -> Array:
        return self.gelu(t["x"] + t["b"]) + t["r"]

    def softmax(self, t: Tensors) -> Array:
        return self.row_softmax(t["x"] * 0.125 + t["m"])

    def norm_grad(self, t: Tensors) -> Array:
        return (self.normalize(t["x"], t["w"], t["b"]) * t["g"]).sum()

    def xent_grad(self, t: Tensors) -> Array:
        return self.cross_entropy(t["x"], t["labels"])

    def tiny_infer(self, t: Tensors) -> Array:
        return self.linear(self.tanh(self.linear(self.tanh(self.linear(t["x"], "l1")), "l2")), "l3")

    def tiny_train(self, t: Tensors) -> Array:
        return ((self.tiny_infer(t) - t["target"]) ** 2).mean()

    def lstm_infer(self, t: Tensors) -> Array:
        return self.lstm(t["x"])

    def mlp_train(self, t: Tensors) -> Array:
        x = self.relu(self.linear(self.relu(self.linear(t["x"], "l1")), "l2"))
        return self.cross_entropy(self.linear(x, "l3"), t["labels"])

    def cnn_train(self, t: Tensors) -> Array:
        x = self.image(t["x"])
        for name in ("c1", "c2"):
            x = self.pool(self.relu(self.conv(x, name, 1)), 2, 0)
        return self.cross_entropy(self.linear(self.relu(self.linear(self.flatten(x), "l1")), "l2"), t["labels"])

    def blocks(self, x: Array, count: int, heads: int, causal: bool) -> Array:
        batch, time, width = x.shape
        for name in (f"block{i}" for i in range(count)):
            qkv = self.linear(self.norm(x, f"{name}.norm1"), f"{name}.qkv").reshape(batch, time, 3, heads, -1)
            mixed = self.attend(*(qkv[:, :, i].swapaxes(1, 2) for i in range(3)), causal)
            x = x + self.linear(mixed.swapaxes(1, 2).reshape(batch, time, width), f"{name}.out")
            x = x + self.linear(self.gelu(self.linear(self.norm(x, f"{name}.norm2"), f"{name}.up")), f"{name}.down")
        return x

    def gpt_train(self, t: Tensors) -> Array:
        x = self.blocks(self.embed(t["tokens"], self.w["tokens.weight"]) + self.w["positions"], 4, 4, True)
        return self.cross_entropy(self.linear(self.norm(x, "norm"), "head").reshape(-1, 256), t["labels"].reshape(-1))

    def block_infer(self, t: Tensors) -> Array:
        return self.blocks(t["x"], 1, 16, True)

    def block_train(self, t: Tensors) -> Array:
        return ((self.block_infer(t) - t["target"]) ** 2).mean()

    def attention(self, t: Tensors) -> Array:
        return self.attend(t["q"], t["k"], t["v"], True)

    def encoder_infer(self, t: Tensors) -> Array:
        return self.blocks(t["x"], 6, 12, False)

    def resnet_infer(self, t: Tensors) -> Array:
        x = self.pool(self.relu(self.conv(self.image(t["x"]), "stem", 2)), 3, 1)
        for block in range(8):
            name, stride = f"block{block}", 2 if block in (2, 4, 6) else 1
            y = self.conv(self.relu(self.conv(x, f"{name}.c1", stride)), f"{name}.c2", 1)
            x = self.relu(y + (self.conv(x, f"{name}.down", stride) if stride > 1 else x))
        return self.linear(self.average(x), "fc")
