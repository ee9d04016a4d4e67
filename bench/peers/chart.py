"""Draws Kiln's speed over its fastest peer's, for each row of a suite's results: chart.py build/peers/models.json"""

import argparse
import json
from pathlib import Path

COLOURS = {"tuned on": "#c4572e", "held out of the tuning": "#2e6fc4"}
TICKS = [0.01, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 20, 50, 100]


def draw(source: Path, path: Path) -> None:
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    results = json.loads(source.read_text())
    rows = sorted((row for row in results["rows"] if row["ratio"]), key=lambda row: row["held_out"])
    ratios = [row["ratio"] for row in rows]
    if not rows:
        return

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(7.5, 1.2 + 0.24 * len(rows)), layout="constrained")
    for held_out, (label, colour) in enumerate(COLOURS.items()):
        places = [place for place, row in enumerate(rows) if row["held_out"] == held_out]
        bars = axes.barh(places, [ratios[place] - 1 for place in places], left=1, color=colour, label=label)
        axes.bar_label(bars, [f"{ratios[place]:.2f}×" for place in places], padding=3)
    if rows[0]["held_out"] != rows[-1]["held_out"]:
        figure.legend(loc="outside upper right", ncols=2, frameon=False)

    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}×" for tick in TICKS])
    axes.set_xlim(min(0.9, 0.7 * min(ratios)), max(1.1, 1.4 * max(ratios)))
    axes.set_yticks(range(len(rows)), [row["name" if row["size"] else "title"] for row in rows])
    axes.set_ylim(len(rows), -1)
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel(f"Kiln's speed over the fastest of\n{', '.join(results['peers'])}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)
    pyplot.close(figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("-o", "--output", type=Path, help="by default beside the results, as .svg")
    arguments = parser.parse_args()
    draw(arguments.results, arguments.output or arguments.results.with_suffix(".svg"))
