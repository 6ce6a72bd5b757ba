"""Activations, arithmetic on elements, reductions, and changes of quantization."""

from __future__ import annotations

import math
from typing import Any

from tensorferry.errors import UnsupportedError, require
from tensorferry.formats.mace.schema import ELTWISE, REDUCTIONS
from tensorferry.formats.mace.writes.table import Takes, activation, is_implied, writes
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.rewrite.affine import along_axis

_ARGUMENTS = {
    "Elu": {"alpha": "activation_coefficient"},
    "HardSigmoid": {"alpha": "hardsigmoid_alpha", "beta": "hardsigmoid_beta"},
    "LeakyRelu": {"alpha": "activation_coefficient"},
    "Sigmoid": {},
    "Tanh": {},
}
_WITH_A_NUMBER = {"Exp": ("Pow", math.e, 0), "Floor": ("FloorDiv", 1.0, 1), "Sqrt": ("Pow", 0.5, 1)}


@writes(*_ARGUMENTS)
def function(node: Node) -> Emit:
    args = {theirs: node.attrs[ours] for ours, theirs in _ARGUMENTS[node.op].items()}
    return Emit("Activation", node.inputs, {"activation": node.op.upper(), **args})


@writes("Clip", "Relu")
def clip(node: Node) -> Emit:
    bounds = arguments.clamp_bounds(node) or (0, 0)
    require(bounds[0] < bounds[1], "its bounds must be a constant interval")
    if bounds[0] == 0:
        return Emit("Activation", node.inputs[:1], activation(bounds))
    return Emit("Eltwise", node.inputs[:1], {"type": ELTWISE["Clip"], "coeff": bounds})


@writes("PRelu")
def prelu(node: Node) -> Emit:
    x, slope = node.inputs
    slopes = along_axis(slope.array, x, 3) if x.rank == 4 else None
    if slopes is None:
        raise UnsupportedError("it takes an image, and one slope for each channel")
    return Emit("Activation", [x, Value.constant(slopes, slope.name)], {"activation": "PRELU"}, native=Takes.NCHW)


@writes("Abs", "Neg", "Sign")
def unary(node: Node) -> Emit:
    return Emit("Eltwise", node.inputs, {"type": ELTWISE[node.op]})


def _with_a_number(x: Value, op: str, number: float, place: int) -> Emit:
    args: dict[str, Any] = {"type": ELTWISE[op], "scalar_input": number, "scalar_input_index": place}
    return Emit("Eltwise", [x], args)


@writes(*_WITH_A_NUMBER)
def as_binary(node: Node) -> Emit:
    return _with_a_number(node.inputs[0], *_WITH_A_NUMBER[node.op])


@writes("Add", "ClampedAdd", "ClampedSub", "Div", "Max", "Min", "Mul", "Pow", "Sub")
def binary(node: Node) -> Emit:
    op, y = node.op.removeprefix("Clamped"), node.output
    require(len(node.inputs) == 2, "it takes two operands")
    require("clamp" not in node.attrs or is_implied(node.attrs["clamp"], y), "it takes no activation")
    for place, (number, other) in enumerate((node.inputs, node.inputs[::-1])):
        if number.scalar is not None and other.shape == y.shape:
            return _with_a_number(other, op, number.scalar, place)
    require(all(value.dtype == "float32" for value in node.inputs), "its operands must be real numbers")
    operands = [Builder().with_rank(v.detached(), y.rank) if v.is_constant else v for v in node.inputs]
    require(all(value.rank == y.rank for value in operands), "its operands must have equally many axes")
    is_one_whole = any(value.shape == y.shape for value in operands)
    return Emit("Eltwise", operands, {"type": ELTWISE[op]}, native=Takes.EITHER if is_one_whole else Takes.NHWC)


@writes(*REDUCTIONS)
def reduce(node: Node) -> Emit:
    axes, keeps = arguments.reduced_axes(node) or (), node.attrs["keepdims"]
    require(axes and node.inputs[0].rank <= 4, "it needs constant axes, and takes at most four")
    # In NCHW, the channels that are left would come before the height or the width.
    is_in_order = keeps or 3 in axes or {1, 2} <= set(axes)
    args = {"reduce_type": REDUCTIONS.index(node.op), "axis": axes, "keepdims": keeps}
    return Emit("Reduce", node.inputs[:1], args, native=Takes.EITHER if is_in_order else Takes.NHWC)


@writes("Requantize")
def requantize(node: Node) -> Emit:
    """A Concat of one tensor is the kernel that changes a scale."""
    before, after = node.inputs[0].quant, node.output.quant
    for quant in filter(None, (before, after)):
        is_plain = quant.axis is None and quant.scale > 0 and quant.bits == 8 * quant.dtype.itemsize
        require(is_plain and quant.dtype in ("int8", "int16", "uint8"), f"MACE cannot store a result as {quant}")
    if before and after:
        return Emit("Concat", node.inputs, {"axis": 0})
    return Emit("Quantize" if after else "Dequantize" if before else "Identity", node.inputs, {}, native=Takes.NHWC)
