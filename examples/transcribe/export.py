"""Writes a Whisper model for the example:  export.py FOLDER [MODEL]

encoder.onnx turns a log-mel spectrogram into the keys and values that the decoder attends to. decoder.onnx takes those,
new tokens and its past, and returns the last token's logits and its present. settings.json has the tokens.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AutoTokenizer, WhisperForConditionalGeneration


def by_heads(attention: Any, x: Tensor) -> Tensor:
    return x.reshape(1, -1, attention.num_heads, attention.head_dim).transpose(1, 2)


def keys_and_values(attention: Any, x: Tensor) -> list[Tensor]:
    return [by_heads(attention, attention.k_proj(x)), by_heads(attention, attention.v_proj(x))]


def attend(attention: Any, x: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Any:
    y = scaled_dot_product_attention(by_heads(attention, attention.q_proj(x)), keys, values, mask)
    return attention.out_proj(y.transpose(1, 2).reshape(1, -1, attention.embed_dim))


class Encoder(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, features: Tensor) -> list[Tensor]:
        heard = self.model.encoder(features).last_hidden_state
        return [x for layer in self.model.decoder.layers for x in keys_and_values(layer.encoder_attn, heard)]


class Decoder(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.decoder = model.decoder

    def forward(self, tokens: Tensor, past: list[Tensor], heard: list[Tensor]) -> list[Tensor]:
        start = past[0].shape[2]
        positions = torch.arange(start + tokens.shape[1])
        visible = positions <= positions[start:, None]
        x = self.decoder.embed_tokens(tokens) + self.decoder.embed_positions.weight[positions[start:]]

        present: list[Tensor] = []
        for i, layer in enumerate(self.decoder.layers):
            normed = layer.self_attn_layer_norm(x)
            new = keys_and_values(layer.self_attn, normed)
            present += [torch.cat(pair, 2) for pair in zip(past[2 * i : 2 * i + 2], new, strict=True)]
            x = x + attend(layer.self_attn, normed, present[-2], present[-1], visible)
            x = x + attend(layer.encoder_attn, layer.encoder_attn_layer_norm(x), heard[2 * i], heard[2 * i + 1])
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        return [self.decoder.layer_norm(x[:, -1]) @ self.decoder.embed_tokens.weight.T, *present]


def write_models(folder: Path, model: Any) -> None:
    def names(kind: str) -> list[str]:
        return [f"{kind}.{i}.{part}" for i in range(len(model.decoder.layers)) for part in ("key", "value")]

    def export(module: nn.Module, inputs: tuple[Any, ...], name: str, **options: Any) -> None:
        torch.onnx.export(module.eval(), inputs, folder / name, dynamo=False, opset_version=17, **options)

    features = torch.zeros(1, model.config.num_mel_bins, 3000)
    export(Encoder(model), (features,), "encoder.onnx", input_names=["features"], output_names=names("heard"))

    heard = Encoder(model)(features)
    inputs = torch.zeros(1, 2, dtype=torch.int64), [x[:, :, :3] for x in heard], heard
    axes = {"tokens": {1: "new"}} | {name: {2: kind} for kind in ("past", "present") for name in names(kind)}
    ends = {"input_names": ["tokens", *names("past"), *names("heard")], "output_names": ["logits", *names("present")]}
    export(Decoder(model), inputs, "decoder.onnx", dynamic_axes=axes, **ends)


def token_bytes(tokenizer: Any, count: int) -> list[str]:
    """In hexadecimal. The vocabulary spells each byte that is not printable as a character from 256 on."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable} | {chr(256 + i): byte for i, byte in enumerate(others)}
    return [bytes(byte_of[c] for c in token).hex() for token in tokenizer.convert_ids_to_tokens(list(range(count)))]


def write_settings(folder: Path, name: str, generation: Any) -> None:
    tokenizer = AutoTokenizer.from_pretrained(name)
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    settings = {
        "prompt": tokenizer.convert_tokens_to_ids(prompt),
        "never": generation.suppress_tokens,
        "never_first": generation.begin_suppress_tokens,
        "texts": token_bytes(tokenizer, generation.eos_token_id),  # the token after these ends the text
    }
    (folder / "settings.json").write_text(json.dumps(settings))


def main(folder: Path, name: str = "openai/whisper-tiny") -> None:
    whisper = WhisperForConditionalGeneration.from_pretrained(name).eval()
    folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        write_models(folder, whisper.model)
    write_settings(folder, name, whisper.generation_config)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), *sys.argv[2:])
