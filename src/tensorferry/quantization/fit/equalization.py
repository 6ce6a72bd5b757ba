"""Multiplies channels in the layer that makes them and divides them in those that read them, so that they share a
scale better. The float model computes what it did before."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tensorferry.ir import Array, Graph, Node, Value
from tensorferry.ir.walks import source_of
from tensorferry.quantization.calibrate.statistics import Extremes
from tensorferry.quantization.plan.channels import Channels, channel_axis

_NARROWEST = 1 / 16
"""A channel is taken to span at least this share of its tensor's range."""
_UNEVEN_PARTS = 1 / 4
_SWEEPS, _MOST_WEIGHT_FACTOR = 4, 64.0


def for_activations(channels: Channels, extremes: Mapping[Value, Extremes]) -> Array:
    """A factor for each channel's number. Going all the way to equal ranges would move the trouble into the weights."""
    shares, lifts = np.zeros(channels.count), np.ones(channels.count)
    for value, seen in extremes.items():
        if track := channels.tracks.get(value):
            for part in _parts(value, track.axis):
                own = Extremes(seen.low[part], seen.high[part])
                low, high = own.range()
                np.maximum.at(shares, track.channels[part], np.maximum(own.low / (low or -1), own.high / (high or 1)))
                if 0 < (share := own.magnitudes.max() / (seen.magnitudes.max() or 1)) < _UNEVEN_PARTS:
                    lifts[track.channels[part]] = 1 / share
    return _allowed(lifts / np.sqrt(np.maximum(shares, _NARROWEST)), channels, extremes)


def _parts(value: Value, axis: int) -> list[slice]:
    """The channels of each branch of a Concat, or else all of them."""
    value = source_of(value, lambda node: node.op in ("Clip", "MaxPool", "Relu"))
    if not (node := value.produced_by("Concat")) or node.attrs["axis"] != axis:
        return [slice(None)]
    ends = np.cumsum([part.size(axis) for part in node.inputs]).tolist()
    return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False) if end > start]


def for_weights(channels: Channels, extremes: Mapping[Value, Extremes]) -> Array:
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
        factors = _allowed(factors, channels, extremes)
    return factors


def _allowed(factors: Array, channels: Channels, extremes: Mapping[Value, Extremes]) -> Array:
    """A channel that a ReLU6 caps may only grow, and not beyond the cap."""
    most, least = np.full(channels.count, np.inf), np.zeros(channels.count)
    for value in channels.capped:
        numbers = channels.tracks[value].channels
        least[numbers] = 1
        np.minimum.at(most, numbers, 6 / np.maximum(extremes[value].high, 6 * _NARROWEST))
    most[0] = least[0] = 1
    return np.asarray(np.clip(factors, least, most))


def _read_channels(node: Node, channels: Channels) -> Array | None:
    track = channels.tracks.get(node.inputs[0])
    return track.channels if track and track.axis == channel_axis(node) else None


def _scaled_weights(node: Node, channels: Channels, factors: Array) -> Array:
    w, groups, numbers = node.inputs[1].array, node.attrs.get("group", 1), _read_channels(node, channels)
    ratios = factors[channels.tracks[node.output].channels].reshape(groups, -1, 1)
    if numbers is not None:
        ratios = ratios / factors[numbers].reshape(groups, 1, -1)
    return np.asarray(w * ratios.astype(np.float32).reshape(len(w), -1, *[1] * (w.ndim - 2)))


def equalized(graph: Graph, channels: Channels, factors: Array) -> tuple[Graph, dict[str, Array]]:
    """A copy with the same names, and the factors of each tensor that is changed."""
    result, twins = graph.clone()
    for node in channels.layers:
        twin, bias = twins[node.output].producer, node.argument(2)
        assert twin
        twin.inputs[1].data = _scaled_weights(node, channels, factors)
        if bias:
            own = factors[channels.tracks[node.output].channels]
            twin.set_argument(2, Value.constant((bias.array * own).astype(np.float32), bias.name))
    changed = {value.name: factors[track.channels] for value, track in channels.tracks.items()}
    return result, {name: own for name, own in changed.items() if (own != 1).any()}
