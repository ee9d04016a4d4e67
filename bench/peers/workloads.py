"""The 13 workloads of bench/workloads.c as rows. Kiln draws the inputs and weights that every engine starts from."""

import subprocess
from functools import partial
from pathlib import Path

from case import BUILD, Case, Files
from suite import DIFFERENTIATED, NAMES, Tensors

START = "start.safetensors"


def by_role(stored: Tensors) -> list[Tensors]:
    """The inputs and the weights."""
    return [
        {key.removeprefix(role): value for key, value in stored.items() if key.startswith(role)}
        for role in ("input/", "weight/")
    ]


def read_start(files: Files) -> list[Tensors]:
    from safetensors.numpy import load_file

    return by_role(load_file(files.path(START)))


def files_of(name: str) -> Files:
    return Files(name, Files(name).folder / "workloads")


def write(name: str, path: Path) -> Tensors:
    from with_torch import export_workload

    draft = Files(name, path.parent)
    subprocess.run([BUILD / "bench/kiln_bench", "--write", name, draft.path(START)], check=True)
    inputs, weights = read_start(draft)
    return export_workload(name, inputs, weights, path)


def case(name: str) -> Case:
    """The ONNX file of a train or grad workload only computes the loss, so ONNX Runtime sits those out."""
    files = files_of(name)
    commands = {engine: ["workload", name] for engine in ("kiln", "torch", "torch.compile", "jax")}
    if name in DIFFERENTIATED:
        pairs = [word for key in DIFFERENTIATED[name] for word in (key, f"grad.{key}")]
        commands["imported"] = files.load_command("grad", *pairs)
    elif name.endswith("_train"):
        commands["imported"] = files.load_command("adam")
    else:
        commands["imported"] = commands["onnxruntime"] = files.load_command()
    return Case(files, name, partial(files.write_once, partial(write, name)), commands)


def cases() -> list[Case]:
    return [case(name) for name in NAMES]
