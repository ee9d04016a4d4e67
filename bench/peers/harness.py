"""Runs the engines on a row: checks their results against Kiln's, and then times them in turns.

Each engine is a process that is stopped while another is timed, so that no idle pool spins against it.
"""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import IO

import numpy as np
from case import BUILD, Case
from running import CORES, resident_megabytes
from suite import Tensors

# Every other engine is a peer. "imported" reads a workload's ONNX file, where "kiln" builds it in C, and
# "f32" is Kiln as usual, where "kiln" has products in bf16.
KILN_MODES = {"kiln": "fused", "imported": "fused", "eager": "eager", "f32": "fused"}
IMPORTED_TOLERANCE = 1e-4
ERROR_MARGIN = 1.5  # of an approximate row: Kiln's error over the closest peer's
LARGEST_ERROR = 0.5  # a model that loses more would let a wrong result pass
COLD_ENGINES = ("kiln", "onnxruntime")

ENVIRONMENT = {
    "OMP_NUM_THREADS": str(CORES),
    "JAX_PLATFORMS": "cpu",
    "PYTHONWARNINGS": "ignore",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
}
# The peers allocate while they run, and this spares them page faults. It would add to their peak memory.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
AVX2 = "x86-64-v3"
HELD_TO_AVX2 = {
    "KILN_BENCH_CPU": AVX2,
    "KILN_BENCH_HIDE_AVX512": str(BUILD / "bench/libhide_avx512.so"),  # for kernels that obey no setting
    "OPENBLAS_CORETYPE": "Haswell",
    "ONEDNN_MAX_CPU_ISA": "AVX2",  # OpenVINO and PyTorch
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


class Failure(Exception):
    """A row has no figures. The others go on."""


@dataclass
class Settings:
    rounds: int
    round_seconds: float
    cold_starts: int = 0
    left_out: frozenset[str] = frozenset()
    cpu: str | None = None
    alone: bool = False  # no peer runs: their times and results are those of an earlier run


@dataclass
class Row:
    name: str
    title: str
    held_out: bool
    size: str
    seconds: dict[str, float] = field(default_factory=dict)
    first_result: dict[str, float] = field(default_factory=dict)  # seconds
    peak_megabytes: dict[str, float] = field(default_factory=dict)
    differences: dict[str, float] = field(default_factory=dict)  # from Kiln, over the largest element
    errors: dict[str, float] = field(default_factory=dict)  # of an approximate row, from the results in f32
    ratio: float | None = None  # the fastest peer's time over Kiln's
    peers_timed: str | None = None  # when, if not in this run
    failure: str | None = None


def worker_command(peer: str) -> list[str]:
    return [sys.executable, str(Path(__file__).with_name("worker.py")), peer]


def command_of(name: str) -> list[str]:
    return (
        [str(BUILD / "bench/kiln_bench"), "--serve", KILN_MODES[name]] if name in KILN_MODES else worker_command(name)
    )


class Engine:
    def __init__(self, name: str, environment: dict[str, str], command: list[str], log: IO[str] | None = None) -> None:
        self.name = name
        self.process = subprocess.Popen(
            command, env=os.environ | environment, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
        )
        self.interpreter_megabytes = self.answer("starting")

    def answer(self, doing: str) -> float:
        assert self.process.stdout
        answer = self.process.stdout.readline()
        if not answer:
            raise Failure(f"{self.name} ended with status {self.process.wait()} on `{doing}`")
        self.process.send_signal(signal.SIGSTOP)
        return float(answer)

    def ask(self, *words: str) -> float:
        self.process.send_signal(signal.SIGCONT)
        with suppress(BrokenPipeError):  # `answer` says that it has ended
            print(*words, sep="\t", file=self.process.stdin, flush=True)
        return self.answer(words[0])

    def results(self) -> Tensors:
        with tempfile.TemporaryDirectory() as folder:
            self.ask("save", f"{folder}/results.npz")
            with np.load(f"{folder}/results.npz") as results:
                return dict(results)

    def peak_megabytes(self) -> float:
        """All of the process, its libraries too, but for what Python and NumPy held before the engine was imported."""
        return resident_megabytes(self.process.pid, "VmHWM") - self.interpreter_megabytes

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def difference(got: Tensors, expected: Tensors) -> float:
    """The largest over all outputs, each relative to its largest element. An index that is off counts in full."""
    if {key: value.shape for key, value in got.items()} != {key: value.shape for key, value in expected.items()}:
        return np.inf
    errors = []
    for key, value in expected.items():
        error = np.abs(np.subtract(got[key], value, dtype=np.float64)).max()
        errors.append(error / np.abs(value, dtype=np.float64).max() if error and value.dtype != np.int64 else error)
    return float(np.max(errors))


def loss(got: Tensors, exact: Tensors) -> float:
    """The largest over all outputs, each the norm of its error over its own. One rounding that falls the other way
    changes many that follow, so two correct engines can differ as much as either differs from f32."""
    if {key: value.shape for key, value in got.items()} != {key: value.shape for key, value in exact.items()}:
        return np.inf
    errors = [
        np.linalg.norm(np.subtract(got[key], x, dtype=np.float64)) / np.linalg.norm(x) for key, x in exact.items()
    ]
    return float(np.max(errors))


def check_differences(case: Case, results: dict[str, Tensors], row: Row) -> None:
    row.differences = {name: difference(results["kiln"], theirs) for name, theirs in results.items() if name != "kiln"}
    for name, error in row.differences.items():
        if not error <= (IMPORTED_TOLERANCE if name == "imported" else case.tolerance):
            found = ", ".join(f"{name} by {error:.2g}" for name, error in row.differences.items())
            raise Failure(f"Kiln differs from {found}")


def check_errors(case: Case, results: dict[str, Tensors], row: Row) -> None:
    from safetensors.numpy import load_file

    exact = load_file(case.files.exact)
    row.errors = {name: loss(theirs, exact) for name, theirs in results.items()}
    closest = min(error for name, error in row.errors.items() if name not in KILN_MODES)
    if not row.errors["kiln"] <= min(ERROR_MARGIN * closest + case.tolerance, LARGEST_ERROR):
        raise Failure("the errors against f32 are " + ", ".join(f"{n} {e:.2g}" for n, e in row.errors.items()))


class Harness:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.environment = ENVIRONMENT | (HELD_TO_AVX2 if settings.cpu else {})
        self.engines: dict[str, Engine] = {}

    def close(self) -> None:
        while self.engines:
            self.engines.popitem()[1].close()

    def engine(self, name: str) -> Engine:
        if name not in self.engines:
            self.engines[name] = Engine(name, self.environment | KEEP_FREED_MEMORY, command_of(name))
        return self.engines[name]

    def runs(self, name: str) -> bool:
        return name not in self.settings.left_out and (name in KILN_MODES or not self.settings.alone)

    def measure(self, case: Case) -> Row:
        row = Row(case.name, case.title, case.held_out, case.size)
        try:
            case.make()
            engines = [self.engine(name) for name in case.commands if self.runs(name)]
            row.first_result = {engine.name: engine.ask(*case.commands[engine.name]) for engine in engines}
            self.check(case, engines, row)
            self.time(engines, row)
            self.start_cold(case, row)
        except (Failure, subprocess.CalledProcessError) as failure:
            self.close()
            return Row(case.name, case.title, case.held_out, case.size, failure=str(failure))

        self.share_peers(case, row)
        peers = [seconds for name, seconds in row.seconds.items() if name not in KILN_MODES]
        row.ratio = min(peers) / row.seconds["kiln"] if peers else None
        return row

    def check(self, case: Case, engines: list[Engine], row: Row) -> None:
        from safetensors.numpy import load_file, save_file

        results = {engine.name: engine.results() for engine in engines}
        kept = case.files.path("expected.safetensors")
        if self.settings.alone:
            if not kept.exists():
                raise Failure("no peer's results are saved; run it once without --alone")
            results["the saved results"] = load_file(kept)

        (check_errors if case.approximate else check_differences)(case, results, row)
        if not self.settings.alone:
            save_file(next(theirs for name, theirs in results.items() if name not in KILN_MODES), kept)

    def time(self, engines: list[Engine], row: Row) -> None:
        seconds = str(self.settings.round_seconds)
        _, *turns = ([engine.ask("time", seconds) for engine in engines] for _ in range(1 + self.settings.rounds))
        row.seconds = {engine.name: statistics.median(turn[i] for turn in turns) for i, engine in enumerate(engines)}

    def start_cold(self, case: Case, row: Row) -> None:
        """New processes, whose libraries are loaded when the clock starts. Neither engine has a cache of code."""
        samples: dict[str, list[tuple[float, float]]] = {}
        for name in filter(self.runs, COLD_ENGINES * self.settings.cold_starts):
            with closing(Engine(name, self.environment, command_of(name))) as engine:
                seconds = engine.ask(*case.commands[name])
                samples.setdefault(name, []).append((seconds, engine.peak_megabytes()))

        if samples:
            row.first_result = {name: statistics.median(s for s, _ in taken) for name, taken in samples.items()}
            row.peak_megabytes = {name: statistics.median(m for _, m in taken) for name, taken in samples.items()}

    def share_peers(self, case: Case, row: Row) -> None:
        """Saves the peers' figures beside the row's files, or takes them from there if Kiln ran alone. A peer that
        was left out keeps its earlier figures."""
        path = case.files.path(f"peers-{self.settings.cpu or 'native'}.json")
        saved = json.loads(path.read_text()) if path.exists() else {}
        figures = {"seconds": row.seconds}
        if row.peak_megabytes:
            figures |= {"first_result": row.first_result, "peak_megabytes": row.peak_megabytes}

        if self.settings.alone:
            row.peers_timed = saved.get("when")
            for kind, by_engine in figures.items():
                by_engine |= saved.get(kind, {})
            return

        for kind, by_engine in figures.items():
            saved[kind] = saved.get(kind, {}) | {name: x for name, x in by_engine.items() if name not in KILN_MODES}
        path.write_text(json.dumps(saved | {"when": datetime.now().isoformat(" ", "minutes")}))
