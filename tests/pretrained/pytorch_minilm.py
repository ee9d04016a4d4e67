"""MiniLM's ONNX file has PyTorch's gradients for every weight, and runs in bounded memory."""

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from support import SENTENCES, expect_close, expect_small_peak, kiln, run_in_folder, run_kiln, save_inputs
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"


def find_gradient(parameter, weights, outputs):
    """The exporter renamed and transposed the matrices, so they are found by value."""
    value = parameter.detach().numpy()
    for name, weight in weights.items():
        for orient in [np.asarray, np.transpose]:
            if np.array_equal(orient(weight), value):
                return orient(outputs.pop(f"grad.{name}"))
    raise LookupError("the ONNX file has no such weight")


def check_gradients(path, weights, inputs):
    model = AutoModel.from_pretrained(NAME, add_pooling_layer=False).eval()
    # ONNX has no padding index, for which PyTorch would leave a row of the gradient zero.
    model.embeddings.word_embeddings.padding_idx = None
    hidden = model(**inputs).last_hidden_state
    target = torch.randn_like(hidden)
    loss = torch.nn.functional.mse_loss(hidden, target)
    loss.backward()

    objective = ["--of", "last_hidden_state", "--loss", "mse", "--label", "target"]
    kiln("grad", path, "-i", save_inputs(inputs), *objective, "-o", "step.kiln")
    outputs = run_kiln("step.kiln", {**inputs, "target": target})
    expect_close("loss", outputs["loss"], loss.detach(), 1e-5)

    gradients = {name: parameter.grad.numpy() for name, parameter in model.named_parameters()}
    worst = 0
    for name, parameter in model.named_parameters():
        # Softmax cancels a key's bias, whose gradient is only rounding error: it is judged on the query's scale.
        scale = np.abs(gradients[name.replace("key.bias", "query.bias")]).max()
        actual = find_gradient(parameter, weights, outputs)
        np.testing.assert_allclose(
            actual, gradients[name], rtol=0, atol=1e-4 * scale, equal_nan=False, strict=True, err_msg=name
        )
        worst = max(worst, np.abs(actual - gradients[name]).max() / scale)
    assert not [name for name in outputs if name.startswith("grad.")], "Kiln trains a tensor that PyTorch does not"
    print(f"{len(gradients)} gradients: the largest difference is {worst:.1e} of a tensor's largest element")


def main():
    torch.manual_seed(0)
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    inputs = dict(tokenizer(SENTENCES, padding=True, return_token_type_ids=True, return_tensors="pt"))
    check_gradients(path, weights, inputs)
    expect_small_peak(path, inputs)


if __name__ == "__main__":
    run_in_folder(main)
