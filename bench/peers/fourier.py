"""Kiln's Fourier transforms beside the faster of SciPy's and NumPy's, each called from Python on one thread.

fourier.py [CPU]    with build/python on PYTHONPATH; CPU is one to compile for, such as x86-64-v3
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import kiln
import numpy as np
import scipy.fft

SHAPES = [(1, 1024), (1, 1009), (1, 65536), (1, 1 << 20), (1024, 64), (256, 1024), (3000, 400)]
ROUNDS, ELEMENTS_A_ROUND = 5, 200_000


def least_times(calls: list[Callable[[], Any]], repeats: int) -> list[float]:
    """Of rounds that are taken in alternation."""
    least = [float("inf")] * len(calls)
    for _ in range(ROUNDS):
        for i, call in enumerate(calls):
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            least[i] = min(least[i], time.perf_counter() - start)
    return least


def ratio(name: str, real: type, shape: tuple[int, int], options: dict[str, str]) -> float:
    x = np.random.default_rng(0).standard_normal(shape).astype(real)
    x = x if name == "rfft" else x + 1j * x[:, ::-1]
    own = kiln.jit(lambda x: getattr(kiln, name)(x, 0, -1), threads=1, **options)
    calls: list[Callable[[], Any]] = [partial(f, x) for f in (own, getattr(scipy.fft, name), getattr(np.fft, name))]

    expected = calls[1]()
    np.testing.assert_allclose(calls[0](), expected, rtol=0, atol=50 * np.finfo(real).eps * np.abs(expected).max())
    times = least_times(calls, 1 + ELEMENTS_A_ROUND // x.size)
    return min(times[1:]) / times[0]


def main() -> None:
    options = {"cpu": sys.argv[1]} if len(sys.argv) > 1 else {}
    print("| Rows × length |", " | ".join(f"{rows} × {length:,}" for rows, length in SHAPES), "|")
    print("| --- |" + " ---: |" * len(SHAPES))

    ratios: list[float] = []
    for name in ("fft", "rfft"):
        for real, type_name in ((np.float32, "f32"), (np.float64, "f64")):
            row = [ratio(name, real, shape, options) for shape in SHAPES]
            print(f"| {name}, {type_name} |", " | ".join(f"{value:.2f}" for value in row), "|", flush=True)
            ratios += row
    print(f"The mean is {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
