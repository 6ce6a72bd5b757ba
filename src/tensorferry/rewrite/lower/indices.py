"""Indices for targets whose gathers stop at a negative one, where ONNX's count from the end."""

from __future__ import annotations

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.nodes import NON_NEGATIVE
from tensorferry.ir.semantics.arguments import may_count_from_end
from tensorferry.rewrite import op, rule, var


def with_indices_from_start(b: Builder, gather: Node, indices: Value) -> Value:
    promise = {} if indices.is_constant else {NON_NEGATIVE: True}
    return b.rebuild(gather, [gather.inputs[0], indices], **promise)[0]


def indexed_sizes(b: Builder, gather: Node, x: Value, indices: Value) -> Value:
    first = gather.attrs["axis" if gather.op == "Gather" else "batch_dims"]
    indexed = first if gather.op == "Gather" else list(range(first, first + indices.size(-1)))
    return b.cast(b.Gather(b.Shape(x), indexed), indices.dtype)


@rule(op["Gather", "GatherND"](var.x, var.indices).where(may_count_from_end))
def wrap_indices(b: Builder, root: Node, x: Value, indices: Value) -> Value:
    """Gather(x, i) -> Gather(x, i mod size)"""
    # An empty tensor is indexed by no indices, but runtimes refuse its size as a divisor all the same.
    sizes = b.Max(indexed_sizes(b, root, x, indices), 1)
    return with_indices_from_start(b, root, b.Mod(indices, sizes))
