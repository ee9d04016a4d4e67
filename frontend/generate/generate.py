"""Writes what is made from the public headers: generate.py headers|python FOLDER"""

import sys
from pathlib import Path

import cpp
import locations
import python
from headers import read_headers
from operations import Interface


def update(path: Path, text: str) -> None:
    """A file that stays the same keeps its date, so that nothing is built again."""
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


def main(part: str, folder: Path) -> None:
    headers = read_headers()
    interface = Interface(headers)
    if part == "headers":
        update(folder / "locations.h", locations.locations_header(headers))
        update(folder / "cpp" / "ops.hpp", cpp.ops_header(interface))
    else:
        update(folder / "ops.py", python.ops_module(interface))
        update(folder / "_options.py", python.options_module(interface))
        update(folder / "_ffi.py", python.ffi_module(headers))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
