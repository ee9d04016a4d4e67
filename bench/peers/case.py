"""What a row of any suite is, and where its files lie.

The machine with the GPU may have only PyTorch and NumPy, so the modules that gpu.py uses import others late.
"""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from suite import Tensors

BUILD = Path(__file__).resolve().parents[2] / os.environ.get("KILN_BUILD", "build")
FOLDER = Path(os.environ.get("KILN_BENCH_MODELS", BUILD / "models")).resolve()
TOLERANCE = 1e-3  # of each output's largest element
Writer = Callable[[Path], Tensors]  # writes an ONNX file, and returns inputs for it


@dataclass(frozen=True)
class Files:
    """The files of one row: NAME.onnx, NAME.inputs.safetensors and so on."""

    name: str
    folder: Path = FOLDER

    def path(self, ending: str) -> Path:
        return self.folder / f"{self.name}.{ending}"

    @property
    def model(self) -> Path:
        return self.path("onnx")

    @property
    def inputs(self) -> Path:
        return self.path("inputs.safetensors")

    @property
    def exact(self) -> Path:
        """What an approximate row's model gives in f32."""
        return self.path("exact.safetensors")

    def write_exact(self, original: Path, inputs: Tensors) -> None:
        import onnxruntime
        from safetensors.numpy import save_file

        results = onnxruntime.InferenceSession(original, providers=["CPUExecutionProvider"]).run(None, inputs)
        save_file({str(number): result for number, result in enumerate(results)}, self.exact)

    def read_inputs(self) -> Tensors:
        from safetensors.numpy import load_file

        return load_file(self.inputs)

    def write(self, writer: Writer) -> None:
        """The inputs arrive last, so that an interrupted run leaves nothing that looks complete."""
        from safetensors.numpy import save_file

        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            draft = Files(self.name, Path(scratch))
            save_file(writer(draft.model), draft.inputs)
            self.inputs.unlink(missing_ok=True)
            for path in sorted(draft.folder.iterdir(), key=lambda path: path == draft.inputs):
                path.replace(self.folder / path.name)

    def write_once(self, writer: Writer) -> None:
        if not (self.model.exists() and self.inputs.exists()):
            self.write(writer)

    def load_command(self, *words: str) -> list[str]:
        return ["file", str(self.model), str(self.inputs), *words]


@dataclass
class Case:
    files: Files
    title: str
    make: Callable[[], None]  # brings the files up to date
    commands: dict[str, list[str]] = field(default_factory=dict)  # what loads it, for each engine that runs it
    held_out: bool = False
    size: str = ""  # of an op: "small", "large" or "other"
    tolerance: float = TOLERANCE
    approximate: bool = False  # each engine rounds its own way, so each is measured against `files.exact`

    @property
    def name(self) -> str:
        return self.files.name
