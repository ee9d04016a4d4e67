"""Tiny random models as GGUF files, from the standard library alone, with what llama.cpp makes of them.

llama_cpp_peer.py checks the recorded figures against llama.cpp, and test_language_model.py checks the example by them.
"""

import random
import struct
from dataclasses import dataclass, field

WIDTH, HIDDEN, HEADS, GROUPS, LAYERS, CONTEXT = 256, 256, 4, 2, 2, 48
TEXT = "The hen ate the heather, and then the other hen sat at the hearth. <|im_end|> 12345 é\n" * 3

# Each type's number, the values and bytes of a block, where its f16 numbers lie, and sizes for them that make the
# weights about 0.1 and centre them.
TYPES = {
    "Q4_0": (2, 32, 18, 0, [0.02]),
    "Q4_1": (3, 32, 20, 0, [0.02, -0.15]),
    "Q5_0": (6, 32, 22, 0, [0.01]),
    "Q5_1": (7, 32, 24, 0, [0.01, -0.155]),
    "Q8_0": (8, 32, 34, 0, [0.001]),
    "Q4_K": (12, 256, 144, 0, [0.0003, 0.00225]),
    "Q5_K": (13, 256, 176, 0, [0.00015, 0.002325]),
    "Q6_K": (14, 256, 210, 208, [0.00007]),
}


def spelled(text):
    """As byte-level BPE spells bytes."""
    hidden = [byte for byte in range(256) if byte <= 32 or 127 <= byte <= 160 or byte == 173]
    return "".join(chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in text)


def byte_level(pre):
    merges = [("t", "h"), ("h", "e"), ("th", "e"), (" ", "the"), ("a", "t"), ("1", "2"), ("3", "4"), ("12", "34")]
    tokens = [spelled([byte]) for byte in range(256)] + [spelled("".join(pair).encode()) for pair in merges]
    tokens += [spelled(b" hen"), "<|im_start|>", "<|im_end|>", "hearth"]  # no merge gives the first
    return {
        "model": "gpt2",
        "pre": pre,
        "tokens": tokens,
        "token_type": [1] * (len(tokens) - 3) + [3, 3, 4],
        "merges": [" ".join(spelled(half.encode()) for half in pair) for pair in merges],
        "bos_token_id": len(tokens) - 3,
        "eos_token_id": len(tokens) - 2,
    }


def sentencepiece():
    pieces = ["he", "th", "▁th", "▁the", "at", "▁h", "en", "▁hen", "▁", *"aehnorst"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    return {
        "model": "llama",
        "tokens": tokens,
        "token_type": [2, 3, 3] + [6] * 256 + [1] * len(pieces),
        "scores": [0.0] * 259 + [-float(rank) for rank in range(len(pieces))],
        "bos_token_id": 1,
        "eos_token_id": 2,
    }


def typed(value):
    """The type's number and the bytes of a value of the metadata."""
    if isinstance(value, list):
        kind = 5 if type(value[0]) is int else typed(value[0])[0]  # llama.cpp wants these signed
        return 9, struct.pack("<IQ", kind, len(value)) + b"".join(typed(each)[1] for each in value)
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    kind, letter = {bool: (7, "?"), int: (4, "I"), float: (6, "f")}[type(value)]
    return kind, struct.pack("<" + letter, value)


def floats(shape, values):
    return 0, shape, struct.pack(f"<{len(values)}f", *values)


def matrix(draw, kind, rows, columns):
    if kind in ("F32", "F16", "BF16"):
        # Each weight is 1/32 to 1/8, of either sign: the top byte has that exponent, and the rest is random.
        number, size, exponent, free = {"F32": (0, 4, 0x3D, 0), "F16": (1, 2, 0x28, 7), "BF16": (30, 2, 0x3D, 0)}[kind]
        data = bytearray(draw.randbytes(rows * columns * size))
        data[size - 1 :: size] = data[size - 1 :: size].translate(
            bytes(exponent | b & (128 | free) for b in range(256))
        )
        return number, (rows, columns), data

    number, values, size, place, halves = TYPES[kind]
    data, scales = bytearray(draw.randbytes(rows * columns // values * size)), struct.pack(f"<{len(halves)}e", *halves)
    for start in range(place, len(data), size):
        data[start : start + len(scales)] = scales
    return number, (rows, columns), data


@dataclass
class Model:
    tokenizer: dict
    kinds: list  # of the matrices, in turn
    perplexity: float  # of TEXT by llama.cpp, with a cache in f32
    tied: bool = True
    rope_factors: bool = False
    settings: dict = field(default_factory=dict)

    def metadata(self):
        llama = {"block_count": LAYERS, "context_length": CONTEXT, "embedding_length": WIDTH}
        llama |= {"feed_forward_length": HIDDEN, "attention.head_count": HEADS, "attention.head_count_kv": GROUPS}
        llama |= {"attention.layer_norm_rms_epsilon": 1e-5} | self.settings
        keys = {"general.architecture": "llama"} | {f"llama.{key}": value for key, value in llama.items()}
        return keys | {f"tokenizer.ggml.{key}": value for key, value in self.tokenizer.items()}

    def tensors(self):
        draw, shared = random.Random(0), GROUPS * WIDTH // HEADS
        parts = {"attn_q": (WIDTH, WIDTH), "attn_k": (shared, WIDTH), "attn_v": (shared, WIDTH)}
        parts |= {"attn_output": (WIDTH, WIDTH), "ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH)}
        parts |= {"ffn_down": (WIDTH, HIDDEN)}
        shapes = dict.fromkeys(["token_embd", "output"][: 2 - self.tied], (len(self.tokenizer["tokens"]), WIDTH))
        shapes |= {f"blk.{layer}.{part}": shape for layer in range(LAYERS) for part, shape in parts.items()}

        made = {}
        for index, (name, shape) in enumerate(shapes.items()):
            made[name] = matrix(draw, self.kinds[index % len(self.kinds)], *shape)
        for name in ["output", *(f"blk.{layer}.{part}" for layer in range(LAYERS) for part in ("attn", "ffn"))]:
            made[f"{name}_norm"] = floats((WIDTH,), [0.5 + draw.random() for _ in range(WIDTH)])
        if self.rope_factors:
            half = WIDTH // HEADS // 2
            made["rope_freqs"] = floats((half,), [1 + k / 4 for k in range(half)])
        return {f"{name}.weight": tensor for name, tensor in made.items()}

    def write(self, path, metadata=None, tensors=None):
        """With these changes, where None takes an entry out."""
        metadata = {key: value for key, value in (self.metadata() | (metadata or {})).items() if value is not None}
        tensors = {name: tensor for name, tensor in (self.tensors() | (tensors or {})).items() if tensor}
        head, data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)), b""
        for key, value in metadata.items():
            head += typed(key)[1] + struct.pack("<I", typed(value)[0]) + typed(value)[1]
        for name, (kind, shape, values) in tensors.items():
            head += typed(name)[1] + struct.pack(f"<I{len(shape)}QIQ", len(shape), *reversed(shape), kind, len(data))
            data += values + bytes(-len(values) % 32)
        path.write_bytes(head + bytes(-len(head) % 32) + data)
        return path


STRETCHED = {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0}
MODELS = {
    "like SmolLM2": Model(byte_level("smollm"), ["F32"], 758.1007, settings={"rope.freq_base": 100.0}),
    "like Llama 3": Model(byte_level("llama-bpe"), ["F32"], 684.7705, rope_factors=True),
    "like Llama 2": Model(sentencepiece(), ["F32"], 383.5545, tied=False, settings=STRETCHED),
    "of all types": Model(sentencepiece(), [*TYPES, "F16", "BF16"], 670.2084, tied=False),
}
