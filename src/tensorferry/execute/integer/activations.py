"""Functions of one 8-bit number, as tables of 256 results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorferry.execute.floating import FloatExecutor
from tensorferry.execute.integer import fixed_point, parameters
from tensorferry.execute.integer.fixed_point import Multiplier, high_product, saturate, shift_rounding
from tensorferry.execute.integer.parameters import PROBABILITIES, quantization, zero_point
from tensorferry.ir import Array, Graph, Node, Quantization, Value
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.families import BROADCASTING, UNARY

_TANGENTS = Quantization(1 / 128, 0, np.int8)
_ROUNDED_THEIR_OWN_WAY = ("Add", "Mul", "PRelu", "Sub")


def is_eight_bit(value: Value) -> bool:
    quant = value.quant
    return bool(quant and quant.bits == 8 and quant.axis is None and quant.scale > 0)


def tabled_input(node: Node) -> Value | None:
    """The input on which alone a quantized element-wise node depends, if a table can stand for the node."""
    if node.op not in UNARY | BROADCASTING or node.op.removeprefix("Clamped") in _ROUNDED_THEIR_OWN_WAY:
        return None
    varying = {value for value in node.inputs if not (value.is_constant and value.elements == 1)}
    if len(varying) != 1 or not all(map(is_eight_bit, (*varying, node.output))):
        return None
    return varying.pop()


def table(node: Node) -> Array:
    """The result for each input, indexed by the input's bits as an unsigned byte."""
    x, y = tabled_input(node), quantization(node.output)
    assert x is not None
    inputs = np.arange(256, dtype=np.uint8).view(x.stored_dtype)
    steps = (
        _INTEGER_KERNELS[node.op](node, inputs.astype(np.int64) - zero_point(x))
        if node.op in _INTEGER_KERNELS
        else None
    )
    if steps is None:
        steps = _rounded_once(node, x, inputs)
    return np.asarray(np.clip(steps + y.zero_point, *parameters.bounds(node)), y.dtype)


def _rounded_once(node: Node, x: Value, inputs: Array) -> Array:
    every, real = Value("", shape=[256]), Value("", shape=[256])
    operands = [every if v is x else v and Value.constant(v.array.reshape(())) for v in node.arguments]
    Node(node.op, operands, node.attrs, [real])
    (results,) = FloatExecutor(Graph([every], [real])).evaluate([x.to_real(inputs)])
    with np.errstate(over="ignore"):
        return fixed_point.round_away(results / quantization(node.output).scale)


def _scales(node: Node) -> tuple[Array, Array]:
    """In float32, which is what these kernels divide in."""
    return quantization(node.inputs[0]).scale, quantization(node.output).scale


def _clamp(node: Node, x: Array) -> Any:
    return Multiplier.of(np.divide(*_scales(node))).times(x) if arguments.clamp_bounds(node) else None


def _leaky_relu(node: Node, x: Array) -> Any:
    (old, new), alpha = _scales(node), np.float32(node.attrs["alpha"])
    below = int(np.sign(alpha)) * Multiplier.of(old * abs(alpha) / new).times(x)
    return np.where(x >= 0, Multiplier.of(old / new).times(x), below)


def _squashed(node: Node, x: Array, integer_bits: int) -> tuple[Any, Any]:
    """2 / (1 + exp(-|x|)) with 29 bits of fraction, where one more integer bit doubles x; and where x saturates."""
    multiplier = Multiplier.of(parameters.scale(node.inputs[0]) * 2**27)
    saturates = np.abs(x) >= np.floor(15 * 2.0 ** (27 - multiplier.exponent))
    exponential = fixed_point.exp_of_negative(-np.abs(multiplier.times(x * ~saturates)), integer_bits)
    return fixed_point.reciprocal((exponential + 2**31) >> 1), saturates & (x != 0)


def _sigmoid(node: Node, x: Array) -> Any:
    if node.output.quant != PROBABILITIES:
        return None
    doubled, saturates = _squashed(node, x, 4)
    above = saturate(2 * doubled)
    result = np.select([x > 0, x < 0], [above, fixed_point.ONE - above], 2**30)
    return np.where(saturates, 256 * (x > 0), shift_rounding(result, 23))


def _tanh(node: Node, x: Array) -> Any:
    if node.output.quant != _TANGENTS:
        return None
    doubled, saturates = _squashed(node, x, 5)
    return np.sign(x) * np.where(saturates, 128, shift_rounding(saturate(4 * (doubled - 2**29)), 24))


def _hard_swish(node: Node, x: Array) -> Any:
    """In 16 bits throughout."""
    old, new = _scales(node)
    fine = old / np.float32(128)
    result, gate = Multiplier.of(fine / new), Multiplier.of(fine / np.float32(3 / 32768))
    if result.exponent > 0:
        return None
    result_mantissa, gate_mantissa = (saturate((item.mantissa + 2**15) >> 16, 16) for item in (result, gate))
    opening = high_product(saturate(x << 7 << max(int(gate.exponent) - 1, 0), 16), gate_mantissa, 15)
    opening = saturate(2 * opening, 16) if gate.exponent > 0 else shift_rounding(opening, -gate.exponent)
    product = ((opening + 2**15) >> 1) * high_product(x << 7, result_mantissa, 15)
    return shift_rounding(np.sign(product) * (np.abs(product) >> 15), -result.exponent)


_INTEGER_KERNELS: dict[str, Callable[[Node, Array], Any]] = {
    "Clip": _clamp,
    "HardSwish": _hard_swish,
    "LeakyRelu": _leaky_relu,
    "Relu": _clamp,
    "Requantize": lambda node, x: parameters.ratio_multiplier(node).times(x),
    "Sigmoid": _sigmoid,
    "Tanh": _tanh,
}
"""Each takes and gives steps from the zero point, or gives None where TFLite Micro has no such kernel."""
