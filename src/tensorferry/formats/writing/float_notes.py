"""Tells the user of quantized layers that a target computes in float."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from tensorferry.ir import Graph, Node
from tensorferry.ir.semantics.arguments import is_hybrid, keeps_quantization

_ON_INTEGERS = ("ConvInteger", "DequantizeLinear", "MatMulInteger", "QuantizeLinear")
"""ONNX's quantization, where it could not be moved onto values."""


def note_float_layers(graph: Graph, title: str, ops: Iterable[str]) -> None:
    if listed := ", ".join(f"{count} {name}" for name, count in Counter(ops).most_common()):
        graph.notes.append(
            f"{title} has no integer kernel for these as they are quantized, so they run in float: {listed}"
        )


class QuantizedLayers:
    """Those of a graph before it is lowered, by name."""

    def __init__(self, graph: Graph) -> None:
        nodes = graph.nodes
        in_float = {node.name for node in nodes if _computes_on_floats(node)}
        self._whole = {node.name: node.op for node in nodes if node.output.quant and node.name not in in_float}
        self._spelled = {node.name: node.op for node in nodes if node.op in _ON_INTEGERS}

    def spelled_in_floats(self, lowered: Graph) -> list[str]:
        """The operators on integers that have become plain arithmetic."""
        nodes = lowered.nodes if self._spelled else []
        kept = {node.name for node in nodes if node.op in _ON_INTEGERS or is_hybrid(node)}
        plain = {node.name for node in nodes} - kept
        return [op for name, op in self._spelled.items() if name in plain]

    def run_in_float(self, lowered: Graph) -> list[str]:
        """For a target that takes any mix of types: what was decomposed, and what rounds its input as it runs."""
        nodes = lowered.nodes
        in_float = {node.name for node in nodes if _computes_on_floats(node)}
        decomposed = [op for name, op in self._whole.items() if name in in_float]
        return [*decomposed, *(node.op for node in nodes if is_hybrid(node) and not keeps_quantization(node))]


def _computes_on_floats(node: Node) -> bool:
    """A clamp does not count: it is fused with the layer before it."""
    if node.op in ("Clip", "Relu", "Requantize") or keeps_quantization(node):
        return False
    return any(x.dtype.kind == "f" and not (x.quant or x.is_constant) for x in node.inputs)
