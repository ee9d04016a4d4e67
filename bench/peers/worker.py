"""One peer, in a process of its own: python worker.py ENGINE. bench/serve.c does the same for Kiln.

It first prints the resident megabytes that are the interpreter's and NumPy's. Then each line of standard input is a
command, with tabs between its words, and gets one number back.

file MODEL INPUTS    loads an ONNX file and runs it once; answers with the seconds that both took
workload NAME        builds a row of that suite and runs it once; answers with the seconds of the run, which
training NAME          include any compiling
op NAME
module NAME          the same for the PyTorch module of a row of bf16.py
gpu ENGINE NAME START PRECISION   the same for a workload on the GPU, from the file that Kiln has drawn
bf16 COMMAND         one of those, with products in bf16
save PATH            runs twice more, so that a training step shows its updates, and writes the results by number
time SECONDS         answers with the mean seconds of a run, over about that long
"""

import ctypes
import importlib
import os
import sys
import time
from typing import Any

import numpy as np
from running import Running, mean_seconds, resident_megabytes

MODULES = {
    "onnxruntime": "with_onnxruntime",
    "openvino": "with_openvino",
    "torch": "with_torch",
    "torch.compile": "with_torch",
    "torch.gpu": "with_torch_gpu",
    "jax": "with_jax",
    "casadi": "with_casadi",
}


def load(module: Any, engine: str, command: str, arguments: list[str]) -> tuple[Running, float]:
    options = {"compiled": True} if engine == "torch.compile" else {}
    if command == "bf16":
        options["bf16"], (command, *arguments) = True, arguments
    running: Running = getattr(module, f"load_{command}")(*arguments, **options)
    began = time.perf_counter()
    running.step()
    running.wait()
    return running, running.loading_seconds + time.perf_counter() - began


def save(running: Running, path: str) -> None:
    running.step()
    results = running.results(running.step())
    arrays: dict[str, Any] = {str(n): np.array(np.asarray(result), order="C") for n, result in enumerate(results)}
    np.savez(path, **arrays)


def hide_avx512(library: str) -> None:
    hide = ctypes.CDLL(library).hide_avx512
    hide.restype = ctypes.c_bool
    if not hide():
        sys.exit("the peers cannot be held to AVX2 here: that needs `cpuid_fault` among the flags in /proc/cpuinfo")


def main() -> None:
    os.setpgrp()  # a group with a stopped member is hung up when its parent ends: that should be the harness
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever the frameworks print stays out of the answers
    if library := os.environ.get("KILN_BENCH_HIDE_AVX512"):
        hide_avx512(library)
    engine, interpreter = sys.argv[1], resident_megabytes("self", "VmRSS")
    module = importlib.import_module(MODULES[engine])
    print(interpreter, file=answers, flush=True)

    running = Running(lambda: [])
    for line in sys.stdin:
        command, *arguments = line.rstrip("\n").split("\t")
        answer = 0.0
        if command == "time":
            running = running.at_best()
            answer = mean_seconds(running, float(arguments[0]))
        elif command == "save":
            running = running.at_best()
            save(running, arguments[0])
        else:
            del running  # and with it any pool of threads
            running, answer = load(module, engine, command, arguments)
        print(answer, file=answers, flush=True)


if __name__ == "__main__":
    main()
