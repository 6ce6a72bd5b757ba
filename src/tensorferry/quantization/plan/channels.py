"""Follows each layer's output channels to the layers that read them, to tell which may be rescaled."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tensorferry.ir import Array, Node, Value
from tensorferry.ir.semantics.arguments import clamp_bounds, keeps_quantization, pad_widths, reduced_axes, slices
from tensorferry.ir.semantics.families import RESHAPES
from tensorferry.quantization.plan.placement import Placement, operands

_SCALING = ("Conv", "Dense")
_ELEMENTWISE = ("Abs", "Identity", "LeakyRelu", "PRelu", "Relu")
_SPATIAL = ("AveragePool", "MaxPool", "Resize")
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

    On the way from layer to layer lie only operators with f(s * x) = s * f(x), and ReLU6, for which that holds
    while s * x stays below 6.
    """

    def __init__(self, placement: Placement, pinned: Collection[str] = ()) -> None:
        self.tracks: dict[Value, Track] = {}
        self.layers: list[Node] = []
        self.capped: list[Value] = []
        """The results of ReLU6."""
        self._parents = [_FIXED]
        for node in placement.graph.nodes:
            if node.op in ("Shape", "Size"):
                continue
            is_free = node in placement.schemes and node.output.dims is not None
            passed = self._follow(node, pinned) if is_free else []
            for value in node.inputs:
                if value not in passed:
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
            self.capped += [y] if node.op == "Clip" else []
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
    if node.op in _ELEMENTWISE or clamp_bounds(node) == (0, 6):
        return track if x.dims == y.dims else None
    if node.op in _SPATIAL:
        is_across = node.op == "Resize" and x.shape[axis] == y.shape[axis] and not node.attrs["extrapolation_value"]
        return track if is_across or (axis == 1 and node.op != "Resize") else None
    if node.op == "Transpose":
        return Track(node.attrs["perm"].index(axis), channels)
    if node.op in ("ReduceMax", "ReduceMean", "ReduceSum") and (axes := reduced_axes(node)) and axis not in axes:
        return Track(axis if node.attrs["keepdims"] else axis - sum(other < axis for other in axes), channels)
    if node.op == "Slice" and (parts := slices(node)):
        return Track(axis, channels[parts[axis]])
    if node.op == "Pad" and keeps_quantization(node) and (widths := pad_widths(node)) and min(widths[axis]) >= 0:
        is_plain = node.attrs["mode"] == "constant" or not any(widths[axis])
        return Track(axis, np.pad(channels, widths[axis], constant_values=_FIXED)) if is_plain else None
    return _reshaped(track, x, y) if node.op in RESHAPES else None


def _reshaped(track: Track, x: Value, y: Value) -> Track | None:
    """The axis of `y` that holds all of the channels' axis, if there is one."""
    trailing = x.shape[track.axis + 1 :]
    if any(isinstance(dim, str) for dim in trailing):
        return None
    run, below = math.prod(map(int, trailing)), 1
    period = run * track.channels.size
    for axis in reversed(range(y.rank)):
        size = y.shape[axis]
        if isinstance(size, str) or not size * period or run % below:
            break
        if below * size % period == 0:
            return Track(axis, np.tile(np.repeat(track.channels, run // below), below * size // period))
        below *= size
    return None
