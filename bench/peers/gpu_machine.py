"""The machine with the GPU, and how Kiln's programs start there: from a build folder, or from the archive."""

import os
from dataclasses import dataclass
from pathlib import Path

from case import BUILD
from running import CORES

BUNDLED = BUILD / "lib"  # only in the archive
GLIBC = BUNDLED / "glibc"
PROCESS_BYTES = 3 << 29  # of the GPU's memory: a context, cuBLAS and a test's tensors


def has_older_glibc() -> bool:
    def numbers(text: str | None) -> list[int]:
        return [int(part) for part in text.split()[1].split(".")[:2]] if text else []

    return numbers(os.confstr("CS_GNU_LIBC_VERSION")) < numbers((GLIBC / "version").read_text())


def folders_of_loaded(library: str) -> list[Path]:
    paths = {Path(line.split(maxsplit=5)[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
    return sorted(path.parent for path in paths if path.name.startswith(library))


@dataclass
class Machine:
    description: str
    lanes: int  # so many processes fit on its cores and in its GPU
    libraries: list[Path]  # for Kiln's programs alone: PyTorch has to keep its own
    loader: list[str]

    def command(self, program: str, *arguments: str) -> list[str]:
        return [*self.loader, str(BUILD / program), *arguments]

    def environment(self) -> dict[str, str]:
        folders = [*map(str, self.libraries), *os.environ.get("LD_LIBRARY_PATH", "").split(":")]
        return {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}


def find_machine(emulator: Path | None, own_glibc: bool) -> Machine:
    """Kiln gets the cuBLAS that PyTorch uses, which may be the only one. The driver is found in the usual way: a newer
    glibc loads libraries that were built for an older one, and reads the machine's own list of them."""
    import torch

    if emulator:
        gpu, lanes = "Emulated driver, and PyTorch on the CPU", CORES
    elif torch.cuda.is_available():
        properties = torch.cuda.get_device_properties(0)
        gpu, lanes = properties.name, max(1, min(CORES, properties.total_memory // PROCESS_BYTES))
        torch.cuda.current_blas_handle()
    else:
        raise SystemExit(f"PyTorch {torch.__version__} finds no GPU. Without one, there is only --dry-run.")

    own = [BUNDLED] if BUNDLED.exists() else []
    if own and (own_glibc or has_older_glibc()):
        own.append(GLIBC)
    libraries = own + ([emulator.resolve()] if emulator else []) + folders_of_loaded("libcublas.so")
    loader = [str(next(GLIBC.glob("ld-linux*")))] if GLIBC in own else []
    return Machine(f"{gpu}; {CORES} cores; torch {torch.__version__}", lanes, libraries, loader)
