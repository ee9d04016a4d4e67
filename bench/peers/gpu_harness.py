"""The harness on a GPU. It has a deadline, and goes on without torch.compile where that does not work."""

import os
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from case import Case, Files
from gpu_machine import Machine
from harness import ENVIRONMENT, Engine, Failure, Harness, Row, Settings, check_differences, worker_command

COMPILERS = ("torch.compile", "torch.graphs")
LONGEST_COMMAND_SECONDS = 120  # so that one that hangs leaves time for other rows
TF32_TOLERANCE = 1e-2  # each side rounds its factors to 11 bits, and not in the same products
TRIAL_DIVISOR = 32
START = "start.npz"
OUT_OF_TIME = "out of time"


class OutOfTime(Failure):
    pass


def gpu_case(name: str, group: str, folder: Path, compiles: bool) -> Case:
    """Eager PyTorch runs convolutions in both layouts, since neither is always the faster."""
    files, precision = Files(name, folder), "tf32" if group == "TF32" else "f32"
    peers = ["torch"] + ["torch.nhwc"] * ("cnn" in name or "resnet" in name) + [*COMPILERS] * compiles
    commands = {peer: ["gpu", peer, name, str(files.path(START)), precision] for peer in peers}
    own = ["tf32"] * (precision == "tf32") + ["workload", name]

    case = Case(files, f"{name}, TF32" if group == "TF32" else name, lambda: None, {"kiln": own} | commands, size=group)
    if precision == "tf32":
        case.tolerance = TF32_TOLERANCE
    return case


class TimedEngine(Engine):
    """Its failure ends with the last error that it printed."""

    def __init__(self, name: str, environment: dict[str, str], command: list[str], deadline: float) -> None:
        self.deadline, self.log = deadline, tempfile.TemporaryFile("w+", errors="replace")
        super().__init__(name, environment, command, self.log)

    def answer(self, doing: str) -> float:
        seconds = min(self.deadline - time.monotonic(), LONGEST_COMMAND_SECONDS)
        timer = threading.Timer(seconds, self.process.kill)
        timer.start()
        try:
            return super().answer(doing)
        except Failure as failure:
            if time.monotonic() >= self.deadline:
                raise OutOfTime(OUT_OF_TIME) from None
            raise Failure(f"{failure}: {self.last_error()}") from None
        finally:
            timer.cancel()

    def last_error(self) -> str:
        self.log.seek(0)
        lines = [line.strip() for line in self.log if line.strip()]
        return ([line for line in lines if "Error: " in line] or lines or ["it printed nothing"])[-1][:300]


class GpuHarness(Harness):
    def __init__(self, settings: Settings, machine: Machine, folder: Path, dry_run: bool, deadline: float) -> None:
        super().__init__(settings)
        self.machine, self.deadline, self.cache = machine, deadline, folder / "inductor"
        self.kiln_environment = machine.environment() | {
            "KILN_BENCH_DEVICE": "cuda",
            "KILN_BENCH_DIVISOR": str(TRIAL_DIVISOR if dry_run else 1),
        }
        self.environment = ENVIRONMENT | {
            "KILN_BENCH_TORCH_DEVICE": "cpu" if dry_run else "cuda",
            "TORCHINDUCTOR_CACHE_DIR": str(self.cache),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }
        self.not_compiled: dict[str, str] = {}  # why, by the row's title

    def start(self, name: str, deadline: float) -> Engine:
        if name != "kiln":
            return TimedEngine(name, self.environment, worker_command("torch.gpu"), deadline)
        command = self.machine.command("bench/kiln_bench", "--serve", "fused")
        return TimedEngine(name, self.kiln_environment, command, deadline)

    def engine(self, name: str) -> Engine:
        if name not in self.engines:
            self.engines[name] = self.start(name, self.deadline)
        return self.engines[name]

    def write_start(self, case: Case, deadline: float) -> None:
        """Kiln draws the inputs and the weights. The file appears only when it is complete."""
        if case.files.path(START).exists():
            return
        command = self.machine.command("bench/kiln_bench", "--write", case.name, str(case.files.path(START)))
        seconds = min(deadline - time.monotonic(), LONGEST_COMMAND_SECONDS)
        try:
            environment = os.environ | self.kiln_environment
            done = subprocess.run(command, env=environment, timeout=seconds, capture_output=True, text=True)
        except subprocess.TimeoutExpired:
            raise OutOfTime(OUT_OF_TIME) from None
        if done.returncode:
            raise Failure(f"kiln ended with status {done.returncode}: {done.stderr.strip()[-300:]}")

    def compile_cases(self, waiting: SimpleQueue[Case], deadline: float) -> None:
        with closing(self.start(COMPILERS[0], deadline)) as engine:
            while True:
                case = waiting.get_nowait()
                self.write_start(case, deadline)
                try:
                    for name in filter(case.commands.__contains__, COMPILERS):
                        engine.ask(*case.commands[name])
                except OutOfTime:
                    return
                except Failure as failure:
                    self.not_compiled[case.title] = str(failure)
                    return

    def compile_ahead(self, cases: list[Case], lanes: int, deadline: float) -> None:
        """torch.compile takes most of the time, so several processes fill its cache, while the tests run."""
        waiting: SimpleQueue[Case] = SimpleQueue()
        for case in cases:
            waiting.put(case)

        def work() -> None:
            while not waiting.empty() and time.monotonic() < deadline:
                try:
                    self.compile_cases(waiting, deadline)
                except Empty:
                    return
                except Failure:  # it will show again in its row
                    continue

        with ThreadPoolExecutor(lanes) as pool:
            for lane in [pool.submit(work) for _ in range(lanes)]:
                lane.result()
        for choice in self.cache.rglob("*.best_config"):  # those were timed on a busy GPU
            choice.unlink()

    def start_engines(self, names: set[str]) -> None:
        """Side by side, since importing PyTorch takes seconds."""
        with suppress(Failure), ThreadPoolExecutor() as pool:
            list(pool.map(self.engine, names))

    def load(self, case: Case, name: str) -> Engine | None:
        if name in COMPILERS and case.title in self.not_compiled:
            return None
        try:
            self.engine(name).ask(*case.commands[name])
        except Failure as failure:
            if name not in COMPILERS or isinstance(failure, OutOfTime):
                raise
            self.not_compiled[case.title] = str(failure)
            self.drop_ended()
            return None
        return self.engines[name]

    def drop_ended(self) -> None:
        self.engines = {name: engine for name, engine in self.engines.items() if engine.process.poll() is None}

    def measure(self, case: Case) -> Row:
        row = Row(case.title, case.title, False, case.size)
        try:
            if time.monotonic() >= self.deadline:
                raise OutOfTime(OUT_OF_TIME)
            self.write_start(case, self.deadline)
            engines = [engine for name in case.commands if (engine := self.load(case, name))]
            check_differences(case, {engine.name: engine.results() for engine in engines}, row)
            self.time(engines, row)
        except Failure as failure:
            self.drop_ended()
            return Row(case.title, case.title, False, case.size, failure=str(failure))

        row.seconds["torch"] = min(row.seconds["torch"], row.seconds.pop("torch.nhwc", float("inf")))
        row.ratio = min(seconds for name, seconds in row.seconds.items() if name != "kiln") / row.seconds["kiln"]
        return row
