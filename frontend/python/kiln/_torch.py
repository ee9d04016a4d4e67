"""PyTorch modules, by way of PyTorch's ONNX exporter."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kiln import tree
from kiln._arrays import as_argument
from kiln._errors import invalid
from kiln._library import checked, ffi, lib, owned
from kiln._model import Model, Shapes, Source
from kiln._trace import Node
from kiln._weights import Weights


def torch_tensor(x: Any) -> Any:
    import torch

    if not isinstance(x, np.ndarray):
        return x
    if x.dtype.name == "bfloat16":
        return torch.tensor(x.view(np.int16)).view(torch.bfloat16)
    return torch.tensor(x)


def optimize_around_weights(program: Any) -> None:
    """The optimizer would fold, transpose and rename the weights, which could then not go back into the module. So it
    gets them as inputs."""
    graph = program.model.graph
    weights = {x: x.const_value for x in graph.initializers.values()}
    graph.initializers.clear()
    for x in weights:
        x.const_value = None
        graph.inputs.append(x)

    program.optimize()
    for x, values in weights.items():
        program.model.graph.inputs.remove(x)
        x.const_value = values
        program.model.graph.register_initializer(x)


def state_what_is_trained(onnx: Any, module: Any) -> None:
    """The metadata that Kiln's importer believes instead of guessing. A tied weight has several names in the module."""
    in_file = onnx.graph.initializers
    first_names: dict[tuple[Any, ...], str] = {}
    trained, tied = [], []
    for name, parameter in module.named_parameters(remove_duplicate=False):
        if name not in in_file or not parameter.is_floating_point():
            continue
        original = first_names.setdefault((parameter.data_ptr(), parameter.shape, parameter.stride()), name)
        if parameter.requires_grad:
            trained.append(name)
        if original != name and parameter.numel():
            tied.append(f"{name}\t{original}")
    onnx.metadata_props.update({"kiln.trained": "\n".join(trained), "kiln.tied": "\n".join(tied)})


def restore_training_norms(program: Any) -> None:
    """The exporter writes each batch norm in its inference form, even where the module moves its statistics."""
    from onnxscript import ir

    moved = set(program.exported_program.graph_signature.buffers_to_mutate.values())
    for node in program.model.graph:
        if node.op_type == "BatchNormalization" and node.inputs[3].name in moved:
            node.attributes["training_mode"] = ir.AttrInt64("training_mode", 1)
            node.resize_outputs(3)
            for output, statistic in zip(node.outputs[1:], ("mean", "variance"), strict=True):
                output.name = f"{node.outputs[0].name}.running_{statistic}"


def output_form(program: Any) -> Any:
    """The module's result as a plain tree, with a leaf for each of the file's outputs; None if there is no such."""
    exported = program.exported_program
    results = [spec.arg for spec in exported.graph_signature.output_specs if spec.kind.name == "USER_OUTPUT"]
    form = exported.call_spec.out_spec.unflatten([None if hasattr(x, "value") else np.zeros(()) for x in results])
    fits = all(isinstance(leaf, np.ndarray) for leaf in tree.leaves(form))
    return tree.map(lambda _: 0, form) if fits and len(tree.leaves(form)) == len(program.model.graph.outputs) else None


def traced(module: Any, arguments: Any, keywords: Any, dynamic_shapes: Any = None) -> Any:
    import torch

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Exporting a model while it is in training mode")
        program = torch.onnx.export(
            module,
            arguments,
            kwargs=keywords,
            dynamic_shapes=dynamic_shapes,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    if any("Sequence" in node.op_type for node in program.model.graph.all_nodes()):
        optimize_around_weights(program)  # it removes those
    restore_training_norms(program)
    return program


def parsed(data: bytes) -> Any:
    memory = ffi.from_buffer(data)
    return owned(checked(lib.kn_onnx_parse, memory, len(memory)), lambda model: memory and lib.kn_onnx_free(model))


@contextlib.contextmanager
def in_modes(modes: Mapping[Any, bool]) -> Iterator[None]:
    before = {module: module.training for module in modes}
    try:
        for module, training in modes.items():
            module.training = training
        yield
    finally:
        for module, training in before.items():
            module.training = training


class TracedSource(Source):
    """A trace holds each number that the module computed from a size, so other sizes get a trace of their own."""

    def __init__(self, module: Any, examples: Any, program: Any, options: dict[str, Any]) -> None:
        self.module, self.examples = module, examples
        self.modes = {part: part.training for part in module.modules()}
        self.data = program.model_proto.SerializeToString()
        super().__init__(parsed(self.data), None, options)

    def new_graph_for(self, shapes: Shapes) -> Any:
        def fits(own: tuple[int, ...], shape: tuple[int, ...]) -> bool:
            return len(own) == len(shape) and all(a in (-1, b) for a, b in zip(own, shape, strict=True))

        if all(fits(self.declared[name], shape) for name, _, shape in shapes):
            return super().new_graph_for(shapes)
        return Source(parsed(self.traced_again(shapes)), None, self.options).new_graph_for(shapes)

    def traced_again(self, shapes: Shapes) -> bytes:
        """In the modes and with the tensors of the first trace, whatever has become of the module since."""
        import onnx
        import torch

        sizes = (shape for _, _, shape in shapes)
        examples = tree.map(lambda x: x.new_zeros(next(sizes)) if isinstance(x, torch.Tensor) else x, self.examples)
        with in_modes(self.modes):
            again, first = traced(self.module, *examples).model_proto, onnx.load_from_string(self.data)
        if len(again.graph.output) != len(first.graph.output):
            raise invalid("at this size the module has another number of results; give it to kiln.from_torch again")

        members = dict(self.module.named_parameters(remove_duplicate=False))
        members.update(self.module.named_buffers(remove_duplicate=False))
        earlier = {tensor.name: tensor for tensor in first.graph.initializer if tensor.name in members}
        for tensor in again.graph.initializer:
            tensor.CopyFrom(earlier.get(tensor.name, tensor))
        again.metadata_props.extend(entry for entry in first.metadata_props if entry.key.startswith("kiln."))
        return again.SerializeToString()


class TorchModel(Model):
    """A Model that remembers its module."""

    __module__ = "kiln"
    _module: Any
    _settings: dict[str, Any]  # the examples that are no tensors, by their paths

    def _ordered(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """The settings are part of the trace, so a call may leave them out, but not change them."""

        def tensors_of(arguments: Any, name: str) -> Iterator[tuple[str, Any]]:
            for path, x in tree.named_leaves(arguments, name):
                if path not in self._settings:
                    yield path.removeprefix(f"{name}."), x
                elif isinstance(x, Node) or x != self._settings[path]:
                    raise invalid(f"the module was traced with {path} = {self._settings[path]!r}; leave that out")

        return super()._ordered([x for _, x in tensors_of(inputs, "args")], dict(tensors_of(named, "kwargs")))

    def to_torch(self, module: Any = None) -> Any:
        """Copies the present weights, with any adapters merged, into the module or another like it. Returns that."""
        module = self._module if module is None else module
        own, targets = self._module.state_dict(), module.state_dict()
        present = {name: array for name, array in self.state_dict().items() if name in own}
        for name, array in present.items():
            if name not in targets or tuple(targets[name].shape) != array.shape:
                raise invalid(f'the module has no "{name}" of the shape {array.shape}')

        for name, array in present.items():
            targets[name].copy_(torch_tensor(array))
        return module


def from_torch(
    module: Any,
    /,
    *examples: Any,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    name: str | None = None,
    weights: Weights | None = None,
    beside: Model | None = None,
    device: Any = None,
    precision: str | None = None,
) -> TorchModel:
    """A torch.nn.Module as a Model, traced on examples of its arguments, in its present mode: training or evaluation.

    Parameters keep their names. Those that require a gradient are trained, and tied ones stay tied. Each new size is
    traced again, unless torch.export's `dynamic_shapes` leaves it open. `kwargs` has examples of keyword arguments,
    and the other options are those of kiln.load. It needs the packages torch and onnxscript.
    """
    import torch

    arguments, keywords = tree.map(torch_tensor, (examples, dict(kwargs or {})))
    program = traced(module, arguments, keywords, dynamic_shapes)
    state_what_is_trained(program.model, module)

    source = TracedSource(module, (arguments, keywords), program, {"weights": weights})
    model = TorchModel(source, type(module).__name__, name, weights, beside)
    model._module, model._output_form = module, output_form(program)
    model._run_on(device, precision)

    leaves = dict(tree.named_leaves({"args": arguments, "kwargs": keywords}))
    model._settings = {path: x for path, x in leaves.items() if not isinstance(x, torch.Tensor)}
    tensors = [x for path, x in leaves.items() if path not in model._settings]
    if len(tensors) == len(model.inputs):  # so that what Kiln cannot import is an error here
        arrays = map(as_argument, tensors)
        model._source.graph_for(tuple((n, x.dtype, x.shape) for n, x in zip(model.inputs, arrays, strict=True)))
    return model
