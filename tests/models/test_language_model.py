"""The language model example on tiny GGUF files:  test_language_model.py LANGUAGE_MODEL"""

import collections
import math
import os
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from tiny_gguf import CONTEXT, MODELS, TEXT, WIDTH, floats

PROGRAM = os.path.abspath(sys.argv.pop(1))
SMOL, LLAMA3, LLAMA2, MIXED = MODELS.values()


class Case(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.file, self.text = self.folder / "model.gguf", self.folder / "text"
        self.text.write_text(TEXT, encoding="utf-8")

    def run_with(self, *arguments, **environment):
        command = [PROGRAM, "--model", self.file, "--threads", 1, *arguments]
        return subprocess.run(list(map(str, command)), capture_output=True, env=os.environ | environment)

    def output(self, *arguments):
        done = self.run_with(*arguments)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def ids(self, *arguments):
        return [int(word) for word in self.output(*arguments).split()]

    def logits(self, *arguments):
        """The tokens that are printed, and the last logits."""
        tokens = self.ids("--ids", "--logits", self.folder / "logits.npy", *arguments)
        data = (self.folder / "logits.npy").read_bytes().split(b"\n", 1)[1]
        return tokens, [number for (number,) in struct.iter_unpack("<f", data)]

    def refused(self, cause, *arguments, status=1):
        done = self.run_with(*arguments, LSAN_OPTIONS="detect_leaks=0")  # a failure frees nothing
        self.assertEqual((done.returncode, done.stdout), (status, b""))
        self.assertIn(cause, done.stderr.decode())


class Numbers(Case):
    def expect_perplexity(self, model, tolerance, *options):
        model.write(self.file)
        found = float(self.output("--perplexity", self.text, *options).split()[-1])
        self.assertAlmostEqual(found / model.perplexity, 1, delta=tolerance)

    def test_in_f32(self):
        for model in [SMOL, LLAMA3, LLAMA2]:
            self.expect_perplexity(model, 1e-4, "--precision", "f32")

    def test_in_bf16(self):
        self.expect_perplexity(SMOL, 0.01, "--precision", "bf16")

    def test_quantised(self):
        self.expect_perplexity(MIXED, 0.01)
        self.expect_perplexity(MIXED, 0.01, "--precision", "f32", "--block", 7)

    def test_on_the_emulated_gpu(self):
        emulator = Path(PROGRAM).parents[2] / "tests" / "cuda" / "emulator"
        arguments = "--ids", "--endless", "--precision", "f32", "--block", 2, "--tokens", 4, "the hen"
        for model in [SMOL, MIXED]:
            model.write(self.file)
            done = self.run_with("--device", "cuda", *arguments, LD_LIBRARY_PATH=str(emulator))
            self.assertEqual(done.stdout, self.output(*arguments), done.stderr)

    def test_decoding_agrees_with_reading_the_same_text(self):
        SMOL.write(self.file)
        seed = next(s for s in range(99) if 65 <= self.draw(s, 1)[0][0] < 91)
        tokens, stepped = self.draw(seed, 2)
        _, read = self.logits("--precision", "f32", "--tokens", 1, "x" + chr(tokens[0]))
        self.assertLess(max(abs(a - b) for a, b in zip(stepped, read, strict=True)), 1e-4)

    def draw(self, seed, count):
        return self.logits("--precision", "f32", "--temperature", 9, "--seed", seed, "--tokens", count, "x")


class Sampling(Case):
    def test_draws_follow_the_logits(self):
        SMOL.write(self.file)
        draws, common = 1500, ["--precision", "f32", "--block", 1, "--tokens", 1]
        for temperature, top_p in [(0.5, 1), (1.5, 0.2), (1, 0)]:
            tokens, logits = self.logits(
                *common, "--repeat", draws, "--temperature", temperature, "--top-p", top_p, "x"
            )
            weights = {token: math.exp(logit / temperature) for token, logit in enumerate(logits)}
            nucleus, wanted = {}, top_p * sum(weights.values())
            for token in sorted(weights, key=weights.get, reverse=True):
                if not nucleus or sum(nucleus.values()) < wanted:
                    nucleus[token] = weights[token]

            counts = collections.Counter(tokens)
            self.assertLessEqual(set(counts), set(nucleus))
            for token, weight in nucleus.items():
                expected = draws * weight / sum(nucleus.values())
                self.assertLess(abs(counts[token] - expected), 4 * math.sqrt(expected) + 2)

        tokens, logits = self.logits(*common, "--repeat", 3, "x")
        self.assertEqual(tokens, [logits.index(max(logits))] * 3)
        seeded = [self.ids(*common, "--ids", "--repeat", 9, "--top-p", 1, "--seed", seed, "x") for seed in (1, 1, 2)]
        self.assertEqual(seeded[0], seeded[1])
        self.assertNotEqual(seeded[0], seeded[2])

    def test_text_and_its_end(self):
        arguments = ["--precision", "f32", "--temperature", 9, "the"]
        LLAMA2.write(self.file)
        tokens = self.ids("--ids", "--endless", *arguments)
        self.assertEqual(len(tokens), CONTEXT + 1 - 4)  # the prompt is <s>, ▁, t and he

        spellings = [LLAMA2.tokenizer["tokens"][token] for token in tokens]
        pieces = [bytes.fromhex(s[3:5]) if s.startswith("<0x") else s.replace("▁", " ").encode() for s in spellings]
        self.assertEqual(self.output("--endless", *arguments), b"".join(pieces) + b"\n")
        LLAMA2.write(self.file, {"tokenizer.ggml.eot_token_id": tokens[5]})
        self.assertEqual(self.output(*arguments), b"".join(pieces[: tokens.index(tokens[5])]) + b"\n")


class Tokenizers(Case):
    def expect(self, model, text, spellings, *options, changes=None):
        model.write(self.file, changes)
        tokens = model.tokenizer["tokens"]
        self.assertEqual([tokens[each] for each in self.ids("--tokenize", *options, text)], spellings.split())

    def test_byte_level(self):
        text = "the hen 12345<|im_end|>hearthé"
        self.expect(SMOL, text, "the Ġ he n Ġ 1 2 3 4 5 <|im_end|> hearth Ã ©")
        self.expect(LLAMA3, text, "<|im_start|> the Ġhen Ġ 12 3 4 5 <|im_end|> hearth Ã ©")
        self.expect(SMOL, " the 1234", "Ġthe Ġ 1234", changes={"tokenizer.ggml.pre": "gpt-2"})
        self.expect(LLAMA3, "at", "at", changes={"tokenizer.ggml.add_bos_token": False})
        self.expect(SMOL, "at", "<|im_start|> u s e r Ċ at <|im_end|> Ċ <|im_start|> a s s i s t a n t Ċ", "--chat")

    def test_sentencepiece(self):
        self.expect(LLAMA2, "the  hat</s>oé", "<s> ▁ t he ▁ ▁h at </s> ▁ o <0xC3> <0xA9>")
        self.expect(LLAMA2, "th▁th", "<s> th ▁th", changes={"tokenizer.ggml.add_space_prefix": False})


class Refusals(Case):
    def test_metadata(self):
        for key, value, cause in [
            ("general.architecture", "qwen2", 'general.architecture "qwen2"'),
            ("general.architecture", None, "not a GGUF model's settings"),
            ("llama.expert_count", 8, "expert_count"),
            ("llama.attention.sliding_window", 8, "sliding_window"),
            ("llama.rope.scaling.type", "yarn", '"yarn"'),
            ("llama.rope.dimension_count", 32, "dimension_count"),
            ("llama.block_count", None, "no llama.block_count"),
            ("llama.block_count", 1, "blk.1."),
            ("llama.block_count", 1 << 24, "no tensor blk.2."),
            ("llama.feed_forward_length", 512, "blk.0.ffn_gate.weight does not have the shape"),
            ("llama.attention.head_count", [4, 4], "not a positive number"),
            ("tokenizer.ggml.model", "t5", '"t5"'),
            ("tokenizer.ggml.pre", "tekken", '"tekken"'),
            ("tokenizer.ggml.pre", None, "no tokenizer.ggml.pre"),
            ("tokenizer.ggml.normalizer.nfc", True, "normalizer.nfc"),
            ("tokenizer.ggml.add_eos_token", True, "add_eos_token"),
            ("tokenizer.ggml.eos_token_id", 9999, "which is no token"),
            ("tokenizer.ggml.token_type", [1], "a number for each token"),
            ("tokenizer.ggml.merges", ["x y"], "merge 0 has an unknown token"),
        ]:
            with self.subTest(key=key, value=value):
                SMOL.write(self.file, {key: value})
                self.refused(cause, "a")

    def test_tensors(self):
        SMOL.write(self.file, tensors={"blk.0.attn_q.bias": floats((WIDTH,), [0] * WIDTH)})
        self.refused("blk.0.attn_q.bias is not supported", "a")
        SMOL.write(self.file, tensors={"rope_freqs.weight": floats((1,), [1])})
        self.refused("rope_freqs.weight", "a")
        SMOL.write(self.file, tensors={"output_norm.weight": floats((WIDTH,), [math.nan] * WIDTH)})
        self.refused("a logit of", "--precision", "f32", "a")
        self.file.write_bytes(self.file.read_bytes()[:-100])
        self.refused("cut short", "a")
        self.file.unlink()
        self.refused("No such file", "a")

    def test_arguments(self):
        LLAMA2.write(self.file)
        self.refused("--chat needs", "--chat", "a")
        for option, value in [("--temperature", -1), ("--top-p", 2), ("--seed", -1), ("--precision", "f8")]:
            self.refused(f'"{value}" is not', option, value, "a", status=2)
        for text, cause in [("", "is empty"), ("the", "do not fill the context"), ("a\0b", "zero byte")]:
            self.text.write_text(text)
            self.refused(cause, "--perplexity", self.text)


if __name__ == "__main__":
    unittest.main()
