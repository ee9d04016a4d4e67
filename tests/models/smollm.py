"""Compares the language model example with the transformers library in f32:  smollm.py LANGUAGE_MODEL"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

sys.path.append(str(Path(__file__).parent.parent / "pretrained"))
from peak_memory import expect_peak_within_bound

PROGRAM = os.path.abspath(sys.argv.pop(1))
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = Path(snapshot_download(NAME, allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"]))
# This class follows tokenizer.json. AutoTokenizer puts GPT-2's pre-tokenizer in its place, which does not split digits.
TOKENIZER = PreTrainedTokenizerFast.from_pretrained(FOLDER)
STORY = "The kiln had been cooling for 36 hours when the potter opened it, and on the top shelf she found " * 4

TEXTS = [
    "",
    "Hello, world! It's what they've said; I'M sure we'll see, don't you'd 'tis.",
    "In 1984,  3.14159 and 1,000,000 \t 42nd x2 ½ ² Ⅷ ٣٤٥ １２",
    "  two before,   three within, two after  ",
    "def f(x):\r\n\tif x:\n\n\n        return  [x]\n ",
    "naïve cafe\u0301 Straße Ελλάδα привет 你好，世界 こんにちは 한국어 नमस्ते दुनिया مَرْحَبًا สวัสดี",
    "👩‍👩‍👧 🙂🙂 a\u00a0\u00a0b\u2003 c\u0085\u0085d \u180e\u180ee\u200b \u3000f \x1c\x1fg",
    "bytes that the vocabulary lacks: a\x04b \x06\x13 \U00040000 c",
    "<|im_start|>user\nhi <|im_end|><|im_end|> <|im_end <|endoftext|>x",
    "a" * 301 + " " * 100 + "=" * 77,
]


def run(*arguments):
    return subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, text=True)


class Case(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.scratch)

    def output(self, *arguments):
        result = run(*arguments)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def ids(self, *arguments):
        return [int(word) for word in self.output(*arguments).split()]

    def check_greedy(self, model, prompt, count, *arguments):
        """Compares the tokens, and the last logits, which depend on the whole cache. Returns the tokens."""
        with torch.no_grad():
            expected = model.generate(
                torch.tensor([prompt]),
                attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
                max_new_tokens=count,
                do_sample=False,
                output_logits=True,
                return_dict_in_generate=True,
            )
        file = self.scratch / "logits.npy"
        tokens = self.ids("--ids", "--logits", file, *arguments)
        self.assertEqual(tokens, expected.sequences[0, len(prompt) :].tolist())
        np.testing.assert_allclose(np.load(file), expected.logits[-1][0].numpy(), rtol=0, atol=1e-3)
        return tokens


class Tokenizer(Case):
    def test_texts(self):
        mixed = "".join(random.Random(0).choices("".join(TEXTS[:-1]), k=20000))
        for text in [*TEXTS, mixed]:
            with self.subTest(text=text[:40]):
                self.assertEqual(self.ids("--tokenize", "--", text), TOKENIZER.encode(text))


class Generation(Case):
    @classmethod
    def setUpClass(cls):
        cls.model = AutoModelForCausalLM.from_pretrained(FOLDER, dtype=torch.float32)

    def test_chat(self):
        system, question = "Be brief.", "How do you say coffee and summer in French?"
        messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        prompt = TOKENIZER.encode(TOKENIZER.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))
        arguments = ["--model", NAME, "--tokens", 32, "--system", system, question]
        tokens = self.check_greedy(self.model, prompt, 32, *arguments)
        self.assertEqual(self.output(*arguments), TOKENIZER.decode(tokens, skip_special_tokens=True) + "\n")

    def test_prompt_of_several_blocks(self):
        self.check_greedy(self.model, TOKENIZER.encode(STORY), 24, "--model", FOLDER, "--tokens", 24, STORY)

    def test_decode_stops_at_the_position(self):
        for context in [512, 2048, 8192]:
            kernels = self.output("--kernels", "--context", context).splitlines()
            stages = [line for line in kernels if "[attention]" in line and f"<{context}" in line]
            self.assertEqual(sum("contract" in line for line in stages), 2 * self.model.config.num_hidden_layers)
            self.assertEqual([line for line in stages if "up to a mask" not in line], [])


class Memory(Case):
    def test_peak(self):
        """The run compiles, and gets no allowance for its workspace or its key/value cache."""
        command = ["env", f"KILN_CACHE_DIR={self.scratch}", PROGRAM, "--tokens", "4", STORY]
        expect_peak_within_bound(command, (FOLDER / "model.safetensors").stat().st_size, 0)


class OtherModels(Case):
    def setUp(self):
        super().setUp()
        torch.manual_seed(0)
        config = LlamaConfig(
            vocab_size=len(TOKENIZER),
            hidden_size=24,
            intermediate_size=40,
            num_hidden_layers=2,
            num_attention_heads=2,
            head_dim=16,
            max_position_embeddings=40,
            initializer_range=0.3,
            tie_word_embeddings=False,
        )
        self.model = LlamaForCausalLM(config).eval()
        self.model.save_pretrained(self.scratch)
        shutil.copy(FOLDER / "tokenizer.json", self.scratch)

    def test_untied_f32_model_until_its_context_is_full(self):
        for length in [1, 32, 33, 40]:
            with self.subTest(length=length):
                text = "7" * length
                self.check_greedy(self.model, TOKENIZER.encode(text), 41 - length, "--model", self.scratch, text)

    def refused(self, cause, prompt="a"):
        result = run("--model", self.scratch, prompt)
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn(cause, result.stderr)

    def test_refusals(self):
        self.refused("the prompt is empty", "")
        self.refused("not valid UTF-8", os.fsdecode(b"a\xff"))
        self.refused("41 tokens, but the context is 40", "7" * 41)
        for file, change, cause in [
            ("config.json", {"model_type": "gpt2"}, "gpt2"),
            ("config.json", {"attention_bias": True}, "attention_bias"),
            ("config.json", {"hidden_size": None}, "hidden_size"),
            ("config.json", {"num_hidden_layers": 3}, "no tensor model.layers.2."),
            ("config.json", {"intermediate_size": 41}, "model.layers.0.mlp."),
            ("tokenizer.json", {"normalizer": {"type": "NFC"}}, "normalizer"),
            ("tokenizer.json", {"pre_tokenizer": {"type": "Metaspace"}}, "ByteLevel"),
        ]:
            with self.subTest(change=change):
                original = (self.scratch / file).read_bytes()
                (self.scratch / file).write_text(json.dumps(json.loads(original) | change))
                try:
                    self.refused(cause)
                finally:
                    (self.scratch / file).write_bytes(original)
        (self.scratch / "model.safetensors").unlink()
        self.refused("model.safetensors")
        shutil.rmtree(self.scratch)
        self.refused("neither a folder nor a model")
        self.scratch.mkdir()


if __name__ == "__main__":
    torch.set_num_threads(1)  # its threads spin, which is slow beside other tests
    unittest.main(verbosity=2)
