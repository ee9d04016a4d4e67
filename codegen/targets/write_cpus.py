"""Writes cpus.inc: each CPU that LLVM knows, with those of its features that Kiln asks about.

python3 codegen/targets/write_cpus.py LLVM_CONFIG... > codegen/targets/cpus.inc

Give one llvm-config for each version that Kiln supports, the oldest first. LLVM's C interface tells neither names nor
features. So the names come from llc's help, and a CPU has a feature if a function that adds it can be inlined.
"""

import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Family:
    name: str
    triple: str
    defining: list[str]  # a CPU belongs to the family if it has all of these
    features: list[str]


X86 = re.findall(r'\{"\+([^"]+)"', (Path(__file__).parent / "x86.c").read_text())
ARM = ["dsp", "vfp2sp", "fp64", "vfp4d16sp", "fp-armv8d16sp"]
RISCV = ["m", "a", "f", "d", "c", "v"]
FAMILIES = [
    Family("CPUS_X86_64", "x86_64-linux-gnu", ["sse2"], X86),
    Family("CPUS_AARCH64", "aarch64-linux-gnu", ["neon"], ["lse", "dotprod", "i8mm", "bf16"]),
    Family("CPUS_ARMV7", "armv7-linux-gnueabihf", ["aclass", "v7", "vfp3"], [*ARM, "dotprod"]),
    Family("CPUS_CORTEX_M", "thumb-none-eabi", ["mclass"], [*ARM, "thumb2", "mve", "mve.fp"]),
    Family("CPUS_RISCV64", "riscv64-linux-gnu", ["d"], RISCV),
    Family("CPUS_RISCV32", "riscv32-none-elf", [], RISCV),
]


def run(*command: str, text: str = "") -> str:
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def cpu_names(tools: str, family: Family) -> list[str]:
    listing = run(f"{tools}/llc", f"-mtriple={family.triple}", "-mcpu=help")
    return re.findall(r"^  (\S+) +- Select the \S+ processor", listing, re.MULTILINE)


def compiles(tools: str, family: Family, cpu: str) -> bool:
    """LLVM stops at a CPU of another width, and at one that is only for tuning."""
    command = [f"{tools}/llc", f"-mtriple={family.triple}", f"-mcpu={cpu}", "-disable-symbolication"]
    function = b"define void @f() { ret void }"
    return subprocess.run(command, input=function, capture_output=True, check=False).returncode == 0


def present(tools: str, family: Family, cpu: str, asked: list[str]) -> list[str]:
    callees = [
        f'define void @has{i}() "target-cpu"="{cpu}" "target-features"="+{feature}" {{ call void @mark() ret void }}'
        for i, feature in enumerate(asked)
    ]
    calls = " ".join(f"call void @has{i}()" for i in range(len(asked)))
    caller = f'define void @caller() "target-cpu"="{cpu}" {{ {calls} ret void }}'
    module = "\n".join(["declare void @mark()", *callees, caller])
    try:
        inlined = run(
            f"{tools}/opt", f"-mtriple={family.triple}", "-passes=inline", "-disable-symbolication", "-S", text=module
        )
    except subprocess.CalledProcessError:  # one of them contradicts what the CPU has
        return [found for one in asked if len(asked) > 1 for found in present(tools, family, cpu, [one])]
    return [feature for i, feature in enumerate(asked) if f"call void @has{i}()" not in inlined]


def literal(items: list[str]) -> str:
    lines = textwrap.wrap(", ".join(items), 112, break_on_hyphens=False)
    return "\n ".join('"' + line.replace(" ", "") + '"' for line in lines or [""])


def write_family(family: Family, versions: dict[int, str]) -> None:
    known = {version: cpu_names(tools, family) for version, tools in versions.items()}
    rows: dict[tuple[int, int, tuple[str, ...]], list[str]] = {}
    for cpu in sorted({cpu for names in known.values() for cpu in names}):
        knowing = [version for version, names in known.items() if cpu in names]
        if not compiles(versions[knowing[0]], family, cpu):
            continue
        found = present(versions[knowing[0]], family, cpu, family.defining + family.features)
        if not set(family.defining) <= set(found):
            continue
        last = 0 if knowing[-1] == max(versions) else knowing[-1]
        rows.setdefault((knowing[0], last, tuple(f"+{f}" for f in family.features if f in found)), []).append(cpu)

    for (first, last, features), cpus in rows.items():
        print(f"{{{family.name}, {first}, {last},\n {literal(cpus)},\n {literal(list(features))}}},")


def main() -> None:
    versions = {int(run(c, "--version").split(".")[0]): run(c, "--bindir").strip() for c in sys.argv[1:]}
    print("/* Written by write_cpus.py. Family; first and last version of LLVM, or 0; names; features. */")
    for family in FAMILIES:
        write_family(family, versions)


if __name__ == "__main__":
    main()
