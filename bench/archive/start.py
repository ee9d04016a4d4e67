"""What `python3 kiln-gpu.pyz` runs: it unpacks the archive into a temporary folder, and starts gpu.py there."""

import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="kiln-archive-") as folder, zipfile.ZipFile(sys.argv[0]) as archive:
        for name in archive.namelist():
            if name.endswith(".tar.xz"):
                with archive.open(name) as part, tarfile.open(fileobj=part, mode="r|xz") as files:
                    files.extraction_filter = getattr(tarfile, "data_filter", None)
                    files.extractall(folder)

        command = [sys.executable, "-B", str(Path(folder, "bench/peers/gpu.py")), "--tests", *sys.argv[1:]]
        raise SystemExit(subprocess.run(command, env=os.environ | {"KILN_BUILD": "build"}).returncode)


if __name__ == "__main__":
    main()
