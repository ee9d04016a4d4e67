"""Kiln's tests on the GPU, spread over the cores until they are done or the time is up."""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from gpu_machine import Machine

TABLES = ("algebra", "elementwise", "nn", "structure")
GRAPHS_IN_A_PROCESS = 100  # it takes a second or two to open the GPU
LONGEST_COMPLAINT = 3000
ENVIRONMENT = {"KILN_TEST_DEVICE": "cuda", "CUDA_CACHE_DISABLE": "1"}  # no program is compiled twice
COUNTS = re.compile(r"random_graphs: (\d+) passed, (\d+) failed, (\d+) skipped")


@dataclass
class Tally:
    """Of random graphs, or else of programs."""

    name: str
    planned: int = 0
    passed: int = 0
    failed: int = 0
    skipped: int = 0

    def verdict(self) -> str:
        late = self.planned - self.passed - self.failed - self.skipped
        parts = {"**FAILED**": self.failed, "skipped as ill-conditioned or refused": self.skipped, "out of time": late}
        return ", ".join(
            [f"{self.passed} of {self.planned} passed", *(f"{n} {what}" for what, n in parts.items() if n)]
        )


@dataclass
class Job:
    tally: Tally
    words: list[str]
    count: int = 1


def graph_jobs(name: str, count: int, *options: str) -> list[Job]:
    tally = Tally(name)
    parts = [(first, min(GRAPHS_IN_A_PROCESS, count - first)) for first in range(0, count, GRAPHS_IN_A_PROCESS)]
    return [Job(tally, ["tests/random_graphs", *options, str(first), str(size)], size) for first, size in parts]


def plan(dry_run: bool) -> list[Job]:
    """The longest come first."""
    tables = Tally("Op tables")
    return [
        *(Job(tables, [f"tests/ops/rows_{table}"]) for table in TABLES),
        Job(Tally("Kernels at real sizes"), ["tests/cuda/cuda_kernels"]),
        *graph_jobs("Random graphs with lengths", 10 if dry_run else 100, "--lengths"),
        *graph_jobs("Random graphs", 120 if dry_run else 5000),
    ]


def run_job(job: Job, machine: Machine, deadline: float) -> subprocess.CompletedProcess[str] | None:
    """None if the time ran out."""
    if (seconds := deadline - time.monotonic()) <= 0:
        return None
    command, environment = machine.command(*job.words), os.environ | machine.environment() | ENVIRONMENT
    try:
        return subprocess.run(
            command,
            env=environment,
            timeout=seconds,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    except subprocess.TimeoutExpired:
        return None


def count(job: Job, done: subprocess.CompletedProcess[str]) -> None:
    """A failure that names no graph, such as a crash or a leak, counts against the whole job."""
    found = COUNTS.search(done.stdout)
    passed, failed = (int(found[1]), int(found[2])) if found else (job.count, 0)
    if done.returncode and not failed:
        passed, failed = 0, job.count

    job.tally.passed += passed
    job.tally.failed += failed
    job.tally.skipped += job.count - passed - failed
    if failed:
        output = done.stdout[-LONGEST_COMPLAINT:]
        print(f"{' '.join(job.words)} ended with status {done.returncode}:\n{output}", file=sys.stderr, flush=True)


def run_tests(machine: Machine, deadline: float, dry_run: bool) -> list[Tally]:
    jobs = plan(dry_run)
    with ThreadPoolExecutor(machine.lanes) as pool:
        for job, done in zip(jobs, pool.map(lambda job: run_job(job, machine, deadline), jobs), strict=True):
            job.tally.planned += job.count
            if done:
                count(job, done)
    return list({job.tally.name: job.tally for job in jobs}.values())
