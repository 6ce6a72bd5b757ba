"""Scaled dot-product attention. `nn.MultiheadAttention` is exported as this, between linear layers."""

from __future__ import annotations

from tensorferry.errors import require
from tensorferry.formats.pytorch.reads.shapes import expand, flatten
from tensorferry.formats.pytorch.reads.table import (
    aten,
    refuse_training,
)
from tensorferry.formats.reading.operators.sizes import reshaped, size_of, sizes_of
from tensorferry.ir import Builder, Value


@aten("scaled_dot_product_attention")
def attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    refuse_training(dropout)
    require(not isinstance(scale, Value) and not isinstance(is_causal, Value), "its scale and causality must be fixed")
    if mask and mask.shape[-1:] != key.shape[-2:-1] and mask.shape[-1:] in ((), (1,)):
        mask = expand(b, b.with_rank(mask, 1), [*[-1] * (mask.rank - 1), size_of(b, key, -2)])
    operands = [query, key, value, *([mask] if mask else [])]
    rank = max(x.rank for x in operands)
    operands = [b.with_rank(x, max(rank, 4)) for x in operands]
    batch = [next((size_of(b, x, axis) for x in operands if x.shape[axis] != 1), 1) for axis in range(rank - 3)]
    if rank > 4:
        operands = [flatten(b, expand(b, x, [*batch, -1, -1, -1]), 0, rank - 4) for x in operands]
    y = b.Attention(*operands, scale=scale, is_causal=int(is_causal))
    return y if rank == 4 else reshaped(b, y, [*batch, *sizes_of(b, y, slice(-min(rank, 3), None))])


@aten("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> Value:
    return attention(b, query, key, value, attn_mask, dropout, is_causal, scale=scale)
