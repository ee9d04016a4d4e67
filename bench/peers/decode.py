"""examples/language_model beside a llama.cpp that is built for this machine, on the same GGUF files.

Each engine warms up and then reads a prompt, or decodes from an empty context; Kiln also chooses and prints each token.
llama.cpp's rate is the better one with its flash attention on and off. Memory is the peak of generating text.
"""

import argparse
import json
import re
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import language_files
import llama_cpp
from case import BUILD

PROGRAM = BUILD / "examples/language_model/language_model"
PROMPT, TOKENS, CONTEXT, ROUNDS = 256, 64, 2048, 3
PERPLEXITY_TOLERANCE, MEMORY_BOUND = 0.01, 1.3

# A child's peak starts at its parent's size, so a small process has to stand between this one and the command.
PRINT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print("peak:", 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6)
"""


def last_number(label: str, output: str) -> float:
    found = re.findall(label + r" ([\d.]+)", output)
    if not found:
        raise SystemExit(f'{output[-3000:]}\nThere is no number after "{label}" in this output.')
    return float(found[-1])


class Kiln:
    def __init__(self, file: Path, cpu: str | None) -> None:
        self.command: list[str | Path] = [PROGRAM, "--model", file, *(["--cpu", cpu] if cpu else [])]

        start_tokens = len(llama_cpp.run(*self.command, "--tokenize", "").split())
        self.prompt = "the" + " the" * (PROMPT - 1 - start_tokens)
        assert len(llama_cpp.run(*self.command, "--tokenize", self.prompt).split()) == PROMPT

    def generating(self, prompt: str, tokens: int) -> list[str | Path]:
        return [*self.command, "--context", str(CONTEXT), "--endless", "--tokens", str(tokens), prompt]

    def prompt_rate(self) -> float:
        return last_number(r"prefill: \d+ tokens,", llama_cpp.run(*self.generating(self.prompt, 1), "--repeat", "2"))

    def decoding_rate(self) -> float:
        return last_number(r"decode: \d+ tokens,", llama_cpp.run(*self.generating("the", TOKENS + 1), "--repeat", "2"))

    def peak(self) -> float:
        """Of a run that finds its code in the cache."""
        llama_cpp.run(*self.generating("the", 1))
        return last_number("peak:", llama_cpp.run(sys.executable, "-c", PRINT_PEAK, *self.generating(self.prompt, 8)))

    def perplexity(self, text: Path) -> float:
        return last_number("perplexity:", llama_cpp.run(*self.command, "--perplexity", text))


@dataclass
class Peer:
    file: Path
    cpu: str | None

    def command(self, name: str) -> list[str | Path]:
        return [llama_cpp.program(name), "-m", self.file, "-t", str(llama_cpp.CORES)]

    def rate(self, prompt: int, tokens: int) -> float:
        options = ["-p", str(prompt), "-n", str(tokens), "-fa", "on,off", "-r", "1", "-o", "jsonl"]
        lines = llama_cpp.run(*self.command("llama-bench"), *options, cpu=self.cpu).splitlines()
        return max(json.loads(line)["avg_ts"] for line in lines if line.startswith("{"))

    def peak(self, prompt: str) -> float:
        options = ["-c", str(CONTEXT), "-n", "8", "-no-cnv", "--temp", "0", "--ignore-eos", "-p", prompt]
        command = [sys.executable, "-c", PRINT_PEAK, *self.command("llama-completion"), *options]
        return last_number("peak:", llama_cpp.run(*command, cpu=self.cpu))

    def perplexity(self, text: Path) -> float:
        return last_number("PPL =", llama_cpp.run(*self.command("llama-perplexity"), "-f", text, cpu=self.cpu))


@dataclass
class Pair:
    kiln: float
    peer: float

    @property
    def ratio(self) -> float:
        return self.kiln / self.peer


@dataclass(frozen=True)
class Measure:
    heading: str
    digits: int
    take: Callable[[Kiln, Peer, int], Pair]
    is_acceptable: Callable[[float], bool] = lambda ratio: True

    def cells(self, pair: Pair) -> list[str]:
        ratio = f"**{pair.ratio:.{4 if self.digits else 2}f}**"
        return [f"{pair.kiln:,.{self.digits}f}", f"{pair.peer:,.{self.digits}f}", ratio]


def in_turns(kiln: Callable[[], float], peer: Callable[[], float], rounds: int) -> Pair:
    turns = [(kiln(), peer()) for _ in range(rounds)]
    return Pair(*map(statistics.median, zip(*turns, strict=True)))


MEASURES = {
    "prompt": Measure(
        f"Prompt of {PROMPT}, tokens a second",
        0,
        lambda kiln, peer, rounds: in_turns(kiln.prompt_rate, lambda: peer.rate(PROMPT, 0), rounds),
    ),
    "decoding": Measure(
        "Decoding, tokens a second",
        0,
        lambda kiln, peer, rounds: in_turns(kiln.decoding_rate, lambda: peer.rate(0, TOKENS), rounds),
    ),
    "memory": Measure(
        "Peak memory, MB",
        0,
        lambda kiln, peer, _: Pair(kiln.peak(), peer.peak(kiln.prompt)),
        lambda ratio: ratio <= MEMORY_BOUND,
    ),
    "perplexity": Measure(
        "Perplexity",
        2,
        lambda kiln, peer, _: Pair(kiln.perplexity(language_files.text()), peer.perplexity(language_files.text())),
        lambda ratio: abs(ratio - 1) <= PERPLEXITY_TOLERANCE,
    ),
}
SPEEDS = ["prompt", "decoding"]
ROWS = {f"{model.name}.{kind}": (model, kind) for model in language_files.MODELS for kind in model.kinds}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"rows ({', '.join(ROWS)}), or patterns such as '*Q4_0'; by default all")
    add("--only", action="append", choices=MEASURES, help="take this measure; may be repeated")
    add("--cpu", choices=llama_cpp.LEVELS, help="hold both engines to AVX2")
    add("--rounds", type=int, choices=range(1, 100), metavar="N", default=ROUNDS)
    return parser.parse_intermixed_args()


def chosen_rows(patterns: list[str]) -> list[str]:
    for pattern in patterns:
        if not any(fnmatchcase(row, pattern) for row in ROWS):
            raise SystemExit(f"no row matches {pattern}; they are {', '.join(ROWS)}")
    return [row for row in ROWS if any(fnmatchcase(row, pattern) for pattern in patterns or ["*"])]


def main() -> None:
    arguments = parse_arguments()
    rows = chosen_rows([name for name in arguments.names if name != "language"])
    measures = {name: measure for name, measure in MEASURES.items() if name in (arguments.only or MEASURES)}
    files = {row: ROWS[row][0].file(ROWS[row][1]) for row in rows}
    lines: list[str] = []

    def show(line: str) -> None:
        lines.append(line)
        print(line, flush=True)

    show(
        f"# Language models, on {llama_cpp.CORES} cores" + (f" held to {arguments.cpu}" if arguments.cpu else "") + "\n"
    )
    show("| File | " + " | ".join(f"{each.heading}: Kiln | llama.cpp | Ratio" for each in measures.values()) + " |")
    show("| --- |" + " ---: |" * 3 * len(measures))
    results = {}
    for row, file in files.items():
        engines = Kiln(file, arguments.cpu), Peer(file, arguments.cpu)
        results[row] = {name: measure.take(*engines, arguments.rounds) for name, measure in measures.items()}
        cells = [cell for name, pair in results[row].items() for cell in measures[name].cells(pair)]
        show(f"| {row} | {' | '.join(cells)} |")

    speeds = [pairs[name].ratio for pairs in results.values() for name in SPEEDS if name in pairs]
    if speeds:
        mean = statistics.geometric_mean(speeds)
        show(f"\nKiln is {mean:.2f} times as fast in the geometric mean, and at worst {min(speeds):.2f} times.")

    is_whole = len(rows) == len(ROWS) and not arguments.only and arguments.rounds == ROUNDS
    name = "-".join(filter(None, ["language", arguments.cpu, None if is_whole else "partial"]))
    (BUILD / "peers").mkdir(exist_ok=True)
    (BUILD / "peers" / f"{name}.md").write_text("\n".join(lines) + "\n")

    pairs = [(row, name, pair) for row in rows for name, pair in results[row].items()]
    missed = [f"{name} of {row}" for row, name, pair in pairs if not measures[name].is_acceptable(pair.ratio)]
    if missed:
        raise SystemExit(f"Out of bounds: {', '.join(missed)}")


if __name__ == "__main__":
    main()
