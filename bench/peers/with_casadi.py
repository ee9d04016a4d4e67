"""The quadrotor's Jacobian as the sparse C that CasADi generates, called in a loop of C to leave Python out."""

import ctypes
import os
import subprocess
import tempfile
from functools import partial

import casadi
import numpy as np
from quadrotor import POINT, advance
from running import Running

RUNS = 1000
LOOP = """
void repeat(long runs, const double *z, double *nonzeros) {
    for (long run = 0; run < runs; run++) {
        jacobian(&z, &nonzeros, 0, 0, 0);
        __asm__ volatile("" ::: "memory");
    }
}
"""


def compile_c(code: str) -> ctypes.CDLL:
    flags = ["-O3", f"-march={os.environ.get('KILN_BENCH_CPU', 'native')}", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        command = [os.environ.get("CC", "cc"), *flags, "-x", "c", "-", "-o", f"{folder}/generated.so", "-lm"]
        subprocess.run(command, input=code, text=True, check=True)
        return ctypes.CDLL(f"{folder}/generated.so")


def load_op(steps: str) -> Running:
    z = casadi.SX.sym("z", len(POINT))
    jacobian = casadi.jacobian(casadi.vertcat(*advance(casadi.vertsplit(z), int(steps), casadi)), z)
    generator = casadi.CodeGenerator("generated.c")
    generator.add(casadi.Function("jacobian", [z], [jacobian], {"cse": True}))

    nonzeros = np.zeros(jacobian.nnz())
    return Running(
        partial(compile_c(generator.dump() + LOOP).repeat, ctypes.c_long(RUNS), POINT.ctypes, nonzeros.ctypes),
        results=lambda _: [casadi.DM(jacobian.sparsity(), nonzeros).full()],
        runs_a_step=RUNS,
    )
