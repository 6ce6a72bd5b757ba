"""Activations recognised in the arithmetic that exporters spell them with."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.rewrite import Pattern, const, op, rule, var
from tensorferry.rewrite.engine.patterns import close

_X = var.x.where(lambda x: x.dtype.kind == "f" and not x.is_constant)


def _scalar(name: str) -> Pattern:
    return getattr(const, name).where(lambda value: value.elements == 1)  # type: ignore[no-any-return]


def _number(value: Value | None, default: float = 1.0) -> float:
    return default if value is None else float(value.stored.item())


def _divided(x: Pattern, divisor: float) -> Pattern:
    return op.Div(x, divisor) | op.Mul(x, 1 / divisor)


def _product(a: Pattern | float, b: Pattern | float, c: Pattern | float) -> Pattern:
    return op.Mul(op.Mul(a, b), c) | op.Mul(op.Mul(a, c), b) | op.Mul(op.Mul(b, c), a)


@rule(op["Max", "Min"](_X, _scalar("bound")))
def fuse_clamp(b: Builder, root: Node, x: Value, bound: Value) -> Value | None:
    """Max(x, 0) -> Relu(x);  Min(x, 6) -> Clip(x, max=6), which then merge into ReLU6"""
    limit = _number(bound)
    if math.isnan(limit) or limit == (math.inf if root.op == "Max" else -math.inf):
        return None
    return b.clamp(x, (limit, math.inf) if root.op == "Max" else (-math.inf, limit))


_IS_POSITIVE = op["Greater", "GreaterOrEqual"](_X, 0) | op["Less", "LessOrEqual"](0, _X)
_IS_NEGATIVE = op["Less", "LessOrEqual"](_X, 0) | op["Greater", "GreaterOrEqual"](0, _X)


def _below_zero(branch: Pattern | float) -> Pattern:
    return op.Where(_IS_POSITIVE, _X, branch) | op.Where(_IS_NEGATIVE, branch, _X)


_EXPM1 = op.Sub(op.Exp(_X), 1) | op.Add(op.Exp(_X), -1) | op.Elu(_X, alpha=1.0)


@rule(_below_zero(_EXPM1 | op.Mul(_EXPM1, _scalar("alpha"))))
def fuse_elu(b: Builder, x: Value, alpha: Value | None) -> Value:
    """Where(x > 0, x, alpha * (Exp(x) - 1)) -> Elu(x)"""
    return b.Elu(x, alpha=_number(alpha))


_ABOVE = op.Greater(_X, _scalar("threshold")) | op.Less(_scalar("threshold"), _X)


@rule(op.Where(_ABOVE, _X, 0) | op.Where(op.LessOrEqual(_X, _scalar("threshold")), 0, _X) | op.Mul(_X, op.Cast(_ABOVE)))
def fuse_threshold(b: Builder, x: Value, threshold: Value) -> Value:
    """Where(x > t, x, 0) -> ThresholdedRelu(x)"""
    return b.Relu(x) if threshold.scalar == 0 else b.ThresholdedRelu(x, alpha=_number(threshold))


@rule(op.Where(var.condition, var.then, var.otherwise))
def fill_with_scalar(b: Builder, root: Node, then: Value, otherwise: Value) -> Value | None:
    """Where(c, x, zeros) -> Where(c, x, 0)"""
    if not (otherwise.is_constant and otherwise.elements > 1 and then.dims == root.output.dims) or otherwise.quant:
        return None
    first = otherwise.stored.flat[0]
    return b.Where(root.inputs[0], then, np.asarray(first)) if (otherwise.stored == first).all() else None


def _prelu(b: Builder, x: Value, slope: Value, factor: float = 1) -> Value | None:
    if slope.rank > x.rank or any(s not in (1, d) for s, d in zip(slope.shape[::-1], x.shape[::-1], strict=False)):
        return None
    return b.PRelu(x, slope if factor == 1 else b.Mul(slope, factor))


_NEGATED = op.Neg(_X) | op.Mul(_X, -1)
_NEGATIVE_PART = op.Clip(_X, None, 0) | op.Neg(op.Relu(_NEGATED))


@rule(_below_zero(op.Mul(_X, const.slope)) | op.Add(op.Relu(_X), op.Mul(_NEGATIVE_PART, const.slope)))
def fuse_prelu(b: Builder, x: Value, slope: Value) -> Value | None:
    """Relu(x) + a * Min(x, 0), Where(x > 0, x, a * x) -> PRelu(x, a)"""
    return _prelu(b, x, slope)


@rule(op["Add", "Sub"](op.Relu(_X), op.Mul(op.Relu(_NEGATED), const.slope)))
def fuse_prelu_from_relus(b: Builder, root: Node, x: Value, slope: Value) -> Value | None:
    """Relu(x) - a * Relu(-x) -> PRelu(x, a)"""
    return _prelu(b, x, slope, -1 if root.op == "Add" else 1)


@rule(op.Add(op.Relu(_X), op.Mul(op.Sub(_X, op.Abs(_X)), const.slope)))
def fuse_prelu_from_abs(b: Builder, x: Value, slope: Value) -> Value | None:
    """Relu(x) + a * (x - Abs(x)) -> PRelu(x, 2 * a)"""
    return _prelu(b, x, slope, 2)


@rule(op.Add(op.Mul(_X, const.mean), op.Mul(op.Abs(_X), const.spread)))
def fuse_prelu_from_mean(b: Builder, x: Value, mean: Value, spread: Value) -> Value | None:
    """(1 + a) / 2 * x + (1 - a) / 2 * Abs(x) -> PRelu(x, a)"""
    return _prelu(b, x, b.Sub(mean, spread)) if np.allclose(mean.stored + spread.stored, 1, 0, 1e-6) else None


@rule(op["Max", "Min"](_X, op.Mul(_X, const.slope)))
def fuse_prelu_from_max(b: Builder, root: Node, x: Value, slope: Value) -> Value | None:
    """Max(x, a * x) -> PRelu(x, a), for a <= 1"""
    return _prelu(b, x, slope) if (slope.stored <= 1 if root.op == "Max" else slope.stored >= 1).all() else None


@rule(op.PRelu(_X, _scalar("slope")))
def prelu_as_leaky_relu(b: Builder, x: Value, slope: Value) -> Value:
    """PRelu(x, a) -> LeakyRelu(x), for one slope"""
    return b.LeakyRelu(x, alpha=_number(slope))


@rule(op.LeakyRelu(_X))
def leaky_relu_as_relu(b: Builder, root: Node, x: Value) -> Value | None:
    """LeakyRelu(x, alpha=0) -> Relu(x)"""
    return b.Relu(x) if root.attrs["alpha"] == 0 else None


_SHIFTED_RELU6 = op.Clip(op.Add(_X, 3), 0, 6)
_GATE = op.HardSigmoid(_X, alpha=1 / 6, beta=0.5)


@rule(op.Mul(_X, _GATE) | _divided(op.Mul(_X, _SHIFTED_RELU6), 6) | op.Mul(_divided(_X, 6), _SHIFTED_RELU6))
def fuse_hard_swish(b: Builder, x: Value) -> Value:
    """x * Clip(x + 3, 0, 6) / 6 -> HardSwish(x)"""
    return b.HardSwish(x)


@rule(op["Div", "Mul"](op.Clip(op.Add(_X, _scalar("shift")), 0, _scalar("top")), _scalar("factor")))
def fuse_hard_sigmoid(b: Builder, root: Node, x: Value, shift: Value, top: Value, factor: Value) -> Value | None:
    """Clip(x + 3, 0, 6) / 6 -> HardSigmoid(x)"""
    height = _number(top)
    if height <= 0 or not close(factor.scalar, height if root.op == "Div" else 1 / height):
        return None
    return b.HardSigmoid(x, alpha=1 / height, beta=_number(shift) / height)


@rule(op.Clip(op.Add(op["Div", "Mul"](_X, _scalar("factor")).named("scaling"), _scalar("beta")), ...))
def fuse_hard_sigmoid_from_line(
    b: Builder, root: Node, scaling: Node, x: Value, factor: Value, beta: Value
) -> Value | None:
    """Clip(x * alpha + beta, 0, 1) -> HardSigmoid(x)"""
    if arguments.clamp_bounds(root) != (0, 1) or not factor.scalar:
        return None
    return b.HardSigmoid(x, alpha=_number(factor) ** (-1 if scaling.op == "Div" else 1), beta=_number(beta))


@rule(op.Reciprocal(op.Add(op.Exp(_NEGATED), 1)) | op.Div(1, op.Add(op.Exp(_NEGATED), 1)))
def fuse_sigmoid(b: Builder, x: Value) -> Value:
    """1 / (1 + Exp(-x)) -> Sigmoid(x)"""
    return b.Sigmoid(x)


@rule(op.Mul(_X, op.Sigmoid(_X)))
def fuse_swish(b: Builder, x: Value) -> Value:
    """x * Sigmoid(x) -> Swish(x)"""
    return b.Swish(x)


@rule(op.Mul(_X, op.Tanh(op.Softplus(_X))))
def fuse_mish(b: Builder, x: Value) -> Value:
    """x * Tanh(Softplus(x)) -> Mish(x)"""
    return b.Mish(x)


def _gated_by(curve: Pattern) -> Pattern:
    """x * (1 + curve) / 2"""
    halved = op.Mul(_X, op.Add(op.Mul(curve, 0.5), 0.5))
    return _product(_X, op.Add(curve, 1), 0.5) | op.Div(op.Mul(_X, op.Add(curve, 1)), 2) | halved


_ROOT_HALF = math.sqrt(0.5)
_NEGATED_AND_SCALED = op.Mul(_X, -_ROOT_HALF) | _divided(_NEGATED, 1 / _ROOT_HALF)
_ERFC_OF_NEGATED = op.Erfc(_NEGATED_AND_SCALED) | op.Sub(1, op.Erf(_NEGATED_AND_SCALED))


@rule(_gated_by(op.Erf(_divided(_X, 1 / _ROOT_HALF))) | _product(_X, _ERFC_OF_NEGATED, 0.5))
def fuse_gelu(b: Builder, x: Value) -> Value:
    """x * (1 + Erf(x / sqrt(2))) / 2 -> Gelu(x)"""
    return b.Gelu(x)


_SQUARE, _BEND, _SLOPE = op.Mul(_X, _X) | op.Pow(_X, 2), 0.044715, math.sqrt(2 / math.pi)
_BENT_SQUARE = op.Mul(_SQUARE, _BEND) | op.Mul(op.Mul(_X, _BEND), _X)
_BENT_CUBE = op.Mul(op.Pow(_X, 3) | op.Mul(_SQUARE, _X), _BEND) | op.Mul(_BENT_SQUARE, _X)


@rule(_gated_by(op.Tanh(op.Mul(op.Add(_X, _BENT_CUBE), _SLOPE) | _product(_X, op.Add(_BENT_SQUARE, 1), _SLOPE))))
def fuse_gelu_tanh(b: Builder, x: Value) -> Value:
    """x * (1 + Tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3))) / 2 -> Gelu(x, approximate="tanh")"""
    return b.Gelu(x, approximate="tanh")


@rule(op.Div(op.Exp(var.z), op.ReduceSum(op.Exp(var.z), ..., keepdims=1).named("total")))
def fuse_softmax(b: Builder, z: Value, total: Node) -> Value | None:
    """Exp(z) / ReduceSum(Exp(z)) -> Softmax(z)"""
    axes = arguments.reduced_axes(total)
    return b.Softmax(z, axis=axes[0]) if axes and len(axes) == 1 else None


@rule(op.Softmax(op.Sub(_X, op.ReduceMax(_X, ..., keepdims=1).named("peak"))))
def drop_softmax_shift(b: Builder, root: Node, x: Value, peak: Node) -> Value | None:
    """Softmax(x - ReduceMax(x)) -> Softmax(x)"""
    return b.rebuild(root, [x])[0] if arguments.reduced_axes(peak) == (root.attrs["axis"],) else None
