"""What a graph costs: multiply-accumulates and parameters."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.semantics.families import RECURRENT
from tensorferry.ir.semantics.registry import OPERATORS

PRODUCTS = RECURRENT | {"Conv", "ConvInteger", "ConvTranspose", "Einsum", "Gemm", "MatMul", "MatMulInteger"}


def macs(node: Node) -> int:
    """Of convolutions and matrix products, padding included, with open dimensions taken as 1."""
    if node.op in OPERATORS:
        b = Builder()
        b.expand(node, [value and value.detached() for value in node.arguments])
        return sum(map(macs, b.created))
    if node.op not in PRODUCTS or any(value.dims is None for value in (*node.inputs, node.output)):
        return 0
    if node.op == "Einsum":
        return _einsum_macs(node)
    x, w = node.inputs[:2]
    if node.op in RECURRENT:
        return x.elements // _size(x, -1) * (w.elements + node.inputs[2].elements)
    if node.op.startswith("Conv"):
        return (x if node.op == "ConvTranspose" else node.output).elements * (w.elements // _size(w, 0))
    return node.output.elements * _size(x, 0 if node.attrs.get("transA") else -1)


def _size(value: Value, axis: int) -> int:
    dim = value.shape[axis]
    return max(dim, 1) if isinstance(dim, int) else 1


def _einsum_macs(node: Node) -> int:
    """One for each element of the result and each step of the sums that make it."""
    terms, arrow, result = node.attrs["equation"].replace(" ", "").partition("->")
    summed: dict[str, int] = {}
    for term, value in zip(terms.split(","), node.inputs, strict=True):
        head, _, tail = term.partition("...")
        for axis, letter in (*enumerate(head), *enumerate(tail, -len(tail))):
            if letter not in result and (arrow or terms.count(letter) > 1):
                summed[letter] = max(summed.get(letter, 1), _size(value, axis))
    return node.output.elements * math.prod(summed.values()) * (len(node.inputs) > 1)


def parameters(nodes: Iterable[Node]) -> list[Value]:
    """The constant tensors of real numbers. Shapes, indices and single bounds or factors are none."""
    found = (value for node in nodes for value in node.inputs if value.is_constant)
    return list(dict.fromkeys(value for value in found if value.dtype.kind in "fV" and value.dims))


def stored_bytes(value: Value) -> int:
    return -(-value.elements * (value.quant.bits if value.quant else 8 * value.dtype.itemsize) // 8)
