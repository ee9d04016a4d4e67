"""Real models from Hugging Face. Each function writes an ONNX file, and returns inputs for it."""

import shutil

import numpy as np
from suite import Tensors


def minilm(path: str) -> Tensors:
    from huggingface_hub import hf_hub_download

    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    tokens = np.random.default_rng(0).integers(1000, 20000, (1, 128))
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}


def resnet(path: str) -> Tensors:
    import timm
    import torch

    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    torch.onnx.export(model, (torch.tensor(image),), path, input_names=["image"], verbose=False)
    return {"image": image}


MODELS = {"all-MiniLM-L6-v2 on 128 tokens": minilm, "timm's resnet18.a1_in1k on one image": resnet}
