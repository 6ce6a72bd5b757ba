"""The operators that meet or make complex numbers, Fourier transforms among them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorferry.errors import require
from tensorferry.formats.reading.operators import complex_numbers, spectra
from tensorferry.formats.reading.operators.complex_numbers import Complex, as_complex, is_complex, on_complex
from tensorferry.formats.reading.table import ReaderTable
from tensorferry.formats.tensorflow.io.tensors import COMPLEX_TYPES, constant_type
from tensorferry.formats.tensorflow.reads.table import number, reads
from tensorferry.ir import Builder, Value
from tensorferry.ir.semantics.families import op_names

_LINEAR = op_names(
    """BroadcastTo ConcatV2 ExpandDims GatherV2 Mean MirrorPad Pack Pad Reshape ReverseV2 Roll Slice Split SplitV
    Squeeze StridedSlice Sum Tile Transpose Unpack ZerosLike"""
)
"""They treat the real and the imaginary part alike."""
_ON_SHAPES = op_names("Rank Shape Size")
_PASSING = op_names("EnsureShape Enter Exit Identity NextIteration Snapshot StatelessWhile StopGradient Switch While")

_instead = ReaderTable()
"""For the operators that real numbers have too."""


def meets_complex(op: str, operands: Sequence[Any], offered: Mapping[str, Any]) -> bool:
    return (op not in _PASSING and any(map(is_complex, operands))) or offered.get("DstT") in COMPLEX_TYPES


def translate_complex(
    b: Builder, op: str, operands: Sequence[Any], attrs: Mapping[str, Any], **offered: Any
) -> list[Any]:
    if op in _LINEAR:
        return complex_numbers.by_parts(b, lambda parts: reads.translate(b, op, parts, attrs, **offered), operands)
    if op in _ON_SHAPES:
        return reads.translate(b, op, [as_complex(operands[0]).real], attrs, **offered)
    require(op in _instead, "it is not supported on complex numbers")
    return _instead.translate(b, op, operands, attrs, **offered)


def _always(op: str, function: Callable[..., Any]) -> None:
    """For an operator that has no other entry."""
    reads(op)(_instead(op)(function))


def _transform(transform: spectra.Transform, *, gives_reals: bool = False) -> Callable[..., Complex | Value]:
    def translate(b: Builder, x: Complex | Value, length: Value | None = None) -> Complex | Value:
        z = as_complex(x)
        z = transform(b, z, number(length) if length else z.real.size(-1))
        return z.real if gives_reals else z

    return translate


_instead("Add", "AddV2")(on_complex(complex_numbers.add))
_instead("Div", "RealDiv")(on_complex(complex_numbers.divide))
_instead("Exp")(on_complex(complex_numbers.exponential))
_instead("Mul")(on_complex(complex_numbers.multiply))
_instead("Neg")(on_complex(complex_numbers.negative))
_instead("Square")(on_complex(lambda b, z: complex_numbers.multiply(b, z, z)))
_instead("Sub")(on_complex(complex_numbers.subtract))
_always("Angle", on_complex(complex_numbers.angle))
_always("Complex", complex_numbers.from_parts)
_always("ComplexAbs", on_complex(complex_numbers.magnitude))
_always("Conj", on_complex(complex_numbers.conjugate))
_always("Imag", on_complex(complex_numbers.imaginary_part))
_always("Real", on_complex(complex_numbers.real_part))
_always("FFT", _transform(spectra.two_sided))
_always("IFFT", _transform(spectra.two_sided_inverse))
_always("IRFFT", _transform(spectra.one_sided_inverse, gives_reals=True))
_always("RFFT", _transform(spectra.one_sided))


@_instead("Cast")
def cast(b: Builder, x: Complex | Value, *, DstT: int, Truncate: bool = False) -> Complex | Value:
    require(not Truncate, "truncating a float's digits is not supported")
    return complex_numbers.cast(b, as_complex(x), constant_type(DstT))
