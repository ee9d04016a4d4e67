"""Writes what is made from the public headers into a build folder: generate.py FOLDER"""

import sys
from pathlib import Path

from cpp import ops_header
from headers import read_headers
from locations import locations_header
from operations import Interface


def update(path: Path, text: str) -> None:
    """A file that stays the same keeps its date, so that nothing is built again."""
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


def main(folder: Path) -> None:
    headers = read_headers()
    update(folder / "include" / "kiln" / "locations.h", locations_header(headers))
    update(folder / "include" / "kiln" / "cpp" / "ops.hpp", ops_header(Interface(headers)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
