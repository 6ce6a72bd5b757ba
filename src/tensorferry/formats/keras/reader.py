"""A saved Keras model as layers to translate."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from tensorferry.errors import UnsupportedError, require
from tensorferry.formats.keras.containers import SavedKeras
from tensorferry.formats.keras.flattening import FlatModel, Tensor, Use
from tensorferry.formats.keras.layers import reads
from tensorferry.formats.keras.layers.table import Keras
from tensorferry.formats.keras.specs import Spec
from tensorferry.formats.keras.wiring import mapped
from tensorferry.formats.source import Layer, Source
from tensorferry.ir import Builder, Value

_EXPORT = "export a SavedModel with model.export('folder') and convert that"


class KerasSource(Source):
    def __init__(self, saved: SavedKeras) -> None:
        super().__init__()
        version = tuple(map(int, re.findall(r"\d{1,9}", saved.version)[:2]))
        if version < (2,):
            raise UnsupportedError("it was saved by Keras 1", hint="load it in Keras 2 and save it again")
        model = Spec(saved.config)
        if not model.is_model:
            raise UnsupportedError(
                f"it is a subclassed model, {model.class_name}, whose structure is Python code", hint=_EXPORT
            )
        self._keras = Keras(version, saved.backend)
        flat = FlatModel(model, saved.weights, version[0])
        self.layers, self.inputs, self.outputs = flat.layers, list(flat.inputs), flat.outputs
        self.tensors, self.files = dict(flat.inputs), saved.files
        self.details = {"name": model.name, "keras_version": saved.version}

    def translate(self, b: Builder, layer: Layer, inputs: list[Any]) -> Sequence[Any]:
        use: Use = layer.raw
        require(self.knows(layer), _why_unknown(layer))
        values = dict(zip(layer.inputs, inputs, strict=True))
        args, kwargs = mapped([use.args, use.kwargs], Tensor, lambda tensor: values[tensor.name])
        weights = [Value.constant(_as_float32(item.load()), f"{layer.name}/{item.role}") for item in use.weights.stored]
        return self._keras.call(b, layer.op, use.spec, args, kwargs, weights)

    def knows(self, layer: Layer) -> bool:
        return layer.op in reads

    def resolve(self, name: str) -> str:
        """A layer of a nested model may be named without the model, if only one has that name."""
        nested = {layer.name: layer for layer in self.layers[::-1] if layer.name.endswith(f"/{name}")}
        return next(iter(nested.values())).outputs[0] if len(nested) == 1 else super().resolve(name)

    def explain(self, failed: Sequence[Layer]) -> str | None:
        if all(map(self.knows, failed)):
            return None
        return f"{_EXPORT}; or register a translation in a plugin (see docs/formats/keras.md)"


def _why_unknown(layer: Layer) -> str:
    if layer.op == "Lambda":
        return "it is Python code, which is never executed"
    return "this operator is not supported" if "." in layer.op else "it is a custom layer, or has no translation"


def _as_float32(array: Any) -> Any:
    return array.astype("float32", copy=False) if array.dtype.kind == "f" else array
