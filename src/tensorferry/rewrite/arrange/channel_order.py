"""Channel shuffles, moved into the weights of the layers around them.

Between its convolutions a ShuffleNet only joins, shuffles and splits channels. Each channel is followed from the layer
that makes it to the layers that read it. The maker's filters are then sorted by reader, so that a reader takes one run
of each maker, and the reader's weights are sorted to match.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tensorferry.ir import Array, Builder, Graph, Node, Value
from tensorferry.ir.facts import axes
from tensorferry.ir.graph import discard
from tensorferry.ir.semantics.axes import kept
from tensorferry.ir.semantics.families import UNARY
from tensorferry.rewrite.arrange.cells import constant_cells, has_own_weights, taken_cells
from tensorferry.rewrite.engine.passes import graph_pass

_SEPARATE = UNARY - {"Cast"} | {"AveragePool", "MaxPool", "Pad", "ReduceMean", "Resize"}
"""These treat every channel alike, where they keep that axis."""
_AXIS = 1


class _Channel(NamedTuple):
    source: Value
    place: int


@graph_pass
def absorb_channel_shuffles(graph: Graph) -> Iterator[str]:
    for region in _regions(graph):
        if any(map(_scatters, region)) and (plan := _Plan(region)).is_better():
            plan.apply(graph)
            yield region[0].name


def _picks_channels(node: Node) -> bool:
    values = [*node.inputs[: None if node.op == "Concat" else 1], *node.outputs]
    if not all(x.dims and x.rank == node.output.rank > 2 and isinstance(x.shape[_AXIS], int) for x in values):
        return False
    if any(x.is_constant or x.quant != node.output.quant or (x.quant and x.quant.axis is not None) for x in values):
        return False
    return bool(
        node.attrs["axis"] == _AXIS if node.op == "Concat" else (taken := taken_cells(node)) and taken[0] == _AXIS
    )


def _scatters(node: Node) -> bool:
    taken = taken_cells(node)
    return bool(taken and any((np.diff(cells) != 1).any() for cells in taken[1]))


def _regions(graph: Graph) -> list[list[Node]]:
    """The connected groups of nodes that only pick and join channels, each in an order of execution."""
    nodes = graph.nodes
    if not any(map(_scatters, nodes)):
        return []
    places = {node: place for place, node in enumerate(nodes) if _picks_channels(node)}
    regions, left = [], dict(places)
    while left:
        region = [left.popitem()[0]]
        for node in region:
            touched = [x for x in (*node.inputs, *node.outputs) if not x.is_constant]
            for other in (other for x in touched for other in (x.producer, *x.uses)):
                region += [other] if other and left.pop(other, None) is not None else []
        regions.append(sorted(region, key=places.__getitem__))
    return regions


def _mixes(node: Node) -> bool:
    return node.op == "Conv" and node.attrs["group"] == 1 and has_own_weights(node)


def _keeps_apart(node: Node) -> bool:
    x, y = node.inputs[0], node.output
    if len(node.outputs) > 1 or y.dims is None or y.is_output or (y.quant and y.quant.axis is not None):
        return False
    if not (node.op in _SEPARATE or (node.op == "Conv" and has_own_weights(node))):
        return False
    return (
        all(other.is_constant for other in node.inputs[1:]) and x.dims is not None and axes(node)[_AXIS] == kept(_AXIS)
    )


def _layers_after(readers: Iterable[Node]) -> list[Node] | None:
    """All up to the convolutions that mix the channels; None if anything else would see their order."""
    layers = list(readers)
    for node in layers:
        if not _mixes(node):
            if not _keeps_apart(node):
                return None
            layers += node.output.uses
    return layers


def _layers_before(value: Value) -> list[Node] | None:
    """The same, back to the convolution that makes the channels."""
    layers = []
    while (node := value.producer) and (_mixes(node) or (_keeps_apart(node) and node.inputs[0].sole_consumer)):
        layers.append(node)
        if _mixes(node):
            return layers
        value = node.inputs[0]
    return None


def _reorder_results(node: Node, order: Array) -> None:
    node.output.name, node.output.origin = "", None
    for position, value in enumerate(node.inputs[1:], 1) if node.op == "Conv" else ():
        node.set_argument(position, constant_cells(value, 0, order))


class _Plan:
    def __init__(self, region: list[Node]) -> None:
        self._region, inside = region, set(region)
        channels: dict[Value, list[_Channel]] = {}

        def of(value: Value) -> list[_Channel]:
            return channels.get(value) or [_Channel(value, place) for place in range(value.size(_AXIS))]

        for node in region:
            if taken := taken_cells(node):
                given = of(node.inputs[0])
                channels |= {y: [given[i] for i in cells] for y, cells in zip(node.outputs, taken[1], strict=True)}
            else:
                channels[node.output] = [channel for part in node.inputs for channel in of(part)]
        self._readers = {y: [node for node in y.uses if node not in inside] for y in channels}
        self._exits = {y: own for y, own in channels.items() if y.is_output or self._readers[y]}
        self._after = {y: None if y.is_output else _layers_after(self._readers[y]) for y in self._exits}
        wanted: dict[_Channel, list[int]] = {}
        for number, own in enumerate(self._exits.values()):
            for channel in own:
                wanted.setdefault(channel, []).append(number)
        self._before: dict[Value, list[Node]] = {}
        self._orders: dict[Value, Array] = {}
        for source in dict.fromkeys(channel.source for channel in wanted):
            order = list(range(source.size(_AXIS)))
            if not source.is_output and inside.issuperset(source.uses) and (layers := _layers_before(source)):
                self._before[source] = layers
                order.sort(key=lambda place: wanted.get(_Channel(source, place), []))
            self._orders[source] = np.array(order)
        self._runs = {y: self._runs_of(own) for y, own in self._exits.items()}

    def _runs_of(self, channels: list[_Channel]) -> list[tuple[Value, Array]]:
        """The runs of neighbouring cells that hold these channels once the sources are sorted."""
        runs = []
        for source in dict.fromkeys(channel.source for channel in channels):
            cells = np.flatnonzero(
                np.isin(self._orders[source], [one.place for one in channels if one.source is source])
            )
            runs += [(source, run) for run in np.split(cells, np.flatnonzero(np.diff(cells) != 1) + 1)]
        return runs

    def _order_of(self, y: Value) -> Array:
        """For each channel that an exit gets, its place in the source's tensor."""
        places = {channel: place for place, channel in enumerate(self._exits[y])}
        return np.array(
            [places[_Channel(x, cell)] for x, run in self._runs[y] for cell in self._orders[x][run].tolist()]
        )

    def is_better(self) -> bool:
        if any(not own or len(set(own)) < len(own) for own in self._exits.values()):
            return False
        if any(len(runs) > 2 * len({source for source, _ in runs}) for runs in self._runs.values()):
            return False
        gathers = sum(not self._after[y] and (np.diff(self._order_of(y)) != 1).any() for y in self._exits)
        return bool(gathers < sum(map(_scatters, self._region)))

    def apply(self, graph: Graph) -> None:
        b = Builder(self._region[0].name)
        for source, layers in self._before.items():
            for node in layers:
                _reorder_results(node, self._orders[source])
        joined = {}
        for y, runs in self._runs.items():
            parts = [b.slice(x, {_AXIS: slice(int(run[0]), int(run[-1]) + 1)}) for x, run in runs]
            joined[y] = b.Concat(*parts, axis=_AXIS) if len(parts) > 1 else parts[0]
        for y, new in joined.items():
            order = self._order_of(y)
            if not (layers_after := self._after[y]):
                graph.replace(y, b.Gather(new, np.argsort(order), axis=_AXIS) if (np.diff(order) != 1).any() else new)
                continue
            for node in layers_after:
                if _mixes(node):
                    node.set_argument(1, constant_cells(node.inputs[1], 1, order))
                else:
                    _reorder_results(node, order)
            for reader in self._readers[y]:
                reader.replace_input(y, new)
        discard(self._region)
