"""Exports a small detector whose image has an open size:  detector.py FILE"""

import sys
import warnings

import torch
import torchvision


class Detector(torch.nn.Module):
    """One stage, with random weights. It keeps boxes by their score, and then by NonMaxSuppression."""

    def __init__(self):
        super().__init__()
        layers = [torch.nn.Conv2d(a, b, 3, 2, 1) for a, b in ((3, 16), (16, 32), (32, 64), (64, 4 + 5))]
        for layer in layers:
            torch.nn.init.kaiming_normal_(layer.weight)
        self.body = torch.nn.Sequential(*[m for layer in layers for m in (torch.nn.SiLU(), layer)])

    def forward(self, image):
        found = self.body(image)[0].sigmoid()
        cells = torch.stack(torch.meshgrid(*map(torch.arange, found.shape[1:]), indexing="ij"))
        centres, sides = (cells + found[:2]) * 16, found[2:4] * 96
        boxes = torch.cat([centres - sides / 2, centres + sides / 2]).flatten(1).T
        scores, labels = found[4:].flatten(1).max(0)

        boxes, labels, scores = (x[scores > scores.mean()] for x in (boxes, labels, scores))
        kept = torchvision.ops.nms(boxes + labels[:, None] * 4096.0, scores, 0.45)[:100]
        return boxes[kept], scores[kept], labels[kept]


def export_detector(path):
    torch.manual_seed(0)
    names = {"input_names": ["image"], "output_names": ["boxes", "scores", "labels"]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        axes = {"image": {2: "height", 3: "width"}}
        torch.onnx.export(Detector(), torch.rand(1, 3, 96, 96), path, dynamo=False, dynamic_axes=axes, **names)


if __name__ == "__main__":
    export_detector(sys.argv[1])
