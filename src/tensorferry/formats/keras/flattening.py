"""Nested, shared and wrapped layers as one flat list, in which tensors are named after Keras's layers."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, UnsupportedError
from tensorferry.formats.keras.layers.table import ENTER_MODEL, FOLD_TIME, UNFOLD_TIME, Keras
from tensorferry.formats.keras.sharing import weights_by_layer
from tensorferry.formats.keras.specs import Link, Spec, plain
from tensorferry.formats.keras.weights import Weights
from tensorferry.formats.keras.wiring import Wiring, leaves, mapped, wiring_of
from tensorferry.formats.reading.source import Layer
from tensorferry.ir import Value, limits
from tensorferry.ir.dims import BATCH, open_dim
from tensorferry.ir.naming import Namer

_NUMBER_TYPES = tuple(np.dtype(code).name for code in "?bhiqBHIQefd")


@dataclass(frozen=True)
class Tensor:
    name: str


@dataclass
class Use:
    """What a `Layer` holds as `raw`: the arguments, with a `Tensor` for each tensor, and the weights."""

    args: list[Any]
    kwargs: dict[str, Any] = field(default_factory=dict)
    spec: Spec | None = None
    weights: Weights = field(default_factory=Weights)

    def layer(self, op: str, name: str, outputs: list[str]) -> Layer:
        return Layer(op, name, self.inputs, outputs, raw=self)

    @property
    def inputs(self) -> list[str]:
        return [tensor.name for tensor in leaves([self.args, self.kwargs], Tensor)]


class FlatModel:
    """A tensor is `layer`; `layer:1` for a second output, `layer_1` for a second call, `model/layer` if nested."""

    def __init__(self, model: Spec, weights: Weights, keras: Keras) -> None:
        self.layers: list[Layer] = []
        self.namer, self._keras = Namer(), keras
        self._wiring_of = functools.cache(wiring_of)
        self._size = functools.cache(self._count_calls)
        if self._size(model) > limits.MOST_NODES:
            raise InvalidModelError(f"it has more than {limits.MOST_NODES:,} operators")
        wiring, self._weights = self._wiring_of(model), weights_by_layer(model, weights)
        names = {link: self.namer(link.layer) for link in dict.fromkeys((*wiring.inputs, *wiring.outputs))}
        self.inputs = {names[link]: _input(model, link) for link in wiring.inputs}
        self.outputs = [names[link] for link in wiring.outputs]
        self._add_calls(wiring, "", names, {})

    def _count_calls(self, layer: Spec) -> int:
        """Models that call models repeatedly can grow exponentially, so this comes first."""
        if layer.class_name == "TimeDistributed":
            return 2 + self._size(layer.inner("layer"))
        if not layer.is_model:
            return 1
        wiring = self._wiring_of(layer)
        return sum(wiring.used_outputs().values()) + sum(self._size(call.layer) for call in wiring.calls)

    def _add_calls(self, wiring: Wiring, prefix: str, names: dict[Link, str], passed: dict[str, Any]) -> None:
        """`names` holds the tensors that are named already, and gets the others."""
        counts = wiring.used_outputs()
        results = [
            [Link(call.layer.name, call.node, i) for i in range(counts.get((call.layer.name, call.node), 1))]
            for call in wiring.calls
        ]
        # Repeated calls and further outputs choose last, so that they take no other layer's name.
        for link in sorted((link for links in results for link in links), key=lambda link: (link.node, link.index)):
            if link not in names:
                names[link] = self.namer(prefix + link.layer + (f":{link.index}" if link.index else ""))
        for call, links in zip(wiring.calls, results, strict=True):
            args, kwargs = mapped([call.args, call.kwargs], Link, lambda link: Tensor(_named(names, link)))
            use = Use(args, {**kwargs, **passed}, call.layer, self._weights[call.layer])
            self._add(use, call.layer, prefix + call.layer.name, [names[link] for link in links])

    def _add(self, use: Use, spec: Spec, name: str, outputs: list[str]) -> None:
        if spec.is_model:
            self._add_model(use, spec, name, outputs)
        elif spec.class_name == "TimeDistributed":
            self._add_for_each_step(use, spec.inner("layer"), name, outputs)
        else:
            self.layers.append(use.layer(self._keras.operator(spec), name, outputs))

    def _add_model(self, use: Use, model: Spec, name: str, outputs: list[str]) -> None:
        wiring = self._wiring_of(model)
        given = _in_order_of_inputs(
            use.args[0] if len(use.args) == 1 else use.args or use.kwargs.get("inputs"), model, wiring
        )
        if len(given) != len(wiring.inputs) or len(outputs) > len(wiring.outputs):
            raise InvalidModelError(f"the model '{name}' is called with the wrong number of inputs or outputs")
        names = {link: tensor.name for link, tensor in zip(wiring.inputs, given, strict=True)}
        declared = {layer.name for layer in model.layers if layer.class_name == "InputLayer"}
        for link in (link for link in wiring.inputs if link.layer in declared):
            entered = self.namer(f"{name}/{link.layer}")
            self.layers.append(Use([Tensor(names[link]), _input(model, link)]).layer(ENTER_MODEL, name, [entered]))
            names[link] = entered
        for link, mask in zip(wiring.inputs, _listed(use.kwargs.get("mask")), strict=False):
            if mask:
                masked = self.namer(f"{name}/{link.layer}")
                self.layers.append(Use([Tensor(names[link])], {"mask": mask}).layer("Identity", name, [masked]))
                names[link] = masked
        passed = {"training": True} if use.kwargs.get("training") else {}
        self._add_calls(wiring, f"{name}/", names, passed)
        for link, output in zip(wiring.outputs, outputs, strict=False):
            self.layers.append(Use([Tensor(_named(names, link))]).layer("Identity", name, [output]))

    def _add_for_each_step(self, use: Use, inner: Spec, name: str, outputs: list[str]) -> None:
        """The steps join the batch, pass through the layer, and leave the batch again."""
        sequences = leaves(use.args, Tensor)
        folded = [self.namer(f"{name}/steps") for _ in sequences]
        results = [self.namer(f"{name}/{inner.name}") for _ in outputs]
        for sequence, steps in zip(sequences, folded, strict=True):
            self.layers.append(Use([sequence]).layer(FOLD_TIME, name, [steps]))
        kwargs = {"training": use.kwargs.get("training")}
        self._add(
            Use([list(map(Tensor, folded))], kwargs, inner, self._weights[inner]),
            inner,
            f"{name}/{inner.name}",
            results,
        )
        for result, output in zip(results, outputs, strict=True):
            self.layers.append(Use([Tensor(result), sequences[0]]).layer(UNFOLD_TIME, name, [output]))


def _in_order_of_inputs(given: Any, model: Spec, wiring: Wiring) -> list[Tensor]:
    """A dictionary is matched to the keys of the model's own, or else to the names of its Input layers."""
    own = model.config.get("input_layers")
    keys = sorted(own) if isinstance(own, dict) and "class_name" not in own else [link.layer for link in wiring.inputs]
    is_matched = isinstance(given, dict) and given.keys() >= set(keys)
    return leaves([given[key] for key in keys] if is_matched else given, Tensor)


def _listed(item: Any) -> list[Any]:
    return [item[key] for key in sorted(item)] if isinstance(item, dict) else item if isinstance(item, list) else [item]


def _named(names: dict[Link, str], link: Link) -> str:
    if link not in names:
        raise InvalidModelError(f"a layer reads from '{link.layer}', which nothing produces")
    return names[link]


def _input(model: Spec, link: Link) -> Value:
    """A Sequential may leave the shape to its first layer, or to the call that built it."""
    layer = next((layer for layer in model.layers if layer.name == link.layer), model.layers[0])
    while layer.is_model and layer.layers:
        layer = layer.layers[0]
    sizes = (
        layer.config.get("batch_input_shape")
        or layer.config.get("batch_shape")
        or model.config.get("build_input_shape")
        or (model.entry.get("build_config") or {}).get("input_shape")
    )
    dtype = layer.config.get("dtype")
    if layer.config.get("ragged") or dtype == "string":
        raise UnsupportedError(
            f"its input '{link.layer}' holds text or ragged rows",
            hint="save the part of the model that comes after the text preprocessing",
        )
    if sizes is not None and not all(size is None or (type(size) is int and size > 0) for size in plain(sizes)):
        raise InvalidModelError(f"the input '{link.layer}' has the shape {sizes!r:.60}")
    shape = sizes and [size or (open_dim() if axis else BATCH) for axis, size in enumerate(plain(sizes))]
    return Value(link.layer, dtype if dtype in _NUMBER_TYPES else "float32", shape)
