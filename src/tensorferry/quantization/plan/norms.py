"""Normalizations as arithmetic of 16 bits, for runtimes that should use no floats. Squares need that many."""

from __future__ import annotations

from collections.abc import Collection

from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.ir.semantics.arguments import reduced_axes
from tensorferry.ir.semantics.families import NORMS
from tensorferry.quantization.schemes import Scheme
from tensorferry.rewrite import apply_rules, op, rule, var
from tensorferry.rewrite.lower.legalize import decompose
from tensorferry.rewrite.rules.identities import drop_neutral_operand


@rule(op.Reciprocal(op.Sqrt(var.x)))
def fuse_reciprocal_root(b: Builder, x: Value) -> Value:
    """1 / Sqrt(x) -> Rsqrt(x)"""
    return b.Rsqrt(x)


@rule(op.Div(var.x, op.Sqrt(var.y)))
def divide_by_root_as_product(b: Builder, x: Value, y: Value) -> Value:
    """x / Sqrt(y) -> x * Rsqrt(y)"""
    return b.Mul(x, b.Rsqrt(y))


@rule(op.ReduceMean(op.Mul(var.x, var.x), ..., keepdims=1))
def mean_square_as_product(b: Builder, root: Node, x: Value) -> Value | None:
    """ReduceMean(x * x, the last axis) -> MatMul(x as a row, x as a column) / n

    Beside a huge channel, the other squares would each be rounded to zero before they are summed.
    """
    if reduced_axes(root) != (x.rank - 1,) or not x.is_static:
        return None
    n = x.size(-1)
    sums = b.MatMul(b.Reshape(x, [-1, 1, n]), b.Reshape(x, [-1, n, 1]))
    return b.Mul(b.Reshape(sums, root.output.static_shape), 1 / n)


def spell_norms(graph: Graph, whole: Collection[str], scheme: Scheme) -> list[Node]:
    """Gives the nodes that took their place. The layers in `whole` stay."""
    before = set(graph.nodes)
    if not decompose(graph, lambda node: node.op not in NORMS or node.name in whole or node.output.dtype != "float32"):
        return []
    fusions = [fuse_reciprocal_root, divide_by_root_as_product, drop_neutral_operand]
    fusions += [mean_square_as_product] if "MatMul" in scheme.kernels else []
    apply_rules(graph, (), repairs=fusions, is_legal=before.__contains__)
    return [node for node in graph.nodes if node not in before]
