"""Multiplies channels in the layer that makes them and divides them in those that read them, so that they share a
scale better. The float model computes what it did before."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from tensorferry.ir import Array, Builder, Graph, Node, Value
from tensorferry.ir.naming import assign_names
from tensorferry.ir.walks import source_of
from tensorferry.quantization.calibrate.ranges import FLAT_SIGMOID
from tensorferry.quantization.calibrate.statistics import Extremes
from tensorferry.quantization.plan.channels import Channels, channel_axis, is_gate
from tensorferry.quantization.schemes import Range

_NARROWEST = 1 / 64
"""A channel is taken to span at least this share of its tensor's range."""
_MOST_DOUBT = 16
_UNEVEN_PARTS = _SHORTEST_SIDE = 1 / 4
_WORTH_A_PRODUCT = 1.5
"""The typical factor from which a gate's channels are worth the operators that restore them."""
_SWEEPS, _MOST_WEIGHT_FACTOR = 4, 64.0


def for_activations(
    channels: Channels, extremes: Mapping[Value, Extremes], steady: Mapping[str, Extremes], *, has_filter_scales: bool
) -> Array:
    """A factor for each channel's number.

    Channels whose weights share a scale go half the way, since equal ranges would move the trouble into those.
    """
    shares, lifts = np.zeros(channels.count), np.ones(channels.count)
    for value, seen in extremes.items():
        if track := channels.tracks.get(value):
            for part in _parts(value, track.axis):
                own = Extremes(seen.low[part], seen.high[part])
                low, high = own.range()
                # A side that is short beside the other, like a hard-swish's negative one, grows at little cost.
                low, high = min(low, -high * _SHORTEST_SIDE), max(high, -low * _SHORTEST_SIDE)
                share_of_range = np.maximum(own.low / (low or -1), own.high / (high or 1))
                # Where half of the samples reach half as far, others may well reach twice as far.
                lesser = (steady.get(value.name, seen) & seen).magnitudes[part]
                doubt = own.magnitudes / np.maximum(lesser, own.magnitudes / _MOST_DOUBT + np.finfo(np.float32).tiny)
                np.maximum.at(shares, track.channels[part], share_of_range * doubt)
                if 0 < (share := own.magnitudes.max() / (seen.magnitudes.max() or 1)) < _UNEVEN_PARTS:
                    lifts[track.channels[part]] = 1 / share
    factors = lifts / np.clip(shares, _NARROWEST, 1) ** np.where(_are_mixed(channels) | (not has_filter_scales), 0.5, 1)
    for node, value in channels.restoring:
        numbers = channels.tracks[value].channels
        if is_gate(node) and np.median(factors[numbers]) < _WORTH_A_PRODUCT:
            factors[numbers] = 1
    return _with_fixed_channel(factors)


def _are_mixed(channels: Channels) -> Array:
    """For each channel, whether a layer sums it with others. A depthwise filter takes any factor into its own scale."""
    found = np.zeros(channels.count, bool)
    for node in channels.layers:
        if node.inputs[1].size(1) > 1 and (numbers := _read_channels(node, channels)) is not None:
            found[numbers] = True
    return found


def _with_fixed_channel(factors: Array) -> Array:
    return np.concatenate([[1.0], factors[1:]])


def _parts(value: Value, axis: int) -> list[slice]:
    """The channels of each branch of a Concat, or else all of them."""
    value = source_of(value, lambda node: node.op in ("Clip", "MaxPool", "Relu"))
    if not (node := value.produced_by("Concat")) or node.attrs["axis"] != axis:
        return [slice(None)]
    ends = np.cumsum([part.size(axis) for part in node.inputs]).tolist()
    return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False) if end > start]


def for_weights(channels: Channels) -> Array:
    """For weights with one scale: a filter and the weights that read its result get equal shares of their ranges."""
    factors = np.ones(channels.count)
    for _ in range(_SWEEPS):
        making, reading = np.zeros(channels.count), np.zeros(channels.count)
        for node in channels.layers:
            sizes = np.abs(_scaled_weights(node, channels, factors))
            groups = node.attrs.get("group", 1)
            sizes = sizes.reshape(groups, -1, sizes.shape[1], sizes[0, 0].size).max(3) / (sizes.max() or 1)
            np.maximum.at(making, channels.tracks[node.output].channels, sizes.max(2).ravel())
            if (numbers := _read_channels(node, channels)) is not None:
                np.maximum.at(reading, numbers, sizes.max(1).ravel())
        steps = np.sqrt(np.divide(reading, making, out=np.ones_like(making), where=making * reading > 0))
        factors = np.clip(factors * np.sqrt(steps), 1 / _MOST_WEIGHT_FACTOR, _MOST_WEIGHT_FACTOR)
        factors = _with_fixed_channel(factors)
    return factors


def _read_channels(node: Node, channels: Channels) -> Array | None:
    track = channels.tracks.get(node.inputs[0])
    return track.channels if track and track.axis == channel_axis(node) else None


def _scaled_weights(node: Node, channels: Channels, factors: Array) -> Array:
    w, groups, numbers = node.inputs[1].array, node.attrs.get("group", 1), _read_channels(node, channels)
    ratios = factors[channels.tracks[node.output].channels].reshape(groups, -1, 1)
    if numbers is not None:
        ratios = ratios / factors[numbers].reshape(groups, 1, -1)
    return np.asarray(w * ratios.astype(np.float32).reshape(len(w), -1, *[1] * (w.ndim - 2)))


class Variant(NamedTuple):
    """A float graph that computes what the source does."""

    graph: Graph
    factors: Mapping[str, Array] = {}
    """Of each tensor that is not the source's."""
    ranges: Mapping[str, Range] = {}
    """Of the tensors that it adds. Those that stay in float have none."""
    in_float: Collection[str] = ()


def equalized(graph: Graph, channels: Channels, factors: Array, seen: Mapping[str, Extremes]) -> Variant:
    """A copy with the same names."""
    result, twins = graph.clone()
    for node in channels.layers:
        twin, bias = twins[node.output].producer, node.argument(2)
        assert twin
        twin.inputs[1].data = _scaled_weights(node, channels, factors)
        if bias:
            own = factors[channels.tracks[node.output].channels]
            twin.set_argument(2, Value.constant((bias.array * own).astype(np.float32), bias.name))
    scaled = {value.name: factors[track.channels] for value, track in channels.tracks.items()}
    changed = {name: own for name, own in scaled.items() if (own != 1).any()}
    bounds: dict[Value, Range | None] = {}
    for node, value in channels.restoring:
        if value.name in changed and (reader := twins[node.output].producer):
            inverse = (1 / changed[value.name]).reshape(-1, *[1] * (value.rank - 1 - channels.tracks[value].axis))
            x = reader.inputs[node.inputs.index(value)]  # Restoring the one before may have replaced its twin.
            bounds |= _restore(result, reader, x, inverse.astype(np.float32), seen[value.name].range())
    assign_names(result)
    ranges = {value.name: own for value, own in bounds.items() if own}
    return Variant(result, changed, ranges, [value.name for value, own in bounds.items() if not own])


def _restore(graph: Graph, reader: Node, x: Value, inverse: Array, seen: Range) -> dict[Value, Range | None]:
    """Gives `reader` the numbers of `x` as they were. Returns the range of each new tensor, or None if it is float."""
    b = Builder(reader.name)
    if reader.op == "HardSwish":
        ramp = b.Mul(x, inverse / 6)
        lifted = b.Add(ramp, 0.5)
        gate = b.Min(rectified := b.Relu(lifted), 1)
        graph.replace(reader.output, b.Mul(x, gate))
        return {ramp: (-0.5, 0.5), **dict.fromkeys((lifted, rectified, gate), (0.0, 1.0))}
    bounds = (max(seen[0], -FLAT_SIGMOID), min(seen[1], FLAT_SIGMOID)) if is_gate(reader) else None
    reader.replace_input(x, restored := b.Mul(x, inverse))
    return {restored: bounds}
