"""A suite's rows as Markdown."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from harness import KILN_MODES, Row

LABELS = {
    "kiln": "Kiln",
    "imported": "Kiln, from ONNX",
    "eager": "Kiln, eager",
    "f32": "Kiln, f32",
    "torch": "PyTorch",
    "torch.compile": "torch.compile",
    "jax": "JAX",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "casadi": "CasADi",
}
UNITS = {"ms": 1e3, "µs": 1e6, "MB": 1, "%": 100}


@dataclass
class Column:
    heading: str
    value: Callable[[Row], float | None]
    is_ratio: bool = False
    higher_is_better: bool = True

    def cell(self, row: Row) -> str:
        value = self.value(row)
        if value is None:
            return ""
        if self.is_ratio:
            return f"**{value:.2f}**" if value >= 0.1 else f"**{value:.2g}**"
        return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def figure(kind: str, engine: str, heading: str, unit: str) -> Column:
    def value(row: Row) -> float | None:
        found = getattr(row, kind).get(engine)
        return found and found * UNITS[unit]

    return Column(heading, value)


def quotient(kind: str, above: str, below: str, heading: str, higher_is_better: bool = True) -> Column:
    def value(row: Row) -> float | None:
        found = getattr(row, kind)
        return found[above] / found[below] if above in found and below in found else None

    return Column(heading, value, True, higher_is_better)


def speeds(engines: list[str], unit: str) -> list[Column]:
    """The first column says the unit of all."""
    headings = {engine: LABELS[engine] + (f", {unit}" if engine == "kiln" else "") for engine in engines}
    times = [figure("seconds", engine, headings[engine], unit) for engine in LABELS if engine in engines]
    return [*times, Column("Fastest peer / Kiln", lambda row: row.ratio, is_ratio=True)]


def against_eager() -> list[Column]:
    return [quotient("seconds", "eager", "kiln", "Eager / fused")]


def against_f32() -> list[Column]:
    return [quotient("seconds", "f32", "kiln", "f32 / bf16")]


def errors() -> list[Column]:
    def least_of_peers(row: Row) -> float | None:
        return min((100 * error for name, error in row.errors.items() if name not in KILN_MODES), default=None)

    return [figure("errors", "kiln", "Kiln's error, %", "%"), Column("The closest peer's", least_of_peers)]


def first_results(peer: str) -> list[Column]:
    return [
        figure("first_result", "kiln", "Kiln's first result, ms", "ms"),
        figure("first_result", peer, f"{LABELS[peer]}'s", "ms"),
        quotient("first_result", "kiln", peer, "First result, Kiln / peer", higher_is_better=False),
    ]


def peaks(peer: str) -> list[Column]:
    return [
        figure("peak_megabytes", "kiln", "Kiln's peak, MB", "MB"),
        figure("peak_megabytes", peer, f"{LABELS[peer]}'s", "MB"),
        quotient("peak_megabytes", "kiln", peer, "Peak, Kiln / peer", higher_is_better=False),
    ]


def line(cells: list[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def heading(columns: list[Column]) -> str:
    return line(["Row", "What", *(column.heading for column in columns)]) + "\n| --- | --- |" + " ---: |" * len(columns)


def row_line(row: Row, columns: list[Column]) -> str:
    what = f"{row.title}: **FAILED**, {row.failure}" if row.failure else "" if row.title == row.name else row.title
    return line([row.name, what, *(column.cell(row) for column in columns)])


def groups(rows: list[Row]) -> dict[str, list[Row]]:
    """Those of the table first, and then any others that get a mean of their own."""
    found = {"Tuned on": [row for row in rows if not row.held_out], "Held out": [row for row in rows if row.held_out]}
    found |= {size.capitalize(): [row for row in rows if row.size == size] for size in ("small", "large")}
    if found["Tuned on"] and found["Held out"]:
        found["All"] = rows
    return {name: members for name, members in found.items() if members}


def mean_and_worst(rows: list[Row], column: Column) -> str:
    values = {row.name: value for row in rows if (value := column.value(row))}
    if not values:
        return ""
    worst = (min if column.higher_is_better else max)(values, key=values.__getitem__)
    behind = sum(value < 1 if column.higher_is_better else value > 1 for value in values.values())
    mean = statistics.geometric_mean(values.values())
    return f"**{mean:.2f}**; {behind} of {len(values)} behind; worst {values[worst]:.3g}, {worst}"


def summary(rows: list[Row], columns: list[Column]) -> str:
    ratios = [column for column in columns if column.is_ratio]
    lines = [line(["Geometric means", *(column.heading for column in ratios)]), "| --- |" + " --- |" * len(ratios)]
    lines += [line([name, *(mean_and_worst(members, c) for c in ratios)]) for name, members in groups(rows).items()]
    failed = [row.name for row in rows if row.failure]
    return "\n".join(lines) + (f"\n\n**Failed, and in no mean:** {', '.join(failed)}." if failed else "")


def tables(rows: list[Row], columns: list[Column]) -> str:
    return "\n\n".join(
        f"## {name}\n\n" + "\n".join([heading(columns), *(row_line(row, columns) for row in members)])
        for name, members in groups(rows).items()
        if name in ("Tuned on", "Held out")
    )
