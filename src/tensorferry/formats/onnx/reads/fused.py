"""What ONNX Runtime's optimizer makes of products, activations and normalizations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensorferry.errors import require
from tensorferry.formats.onnx.reads.table import MICROSOFT, reads
from tensorferry.formats.reading.integer_views import IntegerViews
from tensorferry.formats.reading.operators import arithmetic
from tensorferry.ir import Builder, Value
from tensorferry.ir.types import FLOAT32, INT32


def _define_gelu(name: str, approximate: str) -> None:
    @reads(MICROSOFT + name)
    def gelu(b: Builder, x: Value, bias: Value | None = None) -> Value:
        return b.Gelu(b.Add(x, bias) if bias else x, approximate=approximate)


for _op, _approximate in (("Gelu", "none"), ("BiasGelu", "none"), ("FastGelu", "tanh")):
    _define_gelu(_op, _approximate)


@reads(f"{MICROSOFT}QuickGelu")
def quick_gelu(b: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return b.Swish(x, alpha=alpha)


_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "HardSwish": (),
}
"""With the names of their parameters."""


def _activated(b: Builder, x: Value, activation: str, parameters: Mapping[str, float | None]) -> Value:
    require(activation in ("", *_ACTIVATIONS), f"its activation {activation} is not supported")
    return (
        b.add(activation, [x], {name: parameters.get(name) for name in _ACTIVATIONS[activation]})[0]
        if activation
        else x
    )


@reads(f"{MICROSOFT}FusedConv")
def fused_convolution(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    summand: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attrs: Any,
) -> Value:
    y = b.Conv(x, w, bias, **attrs)
    y = b.Add(y, summand) if summand else y
    if activation == "Clip":
        return b.Clip(y, *activation_params)
    return _activated(b, y, activation, dict(zip(("alpha", "beta"), activation_params, strict=False)))


@reads(f"{MICROSOFT}FusedGemm")
def fused_gemm(b: Builder, *operands: Value | None, activation: str = "", **attrs: Any) -> Value:
    parameters = {name: attrs.pop(f"activation_{name}", None) for name in ("alpha", "beta", "gamma")}
    return _activated(b, b.Gemm(*operands, **attrs), activation, parameters)


@reads(f"{MICROSOFT}FusedMatMul", f"{MICROSOFT}TransposeMatMul")
def fused_product(
    b: Builder,
    x: Value,
    y: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(operand: Value, has_rows_first: int, is_transposed: int) -> Value:
        operand = (
            b.transpose(operand, (*range(1, operand.rank - 1), 0, operand.rank - 1)) if has_rows_first else operand
        )
        return arithmetic.swap_last_axes(b, operand) if is_transposed and operand.rank > 1 else operand

    product = b.MatMul(arranged(x, transBatchA, transA), arranged(y, transBatchB, transB))
    return product if alpha == 1 else b.Mul(product, alpha)


@reads(f"{MICROSOFT}LayerNormalization")
def layer_norm(b: Builder, *operands: Value | None, count: int, **attrs: Any) -> list[Value]:
    return b.add("LayerNormalization", operands, attrs, count)


@reads(f"{MICROSOFT}SimplifiedLayerNormalization")
def rms_norm(
    b: Builder, x: Value, gain: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    wide = b.cast(x, FLOAT32)
    mean_square = b.ReduceMean(b.Mul(wide, wide), list(range(axis % x.rank, x.rank)))
    return [b.RMSNormalization(x, gain, axis=axis, epsilon=epsilon), arithmetic.rsqrt(b, b.Add(mean_square, epsilon))]


@reads(f"{MICROSOFT}SkipLayerNormalization")
def skip_layer_norm(
    b: Builder,
    x: Value,
    skip: Value,
    gain: Value,
    offset: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = b.Add(b.Add(x, bias) if bias else x, skip)
    _, *statistics = b.add("LayerNormalization", [total, gain], {"epsilon": epsilon}, 3)
    return [b.LayerNormalization(total, gain, offset, epsilon=epsilon), *statistics, total]


@reads(f"{MICROSOFT}SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    b: Builder, x: Value, skip: Value, gain: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = b.Add(b.Add(x, bias) if bias else x, skip)
    y, factor = rms_norm(b, total, gain, epsilon=epsilon)
    return [y, b.Mul(factor, 0), factor, total]


@reads(f"{MICROSOFT}EmbedLayerNormalization", inert=["mask_index_type"])
def embed_layer_norm(
    b: Builder,
    ids: Value,
    segments: Value | None,
    words: Value,
    places: Value,
    kinds: Value | None,
    gain: Value,
    offset: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    """Its second result is the length of each sequence."""
    total = b.Add(b.take(words, ids), b.take(places, positions or b.positions(ids, 1)))
    total = b.Add(total, b.take(kinds, segments)) if kinds and segments else total
    is_token = b.Equal(mask, 1) if mask else b.Less(ids, 0)
    lengths = b.ReduceSum(b.cast(is_token, INT32), [1], keepdims=0)
    return [b.LayerNormalization(total, gain, offset, epsilon=epsilon), lengths, total]


@reads(f"{MICROSOFT}QEmbedLayerNormalization")
def quantized_embed_layer_norm(
    b: Builder, ids: Value, segments: Value | None, *operands: Any, views: IntegerViews, epsilon: float = 1e-12
) -> list[Value]:
    """Its three tables, its gain and its offset come first, then the mask, their scales and their zero points."""
    stored = zip(operands[:5], operands[6:11], operands[11:], strict=True)
    words, places, kinds, gain, offset = (x and views.dequantize(b, x, scale, zero) for x, scale, zero in stored)
    return embed_layer_norm(b, ids, segments, words, places, kinds, gain, offset, operands[5], epsilon=epsilon)
