"""The operators that meet or make complex numbers: builtin ones, and the Flex operators that `tf.signal` needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorferry.errors import require
from tensorferry.formats.reading.operators import complex_numbers, slicing, spectra
from tensorferry.formats.reading.operators.complex_numbers import Complex, as_complex, on_complex
from tensorferry.formats.reading.table import ReaderTable
from tensorferry.formats.tflite.flex import FLEX
from tensorferry.formats.tflite.reads.table import reads
from tensorferry.ir import Builder, Value
from tensorferry.ir.semantics.families import op_names

_LINEAR = op_names(
    """BROADCAST_TO CONCATENATION EXPAND_DIMS GATHER PACK PAD RESHAPE REVERSE_V2 SLICE SPLIT SPLIT_V SQUEEZE
    STRIDED_SLICE TILE TRANSPOSE UNPACK"""
)
"""They treat the real and the imaginary part alike."""

_instead = ReaderTable(inert=("in_data_type", "out_data_type", "pot_scale_int16"))
"""For the operators that real numbers have too."""


def translate_complex(
    b: Builder, op: str, operands: Sequence[Any], attrs: Mapping[str, Any], **offered: Any
) -> list[Any]:
    require(attrs.get("fused_activation_function", "NONE") == "NONE", "complex numbers have no activations")
    attrs = {name: value for name, value in attrs.items() if name != "fused_activation_function"}
    if op in _LINEAR:
        return complex_numbers.by_parts(b, lambda parts: reads.translate(b, op, parts, attrs, **offered), operands)
    if op == "SHAPE":
        return reads.translate(b, op, [as_complex(operands[0]).real], attrs, **offered)
    require(op in _instead, "it is not supported on complex numbers")
    return _instead.translate(b, op, operands, attrs, **offered)


def _always(op: str, function: Callable[..., Any]) -> None:
    """For an operator that has no other entry."""
    reads(op)(_instead(op)(function))


def _linear(function: Callable[..., Value]) -> Callable[..., list[Complex]]:
    return lambda b, *operands, **attrs: complex_numbers.by_parts(
        b, lambda parts: [function(b, *parts, **attrs)], operands
    )


def _two_sided(transform: spectra.Transform) -> Callable[..., Complex]:
    return on_complex(lambda b, z: transform(b, z, z.real.size(-1)))


def _real_transform(b: Builder, x: Value, lengths: Value) -> Complex:
    rows, length = lengths.ints()
    require(rows == x.shape[-2] == 1, "only transforms over one axis are supported")
    return spectra.one_sided(b, Complex(x), length)


_instead("ADD", f"{FLEX}AddV2")(on_complex(complex_numbers.add))
_instead("CAST")(lambda b, x, *, declared: complex_numbers.cast(b, as_complex(x), declared[0].dtype))
_instead("DIV", f"{FLEX}RealDiv")(on_complex(complex_numbers.divide))
_instead("MUL", f"{FLEX}Mul")(on_complex(complex_numbers.multiply))
_instead("SUB", f"{FLEX}Sub")(on_complex(complex_numbers.subtract))
_instead(f"{FLEX}ConcatV2")(_linear(lambda b, *parts, N: b.Concat(*parts[:N], axis=parts[N].ints()[0])))
_instead(f"{FLEX}Exp")(on_complex(complex_numbers.exponential))
_instead(f"{FLEX}Neg")(on_complex(complex_numbers.negative))
_instead(f"{FLEX}Pad")(_linear(slicing.pad))
_instead(f"{FLEX}StridedSlice")(_linear(slicing.strided_slice))
_instead(f"{FLEX}Transpose")(_linear(lambda b, x, perm: b.transpose(x, [axis % x.rank for axis in perm.ints()])))
_always("COMPLEX_ABS", on_complex(complex_numbers.magnitude))
_always("IMAG", on_complex(complex_numbers.imaginary_part))
_always("REAL", on_complex(complex_numbers.real_part))
_always("RFFT2D", _real_transform)
_always(f"{FLEX}Angle", on_complex(complex_numbers.angle))
_always(f"{FLEX}Complex", complex_numbers.from_parts)
_always(f"{FLEX}Conj", on_complex(complex_numbers.conjugate))
_always(f"{FLEX}FFT", _two_sided(spectra.two_sided))
_always(f"{FLEX}IFFT", _two_sided(spectra.two_sided_inverse))
_always(f"{FLEX}IRFFT", lambda b, z, length: spectra.one_sided_inverse(b, as_complex(z), *length.ints()).real)
_always(f"{FLEX}RFFT", lambda b, x, length: spectra.one_sided(b, Complex(x), *length.ints()))
