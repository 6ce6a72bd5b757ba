"""A detector's head: what decodes its last layers' results and chooses among them."""

from __future__ import annotations

from typing import NamedTuple

import onnx

from tensorferry.ir.graph import Graph, nodes_between
from tensorferry.ir.nodes import Node, Value
from tensorferry.ir.ops.composites import SUPPRESSION
from tensorferry.ir.ops.detection import POSTPROCESS, SELECT
from tensorferry.ir.semantics.families import MOVEMENT
from tensorferry.ir.walks import readers_of

SUPPRESSIONS = frozenset({"NonMaxSuppression", POSTPROCESS, SELECT, SUPPRESSION})
_GATHERS = ("Gather", "GatherElements", "GatherND")
_ENDING_A_LAYER = MOVEMENT | {"Clip", "Concat", "Relu", "Requantize", "Softmax", "Swish"}


class Head(NamedTuple):
    nodes: list[Node]
    inputs: list[Value]
    """What it reads of the rest of the model."""


def suppresses(node: Node) -> bool:
    """By itself, or in one of its branches."""
    return node.op in SUPPRESSIONS or any(map(_holds_suppression, node.attrs.values()))


def _holds_suppression(attribute: object) -> bool:
    nodes = attribute.g.node if isinstance(attribute, onnx.AttributeProto) else ()
    return any(node.op_type in SUPPRESSIONS or any(map(_holds_suppression, node.attribute)) for node in nodes)


def _picks_the_best(node: Node) -> bool:
    """A TopK whose indices fetch other results. A classifier's only name classes."""
    if node.op != "TopK" or len(node.outputs) < 2:
        return False
    readers = readers_of(node.outputs[1], lambda other: other.op not in _GATHERS and other.output.dtype.kind == "i")
    return any(reader and reader.op in _GATHERS and not reader.inputs[0].is_constant for reader in readers)


def find_head(graph: Graph) -> Head | None:
    """It has no weights, and starts where the last layers' results have been joined, before any Sigmoid."""
    nodes = graph.nodes
    if graph.state or not (choosing := {node for node in nodes if suppresses(node) or _picks_the_best(node)}):
        return None
    layers = [node.output for node in nodes if node.weights and node.op != "Gather"]
    trunk = set(nodes_between((), layers))
    deciding = choosing - trunk
    for node in nodes:
        if any(value.producer in deciding for value in node.inputs):
            deciding.add(node)
    involved = set(nodes_between((), [node.output for node in deciding])) - trunk
    head: set[Node] = set()
    for node in nodes:
        if node in involved and (node.op not in _ENDING_A_LAYER or any(x.producer in head for x in node.inputs)):
            head.add(node)
    for node in reversed(nodes):
        readers = [reader for value in node.outputs for reader in value.uses if reader in involved]
        if node in involved and node.op in MOVEMENT and all(reader in head for reader in readers):
            head.add(node)
    ordered = [node for node in nodes if node in head]
    read = (x for node in ordered for x in node.inputs if x.producer not in head and not x.is_constant)
    return Head(ordered, list(dict.fromkeys(read))) if head else None
