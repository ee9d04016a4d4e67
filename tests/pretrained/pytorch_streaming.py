"""A causal convolution and GRU model gives, block by block, what it gives for the whole sequence."""

import numpy as np
import torch
from support import EXPORTERS, expect_close, export_onnx, run_in_folder, run_kiln

LENGTH = 24
BLOCKS = [1, 3, 8]  # shorter and longer than what the second convolution remembers
OUTPUTS = ["y", "next_past1", "next_past2", "next_hidden"]


class Filter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = torch.nn.Conv1d(2, 8, 3)
        self.conv2 = torch.nn.Conv1d(8, 8, 3, dilation=2)
        self.gru = torch.nn.GRU(8, 16, batch_first=True)
        self.head = torch.nn.Linear(16, 2)

    def forward(self, x, past1, past2, hidden):
        first = torch.cat([past1, x], 2)
        second = torch.cat([past2, self.conv1(first).relu()], 2)
        y, hidden = self.gru(self.conv2(second).tanh().transpose(1, 2), hidden)
        return self.head(y), first[:, :, -2:], second[:, :, -4:], hidden


def silence():
    return {"past1": torch.zeros(1, 2, 2), "past2": torch.zeros(1, 8, 4), "hidden": torch.zeros(1, 1, 16)}


def stream(model, signal, exporter, size):
    """The joined outputs, then the last states."""
    blocks = [block.contiguous() for block in signal.split(size, 2)]
    state = silence()
    path = export_onnx(model, {"x": blocks[0], **state}, OUTPUTS, exporter, f"{exporter}_{size}.onnx")
    pieces = []
    for block in blocks:
        outputs = run_kiln(path, {"x": block, **state})
        pieces.append(outputs["y"])
        state = {name: outputs[f"next_{name}"] for name in state}
    return flatten([np.concatenate(pieces, 1), *state.values()])


def flatten(tensors):
    return np.concatenate([np.asarray(tensor).ravel() for tensor in tensors])


def main():
    torch.manual_seed(0)
    model = Filter().eval().requires_grad_(False)
    signal = 3 * torch.randn(1, 2, LENGTH)
    expected = flatten(model(signal, **silence()))
    for exporter in EXPORTERS:
        whole = stream(model, signal, exporter, LENGTH)
        expect_close(f"{exporter}, whole, against PyTorch", whole, expected, 1e-5)
        for size in BLOCKS:
            expect_close(f"{exporter}, blocks of {size}", stream(model, signal, exporter, size), whole, 1e-5)


if __name__ == "__main__":
    run_in_folder(main)
