"""Element-wise operators and changes of type."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from tensorferry.codegen.select.footprints import element_wise
from tensorferry.codegen.select.loops import (
    broadcast_loops,
    loop_columns,
)
from tensorferry.codegen.select.portable.wide_functions import WIDE_FUNCTIONS
from tensorferry.codegen.select.steps import Call, Placeholders, Step
from tensorferry.codegen.select.structs import (
    DEEPEST_BROADCAST,
    Broadcast,
    BroadcastLoops,
    CombinationF32,
    Function,
    Interval,
    Multiplier,
    Storage,
    combination_constants,
)
from tensorferry.codegen.select.table import Kernel, reals
from tensorferry.errors import require
from tensorferry.execute.integer import parameters
from tensorferry.ir import Node
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.families import op_names

_FUNCTIONS = op_names(
    """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Clip Cos Cosh Elu Erf Erfc Exp Expm1 Floor Gelu HardSigmoid HardSwish
    LeakyRelu Log Log1p Neg Reciprocal Relu Round Sigmoid Sin Sinh Softplus Sqrt Swish Tan Tanh"""
)
_ARITHMETIC = op_names("Add ClampedAdd ClampedDiv ClampedMul ClampedSub Div Mod Mul Pow PRelu Sub")
_ON_ANY_TYPE = op_names("Equal Greater GreaterOrEqual Less LessOrEqual Max Min")
_ON_BITS = op_names("And BitwiseAnd BitwiseOr BitwiseXor Or Xor")


@dataclass(frozen=True)
class Quantizing:
    scale: float
    storage: Storage


@dataclass(frozen=True)
class Dequantizing:
    scale: float
    x_zero: int


@dataclass(frozen=True)
class Requantizing:
    multiplier: Multiplier
    x_zero: int
    storage: Storage


@dataclass(frozen=True)
class Choice:
    loops: Broadcast
    c: BroadcastLoops


def function_name(node: Node) -> str:
    """What the C files call a node's operator."""
    if node.op == "Relu":
        return "clip"
    if node.op == "Mod":
        return "remainder" if node.attrs["fmod"] else "modulo"
    if node.attrs.get("approximate") == "tanh":
        return "gelu_tanh"
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", node.op.removeprefix("Clamped").removeprefix("Bitwise")).lower()


def function_of_reals(node: Node) -> None:
    reals(node)
    require(node.op != "Clip" or arguments.clamp_bounds(node), "its bounds must be constants")


def _function(node: Node) -> Step:
    operands, rows = {"x": node.inputs[0], "y": node.output}, range(node.output.elements)
    call = Call("portable/functions.c", "map", Function.of(node), operands, rows, {"OP": function_name(node)})
    return Step([call], element_wise(node))


def _converted(
    node: Node, function: str, constants: Quantizing | Dequantizing | Requantizing | None, op: str = "keep"
) -> Step:
    x, y = node.inputs[0], node.output
    placeholders: Placeholders = {"OP": op, "TYPE": x.stored_dtype, "RESULT_TYPE": y.stored_dtype}
    call = Call("portable/casts.c", function, constants, {"x": x, "y": y}, range(y.elements), placeholders)
    return Step([call], element_wise(node))


def _cast(node: Node) -> Step:
    if node.output.dtype == bool:
        return _converted(node, "cast", None, "is_zero" if node.op == "Not" else "is_set")
    is_truncated = node.inputs[0].dtype.kind == "f" and node.output.dtype.kind in "iu"
    return _converted(node, "cast", None, "truncate" if is_truncated else "keep")


def one_scale_each(node: Node) -> None:
    for quant in filter(None, (node.inputs[0].quant, node.output.quant)):
        require(quant.axis is None and quant.scale > 0, "activations must have one scale, above zero")


def conversion(node: Node) -> tuple[str, Quantizing | Dequantizing | Requantizing | None]:
    """What a Requantize does, and its constants."""
    x, y = node.inputs[0], node.output
    if y.quant:
        storage = Storage(parameters.zero_point(y), *y.quant.limits)
        if not x.quant:
            return "quantize", Quantizing(float(y.quant.scale), storage)
        multiplier = Multiplier.of(parameters.ratio_multiplier(node))
        return "requantize", Requantizing(multiplier, parameters.zero_point(x), storage)
    return ("dequantize", Dequantizing(float(x.quant.scale), parameters.zero_point(x))) if x.quant else ("cast", None)


def _requantize(node: Node) -> Step:
    return _converted(node, *conversion(node))


def broadcasts(node: Node) -> None:
    require(len(node.inputs) == 2 + (node.op == "Where"), "it takes two inputs")
    require(len(broadcast_loops(node)) <= DEEPEST_BROADCAST, f"its kernel takes at most {DEEPEST_BROADCAST} axes")
    require(node.inputs[-1].dtype == node.inputs[-2].dtype, "its inputs must have one type")
    if node.op in ("PRelu", "Pow") or "clamp" in node.attrs:
        reals(node)
    require(node.op != "Pow" or node.inputs[1].scalar != 2, "a square is a Mul")
    require(node.op != "Mod" or node.output.dtype != "float64", "its kernel does not take float64")


def _binary(node: Node) -> Step:
    (a, b), y, name, loops = node.inputs, node.output, function_name(node), Broadcast.of(node)
    operands = {"a": a, "b": b, "y": y}
    if y.quant and node.op in _ARITHMETIC:
        chosen: Placeholders = {"OP": name, "TYPE": y.stored_dtype}
        call = Call("portable/combine.c", "combine", combination_constants(node), operands, loops.rows, chosen)
        return Step([call], element_wise(node))
    if node.op in _ARITHMETIC:
        name += "_reals" if a.dtype.kind == "f" else "_integers"
    placeholders: Placeholders = {"OP": name, "TYPE": a.stored_dtype, "RESULT_TYPE": y.stored_dtype}
    call = Call("portable/binary.c", "binary", loops, operands, loops.rows, placeholders)
    if "clamp" in node.attrs:
        call = replace(call, function="clamped_binary", constants=CombinationF32(loops, Interval.of(node)))
    return Step([call], element_wise(node))


def _where(node: Node) -> Step:
    operands, loops = dict(zip("abcy", (*node.inputs, node.output), strict=True)), Broadcast.of(node)
    constants = Choice(loops, loop_columns(broadcast_loops(node), DEEPEST_BROADCAST, 3)[3])
    call = Call("portable/binary.c", "choose", constants, operands, loops.rows, {"TYPE": node.output.stored_dtype})
    return Step([call], element_wise(node))


KERNELS = [
    *WIDE_FUNCTIONS,
    Kernel(_FUNCTIONS, _function, [function_of_reals]),
    Kernel(["Cast", "Not"], _cast),
    Kernel(["Requantize"], _requantize, [one_scale_each]),
    Kernel(_ARITHMETIC | _ON_ANY_TYPE | _ON_BITS, _binary, [broadcasts]),
    Kernel(["Where"], _where, [broadcasts]),
]
