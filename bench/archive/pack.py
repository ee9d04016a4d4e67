"""Packs the GPU's tests and benchmarks for a machine that has only a driver and PyTorch: pack.py BUILD ARCHIVE

The build has KILN_BUNDLE on, so that it opens LLVM and OpenBLAS by names that only the archive has. The archive is a
zip file that Python runs. It holds two tar files: the libraries, which are compressed once and kept, and Kiln.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from bundle import PREFIX, copy_licence, output_of

HERE = Path(__file__).resolve().parent
LARGEST_BYTES = 60 << 20
TABLES = [f"tests/ops/rows_{table}" for table in ("algebra", "elementwise", "nn", "structure")]
PROGRAMS = ["bench/kiln_bench", "tests/random_graphs", "tests/cuda/cuda_kernels", *TABLES]
GLIBC = re.compile(r"ld-linux.*|lib(c|m|mvec|dl|rt|pthread|util|resolv)\.so.*")
GLIBC_FOR_NVIDIA = ("libdl.so.2", "librt.so.1", "libpthread.so.0", "libutil.so.1")  # they have to match its libc


def needed_by(files: list[Path]) -> dict[str, Path]:
    listing = output_of("ldd", *files)
    if "not found" in listing:
        sys.exit(f"libraries are missing:\n{listing}")
    return {Path(path).name: Path(path) for path in re.findall(r"^\t(?:\S+ => )?(/.*) \(0x", listing, re.M)}


def libraries_of(build: Path) -> dict[str, Path]:
    """By the names that they are loaded by."""
    opened = {name: Path(path) for name, path in json.loads((build / "opened.json").read_text()).items()}
    if not all(name.startswith(PREFIX) for name in opened):
        sys.exit(f"{build} has to be configured with -DKILN_BUNDLE=ON")

    found = opened | needed_by([*opened.values(), *(build / program for program in PROGRAMS)])
    return found | {name: found["libc.so.6"].with_name(name) for name in GLIBC_FOR_NVIDIA}


def place(source: Path, destination: Path) -> Path:
    destination.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(source, destination))


def compress(folder: Path, path: Path) -> None:
    """The file appears only when it is complete."""
    draft = path.with_suffix(".part")
    with tarfile.open(draft, "w:xz", preset=6) as files:
        for child in sorted(folder.iterdir()):
            files.add(child, child.name)
    draft.replace(path)


def pack_libraries(libraries: dict[str, Path], build: Path, folder: Path) -> Path:
    versions = [(name, path.stat().st_size, path.stat().st_mtime) for name, path in sorted(libraries.items())]
    kept = build / f"libraries-{hashlib.sha256(repr(versions).encode()).hexdigest()[:16]}.tar.xz"
    if kept.exists():
        return kept

    print("Compressing LLVM and the other libraries, which takes a minute or two, once", flush=True)
    for name, path in libraries.items():
        place(path, folder / "build/lib" / ("glibc" if GLIBC.fullmatch(name) else "") / name)
        copy_licence(path, folder / "licences")
    (folder / "build/lib/glibc/version").write_text(os.confstr("CS_GNU_LIBC_VERSION") or "")
    compress(folder, kept)
    return kept


def pack_kiln(own: dict[str, Path], build: Path, folder: Path) -> Path:
    binaries = {f"lib/{name}": path for name, path in own.items()} | {name: build / name for name in PROGRAMS}
    for name, path in binaries.items():
        subprocess.run(["strip", place(path, folder / "build" / name)], check=True)
    for script in (HERE.parent / "peers").glob("*.py"):
        place(script, folder / "bench/peers" / script.name)
    compress(folder, folder.with_suffix(".tar.xz"))
    return folder.with_suffix(".tar.xz")


def main(build: Path, archive: Path) -> None:
    libraries = libraries_of(build)
    own = {name: libraries.pop(name) for name in list(libraries) if name.startswith("libkiln")}
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, archive.name)
        with zipfile.ZipFile(draft, "w") as parts:
            parts.write(HERE / "start.py", "__main__.py")
            parts.write(pack_libraries(libraries, build, Path(scratch, "libraries")), "libraries.tar.xz")
            parts.write(pack_kiln(own, build, Path(scratch, "kiln")), "kiln.tar.xz")

        size = draft.stat().st_size
        if size > LARGEST_BYTES:
            sys.exit(f"the archive would have {size / 2**20:.1f} MiB, but it may have {LARGEST_BYTES >> 20}")
        place(draft, archive)
    print(f"Wrote {archive}, of {size / 2**20:.1f} MiB. On the machine with the GPU, run: python3 {archive.name}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
