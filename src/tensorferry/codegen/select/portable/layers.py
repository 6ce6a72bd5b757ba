"""Convolutions, pooling, matrix products and resizing."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tensorferry.codegen.select.convolution import Convolution, padded
from tensorferry.codegen.select.steps import Call, Operand, Scratch, Step
from tensorferry.codegen.select.structs import (
    DEEPEST_BATCH,
    Interval,
    Matrices,
    Multiplier,
    Storage,
    batch_loops,
    pool_constants,
    rows_before,
)
from tensorferry.codegen.select.table import Kernel, reals
from tensorferry.codegen.select.window import Window
from tensorferry.errors import require
from tensorferry.execute.integer import parameters
from tensorferry.ir import Array, Node

POOLS = ("AveragePool2D", "MaxPool2D")
_PIXELS = 4
"""The most that a convolution computes together."""
_FLOAT_CHANNELS = 8
_BLOCK, _STAGED, _WIDEST_VECTOR = 16, 1024, 64
"""TF_BLOCK, TF_STAGED and the largest TF_VECTOR_BYTES."""


@dataclass(frozen=True)
class ConvF32:
    window: Window
    is_pointwise: bool
    interval: Interval


@dataclass(frozen=True)
class DenseF32:
    in_channels: int
    out_channels: int
    interval: Interval


@dataclass(frozen=True)
class DepthwiseF32:
    window: Window
    interval: Interval


@dataclass(frozen=True)
class ConvS8:
    window: Window
    is_pointwise: bool
    per_channel: bool
    x_zero: int
    weight_zero: int
    storage: Storage


@dataclass(frozen=True)
class ConvS16:
    window: Window
    is_pointwise: bool
    per_channel: bool
    rounds_once: bool
    storage: Storage


@dataclass(frozen=True)
class MatmulSteps:
    matrices: Matrices
    a_zero: int
    b_zero: int
    multiplier: Multiplier
    storage: Storage


@dataclass(frozen=True)
class Resizing:
    in_height: int
    in_width: int
    out_height: int
    out_width: int
    channels: int


def known_padding(node: Node) -> None:
    reals(node)
    require(node.attrs.get("auto_pad", "NOTSET") == "NOTSET", "its pads must be known")
    require(node.inputs[0].elements, "its input is empty")


def constant_weights(node: Node) -> None:
    known_padding(node)
    require(all(value.is_constant for value in node.inputs[1:]), "its weights and its bias must be constants")
    require(node.attrs.get("group", 1) == 1, "it has no groups")
    require(
        node.op != "DepthwiseConv2D" or node.output.size(3) == node.inputs[0].size(3), "it has one filter a channel"
    )


def _requantization(layer: Convolution, bias: Array) -> tuple[ConvS8 | ConvS16, dict[str, Operand]]:
    """One multiplier serves all channels if it can."""
    (mantissas, exponents), window = layer.multiplier, layer.window
    per_channel, block = bool(np.ptp(mantissas) or np.ptp(exponents)), 1 if layer.is_wide else _BLOCK
    mantissas, exponents = (padded(part, 0, block) if per_channel else part[:1] for part in (mantissas, exponents))
    operands: dict[str, Operand] = {
        "bias": padded(bias, 0, block),
        "mantissas": mantissas.astype(np.int32),
        "exponents": exponents.astype(np.int8),
    }
    if layer.is_wide:
        return ConvS16(window, window.is_pointwise, per_channel, layer.rounds_once, layer.storage), operands
    return ConvS8(window, window.is_pointwise, per_channel, layer.x_zero, layer.weight_zero, layer.storage), operands


def _convolution(node: Node) -> Step:
    layer = Convolution(node)
    return _integer_convolution(layer) if layer.is_quantized else float_convolution(layer)


def _patch_bytes(layer: Convolution) -> int:
    return 0 if layer.window.is_pointwise else layer.weights[0].size * layer.x.stored_dtype.itemsize


def _integer_convolution(layer: Convolution) -> Step:
    window, rows, patch = layer.window, layer.weights.reshape(len(layer.weights), -1), _patch_bytes(layer)
    constants, terms = _requantization(layer, layer.folded_bias(0 if layer.is_wide else 128))
    kernel, footprint = ("int16/conv.c", "conv_s16"), window.footprint(is_buffered=bool(patch))
    if isinstance(constants, ConvS8):
        kernel, offset, depth = ("portable/int8/conv.c", "conv_s8"), 2 ** (layer.weight_bits - 1), rows.shape[1]
        constants = replace(constants, weight_zero=layer.weight_zero + offset)
        rows = (rows.astype(np.int16) + offset).astype(np.uint8)
        if layer.weight_bits == 4:
            rows = 16 * rows[::2] + padded(rows, 0, 2)[1::2]
        rows = np.pad(rows.reshape(-1), (0, -depth % _WIDEST_VECTOR))
        if depth > _STAGED or not patch:
            footprint = window.footprint(_PIXELS if depth > _STAGED else 2)
        patch *= min(window.pixels, 2)
    operands = {"x": layer.x, "w": rows, **terms, "patches": Scratch(patch), "y": layer.y}
    return Step([Call(*kernel, constants, operands, window.rows, {"BITS": layer.weight_bits})], {layer.x: footprint})


def float_convolution(layer: Convolution, file: str = "portable/conv_f32.c", dialect: str = "plain") -> Step:
    """Another processor names the `file` that has its own tiles, and the `dialect` that their names start with."""
    window, x, y, patch = layer.window, layer.x, layer.y, _patch_bytes(layer)
    rows, interval = layer.weights.reshape(window.out_channels, -1), Interval.of(layer.node)
    columns, tiles = padded(np.column_stack([layer.bias, rows]), 0, _FLOAT_CHANNELS), {"DIALECT": dialect}
    packed = columns.reshape(-1, _FLOAT_CHANNELS, columns.shape[1]).transpose(0, 2, 1)
    if window.pixels < _PIXELS and not patch:
        dense = DenseF32(window.in_channels, window.out_channels, interval)
        return Step([Call(file, "dense_f32", dense, {"x": x, "w": packed, "y": y}, window.rows, tiles)])
    operands: dict[str, Operand] = {"x": x, "w": packed, "patches": Scratch(_PIXELS * patch), "y": y}
    call = Call(file, "conv_f32", ConvF32(window, not patch, interval), operands, window.rows, tiles)
    return Step([call], {x: window.footprint(_PIXELS, is_buffered=bool(patch))})


def _depthwise(node: Node) -> Step:
    layer = Convolution(node)
    return _integer_depthwise(layer) if layer.is_quantized else float_depthwise(layer)


def _integer_depthwise(layer: Convolution) -> Step:
    window, w, (constants, terms) = layer.window, np.moveaxis(layer.weights, 0, -1), _requantization(layer, layer.bias)
    kernel = "int16/depthwise.c", "depthwise_s16"
    if not layer.is_wide:
        kernel, w = ("portable/int8/depthwise.c", "depthwise_s8"), np.pad(w.reshape(-1), (0, -len(layer.bias) % _BLOCK))
    operands = {"x": layer.x, "w": w, **terms, "y": layer.y}
    call = Call(*kernel, constants, operands, window.rows, {"HAS_WEIGHT_ZERO": layer.weight_zero != 0})
    return Step([call], {layer.x: window.footprint()})


def float_depthwise(layer: Convolution, file: str = "portable/depthwise_f32.c", dialect: str = "plain") -> Step:
    window, w = layer.window, np.moveaxis(layer.weights, 0, -1)
    operands: dict[str, Operand] = {"x": layer.x, "w": w, "bias": layer.bias, "y": layer.y}
    constants = DepthwiseF32(window, Interval.of(layer.node))
    call = Call(file, "depthwise_f32", constants, operands, window.rows, {"DIALECT": dialect})
    return Step([call], {layer.x: window.footprint()})


def _pool(node: Node) -> Step:
    x, y, constants = node.inputs[0], node.output, pool_constants(node)
    function, rows = "pool_steps" if y.quant else "pool_f32", constants.window.rows
    call = Call("portable/pools.c", function, constants, {"x": x, "y": y}, rows, {"TYPE": y.stored_dtype})
    return Step([call], {x: constants.window.footprint()})


def matrices(node: Node) -> None:
    reals(node)
    require(min(value.rank for value in node.inputs) >= 2, "it takes no vectors")
    require(len(batch_loops(node)) <= DEEPEST_BATCH, "it has too many batch axes")


def _matmul(node: Node) -> Step:
    (a, b), y, sizes = node.inputs, node.output, Matrices.of(node)
    operands, rows = {"a": a, "b": b, "y": y}, rows_before(y, -1)
    if not y.quant:
        return Step([Call("portable/matmul.c", "matmul_f32", sizes, operands, rows)])
    multiplier = Multiplier.of(parameters.product_multiplier(node))
    constants = MatmulSteps(sizes, parameters.zero_point(a), parameters.zero_point(b), multiplier, Storage.of(node))
    return Step([Call("portable/matmul.c", "matmul_steps", constants, operands, rows, {"TYPE": y.stored_dtype})])


def _linear(node: Node) -> None:
    require(node.attrs["mode"] == "linear", "it interpolates linearly only")


def interpolation_tables(node: Node, axis: int) -> tuple[Array, Array]:
    """For each cell of the result along an axis, its two neighbours and the weight of the second."""
    first, second, weights = parameters.interpolation(node, axis)
    neighbours = np.column_stack([first, second]).astype(np.int32)
    return neighbours, weights.astype("int16" if node.output.quant else "float32")


def _resize(node: Node) -> Step:
    x, y = node.inputs[0], node.output
    constants = Resizing(x.size(1), x.size(2), y.size(1), y.size(2), x.size(3))
    (rows, downs), (columns, acrosses) = interpolation_tables(node, 1), interpolation_tables(node, 2)
    tables = {"rows": rows, "downs": downs, "columns": columns, "acrosses": acrosses}
    operands: dict[str, Operand] = {"x": x, **tables, "y": y}
    placeholders = {"TYPE": y.stored_dtype, "WEIGHT_TYPE": downs.dtype}
    return Step([Call("portable/resize.c", "resize", constants, operands, rows_before(y, 2), placeholders)])


KERNELS = [
    Kernel(["Conv2D", "Dense"], _convolution, [constant_weights]),
    Kernel(["DepthwiseConv2D"], _depthwise, [constant_weights]),
    Kernel(POOLS, _pool, [known_padding]),
    Kernel(["MatMul"], _matmul, [matrices]),
    Kernel(["Resize2D"], _resize, [reals, _linear]),
]
