"""A causal convolution and GRU model gives, block by block, what it gives for the whole sequence."""

import ctypes
import os
import subprocess
from pathlib import Path

import numpy as np
import torch
from support import EXPORTERS, expect_close, export_onnx, kiln, run_in_folder, run_kiln

LENGTH = 24
BLOCKS = [1, 3, 8]  # shorter and longer than what the second convolution remembers
OUTPUTS = ["y", "next_past1", "next_past2", "next_hidden"]
HOST = """#include "filter.h"
static _Alignas(FILTER_ALIGNMENT) char memory[FILTER_TOTAL_BYTES(1)];
int run(const void *const *inputs, void *const *outputs) {
    filter_instance f = filter_instance_in(memory, NULL);
    return filter_init(&f, 0) || filter_run_indexed(&f, inputs, outputs);
}
"""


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


def stream_exported(model, signal, sizes):
    """The same from one object, whose blocks have any size up to the largest."""
    examples = {"x": signal, **silence()}
    names = {"input_names": list(examples), "output_names": OUTPUTS, "dynamic_axes": {"x": {2: "frames"}}}
    torch.onnx.export(model, tuple(examples.values()), "filter.onnx", dynamo=False, **names)
    kiln("export", "filter.onnx", "--dim", f"frames=1..{max(sizes)}", "--embed-weights", "-o", "filter.o")
    Path("host.c").write_text(HOST)
    subprocess.run([os.environ.get("CC", "cc"), "-shared", "-fPIC", "host.c", "filter.o", "-o", "host.so"], check=True)

    def pointers(*arrays):
        return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))

    pieces, state = [], [x.numpy() for x in silence().values()]
    for block in signal.split(sizes, 2):
        x, frames, shape = block.contiguous().numpy(), np.int64([block.shape[2]]), np.zeros(3, np.int64)
        y, after = np.empty((1, block.shape[2], 2), np.float32), [np.empty_like(own) for own in state]
        assert ctypes.CDLL("./host.so").run(pointers(x, *state, frames), pointers(y, shape, *after)) == 0
        assert tuple(shape) == y.shape
        pieces.append(y)
        state = after
    return flatten([np.concatenate(pieces, 1), *state])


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
    expect_close(
        "one object, blocks of any size", stream_exported(model, signal, [3, 1, 8, 2, 5, 1, 4]), expected, 1e-5
    )


if __name__ == "__main__":
    run_in_folder(main)
