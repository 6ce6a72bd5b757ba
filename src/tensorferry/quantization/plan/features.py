"""Features that differ in size by thousands, as the columns of a table do, standardized before they are rounded."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorferry.data import Dataset
from tensorferry.ir import Array, Builder, Graph, Node, Value
from tensorferry.ir.graph import extract
from tensorferry.ir.semantics.families import LOOPS, RESHAPES
from tensorferry.ir.semantics.recurrence import BIAS, as_loop
from tensorferry.quantization.fit.weights import real_bias
from tensorferry.quantization.judge.loss import results
from tensorferry.quantization.plan.channels import channel_axis
from tensorferry.rewrite.affine import AFFINE, affine_of

_WORTH_STANDARDIZING = 16
"""How many times less noise the first layer must get for it."""
_BEFORE_A_LAYER = RESHAPES | AFFINE | {"Concat", "Transpose"}
_MOST_SAMPLES, _MOST_NUMBERS = 200, 2**21


class FirstLayer(NamedTuple):
    """A layer that reads the inputs, and what it meets there."""

    node: Node
    before: list[Node]
    """What only moves, scales and shifts the inputs on their way to it."""
    low: Array
    high: Array

    @property
    def is_uneven(self) -> bool:
        """Whether one scale for all features adds far more noise to its results than each feature's own would."""
        w = _filters(self.node)
        powers = np.square(np.moveaxis(w, 1, 0).reshape(len(self.low), -1), dtype=np.float64).sum(1)
        shared = max(self.high.max(), 0) - min(self.low.min(), 0)
        own = powers @ np.square(self.high - self.low, dtype=np.float64)
        return bool(0 < _WORTH_STANDARDIZING * own < powers[self.high > self.low].sum() * float(shared) ** 2)


def first_layers(graph: Graph, samples: Dataset) -> list[FirstLayer]:
    layers = {node: _nodes_before(graph, node.inputs[0]) for node in graph.nodes if _has_plain_weights(node)}
    found = []
    for node, before in layers.items():
        if before is not None:
            x = node.inputs[0]
            few = list(samples.spread(min(max(_MOST_NUMBERS // x.elements, 8), _MOST_SAMPLES)))
            (arrays,) = results(extract(graph, graph.inputs, [x]), few)
            axis = -1 if node.op in LOOPS else channel_axis(node)
            rows = np.concatenate([np.moveaxis(y, axis, -1).reshape(-1, _filters(node).shape[1]) for y in arrays])
            found += [FirstLayer(node, before, rows.min(0), rows.max(0))] if len(rows) > 1 else []
    return found


def _filters(node: Node) -> Array:
    """With the features on their second axis."""
    return np.asarray(node.inputs[1].array[0]) if node.op in LOOPS else node.inputs[1].array


def _has_plain_weights(node: Node) -> bool:
    if node.op in LOOPS:
        return as_loop(node) is not None
    if node.op not in ("Conv", "Dense") or node.attrs.get("group", 1) > 1 or node.inputs[0].dims is None:
        return False
    return all(value.is_constant for value in node.inputs[1:]) and len(node.inputs[1].uses) == 1


def _nodes_before(graph: Graph, value: Value) -> list[Node] | None:
    nodes: list[Node] = []
    pending = [value]
    for x in pending:
        if node := x.producer:
            computed = [other for other in node.inputs if not other.is_constant]
            if node.op not in _BEFORE_A_LAYER or (node.op != "Concat" and len(computed) != 1):
                return None
            nodes.append(node)
            pending += computed
        elif x not in graph.inputs or x.dtype != "float32":
            return None
    return nodes


def standardize(layer: FirstLayer) -> list[Node]:
    """Gives the nodes that must stay in float: the model's own scaling by feature, and that which this adds."""
    node, x = layer.node, layer.node.inputs[0]
    if not layer.is_uneven:
        return layer.before if any(map(scales_by_feature, layer.before)) else []
    w, spans = _filters(node), layer.high - layer.low
    is_padded = node.op == "Conv" and any(node.attrs.get("pads", (1,)))
    centres = np.zeros_like(spans) if is_padded else (layer.low + layer.high) / 2
    sizes = np.maximum(layer.high - centres, centres - layer.low)
    sizes = np.where(sizes > 0, sizes, np.maximum(np.abs(centres), 1))
    along = (-1, *[1] * (w.ndim - 2))
    b = Builder(node.name)
    node.set_argument(0, b.Mul(x if is_padded else b.Sub(x, centres.reshape(along)), 1 / sizes.reshape(along)))
    source = node.inputs[1]
    node.set_argument(1, Value.constant((w * sizes.reshape(along)).reshape(source.static_shape), source.name))
    _add_to_bias(node, (w * centres.reshape(along).astype(np.float64)).reshape(len(w), -1).sum(1))
    return [*layer.before, *b.created]


def _add_to_bias(node: Node, amounts: Array) -> None:
    if node.op in LOOPS:
        given, both = node.argument(BIAS), np.pad(amounts, (0, len(amounts)))[None]
        node.set_argument(BIAS, Value.constant((both + (given.array if given else 0)).astype(np.float32)))
    else:
        node.set_argument(2, Value.constant((real_bias(node) + amounts).astype(np.float32)))


def scales_by_feature(node: Node) -> bool:
    """By factors or shifts far apart, so that what it reads is uneven."""
    affine = affine_of(node) if node.op in AFFINE else None
    if not affine or not affine.scale.all():
        return False
    spreads = np.abs(1 / affine.scale)
    return bool(
        max(spreads.max(), np.abs(affine.shift / affine.scale).max()) > _WORTH_STANDARDIZING * spreads.min()
    ) and (affine.scale.size > 1 or affine.shift.size > 1)
