"""Compares the language model example with llama.cpp, which it builds:  llama_cpp_peer.py LANGUAGE_MODEL"""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import tiny_gguf

sys.path.append(str(Path(__file__).parents[2] / "bench/peers"))
import decode
import language_files
import llama_cpp

decode.PROGRAM = os.path.abspath(sys.argv.pop(1))


class Peer(unittest.TestCase):
    def test_recorded_perplexities(self):
        exactly = ["-c", str(tiny_gguf.CONTEXT), "-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", "1", "--no-escape"]
        exactly += ["-b", str(tiny_gguf.CONTEXT)]
        with tempfile.TemporaryDirectory() as folder:
            text = Path(folder, "text")
            text.write_text(tiny_gguf.TEXT, encoding="utf-8")
            for name, model in tiny_gguf.MODELS.items():
                file = model.write(Path(folder, "model.gguf"))
                output = llama_cpp.run(llama_cpp.program("llama-perplexity"), "-m", file, "-f", text, *exactly)
                found = decode.last_number("PPL =", output)
                with self.subTest(name, found=found):  # its kernels round quantised products differently on each CPU
                    self.assertAlmostEqual(found / model.perplexity, 1, delta=1e-4 if model.kinds == ["F32"] else 0.01)

    def test_tokenizers(self):
        """llama.cpp's tree has these vocabularies, and the tokens that Hugging Face's tokenizers give for its texts."""
        for name in ["llama-spm", "llama-bpe", "gpt-2", "qwen2", "starcoder", "refact", "command-r"]:
            file = llama_cpp.source() / f"models/ggml-vocab-{name}.gguf"
            texts = Path(f"{file}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
            command = [decode.PROGRAM, "--model", file, "--tokenize", "--"]
            start = subprocess.check_output([*command, ""], text=True).split()
            for text, line in zip(texts, Path(f"{file}.out").read_text().splitlines(), strict=True):
                with self.subTest(name, text=text):
                    self.assertEqual(subprocess.check_output([*command, text], text=True).split(), start + line.split())

    def test_perplexity_and_memory_of_smollm(self):
        for kind in language_files.SMOLLM.kinds:
            file = language_files.SMOLLM.file(kind)
            for measure in decode.MEASURES["perplexity"], decode.MEASURES["memory"]:
                pair = measure.take(decode.Kiln(file, None), decode.Peer(file, None), 1)
                print(f"{kind}: {measure.heading}: {pair}", flush=True)
                with self.subTest(kind, measure=measure.heading):
                    self.assertTrue(measure.is_acceptable(pair.ratio))


if __name__ == "__main__":
    unittest.main(verbosity=2)
