"""The entries of graph.quant."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, require
from tensorferry.ir import Array, Builder, Quantization, Shape, Value

_ZERO_POINT = "zero_point_linear_quantize"
_NEARLY_WHOLE = 1e-3


class Grid:
    """real = scale * (integer - zero), for the integers from `low` to `high`. The zero need not be a whole number."""

    def __init__(self, entry: Mapping[str, Any], shape: Shape) -> None:
        kind, self.bits, self.is_signed = entry["op-name"], entry.get("bits", 0), entry.get("signed", False)
        require(kind in (_ZERO_POINT, "linear_quantize", "min_max_linear_quantize"), f"{kind} is not supported")
        require(1 < self.bits <= 64, f"quantizing to {self.bits} bits is not supported")
        self.high = 2 ** (self.bits - self.is_signed) - 1
        self.low = -self.high - (not entry["symmetric"]) if self.is_signed else 0
        if kind == _ZERO_POINT:
            scale, zero = (_aligned(entry[name], shape) for name in ("scale", "zero_point"))
        else:
            least, most = (_aligned(entry[name], shape) for name in ("min", "max"))
            scale = np.where(most == least, 1, (most - least) / (self.high - self.low))
            zero = self.low - least / scale
        self.scale, self.zero = np.broadcast_arrays(scale, zero)

    @property
    def quant(self) -> Quantization | None:
        """The same as the graph says it, if it can."""
        axes = [axis for axis, size in enumerate(self.scale.shape) if size > 1]
        if len(axes) > 1 or np.abs(self.zero - self.zero.round()).max() > _NEARLY_WHOLE:
            return None
        dtype = f"{'i' if self.is_signed else 'u'}{next(size for size in (1, 2, 4, 8) if self.bits <= 8 * size)}"
        return Quantization(self.scale, self.zero.round(), dtype, axes[0] if axes else None, self.bits)

    def constant(self, data: Array) -> Value:
        """`data` holds the integers, or else numbers that are still to be rounded."""
        with np.errstate(all="ignore"):
            steps = np.rint(data / self.scale + self.zero).clip(self.low, self.high) if data.dtype.kind == "f" else data
        if not (quant := self.quant):
            return Value.constant(((steps - self.zero) * self.scale).astype(np.float32))
        if steps.size and not quant.limits[0] <= steps.min() <= steps.max() <= quant.limits[1]:
            raise InvalidModelError(f"its integers do not fit {quant}")
        return Value.constant(steps.astype(quant.dtype, copy=False), quant=quant)

    def rounded(self, b: Builder, x: Value) -> Value:
        if quant := self.quant:
            return b.stored_as(x, quant)
        scale, zero = self.scale.astype(np.float32), self.zero.astype(np.float32)
        return b.Mul(b.Sub(b.Round(b.Clip(b.Add(b.Div(x, scale), zero), self.low, self.high)), zero), scale)


def _aligned(numbers: Any, shape: Shape) -> Array:
    """NNEF aligns shapes at their first axis. Converters also give a flat list for a bias of [1, channels]."""
    array = np.asarray(numbers, np.float64)
    if array.ndim == 1 and shape[:2] == (1, array.size):
        array = array[None]
    sizes = (*array.shape, *[1] * (len(shape) - array.ndim))
    if array.size > 1 and any(mine not in (1, theirs) for mine, theirs in zip(sizes, shape, strict=True)):
        raise InvalidModelError("its entry in graph.quant does not fit its shape")
    return array.reshape(sizes if array.size > 1 else ())


def arguments_of(quant: Quantization) -> tuple[str, dict[str, Any]]:
    """The operation and the arguments of an entry."""
    leading = [1] * (quant.axis or 0)
    zero_point, scale = (part.reshape(*leading, -1) if part.ndim else part for part in (quant.zero_point, quant.scale))
    numbers = {"zero_point": zero_point.tolist(), "scale": scale.tolist(), "bits": quant.bits}
    return _ZERO_POINT, {**numbers, "signed": quant.dtype.kind == "i", "symmetric": False}
