"""One peer, in a process of its own: python worker.py ENGINE. Each command on standard input gets one number back.

load WORKLOAD FILE   builds it on the file's inputs and weights, checks the third run against the file's outputs,
                     and answers with the seconds of the first
export WORKLOAD FILE only writes FILE.onnx, for a loss that ONNX Runtime will not train
time SECONDS         answers with the mean seconds of a run, over about that long
"""

import os
import sys
import time
from collections.abc import Callable

import numpy as np
from safetensors.numpy import load_file
from suite import DIFFERENTIATED, Array, Tensors

Step = Callable[[], list[Array]]
TOLERANCE = 1e-3  # of each output's largest element


def build(engine: str, name: str, inputs: Tensors, weights: Tensors, path: str) -> Step:
    if engine == "jax":
        from with_jax import jax_step

        return jax_step(name, inputs, weights)
    from with_torch import onnx_step, torch_step

    if engine == "onnxruntime":
        return onnx_step(name, inputs, weights, path + ".onnx")
    return torch_step(name, inputs, weights, compiled=engine == "torch.compile")


def read_case(path: str) -> list[Tensors]:
    stored = load_file(path)
    return [
        {key.partition("/")[2]: value for key, value in stored.items() if key.startswith(role)}
        for role in ("input/", "weight/", "output/")
    ]


def load(engine: str, name: str, path: str) -> tuple[Step, float]:
    inputs, weights, outputs = read_case(path)
    step = build(engine, name, inputs, weights, path)
    began = time.perf_counter()
    step()
    first = time.perf_counter() - began
    step()
    keys = ["d" + key for key in DIFFERENTIATED[name]] if name in DIFFERENTIATED else list(outputs)
    for key, result in zip(keys, step(), strict=True):
        error = np.abs(np.asarray(result) - outputs[key]).max()
        if not error <= TOLERANCE * np.abs(outputs[key]).max():
            raise SystemExit(f"{engine} and Kiln differ by {error} in {key} of {name}")
    return step, first


def mean_seconds(step: Step, seconds: float) -> float:
    step()
    runs, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds:
        step()
        runs += 1
    return elapsed / runs


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever the frameworks print stays out of the answers
    for line in sys.stdin:
        command, *arguments = line.rstrip("\n").split(" ", 2)
        if command == "load":
            step, answer = load(sys.argv[1], *arguments)
        elif command == "export":
            from with_torch import export_onnx

            inputs, weights, _ = read_case(arguments[1])
            export_onnx(arguments[0], inputs, weights, arguments[1] + ".onnx")
            answer = 0
        else:
            answer = mean_seconds(step, float(arguments[0]))
        print(answer, file=answers, flush=True)


if __name__ == "__main__":
    main()
