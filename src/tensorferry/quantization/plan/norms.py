"""Normalizations as arithmetic of 16 bits, for runtimes that should use no floats. Squares need that many."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator

import numpy as np

from tensorferry.ir import Builder, Graph, Node, Quantization, Value
from tensorferry.ir.semantics.arguments import reduced_axes
from tensorferry.ir.semantics.families import NORMS
from tensorferry.quantization.schemes import Scheme
from tensorferry.rewrite import apply_rules, op, rule, var
from tensorferry.rewrite.engine.passes import graph_pass
from tensorferry.rewrite.lower.legalize import decompose
from tensorferry.rewrite.rules.identities import drop_neutral_operand

_TAME_RANGE = 64
"""A table of 256 chords follows 1 / sqrt(x) to 0.3 % from this part of its range on."""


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


@graph_pass
def root_in_two_steps(graph: Graph) -> Iterator[str]:
    """Rsqrt(x) -> r * Rsqrt(x * r * r), where r is Rsqrt(x + c).

    The Ethos-U and LiteRT interpolate a 16-bit root in a table, which is far off where it is steep. Neither root here
    comes near 0 for any but the least x, and the second undoes what the first gets wrong.
    """
    for node in graph.nodes:
        x, y = node.inputs[0] if node.inputs else None, node.output
        if node.op != "Rsqrt" or not x or not x.quant or x.quant.bits != 16 or not y.quant:
            continue
        b, largest = Builder(node.name), float(x.quant.scale) * x.quant.limits[1]
        floor = largest / _TAME_RANGE
        lifted = _within(b, b.Add(x, b.requantize(Value.constant(np.float32(floor)), x.quant)), largest + floor)
        first = _within(b, b.Rsqrt(lifted), 1.01 / math.sqrt(floor))
        share = _within(b, b.Mul(x, _within(b, b.Mul(first, first), 1.03 / floor)), 1.03)
        most = max(float(y.quant.scale) * y.quant.limits[1] * math.sqrt(floor), 1) + 1
        graph.replace(y, b.stored_as(b.Mul(first, _within(b, b.Rsqrt(share), most)), y.quant))
        yield node.name


def _within(b: Builder, y: Value, largest: float) -> Value:
    return b.stored_as(y, Quantization(largest / np.iinfo(np.int16).max, 0, np.int16))
