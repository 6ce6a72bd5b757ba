"""Matrix products, and the recurrent layers that are made of them."""

from __future__ import annotations

import math

from tensorferry.ir.builder import Builder
from tensorferry.ir.nodes import Node, Value
from tensorferry.ir.semantics.arguments import NO_CLAMP, Clamp
from tensorferry.ir.semantics.axes import Axis, broadcast_axes, kept, kept_except, mixed, reduced
from tensorferry.ir.semantics.families import RECURRENT
from tensorferry.ir.semantics.registry import AXES, MACS, operator


@operator("Dense")
def dense(b: Builder, x: Value, w: Value, bias: Value | None = None, *, clamp: Clamp = NO_CLAMP) -> Value:
    """x @ w.T + bias on the last axis, with weights [outputs, inputs]. Only lowering sets `clamp`."""
    if x.dims is not None and x.rank == 2:
        return b.clamp(b.Gemm(x, w, bias, transB=1), clamp)
    y = b.MatMul(x, b.Transpose(w))
    return b.clamp(b.Add(y, bias) if bias else y, clamp)


def _size(value: Value, axis: int) -> int:
    dim = value.shape[axis]
    return max(dim, 1) if isinstance(dim, int) else 1


@AXES.of("Dense")
def _dense_axes(node: Node, position: int) -> list[Axis] | None:
    last = node.output.rank - 1
    return None if position else kept_except(last + 1, {last: mixed(last)})


@AXES.of("MatMul")
def _matmul_axes(node: Node, position: int) -> list[Axis] | None:
    if min(value.rank for value in node.inputs) < 2:
        return None
    last, batch = node.output.rank - 1, broadcast_axes(node.inputs[position].shape[:-2], node.output.shape[:-2])
    return [*batch, reduced(), kept(last)] if position else [*batch, kept(last - 1), reduced()]


@MACS.of("Gemm", "MatMul", "MatMulInteger")
def _product_macs(node: Node) -> int:
    return node.output.elements * _size(node.inputs[0], 0 if node.attrs.get("transA") else -1)


@MACS.of(*RECURRENT)
def _recurrent_macs(node: Node) -> int:
    x, w, r = node.inputs[:3]
    return x.elements // _size(x, -1) * (w.elements + r.elements)


@MACS.of("Einsum")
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
