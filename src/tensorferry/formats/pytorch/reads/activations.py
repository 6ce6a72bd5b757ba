"""Activations, softmax and dropout."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorferry.formats.pytorch.reads.table import (
    aten,
    axis_of,
    broadcast_to,
    refuse_training,
)
from tensorferry.formats.reading.operators import slicing
from tensorferry.ir import Builder, DType, Value

DROPOUTS = "dropout feature_dropout alpha_dropout feature_alpha_dropout"

aten("relu")(lambda b, x: b.clamp(x, (0, math.inf)))
aten("relu6")(lambda b, x: b.clamp(x, (0, 6)))
aten("hardtanh")(lambda b, x, low=-1, high=1: b.Clip(x, low, high))
aten("hardsigmoid")(lambda b, x: b.HardSigmoid(x, alpha=1 / 6, beta=0.5))
aten("hardswish")(lambda b, x: b.HardSwish(x))
aten("silu")(lambda b, x: b.Swish(x))
aten("mish")(lambda b, x: b.Mish(x))
aten("selu")(lambda b, x: b.Selu(x))
aten("celu")(lambda b, x, alpha=1.0: b.Celu(x, alpha=float(alpha)))
aten("leaky_relu")(lambda b, x, slope=0.01: b.LeakyRelu(x, alpha=float(slope)))
aten("gelu")(lambda b, x, *, approximate="none": b.Gelu(x, approximate=approximate))
aten("log_sigmoid")(lambda b, x: b.Neg(b.Softplus(b.Neg(x))))
aten("threshold")(lambda b, x, threshold, fill: b.Where(b.LessOrEqual(x, threshold), fill, x))
aten("hardshrink")(lambda b, x, width=0.5: b.Where(b.LessOrEqual(b.Abs(x), width), 0, x))
aten("softshrink")(lambda b, x, width=0.5: b.Sub(x, b.Clip(x, -width, width)))


@aten("elu")
def elu(b: Builder, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    if input_scale != 1:
        y = b.Add(b.Relu(x), b.Mul(b.Expm1(b.Mul(b.Min(x, 0), input_scale)), alpha))
    else:
        y = b.Elu(x, alpha=float(alpha))
    return y if scale == 1 else b.Mul(y, scale)


@aten("softplus")
def softplus(b: Builder, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    z = x if beta == 1 else b.Mul(x, beta)
    y = b.Softplus(z) if beta == 1 else b.Div(b.Softplus(z), beta)
    is_exact = math.exp(-abs(threshold)) < threshold * float(np.finfo(x.dtype).eps)
    return y if is_exact else b.Where(b.Greater(z, threshold), x, y)


@aten("prelu")
def prelu(b: Builder, x: Value, slopes: Value) -> Value:
    return b.PRelu(x, b.reshape(slopes, (-1, *[1] * (x.rank - 2)) if x.rank else ()))


@aten("rrelu")
def randomized_relu(
    b: Builder, x: Value, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, generator: None = None
) -> Value:
    refuse_training(training)
    return b.LeakyRelu(x, alpha=(lower + upper) / 2)


@aten("rrelu_with_noise rrelu_with_noise_functional")
def randomized_relu_with_noise(b: Builder, x: Value, noise: Value, *settings: Any) -> list[Value]:
    return [randomized_relu(b, x, *settings), noise]


@aten("glu")
def gated_linear_unit(b: Builder, x: Value, dim: int = -1) -> Value:
    signal, gate = slicing.split_evenly(b, x, 2, axis_of(x, dim))
    return b.Mul(signal, b.Sigmoid(gate))


def _define_softmax(names: str, op: str) -> None:
    @aten(names)
    def softmax(b: Builder, x: Value, dim: int, wider: object = None, *, result_type: DType) -> Value:
        y = b.add(op, [b.with_rank(b.cast(x, result_type), 1)], {"axis": axis_of(x, dim)})[0]
        return y if x.rank else b.reshape(y, ())


_define_softmax("softmax.int _softmax", "Softmax")
_define_softmax("log_softmax.int _log_softmax", "LogSoftmax")


@aten("_safe_softmax")
def safe_softmax(b: Builder, x: Value, dim: int, wider: object = None, *, result_type: DType) -> Value:
    x = b.cast(x, result_type)
    return b.Where(b.Equal(b.ReduceMax(x, [dim]), -math.inf), 0, b.Softmax(x, axis=dim))


@aten(DROPOUTS)
def dropout(b: Builder, x: Value, probability: float, training: bool) -> Value:
    refuse_training(training and probability)
    return x


@aten("native_dropout")
def dropout_with_mask(b: Builder, x: Value, probability: float, training: bool | None) -> list[Value]:
    refuse_training(training is not False and probability)
    return [x, broadcast_to(b, Value.constant(True), x)]


@aten("bernoulli bernoulli.p bernoulli.Tensor bernoulli_.float", inert=["generator"])
def random_mask(b: Builder, x: Value, *probability: object) -> None:
    """Stochastic depth draws one."""
    refuse_training(True)
