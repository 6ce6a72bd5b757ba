"""Comparisons and selections in floats, since Caffe has no truth values."""

from __future__ import annotations

import numpy as np

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.graph import nodes_between
from tensorferry.rewrite import const, op, rule, var

_FLOATS = var.left.where(lambda x: x.dtype == "float32"), var.right
_COMPARISON = op["Greater", "GreaterOrEqual", "Less", "LessOrEqual"](*_FLOATS).named("test")
_MAY_GIVE_NAN = ("Acos", "Acosh", "Asin", "Atanh", "Div", "Log", "Pow", "Reciprocal", "Sqrt")
_HUGE = 2.0**120


def _is_positive(b: Builder, x: Value) -> Value:
    """1 or 0, in layers that OpenCV has too, which Threshold is not. It is exact but below 1e-35."""
    return b.Tanh(b.Mul(b.Relu(x), _HUGE))


def _holds(b: Builder, test: Node) -> Value:
    left, right = test.inputs[:: 1 if test.op in ("Greater", "LessOrEqual") else -1]
    exceeds = _is_positive(b, b.Sub(left, right))
    return b.Sub(1, exceeds) if test.op.endswith("OrEqual") else exceeds


def _masked(b: Builder, x: Value, mask: Value) -> Value:
    """`x` where the mask is 1, and elsewhere 0 even if `x` is infinite."""
    if x.is_constant:
        return b.Mul(mask, x)
    limit = b.Mul(mask, _HUGE)
    return b.Max(b.Min(x, limit), b.Neg(limit))


@rule(op.ThresholdedRelu(var.x))
def threshold_as_gate(b: Builder, root: Node, x: Value) -> Value:
    """ThresholdedRelu(x) -> x * (1 where x > alpha, else 0)"""
    return b.Mul(x, _is_positive(b, b.Sub(x, root.attrs["alpha"])))


@rule(op.Sign(var.x.where(lambda x: x.dtype == "float32")))
def sign_as_tanh(b: Builder, x: Value) -> Value:
    """Sign(x) -> Tanh(x * a huge number)"""
    return b.Tanh(b.Mul(x, _HUGE))


@rule(op.Where(var.condition, const.on, const.off))
def select_as_cast(b: Builder, root: Node, condition: Value, on: Value, off: Value) -> Value | None:
    """Where(c, 1, 0) -> Cast(c), which after a comparison with a number is a Threshold"""
    is_step = (on.stored == 1).all() and not off.stored.any() and condition.shape == root.output.shape
    return b.cast(condition, on.dtype) if is_step and condition.rank > 1 else None


@rule(op.Cast(_COMPARISON), shared=True)
def comparison_as_step(b: Builder, root: Node, test: Node) -> Value | None:
    """Cast(x > y) -> 1 where x - y is positive, else 0"""
    return _holds(b, test) if root.output.dtype == "float32" else None


@rule(op.Where(_COMPARISON, var.on, var.off), shared=True)
def select_as_masks(b: Builder, test: Node, on: Value, off: Value) -> Value | None:
    """Where(x > y, u, v) -> u masked + v masked, unless the one that is not chosen may be no number"""
    if on.dtype != "float32" or not all(np.isfinite(x.stored).all() for x in (on, off) if x.is_constant):
        return None
    if any(node.op in _MAY_GIVE_NAN for node in nodes_between(test.inputs, (on, off))):
        return None
    mask = _holds(b, test)
    return b.Add(_masked(b, on, mask), _masked(b, off, b.Sub(1, mask)))
