"""The operators that have integer arithmetic of their own."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorferry.execute.integer import activations, fixed_point, lstm, parameters, recurrent, wide_functions
from tensorferry.execute.integer.activations import is_eight_bit
from tensorferry.execute.integer.fixed_point import high_product, shift_rounding
from tensorferry.execute.integer.parameters import is_wide, zero_point
from tensorferry.execute.integer.wide_functions import is_int16
from tensorferry.ir import Array, Node, Value
from tensorferry.ir.resampling.scaled import RESIZE_BITS
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.arguments import keeps_quantization, output_channel_axis
from tensorferry.ir.semantics.families import LOOPS

Kernel = Callable[..., Any]
"""Takes the node and each argument's steps from its zero point, and gives the same of the result, not yet clamped."""
_KERNELS: dict[str, tuple[Callable[[Node], bool], Kernel]] = {}
_CHOOSING = ("ArgMax", "ArgMin", "Concat", "Max", "Min", "Pad", "TopK", "Where")
_MOST_WIDE_TERMS = 2**16
"""So many int16 can be summed in 32 bits, and so many of their products in 48."""
_LARGEST_WIDE_BIAS, _LARGEST_WIDE_EXPONENT = 2**46, 7
"""What TFLite Micro's rescaling of a 64-bit sum allows."""


def _kernel(takes: Callable[[Node], bool], *ops: str) -> Callable[[Kernel], Kernel]:
    def register(function: Kernel) -> Kernel:
        _KERNELS.update(dict.fromkeys(ops, (takes, function)))
        return function

    return register


def _reals(node: Node) -> list[Value]:
    return [value for value in (*node.inputs, *node.outputs) if value.dtype.kind == "f"]


def _all_int8(node: Node, values: Sequence[Value] = ()) -> bool:
    values = values or _reals(node)
    return bool(values) and all(is_eight_bit(value) and value.stored_dtype == "int8" for value in values)


def _all_int16(node: Node, values: Sequence[Value] = ()) -> bool:
    values = values or _reals(node)
    return bool(values) and all(map(is_int16, values))


def _all_of_one_width(node: Node) -> bool:
    return _all_int8(node) or _all_int16(node)


def _has_one_scale(node: Node) -> bool:
    quants = {value.quant for value in _reals(node)}
    return len(quants) == 1 and all(quant and quant.axis is None for quant in quants)


def _can_sum(node: Node, terms: int) -> bool:
    return _all_int8(node) or (_all_int16(node) and terms <= _MOST_WIDE_TERMS)


def _can_rescale_wide(node: Node) -> bool:
    return bool(parameters.product_multiplier(node).exponent.max() <= _LARGEST_WIDE_EXPONENT)


def _is_16x8(node: Node) -> bool:
    (x, w), bias = node.inputs[:2], node.argument(2)
    if not (_all_int16(node, [x, node.output]) and w.quant and w.quant.bits == 8 and w.quant.is_symmetric):
        return False
    has_room = not bias or (bias.is_constant and (np.abs(bias.stored.astype(np.float64)) <= _LARGEST_WIDE_BIAS).all())
    return bool(has_room) and _can_rescale_wide(node)


def _has_integer_weights(node: Node) -> bool:
    (x, w), bias = node.inputs[:2], node.argument(2)
    if not w.quant or w.quant.dtype != "int8" or not (_all_int8(node, [x, node.output]) or _is_16x8(node)):
        return False
    if w.quant.axis is not None and (w.quant.axis != output_channel_axis(node) or np.ptp(w.quant.zero_point)):
        return False
    if not bias:
        return True
    types = ("int32", "int64") if is_wide(node) else ("int32",)
    if not bias.quant or bias.quant.dtype not in types or not bias.quant.is_symmetric:
        return False
    return np.allclose(bias.quant.scale, parameters.scale(x) * w.quant.scale, rtol=1e-4, atol=0)


def _takes_matmul(node: Node) -> bool:
    return _can_sum(node, node.inputs[0].size(-1)) and (not is_wide(node) or _can_rescale_wide(node))


def _takes_pool(node: Node) -> bool:
    """Rounding an average adds less than one more term."""
    terms = math.prod(node.attrs["kernel_shape"]) + 1 if node.op == "AveragePool2D" else 1
    return _can_sum(node, terms) and _has_one_scale(node)


def _takes_reduction(node: Node) -> bool:
    return node.inputs[0].elements > 0 and _can_sum(node, parameters.reduced_count(node))


def only_chooses(node: Node) -> bool:
    """Whether a node moves or compares integers of one scale, and so does to them what it would do to floats."""
    is_choice = node.op in _CHOOSING or (keeps_quantization(node) and node.op != "MaxPool2D")
    return is_choice and _has_one_scale(node)


def has_arithmetic(node: Node) -> bool:
    return bool(
        activations.tabled_input(node) or lstm.Lstm.of(node) or (node.op in LOOPS and recurrent.takes(node))
    ) or (node.op in _KERNELS and _KERNELS[node.op][0](node))


def runs_on_integers(node: Node) -> bool:
    """Whether a lowered node with quantized values needs no floats, but for those that it is given or asked for."""
    return has_arithmetic(node) or only_chooses(node)


def compute(node: Node, arrays: Sequence[Any]) -> list[Array]:
    """The stored results of a node that `has_arithmetic`, from its stored arguments."""
    y = node.output
    if x := activations.tabled_input(node):
        return [activations.table(node)[arrays[node.arguments.index(x)].view(np.uint8)].reshape(y.static_shape)]
    if fused := lstm.Lstm.of(node):
        return lstm.run(fused, arrays[0], *arrays[-2:])
    if node.op in LOOPS:
        return recurrent.run(node, arrays)
    steps = [
        array.astype(np.int64) - zero_point(value) if value and value.quant else array
        for value, array in zip(node.arguments, arrays, strict=True)
    ]
    result = _KERNELS[node.op][1](node, *steps)
    stored = np.clip(result + zero_point(y), *parameters.bounds(node)) if y.quant else result
    return [np.asarray(stored, y.stored_dtype).reshape(y.static_shape)]


@_kernel(
    lambda node: all(not v.quant or (v.quant.axis is None and v.quant.scale > 0) for v in _reals(node)), "Requantize"
)
def requantize(node: Node, x: Array) -> Any:
    old, new = node.inputs[0].quant, node.output.quant
    if old and new:
        return parameters.ratio_multiplier(node).times(x)
    with np.errstate(over="ignore"):
        return fixed_point.round_away(x / new.scale) if new else x * old.scale.astype(np.float64) if old else x


def _taps(node: Node, x: Array, kernel: Sequence[int], fill: int = 0) -> Iterator[tuple[int, int, Array]]:
    """For each cell of a window, what it covers as the window slides."""
    pads, strides, dilations = node.attrs["pads"], node.attrs["strides"], node.attrs.get("dilations", (1, 1))
    padded = np.pad(x, [(0, 0), pads[::2], pads[1::2], (0, 0)], constant_values=fill)
    for row, column in itertools.product(*map(range, kernel)):
        covered = padded[:, row * dilations[0] :: strides[0], column * dilations[1] :: strides[1]]
        yield row, column, covered[:, : node.output.size(1), : node.output.size(2)]


def _product(a: Array, b: Array) -> Array:
    """Float64 holds these sums exactly, and is many times faster than int64."""
    return np.asarray(a.astype(np.float64) @ b.astype(np.float64), np.int64)


def _rescaled(node: Node, total: Any, bias: Array | None = None) -> Any:
    multiplier, total = parameters.product_multiplier(node), total if bias is None else total + bias
    return parameters.rescaled_sum(node, multiplier, total) if is_wide(node) else multiplier.times(total)


@_kernel(_has_integer_weights, "Conv2D")
def conv_2d(node: Node, x: Array, w: Array, bias: Array | None = None) -> Any:
    groups = node.attrs["group"]
    parts = [
        sum(_product(tap, filters[:, i, j].T) for i, j, tap in _taps(node, part, w.shape[1:3]))
        for part, filters in zip(np.split(x, groups, 3), np.split(w, groups), strict=True)
    ]
    return _rescaled(node, np.concatenate(parts, 3), bias)


@_kernel(_has_integer_weights, "DepthwiseConv2D")
def depthwise_conv_2d(node: Node, x: Array, w: Array, bias: Array | None = None) -> Any:
    repeated = np.repeat(x, w.shape[3] // x.shape[3], 3)
    return _rescaled(node, sum(tap * w[0, i, j] for i, j, tap in _taps(node, repeated, w.shape[1:3])), bias)


@_kernel(_has_integer_weights, "ConvTranspose2D")
def conv_transpose_2d(node: Node, x: Array, w: Array, bias: Array | None = None) -> Any:
    (down, across), (top, left) = node.attrs["strides"], node.attrs["pads"][:2]
    batch, height, width, channels = node.output.static_shape
    rows, columns = x.shape[1] * down, x.shape[2] * across
    total = np.zeros(
        (batch, max(rows + w.shape[1], top + height), max(columns + w.shape[2], left + width), channels), int
    )
    for i, j in np.ndindex(w.shape[1:3]):
        total[:, i : i + rows : down, j : j + columns : across] += _product(x, w[:, i, j].T)
    return _rescaled(node, total[:, top : top + height, left : left + width], bias)


@_kernel(_has_integer_weights, "Dense")
def dense(node: Node, x: Array, w: Array, bias: Array | None = None) -> Any:
    return _rescaled(node, _product(x, w.T), bias)


@_kernel(_takes_matmul, "MatMul")
def matmul(node: Node, a: Array, b: Array) -> Any:
    return _rescaled(node, _product(a, b))


@_kernel(_all_of_one_width, "Mul", "ClampedMul")
def multiply(node: Node, a: Array, b: Array) -> Any:
    return parameters.product_multiplier(node).times(a * b)


@_kernel(_all_int8, "PRelu")
def parametric_relu(node: Node, x: Array, slope: Array) -> Any:
    return np.where(x >= 0, parameters.ratio_multiplier(node).times(x), _rescaled(node, x * slope))


@_kernel(_all_of_one_width, "Add", "ClampedAdd", "Sub", "ClampedSub")
def add(node: Node, a: Array, b: Array) -> Any:
    first, second, result = parameters.sum_multipliers(node)
    sign, headroom = -1 if node.op.endswith("Sub") else 1, parameters.sum_headroom(node)
    return result.times(first.times(a << headroom) + sign * second.times(b << headroom))


@_kernel(_takes_pool, "MaxPool2D")
def max_pool(node: Node, x: Array) -> Any:
    return np.max([tap for *_, tap in _taps(node, x, node.attrs["kernel_shape"], -(2**16))], 0)


@_kernel(_takes_pool, "AveragePool2D")
def average_pool(node: Node, x: Array) -> Any:
    """It is the stored integers whose mean is rounded away from zero."""
    zero, kernel = zero_point(node.output), node.attrs["kernel_shape"]
    total, count = (sum(tap for *_, tap in _taps(node, cells, kernel)) for cells in (x + zero, np.ones_like(x)))
    return np.sign(total) * ((np.abs(total) + count // 2) // np.maximum(count, 1)) - zero


@_kernel(_takes_reduction, "ReduceMean", "ReduceSum")
def reduce(node: Node, x: Array, *_: Array) -> Any:
    return parameters.reduction_multiplier(node).times(x.sum(arguments.reduced_axes(node)))


_kernel(wide_functions.takes, *wide_functions.RECTIFIERS)(wide_functions.rectifier)
_kernel(wide_functions.takes, *wide_functions.SIGMOIDS)(wide_functions.sigmoid)
_kernel(wide_functions.takes, "Rsqrt")(wide_functions.reciprocal_root)


@_kernel(lambda node: _all_int8(node) or wide_functions.takes(node), "Softmax")
def softmax(node: Node, x: Array) -> Any:
    if is_wide(node):
        return wide_functions.softmax(node, x)
    axis, (mantissa, exponent) = node.attrs["axis"], parameters.softmax_multiplier(node)
    exponentials = parameters.softmax_exponentials(node)[x.max(axis, keepdims=True) - x]
    total = shift_rounding(exponentials, 12).sum(axis, keepdims=True)
    length = np.frexp(total)[1].astype(np.int64)
    half = (total << np.maximum(31 - length, 0)) >> np.maximum(length - 31, 0)
    shares = high_product(fixed_point.saturate(2 * fixed_point.reciprocal(half)), exponentials)
    return shift_rounding(
        high_product(shares, mantissa) if mantissa else shares, np.clip(length + 11 - exponent, 0, 62)
    )


@_kernel(lambda node: node.attrs["mode"] == "linear" and _all_int8(node) and _has_one_scale(node), "Resize2D")
def resize_linear(node: Node, x: Array, size: Array) -> Any:
    zero = zero_point(node.output)
    x = x + zero
    for axis in (1, 2):
        first, second, weight = parameters.interpolation(node, axis)
        weight = weight.reshape(-1, *[1] * (3 - axis))
        x = x.take(first, axis) * (2**RESIZE_BITS - weight) + x.take(second, axis) * weight
    return shift_rounding(x, 2 * RESIZE_BITS) - zero
