"""Follows each layer's output channels to the layers that read them, to tell which may be rescaled."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tensorferry.ir import Array, Node, Value
from tensorferry.ir.facts import axes
from tensorferry.ir.ops.reshaping import place_after_reshape
from tensorferry.ir.semantics.arguments import keeps_quantization
from tensorferry.ir.semantics.axes import Role
from tensorferry.ir.semantics.families import RESHAPES
from tensorferry.quantization.plan.placement import Placement, operands
from tensorferry.rewrite.engine.driver import NodeTest

_SCALING = ("Conv", "Dense")
_HOMOGENEOUS = (
    *("Abs", "Identity", "LeakyRelu", "PRelu", "Relu"),
    *("AveragePool", "MaxPool", "ReduceMax", "ReduceMean", "ReduceSum", "Resize", "Slice", "Transpose"),
)
"""f(s * x) = s * f(x) for a positive s."""
_FIXED = 0
"""The channel that stands for all that must stay as they are."""


class Track(NamedTuple):
    axis: int
    channels: Array
    """The number of the channel that lies at each index."""


def channel_axis(node: Node) -> int:
    """Of the input and of the result of a Conv or a Dense."""
    return node.output.rank - 1 if node.op == "Dense" else 1


class Channels:
    """Channels that must share a factor have the same number in `tracks`; number 0 cannot be rescaled.

    On the way from layer to layer lie only operators with f(s * x) = s * f(x). Where `may_restore` says so, one that
    is not of that kind may read a tensor all the same, through a Mul that takes the factors out again.
    """

    def __init__(
        self, placement: Placement, pinned: Collection[str] = (), may_restore: NodeTest = lambda node: False
    ) -> None:
        self.tracks: dict[Value, Track] = {}
        self.layers: list[Node] = []
        self.restoring: list[tuple[Node, Value]] = []
        """Each such reader, with the tensor."""
        self._parents = [_FIXED]
        for node in placement.graph.nodes:
            if node.op in ("Shape", "Size"):
                continue
            is_free = node in placement.schemes and node.output.dims is not None
            passed = self._follow(node, pinned) if is_free else []
            for value in (value for value in dict.fromkeys(node.inputs) if value not in passed):
                if value in self.tracks and may_restore(node):
                    self.restoring.append((node, value))
                    if node.op == "HardSwish":  # Only its gate needs the numbers as they were.
                        self.tracks[node.output] = self.tracks[value]
                else:
                    self._fix(value)
        for value in self.tracks:
            if value.is_output or value.name in pinned:
                self._fix(value)
        roots = np.array([self._root(number) for number in range(len(self._parents))])
        self.tracks = {value: Track(axis, roots[numbers]) for value, (axis, numbers) in self.tracks.items()}
        self.count = len(roots)

    def _root(self, number: int) -> int:
        while (parent := self._parents[number]) != number:
            self._parents[number] = self._parents[parent]
            number = parent
        return number

    def _tie(self, ours: Array, theirs: Array) -> None:
        for pair in zip(ours.tolist(), theirs.tolist(), strict=True):
            low, high = sorted(map(self._root, pair))
            self._parents[high] = low

    def _fix(self, value: Value) -> None:
        if track := self.tracks.get(value):
            self._tie(track.channels, np.full_like(track.channels, _FIXED))

    def _follow(self, node: Node, pinned: Collection[str]) -> list[Value]:
        """Gives the result its track. Returns the inputs whose factors the node passes on or takes up."""
        x, y = node.inputs[0], node.output
        if node.op in _SCALING:
            axis, first = channel_axis(node), len(self._parents)
            self._parents += range(first, first + node.inputs[1].size(0))
            self.tracks[y] = Track(axis, np.arange(first, len(self._parents)))
            if len(node.inputs[1].uses) > 1 or node.inputs[1].name in pinned:
                self._fix(y)
                return []
            self.layers.append(node)
            return [x] if x in self.tracks and self.tracks[x].axis == axis else []
        if node.op in ("Add", "Concat", "Sub"):
            return self._join(node)
        if node.op == "Mul":
            carriers = [v for v in node.inputs if v in self.tracks and v.dims == y.dims and node.inputs.count(v) == 1]
            self.tracks.update((y, self.tracks[value]) for value in carriers[:1])
            return carriers[:1]
        if x in self.tracks and len(node.outputs) == 1 and (track := _through(node, self.tracks[x])):
            self.tracks[y] = track
            return [x]
        return []

    def _join(self, node: Node) -> list[Value]:
        parts, y = operands(node), node.output
        known = [self.tracks[value] for value in parts if value in self.tracks]
        if not known or any(value.dims is None or value.rank != y.rank for value in parts):
            return []
        axis = known[0].axis
        if any(track.axis != axis for track in known) or any(isinstance(value.shape[axis], str) for value in parts):
            return []
        numbers = [self.tracks[v].channels if v in self.tracks else np.full(v.size(axis), _FIXED) for v in parts]
        if node.op == "Concat" and node.attrs["axis"] == axis:
            self.tracks[y] = Track(axis, np.concatenate(numbers))
            return parts
        if len({item.size for item in numbers}) > 1:
            return []
        for other in numbers[1:]:
            self._tie(numbers[0], other)
        self.tracks[y] = Track(axis, numbers[0])
        return parts


def _through(node: Node, track: Track) -> Track | None:
    (axis, channels), x, y = track, node.inputs[0], node.output
    if node.op in RESHAPES:
        return _reshaped(track, x, y)
    is_zero_padding = node.op == "Pad" and keeps_quantization(node)
    if not (node.op in _HOMOGENEOUS or is_zero_padding):
        return None
    after = axes(node)[axis]
    if after.to is None or after.role not in (Role.KEPT, Role.WINDOWED) or after.span > 1:
        return None
    if after.role is Role.KEPT:
        return Track(after.to, channels)
    cells = np.arange(y.size(after.to)) * after.stride - after.padding
    is_inside = (cells >= 0) & (cells < len(channels))
    return Track(after.to, np.where(is_inside, channels[np.where(is_inside, cells, 0)], _FIXED))


def _reshaped(track: Track, x: Value, y: Value) -> Track | None:
    if not (place := place_after_reshape(x.shape, y.shape, track.axis)):
        return None
    axis, repeats = place
    return Track(axis, np.resize(np.repeat(track.channels, repeats), y.size(axis)))


def is_gate(node: Node) -> bool:
    """Whether it is hard-swish, or the sigmoid of a SiLU."""
    product = node.output.sole_consumer
    return node.op == "HardSwish" or bool(
        node.op == "Sigmoid" and product and product.op == "Mul" and node.inputs[0] in product.inputs
    )
