"""Which of a detector's results hang on a near tie: between two scores, or of a score or an overlap with its threshold.

Two right runtimes may decide those differently. They are found by running the head with noise on what it compares.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tensorferry.execute.floating import ExecutionError, FloatExecutor
from tensorferry.ir import Array, Builder, Graph, Node, Value
from tensorferry.ir.heads import SUPPRESSIONS, find_head
from tensorferry.ir.ops.detection import POSTPROCESS, SELECT
from tensorferry.ir.semantics.arguments import keeps_quantization
from tensorferry.rewrite.subgraphs import CONTROL_FLOW

FLOAT_NOISE, INTEGER_NOISE = 1e-5, 0.1
"""Relative to each number."""
_TRIALS = 24
"""A tie stays as it is in half of them."""
_TIE_BREAKER = np.float32(1e-30)
_MOVED_PER_NOISE = 2.5
"""TopK passes the noise on, which is no change of choice."""
_CHOICES = {SELECT: 0, "TopK": 1}
"""The result that says which entry each row holds."""
_COMPARING = SUPPRESSIONS | CONTROL_FLOW | {"ArgMax", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "TopK"}
_EXACT = ("Cast", "Concat", "Requantize", "TopK", "Where")


def settled_outputs(
    graph: Graph, inputs: Sequence[Array], wanted: Sequence[Array], found: Sequence[Array], noise: float
) -> list[Array]:
    """`found`, with what is `wanted` wherever a near tie decides. Without a head, that is nowhere."""
    if not (head := find_head(graph)):
        return list(found)
    places = [place for place, value in enumerate(graph.outputs) if value.producer in head.nodes]
    try:
        given = FloatExecutor(graph, head.inputs).evaluate(inputs)
        masks = _unsettled(graph.extract(head.inputs, [graph.outputs[i] for i in places]), given, noise, False)
    except ExecutionError:
        return list(found)
    results = list(found)
    for place, mask in zip(places, masks, strict=True):
        origin = graph.outputs[place].origin
        results[place] = _merged(origin.to_source(mask) if origin and mask.ndim else mask, wanted[place], found[place])
    return results


def settled_layer(
    graph: Graph, value: Value, seen: Mapping[Value, Array], expected: Array, got: Array, orders_ties: bool
) -> Array:
    """The same for one tensor. Scores that were `seen` are known exactly, and get no noise if ties have an order."""
    head = find_head(graph)
    if not head or value.producer not in head.nodes:
        return got
    nodes = graph.between([x for x in seen if x is not value], [value])
    inputs = list({x: None for node in nodes for x in node.inputs if x in seen})
    (mask,) = _unsettled(graph.extract(inputs, [value]), [seen[x] for x in inputs], FLOAT_NOISE, orders_ties)
    return _merged(mask, expected, got)


def _merged(mask: Array, wanted: Array, found: Array) -> Array:
    if mask.shape == wanted.shape == found.shape:
        return np.where(mask, wanted, found)
    return wanted if not mask.ndim and mask else found


def _unsettled(head: Graph, inputs: Sequence[Array], noise: float, are_exact: bool) -> list[Array]:
    """For each output, a mask; a single True if even its shape changes."""
    graph, count = head.copy(), len(head.outputs)
    for node in graph.nodes:
        if node.op == POSTPROCESS:
            are_exact &= node.attrs["max_classes_per_detection"] == 1  # LiteRT lists equal classes in any order.
            for old, new in zip(node.outputs, Builder(node.name).expand(node), strict=True):
                graph.replace(old, new)
    fetch = [*graph.outputs, *(node.outputs[_CHOICES[node.op]] for node in graph.nodes if node.op in _CHOICES)]
    plain = FloatExecutor(graph, fetch).evaluate(inputs)
    _add_noise(graph, noise, are_exact)
    noisy, masks = FloatExecutor(graph, fetch), [np.zeros(y.shape, bool) for y in plain]
    for _ in range(_TRIALS):
        for place, (before, after) in enumerate(zip(plain, noisy.evaluate(inputs), strict=True)):
            if before.shape != after.shape or masks[place].shape != before.shape:
                masks[place] = np.array(True)
            else:
                reach = _MOVED_PER_NOISE * noise * (before.dtype.kind == "f")
                masks[place] = masks[place] | ~np.isclose(after, before, rtol=reach, atol=0, equal_nan=True)
    return [_with_whole_rows(masks[place], plain[place], masks[count:]) for place in range(count)]


def _with_whole_rows(mask: Array, y: Array, choices: Sequence[Array]) -> Array:
    """Other boxes may share a class or an edge by chance. Of a row that changes hands, only a sorted score holds."""
    for rows in choices:
        if mask.shape == y.shape and y.size and rows.ndim and rows.size in np.cumprod(y.shape):
            table = y.reshape(*rows.shape, -1).astype(np.float64)
            is_falling = (np.diff(table, axis=-2) <= 0).all(-2, keepdims=True)
            is_score = is_falling & (table != np.round(table)).any(-2, keepdims=True)
            mask = mask | (rows[..., None] & ~is_score).reshape(y.shape)
    return mask


def _add_noise(graph: Graph, noise: float, are_exact: bool) -> None:
    inexact: set[Value] = set() if are_exact else set(graph.inputs)
    for seed, node in enumerate(graph.nodes):
        if not (_is_exact(node) and inexact.isdisjoint(node.inputs)):
            inexact.update(value for value in node.outputs if value.dtype.kind == "f")
        for place, x in enumerate(node.arguments if node.op in _COMPARING else ()):
            is_boxes = node.op in SUPPRESSIONS and place == 0  # Runtimes round overlaps differently.
            if x and x.dtype == "float32" and (x in inexact or is_boxes):
                b = Builder(node.name)
                draws = b.RandomUniformLike(x, low=-1.0, high=1.0, seed=float(8 * seed + place))
                node.set_argument(place, b.Add(b.Mul(x, b.Add(b.Mul(draws, noise), 1)), b.Mul(draws, _TIE_BREAKER)))


def _is_exact(node: Node) -> bool:
    return keeps_quantization(node) or node.op in _EXACT
