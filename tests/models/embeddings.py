"""Compares the example with the hub's tokenizer and ONNX Runtime:  embeddings.py SENTENCE_EMBEDDING"""

import subprocess
import sys

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

NAME = "Xenova/all-MiniLM-L6-v2"
MODEL = hf_hub_download(NAME, "onnx/model.onnx")
SENTENCES = [
    "Yes.",
    "",
    "The glaze cracked as the pot cooled; she didn't mind (much).",
    "Unvectorisable\tLOOPS cost $1,234.50 " + "x" * 101,
    "No.",
    "far too long " * 100,
]


def expected_embedding(session, tokenizer, sentence):
    ids = np.array([tokenizer.encode(sentence).ids], np.int64)
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    mean = session.run(None, feed)[0][0].mean(0)
    return mean / np.linalg.norm(mean)


def main():
    tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)
    session = onnxruntime.InferenceSession(MODEL, providers=["CPUExecutionProvider"])

    command = [sys.argv[1], MODEL, hf_hub_download(NAME, "vocab.txt")]
    printed = subprocess.run(command, input="\n".join(SENTENCES), check=True, stdout=subprocess.PIPE, text=True).stdout
    expected = [expected_embedding(session, tokenizer, sentence) for sentence in SENTENCES]
    np.testing.assert_allclose(np.loadtxt(printed.splitlines()), expected, rtol=0, atol=1e-5, equal_nan=False)


if __name__ == "__main__":
    main()
