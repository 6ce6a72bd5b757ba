"""What is known of a node's results before the model runs: whole constants, or parts of a shape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError
from tensorferry.ir import limits
from tensorferry.ir.dims import Dim, is_never_negative, product, quotient, remainder, total
from tensorferry.ir.nodes import Node, Value
from tensorferry.ir.semantics.families import MOVEMENT
from tensorferry.ir.semantics.kernels import KERNELS, apply_kernel
from tensorferry.ir.types import Array

SMALL = 4096
"""Folding may always make a constant of this many elements; a larger one only from inputs as large."""

_LONGEST_GATHERED_ROW, _LARGEST_GATHERED = 32, 2**18
"""A Gather of short rows, such as attention's bias by relative position, is folded too."""
_LONGEST_SHAPE = 64


def would_grow(node: Node) -> bool:
    if not all(value.is_static for value in node.outputs):
        return True
    size, sizes = sum(value.elements for value in node.outputs), [value.elements for value in node.inputs]
    if node.op == "Gather" and size <= min(_LONGEST_GATHERED_ROW * sizes[1], _LARGEST_GATHERED):
        return False
    is_huge = size * node.output.dtype.itemsize > limits.LARGEST_JOINED_CONSTANT_BYTES
    return size > SMALL + (max(sizes, default=0) if is_huge else sum(sizes))


def fold(node: Node) -> list[Value] | None:
    """The node's results as constants, if NumPy can tell them. Otherwise records what it can of shape arithmetic."""
    if node.op == "Slice" and node.output.is_static and not node.output.elements and not node.inputs[0].quant:
        # XNNPACK takes an end of 0 for the end of the axis.
        return [Value.constant(np.zeros(node.output.static_shape, node.output.dtype))]
    try:
        if node.op in KERNELS and all(value.is_constant for value in node.inputs):
            return None if would_grow(node) else fold_constants(node)
        return _fold_shapes(node)
    except (IndexError, ValueError) as error:
        raise InvalidModelError(f"its constant inputs do not fit it: {error}") from None


def _is_native(value: Value) -> bool:
    """NumPy's casts to and from strings and 8-bit floats are not ONNX's."""
    return value.dtype.kind in "biuf" and value.dtype.isbuiltin == 1


def fold_constants(node: Node) -> list[Value] | None:
    stored = [value.data if value else None for value in node.arguments]
    if any(value.quant for value in node.inputs):
        return _move_quantized(node, stored)
    if node.op not in MOVEMENT and not all(map(_is_native, (*node.inputs, *node.outputs))):
        return None
    results = apply_kernel(node, stored)
    name = node.inputs[0].name if node.op == "Transpose" else ""  # Weights keep their name in any layout.
    return [
        Value.constant(np.asarray(data, value.dtype), name) for data, value in zip(results, node.outputs, strict=True)
    ]


def _move_quantized(node: Node, stored: list[Array | None]) -> list[Value] | None:
    """Rearrange a quantized constant's integers, as long as its scales still run along one axis."""
    x = node.inputs[0]
    if node.op not in MOVEMENT or x.quant is None:
        return None
    moved = [np.asarray(data) for data in apply_kernel(node, stored)]
    if x.quant.axis is None:
        return [Value.constant(data, quant=x.quant) for data in moved]
    if node.op == "Transpose":
        return [Value.constant(moved[0], quant=x.quant.transposed(node.attrs["perm"]))]
    if x.quant.block_size:
        return None
    channels = np.arange(x.size(x.quant.axis), dtype=np.int32).reshape(-1, *[1] * (x.rank - x.quant.axis - 1))
    results = []
    for data, where in zip(
        moved, apply_kernel(node, [np.broadcast_to(channels, x.static_shape), *stored[1:]]), strict=True
    ):
        varying = [axis for axis in range(data.ndim) if np.diff(where, axis=axis).any()]
        if len(varying) > 1 or not data.size or not data.ndim:
            return None
        axis = varying[0] if varying else 0
        line = where[tuple(slice(None) if other == axis else 0 for other in range(data.ndim))]
        results.append(Value.constant(data, quant=x.quant.along(axis, line)))
    return results


def known_elements(value: Value) -> Array | None:
    """A short integer tensor's elements: numbers, open sizes, and None where unknown."""
    if value.symbolic is not None:
        return value.symbolic
    if not value.is_static or value.dtype.kind not in "ib" or value.elements > _LONGEST_SHAPE:
        return None
    return np.full(value.static_shape, None) if value.data is None else value.data.astype(object)


def _equal(a: Dim, b: Dim) -> bool | None:
    if isinstance(difference := total([a], less=[b]), int):
        return difference == 0
    is_other_sign = any(isinstance(x, int) and x < 0 and is_never_negative(y) for x, y in ((a, b), (b, a)))
    return False if is_other_sign else None


def _multiply(a: Dim | None, b: Dim | None) -> Dim | None:
    return None if a is None or b is None else product((a, b))


def _divide(a: Dim, b: Dim) -> Dim | None:
    """ONNX's integer division rounds toward zero."""
    if isinstance(a, int) and isinstance(b, int):
        return int(a / b) if b else 0
    if (exact := product([a], over=[b])) is not None:
        return exact
    return quotient(a, b) if isinstance(b, int) and b > 0 and is_never_negative(a) else None


def _modulo(a: Dim, b: Dim) -> Dim | None:
    return remainder(a, b) if isinstance(b, int) and b > 0 else None


def _if_known(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: None if None in operands else function(*operands)


_SYMBOLIC: dict[str, Callable[..., Any]] = {
    "Add": _if_known(lambda a, b: total([a, b])),
    "Sub": _if_known(lambda a, b: total([a], less=[b])),
    "Mul": _multiply,
    "Div": _if_known(_divide),
    "Mod": _if_known(_modulo),
    "Equal": _if_known(_equal),
    "Where": lambda condition, a, b: None if condition is None else a if condition else b,
}


def _symbolic_results(node: Node) -> list[Any] | None:
    x = node.argument(0)
    if x is None or x.dims is None:
        return None
    if node.op == "Shape":
        return [np.array(x.shape[node.attrs["start"] : node.attrs.get("end")], object)]
    if node.op == "Size":
        return [x.elements if x.is_static else None]
    if all(value.symbolic is None for value in node.inputs):
        return None
    known = [known_elements(value) if value else None for value in node.arguments]
    if any(array is None for value, array in zip(node.arguments, known, strict=True) if value):
        return None
    if node.op in _SYMBOLIC and not node.attrs.get("fmod"):
        return [np.frompyfunc(_SYMBOLIC[node.op], len(known), 1)(*known)]
    if node.op == "Cast" and node.output.dtype.kind == x.dtype.kind == "i" and node.output.dtype.itemsize >= 4:
        return known
    if node.op == "ReduceProd" and x.elements and node.output.elements == 1:
        return [np.frompyfunc(_multiply, 2, 1).reduce(np.ravel(x.symbolic))]  # type: ignore[arg-type]
    if node.op == "Concat":
        return apply_kernel(node, known)
    if node.op in MOVEMENT and node.op in KERNELS and all(value.is_constant for value in node.inputs[1:]):
        return apply_kernel(node, [known[0], *(value.data if value else None for value in node.arguments[1:])])
    return None


def _fold_shapes(node: Node) -> list[Value] | None:
    if not all(
        value.is_static and value.dtype.kind in "ib" and value.elements <= _LONGEST_SHAPE for value in node.outputs
    ):
        return None
    results = _symbolic_results(node)
    if results is None:
        return None
    arrays = [
        np.asarray(result, object).reshape(value.static_shape)
        for result, value in zip(results, node.outputs, strict=True)
    ]
    if all(isinstance(item, int) for array in arrays for item in array.flat):
        return [Value.constant(array.astype(value.dtype)) for array, value in zip(arrays, node.outputs, strict=True)]
    for array, value in zip(arrays, node.outputs, strict=True):
        value.symbolic = array
    return None
