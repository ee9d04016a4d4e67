"""Compares `kiln run` with ONNX Runtime on speech synthesisers and a detector, whose shapes depend on data. Each runs
with no flag, and with ranges:  data_dependent.py KILN
"""

import os
import subprocess
import sys
import tempfile

import numpy as np
import onnx
import onnxruntime
import torch
from detector import export_detector
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file

KILN = os.path.abspath(sys.argv[1])
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"


def both_results(model, inputs, *dims):
    """Pairs of Kiln's and ONNX Runtime's, without the ranges and with them."""
    session = onnxruntime.InferenceSession(model)
    expected = dict(zip([y.name for y in session.get_outputs()], session.run(None, inputs), strict=True))
    save_file(inputs, "in.safetensors")
    for options in ([], [f"--dim={dim}" for dim in dims]):
        command = [KILN, "run", model, "-i", "in.safetensors", "-o", "out.safetensors", *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        found = load_file("out.safetensors")
        yield from ((found[name], y) for name, y in expected.items())


def expect_close(label, pairs, tolerance):
    for found, expected in pairs:
        assert found.shape == expected.shape and expected.size, (label, found.shape, expected.shape)
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        print(f"{label}: {expected.shape} differs by {error:.1e}", flush=True)
        assert error <= tolerance


def piper():
    """Scales of 0 turn the noise off."""
    ids = [1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 3, 0, 35, 0, 120, 0, 62, 0, 122, 0, 24, 0, 17, 0, 2]
    inputs = {"input": np.int64([ids]), "input_lengths": np.int64([len(ids)]), "scales": np.float32([0, 1, 0])}
    expect_close("Piper", both_results(hf_hub_download(*PIPER), inputs, "batch_size=1..2", "phonemes=1..50"), 1e-4)


def with_steady_phases(path):
    """Kokoro takes the phases of a spectrum that is 0 but for rounding, wherever the speech is unvoiced. No two
    implementations agree on those, so this moves the spectrum away from 0."""
    model = onnx.load(path)
    (at,) = (i for i, node in enumerate(model.graph.node) if node.op_type == "STFT")
    spectrum, model.graph.node[at].output[0] = model.graph.node[at].output[0], "unmoved"
    model.graph.node.insert(at + 1, onnx.helper.make_node("Add", ["unmoved", "offset"], [spectrum]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(4), "offset"))
    onnx.save(model, "steady.onnx")
    return "steady.onnx"


def log_spectrum(samples):
    frames = np.lib.stride_tricks.sliding_window_view(samples.ravel(), 256)[::128]
    return np.log(np.abs(np.fft.rfft(frames * np.hanning(256))) + 1e-6).mean(0)


def kokoro():
    ids = [0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]
    style = 0.1 * np.random.default_rng(0).standard_normal((1, 256), np.float32)
    inputs, ranges = {"input_ids": np.int64([ids]), "style": style, "speed": np.float32([1])}, "sequence_length=1..30"

    path = with_steady_phases(hf_hub_download(KOKORO, "onnx/model.onnx"))
    expect_close("Kokoro", both_results(path, inputs, ranges), 1e-2)

    # One activation that rounds the other way changes its encoder's result by 7%, and so some durations by a frame.
    for found, expected in both_results(hf_hub_download(KOKORO, "onnx/model_quantized.onnx"), inputs, ranges):
        likeness = np.corrcoef(log_spectrum(found), log_spectrum(expected))[0, 1]
        print(f"Kokoro, quantised: {found.size} samples for {expected.size}; the spectra correlate by {likeness:.3f}")
        assert abs(found.size / expected.size - 1) < 0.05 and likeness > 0.95


def detector():
    export_detector("boxes.onnx")
    for sides in ((320, 320), (90, 200)):
        inputs = {"image": torch.randn(1, 3, *sides).numpy()}
        expect_close("detector", both_results("boxes.onnx", inputs, "height=32..320", "width=32..320"), 1e-5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        detector()
        piper()
        kokoro()
