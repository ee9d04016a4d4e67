"""What the scripts here share. Each is run as  SCRIPT KILN [FOLDER], and keeps its files if given a FOLDER."""

import json
import os
import subprocess
import sys
import tempfile
import warnings

import numpy as np
import onnx
import torch
from peak_memory import expect_peak_within_bound
from safetensors.numpy import load_file, save_file

KILN = os.path.abspath(sys.argv[1])
EXPORTERS = ["torchscript", "dynamo"]
SENTENCES = ["The glaze cracked as the pot cooled, so she fired another.", "Yes."]


def run_in_folder(main):
    with tempfile.TemporaryDirectory() as temporary:
        folder = sys.argv[2] if len(sys.argv) > 2 else temporary
        os.makedirs(folder, exist_ok=True)
        os.chdir(folder)
        main()


def export_onnx(model, inputs, output_names, exporter, path, open_axes=None):
    """`open_axes` maps axis numbers to names, for every input."""
    options = {"dynamo": exporter == "dynamo", "verbose": False}
    if open_axes and exporter == "dynamo":
        options["dynamic_shapes"] = [open_axes for _ in inputs]
    elif open_axes:
        options["dynamic_axes"] = dict.fromkeys(inputs, open_axes)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model, tuple(inputs.values()), path, input_names=list(inputs), output_names=output_names, **options
        )
    return path


def kiln(*arguments):
    return subprocess.run([KILN, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def save_inputs(inputs):
    save_file({name: np.ascontiguousarray(value) for name, value in inputs.items()}, "in.safetensors")
    return "in.safetensors"


def run_kiln(model, inputs):
    kiln("run", model, "-i", save_inputs(inputs), "-o", "out.safetensors")
    return load_file("out.safetensors")


def expect_close(label, actual, expected, tolerance):
    expected = np.asarray(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False, strict=True, err_msg=label)
    print(f"{label}: the largest difference is {np.abs(actual - expected).max():.1e}", flush=True)


def expect_small_peak(path, inputs):
    """Of a run that has to compile."""
    weights = sum(onnx.numpy_helper.to_array(tensor).nbytes for tensor in onnx.load(path).graph.initializer)
    source = save_inputs(inputs)
    workspace = json.loads(kiln("bench", path, "-i", source, "--json"))["workspace_bytes"]
    expect_peak_within_bound([KILN, "run", path, "-i", source, "--no-cache"], weights, workspace)
