"""What the user has chosen for single layers and tensors, matched to the graph by the source's names."""

from __future__ import annotations

import difflib
import fnmatch
import math
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from tensorferry.errors import UsageError
from tensorferry.ir import Graph, Node, Quantization, Value
from tensorferry.ir.ops.fused_lstm import FUSED_LSTM
from tensorferry.ir.semantics.arguments import output_channel_axis
from tensorferry.ir.semantics.families import MOVEMENT, WEIGHTED
from tensorferry.quantization.encodings import Encoding
from tensorferry.quantization.fit.assembly import Assembly
from tensorferry.quantization.fit.weights import filters
from tensorferry.quantization.plan.placement import Placement, layer_name
from tensorferry.quantization.schemes import Range, Scheme

_MOST_NAMES_SHOWN = 4


def some(names: Collection[str]) -> str:
    shown = ", ".join(f"'{name}'" for name in list(names)[:_MOST_NAMES_SHOWN])
    return shown + (f" and {len(names) - _MOST_NAMES_SHOWN} more" if len(names) > _MOST_NAMES_SHOWN else "")


def _unknown(name: str, known: Iterable[str]) -> UsageError:
    close = difflib.get_close_matches(name, list(known), 1)
    hint = f"did you mean '{close[0]}'?" if close else "--sensitivity lists the layers"
    return UsageError(f"the model has no layer or tensor '{name}' once it is simplified", hint=hint)


def nodes_named(graph: Graph, patterns: Collection[str]) -> list[Node]:
    """By the name of their layer or of their result, of a layer that they have absorbed, or of a module around them."""
    by_name: dict[str, list[Node]] = {}
    for node in graph.nodes:
        for name in (node.name, node.output.label.removesuffix(":0")):
            by_name.setdefault(name, []).append(node)
    for name in graph.absorbed:
        heirs = by_name.get(graph.heir_of(name))
        if heirs and all(node.op in MOVEMENT for node in by_name.get(name, ())):
            by_name[name] = heirs
    found = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        exact = pattern.removesuffix(":0")
        names = [exact] if exact in by_name else [name for name in by_name if fnmatch.fnmatchcase(name, pattern)]
        names = names or [name for name in by_name if name.startswith(f"{exact}.")]
        if not names:
            raise _unknown(pattern, by_name)
        found += [node for name in names for node in by_name[name]]
    return found


class Overrides:
    """`given` and `exceptions` are keyed by the names of values, as an assembly takes them."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self.given: dict[str, Quantization] = {}
        self.exceptions: dict[str, Scheme | None] = {}
        self.notes: list[str] = []
        values = placement.graph.values
        self._values = {value.name: value for value in values}
        self._values |= {value.label: value for value in reversed(values) if value.origin}
        self._values |= {
            name.removesuffix(":0"): v for name, v in self._values.items() if name[:-2] not in self._values
        }

    def _value(self, name: str) -> Value | None:
        return self._values.get(name) or self._values.get(name.removesuffix(":0"))

    def _set_scheme(self, node: Node, scheme: Scheme | None) -> None:
        head = node.inputs[0].producer if node.inputs[0] in self._placement.fused else None
        self.exceptions[(head or node).output.name] = scheme

    def choose(self, nodes: Iterable[Node], scheme: Scheme | None) -> None:
        for node in nodes:
            self._set_scheme(node, scheme)

    def keep_float(self, nodes: Iterable[Node]) -> None:
        self.choose(nodes, None)

    def set_ranges(self, ranges: Mapping[str, Range]) -> None:
        grid, nodes = self._placement.scheme.activations, self._placement.graph.nodes
        assert grid
        layers = {layer_name(node): node.output for node in nodes}
        for name, (low, high) in ranges.items():
            value = self._value(name) or layers.get(name)
            if value is None or value.is_constant:
                raise _unknown(name, [*layers, *(other for other, v in self._values.items() if not v.is_constant)])
            if not -math.inf < low < high < math.inf:
                raise UsageError(f"{low} to {high} is no range for '{name}'")
            owner = self._placement.owner(value)
            if owner.producer and owner.producer.op in self._placement.scheme.fixed_ranges:
                raise UsageError(f"the range of '{name}' is fixed by the kernel of {owner.producer}")
            self.given[owner.name] = grid.spanning(low, high)

    def adopt(self, encodings: Mapping[str, Encoding]) -> None:
        matched = {name: value for name in encodings if (value := self._value(name))}
        if not matched:
            hint = f"they name {some(encodings)}; the model has {some([v.label for v in self._placement.rounded()])}"
            raise UsageError("the encodings are for another model: none names one of its tensors", hint=hint)
        unfit = []
        # A tensor's own entry comes after those of the tensors that share its scale.
        for name, value in sorted(matched.items(), key=lambda item: self._placement.owner(item[1]) is item[1]):
            layers = [node for node in value.uses if node.op in WEIGHTED and value in node.inputs[1:]]
            if not value.is_constant or not layers:
                self._adopt_activation(name, value, encodings[name])
            elif value is layers[0].inputs[1] and not self._adopt_weights(layers, encodings[name]):
                unfit.append(name)
        if unmatched := [name for name in encodings if name not in matched]:
            self.notes.append(f"these encodings name no tensor of the simplified model: {some(unmatched)}")
        if unfit:
            self.notes.append(
                f"these weights do not fit their encodings, as after folding, and got new scales: {some(unfit)}"
            )

    def _adopt_activation(self, name: str, value: Value, encoding: Encoding) -> None:
        scheme, owner = self._placement.scheme, self._placement.owner(value)
        assert scheme.activations
        if encoding is None:
            self.keep_float(filter(None, [value.producer]))
        elif isinstance(encoding, tuple):
            self.given[owner.name] = scheme.activations.spanning(*encoding)
        elif encoding.axis is not None and not value.is_constant:
            raise UsageError(f"'{name}' has a scale for each channel, which {scheme.name} has only for weights")
        elif encoding.bits <= 16:
            self.given[owner.name] = encoding
            is_always_wide = (lstm := owner.produced_by(FUSED_LSTM)) and owner is lstm.outputs[2]
            if encoding.bits > scheme.activations.bits and scheme.wider and owner.producer and not is_always_wide:
                self._set_scheme(owner.producer, scheme.wider)

    def _adopt_weights(self, layers: list[Node], encoding: Encoding) -> bool:
        w, grid = layers[0].inputs[1], self._placement.scheme.weights
        assert grid
        if encoding is None:
            self.keep_float(layers)
            return True
        quant = grid.spanning(*encoding) if isinstance(encoding, tuple) else encoding
        largest = np.abs(filters(w.array, output_channel_axis(layers[0]))).max(1)
        if quant.scale.size not in (1, largest.size):
            return False
        reach = np.maximum(quant.limits[1] - quant.zero_point, quant.zero_point - quant.limits[0]) * quant.scale
        # Ranges are clipped by up to about half for few bits, and widened only for the odd filter of zeros.
        shares = (largest if quant.axis is not None else largest.max()) / reach
        if np.max(shares) > (1.5 if quant.bits > 4 else 3) or np.median(shares) < 0.5:
            return False
        self.given[w.name] = quant
        return True


def scales_by_name(assembly: Assembly) -> tuple[dict[str, Quantization], dict[str, Quantization | None]]:
    """Those of the activations and those of the weights, as `Overrides.adopt` takes them back."""
    activations: dict[str, Quantization] = {}
    parameters: dict[str, Quantization | None] = {}
    for node in assembly.placement.graph.nodes:
        twin = assembly.twin(node)
        if node.op in WEIGHTED and node.inputs[1].is_constant:
            parameters[node.inputs[1].label] = twin.inputs[1].quant
        pairs = [*zip(node.inputs, twin.inputs, strict=False), *zip(node.outputs, twin.outputs, strict=True)]
        for value, rounded in pairs:
            if rounded.quant and not value.is_constant:
                activations.setdefault(value.label, rounded.quant)
    return activations, parameters
