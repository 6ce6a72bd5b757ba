"""Matrix products as Dense, and whatever is linear folded into the weights beside it."""

from __future__ import annotations

import numpy as np

from tensorferry.ir import Array, Builder, Node, Value
from tensorferry.ir.semantics.arguments import NO_CLAMP
from tensorferry.rewrite import const, op, optional, rule, var, weight
from tensorferry.rewrite.affine import AFFINE, Affine, affine_of, along_axis
from tensorferry.rewrite.layout.factoring import constant_reshape

_BY_CHANNEL = ("GroupNormalization", "InstanceNormalization")
_LINEAR = ("Conv", "ConvTranspose", "Dense")


@rule(op.MatMul(var.x, weight.w))
def matmul_as_dense(b: Builder, x: Value, w: Value) -> Value | None:
    """x @ w -> Dense(x, w.T)"""
    return b.Dense(x, b.Transpose(w)) if w.rank == 2 and x.rank >= 2 and x.dtype.kind == "f" else None


@rule(op.Gemm(var.x, weight.w, optional(var.c)))
def gemm_as_dense(b: Builder, root: Node, x: Value, w: Value, c: Value | None) -> Value | None:
    """Gemm(x, w, c) -> Dense(x, w, c), with alpha and beta folded in"""
    if x.dtype.kind != "f":
        return None
    x = b.Transpose(x) if root.attrs["transA"] else x
    w = w if root.attrs["transB"] else b.Transpose(w)
    y = b.Dense(x, w)
    y = y if root.attrs["alpha"] == 1 else b.Mul(y, root.attrs["alpha"])
    return b.Add(y, c if root.attrs["beta"] == 1 else b.Mul(c, root.attrs["beta"])) if c else y


def _channel_axis(node: Node) -> int:
    return node.output.rank - 1 if node.op == "Dense" else 1


def _is_unclamped(node: Node) -> bool:
    return bool(node.attrs.get("clamp", NO_CLAMP) == NO_CLAMP)


@rule(op.Add(op[_LINEAR](var.x, var.w).named("linear").where(_is_unclamped), weight.bias))
def fold_bias(b: Builder, linear: Node, x: Value, w: Value, bias: Value) -> Value | None:
    """Dense(x, w) + bias -> Dense(x, w, bias), with the bias quantized as it is"""
    y, axis = linear.output, _channel_axis(linear)
    if bias.rank > y.rank or bias.elements != y.size(axis) or along_axis(bias.stored, y, axis) is None:
        return None
    return b.rebuild(linear, [x, w, b.reshape(bias, (bias.elements,))])[0]


def _affine_over(root: Node, ops: tuple[str, ...]) -> tuple[Affine, Node] | None:
    affine = affine_of(root)
    inner = affine and affine.x.produced_by(*ops)
    if affine and inner and affine.x is inner.output and affine.x.sole_consumer and affine.x.quant is None:
        return (affine, inner) if all(value.is_constant and not value.quant for value in inner.inputs[1:]) else None
    return None


def _scaled(w: Value, factors: Array) -> Value:
    if (factors == 1).all():
        return w
    return Value.constant(w.stored * factors.astype(np.result_type(w.dtype, np.float32)).astype(w.dtype), w.name)


def _bias(node: Node, numbers: Array) -> Value | None:
    old = node.argument(2)
    return Value.constant(numbers.astype(node.output.dtype), old.name if old else "") if numbers.any() else None


def _across_groups(vector: Array, w: Value, group: int) -> Array:
    """A vector over all the channels that axis 1 of grouped weights covers, shaped to multiply them."""
    spread = np.repeat(vector.reshape(group, -1), w.size(0) // group, axis=0)
    return spread.reshape(*spread.shape, *[1] * (w.rank - 2))


@rule(op[AFFINE](...))
def fold_affine_into_weights(b: Builder, root: Node) -> Value | None:
    """Conv(x, w, c) * s + t -> Conv(x, w * s, c * s + t), for batch norm and every other spelling"""
    found = _affine_over(root, _LINEAR)
    factors = found and _is_unclamped(found[1]) and found[0].per_channel(_channel_axis(found[1]))
    if not found or not factors:
        return None
    (scale, shift), linear = factors, found[1]
    x, w, bias = linear.inputs[0], linear.inputs[1], linear.argument(2)
    if linear.op == "ConvTranspose":
        scaled = _scaled(w, _across_groups(scale, w, linear.attrs["group"]))
    else:
        scaled = _scaled(w, scale.reshape(-1, *[1] * (w.rank - 1)))
    return b.rebuild(linear, [x, scaled, _bias(linear, (bias.stored if bias else 0) * scale + shift)])[0]


@rule(op[AFFINE](...))
def fold_affine_into_normalization(b: Builder, root: Node) -> Value | None:
    """LayerNormalization(x, g, c) * s + t -> LayerNormalization(x, g * s, c * s + t)"""
    found = _affine_over(root, (*_BY_CHANNEL, "LayerNormalization", "RMSNormalization"))
    if not found or any(value.uses or value.is_output for value in found[1].outputs[1:]):
        return None
    (y, scale, shift), norm = found
    gain, offset = norm.inputs[1], norm.argument(2)
    if norm.op in _BY_CHANNEL:
        if not (factors := found[0].per_channel(1)):
            return None
        scale, shift = factors
    else:
        shape = tuple(y.size(axis) for axis in range(norm.attrs["axis"], y.rank))
        if any(set(factor.shape[: -len(shape)]) - {1} for factor in (scale, shift, gain.stored)):
            return None
        scale, shift = (np.broadcast_to(f.reshape(f.shape[-len(shape) :]), shape) for f in (scale, shift))
    moved = ((offset.stored if offset else 0) * scale + shift).astype(y.dtype)
    if norm.op == "RMSNormalization" and moved.any():
        return None
    rest = [moved] if offset or moved.any() else []
    return b.add(norm.op, [norm.inputs[0], (gain.stored * scale).astype(y.dtype), *rest], norm.attrs)[0]


@rule(op["Conv", "Dense"](op[AFFINE](...).named("before"), const.w, optional(const.bias)))
def fold_affine_from_input(b: Builder, root: Node, before: Node, w: Value, bias: Value | None) -> Value | None:
    """Conv(x * s + t, w, c) -> Conv(x, w * s, c + sum(w * t)), unless padding would miss the shift"""
    affine = affine_of(before)
    factors = affine and affine.x.quant is None and affine.per_channel(_channel_axis(root))
    if not affine or not factors:
        return None
    is_padded = root.op == "Conv" and ("pads" not in root.attrs or any(root.attrs["pads"]))
    # A large shift would leave the sum to cancel in float32.
    if (is_padded and factors[1].any()) or np.abs(factors[1]).max() > _LARGEST_FOLDED_SHIFT:
        return None
    scale, shift = (_across_groups(factor, w, root.attrs.get("group", 1)) for factor in factors)
    moved = (w.stored * shift).reshape(w.size(0), -1).sum(axis=1) if shift.any() else np.zeros(w.size(0))
    return b.rebuild(root, [affine.x, _scaled(w, scale), _bias(root, moved + (bias.stored if bias else 0))])[0]


_LARGEST_FOLDED_SHIFT = 16


@rule(op.Reshape(op.Dense(op.Reshape(var.x, ...), weight.w, ...).named("dense"), ...))
def widen_dense(b: Builder, root: Node, dense: Node, x: Value, w: Value) -> Value | None:
    """Reshape(Dense(Reshape(x))) -> Dense(Reshape(x)), where the last Reshape only splits the leading axes"""
    shape = root.output.shape
    rows = len(shape) >= 2 and shape[-1] == w.size(0) and constant_reshape(b, x, (*shape[:-1], w.size(1)))
    return b.rebuild(dense, [rows, *dense.arguments[1:]])[0] if rows else None
