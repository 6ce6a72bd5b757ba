"""Which conversions give a detector's results a fixed size."""

from __future__ import annotations

from collections.abc import Collection

from tensorferry.errors import UnsupportedError
from tensorferry.formats.base import Format
from tensorferry.ir import Graph
from tensorferry.ir.heads import find_head, suppresses
from tensorferry.ir.ops.composites import SUPPRESSION


def with_fixed_detections(graph: Graph, writer: Format, skipped: Collection[str]) -> Graph:
    """A format that has open sizes keeps them for its own models, for bare indices, and where padding fails."""
    if not writer.pads_detections or graph.state or not all(value.is_static for value in graph.inputs):
        return graph
    nodes, is_needed = graph.nodes, writer.needs_fixed_shapes
    is_open = any(not node.output.is_static or (is_needed and node.op == SUPPRESSION) for node in nodes)
    if not is_open or writer.name in graph.metadata or not (any(map(suppresses, nodes)) or find_head(graph)):
        return graph
    from tensorferry.rewrite.fixed_sizes.padding import PADDING, pad_detections

    if pad_detections.__name__ in skipped:
        return graph
    try:
        padded = pad_detections(graph)
    except UnsupportedError as error:
        if is_needed:
            error.hint = "--outputs converts the part before that"
            raise
        if not all(value.is_static for value in graph.outputs):
            graph.notes.append(f"the detections keep their open size, because of {error.problems[0]}")
        return graph
    has_boxes = any(value.dtype.kind == "f" and value.rank > 1 for value in padded.outputs)
    return padded if is_needed or has_boxes or not padded.metadata[PADDING].counted else graph
