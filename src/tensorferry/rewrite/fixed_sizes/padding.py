"""Rebuilds a detector so that every tensor has a fixed size. Outputs are padded with zeros, and followed by a count."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from tensorferry.errors import Declined, InvalidModelError, UnsupportedError, require
from tensorferry.ir import Builder, Graph, Node, Origin, Value
from tensorferry.ir.naming import Namer
from tensorferry.ir.ops.composites import SUPPRESSION
from tensorferry.ir.replay import replay
from tensorferry.rewrite import apply_rules
from tensorferry.rewrite.duplicates import merge_duplicates
from tensorferry.rewrite.engine.rules import REGISTRY
from tensorferry.rewrite.fixed_sizes import selection  # noqa: F401  # It fills the table.
from tensorferry.rewrite.fixed_sizes.arithmetic import with_known_size
from tensorferry.rewrite.fixed_sizes.operators import PADDED
from tensorferry.rewrite.fixed_sizes.tensors import Counts, Padded, dim_of
from tensorferry.rewrite.folding import fold_built
from tensorferry.rewrite.lower.legalize import decompose
from tensorferry.rewrite.simplify import CLEAN_UP

PADDING = "padding"
"""The key of a `Padding` in a graph's metadata."""


class Padding(NamedTuple):
    source: Graph
    counted: list[tuple[int, int]]
    """For each output that was added, an output of the source and the axis whose size it gives."""


@REGISTRY.add
def pad_detections(source: Graph) -> Graph:
    """A new graph, for one with inputs of fixed shapes. Raises `UnsupportedError` with the node that is in the way."""
    graph, counts = source.copy(), Counts()
    decompose(graph, _can_be_padded)
    apply_rules(graph, CLEAN_UP)
    merge_duplicates(graph)  # Equal masks become one, and so do their counts.
    twins = {value: Padded.whole(value.detached()) for value in graph.values if not value.producer}
    for node in graph.nodes:
        counts.b = Builder(node.name)
        try:
            results = _padded(counts, node, [twins[value] if value else None for value in node.arguments])
        except (UnsupportedError, InvalidModelError) as error:
            problem = f"{node}: {error.message}"
            raise UnsupportedError("the detections cannot be given a fixed size", problems=[problem]) from None
        for old, new in zip(node.outputs, results, strict=False):
            if not new.open_axes and new.data.producer in counts.b.created:
                new.data.name, new.data.origin = old.name, old.origin
            twins[old] = new
    padded = _with_counts(counts, source, [twins[x].data for x in graph.inputs], [twins[y] for y in graph.outputs])
    for value in padded.values:
        value.symbolic = None
    padded.prune()
    return padded.with_origins()


def _can_be_padded(node: Node) -> bool:
    is_fixed = all(value.is_static for value in (*node.inputs, *node.outputs))
    return node.op != SUPPRESSION and (is_fixed or node.op in PADDED)


def _padded(counts: Counts, node: Node, operands: list[Padded | None]) -> list[Padded]:
    b = counts.b
    if not any(x.open_axes for x in operands if x):
        with contextlib.suppress(Declined):
            results = fold_built(b, replay(b, node, [x.data if x else None for x in operands]))
            if all(y.is_static for y in results):
                return [Padded.whole(with_known_size(counts, y)) for y in results]
    require(node.op in PADDED, "it is not supported on a tensor of open size")
    found = PADDED[node.op](counts, node, *operands)
    padded = [found] if isinstance(found, Padded) else found
    return [Padded(b.stored_as(y.data, old.quant), y.sizes) for y, old in zip(padded, node.outputs, strict=False)]


def _with_counts(counts: Counts, source: Graph, inputs: list[Value], outputs: list[Padded]) -> Graph:
    counts.b = b = Builder("padding")
    counted: dict[object, tuple[int, int]] = {}
    for place, y in enumerate(outputs):
        for axis in y.open_axes:
            counted.setdefault(dim_of(y.sizes[axis]), (place, axis))
    sizes = [b.reshape(b.cast(outputs[place].sizes[axis], "int32"), (1,)) for place, axis in counted.values()]
    graph = Graph(inputs, [*(b.stored_as(counts.masked(y), y.data.quant) for y in outputs), *sizes])
    graph.take_settings(source)
    for old, new in zip(source.outputs, graph.outputs, strict=False):
        new.name, new.origin = old.name, old.origin
    namer = Namer()
    for value in source.values:
        namer(value.name)
    for (place, axis), count in zip(counted.values(), graph.outputs[len(outputs) :], strict=True):
        count.name = namer("count" if len(counted) == 1 else f"{source.outputs[place].name}_count")
        count.origin, own = Origin(count.name), dim_of(outputs[place].sizes[axis])
        names = [old.label for old, y in zip(source.outputs, outputs, strict=True) if own in map(dim_of, y.sizes)]
        graph.notes.append(
            f"the new output '{count.name}' says how many of the {graph.outputs[place].size(axis)} entries "
            f"of {', '.join(names)} are filled; the others are zeros"
        )
    graph.metadata[PADDING] = Padding(source, list(counted.values()))
    return graph
