"""The audio front end of a model: from the samples to the logarithm of their spectrum.

A spectrum spans more decibels than integers hold, and its quiet bands count as much as its loud ones after a logarithm.
"""

from __future__ import annotations

from tensorferry.ir import Node
from tensorferry.ir.graph import nodes_between
from tensorferry.ir.semantics.families import BROADCASTING, LOOPS, MOVEMENT, REDUCTIONS, WEIGHTED
from tensorferry.quantization.plan.placement import Placement, signal_nodes

_PRODUCTS = WEIGHTED | LOOPS | {"Einsum", "FusedLSTM", "Gemm", "MatMul"}
_ARITHMETIC = MOVEMENT | BROADCASTING | REDUCTIONS | {"Abs", "Clip", "Concat", "Neg", "Pad", "Relu", "Sqrt"}
_LOGARITHMS = ("Log", "Log1p")


def front_end(placement: Placement) -> list[Node]:
    """Without a logarithm, it ends before the first layer that is no filter bank."""
    nodes, wants_integers = signal_nodes(placement.graph), placement.scheme.needs_integer_outputs
    transforms = [node for node in nodes if node.op == "Spectrum" or (_is_convolved(node) and not wants_integers)]
    found: set[Node] = set()
    for transform in transforms:
        before = nodes_between((), transform.inputs)
        if not any(node.op in _PRODUCTS and not _is_one_filter(node) for node in before):
            found.update(before, [transform])
    spectra = {node.output for node in transforms if node in found}
    for node in nodes:
        follows = not spectra.isdisjoint(node.inputs) and not any(_is_learned(x.producer, found) for x in node.inputs)
        if follows and (node.op in _ARITHMETIC or node.op in _LOGARITHMS or _is_filter_bank(node)):
            found.add(node)
            spectra.update(() if node.op in _LOGARITHMS else node.outputs)
    return [node for node in nodes if node in found]


def _is_learned(node: Node | None, front: set[Node]) -> bool:
    """Whether it is a part of the network, whose result a later operator joins with the spectrum."""
    return node is not None and node not in front and node.op not in ("Shape", "Size") and node.output.dtype.kind == "f"


def _is_convolved(node: Node) -> bool:
    """A strided convolution of one signal, whose result is squared, is a transform too."""
    if node.op != "Conv":
        return False
    reader, x = node.output.sole_consumer, node.inputs[0]
    is_squared = reader and (reader.op == "Pow" or (reader.op == "Mul" and len(set(reader.inputs)) == 1))
    return bool(is_squared and len(x.dims or ()) == 3 and x.shape[1] == 1 and node.attrs.get("strides", (1,)) != (1,))


def _is_one_filter(node: Node) -> bool:
    """As pre-emphasis and resampling are."""
    return node.op == "Conv" and node.inputs[1].shape[:2] == (1, 1)


def _is_filter_bank(node: Node) -> bool:
    """Unlike a trained layer, it has no negative weights."""
    weights = [value for value in node.inputs[:2] if value.is_constant]
    return node.op in ("Conv", "Dense", "MatMul") and len(weights) == 1 and bool((weights[0].array >= 0).all())
