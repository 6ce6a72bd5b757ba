"""Element-wise operators, reductions and changes of type."""

from __future__ import annotations

import re
from typing import Any

from tensorferry.codegen.select import layers
from tensorferry.codegen.select.layers import in_place, multiplier_constants, result_constants
from tensorferry.codegen.select.portable.table import kernel, reals
from tensorferry.codegen.select.steps import Call, Step
from tensorferry.errors import require
from tensorferry.execute.integer import parameters
from tensorferry.ir import DType, Node
from tensorferry.ir.semantics import arguments

DEEPEST_BROADCAST = 4
_FUNCTIONS = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Clip Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish
    LeakyRelu Log Neg Reciprocal Relu Round Sigmoid Sin Sinh Softplus Sqrt Swish Tan Tanh""".split()  # noqa: SIM905
_ARITHMETIC = ("Add", "Div", "Mul", "Sub")
_ON_ANY_TYPE = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min")
_ON_BITS = ("And", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Or", "Xor")


def function_name(op: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", op.removeprefix("Clamped")).lower()


def _function_of_reals(node: Node) -> None:
    reals(node)
    require(node.op != "Clip" or arguments.clamp_bounds(node), "its bounds must be constants")


def function_constants(node: Node) -> dict[str, Any]:
    """As in `struct function`."""
    return {"count": node.output.elements, "alpha": 0, "beta": 0, **node.attrs, **result_constants(node)}


@kernel(*_FUNCTIONS, needs=_function_of_reals)
def function(node: Node) -> Step:
    name = (
        "clip"
        if node.op == "Relu"
        else "gelu_tanh"
        if node.attrs.get("approximate") == "tanh"
        else function_name(node.op)
    )
    operands = {"x": node.inputs[0], "y": node.output}
    return Step(
        [Call("portable/functions.c", "map_F", function_constants(node), operands, {"F": name})], in_place(node)
    )


@kernel("Cast", "Not")
def cast(node: Node) -> Step:
    x, y = node.inputs[0], node.output
    is_truncated = x.dtype.kind == "f" and y.dtype.kind in "iu"
    name = "is_zero" if node.op == "Not" else "is_set" if y.dtype == bool else "truncate" if is_truncated else "keep"
    generics: dict[str, DType | str] = {"F": name, "T": x.dtype, "U": y.dtype}
    call = Call("portable/casts.c", "cast_F_T_U", {"count": y.elements}, {"x": x, "y": y}, generics)
    return Step([call], in_place(node))


def _one_scale_each(node: Node) -> None:
    for quant in filter(None, (node.inputs[0].quant, node.output.quant)):
        require(quant.axis is None and quant.scale > 0, "activations must have one scale, above zero")


@kernel("Requantize", needs=_one_scale_each)
def requantize(node: Node) -> Step:
    x, y = node.inputs[0], node.output
    constants: dict[str, Any] = {"count": y.elements}
    for name, quant in (("x", x.quant), ("y", y.quant)):
        if quant:
            constants |= {f"{name}_zero": quant.zero_point, "scale": quant.scale}
            constants |= dict(zip(("low", "high"), quant.limits, strict=True))
    if x.quant and y.quant:
        constants |= multiplier_constants(parameters.ratio_multiplier(node))
    name = ("cast_F_T_U", "quantize_U", "dequantize_T", "requantize_T_U")[2 * bool(x.quant) + bool(y.quant)]
    generics: dict[str, DType | str] = {"F": "keep", "T": x.stored_dtype, "U": y.stored_dtype}
    return Step([Call("portable/casts.c", name, constants, {"x": x, "y": y}, generics)], in_place(node))


def _broadcasts(node: Node) -> None:
    require(len(node.inputs) == 2 + (node.op == "Where"), "it takes two inputs")
    require(
        len(layers.broadcast_loops(node)) <= DEEPEST_BROADCAST, f"its kernel takes at most {DEEPEST_BROADCAST} axes"
    )
    require(node.inputs[-1].dtype == node.inputs[-2].dtype, "its inputs must have one type")
    if node.op in ("PRelu", "Pow") or "clamp" in node.attrs:
        reals(node)
    require(node.op != "Pow" or node.inputs[1].scalar != 2, "a square is a Mul")
    require(node.op != "Mod" or node.output.dtype != "float64", "its kernel does not take float64")


def broadcast_constants(node: Node) -> dict[str, Any]:
    """As in `struct broadcast`, and for a quantized node as in `struct combination_s8`."""
    names = ("a", "b", "c")[: len(node.inputs)]
    constants = {
        **layers.loop_constants(layers.broadcast_loops(node), DEEPEST_BROADCAST, names),
        **result_constants(node),
    }
    if node.output.quant and node.op not in ("Max", "Min", "Where"):
        ratio = parameters.ratio_multiplier(node)
        is_sum = node.op.endswith(("Add", "Sub"))
        multipliers = (
            parameters.sum_multipliers(node) if is_sum else [ratio, ratio, parameters.product_multiplier(node)]
        )
        constants |= zip(("first", "second", "result"), map(multiplier_constants, multipliers), strict=True)
        constants |= {"a_zero": parameters.zero_point(node.inputs[0]), "b_zero": parameters.zero_point(node.inputs[1])}
    return constants


@kernel(
    *_ARITHMETIC,
    *(f"Clamped{op}" for op in _ARITHMETIC),
    *_ON_ANY_TYPE,
    *_ON_BITS,
    "Mod",
    "Pow",
    "PRelu",
    needs=_broadcasts,
)
def binary(node: Node) -> Step:
    (a, b), y, name = node.inputs, node.output, function_name(node.op).removeprefix("bitwise_")
    constants, operands = broadcast_constants(node), {"a": a, "b": b, "y": y}
    if "result" in constants:
        return Step([Call("portable/combine_s8.c", "combine_F_s8", constants, operands, {"F": name})], in_place(node))
    if node.op == "Mod":
        name = "remainder" if node.attrs["fmod"] else "modulo"
    if node.op not in (*_ON_ANY_TYPE, *_ON_BITS):
        name += "_reals" if a.dtype.kind == "f" else "_integers"
    generics: dict[str, DType | str] = {"F": name, "T": a.stored_dtype, "U": y.stored_dtype}
    entry = "clamped_F_T" if "clamp" in node.attrs else "binary_F_T_U"
    return Step([Call("portable/binary.c", entry, constants, operands, generics)], in_place(node))


@kernel("Where", needs=_broadcasts)
def where(node: Node) -> Step:
    operands = dict(zip("abcy", (*node.inputs, node.output), strict=True))
    call = Call("portable/binary.c", "choose_T", broadcast_constants(node), operands, {"T": node.output.stored_dtype})
    return Step([call], in_place(node))


def _neighbouring_axes(node: Node) -> None:
    axes = arguments.reduced_axes(node)
    require(axes and axes[-1] - axes[0] < len(axes), "its axes must be constants, and neighbours")
    require(node.inputs[0].elements, "its input is empty")
    if node.op == "ReduceMean":
        reals(node)


@kernel("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", needs=_neighbouring_axes)
def reduction(node: Node) -> Step:
    x, y = node.inputs[0], node.output
    constants: dict[str, Any] = {**layers.around_axes(x, arguments.reduced_axes(node) or ()), **result_constants(node)}
    if x.dtype.kind == "f" and node.op in ("ReduceMean", "ReduceSum") and x.stored_dtype != "float64":
        if y.quant:
            constants |= multiplier_constants(parameters.reduction_multiplier(node))
        constants["divisor"] = constants["count"] if node.op == "ReduceMean" else 1
        return Step([Call("portable/reductions.c", "sum_s8" if y.quant else "sum_f32", constants, {"x": x, "y": y})])
    kind = "reals" if x.dtype.kind == "f" else "integers"
    name = {"ReduceMax": "max", "ReduceMin": "min", "ReduceProd": f"mul_{kind}", "ReduceSum": f"add_{kind}"}[node.op]
    generics: dict[str, DType | str] = {"F": name, "T": x.stored_dtype}
    return Step([Call("portable/reductions.c", "reduce_F_T", constants, {"x": x, "y": y}, generics)])


@kernel("ArgMax", "ArgMin")
def search(node: Node) -> Step:
    x, name = node.inputs[0], "greater" if node.op == "ArgMax" else "less"
    generics: dict[str, DType | str] = {"F": name + "_or_equal" * node.attrs["select_last_index"], "T": x.stored_dtype}
    constants = layers.around_axes(x, [node.attrs["axis"]])
    return Step([Call("portable/reductions.c", "find_F_T", constants, {"x": x, "y": node.output}, generics)])


@kernel("TopK")
def top_k(node: Node) -> Step:
    x, (values, indices), axis = node.inputs[0], node.outputs, node.attrs["axis"]
    generics: dict[str, DType | str] = {"F": "greater" if node.attrs["largest"] else "less", "T": x.stored_dtype}
    constants = {**layers.around_axes(x, [axis]), "kept": values.size(axis)}
    return Step(
        [Call("portable/reductions.c", "top_F_T", constants, {"x": x, "y": values, "places": indices}, generics)]
    )
