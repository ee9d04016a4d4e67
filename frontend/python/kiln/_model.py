"""A model from a file, as a function that can be called, built on, adapted and trained."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kiln import tree
from kiln._arrays import as_array, copy_of, described
from kiln._errors import invalid
from kiln._jit import Function, jit
from kiln._library import (
    as_python,
    checked,
    device_word,
    ffi,
    graph_names,
    lib,
    owned,
    plain,
    shape_of,
    split_options,
    text,
)
from kiln._trace import GRAPH, Trace, apply_to_many, current, operation, thread, value
from kiln._variables import scope
from kiln._weights import HasWeights, Path, Weights, adopted

Shapes = tuple[tuple[str, np.dtype, tuple[int, ...]], ...]


def new_graph(function: Any, *arguments: Any) -> Any:
    return owned(checked(function, *arguments), lib.kn_graph_free)


def edit_callback(edit: Callable[[str, Any], Any]) -> Any:
    trace = current()

    @ffi.callback("kn_edit_function")
    def invoke(name: Any, x: Any, _: Any) -> Any:
        try:
            replacement = edit(text(name), trace.wrap(x))
            return ffi.NULL if replacement is None else trace.raw(replacement)
        except BaseException as raised:
            thread.raised = raised
            return lib.kn_fail(trace.graph, b"a function has raised an exception")

    return invoke


def replacing(replacement: Any) -> Callable[[str, Any], Any]:
    return lambda _, x: replacement(x) if callable(replacement) else replacement


class Source:
    """A parsed ONNX model or a loaded graph, and its graph for each shape of the inputs."""

    def __init__(self, onnx: Any, graph: Any, options: dict[str, Any]) -> None:
        self.onnx, self.loaded, self.options = onnx, graph, options
        self.graphs: dict[Shapes, Any] = {}
        self.has_adapters = False
        self.direct_calls: list[Function] = []
        self.weights_are_known = False  # to anything but those
        if onnx:
            inputs = [lib.kn_onnx_input_at(onnx, i) for i in range(lib.kn_onnx_input_count(onnx))]
            self.declared = {text(x.name): shape_of(x.shape) for x in inputs}
        else:
            found = {
                name: plain(lib.kn_graph_find, graph, "inputs", name) for name in graph_names(graph, lib.KN_INPUTS)
            }
            self.declared = {name: shape_of(shape) for name, x in found.items() for shape in [lib.kn_shape_of(x)]}

    def graph_for(self, shapes: Shapes) -> Any:
        if shapes not in self.graphs:
            self.graphs[shapes] = self.new_graph_for(shapes)
        return self.graphs[shapes]

    def new_graph_for(self, shapes: Shapes) -> Any:
        """A model whose batch size is fixed is imported with that, and then resized."""
        rows = {name: own[0] for name, _, shape in shapes if (own := self.declared[name]) and shape and own[0] >= 0}
        resized = {name: shape[0] for name, _, shape in shapes if name in rows and shape[0] != rows[name]}
        examples = [(n, dtype, (rows[n], *shape[1:]) if n in resized else shape, None) for n, dtype, shape in shapes]

        graph = self.loaded or new_graph(lib.kn_onnx_import, self.onnx, {**self.options, "inputs": examples})
        if resized:
            return new_graph(lib.kn_graph_with_batch, graph, max(resized.values()), len(resized), list(resized))
        return graph

    def any_graph(self) -> Any:
        """Its parameters are the same at any size."""
        if self.loaded or self.graphs:
            return self.loaded or next(iter(self.graphs.values()))
        if any(size < 0 for shape in self.declared.values() for size in shape):
            raise invalid("the model has open dimensions, so it has to be called once before this")
        return self.graphs.setdefault((), new_graph(lib.kn_onnx_import, self.onnx, self.options))


class Model(HasWeights):
    """What kiln.load and kiln.from_torch return. Call it on arrays, or on values inside a jitted function, which then
    shares its weights and can train them."""

    __module__ = "kiln"

    def __init__(self, source: Source, label: str, name: str | None, weights: Weights | None, beside: Model | None):
        super().__init__(weights)
        self._source, self._label, self._name = source, label, name
        self._lora: dict[str, Any] | None = None
        self._output_form: Any = None
        self._jitted: Any = None
        self._device: str | None = beside._device if beside else None
        self._precision: str | None = None
        self._family: object = source if weights is None else weights  # models of one may share parameters
        source.weights_are_known = weights is not None or beside is not None
        if beside is not None:
            self._share_with(beside)
            self._family, beside._source.weights_are_known = beside._family, True
            self._name = beside._name
            source.options["beside"] = beside._source.any_graph()

    def __repr__(self) -> str:
        return f"<kiln.Model of {self._label}, with the inputs {', '.join(self.inputs)}>"

    def _run_on(self, device: Any, precision: str | None) -> None:
        self._device, self._precision = self._device if device is None else device_word(device), precision

    @property
    def weights(self) -> Weights:
        """The parameters. They are added when they are first used."""
        self._source.weights_are_known = True
        return self._made_weights()

    @property
    def inputs(self) -> list[str]:
        """The names of the inputs, in order."""
        return list(self._source.declared)

    def __call__(
        self, /, *inputs: Any, replace: Mapping[str, Any] | None = None, inner: str | Sequence[str] = (), **named: Any
    ) -> Any:
        """The output; of several, a dict by name. Inputs go by position or by name.

        replace: by name or pattern, a new value for parameters or inner values, or a function of the old one.
        inner: names or patterns of such values. The result is then a pair of the output, and a dict of them.
        """
        if thread.trace is None and not replace and not inner:
            if self._jitted not in self._source.direct_calls:
                self._jitted = jit(self._apply, precision=self._precision)
                self._source.direct_calls.append(self._jitted)
            return self._jitted(*inputs, **named)
        return operation(self._apply)(*inputs, replace=replace, inner=inner, **named)

    def _ordered(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        tensors = tree.leaves(inputs)
        given = dict(zip(self.inputs, tensors, strict=False)) | dict(named)
        if len(given) != len(tensors) + len(named) or given.keys() != set(self.inputs):
            got = " and ".join([f"{len(tensors)} by position", *named])
            raise invalid(f"the model takes {', '.join(self.inputs)}, but got {got}")
        return [value(given[name]) for name in self.inputs]

    def _adapted(self, graph: Any) -> Any:
        return graph if self._lora is None else new_graph(lib.kn_graph_with_lora, graph, self._lora)

    def _join(self, caller: HasWeights) -> None:
        """A model that has only been tried on some arrays still has the file's values, and can start afresh."""
        source = self._source
        if caller not in source.direct_calls:
            has_changed = any(program.changes for f in source.direct_calls for program in f._programs.values())
            if caller._weights not in (None, self._weights) and not (source.weights_are_known or has_changed):
                self._place[0], source.direct_calls = None, []
            source.weights_are_known = True
        caller._share_with(self)

    def _claim_names(self, trace: Trace, graph: Any) -> None:
        """Two loads of one file would otherwise be one model."""
        for name in graph_names(graph, lib.KN_PARAMETERS):
            if trace.families.setdefault((self._name, name), self._family) is not self._family:
                raise invalid(f'two models have a parameter "{name}"; load one with a `name=` of its own, or `beside=`')

    def _apply(self, /, *inputs: Any, replace: Any = None, inner: Any = (), **named: Any) -> Any:
        trace, values = current(), self._ordered(inputs, named)
        if trace.scopes:
            raise invalid("a model's parameters keep their names in any scope; to set them apart, load it with `name=`")
        self._join(trace.owner)
        trace.follow(self._device)
        shapes = tuple((name, x.dtype, x.shape) for name, x in zip(self.inputs, values, strict=True))
        graph = self._adapted(self._source.graph_for(shapes))
        self._claim_names(trace, graph)

        seen: dict[str, Any] = {}
        edits = [(pattern, replacing(x)) for pattern, x in (replace or {}).items()]
        edits += [(pattern, seen.__setitem__) for pattern in ([inner] if isinstance(inner, str) and inner else inner)]
        callbacks = [(pattern, edit_callback(edit), None) for pattern, edit in edits]

        names = graph_names(graph, lib.KN_OUTPUTS)
        with scope(self._name) if self._name else contextlib.nullcontext():
            rest = len(values), values, len(callbacks), callbacks
            outputs = apply_to_many(len(names), lib.kn_call_edited, GRAPH, graph, *rest)

        if self._output_form is not None:
            results = tree.unflatten(self._output_form, outputs)
        else:
            results = outputs[0] if len(outputs) == 1 else dict(zip(names, outputs, strict=True))
        return (results, seen) if inner else results

    def lora(
        self, rank: int = 8, *, alpha: float = 0, pattern: str | None = None, also_trained: str | None = None
    ) -> Model:
        """The same model over the same weights, but frozen, and with adapters for an optimizer to train.

        alpha: an update counts alpha / rank times; by default once.
        pattern: the weights to adapt; by default each trained or quantised matrix that only products read.
        also_trained: a pattern for parameters that are still trained in full.
        """
        if self._source.has_adapters:
            raise invalid("the model has adapters already, and a second set would be the same ones; load it again")
        self._source.has_adapters = True

        adapted = copy.copy(self)
        adapted._lora = {"rank": rank, "alpha": alpha, "pattern": pattern, "also_trained": also_trained}
        adapted._jitted = None
        return adapted

    def _present_weights(self) -> Weights:
        """Its own alone, under their own names, with adapters merged."""
        base = self._source.any_graph()
        stored, prefix = lib.kn_graph_weights(base), f"{self._name}." if self._name else ""
        present = Weights(seed=0)
        for name in graph_names(self._adapted(base), lib.KN_PARAMETERS):
            if self._weights is not None and prefix + name in self._weights:
                present[name] = self._weights[prefix + name]
            elif tensor := plain(lib.kn_weights_find, stored, name):
                present[name] = copy_of(tensor)

        has_adapters = self._lora is not None and any(name.endswith(".lora_a") for name in present)
        return adopted(checked(lib.kn_lora_merge, base, present)) if has_adapters else present

    def state_dict(self) -> dict[str, np.ndarray]:
        """A copy of each parameter as it is now, with any adapter merged into it."""
        return dict(self._present_weights())

    def save(self, path: Path) -> None:
        """Writes the model with its present weights: as ONNX if it came from that, else as a .kiln file."""
        if os.fspath(path).endswith(".kiln") != (not self._source.onnx):
            raise invalid(f"this model is saved as {'ONNX' if self._source.onnx else 'a .kiln file'}, not as {path}")
        present = self._present_weights()
        if self._source.onnx:
            checked(lib.kn_onnx_save, self._source.onnx, present, path)
            return

        graph = new_graph(lib.kn_graph_load, self._label)
        if any(name.endswith(".lora_a") for name in present):
            graph = self._adapted(graph)
        if present:
            checked(lib.kn_graph_set_weights, graph, present)
        checked(lib.kn_graph_save, graph, path)


def load(
    path: Path,
    *,
    name: str | None = None,
    weights: Weights | None = None,
    beside: Model | None = None,
    device: Any = None,
    precision: str | None = None,
    **options: Any,
) -> Model:
    """Reads a .kiln file or an ONNX model, to call or to train. For inference alone, see Session.

    name: what its parameters' names start with, to keep two models in one function apart.
    weights: the set to keep them in. Values that it has already take the place of the file's.
    beside: another form of the same model, such as that for training, whose weights and statistics this one shares.
    device: "cuda" to run it on an NVIDIA GPU, and with it the functions that call it and name no device.
    precision: "tf32" or "bf16" for its products, when it is called directly.
    Further options are fields of kn_onnx_options: copies="tied", or also_trained="pattern".
    """
    split_options(options, "kn_onnx_options")
    if os.fspath(path).endswith(".kiln"):
        source = Source(None, new_graph(lib.kn_graph_load, path), {})
    else:
        source = Source(owned(checked(lib.kn_onnx_open, path), lib.kn_onnx_free), None, {**options, "weights": weights})
    model = Model(source, os.path.abspath(path), name, weights, beside)
    model._run_on(device, precision)
    return model


def quantize_model(
    source: Path, path: Path, to: str, data: Mapping[str, Any] | None = None, **options: Any
) -> dict[str, Any]:
    """Writes an ONNX model again with quantised layers, and returns the fields of kn_quantize_report.

    to: "int8", "int8-dynamic" or "int4".
    data: samples for each input, by name. They calibrate "int8", and the errors are measured on them.
    Further options are the fields of kn_quantize_options, such as keep="pattern" or block=64.
    """
    onnx = owned(checked(lib.kn_onnx_open, source), lib.kn_onnx_free)
    samples = [described(name, as_array(x)) for name, x in (data or {}).items()]
    report = owned(checked(lib.kn_onnx_quantize, onnx, {**options, "to": to, "data": samples}, path), lib.kn_free)
    return as_python(report[0])
