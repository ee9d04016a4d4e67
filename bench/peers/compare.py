"""Times Kiln beside PyTorch, JAX and ONNX Runtime, and writes a table and a chart into build/.

Each engine is a process that is stopped while another is timed, so that no idle pool spins against it.
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from suite import NAMES

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
PEERS = ["torch", "torch.compile", "jax", "onnxruntime"]
KILN_FORMS = {"kiln": "--serve", "imported": "--serve-onnx"}  # the second reads the file that ONNX Runtime runs
ROUND_SECONDS = 0.1


class Engine:
    def __init__(self, name: str) -> None:
        cores = str(len(os.sched_getaffinity(0)))
        environment = os.environ | {
            "MALLOC_MMAP_THRESHOLD_": str(1 << 30),  # the peers allocate while they run; this spares them page faults
            "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
            "OMP_NUM_THREADS": cores,
            "JAX_PLATFORMS": "cpu",
            "PYTHONWARNINGS": "ignore",
        }
        command = (
            [BUILD / "bench/kiln_bench", KILN_FORMS[name]]
            if name in KILN_FORMS
            else [sys.executable, HERE / "worker.py", name]
        )
        self.name = name
        self.process = subprocess.Popen(
            list(map(str, command)), env=environment, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def ask(self, command: str) -> float:
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        print(command, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise SystemExit(f"{self.name} ended on: {command}")
        self.process.send_signal(signal.SIGSTOP)
        return float(answer)

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


@dataclass
class Row:
    name: str
    seconds: dict[str, float]
    first_call: dict[str, float]

    @property
    def ratio(self) -> float:
        return min(self.seconds[peer] for peer in PEERS if peer in self.seconds) / self.seconds["kiln"]

    @property
    def compile_ratio(self) -> float:
        return self.first_call["jax"] / self.first_call["kiln"]

    def __str__(self) -> str:
        times = [self.seconds.get(engine) for engine in [*KILN_FORMS, *PEERS]]
        cells = [f"{1e6 * t:,.{2 if t < 1e-5 else 0}f}" if t else "" for t in times]
        compiling = [f"{1e3 * self.first_call[engine]:,.0f}" for engine in ("kiln", "jax")]
        return "| " + " | ".join([self.name, *cells, f"**{self.ratio:.2f}**", *compiling]) + " |"


def measure(name: str, engines: list[Engine], rounds: int, folder: str) -> Row:
    idle = "onnxruntime" if name.endswith(("_train", "_grad")) else None
    case = f"{name} {folder}/{name}.safetensors"
    first_call = {e.name: e.ask(f"{'export' if e.name == idle else 'load'} {case}") for e in engines}
    engines = [e for e in engines if e.name != idle]
    turns = [[e.ask(f"time {ROUND_SECONDS}") for e in engines] for _ in range(rounds + 1)][1:]
    return Row(name, {e.name: statistics.median(turn[i] for turn in turns) for i, e in enumerate(engines)}, first_call)


def measure_pretrained(engines: list[Engine], rounds: int, folder: str) -> Iterator[str]:
    import onnxruntime
    from pretrained import MODELS
    from safetensors.numpy import save_file

    for number, (title, write) in enumerate(MODELS.items()):
        case = f"{folder}/model{number}.safetensors"
        inputs = write(f"{case}.onnx")
        output = onnxruntime.InferenceSession(f"{case}.onnx").run(None, inputs)[0]
        save_file({f"input/{key}": value for key, value in inputs.items()} | {"output/y": output}, case)
        row = measure(f"model{number}", engines[-2:], rounds, folder)
        files = [f"--input={key}={case}.{key}.npy" for key in inputs]
        for key, value in inputs.items():
            np.save(f"{case}.{key}.npy", value)
        began = time.perf_counter()
        subprocess.run([BUILD / "kiln", "run", f"{case}.onnx", "--no-cache", *files], check=True, capture_output=True)
        whole = time.perf_counter() - began
        times = f"Kiln {1e3 * row.seconds['imported']:.1f} ms, ONNX Runtime {1e3 * row.seconds['onnxruntime']:.1f} ms"
        yield f"{title}: {times}; `kiln run --no-cache` takes {whole:.2f} s in all."


def draw(rows: list[Row], path: Path) -> None:
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(7.5, 1 + 0.28 * len(rows)), layout="constrained")
    bars = axes.barh([row.name for row in rows], [row.ratio - 1 for row in rows], left=1, color="#c4572e")
    axes.bar_label(bars, [f"{row.ratio:.2f}×" for row in rows], padding=3)
    axes.set_xscale("log")
    axes.set_xticks([1, 2, 5, 10, 20], ["1×", "2×", "5×", "10×", "20×"])
    axes.set_xlim(min(0.9, *(0.7 * row.ratio for row in rows)), 1.4 * max(row.ratio for row in rows))
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("Kiln's speed over the fastest of PyTorch, torch.compile, JAX and ONNX Runtime")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=NAMES)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    lines = [
        "| Workload | Kiln, µs | Kiln, from ONNX | PyTorch | torch.compile | JAX | ONNX Runtime | Fastest peer / Kiln "
        "| Kiln compiles, ms | JAX's first call, ms |",
        "| --- |" + " ---: |" * 9,
    ]
    print(*lines, sep="\n")
    engines = [Engine(name) for name in ["kiln", *PEERS, "imported"]]
    rows = []
    try:
        with tempfile.TemporaryDirectory() as folder:
            for name in arguments.workloads:
                rows.append(measure(name, engines, arguments.rounds, folder))
                print(rows[-1], flush=True)
            if arguments.workloads == NAMES:
                print("", *measure_pretrained(engines, arguments.rounds, folder), sep="\n")
        if len(rows) == 1:
            print("\nPeak resident MB:", ", ".join(f"{e.name} {e.peak_megabytes():.0f}" for e in engines[:-2]))
    finally:
        for engine in engines:
            engine.process.kill()
    summary = (
        f"\nGeometric means: {statistics.geometric_mean(row.ratio for row in rows):.2f}× the fastest peer's speed, and "
        f"{statistics.geometric_mean(row.compile_ratio for row in rows):.1f}× shorter than JAX's first call.\n"
        + ", ".join(f"{package} {version(package)}" for package in ("torch", "jax", "onnxruntime"))
    )
    print(summary)
    (BUILD / "peers.md").write_text("\n".join([*lines, *map(str, rows), summary, ""]))
    draw(rows, BUILD / "peers.svg")


if __name__ == "__main__":
    main()
