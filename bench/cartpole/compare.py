"""Times the cost and gradient of examples/cartpole in Kiln's exported object, in JAX and in CasADi's generated C.

All are in f64 and are checked against each other first. They then take turns, and each figure is a median over the
rounds. JAX runs with its state as four scalars and as one vector; CasADi as a loop of calls and fully unrolled, which
takes the C compiler minutes the first time. JAX's times include its call from Python.
"""

import argparse
import ctypes
import hashlib
import math
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import casadi
import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)

STEPS, DT = 200, 0.01
CART_MASS, POLE_MASS, POLE_LENGTH, GRAVITY = 1.0, 0.3, 0.5, 9.81
PRICE_OF_FORCE, PRICE_OF_MISSING, GOAL = 0.01, 10.0, (0.0, math.pi, 0.0, 0.0)
ROUND_SECONDS = 0.05
C_FLAGS = ["-O3", "-march=native", "-shared", "-fPIC"]

Engine = Callable[[int], tuple[Any, Any]]  # runs so many times, and gives the cost and the gradient


def rates(state: Sequence[Any], force: Any, lib: Any) -> list[Any]:
    sine, cosine = lib.sin(state[1]), lib.cos(state[1])
    pull = POLE_LENGTH * state[3] * state[3] + GRAVITY * cosine
    acceleration = (force + POLE_MASS * sine * pull) / (CART_MASS + POLE_MASS * sine * sine)
    return [state[2], state[3], acceleration, -1 / POLE_LENGTH * (acceleration * cosine + GRAVITY * sine)]


def step(state: Sequence[Any], force: Any, lib: Any) -> list[Any]:
    probe = following = [state[i] for i in range(4)]
    for reach, weight in ((0.5, 1), (0.5, 2), (1, 2), (0, 1)):
        slope = rates(probe, force, lib)
        following = [following[i] + DT * weight / 6 * slope[i] for i in range(4)]
        probe = [state[i] + DT * reach * slope[i] for i in range(4)]
    return following


def cost_of(last: Sequence[Any], effort: Any) -> Any:
    return PRICE_OF_FORCE * DT * effort + PRICE_OF_MISSING * sum((last[i] - GOAL[i]) ** 2 for i in range(4))


def jax_last_state(forces: Any, start: Any, pack: Callable[[Any], Any] = list) -> Any:
    return jax.lax.scan(lambda state, force: (pack(step(state, force, jnp)), None), pack(list(start)), forces)[0]


def jax_cost(forces: Any, start: Any, pack: Callable[[Any], Any] = list) -> Any:
    return cost_of(jax_last_state(forces, start, pack), jnp.sum(forces**2))


def jax_engine(start: Any, forces: Any, pack: Callable[[Any], Any]) -> Engine:
    arguments = jnp.asarray(forces), jnp.asarray(start)
    compiled = jax.jit(jax.value_and_grad(lambda u, x: jax_cost(u, x, pack))).lower(*arguments).compile()

    def run(runs: int) -> tuple[Any, Any]:
        for _ in range(runs):
            cost, gradient = compiled(*arguments)
            gradient.block_until_ready()
        return cost, gradient

    return run


def address(array: Any) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


def succeed(status: int) -> None:
    if status:
        raise SystemExit(f"a generated function returned {status}")


def kiln_engine(timer: ctypes.CDLL, start: Any, forces: Any) -> Engine:
    cost, gradient = np.zeros(()), np.zeros(STEPS)

    def run(runs: int) -> tuple[Any, Any]:
        succeed(timer.repeat_kiln(ctypes.c_long(runs), *map(address, (start, forces, cost, gradient))))
        return cost, gradient

    return run


def casadi_function(unrolled: bool) -> Any:
    state, force = casadi.SX.sym("state", 4), casadi.SX.sym("force")
    advance = casadi.Function("advance", [state, force], [casadi.vertcat(*step(state, force, casadi))], {"cse": True})
    start, forces = casadi.MX.sym("start", 4), casadi.MX.sym("forces", STEPS)
    cost = cost_of(advance.fold(STEPS)(start, forces.T), casadi.sumsqr(forces))
    if unrolled:
        expanded = casadi.Function("cost", [start, forces], [cost]).expand()
        start, forces = casadi.SX.sym("start", 4), casadi.SX.sym("forces", STEPS)
        cost = expanded(start, forces)
    return casadi.Function("cost_and_gradient", [start, forces], [cost, casadi.gradient(cost, forces)], {"cse": True})


def compile_casadi(function: Any, folder: Path) -> ctypes.CDLL:
    generator = casadi.CodeGenerator("generated.c")
    generator.add(function)
    code, compiler = generator.dump(), [os.environ.get("CC", "cc"), *C_FLAGS]
    library = folder / f"casadi_{hashlib.sha256((code + str(compiler)).encode()).hexdigest()[:16]}.so"
    if not library.exists():
        print(f"compiling {code.count(chr(10))} lines of CasADi's C", flush=True)
        partial = library.with_suffix(".partial")
        subprocess.run([*compiler, "-x", "c", "-", "-o", str(partial), "-lm"], input=code, text=True, check=True)
        partial.rename(library)
    return ctypes.CDLL(str(library))


def casadi_engine(timer: ctypes.CDLL, start: Any, forces: Any, unrolled: bool, folder: Path) -> Engine:
    function = casadi_function(unrolled)
    library = compile_casadi(function, folder)
    sizes = [ctypes.c_longlong() for _ in range(4)]
    succeed(library.cost_and_gradient_work(*map(ctypes.byref, sizes)))
    cost, gradient = np.zeros(()), np.zeros(STEPS)
    arguments = (ctypes.c_void_p * sizes[0].value)(address(start), address(forces))
    results = (ctypes.c_void_p * sizes[1].value)(address(cost), address(gradient))
    work = np.zeros(sizes[2].value + 1, np.int64), np.zeros(sizes[3].value + 1)

    def run(runs: int) -> tuple[Any, Any]:
        entry = library.cost_and_gradient
        succeed(timer.repeat_casadi(ctypes.c_long(runs), entry, arguments, results, *map(address, work)))
        return cost, gradient

    return run


def expect_close(what: str, got: Any, want: Any) -> None:
    error = np.max(np.abs(np.asarray(got) - np.asarray(want))) / np.max(np.abs(np.asarray(want)))
    if not error < 1e-10:
        raise SystemExit(f"{what} differs from JAX's by {error:.1e} of its size")


def check_example(timer: ctypes.CDLL, start: Any, forces: Any, build: Path) -> None:
    """The Hessian-vector product; and the example's plan has to be a minimum of JAX's cost that ends upright."""
    direction, product = np.cos(np.arange(STEPS) * 0.7), np.zeros(STEPS)
    succeed(timer.kiln_curvature(*map(address, (start, forces, direction, product))))
    expect_close("the curvature", product, jax.jvp(lambda u: jax.grad(jax_cost)(u, start), [forces], [direction])[1])
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([build / "examples/cartpole/swing_up", f"{folder}/plan"], check=True)
        plan = np.loadtxt(f"{folder}/plan")
    slope = np.linalg.norm(jax.grad(jax_cost)(plan, np.zeros(4)))
    miss = np.abs(np.array(jax_last_state(plan, np.zeros(4))) - GOAL).max()
    lowest = np.linalg.eigvalsh(jax.hessian(jax_cost)(plan, np.zeros(4)))[0]
    print(f"in JAX the plan has gradient {slope:.1e} and lowest curvature {lowest:.1e}, and misses by {miss:.3f}")
    if not (slope < 2e-6 and lowest > 0 and miss < 0.05):
        raise SystemExit("the plan is not a swing-up at a minimum")


def seconds_per_run(engine: Engine, runs: int) -> float:
    began = time.perf_counter()
    engine(runs)
    return (time.perf_counter() - began) / runs


def report(engines: dict[str, Engine], rounds: int) -> None:
    runs = {name: max(1, round(ROUND_SECONDS / seconds_per_run(engine, 20))) for name, engine in engines.items()}
    turns = [{name: seconds_per_run(engine, runs[name]) for name, engine in engines.items()} for _ in range(rounds)]
    print(f"JAX {jax.__version__}, CasADi {casadi.__version__} with {' '.join(C_FLAGS[:2])}")
    print(f"{'cost and gradient':20} {'median us':>10} {'best us':>10} {'over Kiln':>10}")
    for name in engines:
        times = [1e6 * turn[name] for turn in turns]
        ratio = statistics.median(turn[name] / turn["Kiln"] for turn in turns)
        print(f"{name:20} {statistics.median(times):10.1f} {min(times):10.1f} {ratio:9.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[2] / "build")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--quick", action="store_true", help="leave out CasADi's unrolled form")
    parser.add_argument("--check", action="store_true", help="compare the whole example with JAX, and time nothing")
    options = parser.parse_args()
    folder = options.build.resolve() / "bench/cartpole"
    timer = ctypes.CDLL(str(folder / "libcartpole_timer.so"))
    start, forces = np.array([0.1, -0.2, 0.3, 0.4]), 6 * np.sin(np.arange(STEPS) * 0.05)
    engines = {"Kiln": kiln_engine(timer, start, forces)}
    engines |= {"JAX, scalars": jax_engine(start, forces, list), "JAX, vector": jax_engine(start, forces, jnp.stack)}
    if not options.check:
        engines["CasADi, loop"] = casadi_engine(timer, start, forces, False, folder)
    if not options.check and not options.quick:
        engines["CasADi, unrolled"] = casadi_engine(timer, start, forces, True, folder)
    want = engines["JAX, scalars"](1)
    for name, engine in engines.items():
        for what, got, wanted in zip(("cost", "gradient"), engine(1), want, strict=True):
            expect_close(f"the {what} of {name}", got, wanted)
    if options.check:
        check_example(timer, start, forces, options.build)
    else:
        report(engines, options.rounds)


if __name__ == "__main__":
    main()
