"""A GraphDef as a source, whichever file it came in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensorferry.errors import InvalidModelError, UnsupportedError
from tensorferry.formats.reading.source import Layer, Source
from tensorferry.formats.tensorflow import boundary
from tensorferry.formats.tensorflow.evaluation import Evaluator, Stored
from tensorferry.formats.tensorflow.frames import origin_of, producers_of, structured
from tensorferry.formats.tensorflow.functions import FunctionName, Library, is_assignment
from tensorferry.formats.tensorflow.io.tensors import input_shape, is_blank
from tensorferry.formats.tensorflow.operators import DOMAIN, STORED
from tensorferry.formats.tensorflow.reads import reads
from tensorferry.formats.tensorflow.reads.control import DEAD, VARIABLES
from tensorferry.ir import Array, Builder, Graph, Value
from tensorferry.ir.nodes import REFUSAL
from tensorferry.options import FormatOptions
from tensorferry.rewrite.boundary import return_floats

_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_FEEDING = ("Decode", "Iterator", "Parse", "QueueDequeue")
_FIRST_WITH_SCALAR_PLACEHOLDERS = 22
"""Graphs of earlier versions state an unknown shape as that of a scalar."""


class GraphSource(Source):
    inputs_are_ordered = False

    def __init__(
        self, library: Library, layers: list[Layer], stored: Stored, inputs: Mapping[str, Value] | None = None
    ) -> None:
        """Without `inputs`, they are the placeholders."""
        super().__init__()
        self.tensors = boundary.stated_types(layers)
        if inputs is None:
            names = [layer.outputs[0] for layer in layers if layer.op in _PLACEHOLDERS]
            inputs = {name: self.tensors[name] for name in names if name in self.tensors}
        self.inputs = list(inputs)
        convolved = boundary.convolved_shapes(layers)
        for name, value in inputs.items():
            shape = convolved.get(name) if value.dims is None else value.dims
            self.tensors[name] = Value(name, value.dtype, input_shape(shape))
        self.layers = [
            layer for layer in structured(layers) if layer.op not in _PLACEHOLDERS or layer.outputs[0] not in inputs
        ]
        self.former_names: dict[str, str] = {}
        """The tensors that go by a signature's keys, by their names in the graph."""
        self.notes: list[str] = []
        self._evaluator = Evaluator(library, stored)
        self._is_live: dict[Layer, bool] = {}

    def translate(self, b: Builder, layer: Layer, inputs: list[Any]) -> Sequence[Any]:
        results = self._passed_on(b, layer, inputs) or self._evaluator.translate(b, layer, inputs)
        self._is_live[layer] = any(result is not DEAD for result in results)
        return results

    def _passed_on(self, b: Builder, layer: Layer, inputs: list[Any]) -> list[Any]:
        """An unknown operator as an opaque node, if it is a plain function of tensors and its results are stated."""
        stated = [self.tensors.get(name) for name in layer.outputs]
        outputs = [value.detached() for value in stated if value and value.dims is not None]
        calls = any(isinstance(item, FunctionName) for item in layer.attrs.values())
        is_plain = inputs and all(isinstance(x, Value) for x in inputs) and not (calls or layer.raw.controls)
        if self.knows(layer) or layer.op.startswith(_FEEDING) or not is_plain or len(outputs) < len(stated):
            return []
        attrs = {STORED: dict(layer.raw.stored), REFUSAL: "this operator is not supported"}
        return b.opaque(DOMAIN + layer.op, inputs, attrs, outputs)

    def knows(self, layer: Layer) -> bool:
        return layer.op in reads

    def resolve(self, name: str) -> str:
        """A node in a function may be named without the calls that lead to it."""
        if name in self.former_names:
            return self.former_names[name]
        fitting = [result for layer in self.layers for result in layer.outputs if result.endswith(f"Call/{name}")]
        return fitting[0] if len(fitting) == 1 else name

    def default_outputs(self, inputs: Sequence[str]) -> list[str]:
        return self.outputs or boundary.find_outputs(self.layers, self.inputs, inputs)

    def explain(self, failed: Sequence[Layer]) -> str | None:
        feeders = [layer for layer in failed if layer.op.startswith(_FEEDING)]
        return f"to leave out the loading of data, start at it: --inputs {feeders[-1].outputs[0]}" if feeders else None

    def finish(self, graph: Graph) -> None:
        self._refuse_state(graph)
        graph.notes += self.notes
        return_floats(graph)

    def _refuse_state(self, graph: Graph) -> None:
        """Assignments are mostly control inputs, which translation does not follow."""
        if not any(is_assignment(layer.op) for layer in self.layers):
            return
        producers = producers_of(self.layers)
        work, seen = [value.name for value in graph.outputs], {value.name for value in graph.inputs}
        for name in work:
            layer = producers.get(name)
            if name in seen or not layer or not self._is_live.get(layer, True):
                continue
            seen.add(name)
            work += [*layer.inputs, *layer.raw.controls]
            if is_assignment(layer.op) and (variable := variable_of(layer, producers)) in self._is_live:
                raise UnsupportedError(
                    f"{layer} changes {variable}, so the model keeps state between calls, which is not supported",
                    hint="export it with the state as inputs and outputs",
                )


def variable_of(assignment: Layer, producers: Mapping[str, Layer]) -> Layer | None:
    layer = producers.get(origin_of(assignment.inputs[0], producers)) if assignment.inputs else None
    return layer if layer and layer.op in VARIABLES else None


def graph_layers(library: Library, graph_def: Any, nodes: Sequence[Any]) -> list[Layer]:
    if not graph_def.node:
        raise InvalidModelError("the graph has no nodes")
    layers = library.layers(nodes)
    if graph_def.versions.producer < _FIRST_WITH_SCALAR_PLACEHOLDERS:
        for layer in layers:
            if layer.op == "Placeholder" and layer.attrs.get("shape") == ():
                del layer.attrs["shape"]
    return layers


def source_from_graph_def(graph_def: Any, constants: Mapping[str, Array], options: FormatOptions) -> GraphSource:
    """`constants` are the values of Const nodes that hold none, by name.

    The outputs are the ends of the graph, unless the caller sets `outputs`. A node's first result has no ":0".
    """
    if options.signature is not None:
        raise UnsupportedError("a bare graph has no signatures", hint="choose its outputs with --outputs")

    def stored(layer: Layer) -> Array | None:
        tensor = layer.raw.offered.get("value")
        if constants and layer.raw.own_name not in constants and tensor and is_blank(tensor):
            raise InvalidModelError("the weights hold no value for it", hint="use the files of one model")
        return constants.get(layer.raw.own_name)

    library = Library(graph_def)
    source = GraphSource(library, graph_layers(library, graph_def, graph_def.node), stored)
    source.details = {"graph_version": graph_def.versions.producer}
    return source
