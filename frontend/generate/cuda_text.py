"""Turns headers into the C strings that an export for CUDA copies into its own: cuda_text.py OUTPUT HEADER..."""

import re
import sys
from pathlib import Path

ONLY_FOR_KILN = re.compile(r'#pragma once|#include "|// clang-format')


def literal(line: str) -> str:
    return '"' + re.sub(r'([\\"?])', r"\\\1", line) + '\\n",\n'


def main(output: Path, headers: list[Path]) -> None:
    lines = [line for header in headers for line in ["", *header.read_text(encoding="utf-8").splitlines()]]
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text("".join(literal(line) for line in lines if not ONLY_FOR_KILN.match(line)), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(path) for path in sys.argv[2:]])
