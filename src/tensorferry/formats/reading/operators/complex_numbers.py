"""Complex tensors. The graph has none, so a reader keeps each as two real ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorferry.errors import require
from tensorferry.formats.reading.operators import arithmetic, slicing
from tensorferry.ir import Builder, DType, Value


@dataclass(frozen=True, eq=False)
class Complex:
    """Both parts have one shape."""

    real: Value
    imaginary: Value | None = None
    """None where it is known to be zero."""

    @property
    def dtype(self) -> DType:
        return np.result_type(self.real.dtype, np.complex64)

    def parts(self, b: Builder) -> tuple[Value, Value]:
        zero = Value.constant(np.zeros((), self.real.dtype))
        return self.real, self.imaginary or slicing.fill(b, b.Shape(self.real), zero)

    def map(self, function: Callable[[Value], Value]) -> Complex:
        """For a function that is linear, as moving and scaling are."""
        return Complex(function(self.real), self.imaginary and function(self.imaginary))


def is_complex(item: object) -> bool:
    return isinstance(item, Complex) or (isinstance(item, Value) and item.dtype.kind == "c")


def as_complex(x: Complex | Value) -> Complex:
    if isinstance(x, Complex):
        return x
    if x.dtype.kind != "c":
        return Complex(x)
    require(x.is_constant, "a complex tensor must be a constant, or be computed from real ones")
    real, imaginary = (Value.constant(part.copy()) for part in (x.stored.real, x.stored.imag))
    return Complex(real, imaginary if imaginary.stored.any() else None)


def from_parts(b: Builder, real: Value, imaginary: Value) -> Complex:
    """They are broadcast together."""
    if real.shape != imaginary.shape and imaginary.rank:
        real = b.Expand(real, b.Shape(imaginary))
    if imaginary.is_constant and not imaginary.array.any():
        return Complex(real)
    return Complex(real, imaginary if real.shape == imaginary.shape else b.Expand(imaginary, b.Shape(real)))


def from_pairs(b: Builder, pairs: Value) -> Complex:
    """From a last axis of the real and the imaginary part, or of the real part alone."""
    require(pairs.size(-1) in (1, 2), "its last axis must hold a real and an imaginary part")
    if pairs.size(-1) == 1:
        return Complex(b.Squeeze(pairs, [-1]))
    return Complex(b.Gather(pairs, 0, axis=-1), b.Gather(pairs, 1, axis=-1))


def as_pairs(b: Builder, z: Complex) -> Value:
    return b.stack(z.parts(b), z.real.rank)


def cast(b: Builder, z: Complex, dtype: npt.DTypeLike) -> Complex | Value:
    """A real type takes the real part."""
    if np.dtype(dtype).kind == "c":
        return z.map(lambda part: b.cast(part, np.zeros((), dtype).real.dtype))
    require(np.dtype(dtype).kind != "b", "complex numbers are not cast to truths")
    return b.cast(z.real, dtype)


def by_parts(b: Builder, translate: Callable[[list[Any]], Sequence[Value]], operands: Sequence[Any]) -> list[Complex]:
    """A linear operator, translated once for each part. Its operands may be lists, and real ones stay as they are."""

    def part_of(item: Any, side: int) -> Any:
        if isinstance(item, list):
            return [part_of(each, side) for each in item]
        return as_complex(item).parts(b)[side] if is_complex(item) else item

    reals, imaginaries = (translate(part_of(list(operands), side)) for side in (0, 1))
    return list(map(Complex, reals, imaginaries))


def on_complex(function: Callable[..., Any]) -> Callable[..., Any]:
    """One of the functions below as a translation, whose operands may also be real tensors or complex constants."""
    return lambda b, *operands: function(b, *map(as_complex, operands))


def real_part(b: Builder, z: Complex) -> Value:
    return z.real


def imaginary_part(b: Builder, z: Complex) -> Value:
    return z.parts(b)[1]


def _power(b: Builder, z: Complex) -> Value:
    real, imaginary = z.parts(b)
    return b.Add(b.Mul(real, real), b.Mul(imaginary, imaginary))


def magnitude(b: Builder, z: Complex) -> Value:
    return b.Sqrt(_power(b, z)) if z.imaginary else b.Abs(z.real)


def angle(b: Builder, z: Complex) -> Value:
    return arithmetic.atan2(b, imaginary_part(b, z), z.real)


def conjugate(b: Builder, z: Complex) -> Complex:
    return Complex(z.real, z.imaginary and b.Neg(z.imaginary))


def negative(b: Builder, z: Complex) -> Complex:
    return z.map(b.Neg)


def add(b: Builder, z: Complex, w: Complex) -> Complex:
    return Complex(*map(b.Add, z.parts(b), w.parts(b)))


def subtract(b: Builder, z: Complex, w: Complex) -> Complex:
    return Complex(*map(b.Sub, z.parts(b), w.parts(b)))


def multiply(b: Builder, z: Complex, w: Complex) -> Complex:
    if not w.imaginary:
        return z.map(lambda part: b.Mul(part, w.real))
    if not z.imaginary:
        return multiply(b, w, z)
    return Complex(
        b.Sub(b.Mul(z.real, w.real), b.Mul(z.imaginary, w.imaginary)),
        b.Add(b.Mul(z.real, w.imaginary), b.Mul(z.imaginary, w.real)),
    )


def divide(b: Builder, z: Complex, w: Complex) -> Complex:
    if w.imaginary:
        return divide(b, multiply(b, z, conjugate(b, w)), Complex(_power(b, w)))
    return z.map(lambda part: b.Div(part, w.real))


def polar(b: Builder, size: Value, turn: Value) -> Complex:
    return Complex(b.Mul(size, b.Cos(turn)), b.Mul(size, b.Sin(turn)))


def exponential(b: Builder, z: Complex) -> Complex:
    return polar(b, b.Exp(z.real), z.imaginary) if z.imaginary else Complex(b.Exp(z.real))


def raised(b: Builder, z: Complex, exponent: float) -> Complex:
    if exponent in (1, 2):
        return z if exponent == 1 else multiply(b, z, z)
    size = b.Pow(magnitude(b, z), np.asarray(exponent, z.real.dtype))
    return polar(b, size, b.Mul(angle(b, z), exponent))
