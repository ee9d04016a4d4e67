"""Decoding speed of examples/language_model beside PyTorch, and beside llama.cpp if llama-bench is on the PATH.

All read the same bf16 weights; PyTorch also gets them in f32. tests/models/smollm.py checks that the tokens agree.
"""

import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable

import torch
from case import BUILD
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM

PROGRAM = BUILD / "examples/language_model/language_model"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS, ROUNDS = 48, 3
CORES = len(os.sched_getaffinity(0))
Engine = Callable[[], float]


def number_from(command: list[str], pattern: str) -> float:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
    found = re.search(pattern, done.stdout + done.stderr)
    if not found:
        raise SystemExit(f"{command[0]} printed no rate")
    return float(found[1])


def kiln(folder: str) -> Engine:
    command = [str(PROGRAM), "--model", folder, "--tokens", str(TOKENS), "Once upon a time"]
    return lambda: number_from(command, r"decode: \d+ tokens, ([\d.]+)")


def pytorch(folder: str, dtype: torch.dtype) -> Engine:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)

    @torch.inference_mode()
    def rate() -> float:
        step = model(torch.tensor([[6403, 1980, 253, 655]]))
        began = time.perf_counter()
        for _ in range(TOKENS):
            step = model(step.logits[:, -1:].argmax(-1), past_key_values=step.past_key_values)
        return TOKENS / (time.perf_counter() - began)

    return rate


def llama_cpp(folder: str, path: str) -> Engine:
    """The file has the model's shapes and values but no vocabulary, which is all that llama-bench needs."""
    import gguf

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("no_vocab")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, weight in model.named_parameters():
        name = names.get_name(key, try_suffixes=[".weight"])
        if weight.ndim == 1:
            writer.add_tensor(name, weight.detach().float().numpy())
        else:
            writer.add_tensor(name, weight.detach().view(torch.uint8).numpy(), raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    command = ["llama-bench", "-m", path, "-p", "0", "-n", str(TOKENS), "-t", str(CORES), "-r", "1", "-o", "json"]
    return lambda: number_from(command, r'"avg_ts": ([\d.]+)')


def main() -> None:
    folder = snapshot_download(MODEL, allow_patterns=["config.json", "model.safetensors", "tokenizer.json"])
    engines = {
        "Kiln": kiln(folder),
        "PyTorch, bf16": pytorch(folder, torch.bfloat16),
        "PyTorch, f32": pytorch(folder, torch.float32),
    }
    size = os.path.getsize(f"{folder}/model.safetensors")
    reading = [str(BUILD / "bench/kiln_bench"), "--read", str(size)]
    with tempfile.TemporaryDirectory() as scratch:
        if shutil.which("llama-bench"):
            engines["llama.cpp"] = llama_cpp(folder, f"{scratch}/model.gguf")
        turns = [[number_from(reading, r"([\d.]+)"), *(rate() for rate in engines.values())] for _ in range(ROUNDS)]
    ceiling, *rates = (statistics.median(column) for column in zip(*turns, strict=True))
    streamed = rates[0] * size / 1e9
    listed = ", ".join(f"{name} {rate:.1f}" for name, rate in zip(engines, rates, strict=True))
    print(f"SmolLM2-135M, decoded tokens a second: {listed}.")
    print(
        f"Kiln reads {streamed:.1f} GB/s of weights, {streamed / ceiling:.0%} of the {ceiling:.1f} that memory gives."
    )


if __name__ == "__main__":
    main()
