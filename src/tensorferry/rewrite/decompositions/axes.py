"""Helpers for decompositions that work along one axis."""

from __future__ import annotations

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.types import inverse


def along_last_axis(b: Builder, node: Node, x: Value) -> list[Value] | None:
    """The node with its `axis` moved last by Transposes; None if it is there already."""
    axis = node.attrs["axis"]
    if axis == x.rank - 1:
        return None
    perm = (*range(axis), *range(axis + 1, x.rank), axis)
    results = b.rebuild(node, [b.transpose(x, perm), *node.arguments[1:]], axis=x.rank - 1)
    pairs = zip(results, node.outputs, strict=True)
    return [b.transpose(b.stored_as(new, old.quant), inverse(perm)) for new, old in pairs]


def per_channel(b: Builder, vector: Value, rank: int) -> Value:
    """A vector over axis 1, shaped to broadcast against a tensor of `rank` axes."""
    return b.reshape(vector, (vector.shape[0], *[1] * (rank - 2)))
