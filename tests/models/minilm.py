"""Compares `kiln run` on a sentence encoder's ONNX file with ONNX Runtime, also after that one's optimisers:
minilm.py KILN
"""

import os
import subprocess
import sys
import tempfile

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.optimizer import optimize_model
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

KILN = os.path.abspath(sys.argv[1])
NAME = "Xenova/all-MiniLM-L6-v2"
MODEL = hf_hub_download(NAME, "onnx/model.onnx")
SENTENCES = [
    "A compiler turns a graph of tensor operations into loops, and those into machine code for this processor.",
    "Yes.",
    "The glaze cracked as the pot cooled.",
]


def encode(sentences):
    tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(sentences)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(row, field) for row in rows], np.int64) for name, field in fields.items()}


def run_kiln(model, inputs):
    with tempfile.TemporaryDirectory() as folder:
        source, target = f"{folder}/in.safetensors", f"{folder}/out.safetensors"
        save_file(inputs, source)
        subprocess.run([KILN, "run", model, "-i", source, "-o", target], check=True, stdout=subprocess.DEVNULL)
        return load_file(target)["last_hidden_state"]


def write_optimised(folder):
    """By the tool for transformers, and by a session itself."""
    fused, extended = f"{folder}/fused.onnx", f"{folder}/extended.onnx"
    optimize_model(MODEL, "bert", num_heads=12, hidden_size=384, opt_level=0).save_model_to_file(fused)

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = extended
    onnxruntime.InferenceSession(MODEL, options, providers=["CPUExecutionProvider"])

    for path, op in [(fused, "Attention"), (extended, "BiasGelu")]:
        assert op in {node.op_type for node in onnx.load(path).graph.node}, "the optimiser has fused nothing"
    return fused, extended


def compare(model):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    for sentences in [SENTENCES[:1], SENTENCES]:
        inputs = encode(sentences)
        assert inputs["attention_mask"].all() == (len(sentences) == 1), "only the batch should be padded"
        (expected,) = session.run(["last_hidden_state"], inputs)
        actual = run_kiln(model, inputs)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4, equal_nan=False, strict=True)
        print(f"{actual.shape}: the largest difference is {np.abs(actual - expected).max():.1e}")


def main():
    with tempfile.TemporaryDirectory() as folder:
        for model in [MODEL, *write_optimised(folder)]:
            compare(model)


if __name__ == "__main__":
    main()
