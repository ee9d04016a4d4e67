"""Times Kiln on a GPU beside PyTorch, eager and compiled, and prints one table. Progress goes to standard error."""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path

import report
from case import Case
from gpu_harness import OUT_OF_TIME, GpuHarness, gpu_case
from gpu_machine import find_machine
from gpu_tests import Tally, run_tests
from harness import Row, Settings

SMALL = "tiny_infer tiny_train lstm_infer mlp_train cnn_train gpt_train encoder_infer resnet_infer".split()
WITH_PRODUCTS = "mlp_train resnet_infer cnn_train block_infer block_train".split()
GROUPS = {
    "Small": SMALL,
    "Large": [f"large_{name}" for name in (*WITH_PRODUCTS, "attention", "norm_grad", "softmax", "bias_gelu")],
    "TF32": [f"large_{name}" for name in WITH_PRODUCTS],
}
TOO_LARGE_TO_EMULATE = ("gpt_train", "encoder_infer", "resnet_infer")
COMPILED_IN_A_DRY_RUN = "tiny_train"
SHARE_FOR_TESTS = 0.45  # of the time; torch.compile works meanwhile
TIMING = Settings(rounds=5, round_seconds=0.05)
NO_TIMING = Settings(rounds=1, round_seconds=1e-6)

COLUMNS = [
    report.figure("seconds", "kiln", "Kiln, µs", "µs"),
    report.figure("seconds", "torch", "PyTorch", "µs"),
    report.figure("seconds", "torch.compile", "torch.compile", "µs"),
    report.figure("seconds", "torch.graphs", "reduce-overhead", "µs"),
    report.Column("Fastest peer / Kiln", lambda row: row.ratio, is_ratio=True),
]
NOTE = (
    "Medians of {rounds} rounds, in turns. Inputs stay on the GPU, runs are queued, and the clock is read after "
    "waiting for them. Both sides use TF32 in the rows that say so, and neither in the others. Differences are "
    "relative to an output's largest element."
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="rows, as in tiny_train or 'large_*'; by default all")
    add("--tests", action=argparse.BooleanOptionalAction, help="first run the op tables and the random graphs")
    add("--seconds", type=float, default=540, help="stop after so long (540); the table says what was left")
    add("--own-glibc", action="store_true", help="use the archive's C library, even if the machine's is as new")
    add(
        "--dry-run",
        type=Path,
        metavar="FOLDER",
        help="try it all at tiny sizes and print no times, with the emulated driver in FOLDER and PyTorch on the CPU",
    )
    return parser.parse_args()


def select(patterns: list[str], folder: Path, dry_run: bool) -> list[Case]:
    cases = [
        gpu_case(name, group, folder, compiles=not dry_run or name == COMPILED_IN_A_DRY_RUN)
        for group, names in GROUPS.items()
        for name in names
        if not (dry_run and name in TOO_LARGE_TO_EMULATE)
    ]
    for pattern in patterns:
        if not any(fnmatchcase(case.name, pattern) for case in cases):
            raise SystemExit(f"no row matches {pattern}; there are {', '.join(dict.fromkeys(c.name for c in cases))}")
    return [case for case in cases if any(fnmatchcase(case.name, pattern) for pattern in patterns or ["*"])]


def verdict(row: Row, not_compiled: dict[str, str]) -> str:
    if row.failure:
        return row.failure if row.failure == OUT_OF_TIME else f"**FAILED**: {row.failure}".replace("|", "/")
    agreement = f"agrees within {max(row.differences.values()):.0e}"
    return agreement + ("; **torch.compile did not work**" if row.title in not_compiled else "")


def table(tallies: list[Tally], rows: list[Row], not_compiled: dict[str, str], columns: list[report.Column]) -> str:
    blank = [""] * len(columns)
    lines = [["Row", *(column.heading for column in columns), "Result"], ["---", *["---:"] * len(columns), "---"]]
    lines += [[tally.name, *blank, tally.verdict()] for tally in tallies]
    for group in GROUPS:
        members = [row for row in rows if row.size == group]
        lines += [[row.title, *(column.cell(row) for column in columns), verdict(row, not_compiled)] for row in members]
        if members and columns:
            lines.append([f"*{group}: geometric mean*", *blank, report.mean_and_worst(members, columns[-1])])
    return "\n".join(map(report.line, lines))


def prepare(harness: GpuHarness, cases: list[Case], tests: bool, dry_run: bool, deadline: float) -> list[Tally]:
    """All that may share the GPU, since it is not timed."""
    lanes = max(1, harness.machine.lanes // (3 if tests else 2))
    with ThreadPoolExecutor() as pool:
        compiling = pool.submit(harness.compile_ahead, cases, lanes, deadline)
        tallies = run_tests(harness.machine, deadline, dry_run) if tests else []
        harness.start_engines({name for case in cases for name in case.commands})
        compiling.result()
    return tallies


def run(arguments: argparse.Namespace, folder: Path) -> bool:
    began, dry_run = time.monotonic(), arguments.dry_run is not None
    cases = select(arguments.names, folder, dry_run)
    machine = find_machine(arguments.dry_run, arguments.own_glibc)
    settings, columns = (NO_TIMING, []) if dry_run else (TIMING, COLUMNS)

    rows = []
    with closing(GpuHarness(settings, machine, folder, dry_run, began + arguments.seconds)) as harness:
        print(f"{machine.description}: {'testing and ' * bool(arguments.tests)}compiling", file=sys.stderr)
        tallies = prepare(harness, cases, arguments.tests, dry_run, began + SHARE_FOR_TESTS * arguments.seconds)
        for case in cases:
            print(f"{case.title}", file=sys.stderr)
            rows.append(harness.measure(case))

    print(f"\n{machine.description}\n\n{table(tallies, rows, harness.not_compiled, columns)}\n")
    print("A dry run: nothing ran on a GPU." if dry_run else NOTE.format(rounds=settings.rounds))
    for reason in dict.fromkeys(harness.not_compiled.values()):
        print(f"Where torch.compile did not work, the ratio leaves it out. {reason}")
    return not any(tally.failed for tally in tallies) and all(row.failure in (None, OUT_OF_TIME) for row in rows)


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory(prefix="kiln-gpu-") as folder:
        raise SystemExit(not run(arguments, Path(folder)))


if __name__ == "__main__":
    main()
