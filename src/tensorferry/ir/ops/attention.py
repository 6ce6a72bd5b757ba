"""Scaled dot-product attention as one operator, which a target may keep whole."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.errors import require
from tensorferry.ir.builder import Builder
from tensorferry.ir.nodes import Value
from tensorferry.ir.semantics.registry import operator
from tensorferry.ir.types import DType, compatible


@operator("Attention")
def attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    *,
    scale: float | None = None,
    is_causal: int = 0,
    softcap: float = 0.0,
) -> Value:
    """As in ONNX from opset 23, on [batch, heads, tokens, size] and without a cache of its own.

    Several heads of the query may share one of the key and the value. The mask says where a query may look if it is
    boolean, and is otherwise added to the scores. A query that may look nowhere gives zeros.
    """
    require(query.rank == key.rank == value.rank == 4, "its inputs must have an axis for the heads")
    require(not mask or compatible(mask.shape[-1:], key.shape[2:3]), "its mask must have a column for each key")
    key, value = (_with_heads_of(b, query, x) for x in (key, value))
    factor = 1 / math.sqrt(query.size(3)) if scale is None else scale
    scores = b.MatMul(b.Mul(query, factor), b.transpose(key, (0, 1, 3, 2)))
    if softcap > 0:
        scores = b.Mul(b.Tanh(b.Div(scores, softcap)), softcap)
    bias = mask and _as_bias(b, mask, query.dtype)
    if is_causal:
        future = _as_bias(b, b.LessOrEqual(_places(b, key), b.Unsqueeze(_places(b, query), [1])), query.dtype)
        bias = b.Add(bias, future) if bias else future
    if not bias:
        return b.MatMul(b.Softmax(scores), value)
    weights = b.Softmax(b.Add(scores, bias))
    if mask and not (bias.is_constant and np.isfinite(bias.array).any(-1).all()):
        weights = b.Where(b.Equal(b.ReduceMax(bias, [-1]), -math.inf), 0, weights)
    return b.MatMul(weights, value)


def _with_heads_of(b: Builder, query: Value, x: Value) -> Value:
    if x.shape[1] in (1, query.shape[1]):
        return x
    heads, own = query.size(1), x.size(1)
    require(heads % own == 0, f"its {heads} heads cannot share {own} keys and values")
    return b.Gather(x, np.arange(heads) // (heads // own), axis=1)


def _places(b: Builder, x: Value) -> Value:
    return b.Squeeze(b.positions(x, 2), [1])


def _as_bias(b: Builder, mask: Value, dtype: DType) -> Value:
    if mask.dtype != bool:
        return b.cast(mask, dtype)
    return b.Where(mask, np.zeros((), dtype), np.asarray(-math.inf, dtype))
