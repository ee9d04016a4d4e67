"""Makes the package's own copy of the libraries that Kiln needs: bundle.py PACKAGE LIBRARY...

Kiln opens LLVM and OpenBLAS while it runs, which the tools that repair wheels cannot see. So those two are named here.
Each library gets a name of its own, since the process may hold another build of it for some other package.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

PREFIX = "kiln-"  # as in frontend/package/dependencies.cmake
# Every Linux that runs NumPy has these, and a second copy of one would do harm.
OF_THE_SYSTEM = re.compile(r"ld-linux.*|lib(c|m|dl|rt|pthread|util|resolv|mvec|gcc_s|stdc\+\+)\.so.*")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def needed_by(library: Path) -> dict[str, Path]:
    listing = output_of("ldd", library)
    if "not found" in listing:
        sys.exit(f"{library} needs libraries that are missing:\n{listing}")
    found = re.findall(r"^\s*(\S+) => (/.*) \(0x", listing, re.M)
    return {name: Path(path) for name, path in found if not OF_THE_SYSTEM.fullmatch(Path(name).name)}


def relink(library: Path, bundled: dict[str, Path]) -> None:
    renaming = [word for name in bundled for word in ("--replace-needed", name, PREFIX + name)]
    output_of("patchelf", *renaming, library)
    output_of("patchelf", "--set-rpath", "$ORIGIN", library)


def copy_licence(library: Path, folder: Path) -> None:
    """From the Debian package that it came with, if there is one."""
    real = library.resolve()  # its folder tells it from a cross-compiler's copy
    search = ["dpkg", "--search", f"*/{real.parent.name}/{real.name}"]
    owners = subprocess.run(search, capture_output=True, text=True).stdout if shutil.which("dpkg") else ""
    package = owners.partition(":")[0]
    licence = Path("/usr/share/doc", package, "copyright")
    if package and licence.exists():
        folder.mkdir(exist_ok=True)
        shutil.copyfile(licence, folder / f"{package}.txt")
    else:
        print(f"found no licence for {library}; add it before you pass it on")


def main(package: Path, opened: list[Path]) -> None:
    folder = package / "lib"
    (own,) = folder.glob("libkiln.so.*")
    bundled = {output_of("patchelf", "--print-soname", library).strip(): library for library in opened}
    for library in (own, *opened):
        bundled |= needed_by(library)

    for name, library in bundled.items():
        copy = folder / (PREFIX + name)
        shutil.copyfile(library, copy)
        output_of("patchelf", "--set-soname", copy.name, copy)
        relink(copy, bundled)
        copy_licence(library, package / "licences")
    relink(own, bundled)


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(path) for path in sys.argv[2:]])
