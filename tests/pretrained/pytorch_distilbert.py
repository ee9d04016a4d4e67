"""DistilBERT agrees with PyTorch through both ONNX exporters, at other sizes than it was exported with."""

import torch
from support import EXPORTERS, SENTENCES, expect_close, expect_small_peak, export_onnx, run_in_folder, run_kiln
from transformers import AutoModel, AutoTokenizer

NAME = "distilbert/distilbert-base-uncased"


class Encoder(torch.nn.Module):
    """The exporters need plain tensors in and out."""

    def __init__(self):
        super().__init__()
        self.model = AutoModel.from_pretrained(NAME)

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def main():
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = Encoder().eval().requires_grad_(False)
    example, inputs = (
        dict(tokenizer(sentences, padding=True, return_token_type_ids=False, return_tensors="pt"))
        for sentences in [["One.", "Two more words.", "Three."], SENTENCES]
    )
    # Outputs for padding mean nothing and are ill-conditioned: there, PyTorch's f32 is up to 2e-4 from its own f64.
    tokens = inputs["attention_mask"].numpy() == 1
    assert not tokens.all(), "the batch should be padded"
    expected = model(**inputs).numpy()[tokens]
    for exporter in EXPORTERS:
        path = export_onnx(model, example, ["hidden"], exporter, f"{exporter}.onnx", {0: "batch", 1: "sequence"})
        expect_close(exporter, run_kiln(path, inputs)["hidden"][tokens], expected, 1e-4)
        expect_small_peak(path, inputs)


if __name__ == "__main__":
    run_in_folder(main)
