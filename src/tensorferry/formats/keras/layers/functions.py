"""Activation functions, by the names of `keras.activations` and with its parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorferry.errors import require
from tensorferry.formats.reading.table import ReaderTable
from tensorferry.ir import Builder, Value

functions = ReaderTable(inert=["dtype"])

_ALIASES = {"softmax_v2": "softmax", "log_softmax_v2": "log_softmax", "swish": "silu", "hard_swish": "hard_silu"}


@dataclass(frozen=True)
class Activation:
    """A function by its name, or a layer in a function's place."""

    name: str = "linear"
    settings: Mapping[str, Any] = field(default_factory=dict)
    replacement: Callable[[Builder, Value], Value] | None = None

    def __call__(self, b: Builder, x: Value) -> Value:
        if self.replacement:
            return self.replacement(b, x)
        require(self.name in functions, f"its activation '{self.name}' is custom code, or has no translation")
        result: Value = functions.translate(b, self.name, [x], self.settings)[0]
        return result


LINEAR = Activation()


def named_activation(name: str, is_keras_3: bool) -> Activation:
    is_steep = name == "hard_sigmoid" and not is_keras_3
    return Activation(_ALIASES.get(name, name), {"slope": 0.2} if is_steep else {})


def _define(name: str, function: Callable[[Builder, Value], Value] | str) -> None:
    @functions(name)
    def activation(b: Builder, x: Value) -> Value:
        return b.add(function, [x])[0] if isinstance(function, str) else function(b, x)


for _name, _op in {
    "exponential": "Exp",
    "hard_silu": "HardSwish",
    "mish": "Mish",
    "selu": "Selu",
    "sigmoid": "Sigmoid",
    "silu": "Swish",
    "softplus": "Softplus",
    "softsign": "Softsign",
    "tanh": "Tanh",
}.items():
    _define(_name, _op)

_define("linear", lambda b, x: x)
_define("relu6", lambda b, x: b.clamp(x, (0, 6)))
_define("hard_tanh", lambda b, x: b.clamp(x, (-1, 1)))
_define("log_sigmoid", lambda b, x: b.Neg(b.Softplus(b.Neg(x))))
_define("tanh_shrink", lambda b, x: b.Sub(x, b.Tanh(x)))
_define("sparse_sigmoid", lambda b, x: b.HardSigmoid(x, alpha=0.5, beta=0.5))


@functions("relu")
def relu(
    b: Builder, x: Value, *, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Value:
    if not threshold:
        if not negative_slope:
            return b.clamp(x, (0, float("inf") if max_value is None else float(max_value)))
        y = b.LeakyRelu(x, alpha=float(negative_slope))
        return y if max_value is None else b.Min(y, max_value)
    y = b.Where(b.Greater(x, threshold), x, 0)
    y = y if max_value is None else b.clamp(y, (0, float(max_value)))
    return b.Sub(y, b.Mul(b.Relu(b.Sub(threshold, x)), negative_slope)) if negative_slope else y


@functions("leaky_relu")
def leaky_relu(b: Builder, x: Value, *, negative_slope: float = 0.2) -> Value:
    return b.LeakyRelu(x, alpha=float(negative_slope))


@functions("elu")
def elu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.Elu(x, alpha=float(alpha))


@functions("celu")
def celu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.Celu(x, alpha=float(alpha))


@functions("gelu")
def gelu(b: Builder, x: Value, *, approximate: bool = False) -> Value:
    return b.Gelu(x, approximate="tanh" if approximate else "none")


@functions("hard_sigmoid")
def hard_sigmoid(b: Builder, x: Value, *, slope: float = 1 / 6) -> Value:
    return b.HardSigmoid(x, alpha=slope, beta=0.5)


@functions("softmax")
def softmax(b: Builder, x: Value, *, axis: int | Sequence[int] | None = -1) -> Value:
    axes = [axis] if isinstance(axis, int) else list(range(x.rank) if axis is None else axis)
    if len(axes) == 1:
        return b.Softmax(x, axis=axes[0])
    powers = b.Exp(b.Sub(x, b.ReduceMax(x, axes)))
    return b.Div(powers, b.ReduceSum(powers, axes))


@functions("log_softmax")
def log_softmax(b: Builder, x: Value, *, axis: int = -1) -> Value:
    return b.LogSoftmax(x, axis=axis)


@functions("glu")
def glu(b: Builder, x: Value, *, axis: int = -1) -> Value:
    values, gates = b.split(x, [x.size(axis) // 2] * 2, axis)
    return b.Mul(values, b.Sigmoid(gates))


@functions("hard_shrink")
def hard_shrink(b: Builder, x: Value, *, threshold: float = 0.5) -> Value:
    return b.Where(b.Greater(b.Abs(x), threshold), x, 0)


@functions("soft_shrink")
def soft_shrink(b: Builder, x: Value, *, threshold: float = 0.5) -> Value:
    return b.Sub(x, b.clamp(x, (-threshold, threshold)))


@functions("squareplus")
def squareplus(builder: Builder, x: Value, *, b: float = 4.0) -> Value:
    return builder.Mul(builder.Add(x, builder.Sqrt(builder.Add(builder.Mul(x, x), b))), 0.5)


@functions("sparse_plus")
def sparse_plus(b: Builder, x: Value) -> Value:
    half = b.Mul(b.Add(b.clamp(x, (-1, 1)), 1), 0.5)
    return b.Add(b.Mul(half, half), b.Relu(b.Sub(x, 1)))


BUILT_IN_ACTIVATIONS = frozenset(functions.ops)
"""A user's function may have one of these names too."""
