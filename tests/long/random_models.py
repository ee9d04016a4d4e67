"""Random PyTorch models at realistic sizes, which reach paths that the tiny tiles of tests/random/ never do.

    random_models.py SEED [COUNT] [--keep FOLDER]

Each seed's model goes through ONNX. Its outputs, gradients and one optimizer step have to match PyTorch's in f64, and
to have the same bits on 1, 2 and 5 threads. --keep prints each model and keeps its file. KILN_LIBRARY names the
library.
"""

import argparse
import copy
import ctypes as C
import io
import mmap
import os
import platform
import random
import sys
import tempfile
import traceback
import warnings
from functools import cache
from pathlib import Path

import networks
import numpy as np
import onnx
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "oracle"))
from kiln import DTYPES, Error, KilnError, _struct, kn, options, shape_of, values  # noqa: E402

TOLERANCE = 1e-4  # of the largest element in a layer's results
NEAR_A_KINK = 1e-5  # of a typical operand: closer than this, rounding may choose the other slope
TIMES_PYTORCH = 10  # its error in f32, where terms cancel
THREADS = [1, 2, 5]
CPUS = [None, "x86-64-v3" if platform.machine() == "x86_64" else None]
RATE, MOMENTUM, ADAM_EPS = 0.5, 0.9, 1.0  # a small eps would turn the rounding of a gradient near 0 into a whole step


def checked(function, *arguments):
    error = Error()
    result = function(*arguments, error)
    if not result:
        raise KilnError(error.message.decode())
    return result


def tensor_at(address):
    return _struct("kn_tensor").from_address(address)


def guarded(array):
    """A copy that ends at a page which cannot be touched."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert C.CDLL(None).mprotect(C.c_void_p(pages.ctypes.data + size), C.c_size_t(mmap.PAGESIZE), 0) == 0
    result = pages[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    result[...] = array
    return result


def room_for(tensor):
    return guarded(np.full(tensor.shape.dims[: tensor.shape.rank], np.nan, DTYPES[tensor.dtype]))


class Case:
    def __init__(self, seed, folder):
        self.choices = random.Random(f"options {seed}")
        self.model, self.x = networks.draw(seed)
        self.names = [name for name, _ in self.model.named_parameters()]
        self.path = f"{folder}/{seed}.onnx"
        self.export()
        self.file = checked(kn.onnx_open, self.path)
        self.largest_error, self.excused = 0.0, set()

    def export(self):
        """Nothing is folded, so that the weights keep their names."""
        settings = {"dynamo": False, "do_constant_folding": False, "training": torch.onnx.TrainingMode.PRESERVE}
        model = copy.deepcopy(self.model)
        model.training = False
        torch.onnx.export(model, (self.x,), self.path, input_names=["x"], output_names=["y"], **settings)
        file = onnx.load(self.path)
        onnx.helper.set_model_props(file, {"kiln.trained": "\n".join(self.names)})
        onnx.save(file, self.path)

    # ---- PyTorch ----

    def expected(self, adam, dtype=torch.float64, shift=0.0):
        """The output, the gradients of its product with the cotangent, and what a step adds to each weight."""
        model = copy.deepcopy(self.model).to(dtype)
        x = self.x.to(dtype, copy=True).requires_grad_() if self.x.is_floating_point() else self.x
        for layer in model.modules():
            if isinstance(layer, networks.Kink):
                layer.shift = shift
        y = model(x)
        self.cotangent = torch.randn(y.shape, generator=torch.Generator().manual_seed(0)) / y.numel() ** 0.5
        y.backward(self.cotangent.to(dtype))

        results = {"y": y.detach()} | ({"grad.x": x.grad} if x.requires_grad else {})
        weights = dict(model.named_parameters())
        results |= {f"grad.{name}": weight.grad.clone() for name, weight in weights.items()}
        if weights and adam:
            torch.optim.Adam(weights.values(), RATE, eps=ADAM_EPS, foreach=False).step()
        elif weights:
            torch.optim.SGD(weights.values(), RATE, MOMENTUM, foreach=False).step()
        results |= {f"step.{name}": (weights[name] - old).detach() for name, old in self.model.named_parameters()}
        return {name: value.numpy() for name, value in results.items()}

    # ---- Kiln ----

    def graph(self):
        return checked(kn.onnx_import, self.file, None)

    def loss(self, g):
        y = kn.graph_find(g, kn.OUTPUTS, "y")
        return kn.sum(kn.mul(y, kn.cast(kn.input(g, "cotangent", np.float32, shape_of(y)), kn.dtype_of(y))))

    def gradient_graph(self):
        g = self.graph()
        operands = {name: kn.graph_find(g, kn.PARAMETERS, name) for name in self.names}
        if self.x.is_floating_point():
            operands["x"] = kn.graph_find(g, kn.INPUTS, "x")
        gradients = values(len(operands))
        kn.grads(self.loss(g), len(operands), list(operands.values()), gradients)
        for name, gradient in zip(operands, gradients, strict=True):
            kn.output(f"grad.{name}", gradient)
        return g

    def step_graph(self, adam):
        g = self.graph()
        settings = options("kn_optimizer_options", **({"eps": ADAM_EPS} if adam else {"momentum": MOMENTUM}))
        (kn.adam if adam else kn.sgd)(self.loss(g), kn.scalar(g, RATE), settings)
        return g

    def run(self, program, threads, steps):
        runner = checked(kn.runner_new_with, program, None, options("kn_runner_options", threads=threads))
        count = kn.program_count(program, 0, kn.OUTPUTS)
        outputs = [tensor_at(kn.program_tensor(program, 0, kn.OUTPUTS, i)) for i in range(count)]
        results = {output.name.decode(): room_for(output) for output in outputs}

        # A run on other data first leaves its values in the workspace, where they must do no harm.
        for x in [self.x.flip(-1) * (50 if self.x.is_floating_point() else 1)] * (threads > 1 and not steps) + [self.x]:
            inputs = [guarded(x.numpy()), guarded(self.cotangent.numpy())]
            checked(kn.run, runner, *([array.ctypes.data for array in side] for side in (inputs, results.values())))

        for name, old in self.model.named_parameters() if steps else []:
            tensor = tensor_at(kn.weights_find(kn.runner_weights(runner), name))
            new = room_for(tensor)
            C.memmove(new.ctypes.data, tensor.data, new.nbytes)
            results[f"step.{name}"] = new.astype(np.float64) - old.detach().numpy()
        kn.runner_free(runner)
        return results

    def results(self, graph, cpu, matmul, steps):
        settings = options("kn_compile_options", cpu=cpu, matmul=getattr(kn, f"MATMUL_{matmul.upper()}"))
        program = checked(kn.compile, graph, settings)
        first, *others = (self.run(program, threads, steps) for threads in THREADS)
        for threads, other in zip(THREADS[1:], others, strict=True):
            differing = [name for name in first if first[name].tobytes() != other[name].tobytes()]
            assert not differing, f"other bits on {threads} threads: {differing}"
        kn.program_free(program)
        kn.graph_free(graph)
        return first

    # ---- Comparing ----

    def differences(self, name, got, want):
        """Of a step, only what the rounding of the new weight does not account for."""
        error = np.abs(got[name] - want[name])
        if not name.startswith("step."):
            return error
        new = self.model.get_parameter(name.removeprefix("step.")).detach().numpy() + want[name]
        return np.maximum(error - np.spacing(np.abs(new).astype(np.float32)), 0)

    def error_of(self, name, got, want):
        """A bias that a norm cancels has a gradient of 0, so the scale is that of the whole layer."""
        layer = name.rpartition(".")[0] if name.count(".") > 1 else name
        scale = max(np.abs(value).max() for other, value in want.items() if f"{other}.".startswith(f"{layer}."))
        return self.differences(name, got, want).max() / max(scale, 1e-30)

    def compare(self, got, want, in_f32, shifted):
        """A derivative may be further off for two reasons, which PyTorch has to show as well. Its terms cancel, so
        that PyTorch's own f32 result is off. Or operands lie next to a kink, and it moves as they cross."""
        for name in got:
            assert got[name].shape == want[name].shape, f"{name} has the shape {got[name].shape}"
            error = self.error_of(name, got, want)
            if error <= TOLERANCE:
                self.largest_error = max(self.largest_error, error)
                continue
            assert name != "y", f"y is off by {error:.1e} of the largest element"
            own = np.linalg.norm(self.differences(name, got, want))
            rounding, *kinks = (np.linalg.norm(other[name] - want[name]) for other in [in_f32(), *shifted()])
            why = f"{name} is off by {own:.1e}; PyTorch by {rounding:.1e} in f32, and by {sum(kinks):.1e} at kinks"
            assert own <= TIMES_PYTORCH * rounding + 2 * sum(kinks), why
            self.excused.add(name)

    def check(self):
        adam, cpus = self.choices.random() < 0.5, self.choices.sample(CPUS, 2)
        want, in_f32 = self.expected(adam), cache(lambda: self.expected(adam, torch.float32))
        shifted = cache(lambda: [self.expected(adam, shift=sign * NEAR_A_KINK) for sign in (1, -1)])
        forms = [("inference", self.graph, cpu) for cpu in CPUS] + [("gradients", self.gradient_graph, cpus[0])]
        forms += [("step", lambda: self.step_graph(adam), cpus[1])] * bool(self.names)
        for form, graph, cpu in forms:
            matmul = self.choices.choice(["auto"] * 5 + ["generated"] * 2 + ["blas"])
            print(f" {form}({cpu or 'host'}, {matmul})", end="", flush=True)
            self.compare(self.results(graph(), cpu, matmul, form == "step"), want, in_f32, shifted)


def passes(seed, folder, verbose):
    """In a process of its own, so that a crash fails only this seed."""
    print(f"seed {seed}:", end="", flush=True)
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status:
            print(f" FAILED with status {status}", flush=True)
        return status == 0
    try:
        case = Case(seed, folder)
        if verbose:
            print(f" {list(case.x.shape)} into {case.model}")
        else:
            os.remove(case.path)
        case.check()
        excused = f", but for {len(case.excused)} that cancel or meet a kink" if case.excused else ""
        print(f" within {case.largest_error:.0e}{excused}", flush=True)
    except Exception:
        traceback.print_exc(limit=-2)
        os._exit(1)
    os._exit(0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seed", type=int)
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("--keep", metavar="FOLDER")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    # PyTorch loads these at first use, which would take each process longer than its test.
    torch.optim.SGD([torch.zeros(1)]).step()
    torch.onnx.export(torch.nn.ReLU(), (torch.zeros(1),), io.BytesIO(), dynamo=False)

    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or temporary
        os.makedirs(folder, exist_ok=True)
        seeds = range(arguments.seed, arguments.seed + arguments.count)
        failed = [seed for seed in seeds if not passes(seed, folder, bool(arguments.keep))]
    sys.exit(f"failed: {failed}" if failed else 0)


if __name__ == "__main__":
    main()
