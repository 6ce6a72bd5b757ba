"""What complex numbers go through."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.pytorch.reads.shapes import pad
from tensorferry.formats.pytorch.reads.table import INERT, Operand, aten, reads
from tensorferry.formats.reading.operators import complex_numbers
from tensorferry.formats.reading.operators.complex_numbers import Complex, as_complex, is_complex
from tensorferry.formats.reading.operators.sizes import Size
from tensorferry.formats.reading.table import ReaderTable
from tensorferry.ir import Builder, DType, Value
from tensorferry.ir.semantics.families import op_names

Signal = Complex | Value
_F = TypeVar("_F", bound=Callable[..., Any])
_LINEAR = op_names(
    """alias alias_copy cat chunk clone concat concatenate contiguous detach detach_copy expand expand_as expand_copy
    flatten flip index index_select lift_fresh lift_fresh_copy mT mean moveaxis movedim narrow narrow_copy numpy_T
    permute permute_copy reshape resolve_conj resolve_neg roll select select_copy slice slice_copy split
    split_with_sizes squeeze squeeze_copy stack sum swapaxes swapdims t t_copy transpose transpose_copy unbind
    unflatten unfold unfold_copy unsqueeze unsqueeze_copy view view_copy _unsafe_view"""
)
"""The operators that treat the real and the imaginary part alike."""

_instead = ReaderTable(inert=INERT)
"""In place of the operator's entry in `reads`, where it meets or makes complex numbers."""


def translate_complex(
    b: Builder, op: str, args: Sequence[Any], keywords: Mapping[str, Any], **offered: Any
) -> list[Any]:
    if op in _instead:
        return _instead.translate(b, op, args, keywords, **offered)
    if op.startswith("aten.sym_"):
        return reads.translate(b, op, [as_complex(args[0]).real, *args[1:]], keywords, **offered)
    is_linear = op.startswith("aten.") and op.split(".")[1] in _LINEAR
    require(is_linear and offered["result_type"].kind == "c", "it is not supported on complex numbers")
    tensors = args[0] if isinstance(args[0], list) else args[:1]
    require(all(map(is_complex, tensors)), "it mixes real and complex numbers")
    offered["result_type"] = _part_type(offered["result_type"])
    return complex_numbers.by_parts(b, lambda parts: reads.translate(b, op, parts, keywords, **offered), args)


def _part_type(dtype: DType) -> DType:
    part: DType = np.zeros((), dtype).real.dtype
    return part


def on_complex(names: str, inert: Sequence[str] = ()) -> Callable[[_F], _F]:
    return _instead(*(f"aten.{name}" for name in names.split()), inert=inert)


def always(names: str) -> Callable[[_F], _F]:
    """For an operator that has no other entry."""
    return lambda function: aten(names)(on_complex(names)(function))


def operand(b: Builder, x: Signal | Operand | complex, result_type: DType) -> Complex:
    z = as_complex(x if isinstance(x, Signal) else Value.constant(np.asarray(x)))
    return z.map(lambda part: b.cast(part, _part_type(result_type)))


def _elementwise(function: Callable[..., Signal]) -> Callable[..., Signal]:
    return lambda b, *operands, result_type: function(b, *(operand(b, x, result_type) for x in operands))


def _sum(function: Callable[[Builder, Complex, Complex], Complex]) -> Callable[..., Complex]:
    def translate(b: Builder, x: Signal, y: Signal | Operand, *, alpha: Operand = 1, result_type: DType) -> Complex:
        z, w, factor = (operand(b, item, result_type) for item in (x, y, alpha))
        return function(b, z, complex_numbers.multiply(b, w, factor))

    return translate


on_complex("abs absolute")(_elementwise(complex_numbers.magnitude))
on_complex("add.Tensor add.Scalar")(_sum(complex_numbers.add))
on_complex("sub.Tensor sub.Scalar")(_sum(complex_numbers.subtract))
on_complex("mul.Tensor mul.Scalar multiply.Tensor multiply.Scalar")(_elementwise(complex_numbers.multiply))
on_complex("div.Tensor div.Scalar true_divide.Tensor true_divide.Scalar")(_elementwise(complex_numbers.divide))
on_complex("exp")(_elementwise(complex_numbers.exponential))
on_complex("neg negative")(_elementwise(complex_numbers.negative))
on_complex("square")(_elementwise(lambda b, z: complex_numbers.raised(b, z, 2)))
always("angle")(_elementwise(complex_numbers.angle))
always("imag")(_elementwise(complex_numbers.imaginary_part))
always("real")(_elementwise(complex_numbers.real_part))
always("view_as_real view_as_real_copy")(_elementwise(complex_numbers.as_pairs))
always("view_as_complex view_as_complex_copy")(complex_numbers.from_pairs)
always("complex")(complex_numbers.from_parts)
always("polar")(complex_numbers.polar)


@always("conj _conj conj_physical _conj_physical")
def conjugate(b: Builder, x: Signal) -> Signal:
    return complex_numbers.conjugate(b, as_complex(x)) if is_complex(x) else x


@on_complex("pow.Tensor_Scalar")
def raised(b: Builder, x: Signal, exponent: float) -> Complex:
    require(isinstance(exponent, int | float), "its exponent must be a real constant")
    return complex_numbers.raised(b, as_complex(x), exponent)


@on_complex("to.dtype to.dtype_layout to.device to.other type_as _to_copy", inert=["copy"])
def to(b: Builder, x: Signal, *destination: object, result_type: DType) -> Signal:
    return complex_numbers.cast(b, as_complex(x), result_type)


@on_complex("pad")
def padded(
    b: Builder, x: Signal, widths: Sequence[Size], mode: str = "constant", fill: Operand | None = None
) -> Complex:
    require(not fill, "complex numbers are padded with zeros only")
    return as_complex(x).map(lambda part: pad(b, part, widths, mode))


on_complex("constant_pad_nd")(lambda b, x, widths, fill=0: padded(b, x, widths, "constant", fill))
