"""The integers that a quantized node computes with. The executor and the C generator both take them from here."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorferry.execute.integer.fixed_point import Multiplier, exp_of_negative, high_product, round_away, saturate
from tensorferry.ir import Array, Node, Quantization, Value
from tensorferry.ir.resampling.scaled import RESIZE_BITS, Interpolation, linear_cells
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.arguments import NO_CLAMP

PROBABILITIES = Quantization(1 / 256, -128, np.int8)


def quantization(value: Value) -> Quantization:
    assert value.quant is not None
    return value.quant


def scale(value: Value) -> Any:
    return quantization(value).scale.astype(np.float64)


def zero_point(value: Value) -> int:
    return int(quantization(value).zero_point.flat[0])


def is_wide(node: Node) -> bool:
    """Whether its result is quantized to int16."""
    return node.output.quant is not None and node.output.stored_dtype == "int16"


def bounds(node: Node) -> tuple[int, int]:
    """The least and the greatest integer of a node's result, with its activation."""
    quant = quantization(node.output)
    clamp = arguments.clamp_bounds(node) or node.attrs.get("clamp", NO_CLAMP)
    with np.errstate(over="ignore"):
        low, high = np.clip(round_away(np.array(clamp, np.float32) / quant.scale) + quant.zero_point, *quant.limits)
    return min(int(low), int(high)), int(high)


def product_multiplier(node: Node) -> Multiplier:
    """From a sum of products of the first two inputs to the result; one for each channel if the weights have that."""
    return Multiplier.of(scale(node.inputs[0]) * scale(node.inputs[1]) / scale(node.output))


def rounds_once(node: Node) -> bool:
    """Whether TFLite Micro sums a layer's products in 64 bits. With an int32 bias it treats int16 as it does int8."""
    bias = node.argument(2)
    return is_wide(node) and not (bias and bias.stored_dtype == "int32")


def rescaled_sum(node: Node, multiplier: Multiplier, total: Any) -> Any:
    """From a layer's sums to steps. One that would overflow TFLite Micro's 32 bits is treated as one of 64."""
    if rounds_once(node):
        return multiplier.times_wide(total)
    narrow = multiplier.times(saturate(total))
    return np.where(total == saturate(total), narrow, multiplier.times_wide(total)) if is_wide(node) else narrow


def ratio_multiplier(node: Node) -> Multiplier:
    return Multiplier.of(scale(node.inputs[0]) / scale(node.output))


def sum_headroom(node: Node) -> int:
    """The bits by which the operands of an Add or a Sub are shifted up before they get one scale."""
    return 15 if is_wide(node) else 20


def sum_multipliers(node: Node) -> list[Multiplier]:
    """For each operand of an Add or a Sub, and for the result. TFLite Micro divides in float32 for an int8 Sub."""
    precision = np.float32 if node.op.endswith("Sub") and not is_wide(node) else np.float64
    a, b, y = (precision(scale(value)) for value in (*node.inputs, node.output))
    common = 2 * max(a, b)
    return [Multiplier.of(real) for real in (a / common, b / common, common / (2 ** sum_headroom(node) * y))]


def reduced_count(node: Node) -> int:
    return node.inputs[0].elements // node.output.elements


def reduction_multiplier(node: Node) -> Multiplier:
    """For a ReduceSum or a ReduceMean, whose division is folded into the mantissa."""
    ratio, count = ratio_multiplier(node), reduced_count(node)
    if node.op == "ReduceSum":
        return ratio
    shift = min(count.bit_length() - 1, 31 + int(ratio.exponent))
    return Multiplier((ratio.mantissa << shift) // count, ratio.exponent - shift)


def softmax_exponentials(node: Node) -> Array:
    """exp(-d) with 31 bits of fraction, for each distance d in steps below the largest input."""
    mantissa, exponent = Multiplier.of(np.clip(scale(node.inputs[0]) * 2**26, 1, 2**31 - 1))
    distances = np.arange(256)
    is_near = distances <= (31 << 26) >> exponent
    return np.where(is_near, exp_of_negative(high_product(-distances * is_near << exponent, mantissa), 5), 0)


def softmax_multiplier(node: Node) -> Multiplier:
    """From probabilities to the result. At the scale that TFLite insists on it is a shift, with a mantissa of 0."""
    if quantization(node.output).scale == PROBABILITIES.scale:
        return Multiplier(np.array(0), np.array(8))
    return Multiplier.of(1 / scale(node.output))


def interpolation(node: Node, axis: int) -> Interpolation:
    """Along one axis of a linear Resize2D. For a quantized one the weights have `RESIZE_BITS` of fraction."""
    sizes = node.inputs[0].size(axis), node.output.size(axis)
    return linear_cells(
        node.attrs["coordinate_transformation_mode"], *sizes, RESIZE_BITS if node.output.quant else None
    )
