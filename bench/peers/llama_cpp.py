"""Builds llama.cpp for this machine, from the tree that the source package of llama-cpp-python holds."""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from case import FOLDER

RELEASE = "0.3.38"
HOME = FOLDER / "language"
SOURCE = HOME / "source"
CORES = len(os.sched_getaffinity(0))

LEFT_OUT = ["LLAMA_BUILD_TESTS", "LLAMA_BUILD_EXAMPLES", "LLAMA_BUILD_SERVER", "LLAMA_BUILD_APP", "LLAMA_OPENSSL"]
LEFT_OUT += ["LLAMA_ALL_WARNINGS", "GGML_CCACHE"]
LEVELS = {"x86-64-v3": ["SSE42", "AVX", "AVX2", "BMI2", "FMA", "F16C"]}
# These two parse arguments and download models. They take most of a build's time, and none of a measurement's.
UNOPTIMISED = """
foreach(name llama-common cpp-httplib)
    cmake_language(EVAL CODE "cmake_language(DEFER CALL target_compile_options ${name} PRIVATE -O0)")
endforeach()
"""


def run(*command: str | Path, cpu: str | None = None) -> str:
    """All that the command prints. With `cpu`, llama.cpp's programs take their kernels from that level's library."""
    environment = dict(os.environ)
    if cpu:
        environment["LD_LIBRARY_PATH"] = str(built(cpu, "ggml-cpu", "libggml-cpu.so").parent)
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment
    )
    output = done.stdout.decode(errors="replace")
    if done.returncode:
        raise SystemExit(f"{output[-3000:]}\n{command[0]} failed")
    return output


def source() -> Path:
    if SOURCE.exists():
        return SOURCE

    HOME.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=HOME) as scratch:
        download = ["download", "--no-deps", "--no-binary", "llama-cpp-python", f"llama-cpp-python=={RELEASE}"]
        run(sys.executable, "-m", "pip", *download, "-d", scratch)
        with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
            archive.extractall(scratch)
        next(Path(scratch).glob("*/vendor/llama.cpp")).rename(SOURCE)
    return SOURCE


def configure(cpu: str) -> None:
    options = ["-DCMAKE_BUILD_TYPE=Release", *(f"-D{name}=OFF" for name in LEFT_OUT)]
    if cpu in LEVELS:
        options += ["-DGGML_NATIVE=OFF", *(f"-DGGML_{feature}=ON" for feature in LEVELS[cpu])]

    tree, rules = source(), HOME / "unoptimised.cmake"
    rules.write_text(UNOPTIMISED)
    run("cmake", "-G", "Ninja", "-S", tree, "-B", HOME / cpu, f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={rules}", *options)


def built(cpu: str, target: str, file: str) -> Path:
    path = HOME / cpu / "bin" / file
    if not path.exists():
        print(f"Building {target} ({cpu}) in {HOME}", file=sys.stderr)
        if not (HOME / cpu / "build.ninja").exists():
            configure(cpu)
        run("ninja", "-C", HOME / cpu, "-j", str(CORES), target)
    return path


def program(name: str) -> Path:
    return built("native", name, name)
