"""Writes docs/ops.md from the public headers. With --check it only fails if that page is out of date."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "frontend" / "generate"))
from headers import ROOT, Definition, Header, Section, read_headers  # noqa: E402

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
| `session.h` | running a model by name, on any size, from many threads | [Sessions](sessions.md) |
| `export.h`, `runtime_blocks.h` | object files, and loading their weights | [Export](export.md) |
| `files.h`, `batch.h` | saved graphs, and other batch sizes for them | [File formats](formats.md) |
| `onnx.h` | importing models and writing them back | [ONNX](onnx.md) |
| `data_parallel.h` | splitting a step for several ranks | [Several machines](data-parallel.md) |
| `tuning.h` | editing a called graph, and LoRA | [Fine-tuning](fine-tuning.md) |
| `debug.h` | taps and profiles | [Debugging](debugging.md) |

Below is every function that adds to a graph, with the comment that it has in its header. Each returns a `kn_value`.
`python3 docs/write_ops.py` writes this page from the headers, and a test fails when the two differ.
"""


def prose(text: str) -> str:
    """With what Markdown would take for markup escaped."""
    pieces = re.split(r"(`[^`]*`)", text)
    return "".join(p if p.startswith("`") else re.sub(r"([*|~]|<(?=\w))", r"\\\1", p) for p in pieces)


def section_of(header: Header) -> Iterator[str]:
    yield f"\n## kiln/{header.path.name}\n"
    yield prose(header.comment)
    heading, in_table = "", False
    for piece in header.pieces:
        if isinstance(piece, Section):
            title, *rest = re.split(r"[.:] ", prose(piece.title), maxsplit=1)
            heading, in_table = f"\n### {title}" + "".join(f"\n\n{r[0].upper()}{r[1:]}" for r in rest), False
        elif isinstance(piece, Definition) or piece.is_op:
            if heading:
                yield heading
            if isinstance(piece, Definition):
                yield f"\n```c\n{piece.text}\n```"
            else:
                if not in_table:
                    yield "\n| Op | Result |\n| --- | --- |"
                yield f"| `{piece.signature}` | {prose(piece.comment)} |"
            heading, in_table = "", not isinstance(piece, Definition)


def page() -> str:
    headers = [h for h in read_headers() if any(function.is_op for function in h.functions)]
    headers.sort(key=lambda h: ([*FIRST_HEADERS, h.path.name].index(h.path.name), h.path.name))
    return PREFACE + "\n".join(line for header in headers for line in section_of(header)) + "\n"


def main() -> None:
    if not sys.argv[1:]:
        PAGE.write_text(page())
    elif sys.argv[1:] != ["--check"]:
        sys.exit("usage: python3 docs/write_ops.py [--check]")
    elif not PAGE.exists() or PAGE.read_text() != page():
        sys.exit("docs/ops.md does not match the headers; run: python3 docs/write_ops.py")


if __name__ == "__main__":
    main()
