"""How integers stand for real numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from tensorferry.errors import InvalidModelError
from tensorferry.ir.types import Array, DType


class Quantization:
    """real = scale * (integer - zero_point), with one scale for the tensor or one for each index along `axis`.

    `bits` is given only for integers narrower than their `dtype`, such as 4-bit weights held in int8.
    """

    __slots__ = ("axis", "bits", "dtype", "scale", "zero_point")

    def __init__(
        self,
        scale: npt.ArrayLike,
        zero_point: npt.ArrayLike,
        dtype: npt.DTypeLike,
        axis: int | None = None,
        bits: int | None = None,
    ) -> None:
        scales = np.asarray(scale, np.float32).reshape(-1)
        zero_points = np.asarray(zero_point).astype(np.int64).reshape(-1)
        if zero_points.size not in (1, scales.size) or (scales.size != 1 and axis is None):
            raise InvalidModelError(f"{scales.size} scales do not fit {zero_points.size} zero points and axis {axis}")
        if not np.all(np.isfinite(scales) & (scales >= 0)):
            raise InvalidModelError("a quantization scale is negative or not finite")
        self.axis = axis if scales.size > 1 else None
        self.scale: Array = scales if scales.size > 1 else scales.reshape(())
        self.zero_point: Array = np.resize(zero_points, scales.size).reshape(self.scale.shape)
        self.dtype: DType = np.dtype(dtype)
        self.bits = bits or 8 * self.dtype.itemsize

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest integer."""
        if self.dtype.kind == "u":
            return 0, 2**self.bits - 1
        return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1

    @property
    def is_symmetric(self) -> bool:
        return not self.zero_point.any()

    def quantize(self, real: npt.ArrayLike) -> Array:
        """The nearest integers, ties to even."""
        values = np.asarray(real)
        scale, zero_point = self.broadcast(values.ndim)
        precise = np.float64 if self.bits > 16 else np.float32
        with np.errstate(all="ignore"):
            steps = np.nan_to_num(np.rint(values.astype(precise) / scale.astype(precise)))
        low, high = (max(min(limit, 2**62), -(2**62)) for limit in self.limits)
        return np.asarray(np.clip(steps + zero_point.astype(precise), low, high)).astype(self.dtype)

    def dequantize(self, integers: Array) -> Array:
        scale, zero_point = self.broadcast(integers.ndim)
        exact = np.float64 if self.bits > 16 else np.float32
        return np.asarray((integers.astype(exact) - zero_point.astype(exact)) * scale, np.float32)

    def along(self, axis: int, channels: Array | slice = slice(None)) -> Quantization:
        """The same numbers for a tensor that has these `channels` on another axis."""
        if self.axis is None:
            return self
        return Quantization(self.scale[channels], self.zero_point[channels], self.dtype, axis, self.bits)

    def with_other_sign(self) -> Quantization:
        """The same numbers in uint8 if this is int8, and the other way around."""
        half = 2 ** (self.bits - 1)
        shift, dtype = (half, np.uint8) if self.dtype.kind == "i" else (-half, np.int8)
        return Quantization(self.scale, self.zero_point + shift, dtype, self.axis, self.bits)

    def transposed(self, perm: Sequence[int]) -> Quantization:
        return self if self.axis is None else self.along(perm.index(self.axis))

    def broadcast(self, rank: int) -> tuple[Array, Array]:
        """The scales and the zero points, shaped to fit a tensor of `rank` axes."""
        shape = [] if self.axis is None else [-1] + [1] * (rank - self.axis - 1)
        return self.scale.reshape(shape), self.zero_point.reshape(shape)

    def _key(self) -> tuple[object, ...]:
        return self.dtype, self.bits, self.axis, self.scale.tobytes(), self.zero_point.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        kind = f"{'u' * (self.dtype.kind == 'u')}int{self.bits}"
        if self.axis is None:
            return f"{kind}(scale {self.scale:.6g}, zero point {self.zero_point})"
        return f"{kind}({self.scale.size} scales on axis {self.axis})"
