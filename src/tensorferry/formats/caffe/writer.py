"""A lowered graph as a prototxt and a caffemodel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tensorferry.formats.caffe import prototxt
from tensorferry.formats.caffe.network import block_of
from tensorferry.formats.caffe.prototxt import Fields
from tensorferry.formats.caffe.weights import write_weights
from tensorferry.formats.caffe.writes import writes
from tensorferry.formats.caffe.writes.table import caffe_layer
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Array, Graph, Value
from tensorferry.ir.naming import Namer

_IN_PLACE = ("BatchNorm", "PReLU", "ReLU", "ReLU6", "Scale")
_OWN_MEMORY = (*_IN_PLACE, "Convolution", "Deconvolution", "Eltwise", "InnerProduct")
"""The top of some other layers is a view of their bottom, which working in place would change too."""
_FROM_FORKS = ("Permute", "ReLU6", "ShuffleChannel")


@dataclass
class _Layer:
    name: str
    step: Emit
    bottoms: list[str]
    tops: list[str]

    @property
    def blobs(self) -> list[Array]:
        return [item for item in self.step.inputs if isinstance(item, np.ndarray)]

    def fields(self) -> Fields:
        given = {name: value for name, value in self.step.attrs.items() if value is not None}
        frame = {"name": self.name, "type": self.step.op, "bottom": tuple(self.bottoms), "top": tuple(self.tops)}
        return {**frame, block_of(self.step.op): given or None}


def write_caffe(graph: Graph, text: Path, weights: Path) -> int:
    """Returns the number of layers. A layer has the name of its result, since OpenCV finds outputs by layer."""
    net = _Net(graph)
    layers = _kept_apart(net.layers, net.namer, graph)
    _work_in_place(layers, {value.name for value in graph.outputs}, net.namer)
    fields = [layer.fields() for layer in layers]
    text.write_text(prototxt.render({"name": text.stem, "layer": tuple(fields)}), encoding="ascii", newline="\n")
    write_weights(weights, text.stem, zip(fields, (layer.blobs for layer in layers), strict=True))
    types = {layer.step.op for layer in layers}
    if added := sorted(types.intersection(_FROM_FORKS)):
        graph.notes.append(
            f"it uses layers that OpenCV and many forks have, but BVLC's Caffe lacks: {', '.join(added)}"
        )
    if "Threshold" in types:
        graph.notes.append("it uses Threshold, which Caffe has but OpenCV lacks; the check added that layer to OpenCV")
    return len(layers)


class _Net:
    def __init__(self, graph: Graph) -> None:
        self.namer = Namer()
        for value in graph.values:
            self.namer(value.name)
        self.layers = [
            _Layer(value.name, caffe_layer("Input", [], {"shape": {"dim": value.static_shape}}), [], [value.name])
            for value in graph.inputs
        ]
        steps = writes.translate_graph(graph)
        self.needed = {*graph.outputs, *(value for step in steps.values() for value in step.values_read())}
        for node, step in steps.items():
            results = node.outputs[: None if step.op == "Slice" else 1]
            if len(results) == 1:
                self.add(step, results[0].name, [results[0].name])
            else:
                self.add_with_parts(step, results)

    def add(self, step: Emit, name: str, tops: list[str]) -> None:
        names: dict[Emit, str] = {}
        for part in step.flattened():
            names[part] = name if part is step else self.namer(f"{name}/{part.op}")
            bottoms = [item for item in part.inputs if not isinstance(item, np.ndarray)]
            named = [item.name if isinstance(item, Value) else names[item] for item in bottoms]
            self.layers.append(_Layer(names[part], part, named, tops if part is step else [names[part]]))

    def add_with_parts(self, step: Emit, parts: Sequence[Value]) -> None:
        """A part that is an output gets a layer of its name, and one that nothing reads must not become an output."""
        tops = [self.namer(f"{value.name}/part") if value.is_output else value.name for value in parts]
        name = self.namer(f"{parts[0].name}/{step.op}")
        self.add(step, name, tops)
        for top, value in zip(tops, parts, strict=True):
            if value.is_output:
                self.layers.append(_Layer(value.name, caffe_layer("Split", []), [top], [value.name]))
        if unread := [value.name for value in parts if value not in self.needed]:
            self.layers.append(_Layer(self.namer(f"{name}/Silence"), caffe_layer("Silence", []), unread, []))


def _kept_apart(layers: list[_Layer], namer: Namer, graph: Graph) -> list[_Layer]:
    """With a Split, which only copies, between neighbours that OpenCV would fuse wrongly."""
    producers = {top: layer for layer in layers for top in layer.tops}
    images = {value.name for value in graph.values if value.rank == 4}
    result = []
    for layer in layers:
        before = producers.get(layer.bottoms[0]) if len(layer.bottoms) == 1 else None
        if before and _is_fused_wrongly(before.step, layer.step, layer.bottoms[0] in images):
            name = namer(f"{layer.name}/Split")
            result.append(_Layer(name, caffe_layer("Split", []), layer.bottoms, [name]))
            layer.bottoms = [name]
        result.append(layer)
    return result


def _is_fused_wrongly(first: Emit, second: Emit, is_image: bool) -> bool:
    """OpenCV moves a scale and a shift inside the power before them, and finds channels only in images."""
    if first.op == "Power" and first.attrs.get("power") not in (None, 1):
        return second.op in ("BatchNorm", "Scale") or (second.op == "Power" and second.attrs.get("power") in (None, 1))
    return first.op == "Eltwise" and second.op in ("BatchNorm", "PReLU") and not is_image


def _work_in_place(layers: list[_Layer], outputs: set[str], namer: Namer) -> None:
    """The blob has the name of its last value. So has its first layer, as OpenCV calls a convolution after its top."""
    readers = Counter(bottom for layer in layers for bottom in layer.bottoms)
    producers = {top: layer for layer in layers for top in layer.tops}
    for layer in reversed(layers):
        if layer.step.op in _IN_PLACE and len(layer.bottoms) == 1 and outputs.isdisjoint(layer.bottoms + layer.tops):
            before = producers[layer.bottoms[0]]
            if readers[layer.bottoms[0]] == 1 and before.step.op in _OWN_MEMORY:
                before.tops = layer.bottoms = layer.tops
                before.name, layer.name = layer.name, namer(f"{layer.name}/{layer.step.op}")
