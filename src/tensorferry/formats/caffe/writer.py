"""A lowered graph as a prototxt and a caffemodel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tensorferry.formats.caffe import prototxt
from tensorferry.formats.caffe.network import block_of
from tensorferry.formats.caffe.prototxt import Fields
from tensorferry.formats.caffe.weights import write_weights
from tensorferry.formats.caffe.writes import Step, writes
from tensorferry.ir import Graph, Value
from tensorferry.ir.naming import Namer

_IN_PLACE = ("BatchNorm", "PReLU", "ReLU", "ReLU6", "Scale")
_OWN_MEMORY = (*_IN_PLACE, "Convolution", "Deconvolution", "Eltwise", "InnerProduct")
"""The top of some other layers is a view of their bottom, which working in place would change too."""
_FROM_FORKS = ("Permute", "ReLU6", "ShuffleChannel")


@dataclass
class _Layer:
    name: str
    step: Step
    bottoms: list[str]
    tops: list[str]

    def fields(self) -> Fields:
        given = {name: value for name, value in self.step.parameters.items() if value is not None}
        frame = {"name": self.name, "type": self.step.type, "bottom": tuple(self.bottoms), "top": tuple(self.tops)}
        return {**frame, block_of(self.step.type): given or None}


def write_caffe(graph: Graph, text: Path, weights: Path) -> int:
    """Returns the number of layers. A layer has the name of its result, since OpenCV finds outputs by layer."""
    net = _Net(graph)
    layers = net.layers
    _work_in_place(layers, {value.name for value in graph.outputs}, net.namer)
    fields = [layer.fields() for layer in layers]
    text.write_text(prototxt.render({"name": text.stem, "layer": tuple(fields)}), encoding="ascii", newline="\n")
    write_weights(weights, text.stem, zip(fields, (layer.step.blobs for layer in layers), strict=True))
    types = {layer.step.type for layer in layers}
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
            _Layer(value.name, Step("Input", [], {"shape": {"dim": value.static_shape}}), [], [value.name])
            for value in graph.inputs
        ]
        self.needed, steps = set(graph.outputs), []
        for node in reversed(graph.nodes):
            if not self.needed.isdisjoint(node.outputs):
                steps.append((step := writes.translate(node), node.outputs[: None if step.type == "Slice" else 1]))
                self.needed.update(step.values)
        for step, results in reversed(steps):
            if len(results) == 1:
                self.add(step, results[0].name, [results[0].name])
            else:
                self.add_with_parts(step, results)

    def add(self, step: Step, name: str, tops: list[str]) -> None:
        bottoms = []
        for bottom in step.bottoms:
            bottoms.append(bottom.name if isinstance(bottom, Value) else self.namer(f"{name}/{bottom.type}"))
            if isinstance(bottom, Step):
                self.add(bottom, bottoms[-1], bottoms[-1:])
        self.layers.append(_Layer(name, step, bottoms, tops))

    def add_with_parts(self, step: Step, parts: Sequence[Value]) -> None:
        """A part that is an output gets a layer of its name, and one that nothing reads must not become an output."""
        tops = [self.namer(f"{value.name}/part") if value.is_output else value.name for value in parts]
        name = self.namer(f"{parts[0].name}/{step.type}")
        self.add(step, name, tops)
        for top, value in zip(tops, parts, strict=True):
            if value.is_output:
                self.layers.append(_Layer(value.name, Step("Split", []), [top], [value.name]))
        if unread := [value.name for value in parts if value not in self.needed]:
            self.layers.append(_Layer(self.namer(f"{name}/Silence"), Step("Silence", []), unread, []))


def _work_in_place(layers: list[_Layer], outputs: set[str], namer: Namer) -> None:
    """The blob has the name of its last value. So has its first layer, as OpenCV calls a convolution after its top."""
    readers = Counter(bottom for layer in layers for bottom in layer.bottoms)
    producers = {top: layer for layer in layers for top in layer.tops}
    for layer in reversed(layers):
        if layer.step.type in _IN_PLACE and len(layer.bottoms) == 1 and outputs.isdisjoint(layer.bottoms + layer.tops):
            before = producers[layer.bottoms[0]]
            if readers[layer.bottoms[0]] == 1 and before.step.type in _OWN_MEMORY:
                before.tops = layer.bottoms = layer.tops
                before.name, layer.name = layer.name, namer(f"{layer.name}/{layer.step.type}")
