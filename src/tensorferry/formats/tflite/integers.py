"""Which mixes of quantized tensors TFLite's kernels take."""

from __future__ import annotations

import numpy as np

from tensorferry.formats.tflite import blocks
from tensorferry.formats.tflite.builtins import builtin, kind_of, tensors_of
from tensorferry.formats.tflite.schema import CUSTOM
from tensorferry.formats.tflite.writes import writes
from tensorferry.formats.tflite.writes.table import OperatorTable
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Node, Quantization, Value
from tensorferry.ir.ops.fused_lstm import FUSED_LSTM
from tensorferry.ir.semantics.arguments import keeps_quantization, output_channel_axis
from tensorferry.ir.semantics.families import WEIGHTED

_FIXED_RANGES = {
    "LOGISTIC": (0, 1),
    "SOFTMAX": (0, 1),
    "TANH": (-1, 1),
    "L2_NORMALIZATION": (-1, 1),
    "LOG_SOFTMAX": (-15.9375, 0.0625),
}
"""The kernels that choose their own result's scale, and the range that their integers span."""
_ONE_SCALE = (
    "AVERAGE_POOL_2D",
    "CONCATENATION",
    "MAX_POOL_2D",
    "MAXIMUM",
    "MINIMUM",
    "MIRROR_PAD",
    "PADV2",
    "RESIZE_BILINEAR",
    "SELECT_V2",
    "TOPK_V2",
)
_WIDEST_SUM = 2**15 - 2**8
"""In steps of the result. LiteRT's 8-bit ADD narrows to 16 bits before it clamps, and so wraps a larger one around."""
_HYBRID = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


def fixed_quantization(name: str, like: Quantization) -> Quantization:
    low, high = _FIXED_RANGES[name]
    if like.bits == 16:
        return Quantization(2.0**-15, 0, like.dtype)
    return Quantization((high - low) / 256, round(like.limits[0] - low * 256 / (high - low)), like.dtype)


def runs_quantized(node: Node, table: OperatorTable = writes) -> bool:
    operator = table.translate(node)
    reals = [value for value in (*tensors_of(operator), *operator.outputs) if value and value.dtype.kind == "f"]
    moving = [value for value in reals if not value.is_constant]
    if operator.native or operator.op.startswith(CUSTOM) or not any(value.quant for value in moving):
        return True  # Quantized constants of a float operator are dequantized as the model runs.
    if node.op == FUSED_LSTM:
        return bool(node.attrs["is_integer"])
    quant, result = moving[0].quant, operator.outputs[0].quant
    if quant is None or kind_of(moving[0]) not in builtin(operator.op).versions:
        return False
    if node.op in WEIGHTED:
        return all(_is_activation(value, quant) for value in (node.inputs[0], node.output)) and _takes_weights(
            node, quant
        )
    if not all(_is_activation(value, quant) for value in reals):
        return False
    if operator.op == "ADD" and result and result.bits == 8:
        return _largest_sum(reals[:-1]) < _WIDEST_SUM * float(result.scale)
    if operator.op in _FIXED_RANGES:
        return result == fixed_quantization(operator.op, quant)
    has_one_scale = operator.op in _ONE_SCALE or keeps_quantization(node)
    return not has_one_scale or all(value.quant == quant for value in reals)


def _largest_sum(operands: list[Value]) -> float:
    return sum(float(np.abs(x.quant.dequantize(np.array(x.quant.limits))).max()) for x in operands if x.quant)


def _is_activation(value: Value, like: Quantization) -> bool:
    quant = value.quant
    if not quant or quant.dtype != like.dtype or quant.bits != 8 * quant.dtype.itemsize or quant.axis is not None:
        return False
    return bool(quant.scale > 0) and (quant.bits == 8 or quant.is_symmetric)


def _is_signed_filter(node: Node) -> bool:
    w = node.inputs[1].quant
    return bool(
        w and not w.block_size and w.dtype == "int8" and w.is_symmetric and w.axis in (None, output_channel_axis(node))
    )


def _takes_weights(node: Node, x: Quantization) -> bool:
    w, bias = node.inputs[1].quant, node.argument(2)
    if not w or (bias and not (bias.quant and bias.quant.dtype.itemsize >= 4)):
        return False
    if x.dtype == "uint8":
        return w.dtype == "uint8" and w.axis is None and node.attrs.get("group", 1) == 1
    has_offset = node.op == "Dense" and w.dtype == "int8" and w.axis is None and x.bits == w.bits == 8
    return has_offset or (_is_signed_filter(node) and (w.bits != 4 or node.op != "ConvTranspose2D"))


def has_hybrid_kernel(node: Node, operator: Emit) -> bool:
    """Whether the kernel can quantize its float input as it runs, and use the integer weights as they are."""
    if operator.op not in _HYBRID or node.inputs[0].quant or not node.inputs[1].is_constant:
        return False
    w = node.inputs[1].quant
    if w and w.block_size:
        return node.op == "Dense" and blocks.has_kernel(node.inputs[1])
    is_per_channel = bool(w and w.axis is not None)
    is_plain = node.attrs.get("group", 1) == 1 and (is_per_channel or operator.op != "DEPTHWISE_CONV_2D")
    return bool(w and w.bits == 8) and is_plain and _is_signed_filter(node)


def in_float(node: Node) -> Node:
    """A twin outside the graph, on float tensors."""
    arguments = [value and _unquantized(value) for value in node.arguments]
    return Node(node.op, arguments, node.attrs, [Value("", value.dtype, value.dims) for value in node.outputs])


def _unquantized(value: Value) -> Value:
    if not value.quant:
        return value.detached()
    if value.is_constant and value.elements > 1:  # Nothing depends on a weight's numbers, and they can be many.
        return Value.constant(np.broadcast_to(np.float32(0), value.static_shape))
    return Value.constant(value.array) if value.is_constant else Value(shape=value.dims)
