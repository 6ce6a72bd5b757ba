"""How integers stand for real numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorferry.errors import InvalidModelError, require
from tensorferry.ir.types import Array, DType


class Quantization:
    """real = scale * (integer - zero_point), with one scale for the tensor or one for each index along `axis`.

    With a `block_size`, so many neighbours along `axis` share a scale, and the scales have all the tensor's axes.
    Those may be negative, which spends the lowest integer on a block's largest number.
    `bits` is given only for integers narrower than their `dtype`, such as 4-bit weights held in int8.
    `is_hybrid` marks weights whose kernel may quantize its float input as it runs, to multiply in integers.
    """

    __slots__ = ("axis", "bits", "block_size", "dtype", "is_hybrid", "scale", "zero_point")

    def __init__(
        self,
        scale: npt.ArrayLike,
        zero_point: npt.ArrayLike,
        dtype: npt.DTypeLike,
        axis: int | None = None,
        bits: int | None = None,
        *,
        block_size: int | None = None,
        is_hybrid: bool = False,
    ) -> None:
        scales = np.asarray(scale, np.float32)
        zero_points = np.asarray(zero_point).astype(np.int64).reshape(-1)
        if zero_points.size not in (1, scales.size) or (scales.size != 1 and axis is None):
            raise InvalidModelError(f"{scales.size} scales do not fit {zero_points.size} zero points and axis {axis}")
        if not np.all(np.isfinite(scales) & ((scales >= 0) | bool(block_size))):
            raise InvalidModelError("a quantization scale is negative or not finite")
        if block_size is not None and (block_size < 1 or not 0 <= (axis or 0) < scales.ndim):
            raise InvalidModelError(f"blocks of {block_size} on axis {axis} do not fit scales of {scales.ndim} axes")
        self.axis, self.block_size = (axis, block_size) if scales.size > 1 else (None, None)
        self.scale: Array = scales if self.block_size else scales.reshape(-1 if scales.size > 1 else ())
        self.zero_point: Array = np.resize(zero_points, self.scale.shape)
        self.dtype: DType = np.dtype(dtype)
        self.bits = bits or 8 * self.dtype.itemsize
        self.is_hybrid = is_hybrid

    def changed(self, **changes: Any) -> Quantization:
        return Quantization(**{**{name: getattr(self, name) for name in self.__slots__}, **changes})

    def fits(self, shape: Sequence[int]) -> bool:
        """Whether it has a scale for each element of a tensor."""
        if self.axis is None or not self.block_size:
            return self.axis is None or tuple(shape[self.axis : self.axis + 1]) == self.scale.shape
        blocks = [-(-size // self.block_size) if axis == self.axis else size for axis, size in enumerate(shape)]
        return tuple(blocks) == self.scale.shape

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
        scale, zero_point = self._for_each_element(values.shape)
        precise = np.float64 if self.bits > 16 else np.float32
        with np.errstate(all="ignore"):
            steps = np.nan_to_num(np.rint(values.astype(precise) / scale.astype(precise)))
        low, high = (max(min(limit, 2**62), -(2**62)) for limit in self.limits)
        return np.asarray(np.clip(steps + zero_point.astype(precise), low, high)).astype(self.dtype)

    def dequantize(self, integers: Array) -> Array:
        scale, zero_point = self._for_each_element(integers.shape)
        exact = np.float64 if self.bits > 16 else np.float32
        return np.asarray((integers.astype(exact) - zero_point.astype(exact)) * scale, np.float32)

    def along(self, axis: int, channels: Array | slice = slice(None)) -> Quantization:
        """The same numbers for a tensor that has these `channels` on another axis."""
        if self.axis is None:
            return self
        require(not self.block_size, "its scales are for blocks, not for channels")
        return self.changed(scale=self.scale[channels], zero_point=self.zero_point[channels], axis=axis)

    def with_other_sign(self) -> Quantization:
        """The same numbers in uint8 if this is int8, and the other way around."""
        shift, dtype = _other_sign(self.dtype, self.bits)
        return self.changed(zero_point=self.zero_point + shift, dtype=dtype)

    def as_signed(self, integers: Array) -> tuple[Quantization, Array]:
        """The same numbers in int8, if they are in uint8."""
        if self.dtype != "uint8":
            return self, integers
        return self.with_other_sign(), with_other_sign(integers, self.bits)

    def transposed(self, perm: Sequence[int]) -> Quantization:
        if self.axis is None:
            return self
        if not self.block_size:
            return self.along(perm.index(self.axis))
        scale, zero_point = self.scale.transpose(perm), self.zero_point.transpose(perm)
        return self.changed(scale=scale, zero_point=zero_point, axis=perm.index(self.axis))

    def broadcast(self, rank: int) -> tuple[Array, Array]:
        """The scales and the zero points, shaped to fit a tensor of `rank` axes."""
        require(not self.block_size, "its scales are for blocks, not for channels")
        shape = [] if self.axis is None else [-1] + [1] * (rank - self.axis - 1)
        return self.scale.reshape(shape), self.zero_point.reshape(shape)

    def _for_each_element(self, shape: Sequence[int]) -> tuple[Array, Array]:
        if self.axis is None or not self.block_size:
            return self.broadcast(len(shape))
        blocks = np.arange(shape[self.axis]) // self.block_size
        return self.scale.take(blocks, self.axis), self.zero_point.take(blocks, self.axis)

    def _key(self) -> tuple[object, ...]:
        layout = self.dtype, self.bits, self.axis, self.block_size, self.is_hybrid
        return *layout, self.scale.tobytes(), self.zero_point.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        kind = f"{'u' * (self.dtype.kind == 'u')}int{self.bits}"
        if self.axis is None:
            return f"{kind}(scale {self.scale:.6g}, zero point {self.zero_point})"
        blocks = f", for blocks of {self.block_size}" if self.block_size else ""
        return f"{kind}({self.scale.size} scales on axis {self.axis}{blocks})"


def with_other_sign(integers: Array, bits: int = 8) -> Array:
    """int8 as uint8 or the other way around, moved by half their range as their zero point is."""
    shift, dtype = _other_sign(integers.dtype, bits)
    return np.asarray(integers.astype(np.int16) + shift).astype(dtype)


def _other_sign(dtype: DType, bits: int) -> tuple[int, str]:
    half = 2 ** (bits - 1)
    return (half, "uint8") if dtype.kind == "i" else (-half, "int8")
