"""Attention that a model spells in products and a softmax, as the one operator that has a fused kernel."""

from __future__ import annotations

import functools
import math

from tensorferry.errors import Declined, require
from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.semantics.families import RESHAPES
from tensorferry.ir.walks import source_of
from tensorferry.rewrite import op, rule, var

_SOFTMAX = op.Softmax(var.scores).named("softmax")
_GUARDED = op.Where(op.IsNaN(_SOFTMAX), 0, _SOFTMAX)
"""How PyTorch exports the zeros of a query that may look nowhere."""


@rule(op.MatMul(_SOFTMAX | _GUARDED, var.value))
def fuse_attention(b: Builder, root: Node, softmax: Node, scores: Value, value: Value) -> Value | None:
    """Softmax(query @ key * scale + mask) @ value -> Attention"""
    shape = scores.static_shape
    if softmax.attrs["axis"] != len(shape) - 1 or root.output.shape[:-1] != shape[:-1] or not 2 <= len(shape) <= 4:
        return None
    query, key, scale, masks = _parts(b, scores)
    (query, first), (key, second) = _unscaled(query), _unscaled(key)
    if any(x.stored_dtype != "float32" or x.rank < 2 for x in (query, key, value, root.output)):
        return None
    query, key, value = (b.with_rank(x, 4) for x in (query, key, value))
    require(query.shape[:2] == (1, 1, *shape)[-4:-2], "the query must have every head")
    mask = functools.reduce(b.Add, masks) if masks else None
    y = b.Attention(query, b.transpose(key, (0, 1, 3, 2)), value, mask, scale=scale * first * second)
    return b.reshape(y, root.output.shape)


def _unscaled(x: Value) -> tuple[Value, float]:
    """It as another tensor times a number, if nothing else reads it."""
    node = x.produced_by("Div", "Mul") if x.sole_consumer and not x.quant else None
    number = node.inputs[1].scalar if node and node.inputs[0].dims == x.dims else None
    if not (node and number and math.isfinite(number)):
        return x, 1
    return node.inputs[0], number if node.op == "Mul" else 1 / number


def _parts(b: Builder, scores: Value) -> tuple[Value, Value, float, list[Value]]:
    """The operands of the product, its factor, and what is then added to it, shaped to fit the scores."""
    x, masks, shape = scores, list[Value](), scores.static_shape
    while (node := (x := _unshaped(x)).produced_by("Add")) and _is_inner(x):
        x, mask = sorted(node.inputs, key=lambda term: not _comes_from_product(term))
        require(x.dims == node.output.dims and not mask.quant and mask.shape[-1:] == shape[-1:], "it is no mask")
        if x.shape != shape:
            mask = b.reshape(
                b.Expand(mask, [*x.shape[:-2], *b.with_rank(mask, x.rank).shape[-2:]]), (*shape[:-2], -1, shape[-1])
            )
        masks.append(mask)
    x, scale = _unscaled(x)
    if not (node := x.produced_by("MatMul")) or not _is_inner(x) or x.shape != shape:
        raise Declined("the scores do not come from a product alone")
    return node.inputs[0], node.inputs[1], scale, masks


def _is_inner(x: Value) -> bool:
    return bool(x.sole_consumer) and not x.quant


def _unshaped(x: Value) -> Value:
    """Before any Reshapes of its batch."""

    def regroups(node: Node) -> bool:
        return node.op in RESHAPES and _is_inner(node.output) and node.inputs[0].shape[-2:] == node.output.shape[-2:]

    return source_of(x, regroups)


def _comes_from_product(x: Value) -> bool:
    return bool(source_of(x, lambda node: node.op in RESHAPES | {"Add", "Div", "Mul"}).produced_by("MatMul"))
