"""Activation layers, and layers that do nothing at inference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorferry.formats.keras.layers import functions
from tensorferry.formats.keras.layers.functions import Activation
from tensorferry.formats.keras.layers.table import ENTER_MODEL, Keras, as_float, reads, refuse_training
from tensorferry.formats.keras.quirks import Quirk
from tensorferry.ir import Builder, Value


def _number(setting: Any) -> Any:
    """Early versions of Keras 2 write some numbers as arrays."""
    return setting["value"] if isinstance(setting, dict) else setting


@reads("Activation")
def activation_layer(b: Builder, x: Value, *, activation: Activation) -> Value:
    return activation(b, x)


@reads("ReLU")
def relu(b: Builder, x: Value, *, max_value: Any = None, negative_slope: Any = 0.0, threshold: Any = 0.0) -> Value:
    return functions.relu(
        b, x, negative_slope=_number(negative_slope), max_value=_number(max_value), threshold=_number(threshold)
    )


@reads("LeakyReLU")
def leaky_relu(b: Builder, x: Value, *, alpha: Any = 0.3, negative_slope: float | None = None) -> Value:
    return functions.leaky_relu(b, x, negative_slope=_number(alpha) if negative_slope is None else negative_slope)


@reads("ELU")
def elu(b: Builder, x: Value, *, alpha: Any = 1.0) -> Value:
    return functions.elu(b, x, alpha=_number(alpha))


@reads("ThresholdedReLU")
def thresholded_relu(b: Builder, x: Value, *, theta: Any = 1.0) -> Value:
    return functions.relu(b, x, threshold=_number(theta))


@reads("PReLU", inert=["shared_axes"])
def prelu(b: Builder, x: Value, *, weights: list[Value]) -> Value:
    return b.PRelu(x, weights[0])


def masked_softmax(b: Builder, x: Value, mask: Value | None, axis: int | Sequence[int], *, or_zeros: bool) -> Value:
    """Where everything is masked the shares are equal, unless `or_zeros`."""
    if mask is None:
        return functions.softmax(b, x, axis=axis)
    kept = b.cast(mask, x.dtype)
    # Adding alone would leave a trace of large scores in a row that is all masked.
    y = functions.softmax(b, b.Add(x if mask.is_constant else b.Mul(x, kept), b.Mul(b.Sub(1, kept), -1e9)), axis=axis)
    return b.Mul(y, kept) if or_zeros else y


@reads("Softmax", inert=["robust_masking"])
def softmax(b: Builder, x: Value, *, keras: Keras, axis: int | Sequence[int] = -1, mask: Value | None = None) -> Value:
    if mask and mask.dtype.kind != "b" and keras.has(Quirk.SOFTMAX_ROUNDS_MASKS):
        mask = b.Greater(as_float(b, mask), 0.5)
    return masked_softmax(b, x, mask, axis, or_zeros=keras.has(Quirk.MASKED_SOFTMAX_IS_ZERO))


@reads("Identity", "Layer", "ActivityRegularization", inert=["l1", "l2", "mask"])
def identity(b: Builder, *inputs: Value) -> Sequence[Value]:
    return inputs


@reads(
    *("Dropout", "SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D"),
    *("AlphaDropout", "GaussianDropout", "GaussianNoise"),
    inert=["noise_shape", "data_format", "rng_type"],
)
def noise(b: Builder, x: Value, *, rate: float = 0.0, stddev: float = 0.0, training: bool = False) -> Value:
    refuse_training(training and (rate or stddev))
    return x


@reads(ENTER_MODEL)
def enter_model(b: Builder, x: Value, declared: Value) -> Value:
    """Keras casts a tensor to the type of a nested model's Input, and adds or drops a last axis of 1."""
    if x.dims is not None and declared.dims is not None:
        if x.rank == declared.rank + 1 and x.shape[-1] == 1:
            x = b.Squeeze(x, [-1])
        elif x.rank == declared.rank - 1 and declared.shape[-1] == 1:
            x = b.Unsqueeze(x, [-1])
    return as_float(b, x) if declared.dtype.kind == "f" else b.cast(x, declared.dtype)
