"""Times Kiln beside its peers, and writes each suite's table, JSON and chart into build/peers/.

The models' files are made once, in $KILN_BENCH_MODELS or else build/models; delete one to have it made again.
"""

import argparse
import importlib
import json
import os
import warnings
from contextlib import closing
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from importlib.metadata import version

import chart
import report
from case import BUILD, Case
from harness import AVX2, ENVIRONMENT, KILN_MODES, Harness, Row, Settings
from running import CORES

QUICK_ROUNDS = 3
SLOW_TO_LOAD = frozenset({"eager", "imported", "torch.compile"})
CALL_NOTE = "The peers' times include one call from Python, of a few microseconds."
COLD_NOTE = (
    "The first result is timed from the file, in a new process whose libraries are loaded, with no cache of code. The "
    "peak is that process's resident memory, libraries included; ONNX Runtime's is less what Python and NumPy held "
    "before it was imported."
)


@dataclass
class Suite:
    """Its rows come from `cases()` in the module of its name."""

    title: str
    unit: str
    rounds: int
    round_seconds: float
    cold_starts: int = 0


SUITES = {
    "models": Suite("Real models in f32, at batch 1", "ms", rounds=7, round_seconds=0.08, cold_starts=3),
    "quantized": Suite("Quantised models, at batch 1", "ms", rounds=7, round_seconds=0.08),
    "training": Suite("One Adam step of real models", "ms", rounds=7, round_seconds=0.2),
    "bf16": Suite("Products in bf16", "ms", rounds=7, round_seconds=0.15),
    "ops": Suite("Single ops", "µs", rounds=5, round_seconds=0.02),
    "workloads": Suite("The workloads of bench/workloads.c", "µs", rounds=9, round_seconds=0.1),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"suites ({', '.join(SUITES)}) and rows, as in resnet50 or 'topk*'; by default all")
    add("--only", choices=["tuned", "held-out"], help="the rows that Kiln is tuned on, or the others")
    add(
        "--quick",
        action="store_true",
        help="3 rounds; no cold starts, eager mode, workloads from ONNX or torch.compile",
    )
    add("--alone", action="store_true", help="for tuning: time only Kiln, against what earlier runs saved of the peers")
    add("--cpu", choices=[AVX2], help="hold all engines to AVX2")
    add("--rounds", type=int, choices=range(1, 100), metavar="N")
    add("--list", action="store_true", help="only name the rows")
    add("--make", action="store_true", help="only make their files")
    return parser.parse_args()


def select(names: list[str], only: str | None) -> dict[str, list[Case]]:
    """Each suite's chosen rows, with those that are held out last."""
    chosen, unused = {}, set(names) - SUITES.keys()
    for suite in SUITES:
        cases = []
        for case in importlib.import_module(suite).cases():
            patterns = {name for name in names if name == suite or fnmatchcase(case.name, name)}
            unused -= patterns
            if (patterns or not names) and only != ("tuned" if case.held_out else "held-out"):
                cases.append(case)
        if cases:
            chosen[suite] = sorted(cases, key=lambda case: case.held_out)
    if unused or not chosen:
        raise SystemExit(f"no suite or row matches {', '.join(sorted(unused or names))}; --list names them")
    return chosen


def settings_for(suite: Suite, arguments: argparse.Namespace) -> Settings:
    rounds = arguments.rounds or (QUICK_ROUNDS if arguments.quick else suite.rounds)
    return Settings(
        rounds,
        suite.round_seconds,
        cold_starts=0 if arguments.quick else min(rounds, suite.cold_starts),
        left_out=SLOW_TO_LOAD if arguments.quick else frozenset(),
        cpu=arguments.cpu,
        alone=arguments.alone,
    )


def engines_of(cases: list[Case], settings: Settings) -> list[str]:
    """Those that get a column. A peer that is left out still does where its saved times are used."""
    hidden = settings.left_out.intersection(KILN_MODES) if settings.alone else settings.left_out
    return [name for name in report.LABELS if name not in hidden and any(name in case.commands for case in cases)]


def columns_for(suite: Suite, cases: list[Case], engines: list[str], settings: Settings) -> list[report.Column]:
    columns = report.speeds(engines, suite.unit)
    if any(case.approximate for case in cases):
        columns += report.errors()
    if "f32" in engines:
        columns += report.against_f32()
    if "eager" in engines:
        columns += report.against_eager()
    if settings.cold_starts:
        columns += report.first_results("onnxruntime") + report.peaks("onnxruntime")
    if "jax" in engines and not settings.alone:
        columns += report.first_results("jax")
    return columns


def notes(rows: list[Row], peers: list[str], settings: Settings) -> str:
    packages = sorted({peer.partition(".")[0] for peer in peers})
    lines = [
        f"Medians of {settings.rounds} rounds on {CORES} cores; "
        + ", ".join(f"{p} {version(p)}" for p in packages)
        + "."
    ]
    lines += [CALL_NOTE, COLD_NOTE] if settings.cold_starts else [CALL_NOTE]
    if settings.cpu:
        lines.append(f"The engines are held to {settings.cpu}.")
    if settings.alone:
        earliest = min((row.peers_timed for row in rows if row.peers_timed), default="no earlier run")
        lines.append(
            f"**Not for publishing: only Kiln ran.** The peers' times are saved ones, the oldest from {earliest}."
        )
    return "\n".join(lines)


def run(name: str, cases: list[Case], arguments: argparse.Namespace) -> list[Row]:
    suite = SUITES[name]
    settings = settings_for(suite, arguments)
    engines = engines_of(cases, settings)
    columns = columns_for(suite, cases, engines, settings)
    peers = [engine for engine in engines if engine not in KILN_MODES]
    title = f"# {suite.title}" + (" (KILN ALONE, against saved times)" if settings.alone else "")

    print(f"{title}\n\n{report.heading(columns)}", flush=True)
    rows: list[Row] = []
    with closing(Harness(settings)) as harness:
        for case in cases:
            if case.held_out and not (rows and rows[-1].held_out):
                print("| *Held out* |")
            rows.append(harness.measure(case))
            print(report.row_line(rows[-1], columns), flush=True)
        peaks = ", ".join(f"{report.LABELS[e.name]} {e.peak_megabytes():.0f}" for e in harness.engines.values())

    ending = f"{report.summary(rows, columns)}\n\n{notes(rows, peers, settings)}\n"
    if len(rows) == 1 and peaks and name in ("training", "workloads"):
        ending += f"Peak resident MB, without Python and NumPy: {peaks}.\n"
    print(f"\n{ending}")
    save(name, f"{title}\n\n{report.tables(rows, columns)}\n\n## Summary\n\n{ending}", rows, peers, arguments)
    return rows


def save(name: str, markdown: str, rows: list[Row], peers: list[str], arguments: argparse.Namespace) -> None:
    """Only a whole run with the usual settings gets the suite's plain name, so that no trial overwrites it."""
    whole = (name in arguments.names or not arguments.names) and not (
        arguments.only or arguments.quick or arguments.rounds
    )
    parts = [name, arguments.cpu, "alone" if arguments.alone else None if whole else "partial"]
    stem = BUILD / "peers" / "-".join(filter(None, parts))
    counted = [report.LABELS[peer] for peer in peers]
    results = {"suite": name, "cpu": arguments.cpu, "cores": CORES, "alone": arguments.alone, "peers": counted}

    stem.parent.mkdir(exist_ok=True)
    stem.with_suffix(".md").write_text(markdown)
    stem.with_suffix(".json").write_text(json.dumps(results | {"rows": list(map(asdict, rows))}, indent=1))
    if whole and not arguments.alone:
        chart.draw(stem.with_suffix(".json"), stem.with_suffix(".svg"))


def main() -> None:
    arguments = parse_arguments()
    os.environ.update(ENVIRONMENT)  # this process makes the files
    warnings.simplefilter("ignore")
    failed = False
    for suite, cases in select(arguments.names, arguments.only).items():
        if not (arguments.list or arguments.make):
            failed |= any(row.failure for row in run(suite, cases, arguments))
            continue
        for case in cases:
            if arguments.make:
                case.make()
            print(f"{suite:10}{case.name:28}{'held out' if case.held_out else '':10}{case.title}", flush=True)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
