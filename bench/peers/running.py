"""A row that a peer has loaded, and how it is timed."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CORES = len(os.sched_getaffinity(0))
TRIAL_SECONDS, TRIALS = 0.03, 3


@dataclass
class Running:
    step: Callable[[], Any]
    results: Callable[[Any], list[Any]] = list  # from what `step` returned; not timed
    loading_seconds: float = 0  # that count towards the first result
    runs_a_step: int = 1
    rival: "Callable[[], Running] | None" = None  # other settings, which may be faster
    wait: Callable[[], None] = lambda: None  # for the steps that a GPU has queued

    def at_best(self) -> "Running":
        """This or its rival. It is not asked for before the first result, whose time and memory it would add to."""
        if not self.rival:
            return self
        both, self.rival = [self, self.rival()], None
        return min(both, key=lambda one: min(mean_seconds(one, TRIAL_SECONDS) for _ in range(TRIALS)))


def mean_seconds(running: Running, seconds: float) -> float:
    """As engine_time in bench/engine.c: one run warms the caches, and the clock is seldom read."""
    step = running.step
    step()
    running.wait()
    steps, elapsed, began = 0, 0.0, time.perf_counter()
    while elapsed < seconds:
        more = steps // 4 + 1
        for _ in range(more):
            step()
        running.wait()
        steps, elapsed = steps + more, time.perf_counter() - began
    return elapsed / steps / running.runs_a_step


def resident_megabytes(process: int | str, field: str) -> float:
    return int(Path(f"/proc/{process}/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024
