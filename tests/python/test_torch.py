"""from_torch against PyTorch's own training, and files with adapters against ONNX Runtime."""

import copy
from pathlib import Path

import kiln
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

TOKENS, LABELS = torch.tensor([1, 2, 3, 4, 7]), torch.tensor([2, 3, -100, 5, 0])


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm, self.mix = nn.Embedding(9, 8), nn.BatchNorm1d(8), nn.Linear(8, 8)
        self.first, self.second = nn.LayerNorm(8), nn.LayerNorm(8)  # equal, but not tied
        self.head = nn.Linear(8, 9, bias=False)
        self.head.weight = self.table.weight
        self.mix.bias.requires_grad = False
        self.register_buffer("shift", torch.randn(8))

    def forward(self, tokens, swap=True):
        hidden = self.second(self.first(self.mix(self.norm(self.table(tokens)) + self.shift)).tanh())
        hidden = torch.cat(hidden.split([3, 5], -1)[:: -1 if swap else 1], -1)
        return {"logits": self.head(hidden), "rest": (hidden, None)}


def test_training_matches_pytorchs_and_goes_back_into_the_module(tmp_path):
    torch.manual_seed(0)
    net = Net()
    twin = copy.deepcopy(net)
    model = kiln.from_torch(net, TOKENS, kwargs={"swap": True})
    with pytest.raises(ValueError, match="traced with kwargs.swap = True"):
        model(TOKENS, swap=False)
    evaluated = kiln.from_torch(net.eval(), TOKENS, beside=model)
    step = kiln.jit(lambda x, y: kiln.sgd(kiln.mean_cross_entropy(model(x, swap=True)["logits"], y), 0.1, momentum=0.9))
    kiln.export(step, tmp_path / "step.o", TOKENS, LABELS)

    optimizer = torch.optim.SGD(twin.parameters(), 0.1, momentum=0.9)
    for _ in range(5):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(twin(TOKENS)["logits"], LABELS)
        loss.backward()
        optimizer.step()
        assert_allclose(step(TOKENS, LABELS), loss.item(), rtol=1e-4)

    for name, tensor in model.to_torch().state_dict().items():
        if "num_batches" not in name:
            assert_allclose(tensor, twin.state_dict()[name], atol=1e-4, err_msg=name)
    results = evaluated(TOKENS[:2])
    assert results["rest"][1] is None
    assert_allclose(results["logits"], twin.eval()(TOKENS[:2])["logits"].detach(), atol=1e-4)


class Averaging(nn.Linear):
    def forward(self, x):
        return nn.functional.dropout(super().forward(x), 0.5, self.training).sum() / x.size(0)


def test_another_size_is_traced_as_the_module_was():
    net, x = Averaging(4, 2).eval(), torch.randn(6, 5, 4)
    net.bias.requires_grad = False
    model, wanted = kiln.from_torch(net, x[:3, :2]), net(x).item()
    nn.init.constant_(net.train().weight, 9), nn.init.constant_(net.bias, 9)
    assert_allclose(model(x), wanted, rtol=1e-4, atol=1e-5)
    assert net.training


def test_adapters_merge_into_the_module():
    torch.manual_seed(0)
    net, x = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Flatten(), nn.Linear(16, 3)).eval(), torch.randn(2, 2, 4, 4)
    tuned = kiln.from_torch(net, x).lora(2, alpha=6, pattern="*.weight")
    step = kiln.jit(lambda x: kiln.adam((tuned(x) ** 2).mean(), 0.01))
    assert step(x) > [step(x) for _ in range(20)][-1] * 2
    assert_allclose(tuned.to_torch()(x).detach(), tuned(x), atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors_go_in_without_a_copy(dtype):
    x = torch.ones(4, dtype=dtype, requires_grad=True)
    assert kiln._arrays.as_array(x).ctypes.data == x.data_ptr()
    assert kiln.jit(lambda x: x.sum())(x) == 4


@pytest.mark.parametrize("name", ["floats", "gemm", "dequantized", "dynamic", "four_bits"])
def test_onnx_runtime_runs_what_lora_saves(name, tmp_path):
    folder, path = Path(__file__).parents[1] / "cli" / "lora", str(tmp_path / "tuned.onnx")
    data, tuned = kiln.Weights(folder / "data.safetensors"), kiln.load(folder / f"{name}.onnx").lora(2, alpha=4)
    step = kiln.jit(lambda x, t: kiln.adam(kiln.mse(tuned(x), t).mean(), 0.02))
    for _ in range(50):
        step(data["x"], data["t"])
    tuned.save(path)

    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (y,) = onnxruntime.InferenceSession(path, options).run(None, {"x": data["x"]})
    assert np.abs(y - tuned(data["x"])).mean() < 1e-4


def test_the_path_for_cuda_tensors_fits_the_real_library(monkeypatch):
    """Host tensors pass for the GPU's here, which works because a run on the emulated driver takes either memory."""
    library = kiln._device.Torch(torch)
    library.device, library.stream_of = torch.device("cpu"), lambda device: 0
    monkeypatch.setitem(kiln._device.libraries, torch, library)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.Tensor, "get_device", lambda self: 0)

    double, z = kiln.jit(lambda x: x + x, device=torch.device("cuda", 0)), torch.randn(3, 3, dtype=torch.complex64)
    real = z.real.contiguous()
    for x in 2 * [z, z.conj(), z.T, z.conj().imag, real.bfloat16(), real.long(), torch.nn.Parameter(real), real[0, 0]]:
        torch.testing.assert_close(double(x), (x + x).detach(), rtol=0, atol=0)

    rows = kiln.jit(lambda x: x + x, device="cuda", lengths={"x": {0: kiln.Length("rows", 0, 8)}})
    torch.testing.assert_close(rows(real[:2]), 2 * real[:2])
