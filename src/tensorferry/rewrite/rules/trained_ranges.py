"""What quantization-aware training leaves in float between its ranges, moved into integer operators."""

from __future__ import annotations

import numpy as np

from tensorferry.ir import Array, Builder, Node, Quantization, Value
from tensorferry.ir.semantics.arguments import NO_CLAMP, output_channel_axis
from tensorferry.rewrite import op, rule
from tensorferry.rewrite.affine import AFFINE, affine_of

_LARGEST_BIAS = 2**30


@rule(op[AFFINE](...))
def fold_affine_into_scales(b: Builder, root: Node) -> Value | None:
    """Conv(x, integers * scale, c) * s + t -> Conv(x, ±integers * (scale * |s|), c * s + t)"""
    affine = affine_of(root)
    linear = (
        affine
        and affine.x.sole_consumer
        and not affine.x.quant
        and affine.x.produced_by("Conv", "ConvTranspose", "Dense")
    )
    if not affine or not linear or linear.attrs.get("clamp", NO_CLAMP) != NO_CLAMP:
        return None
    x, w, bias, axis = linear.inputs[0], linear.inputs[1], linear.argument(2), output_channel_axis(linear)
    factors = affine.per_channel(affine.x.rank - 1 if linear.op == "Dense" else 1)
    quant = w.quant if w.is_constant and x.quant and (not bias or bias.is_constant) else None
    if not factors or not quant or not quant.is_symmetric or quant.block_size or quant.axis not in (None, axis):
        return None
    scale, shift = factors
    if scale.size != w.size(axis) or quant.dtype.kind != "i":
        return None
    integers = w.stored * np.sign(scale).astype(np.int32).reshape(-1, *[1] * (w.rank - 1 - axis))
    if integers.max() > quant.limits[1]:
        return None
    moved = (bias.array if bias else 0) * scale + shift
    scales = quant.scale * np.where(scale == 0, 1, np.abs(scale))
    integers, scales = _with_room_for(moved, integers, scales, x, axis)
    folded = Quantization(scales[:1] if (scales == scales[0]).all() else scales, 0, quant.dtype, axis, quant.bits)
    weights = Value.constant(integers.astype(quant.dtype), w.name, quant=folded)
    return b.rebuild(linear, [x, weights, moved.astype(np.float32)])[0]


def _with_room_for(bias: Array, integers: Array, scales: Array, x: Value, axis: int) -> tuple[Array, Array]:
    """Coarser steps for the channels that batch norm has all but switched off, whose bias would overflow 32 bits."""
    assert x.quant
    wider = np.maximum(scales, np.abs(bias) / (float(x.quant.scale.max()) * _LARGEST_BIAS))
    return np.rint(integers * (scales / wider).reshape(-1, *[1] * (integers.ndim - 1 - axis))), wider


@rule(op.Concat(...))
def round_before_concat(b: Builder, root: Node) -> Value | None:
    """Requantize(Concat(f(x), y)) -> Concat(Requantize(f(x)), y), where f works on integers"""
    quant = root.output.quant
    if not quant or quant.axis is not None:
        return None
    unrounded = [x for x in root.inputs if not x.quant and x.producer and x.producer.op != "Requantize"]
    if not unrounded:
        return None
    return b.Concat(*(b.requantize(x, quant) if x in unrounded else x for x in root.inputs), axis=root.attrs["axis"])
