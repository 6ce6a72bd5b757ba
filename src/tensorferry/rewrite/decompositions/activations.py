"""Activations in plainer arithmetic."""

from __future__ import annotations

import math

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.rewrite import op, optional, rule, var
from tensorferry.rewrite.decompositions.axes import along_last_axis


@rule(op.Relu(var.x))
def relu_as_max(b: Builder, x: Value) -> Value:
    """Relu(x) -> Max(x, 0)"""
    return b.Max(x, 0)


@rule(op.Clip(var.x, optional(var.low), optional(var.high)))
def clip_as_min_max(b: Builder, root: Node, x: Value, low: Value | None, high: Value | None) -> Value:
    """Clip(x, low, high) -> Min(Max(x, low), high)"""
    bounds = arguments.clamp_bounds(root)
    if low and not (bounds and bounds[0] == -math.inf):
        x = b.Relu(x) if low.scalar == 0 and x.dtype.kind == "f" else b.Max(x, low)
    return b.Min(x, high) if high and not (bounds and bounds[1] == math.inf) else x


@rule(op.LeakyRelu(var.x))
def leaky_relu_as_max(b: Builder, root: Node, x: Value) -> Value:
    """LeakyRelu(x) -> Max(x, alpha * x)"""
    return (b.Max if root.attrs["alpha"] <= 1 else b.Min)(x, b.Mul(x, root.attrs["alpha"]))


@rule(op.PRelu(var.x, var.slope))
def prelu_as_relu(b: Builder, x: Value, slope: Value) -> Value:
    """PRelu(x, a) -> Relu(x) + a * Min(x, 0)"""
    return b.Add(b.Relu(x), b.Mul(b.Min(x, 0), slope))


@rule(op.Elu(var.x))
def elu_as_exp(b: Builder, root: Node, x: Value) -> Value:
    """Elu(x) -> Relu(x) + alpha * (Exp(Min(x, 0)) - 1)"""
    return b.Add(b.Relu(x), b.Mul(b.Sub(b.Exp(b.Min(x, 0)), 1), root.attrs["alpha"]))


@rule(op.Selu(var.x))
def selu_as_elu(b: Builder, root: Node, x: Value) -> Value:
    """Selu(x) -> gamma * Elu(x, alpha)"""
    return b.Mul(b.Elu(x, alpha=root.attrs["alpha"]), root.attrs["gamma"])


@rule(op.Celu(var.x))
def celu_as_elu(b: Builder, root: Node, x: Value) -> Value | None:
    """Celu(x) -> alpha * Elu(x / alpha)"""
    alpha = root.attrs["alpha"]
    return b.Mul(b.Elu(b.Div(x, alpha)), alpha) if alpha > 0 else None


@rule(op.ThresholdedRelu(var.x))
def threshold_as_select(b: Builder, root: Node, x: Value) -> Value:
    """ThresholdedRelu(x) -> Where(x > alpha, x, 0)"""
    return b.Where(b.Greater(x, root.attrs["alpha"]), x, 0)


@rule(op.HardSigmoid(var.x))
def hard_sigmoid_as_clip(b: Builder, root: Node, x: Value) -> Value:
    """HardSigmoid(x) -> Clip(alpha * x + beta, 0, 1), through the ReLU6 that most targets fuse"""
    return b.Mul(b.Clip(b.Add(b.Mul(x, 6 * root.attrs["alpha"]), 6 * root.attrs["beta"]), 0, 6), 1 / 6)


@rule(op.HardSwish(var.x))
def hard_swish_as_gate(b: Builder, x: Value) -> Value:
    """HardSwish(x) -> x * HardSigmoid(x)"""
    return b.Mul(x, b.HardSigmoid(x, alpha=1 / 6, beta=0.5))


@rule(op.Gelu(var.x))
def gelu_as_gate(b: Builder, root: Node, x: Value) -> Value:
    """Gelu(x) -> x * (1 + Erf(x / sqrt(2))) / 2, or its tanh form"""
    if root.attrs["approximate"] == "tanh":
        cubic = b.Add(x, b.Mul(b.Mul(b.Mul(x, x), x), 0.044715))
        curve = b.Tanh(b.Mul(cubic, math.sqrt(2 / math.pi)))
    else:
        curve = b.Erf(b.Mul(x, math.sqrt(0.5)))
    return b.Mul(b.Mul(x, b.Add(curve, 1)), 0.5)


@rule(op.Softplus(var.x))
def softplus_as_log(b: Builder, x: Value) -> Value:
    """Softplus(x) -> Relu(x) + Log1p(Exp(-|x|)), which neither overflows nor rounds its tail to 0"""
    return b.Add(b.Relu(x), b.Log1p(b.Exp(b.Neg(b.Abs(x)))))


@rule(op.Mish(var.x))
def mish_as_gate(b: Builder, x: Value) -> Value:
    """Mish(x) -> x * Tanh(Softplus(x))"""
    return b.Mul(x, b.Tanh(b.Softplus(x)))


@rule(op.Softsign(var.x))
def softsign_as_division(b: Builder, x: Value) -> Value:
    """Softsign(x) -> x / (1 + |x|)"""
    return b.Div(x, b.Add(b.Abs(x), 1))


@rule(op.Tanh(var.x))
def tanh_as_sigmoid(b: Builder, x: Value) -> Value:
    """Tanh(x) -> 2 * Sigmoid(2 * x) - 1"""
    return b.Sub(b.Mul(b.Sigmoid(b.Mul(x, 2)), 2), 1)


@rule(op.Sigmoid(var.x))
def sigmoid_as_exp(b: Builder, x: Value) -> Value:
    """Sigmoid(x) -> 1 / (1 + Exp(-x))"""
    return b.Reciprocal(b.Add(b.Exp(b.Neg(x)), 1))


@rule(op["LogSoftmax", "Softmax"](var.x))
def softmax_on_last_axis(b: Builder, root: Node, x: Value) -> list[Value] | None:
    """Softmax(x, axis) -> Transpose(Softmax(Transpose(x), last axis))"""
    return along_last_axis(b, root, x)


@rule(op["LogSoftmax", "Softmax"](var.x))
def softmax_as_exp(b: Builder, root: Node, x: Value) -> Value:
    """Softmax(x) -> Exp(x - max) / Sum(Exp(x - max))"""
    axes = [root.attrs["axis"]]
    shifted = b.Sub(x, b.ReduceMax(x, axes))
    powers = b.Exp(shifted)
    total = b.ReduceSum(powers, axes)
    return b.Div(powers, total) if root.op == "Softmax" else b.Sub(shifted, b.Log(total))


@rule(op.Hardmax(var.x))
def hardmax_as_arg_max(b: Builder, root: Node, x: Value) -> Value:
    """Hardmax(x) -> position == ArgMax(x)"""
    axis = root.attrs["axis"]
    return b.cast(b.Equal(b.ArgMax(x, axis=axis), b.positions(x, axis)), x.dtype)
