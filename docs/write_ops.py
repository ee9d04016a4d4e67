"""Writes docs/ops.md from the public headers. With --check it only fails if that page is out of date."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "ops.md"
FIRST_HEADERS = ["graph.h", "ops.h", "random.h", "nn.h", "optimize.h", "transform.h"]
PREFACE = """# API and ops

Include `<kiln/kiln.h>`. Its parts are the reference, with a comment for each function.

| Header | Holds | Explained in |
| --- | --- | --- |
| `runtime.h` | errors, the allocator, types, threads, weight sets and their files | [File formats](formats.md) |
| `graph.h`, `ops.h`, `random.h`, `nn.h`, `optimize.h` | graphs, ops, layers and optimizers | this page |
| `transform.h` | derivatives, batching, control flow and extern ops | [Transformations](transformations.md) |
| `program.h`, `binding.h` | compiling and running | [Tutorial](tutorial.md), [Running](running.md) |
| `export.h`, `runtime_blocks.h` | object files, and loading their weights | [Export](export.md) |
| `files.h`, `batch.h` | saved graphs, and other batch sizes for them | [File formats](formats.md) |
| `onnx.h` | importing models and writing them back | [ONNX](onnx.md) |
| `data_parallel.h` | splitting a step for several ranks | [Several machines](data-parallel.md) |
| `debug.h` | taps and profiles | [Debugging](debugging.md) |

Below is every function that adds to a graph, with the comment that it has in its header. Each returns a `kn_value`.
`python3 docs/write_ops.py` writes this page from the headers, and a test fails when the two differ.
"""

COMMENT = r"/\*(?:(?!\*/).)*\*/"
PIECE = re.compile(
    rf"^/\* ---- (?P<section>(?:(?!\*/).)*?) ----\s*\*/"
    rf"|(?:^(?P<comment>{COMMENT})\n)?^(?:KN_API kn_value (?P<op>[^;]*);"
    rf"|(?P<type>typedef struct \w+ \{{.*?^\}} \w+;(?:\n(?:#define|typedef kn_| )[^\n]*)*"
    rf"|typedef \w+ \(\*[^;]*;|#define KN_\w+ [^\n]*))",
    re.S | re.M,
)


def prose(comment: str) -> str:
    """A comment on one line, with what Markdown would take for markup escaped."""
    words = " ".join(re.sub(r"^/\*|\*/$|\n \*(?!/)", " ", comment).split())
    pieces = re.split(r"(`[^`]*`)", words)
    return "".join(p if p.startswith("`") else re.sub(r"([*|~]|<(?=\w))", r"\\\1", p) for p in pieces)


def section_of(header: Path) -> Iterator[str]:
    source = header.read_text()
    yield f"\n## kiln/{header.name}\n"
    if opening := re.match(COMMENT, source, re.S):
        yield prose(opening[0])
    heading, in_table = "", False
    for piece in PIECE.finditer(source):
        if piece["section"]:
            title, *rest = re.split(r"[.:] ", prose(piece["section"]), maxsplit=1)
            heading, in_table = f"\n### {title}" + "".join(f"\n\n{r[0].upper()}{r[1:]}" for r in rest), False
        elif not (piece["op"] or "").startswith("kn_located"):
            if heading:
                yield heading
            if piece["type"]:
                yield f"\n```c\n{piece[0]}\n```"
            else:
                if not in_table:
                    yield "\n| Op | Result |\n| --- | --- |"
                yield f"| `{' '.join(piece['op'].split())}` | {prose(piece['comment'] or '')} |"
            heading, in_table = "", not piece["type"]


def page() -> str:
    headers = [h for h in sorted(ROOT.glob("frontend/include/kiln/*.h")) if "KN_API kn_value" in h.read_text()]
    headers.sort(key=lambda h: [*FIRST_HEADERS, h.name].index(h.name))
    text = PREFACE + "\n".join(line for header in headers for line in section_of(header)) + "\n"
    for header in headers:
        for name in re.findall(r"KN_API kn_value (\w+)", header.read_text()):
            if name != "kn_located" and f"`{name}(" not in text:
                sys.exit(f"could not read the declaration of {name} in {header}")
    return text


def main() -> None:
    if not sys.argv[1:]:
        PAGE.write_text(page())
    elif sys.argv[1:] != ["--check"]:
        sys.exit("usage: python3 docs/write_ops.py [--check]")
    elif not PAGE.exists() or PAGE.read_text() != page():
        sys.exit("docs/ops.md does not match the headers; run: python3 docs/write_ops.py")


if __name__ == "__main__":
    main()
