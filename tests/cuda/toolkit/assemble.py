"""Runs a command in an empty folder, and has $PTXAS assemble the PTX that it writes there or gives to the emulator."""

import argparse
import os
import re
import subprocess
import tempfile
from pathlib import Path

SPILLS = re.compile(r"Function properties for (\S+)\n.* (\d+) bytes spill stores, (\d+) bytes spill loads")


def write_modules(command, folder):
    """Each text once."""
    emulated = {"LD_LIBRARY_PATH": os.environ["EMULATOR"], "KILN_TEST_DEVICE": "cuda", "KILN_EMULATOR_PTX": str(folder)}
    subprocess.run(command, cwd=folder, env=os.environ | emulated, check=True)
    return list({path.read_bytes(): path for path in sorted(folder.glob("*.ptx"), reverse=True)}.values())


def known(architectures):
    offered = subprocess.run([os.environ["PTXAS"], "--help"], capture_output=True, text=True, check=True).stdout
    for name in architectures:
        if f"'{name}'" in offered:
            yield name
        else:
            print(f"this ptxas does not know {name}")


def faults_of(path, architecture, refuses_spills):
    command = [os.environ["PTXAS"], "--verbose", f"--gpu-name={architecture}", path, "-o", path.with_suffix(".cubin")]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode or "warning" in done.stderr:
        return [line for line in done.stderr.splitlines() if not line.startswith(("ptxas info", " "))] or ["failed"]

    functions = SPILLS.findall(done.stderr)
    assert len(functions) >= path.read_text().count(".entry "), f"ptxas reports in another form:\n{done.stderr}"
    return [
        f"{name} spills: {stores} bytes of stores and {loads} of loads"
        for name, stores, loads in functions
        if refuses_spills and int(stores) + int(loads)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-spills", action="store_true", help="a register spill is a fault")
    parser.add_argument("architectures", help="as in sm_75,sm_90")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()

    architectures = list(known(arguments.architectures.split(",")))
    with tempfile.TemporaryDirectory() as folder:
        modules = write_modules(arguments.command, Path(folder))
        faults = [
            f"{path.name} for {architecture}: {fault}"
            for path in modules
            for architecture in architectures
            for fault in faults_of(path, architecture, arguments.no_spills)
        ]
    print(*faults, f"{len(modules)} modules for {', '.join(architectures)}: {len(faults)} faults", sep="\n")
    raise SystemExit(bool(faults) or not modules or not architectures)


if __name__ == "__main__":
    main()
