"""Exports a language model with its past as inputs, its present as outputs, and open sizes."""

import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, DynamicCache


class WithCache(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> list[Tensor]:
        cache: Any = DynamicCache(config=self.model.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values

        result = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True)
        return [result.logits, *(x for layer in result.past_key_values.layers for x in (layer.keys, layer.values))]


def export(name: str, path: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    caches = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]

    new, total = {0: "batch_size", 1: "sequence_length"}, {0: "batch_size", 1: "total_sequence_length"}
    inputs = {"input_ids": new, "attention_mask": total, "position_ids": new}
    inputs |= {f"past_key_values.{cache}": {0: "batch_size", 2: "past_sequence_length"} for cache in caches}
    outputs = {"logits": new} | {f"present.{cache}": {0: "batch_size", 2: "total_sequence_length"} for cache in caches}

    past = [torch.randn(2, heads, 5, config.hidden_size // config.num_attention_heads) for _ in caches]
    examples = torch.ones(2, 3).long(), torch.ones(2, 8).long(), torch.arange(5, 8).repeat(2, 1), *past
    ends: dict[str, Any] = {
        "input_names": list(inputs),
        "output_names": list(outputs),
        "dynamic_axes": inputs | outputs,
    }
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # of branches that all sizes take alike
        torch.onnx.export(WithCache(model).eval(), examples, path, dynamo=False, opset_version=17, **ends)
