"""Requests of changing sizes through kiln.Session and ONNX Runtime's InferenceSession. Prints a table for the manual.

Each engine runs in a process of its own, without a disk cache. Cold is opening the model and one pass, and warm the
best further pass. The decoders generate greedily, and get their present back as their past.
"""

import functools
import importlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from case import FOLDER

HOME = FOLDER / "sessions"
REQUESTS, PROMPT, TOKENS, SENTENCES, WARM_PASSES, ENGINES = 40, 16, 64, 10, 2, ("kiln", "onnxruntime")
IMAGES = 20
MINILM, KOKORO = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def mixed_requests(session: Any) -> list[float]:
    generator, samples = np.random.default_rng(0), []
    for _ in range(REQUESTS):
        ids = generator.integers(1000, 9000, (generator.integers(1, 9), generator.integers(5, 201)))
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        samples.append(float(session.run(None, feed)[0][-1, -1, 0]))
    return samples


def generate(session: Any, prompt: list[int], others: Callable[[int, int], dict[str, Any]]) -> list[float]:
    """`others` gives the further inputs, for so many earlier and new tokens."""
    declared = [x for x in session.get_inputs() if x.name.startswith("past")]
    past = [np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in declared]
    tokens = list(prompt)
    for _ in range(TOKENS):
        seen = past[0].shape[2]
        feed = {session.get_inputs()[0].name: np.array([tokens[seen:]]), **others(seen, len(tokens) - seen)}
        logits, *past = session.run(None, feed | {x.name: cache for x, cache in zip(declared, past, strict=True)})
        tokens.append(int(logits.reshape(-1, logits.shape[-1])[-1].argmax()))
    return [float(token) for token in tokens]


def continue_text(session: Any) -> list[float]:
    def others(seen: int, new: int) -> dict[str, Any]:
        return {"attention_mask": np.ones((1, seen + new), np.int64), "position_ids": np.arange(seen, seen + new)[None]}

    return generate(session, list(range(1000, 1000 + PROMPT)), others)


def transcribe_noise(session: Any) -> list[float]:
    generator = np.random.default_rng(0)
    declared = [x for x in session.get_inputs() if x.name.startswith("heard")]
    heard = {x.name: generator.random(x.shape, np.float32) - np.float32(0.5) for x in declared}
    prompt = json.loads((HOME / "whisper/settings.json").read_text())["prompt"]
    return generate(session, prompt, lambda *_: heard)


def sentences() -> list[np.ndarray]:
    generator = np.random.default_rng(0)
    return [generator.integers(1, 120, (1, generator.integers(10, 60))) for _ in range(SENTENCES)]


def speak_with_piper(session: Any) -> list[float]:
    """Scales of 0 turn the noise off."""
    scales = np.array([0, 1, 0], np.float32)
    feeds = ({"input": ids, "input_lengths": np.array([ids.size]), "scales": scales} for ids in sentences())
    return [float(session.run(None, feed)[0].std()) for feed in feeds]


def speak_with_kokoro(session: Any) -> list[float]:
    """It always adds noise, so only tests/models/data_dependent.py checks its results."""
    style = np.random.default_rng(0).standard_normal((1, 256), np.float32) / 10
    for ids in sentences()[:3]:
        session.run(None, {"input_ids": np.pad(ids, ((0, 0), (1, 1))), "style": style, "speed": np.ones(1, np.float32)})
    return []


@functools.cache
def images() -> list[np.ndarray]:
    """Dark marks on white, with sides of 160 to 640."""
    generator = np.random.default_rng(0)
    sides = [32 * generator.integers(5, 21, 2) for _ in range(IMAGES)]
    return [np.sign(generator.standard_normal((1, 3, *pair), np.float32) + 1) for pair in sides]


def find_text(session: Any) -> list[float]:
    return [float(session.run(None, {"x": image})[0].mean()) for image in images()]


def find_boxes(session: Any) -> list[float]:
    return [float(session.run(None, {"image": image})[1].mean()) for image in images()]


def from_hub(repository: str, file: str) -> Callable[[Path], None]:
    return lambda path: path.symlink_to(importlib.import_module("huggingface_hub").hf_hub_download(repository, file))


def optimize_minilm(path: Path) -> None:
    original = importlib.import_module("huggingface_hub").hf_hub_download(*MINILM)
    optimizer = importlib.import_module("onnxruntime.transformers.optimizer")
    optimizer.optimize_model(original, "bert", num_heads=12, hidden_size=384).save_model_to_file(str(path))


def language_model(name: str) -> Callable[[Path], None]:
    return lambda path: importlib.import_module("cached_decoder").export(name, path)


def export_whisper(path: Path) -> None:
    subprocess.run(
        [sys.executable, Path(__file__).parents[2] / "examples/transcribe/export.py", path.parent], check=True
    )


def fetch_text_detector(path: Path) -> None:
    importlib.import_module("models").MODELS["ppocr_det"].write(path)


def export_detector(path: Path) -> None:
    subprocess.run([sys.executable, Path(__file__).parents[2] / "tests/models/detector.py", path], check=True)


@dataclass
class Row:
    title: str
    file: str
    write: Callable[[Path], None]
    one_pass: Callable[[Any], list[float]]


ROWS = {
    "minilm": Row(f"MiniLM, {REQUESTS} mixed requests", "minilm.onnx", from_hub(*MINILM), mixed_requests),
    "optimized": Row("the same after ONNX Runtime's optimiser", "minilm_fused.onnx", optimize_minilm, mixed_requests),
    "distilgpt2": Row(
        f"distilgpt2, {TOKENS} tokens", "distilgpt2.onnx", language_model("distilbert/distilgpt2"), continue_text
    ),
    "smollm2": Row(
        f"SmolLM2-135M, {TOKENS} tokens",
        "smollm2.onnx",
        language_model("HuggingFaceTB/SmolLM2-135M-Instruct"),
        continue_text,
    ),
    "whisper": Row(
        f"Whisper-tiny's decoder, {TOKENS} tokens", "whisper/decoder.onnx", export_whisper, transcribe_noise
    ),
    "ppocr_det": Row(f"PP-OCRv4's detector, {IMAGES} images", "ppocr_det.onnx", fetch_text_detector, find_text),
    "detector": Row("a small detector with NonMaxSuppression, the same", "detector.onnx", export_detector, find_boxes),
    "piper": Row(f"a Piper voice, {SENTENCES} sentences", "piper.onnx", from_hub(*PIPER), speak_with_piper),
    "kokoro": Row("Kokoro, 3 sentences", "kokoro.onnx", from_hub(KOKORO, "onnx/model.onnx"), speak_with_kokoro),
    "kokoro_q": Row(
        "the same, quantised", "kokoro_q.onnx", from_hub(KOKORO, "onnx/model_quantized.onnx"), speak_with_kokoro
    ),
}


def measure(engine: str, row: Row) -> dict[str, Any]:
    library, options = importlib.import_module(engine), None
    if engine == "onnxruntime":
        options = library.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))

    times = [time.perf_counter()]
    session = library.InferenceSession(HOME / row.file, options)
    for _ in range(1 + WARM_PASSES):
        samples = row.one_pass(session)
        times.append(time.perf_counter())

    cold, *warm = np.diff(times)
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    compilations = getattr(session, "compilations", None)
    return {
        "cold": cold,
        "warm": min(warm),
        "peak": int(peak) * 1024 / 1e6,
        "compilations": compilations,
        "samples": samples,
    }


def compare(name: str) -> str:
    row = ROWS[name]
    if not (HOME / row.file).exists():
        HOME.mkdir(parents=True, exist_ok=True)
        row.write(HOME / row.file)

    own, peer = (json.loads(subprocess.check_output([sys.executable, __file__, engine, name])) for engine in ENGINES)
    np.testing.assert_allclose(own["samples"], peer["samples"], rtol=0, atol=1e-3)
    cells = [
        f"{own[key]:.{digits}f} | {peer[key]:.{digits}f}" for key, digits in (("cold", 2), ("warm", 2), ("peak", 0))
    ]
    return f"| {row.title} | {' | '.join(cells)} | {own['compilations']} |"


def main(arguments: list[str]) -> None:
    if arguments and arguments[0] in ENGINES:
        print(json.dumps(measure(arguments[0], ROWS[arguments[1]])))
        return
    if not set(arguments) <= ROWS.keys():
        raise SystemExit(f"the rows are {', '.join(ROWS)}")

    print("| Model | Cold, s: Kiln | ORT | Warm, s: Kiln | ORT | Peak, MB: Kiln | ORT | Compilations |")
    print("| --- |" + " ---: |" * 7)
    for name in arguments or ROWS:
        print(compare(name), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
