"""The GGUF files that language models are measured on, made by llama.cpp's own converter and quantiser."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
from huggingface_hub import snapshot_download

TEXT_BYTES = 10000


def convert_smollm(path: Path) -> None:
    wanted = ["config.json", "model.safetensors", "tokenizer*.json"]
    folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=wanted)
    converter = llama_cpp.source() / "convert_hf_to_gguf.py"
    llama_cpp.run(sys.executable, converter, folder, "--outtype", "bf16", "--outfile", path)


def copy_tokenizer(writer: gguf.GGUFWriter, vocabulary: str) -> int:
    """From one of the files that llama.cpp tests its tokenizers with. Returns the number of tokens."""
    fields = gguf.GGUFReader(llama_cpp.source() / f"models/ggml-vocab-{vocabulary}.gguf").fields
    for key, field in fields.items():
        if key.startswith("tokenizer."):
            writer.add_key_value(key, field.contents(), *field.types)
    return len(fields["tokenizer.ggml.tokens"].data)


def write_random_llama(path: Path) -> None:
    """The shapes of TinyLlama-1.1B, with Llama 2's tokenizer."""
    layers, width, hidden, heads, groups = 22, 2048, 5632, 32, 4
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(2048)
    writer.add_embedding_length(width)
    writer.add_block_count(layers)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(heads)
    writer.add_head_count_kv(groups)
    writer.add_layer_norm_rms_eps(1e-5)
    vocabulary = copy_tokenizer(writer, "llama-spm")

    shared = groups * width // heads
    in_a_layer = {"attn_q": (width, width), "attn_k": (shared, width), "attn_v": (shared, width)}
    in_a_layer |= {"attn_output": (width, width), "ffn_gate": (hidden, width), "ffn_up": (hidden, width)}
    in_a_layer |= {"ffn_down": (width, hidden)}
    matrices = {"token_embd": (vocabulary, width), "output": (vocabulary, width)}
    matrices |= {f"blk.{layer}.{part}": shape for layer in range(layers) for part, shape in in_a_layer.items()}

    # Each matrix is another window of one pool, which spares drawing and holding a billion numbers.
    random = np.random.default_rng(0)
    pool = (0.02 * random.standard_normal(vocabulary * width + 2**20, np.float32)).astype(np.float16)
    for name, (rows, columns) in matrices.items():
        start = random.integers(pool.size - rows * columns)
        writer.add_tensor(f"{name}.weight", pool[start : start + rows * columns].reshape(rows, columns))
    for name in ["output", *(f"blk.{layer}.{part}" for layer in range(layers) for part in ("attn", "ffn"))]:
        writer.add_tensor(f"{name}_norm.weight", np.ones(width, np.float32))

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@dataclass(frozen=True)
class Model:
    name: str
    write: Callable[[Path], None]
    written_as: str
    kinds: tuple[str, ...]

    def file(self, kind: str) -> Path:
        """Made at the first call. It gets its name last, so that an interrupted run leaves none that looks whole."""
        path = llama_cpp.HOME / f"{self.name}.{kind}.gguf"
        if path.exists():
            return path

        print(f"Making {path}", file=sys.stderr)
        draft = path.with_suffix(".draft")
        if kind == self.written_as:
            self.write(draft)
        else:
            llama_cpp.run(llama_cpp.program("llama-quantize"), self.file(self.written_as), draft, kind)
        return draft.rename(path)


SMOLLM = Model("smollm2-135m", convert_smollm, "BF16", ("BF16", "Q8_0", "Q4_0", "Q4_K_M"))
RANDOM_LLAMA = Model("random-1.1b", write_random_llama, "F16", ("Q4_0", "Q4_K_M"))
MODELS = [SMOLLM, RANDOM_LLAMA]


def text() -> Path:
    """English that the release of llama.cpp fixes: the start of its guide for contributors."""
    path = llama_cpp.HOME / "text.txt"
    path.write_text((llama_cpp.source() / "CONTRIBUTING.md").read_bytes()[:TEXT_BYTES].decode(errors="ignore"))
    return path
