"""Element-wise operators, reductions and changes of type."""

from __future__ import annotations

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.tflite.builtins import CLAMPS_ALONE, PLAIN, REDUCERS, builtin
from tensorferry.formats.tflite.schema import CUSTOM, type_of
from tensorferry.formats.tflite.writes.table import as_int32, ints, like, named_clamp, writes
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Node, Value
from tensorferry.ir.ops import composites, control
from tensorferry.ir.ops.signals import is_power_of_two
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.arguments import NO_CLAMP
from tensorferry.ir.types import INT32

_FUSING = ("Add", "Div", "Mul", "Sub")


@writes(*(op for op in PLAIN if op not in _FUSING))
def plain(node: Node) -> Emit:
    require(len(node.inputs) == 2 or node.op not in ("Max", "Min"), "it takes two inputs")
    require(node.op != "Pow" or node.inputs[1].dtype == node.inputs[0].dtype, "its inputs must have one type")
    require(node.op != "Pow" or node.inputs[1].scalar != 2, "a square is a Mul, which more runtimes have")
    return Emit(PLAIN[node.op], node.inputs)


@writes(*_FUSING, *(f"Clamped{op}" for op in _FUSING))
def arithmetic(node: Node) -> Emit:
    name, y = PLAIN[node.op.removeprefix("Clamped")], node.output
    options: dict[str, object] = {"fused_activation_function": named_clamp(node.attrs.get("clamp", NO_CLAMP), y)}
    if name in ("ADD", "SUB"):
        options["pot_scale_int16"] = False
    if name == "DIV" and y.dtype == "int64" and y.symbolic is not None:
        return Emit("CAST", [Emit(name, [as_int32(value) for value in node.inputs], options, [like(y, INT32)])])
    scales = [value.quant.scale.max() for value in (*node.inputs, y) if value.quant]
    widens = name == "MUL" and len(scales) == 3 and scales[0] * scales[1] >= scales[2]
    return Emit(name, node.inputs, options, version=3 if widens else 1)


@writes("Relu", "Clip")
def clamp(node: Node) -> Emit:
    bounds = arguments.clamp_bounds(node)
    require(bounds, "its bounds must be constants")
    assert bounds is not None
    # TFLite Micro has only these two.
    return Emit(
        named_clamp(bounds, node.output, {name: CLAMPS_ALONE[name] for name in ("RELU", "RELU6")}), node.inputs[:1]
    )


@writes("LeakyRelu")
def leaky_relu(node: Node) -> Emit:
    return Emit("LEAKY_RELU", node.inputs, {"alpha": node.attrs["alpha"]})


@writes("Elu")
def elu(node: Node) -> Emit:
    require(node.attrs["alpha"] == 1, "alpha must be 1")
    return Emit("ELU", node.inputs)


@writes("Gelu")
def gelu(node: Node) -> Emit:
    return Emit("GELU", node.inputs, {"approximate": node.attrs["approximate"] == "tanh"})


@writes("Reciprocal")
def reciprocal(node: Node) -> Emit:
    root = node.inputs[0].produced_by("Sqrt")
    require(root and not root.output.quant, "TFLite has it only after a square root")
    assert root is not None
    return Emit("RSQRT", root.inputs)


@writes("Rsqrt", "SquaredDifference")
def fused(node: Node) -> Emit:
    return Emit("RSQRT" if node.op == "Rsqrt" else "SQUARED_DIFFERENCE", node.inputs)


@writes("Atan")
def arctangent(node: Node) -> Emit:
    x = node.inputs[0]
    return Emit("ATAN2", [x, Value.constant(np.ones(x.static_shape, x.dtype))])


@writes("Mod")
def modulo(node: Node) -> Emit:
    require(not node.attrs["fmod"], "its remainder has the sign of the divisor")
    return Emit("FLOOR_MOD", node.inputs)


@writes("Cast")
def cast(node: Node) -> Emit:
    versions, (x, y) = builtin("CAST").versions, (node.inputs[0], node.output)
    require(y.dtype.name in versions, f"its kernel does not give {y.dtype}")
    options = {"in_data_type": type_of(x.dtype), "out_data_type": type_of(y.dtype)} if x.dtype.name in versions else {}
    return Emit("CAST", [x], options, version=versions[y.dtype.name])


_REQUANTIZES = {"int8": ("int8", "uint8", "int16"), "uint8": ("int8", "uint8"), "int16": ("int8", "int16")}


@writes("Requantize")
def requantize(node: Node) -> Emit:
    x, y = node.inputs[0], node.output
    for quant in filter(None, (x.quant, y.quant)):
        require(quant.dtype.name in _REQUANTIZES and quant.bits == 8 * quant.dtype.itemsize, f"TFLite has no {quant}")
        require(quant.bits == 8 or quant.is_symmetric, "16-bit tensors must have a zero point of 0")
        require(quant.axis is None, "activations must have one scale")
    if not y.quant:
        return Emit("DEQUANTIZE", [x])
    version = 2 if y.quant.bits == 16 else 1
    if x.quant and y.quant.dtype.name not in _REQUANTIZES[x.quant.dtype.name]:
        return Emit("QUANTIZE", [Emit("DEQUANTIZE", [x], outputs=[like(x, x.dtype)])], version=version)
    return Emit("QUANTIZE", [x], version=version)


@writes(*REDUCERS)
def reduction(node: Node) -> Emit:
    axes, x = arguments.reduced_axes(node), node.inputs[0]
    require(axes, "its axes must be constants")
    require(0 not in x.shape, "its input is empty")
    return Emit(REDUCERS[node.op], [x, ints(axes)], {"keep_dims": bool(node.attrs["keepdims"])})


@writes("ArgMax", "ArgMin")
def search(node: Node) -> Emit:
    require(not node.attrs["select_last_index"], "it finds the first of equals")
    x, y, axis = node.inputs[0], node.output, node.attrs["axis"]
    found = Emit(f"ARG_{node.op[3:].upper()}", [x, ints(axis)], {"output_type": type_of(y.dtype)})
    if not node.attrs["keepdims"]:
        return found
    found.outputs = [like(y, shape=x.shape[:axis] + x.shape[axis + 1 :])]
    return Emit("RESHAPE", [found, ints(y.shape)]) if y.is_static else Emit("EXPAND_DIMS", [found, ints(axis)])


@writes("TopK")
def top_k(node: Node) -> Emit:
    (x, k), (values, indices) = node.inputs, node.outputs
    require(node.attrs["axis"] == x.rank - 1 and node.attrs["largest"], "it finds the largest on the last axis only")
    narrow = like(indices, INT32)
    widen = [Emit("CAST", [narrow], outputs=[indices])] if indices.uses or indices.is_output else []
    return Emit(
        "TOPK_V2", [x, ints(k.ints()[0]) if k.is_constant else as_int32(k)], outputs=[values, narrow], then=widen
    )


@writes("CumSum")
def cumulative_sum(node: Node) -> Emit:
    options = {name: bool(node.attrs[name]) for name in ("exclusive", "reverse")}
    return Emit("CUMSUM", [node.inputs[0], ints(node.inputs[1].ints()[0] % node.output.rank)], options)


@writes("Spectrum")
def spectrum(node: Node) -> Emit:
    """Its transform is of the last two axes, so each signal becomes a matrix of one row."""
    x, y, length, part = node.inputs[0], node.output, node.attrs["length"], node.attrs["part"]
    require(is_power_of_two(length), "its kernel takes only lengths that are powers of two")
    rows, bins = ((*value.shape[:-1], 1, value.shape[-1]) for value in (x, y))
    signals = Emit("EXPAND_DIMS", [x, ints(x.rank - 1)], outputs=[like(x, shape=rows)])
    transform = Emit("RFFT2D", [signals, ints([1, length])], outputs=[like(y, "complex64", bins)])
    taking = {"real": "REAL", "imaginary": "IMAG"}.get(part, "COMPLEX_ABS")
    result = Emit(taking, [transform], outputs=[like(y, shape=bins)])
    if part == "power":
        result = Emit("SQUARE", [result], outputs=[like(y, shape=bins)])
    return Emit("SQUEEZE", [result], {"squeeze_dims": [x.rank - 1]})


@writes(composites.SUPPRESSION)
def suppression(node: Node) -> Emit:
    return Emit("NON_MAX_SUPPRESSION_V4", node.inputs, native=node.attrs.get("verbatim"))


@writes(control.LOOP, control.BRANCH)
def call(node: Node) -> Emit:
    is_as_read = tuple(value.quant for value in (*node.inputs, *node.outputs)) == node.attrs["quants"]
    require(is_as_read, "the graphs that it calls take other types")
    return Emit("WHILE" if node.op == control.LOOP else "IF", node.inputs, native=node.attrs["verbatim"])


@writes(composites.UPSAMPLING)
def custom_transpose_conv(node: Node) -> Emit:
    return Emit(CUSTOM + node.op, node.inputs, native=node.attrs["verbatim"])
