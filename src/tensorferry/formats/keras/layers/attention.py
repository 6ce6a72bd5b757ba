"""Attention with one head or many."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from tensorferry.errors import InvalidModelError, require
from tensorferry.formats.keras.layers.activations import masked_softmax
from tensorferry.formats.keras.layers.table import Keras, as_float, each_axis, reads, refuse_training
from tensorferry.formats.keras.quirks import Quirk
from tensorferry.formats.reading.operators.arithmetic import swap_last_axes
from tensorferry.ir import Builder, Value
from tensorferry.ir.types import inverse

_TOLD_BY_WEIGHTS = (
    *("num_heads", "key_dim", "value_dim", "head_dim", "num_query_heads", "num_key_value_heads", "output_shape"),
    *("query_shape", "key_shape", "value_shape", "flash_attention", "softmax_robust_masking"),
)


def _distance(b: Builder, query: Value, value: Value) -> Value:
    """[query steps, value steps]: how far each value lies before each query."""
    rows, columns = (b.cast(b.reshape(b.positions(x, 1), (x.shape[1],)), "int32") for x in (query, value))
    return b.Sub(b.Unsqueeze(rows, [1]), columns)


def _all_of(b: Builder, masks: Sequence[Value | None]) -> Value | None:
    known = [b.cast(mask, "bool") for mask in masks if mask]
    return functools.reduce(b.And, known) if known else None


def _additive_scores(b: Builder, query: Value, key: Value, inner: Value | None, outer: Value | None) -> Value:
    pairs = b.Add(b.Unsqueeze(query, [-2]), b.Unsqueeze(key, [-3]))
    squashed = b.Tanh(b.Mul(pairs, inner) if inner else pairs)
    return b.ReduceSum(b.Mul(squashed, outer) if outer else squashed, [-1], keepdims=0)


def _define_single_head(name: str) -> None:
    @reads(name)
    def attention(
        b: Builder,
        query: Value,
        value: Value,
        key: Value | None = None,
        *,
        weights: list[Value],
        keras: Keras,
        use_scale: bool = name == "AdditiveAttention",
        score_mode: str = "dot",
        causal: bool = False,
        use_causal_mask: bool = False,
        return_attention_scores: bool = False,
        mask: Sequence[Value | None] = (None, None),
        dropout: float = 0.0,
        training: bool = False,
    ) -> list[Value]:
        refuse_training(training and dropout)
        key, scale = key or value, weights[0] if use_scale else None
        if name == "AdditiveAttention":
            scores = _additive_scores(b, query, key, None, scale)
        elif score_mode == "concat":
            scores = _additive_scores(b, query, key, scale, weights[-1])
        else:
            require(score_mode == "dot", f"the score_mode '{score_mode}' is not supported")
            scores = b.MatMul(query, swap_last_axes(b, key))
            scores = b.Mul(scores, scale) if scale else scores
        of_query, of_value = mask[:2]
        is_past = b.GreaterOrEqual(_distance(b, query, value), 0) if causal or use_causal_mask else None
        allowed = _all_of(b, [of_value and b.Unsqueeze(of_value, [-2]), is_past])
        shares = masked_softmax(b, scores, allowed, -1, or_zeros=keras.has(Quirk.MASKED_ATTENTION_IS_ZERO))
        y = b.MatMul(shares, value)
        y = b.Mul(y, b.Unsqueeze(as_float(b, of_query), [-1])) if of_query else y
        return [y, shares] if return_attention_scores else [y]


_define_single_head("Attention")
_define_single_head("AdditiveAttention")


def _project(b: Builder, x: Value, axes: int, kernel: Value, bias: Value | None = None) -> Value:
    """The last `axes` of `x` against the first of `kernel`."""
    inputs, kept, added = math.prod(kernel.static_shape[:axes]), x.shape[:-axes], kernel.static_shape[axes:]
    matrix = b.transpose(b.reshape(kernel, (inputs, math.prod(added))), (1, 0))
    y = b.Dense(b.reshape(x, (*kept, inputs)), matrix, bias and b.reshape(bias, (bias.elements,)))
    return b.reshape(y, (*kept, *added))


def _as_rows(b: Builder, x: Value, perm: Sequence[int], count: int) -> Value:
    """[..., heads, positions, depth], where the positions are all those on the `count` axes that are attended over."""
    moved = b.transpose(x, perm)
    if count == 1:
        return moved
    return b.reshape(
        moved, (*moved.shape[: -count - 1], math.prod(moved.size(-2 - i) for i in range(count)), x.shape[-1])
    )


def _for_each_query_head(b: Builder, x: Value, heads: int) -> Value:
    if heads % x.size(-2):
        raise InvalidModelError("its query heads are no multiple of its key heads")
    repeats = heads // x.size(-2)
    return x if repeats == 1 else b.Gather(x, [head // repeats for head in range(heads)], axis=-2)


@reads("MultiHeadAttention", "GroupedQueryAttention", "GroupQueryAttention", inert=_TOLD_BY_WEIGHTS)
def multi_head_attention(
    b: Builder,
    *inputs: Value,
    weights: list[Value],
    keras: Keras,
    use_bias: bool = True,
    use_gate: bool = False,
    attention_axes: int | Sequence[int] | None = None,
    sliding_window: int | None = None,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
    dropout: float = 0.0,
    training: bool = False,
    **tensors: Any,
) -> list[Value]:
    refuse_training(training and dropout)
    tensors |= dict(zip(("query", "value", "key"), inputs, strict=False))
    query, value = tensors.pop("query"), tensors.pop("value")
    key = tensors.pop("key", None) or value
    masks = [
        b.Unsqueeze(tensors.pop(name), [axis])
        for name, axis in (("query_mask", -1), ("value_mask", -2), ("key_mask", -2))
        if name in tensors
    ]
    masks.append(tensors.pop("attention_mask", None))
    require(not tensors, f"its attribute {', '.join(tensors)} is not understood")
    if use_causal_mask:
        masks.append(b.Unsqueeze(b.GreaterOrEqual(_distance(b, query, value), 0), [0]))
    if sliding_window:
        masks.append(b.Unsqueeze(b.Less(b.Abs(_distance(b, query, value)), sliding_window), [0]))
    each = 1 + use_bias
    for_query, for_key, *for_gate, for_value, for_output = (weights[i : i + each] for i in range(0, len(weights), each))
    q, k, v = (_project(b, x, 1, *own) for x, own in ((query, for_query), (key, for_key), (value, for_value)))
    k, v = (_for_each_query_head(b, x, q.size(-2)) for x in (k, v))
    axes = range(1, query.rank - 1) if attention_axes is None else each_axis(attention_axes, 1)
    # Keras 3 has two ways to compute this, which differ where a query may attend to nothing.
    or_zeros = keras.has(Quirk.MASKED_SOFTMAX_IS_ZERO) and bool(dropout or return_attention_scores or query.rank != 3)
    y, shares = attend(b, q, k, v, [axis % query.rank for axis in axes], _all_of(b, masks), or_zeros=or_zeros)
    y = b.Mul(y, b.Sigmoid(_project(b, query, 1, *for_gate[0]))) if use_gate else y
    return [_project(b, y, 2, *for_output), shares][: 1 + return_attention_scores]


def attend(
    b: Builder, q: Value, k: Value, v: Value, axes: Sequence[int], mask: Value | None, *, or_zeros: bool
) -> tuple[Value, Value]:
    """The result and the scores, for queries, keys and values of [..., heads, depth]."""
    count, others = len(axes), [axis for axis in range(q.rank - 1) if axis not in axes]
    perm = (*others, *axes, q.rank - 1)
    rows = [_as_rows(b, x, perm, count) for x in (b.Mul(q, q.size(-1) ** -0.5), k, v)]
    flat = b.MatMul(rows[0], swap_last_axes(b, rows[1]))
    front = flat.shape[: len(others)]
    query_sizes, key_sizes = ([x.shape[axis] for axis in axes] for x in (q, k))
    scores = flat if count == 1 else b.reshape(flat, (*front, *query_sizes, *key_sizes))
    while mask and mask.rank < scores.rank:
        mask = b.Unsqueeze(mask, [max(mask.rank - 2 * count, 0)])
    shares = masked_softmax(b, scores, mask, range(-count, 0), or_zeros=or_zeros)
    y = b.MatMul(b.reshape(shares, flat.shape) if count > 1 else shares, rows[2])
    y = y if count == 1 else b.reshape(y, (*front, *query_sizes, v.shape[-1]))
    return b.transpose(y, inverse(perm)), shares
