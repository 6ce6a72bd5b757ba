"""A saved Keras model as layers to translate."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from tensorferry.errors import UnsupportedError
from tensorferry.formats.keras.definitions import defined_layers, how_to_define
from tensorferry.formats.keras.flattening import FlatModel, Tensor, Use
from tensorferry.formats.keras.layers import reads
from tensorferry.formats.keras.layers.lookups import refuses_unknown_tokens
from tensorferry.formats.keras.layers.table import EXPORT, WAYS_OUT, Keras, is_operation
from tensorferry.formats.keras.masks import MASK, add_masks, mask_of
from tensorferry.formats.keras.quirks import Quirk
from tensorferry.formats.keras.saved import SavedKeras
from tensorferry.formats.keras.specs import Spec
from tensorferry.formats.keras.state import add_state
from tensorferry.formats.keras.weights import Stored, forward_first, role_of
from tensorferry.formats.keras.wiring import mapped
from tensorferry.formats.reading.source import Layer, Source
from tensorferry.ir import Builder, Graph, Value
from tensorferry.options import Definitions
from tensorferry.rewrite.boundary import return_floats

_UNCONFIRMED = "that is your word, and was not checked against the layer's code"


class KerasSource(Source):
    def __init__(self, saved: SavedKeras, define: Definitions | None = None) -> None:
        super().__init__()
        self.keras = Keras(tuple(map(int, re.findall(r"\d{1,9}", saved.version)[:2])), saved.backend)
        if self.keras.version < (2,):
            raise UnsupportedError("it was saved by Keras 1", hint="load it in Keras 2 and save it again")
        model = Spec(saved.config)
        if not model.is_model:
            raise UnsupportedError(
                f"it is a subclassed model, {model.class_name}, whose structure is Python code", hint=EXPORT
            )
        flat = FlatModel(model, saved.weights, self.keras)
        self.defined = defined_layers(flat.layers, define or {})
        add_masks(flat, self.keras)
        self.state = add_state(flat)
        self.layers, self.inputs, self.outputs = flat.layers, list(flat.inputs), flat.outputs
        self.tensors = flat.inputs | {name: Value(name, shape=item.initial.shape) for name, item in self.state.items()}
        self.files, self.details = saved.files, {"name": model.name, "keras_version": saved.version}

    def translate(self, b: Builder, layer: Layer, inputs: list[Any]) -> Sequence[Any]:
        use: Use = layer.raw
        values = dict(zip(layer.inputs, inputs, strict=True))
        args, kwargs = mapped([use.args, use.kwargs], Tensor, lambda tensor: values[tensor.name])
        if layer.op == MASK:
            if kwargs["of"] in self.defined:
                raise UnsupportedError("only its code knows whether it passes a mask on", hint=EXPORT)
            return [mask_of(b, kwargs["of"], args[0], args[1], self.keras)]
        if use.spec is None:
            return reads.translate(b, layer.op, args, {})
        if self.keras.is_3 and not self.keras.has(Quirk.SAVED_TRAINING_FLAG_HOLDS):
            kwargs.pop("training", None)
        stored = forward_first(use.weights.stored) if layer.op == "Bidirectional" else use.weights.stored
        weights = [_constant(item, layer) for item in stored]
        if definition := self.defined.get(layer):
            return definition.build(b, use.spec, (args, kwargs), weights)
        return self.keras.call(b, use.spec, args, weights, **kwargs)

    @property
    def has_graph_nodes(self) -> bool:
        return any(layer.op == "TensorFlowOpLayer" for layer in self.layers)

    def knows(self, layer: Layer) -> bool:
        return layer.op in reads or layer.op == MASK or layer in self.defined

    def resolve(self, name: str) -> str:
        """A layer of a nested model may be named without the model, if only one has that name."""
        nested = {layer.name: layer for layer in self.layers[::-1] if layer.name.endswith(f"/{name}")}
        return super().resolve(next(iter(nested)) if len(nested) == 1 else name)

    def explain(self, failed: Sequence[Layer]) -> str | None:
        if not (unknown := [layer for layer in failed if not self.knows(layer)]):
            return None
        return WAYS_OUT if is_operation(unknown[0].op) else f"{how_to_define(unknown[0])}; or {WAYS_OUT}"

    def once_checked(self, note: str) -> str:
        return note.replace(_UNCONFIRMED, "Keras has confirmed that")

    def finish(self, graph: Graph) -> None:
        """A quantization-aware model returns floats."""
        return_floats(graph)
        for definition in dict.fromkeys(self.defined.values()):
            first, *others = dict.fromkeys(str(layer) for layer, own in self.defined.items() if own is definition)
            subject = f"{first} and {len(others)} more compute" if others else f"{first} computes"
            graph.notes.append(f"by --define, {subject} {definition.text}; {_UNCONFIRMED}")
        for layer in self.layers:
            if layer.op == "IntegerLookup" and refuses_unknown_tokens(layer.raw.spec.config):
                graph.notes.append(f"warning: {layer} gives -1, or zeros, for an unknown token, where Keras stops")


def _constant(item: Stored, layer: Layer) -> Value:
    array = item.array.astype("float32", copy=False) if item.array.dtype.kind == "f" else item.array
    return Value.constant(array, f"{layer.name}/{role_of(item.path)}")
