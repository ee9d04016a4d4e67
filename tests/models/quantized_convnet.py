"""A convnet's accuracy on Fashion-MNIST after `kiln quantize`, in Kiln and ONNX Runtime:  quantized_convnet.py KILN"""

import gzip
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from safetensors.numpy import load_file, save_file
from torch import nn

KILN = os.path.abspath(sys.argv[1])
DATA = Path("/usr/share/datasets/fashion-mnist")
MOST_POINTS_LOST, CALIBRATION_ROWS = 0.5, 256


def read(part):
    pixels = np.frombuffer(gzip.decompress((DATA / f"{part}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    labels = np.frombuffer(gzip.decompress((DATA / f"{part}-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    return pixels.reshape(-1, 1, 28, 28) / np.float32(255), labels.astype(np.int64)


def kiln(*arguments):
    subprocess.run([KILN, *arguments], check=True)


def train(folder, images, labels):
    """PyTorch gives the first weights, and Kiln trains them."""
    torch.manual_seed(0)
    stages = [[nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)] for a, b in ((1, 32), (32, 64))]
    model = nn.Sequential(*stages[0], *stages[1], nn.Flatten(), nn.Linear(64 * 49, 128), nn.ReLU(), nn.Linear(128, 10))
    path, data = folder / "convnet.onnx", folder / "train.safetensors"
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "batch"}, "y": {0: "batch"}}}
    torch.onnx.export(model, (torch.zeros(2, 1, 28, 28),), path, dynamo=False, opset_version=17, **names)

    save_file({"x": images, "labels": labels}, data)
    objective = ["--of", "y", "--loss", "cross_entropy", "--label", "labels"]
    kiln("train", path, *objective, "--data", data, "--batch", "100", "--epochs", "2", "-o", path)
    return path


def in_kiln(path, images):
    source, target = path.with_name("in.safetensors"), path.with_name("out.safetensors")
    save_file({"x": images}, source)
    kiln("run", path, "-i", source, "-o", target)
    return load_file(target)["y"]


def in_onnx_runtime(path, images):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # or its products saturate without VNNI
    session = onnxruntime.InferenceSession(path, options)
    return np.concatenate([session.run(None, {"x": part})[0] for part in np.split(images, 100)])


def main(folder):
    (images, labels), (tested, answers) = read("train"), read("t10k")
    original, path, data = train(folder, images, labels), folder / "new.onnx", folder / "data.safetensors"
    save_file({"x": images[:CALIBRATION_ROWS]}, data)
    before = 100 * (in_onnx_runtime(original, tested).argmax(1) == answers).mean()
    assert before > 85

    for form in ("int8", "int8-dynamic", "int4"):
        kiln("quantize", original, "--to", form, "--data", data, "-o", path)
        for run in (in_kiln, in_onnx_runtime):
            after = 100 * (run(path, tested).argmax(1) == answers).mean()
            print(f"{form} {run.__name__}: {after:.2f}% are right, and {before:.2f}% in f32", flush=True)
            assert before - after <= MOST_POINTS_LOST


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
