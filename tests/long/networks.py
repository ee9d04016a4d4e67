"""Draws PyTorch models of realistic sizes: convolutional nets, transformers and recurrent nets."""

import math
import random

import torch
import torch.nn.functional as F
from torch import nn

CHANNELS = [3, 5, 8, 16, 17, 24, 32, 32, 40, 48, 58, 64, 64, 72, 96, 100, 128, 128, 144, 192, 250, 256, 384, 512]
SMOOTH = [nn.SiLU, nn.GELU, nn.Tanh, lambda: nn.GELU("tanh"), nn.Identity]
KINKED = [nn.ReLU, nn.ReLU, nn.ReLU, nn.ReLU6, nn.Hardswish, nn.LeakyReLU, nn.PReLU]
MOST_ELEMENTS = 600_000  # of an activation
MOST_PRODUCTS = 150_000_000  # of a convolution


class Kink(nn.Module):
    """A layer whose slope jumps, so that rounding can choose another one. `shift` moves its operand a little."""

    def __init__(self, layer):
        super().__init__()
        self.layer, self.shift = layer, 0.0

    def forward(self, x):
        if self.shift:
            noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
            x = x + self.shift * x.detach().square().mean().sqrt() * (noise + noise.sign())
        return self.layer(x)


class Apply(nn.Module):
    """A function of x and of what each branch makes of it."""

    def __init__(self, name, function, *branches):
        super().__init__()
        self.name, self.function, self.branches = name, function, nn.ModuleList(branches)

    def extra_repr(self):
        return self.name

    def forward(self, x):
        return self.function(x, *(branch(x) for branch in self.branches))


def residual(*layers):
    return Apply("residual", torch.add, nn.Sequential(*layers))


def divisors(n):
    return [d for d in range(1, n + 1) if n % d == 0]


class Drawing(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.kinked = self.chance(0.5)

    def chance(self, p):
        return self.random() < p

    def activation(self):
        return Kink(self.choice(KINKED)()) if self.kinked and self.chance(0.8) else self.choice(SMOOTH)()

    def layer(self, kind, x):
        """The class for x's number of spatial axes."""
        return getattr(nn, f"{kind}{x.dim() - 2}d")

    # ---- Convolutional nets. Each block is drawn for an example of its input. ----

    def channels(self, x, products_each=1, growth=1):
        positions = x.numel() // x.shape[1] * growth
        most = min(MOST_ELEMENTS, MOST_PRODUCTS // (x.shape[1] * products_each)) // positions
        return self.choice([c for c in CHANNELS if c <= max(most, 3)][-14:])

    def kernel(self, x):
        if x.dim() == 3:
            return (self.choice([1, 3, 3, 3, 5, 7, 9]),)
        return self.choice([(1, 1)] * 2 + [(3, 3)] * 7 + [(5, 5), (1, 3), (3, 1), (1, 7), (5, 3)])

    def convolution(self, x, channels=None, keeps_size=False):
        kernel = self.kernel(x)
        if channels and x.numel() * channels * math.prod(kernel) > 2 * MOST_PRODUCTS:
            kernel = (1,) * len(kernel)
        channels = channels or self.channels(x, math.prod(kernel))
        groups = self.choice(divisors(math.gcd(x.shape[1], channels))) if self.chance(0.2) else 1
        return self.windowed(x, channels, kernel, groups, keeps_size)

    def windowed(self, x, channels, kernel, groups, keeps_size):
        dilation = self.choice([1] * 8 + [2, 3])
        padding, stride = [dilation * (k // 2) for k in kernel], 1
        if not keeps_size:
            stride = self.choice([1, 1, 1, 1, 2, 2, 3])
            if self.chance(0.3):
                kernel = [k + self.chance(0.3) for k in kernel]
                padding = [self.randint(0, p + 1) for p in padding]
        mode = self.choice(["zeros"] * 15 + ["reflect", "replicate"])
        options = {"groups": groups, "bias": self.chance(0.7), "padding_mode": mode}
        return self.layer("Conv", x)(x.shape[1], channels, kernel, stride, padding, dilation, **options)

    def depthwise(self, x, keeps_size=False):
        kernel = (self.choice([3, 3, 3, 5, 7]),) * (x.dim() - 2)
        multiplier = 2 if not keeps_size and self.chance(0.15) else 1
        return self.windowed(x, x.shape[1] * multiplier, kernel, x.shape[1], keeps_size)

    def norm(self, x):
        channels, kind = x.shape[1], self.random()
        if kind < 0.4 or math.prod(x.shape[2:]) < 16:
            return nn.Identity()
        if kind < 0.75:
            return self.layer("BatchNorm", x)(channels).train(self.chance(0.3))
        if kind < 0.85:
            return nn.GroupNorm(self.choice(divisors(channels)), channels)
        if kind < 0.92 or channels < 8:
            return self.layer("InstanceNorm", x)(channels, affine=True)
        last, back = (0, *range(2, x.dim()), 1), (0, x.dim() - 1, *range(1, x.dim() - 1))
        return nn.Sequential(
            Apply("channels last", lambda x: x.permute(last)),
            nn.LayerNorm(channels),
            # With channels last in memory, PyTorch 2.16 gets the gradient of one sample's instance norm wrong.
            Apply("channels first", lambda x: x.permute(back).contiguous()),
        )

    def chain(self, x, *draws):
        layers = []
        for draw in draws:
            layers.append(draw(x))
            x = layers[-1](x)
        return nn.Sequential(*layers)

    def unit(self, x, draw):
        return self.chain(x, draw, self.norm, lambda _: self.activation())

    def plain(self, x, channels=None, keeps_size=False):
        return self.unit(x, lambda x: self.convolution(x, channels, keeps_size))

    def separable(self, x):
        return self.chain(x, lambda x: self.unit(x, self.depthwise), self.pointwise)

    def pointwise(self, x, channels=None):
        return self.layer("Conv", x)(x.shape[1], channels or self.channels(x), 1)

    def basic(self, x):
        body = self.chain(
            x, lambda y: self.plain(y, None, True), lambda y: self.convolution(y, x.shape[1], True), self.norm
        )
        return nn.Sequential(residual(body), self.activation())

    def inverted(self, x):
        steps = [lambda y: self.unit(y, self.pointwise), lambda y: self.unit(y, lambda y: self.depthwise(y, True))]
        steps += [self.excitation] * self.chance(0.4)
        return residual(self.chain(x, *steps, lambda y: self.pointwise(y, x.shape[1]), self.norm))

    def excitation(self, x):
        conv, channels, inner = self.layer("Conv", x), x.shape[1], max(x.shape[1] // 4, 2)
        gate = [self.layer("AdaptiveAvgPool", x)(1), conv(channels, inner, 1), nn.SiLU(), conv(inner, channels, 1)]
        return Apply("excite", torch.mul, nn.Sequential(*gate, nn.Sigmoid()))

    def joined(self, x):
        branches = [self.plain(x, None, True) for _ in range(self.randint(1, 3))]
        branches += [self.pool(x, True)] * self.chance(0.3) + [nn.Identity()] * self.chance(0.5)
        self.shuffle(branches)
        return Apply("concatenate", lambda _, *parts: torch.cat(parts, 1), *branches)

    def shuffled(self, x):
        half = x.shape[1] // 2
        branch = self.chain(x, lambda _: Apply("half", lambda x: x[:, -half:]), lambda y: self.plain(y, half, True))
        return Apply("shuffle", lambda x, y: torch.stack([x[:, :half], y], 2).flatten(1, 2), branch)

    def pool(self, x, keeps_size=False):
        size = self.choice([3, 3, 5] if keeps_size else [2, 2, 3, 3, 5])
        window = (size, 1, size // 2) if keeps_size else (size, self.randint(1, 3), self.randint(0, size // 2))
        if self.kinked and self.chance(0.6):
            ceil = window[2] == 0 and size >= window[1] and self.chance(0.3)
            return Kink(self.layer("MaxPool", x)(*window, ceil_mode=ceil))
        return self.layer("AvgPool", x)(*window, count_include_pad=self.chance(0.5))

    def transposed(self, x):
        size, stride = self.choice([(2, 2), (4, 2), (3, 2), (3, 1), (5, 3)])
        channels = self.channels(x, size, stride ** (x.dim() - 2))
        groups = self.choice(divisors(math.gcd(x.shape[1], channels))) if self.chance(0.2) else 1
        margins = self.randint(0, size // 2), self.randrange(stride)
        return self.layer("ConvTranspose", x)(x.shape[1], channels, size, stride, *margins, groups)

    def resized(self, x, size=None):
        if not size and self.chance(0.4):
            return nn.Upsample(scale_factor=2)
        size = size or [self.randint(n // 2 + 1, 2 * n) for n in x.shape[2:]]
        return nn.Upsample(tuple(size), mode="linear" if x.dim() == 3 else "bilinear", align_corners=self.chance(0.3))

    def hourglass(self, x):
        inner = self.chain(x, self.pool, self.plain, lambda y: self.resized(y, x.shape[2:]))
        return self.chain(x, lambda _: Apply("skip", lambda x, y: torch.cat([y, x], 1), inner), self.plain)

    def padded(self, x):
        margins = [self.randint(0, 3) for _ in range(2 * x.dim() - 4)]
        pad = self.layer("ConstantPad", x)(margins, self.choice([0.0, 0.0, 0.5]))
        return self.chain(x, lambda _: pad, self.choice([self.plain, self.separable, self.pool]))

    def block(self, x):
        blocks = [self.plain] * 4 + [self.basic, self.inverted, self.joined] * 2
        blocks += [self.separable, self.excitation, self.shuffled, self.pool, self.transposed, self.resized]
        while True:
            try:
                block = self.choice([*blocks, self.hourglass, self.padded])(x)
                y = block(x)
            except (RuntimeError, ValueError):  # a window does not fit
                continue
            if y.numel() <= 2 * MOST_ELEMENTS and y.shape[1] > 1:
                return block

    def convolutional(self):
        batch = self.choice([1, 1, 1, 2, 3, 4, 8, 16])
        side = self.choice([4, 7, 13, 14, 16, 19, 28, 32, 37, 56, 64, 75] + [112, 224] * (batch <= 2))
        size = [side, side if self.chance(0.6) else self.randint(4, 80)]
        if self.chance(0.2):
            size = [self.choice([50, 128, 301, 1000, 3001])]
        channels = self.choice([c for c in CHANNELS if c == 3 or c * batch * math.prod(size) <= MOST_ELEMENTS // 2])
        x = torch.randn(batch, channels, *size)
        return self.chain(x, *[self.block] * self.randint(1, 4), *[self.classifier] * self.chance(0.3)), x

    def classifier(self, x):
        pooled = self.layer("AdaptiveAvgPool", x)(1)
        return nn.Sequential(pooled, nn.Flatten(), nn.Linear(x.shape[1], self.choice([2, 10, 1000])))

    # ---- Sequences ----

    def transformer(self):
        heads, depth = self.choice([1, 2, 3, 4, 6, 8]), self.choice([16, 26, 32, 40, 64])
        batch, length = self.choice([(1, 1), (1, 7), (1, 128), (1, 197), (1, 384), (2, 50), (3, 77), (4, 64), (8, 17)])
        width, layers = heads * depth, []
        for _ in range(self.randint(1, 2)):
            attention = Attention(width, heads, self.choice(divisors(heads)), self.chance(0.5), self.chance(0.3))
            for body in attention, self.feed_forward(width):
                norm = nn.LayerNorm(width) if self.chance(0.7) else RootMeanSquare(width)
                layers += [residual(norm, body)] if self.chance(0.6) else [residual(body), norm]
        if self.chance(0.3):
            return nn.Sequential(nn.Embedding(1000, width), *layers), torch.randint(1000, (batch, length))
        return nn.Sequential(*layers), torch.randn(batch, length, width)

    def feed_forward(self, width):
        inner = self.choice([width, 2 * width, 4 * width, 8 * width // 3])
        first = nn.Sequential(nn.Linear(width, inner), self.activation())
        if self.chance(0.3):
            first = Apply("gate", lambda _, a, b: a * b, first, nn.Linear(width, inner, bias=False))
        return nn.Sequential(first, nn.Linear(inner, width))

    def recurrent(self):
        width, hidden = self.choice([1, 13, 40, 64, 128]), self.choice([20, 32, 64, 100, 128, 256])
        both = self.chance(0.4)
        kind = self.choice([nn.LSTM, nn.LSTM, nn.GRU, nn.RNN])
        cells = kind(width, hidden, self.randint(1, 2), batch_first=self.chance(0.5), bidirectional=both)
        head = nn.Linear(hidden * (1 + both), self.choice([1, 10, 29]))
        x = torch.randn(self.choice([1, 3, 16, 25]), self.choice([1, 8, 32]), width)
        return nn.Sequential(Apply("states", lambda _, results: results[0], cells), head), x


class RootMeanSquare(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * self.weight


class Attention(nn.Module):
    def __init__(self, width, heads, key_heads, causal, rotary):
        super().__init__()
        self.heads, self.causal, self.rotary = [heads, key_heads, key_heads], causal, rotary
        self.into, self.out = nn.Linear(width, sum(self.heads) * width // heads), nn.Linear(width, width)

    def extra_repr(self):
        return f"heads={self.heads}, causal={self.causal}, rotary={self.rotary}"

    @staticmethod
    def rotated(x):
        length, half = int(x.shape[2]), int(x.shape[3]) // 2
        angles = [[position * 0.7**i for i in range(half)] * 2 for position in range(length)]
        angles = torch.tensor(angles, dtype=torch.float32).to(x.dtype)
        return x * angles.cos() + torch.cat([-x[..., half:], x[..., :half]], -1) * angles.sin()

    def forward(self, x):
        batch, length = int(x.shape[0]), int(x.shape[1])
        q, k, v = self.into(x).view(batch, length, sum(self.heads), -1).transpose(1, 2).split(self.heads, 1)
        if self.rotary:
            q, k = self.rotated(q), self.rotated(k)
        k, v = (y.unsqueeze(2).expand(-1, -1, self.heads[0] // self.heads[1], -1, -1).flatten(1, 2) for y in (k, v))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        return self.out(y.transpose(1, 2).flatten(2))


def initialise(model):
    """So that values keep their scale from layer to layer, and no two tensors are equal."""
    for name, tensor in model.state_dict().items():
        if name.endswith("running_var") or name.endswith("weight") and tensor.dim() == 1:
            tensor.uniform_(0.5, 1.5)
        elif tensor.dim() == 1:
            tensor.normal_(0, 0.2)
        elif tensor.dim() > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5)


def draw(seed):
    """A model, and its input."""
    torch.manual_seed(seed)
    d = Drawing(seed)
    with torch.no_grad():
        model, x = d.choice([d.convolutional] * 8 + [d.transformer] * 2 + [d.recurrent])()
        initialise(model)
    return model, x
