"""Removes the channels that interval arithmetic proves constant, and those that nothing uses."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tensorferry.ir import Array, Graph, Node, Value
from tensorferry.ir.facts import axes
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.axes import Role
from tensorferry.ir.semantics.families import RESHAPES, UNARY
from tensorferry.rewrite.arrange.cells import constant_cells
from tensorferry.rewrite.engine.passes import graph_pass
from tensorferry.rewrite.lower.integers import bias_quantization

_FOLLOWED = (
    UNARY
    | RESHAPES
    | {
        *("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"),
        *("Pad", "ReduceMax", "ReduceMean", "ReduceMin", "Transpose"),
    }
)
"""Beside a depthwise Conv: the operators that `_passed` can bound, and `_remove` can give fewer channels."""
_LEAST_SHARE = 1 / 32
"""Removing fewer of a layer's channels saves less than an odd count costs vector kernels."""
_NEAR_A_TIE = 1e-3
"""In steps. Runtimes may round such a number either way."""


class _Range(NamedTuple):
    """The least and the greatest real number of each channel."""

    low: Array
    high: Array

    def with_zero(self) -> _Range:
        return _Range(np.minimum(self.low, 0), np.maximum(self.high, 0))

    def widened(self, margin: Array | float) -> _Range:
        return _Range(self.low - margin, self.high + margin)


@dataclass
class _Bundle:
    """Channels from the layer that makes them, through nodes that keep them apart, to the layers that mix them."""

    source: Node
    axes: dict[Value, int]
    readers: list[Node] = field(default_factory=list)
    escapes: bool = False
    """Whether anything else sees them."""


@graph_pass
def prune_channels(graph: Graph) -> Iterator[str]:
    """For a simplified graph. Integer results stay the same. A value that loses channels loses its origin."""
    graph.prune()
    bundles, ranges = _analyse(graph)
    # Later layers go first, since what only their dead channels read is dead too.
    for bundle in reversed(bundles):
        if bundle.escapes or any(value.is_output for value in bundle.axes):
            continue
        needed = np.any([_needed(reader, ranges[reader.inputs[0]]) for reader in bundle.readers], axis=0)
        needed[0] |= not needed.any()
        if (~needed).mean() >= _LEAST_SHARE:
            _remove(bundle, needed, ranges)
            yield bundle.source.name


def _has_weights(node: Node) -> bool:
    if node.op not in ("Conv", "Dense") or node.output.dtype != "float32" or node.inputs[0].dims is None:
        return False
    w = node.inputs[1]
    is_plain = w.elements > 0 and (not w.quant or (w.quant.axis in (None, 0) and not w.quant.block_size))
    return is_plain and all(value.is_constant for value in node.inputs[1:]) and bool(np.isfinite(w.array).all())


def _mixes(node: Node) -> bool:
    return _has_weights(node) and node.attrs.get("group", 1) == 1


def _axis_of(node: Node) -> int:
    return 1 if node.op == "Conv" else node.output.rank - 1


def _is_padded(node: Node) -> bool:
    return any(node.attrs.get("pads", ())) or node.attrs.get("auto_pad", "NOTSET").startswith("SAME")


def _axis_after(node: Node, axis: int) -> int | None:
    """Where the channels of the first input go, if each result depends on one of them alone."""
    x, y = node.inputs[0], node.output
    if len(node.outputs) > 1 or y.dims is None or y.dtype != "float32" or (y.quant and y.quant.axis is not None):
        return None
    is_followed = node.op in _FOLLOWED or (axis == 1 and node.op == "Conv" and _has_weights(node))
    if not is_followed or (node.op in RESHAPES and not (x.is_static and y.is_static and x.size(axis) > 1)):
        return None
    after = axes(node)[axis]
    return after.to if after.role is Role.KEPT else None


def _analyse(graph: Graph) -> tuple[list[_Bundle], dict[Value, _Range]]:
    bundles: list[_Bundle] = []
    bundle_of: dict[Value, _Bundle] = {}
    ranges: dict[Value, _Range] = {}
    for node in graph.nodes:
        if not node.inputs:
            continue
        x, y = node.inputs[0], node.output
        for other in node.inputs[1:]:
            if other in bundle_of:
                bundle_of[other].escapes = True
        bundle = bundle_of.get(x)
        if _mixes(node):
            if bundle and bundle.axes[x] == _axis_of(node):
                bundle.readers.append(node)
                given = ranges[x]
            else:
                given = _stored(x, _anything(node.inputs[1].size(1)))
                if bundle:
                    bundle.escapes = True
            bundles.append(_Bundle(node, {y: _axis_of(node)}, escapes=bool(y.quant and y.quant.axis is not None)))
            bundle_of[y], ranges[y] = bundles[-1], _stored(y, _weighted(node, given))
        elif bundle and (axis := _axis_after(node, bundle.axes[x])) is not None:
            bundle.axes[y], bundle_of[y], ranges[y] = axis, bundle, _stored(y, _passed(node, ranges[x]))
        elif bundle:
            bundle.escapes = True
    return bundles, ranges


def _anything(channels: int) -> _Range:
    return _Range(np.full(channels, -np.inf), np.full(channels, np.inf))


def _stored(value: Value, exact: _Range) -> _Range:
    quant = value.quant
    if not quant:
        return exact
    if quant.axis is not None or not quant.scale:
        return _anything(len(exact.low))
    scale, limits = float(quant.scale), np.array(quant.limits) - quant.zero_point
    steps = _Range(exact.low / scale, exact.high / scale).widened(_NEAR_A_TIE)
    return _Range(*(np.clip(np.rint(end), *limits) * scale for end in steps))


def _filters(node: Node) -> Array:
    """[outputs, inputs, taps], in real numbers."""
    w = node.inputs[1]
    return w.array.reshape(w.size(0), w.size(1), -1)


def _weighted(node: Node, given: _Range) -> _Range:
    given, filters, bias = given.with_zero() if _is_padded(node) else given, _filters(node), node.argument(2)
    up, down = (side(filters, 0).sum(2, dtype=np.float64) for side in (np.maximum, np.minimum))
    shape = (-1, 1) if node.attrs.get("group", 1) > 1 else (1, -1)

    def total(factors: Array, ends: Array) -> Array:
        return np.asarray((factors * np.where(factors == 0, 0, ends.reshape(shape))).sum(1))

    offset = bias.array.reshape(-1) if bias else 0
    low, high = total(up, given.low) + total(down, given.high), total(up, given.high) + total(down, given.low)
    x, w = node.inputs[0].quant, node.inputs[1].quant
    # Integer kernels round the bias, and round the result twice.
    return _Range(low + offset, high + offset).widened(2 * x.scale.max() * w.scale if x and w else 0)


def _passed(node: Node, given: _Range) -> _Range:
    x = node.inputs[0]
    if node.op == "Conv":
        return _weighted(node, given)
    if x.quant and x.quant != node.output.quant:
        given = given.widened(float(x.quant.scale.max()))
    if bounds := arguments.clamp_bounds(node):
        return _Range(np.clip(given.low, *bounds), np.clip(given.high, *bounds))
    if node.op == "Pad" or node.attrs.get("count_include_pad"):
        is_known = node.op != "Pad" or arguments.keeps_quantization(node)
        return given.with_zero() if is_known else _anything(len(given.low))
    return _anything(len(given.low)) if node.op in UNARY - {"Identity", "Requantize"} else given


def _can_take_constants(reader: Node) -> bool:
    """Whether its bias can stand in for a constant input exactly."""
    x, w, bias = reader.inputs[0].quant, reader.inputs[1].quant, reader.argument(2)
    if _is_padded(reader) or (bias and bias.elements != reader.inputs[1].size(0)):
        return False
    if not x or not w:
        return not w and not (bias and bias.quant)
    wanted = bias_quantization(x, w).scale
    is_aligned = bias and bias.quant and bias.quant.bits >= 32 and np.allclose(bias.quant.scale, wanted, 1e-5, 0)
    has_room = not bias or np.abs(bias.stored.astype(np.float64)).max() <= 2**30 + 2**29
    return x.bits == w.bits == 8 and _filters(reader)[0].size < 2**13 and has_room and bool(not bias or is_aligned)


def _needed(reader: Node, given: _Range) -> Array:
    is_constant = (given.low == given.high) & np.isfinite(given.low)
    return np.asarray(_filters(reader).any((0, 2)) & ~(is_constant & ((given.low == 0) | _can_take_constants(reader))))


def _take(node: Node, position: int, kept: Array, axis: int) -> None:
    value = node.argument(position)
    if value and value.elements > 1:
        node.set_argument(position, constant_cells(value, axis, np.flatnonzero(kept)))


def _fold_into_bias(reader: Node, constants: Array) -> None:
    (x, w), bias = reader.inputs[:2], reader.argument(2)
    if x.quant and w.quant:
        steps = w.stored.astype(np.int64) - w.quant.broadcast(w.rank)[1]
        extra = steps.reshape(w.size(0), w.size(1), -1).sum(2) @ np.rint(constants / x.quant.scale).astype(np.int64)
        quant = bias.quant if bias else bias_quantization(x.quant, w.quant)
    else:
        extra, quant = _filters(reader).sum(2, dtype=np.float64) @ constants, None
    if extra.any():
        total = (extra + (bias.stored if bias else 0)).astype(quant.dtype if quant else np.float32)
        reader.set_argument(2, Value.constant(total, bias.name if bias else "", quant=quant))


def _remove(bundle: _Bundle, kept: Array, ranges: dict[Value, _Range]) -> None:
    for reader in bundle.readers:
        is_read = _filters(reader).any((0, 2))
        _fold_into_bias(reader, np.where(is_read & ~kept, ranges[reader.inputs[0]].low, 0))
        _take(reader, 1, kept, 1)
    for value, axis in bundle.axes.items():
        node = value.producer
        assert node is not None
        value.dims, value.origin = (*value.shape[:axis], int(kept.sum()), *value.shape[axis + 1 :]), None
        if node.op in ("Conv", "Dense"):
            _take(node, 1, kept, 0)
            _take(node, 2, kept, 0)
        if node.op == "Conv" and node is not bundle.source:
            node.attrs["group"] = value.shape[1]
        if node.op in RESHAPES:
            node.op, node.attrs = "Reshape", {"allowzero": 0}
            node.set_argument(1, Value.constant(np.array(value.shape, np.int64)))
