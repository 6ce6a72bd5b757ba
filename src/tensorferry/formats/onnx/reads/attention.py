"""ONNX Runtime's attention operators, as its CPU kernels compute them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorferry.errors import Declined, require
from tensorferry.formats.onnx.reads.quantized import integer_product
from tensorferry.formats.onnx.reads.table import MICROSOFT, reads
from tensorferry.formats.reading.operators import arithmetic, indexing, slicing
from tensorferry.formats.reading.operators.sizes import as_tensor, size_of
from tensorferry.ir import Builder, Origin, Value
from tensorferry.ir.dims import open_dim
from tensorferry.ir.types import FLOAT32, INT32, INT64

_MASKED = -10000.0


def _split_heads(b: Builder, x: Value, heads: int) -> Value:
    """[batch, tokens, heads * size] -> [batch, heads, tokens, size]"""
    return b.transpose(b.Reshape(x, [0, 0, heads, x.size(2) // heads]), (0, 2, 1, 3))


def _join_heads(b: Builder, x: Value) -> Value:
    return b.Reshape(b.transpose(x, (0, 2, 1, 3)), [0, 0, x.size(1) * x.size(3)])


def _columns(b: Builder, key: Value) -> Value:
    return b.cast(b.Squeeze(b.positions(key, 2), [1]), INT32)


def _rows(b: Builder, query: Value) -> Value:
    return b.cast(b.positions(query, 2), INT32)


def _for_each_sample(b: Builder, numbers: Value) -> Value:
    return b.reshape(b.cast(numbers, INT32), (-1, 1, 1, 1))


def _padding_mask(b: Builder, mask: Value, key: Value) -> Value:
    """Which keys count. A vector has the end of each sequence, and may go on with the start of each."""
    if mask.rank > 1:
        require(mask.rank < 4, "its mask must have at most three axes")
        return b.Unsqueeze(b.Greater(mask, 0), [1] if mask.rank == 3 else [1, 2])
    if isinstance(mask.shape[0], str) or mask.shape[0] == key.shape[0]:
        require(mask.shape[0] == key.shape[0] or mask.producer, "it must be known whether its mask has starts")
        return b.Less(_columns(b, key), _for_each_sample(b, mask))
    require(mask.size(0) == 2 * key.size(0), "its mask must have one or two numbers for each sample")
    ends, starts = (_for_each_sample(b, part) for part in slicing.split_evenly(b, mask, 2, 0))
    return b.And(b.Less(_columns(b, key), ends), b.GreaterOrEqual(_columns(b, key), starts))


def _attend(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    bias: Value | None,
    past: Sequence[Value],
    *,
    scale: float = 0.0,
    mask_filter_value: float = _MASKED,
    unidirectional: int = 0,
) -> list[Value]:
    """The result, and the keys and values with the past ones before them."""
    if past:
        key, value = (b.Concat(old, new, axis=2) for old, new in zip(past, (key, value), strict=True))
    # In float16 a score would vanish beside the number that masks it.
    dtype = FLOAT32 if mask else query.dtype
    zero, biases = np.zeros((), dtype), [b.cast(bias, dtype)] if bias else []
    if mask:
        biases.append(b.Where(_padding_mask(b, mask, key), zero, np.float32(mask_filter_value)))
    if unidirectional and query.shape[2] != 1:
        rows = b.Add(_rows(b, query), as_tensor(b, size_of(b, past[0], 2), INT32)) if past else _rows(b, query)
        biases.append(b.Where(b.LessOrEqual(_columns(b, key), rows), zero, np.asarray(-math.inf, dtype)))
    operands = [b.cast(x, dtype) for x in (query, key, value)]
    y = b.Attention(*operands, arithmetic.add_all(b, *biases) if biases else None, scale=scale or None)
    return [b.cast(_join_heads(b, y), query.dtype), key, value]


def _attend_to_itself(
    b: Builder,
    projected: Value,
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    **settings: Any,
) -> list[Value]:
    require(not do_rotary and not past_present_share_buffer, "rotary positions and a shared cache are not supported")
    require(settings.keys() <= {"mask_filter_value", "scale", "unidirectional"}, "an attribute of it is not understood")
    parts = b.split(projected, qkv_hidden_sizes or [projected.size(2) // 3] * 3, 2)
    query, key, value = (_split_heads(b, part, num_heads) for part in parts)
    y, key, value = _attend(
        b, query, key, value, mask, bias, slicing.unstack(b, past, 2, 0) if past else [], **settings
    )
    return [y, *([b.stack([key, value], 0)] if key.shape[3] == value.shape[3] else [])]


@reads(f"{MICROSOFT}Attention", inert=["rotary_embedding_dim"])
def attention(
    b: Builder,
    x: Value,
    w: Value,
    offset: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    bias: Value | None = None,
    past_length: Value | None = None,
    **attrs: Any,
) -> list[Value]:
    return _attend_to_itself(b, b.Dense(x, b.Transpose(w), offset), mask, past, bias, **attrs)


@reads(f"{MICROSOFT}QAttention")
def quantized_attention(
    b: Builder,
    x: Value,
    w: Value,
    offset: Value,
    x_scale: Value,
    w_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    past: Value | None = None,
    **attrs: Any,
) -> list[Value]:
    projected = integer_product(b, x, w, x_scale, w_scale, x_zero, w_zero, offset)
    # Another runtime rounds it otherwise, which the softmax magnifies, so the check must see it as a layer.
    projected.origin = Origin(f"{b.name}/projection")
    return _attend_to_itself(b, projected, mask, past, None, **attrs)


@reads(f"{MICROSOFT}MultiHeadAttention")
def multi_head_attention(
    b: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    offsets: Value | None = None,
    mask: Value | None = None,
    bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *shared_cache: Value | None,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = _MASKED,
    unidirectional: int = 0,
) -> list[Value]:
    """A key and a value that have their heads split already get no offset."""
    require(not any(shared_cache), "a shared cache is not supported")
    if not key or not value:
        raise Declined("its query, key and value must not be packed into one tensor")
    operands = [query, key, value]
    if offsets:
        parts = b.split(offsets, [query.size(2), query.size(2), offsets.size(0) - 2 * query.size(2)], 0)
        operands = [b.Add(x, part) if x.rank == 3 else x for x, part in zip(operands, parts, strict=True)]
    query, key, value = (_split_heads(b, x, num_heads) if x.rank == 3 else x for x in operands)
    past = [past_key, past_value] if past_key and past_value else []
    return _attend(
        b,
        query,
        key,
        value,
        mask,
        bias,
        past,
        scale=scale,
        mask_filter_value=mask_filter_value,
        unidirectional=unidirectional,
    )


def _rotated(b: Builder, x: Value, positions: Value, cosines: Value, sines: Value, is_interleaved: int) -> Value:
    """`x` is [batch, heads, tokens, size], and `positions` [batch, 1, tokens]. The tables say how much of it turns."""
    half, size = cosines.size(1), x.size(3)
    turning, *rest = b.split(x, [2 * half, size - 2 * half], 3) if size > 2 * half else [x]
    cosine, sine = (b.take(table, positions) for table in (cosines, sines))
    if is_interleaved:
        first, second = (b.slice(turning, {3: slice(start, None, 2)}) for start in (0, 1))
    else:
        first, second = b.split(turning, [half, half], 3)
    y = b.Concat(
        b.Sub(b.Mul(first, cosine), b.Mul(second, sine)), b.Add(b.Mul(second, cosine), b.Mul(first, sine)), axis=3
    )
    y = b.Gather(y, np.arange(2 * half).reshape(2, half).T.reshape(-1), axis=3) if is_interleaved else y
    return b.Concat(y, *rest, axis=3) if rest else y


@reads(f"{MICROSOFT}RotaryEmbedding")
def rotary_embedding(
    b: Builder,
    x: Value,
    positions: Value,
    cosines: Value,
    sines: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    """One position is that of the first token."""
    require(not is_packed_batching and scale == 1, "packed batches and a scale are not supported")
    if rotary_embedding_dim:
        cosines, sines = (b.slice(table, {1: slice(rotary_embedding_dim // 2)}) for table in (cosines, sines))
    heads = x if x.rank == 4 else _split_heads(b, x, num_heads or x.size(2) // (2 * cosines.size(1)))
    places = (
        b.Unsqueeze(positions, [1]) if positions.rank == 2 else b.Add(b.Squeeze(b.positions(heads, 2), [1]), positions)
    )
    y = _rotated(b, heads, places, cosines, sines, interleaved)
    return y if x.rank == 4 else _join_heads(b, y)


def _cached(b: Builder, past: Value | None, new: Value, starts: Value, total: Value) -> Value:
    """A cache of at least `total` places: what `past` has before `starts`, then `new`, then zeros."""
    if not past:
        return new
    growth = b.Max(b.Sub(total, b.Shape(past, start=2, end=3)), 0)
    padded = b.Pad(past, b.Concat([0] * 6, growth, [0], axis=0))
    if not padded.is_constant:
        length = padded.shape[2] if padded.dims and growth.is_constant else open_dim()
        padded.dims = (*past.shape[:2], length, past.shape[3])
    kept = b.Where(b.Less(_rows(b, padded), _for_each_sample(b, starts)), padded, 0)
    return indexing.write_from(b, kept, new, starts, 2)


@reads(f"{MICROSOFT}GroupQueryAttention")
def group_query_attention(
    b: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_places: Value,
    total_length: Value,
    cosines: Value | None = None,
    sines: Value | None = None,
    positions: Value | None = None,
    bias: Value | None = None,
    *others: Value | None,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    local_window_size: int = -1,
    smooth_softmax: int = 0,
    causal: int = 1,
    qk_output: int = 0,
) -> list[Value]:
    """The cache may be longer than what it holds. `last_places` tells where each sample's last token goes."""
    require(not any(others), "sinks, a quantized cache and norms of its own are not supported")
    require(smooth_softmax != 1 and causal and not qk_output, "only plain causal attention is supported")
    counts = (num_heads, kv_num_heads, kv_num_heads)
    if key and value:
        query, key, value = (_split_heads(b, x, count) for x, count in zip((query, key, value), counts, strict=True))
    else:
        query, key, value = b.split(_split_heads(b, query, sum(counts)), counts, 1)
    total, tokens = b.reshape(b.cast(total_length, INT64), (1,)), b.Shape(query, start=2, end=3)
    ends = b.Add(b.reshape(b.cast(last_places, INT32), (-1,)), 1)
    # A first prompt starts at 0, and may be padded at its end.
    starts = b.Max(b.Sub(ends, b.cast(tokens, INT32)), 0)
    rows = b.Add(_rows(b, query), _for_each_sample(b, starts))
    if do_rotary and cosines and sines:
        places = b.Unsqueeze(positions, [1]) if positions else b.Squeeze(rows, [3])
        query, key = (_rotated(b, x, places, cosines, sines, rotary_interleaved) for x in (query, key))
    key, value = (_cached(b, old, new, starts, total) for old, new in ((past_key, key), (past_value, value)))
    columns = _columns(b, key)
    visible = b.And(b.LessOrEqual(columns, rows), b.Less(columns, _for_each_sample(b, ends)))
    if local_window_size > 0:
        visible = b.And(visible, b.Greater(columns, b.Sub(rows, local_window_size)))
    mask = b.Where(visible, bias, -math.inf) if bias else visible
    return [_join_heads(b, b.Attention(query, key, value, mask, scale=scale or None, softcap=softcap)), key, value]
