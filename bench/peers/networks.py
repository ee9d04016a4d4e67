"""Networks that no library has in the form that is timed, and weights for those that have no pretrained ones."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def unit(inputs: int, outputs: int, size: int, activation: nn.Module, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation)


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128, 256)) -> None:
        super().__init__()
        narrower = widths[-2::-1]
        self.down = nn.ModuleList(self.pair(i, o) for i, o in zip((3, *widths), widths, strict=False))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in narrower)
        self.up = nn.ModuleList(self.pair(2 * width, width) for width in narrower)
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def pair(inputs: int, outputs: int) -> nn.Sequential:
        return nn.Sequential(*unit(inputs, outputs, 3, nn.ReLU()), *unit(outputs, outputs, 3, nn.ReLU()))

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.down[0](x)]
        for level in self.down[1:]:
            skips.append(level(F.max_pool2d(skips[-1], 2)))

        x = skips.pop()
        for grow, level in zip(self.grow, self.up, strict=True):
            x = level(torch.cat([skips.pop(), grow(x)], 1))
        return self.head(x)


def silu(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    return unit(inputs, outputs, size, nn.SiLU(), stride)


class CrossStage(nn.Module):
    """Half of the channels pass a chain of bottlenecks, and every link of the chain is concatenated."""

    def __init__(self, inputs: int, outputs: int, depth: int, residual: bool) -> None:
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.enter, self.leave = silu(inputs, outputs, 1), silu((2 + depth) * half, outputs, 1)
        self.chain = nn.ModuleList(nn.Sequential(silu(half, half, 3), silu(half, half, 3)) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for link in self.chain:
            parts.append(parts[-1] + link(parts[-1]) if self.residual else link(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class PyramidPool(nn.Module):
    """SPPF: three 5×5 max pools in a row."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter, self.leave = silu(width, width // 2, 1), silu(2 * width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.enter(x)]
        for _ in range(3):
            parts.append(F.max_pool2d(parts[-1], 5, 1, 2))
        return self.leave(torch.cat(parts, 1))


class Detector(nn.Module):
    """The shape of YOLOv8n: a backbone, a path up and down the scales, and heads with a distribution for each side."""

    CLASSES, BINS = 80, 16

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(silu(3, 16, 3, 2), *self.stage(32, 1), *self.stage(64, 2))
        self.middle = nn.Sequential(*self.stage(128, 2))
        self.coarse = nn.Sequential(*self.stage(256, 1), PyramidPool(256))
        self.merge = nn.ModuleList(
            CrossStage(i, o, 1, False) for i, o in ((384, 128), (192, 64), (192, 128), (384, 256))
        )
        self.shrink = nn.ModuleList(silu(width, width, 3, 2) for width in (64, 128))
        self.boxes = nn.ModuleList(self.head(width, 4 * self.BINS) for width in (64, 128, 256))
        self.scores = nn.ModuleList(self.head(width, self.CLASSES) for width in (64, 128, 256))

    @staticmethod
    def stage(width: int, depth: int) -> list[nn.Module]:
        return [silu(width // 2, width, 3, 2), CrossStage(width, width, depth, True)]

    @staticmethod
    def head(inputs: int, outputs: int) -> nn.Sequential:
        return nn.Sequential(silu(inputs, outputs, 3), silu(outputs, outputs, 3), nn.Conv2d(outputs, outputs, 1))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.fine(x)
        middle = self.middle(fine)
        coarse = self.coarse(middle)

        middle = self.merge[0](torch.cat([F.interpolate(coarse, scale_factor=2), middle], 1))
        fine = self.merge[1](torch.cat([F.interpolate(middle, scale_factor=2), fine], 1))
        middle = self.merge[2](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.merge[3](torch.cat([self.shrink[1](middle), coarse], 1))

        boxes, scores = (
            torch.cat([head(scale).flatten(2) for head, scale in zip(heads, (fine, middle, coarse), strict=True)], 2)
            for heads in (self.boxes, self.scores)
        )
        bins = boxes.reshape(x.shape[0], 4, self.BINS, -1).transpose(1, 2).softmax(1)
        distances = F.conv2d(bins, torch.arange(float(self.BINS)).reshape(1, -1, 1, 1))
        return distances.squeeze(1), scores.sigmoid()


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def super_resolution(width: int = 64, depth: int = 8) -> nn.Module:
    """EDSR, for twice the size."""

    def same(inputs: int = width, outputs: int = width) -> nn.Module:
        return nn.Conv2d(inputs, outputs, 3, padding=1)

    body = Residual(*(Residual(same(), nn.ReLU(), same()) for _ in range(depth)), same())
    return nn.Sequential(same(inputs=3), body, same(outputs=4 * width), nn.PixelShuffle(2), same(outputs=3))


def style_transfer() -> nn.Module:
    """The network of Johnson et al., with reflected borders and instance norms."""

    def layer(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, padding_mode="reflect")
        return [convolution, nn.InstanceNorm2d(outputs, affine=True), nn.ReLU()]

    down = [*layer(3, 32, 9), *layer(32, 64, 3, 2), *layer(64, 128, 3, 2)]
    body = [Residual(*layer(128, 128, 3), *layer(128, 128, 3)[:2]) for _ in range(5)]
    up = [nn.Upsample(scale_factor=2), *layer(128, 64, 3), nn.Upsample(scale_factor=2), *layer(64, 32, 3)]
    return nn.Sequential(*down, *body, *up, layer(32, 3, 9)[0])


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.tags = nn.Embedding(20000, 128), nn.Linear(512, 17)
        self.lstm = nn.LSTM(128, 256, 2, batch_first=True, bidirectional=True)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.tags(self.lstm(self.words(tokens))[0]).log_softmax(-1)


class OneOutput(nn.Module):
    """A model that returns a dictionary, as one that takes its inputs in order and returns a tensor."""

    def __init__(self, model: Any, output: str) -> None:
        super().__init__()
        self.model, self.output = model, output

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(*inputs)[self.output]


class DecodingStep(nn.Module):
    """From a token and each layer's keys and values to the logits and the longer keys and values."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, token: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        from transformers import DynamicCache

        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.model(token, past_key_values=cache, use_cache=True).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


@torch.no_grad()
def as_if_trained(model: nn.Module, example: Tensor) -> nn.Module:
    """Gives an untrained model what a trained one has: no gain or bias that an engine could drop or merge because it is
    all ones or zeros, and batch statistics that keep every layer's values near 1 in size."""
    for parameter in model.parameters():
        if parameter.min() == parameter.max():
            parameter.add_(0.05 * torch.randn_like(parameter))

    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    model.eval()
    for norm in norms:
        norm.weight.uniform_(0.5, 1)
        norm.bias.normal_(0.5, 0.2)
        norm.momentum = 1.0
        norm.train()
    if norms:
        model(torch.cat([example[:1], torch.randn_like(example[:1])]) if len(example) == 1 else example)
    return model.eval()
