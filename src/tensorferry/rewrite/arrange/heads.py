"""Attention's products, with less copied around them."""

from __future__ import annotations

import numpy as np

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.semantics.families import ARITHMETIC, RESHAPES
from tensorferry.ir.walks import source_of
from tensorferry.rewrite import const, op, rule, var


def _is_scaling(node: Node) -> bool:
    return node.op == "Mul" and node.inputs[1].scalar is not None and node.inputs[0].dims == node.output.dims


def _rearranges_alone(node: Node) -> bool:
    return node.op in RESHAPES | {"Transpose"} and node.output.sole_consumer is not None and not node.output.quant


@rule(op.Mul(op["Reshape", "Transpose"](var.x, ...).named("move"), const.factor))
def scale_before_moving(b: Builder, move: Node, x: Value, factor: Value) -> Value | None:
    """Transpose(Dense(x)) * c -> Transpose(Dense(x) * c), so that c can go into the weights"""
    source = source_of(x, _rearranges_alone)
    dense = source.produced_by("Dense")
    if factor.elements != 1 or not dense or not source.sole_consumer or "weight" not in dense.weights:
        return None
    if source.quant or dense.inputs[1].quant:
        return None
    return b.rebuild(move, [b.Mul(x, b.reshape(factor, ())), *move.arguments[1:]])[0]


@rule(op[ARITHMETIC](...))
def broadcast_without_expanding(b: Builder, root: Node) -> Value | None:
    """x / Expand(y) -> x / y, where x has the whole shape"""
    for place, value in enumerate(root.inputs):
        expand, other = value.produced_by("Expand"), root.inputs[1 - place]
        if (
            expand
            and other.dims is not None
            and other.dims == root.output.dims
            and value.quant == expand.inputs[0].quant
        ):
            return b.rebuild(root, [expand.inputs[0] if each is value else each for each in root.inputs])[0]
    return None


def _keeps_matrices(node: Node) -> bool:
    """Whether it does the same to each matrix of a batch, and leaves them in their order."""
    x, y = node.inputs[0], node.output
    if x.dims is None or y.dims is None or min(x.rank, y.rank) < 3 or y.quant:
        return False
    if node.op == "Transpose":
        return bool(node.attrs["perm"] == (*range(x.rank - 2), x.rank - 1, x.rank - 2))
    return _is_scaling(node) or (node.op in RESHAPES and x.shape[-2:] == y.shape[-2:])


def _repeats(node: Node) -> int:
    """How often it gives each matrix of its input in a row; 1 if it does anything else."""
    x, y = node.inputs[0], node.output
    if node.op not in ("Expand", "Gather", "Tile") or x.rank != y.rank or x.quant or y.quant:
        return 1
    if (x.shape[:-3], x.shape[-2:]) != (y.shape[:-3], y.shape[-2:]) or not x.size(-3):
        return 1
    count = y.size(-3) // x.size(-3)
    if node.op != "Gather":
        return count if x.size(-3) == 1 else 1
    return count if np.array_equal(node.inputs[1].stored, np.arange(x.size(-3)).repeat(count)) else 1


@rule(op.MatMul(var.x, var.y))
def share_grouped_heads(b: Builder, root: Node, x: Value, y: Value) -> Value | None:
    """x @ (each head of y repeated) -> (the heads of x that share one, as more rows) @ y"""
    steps, repeated = [], y
    while repeated.producer and _keeps_matrices(repeated.producer):
        steps.append(repeated.producer)
        repeated = repeated.producer.inputs[0]
    if x.rank < 3 or x.shape[:-2] != y.shape[:-2] or not repeated.producer or x.quant:
        return None
    if (count := _repeats(repeated.producer)) < 2 or x.size(-3) % count:
        return None
    batch, shared = (*x.shape[:-3], x.size(-3) // count), repeated.producer.inputs[0]
    shared = b.reshape(shared, (*batch, *shared.shape[-2:]), x)
    for node in reversed(steps):
        if node.op == "Transpose":
            shared = b.transpose(shared, (*range(x.rank - 2), x.rank - 1, x.rank - 2))
        elif node.op == "Mul":
            # The rows of a query are fewer than those of a cache.
            x = b.Mul(x, b.reshape(node.inputs[1], ()))
    rows = count * x.shape[-2] if isinstance(x.shape[-2], int) else -1
    product = b.MatMul(b.reshape(x, (*batch, rows, x.shape[-1])), shared)
    return b.reshape(product, root.output.shape, x, shared)
