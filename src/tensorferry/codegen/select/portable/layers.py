"""Convolutions, pooling, matrix products and normalizations."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorferry.codegen.select import layers
from tensorferry.codegen.select.layers import Convolution, Window, multiplier_constants, result_constants
from tensorferry.codegen.select.portable.table import kernel, reals
from tensorferry.codegen.select.steps import Call, Operand, Scratch, Step
from tensorferry.errors import require
from tensorferry.execute.integer import parameters
from tensorferry.ir import Node

_FLOAT_PIXELS, _FLOAT_CHANNELS = 4, 8
"""The tile of conv_f32.c."""
_DEEPEST_BATCH = 3


def _known_padding(node: Node) -> None:
    reals(node)
    require(node.attrs.get("auto_pad", "NOTSET") == "NOTSET", "its pads must be known")
    require(node.inputs[0].elements, "its input is empty")


def _constant_weights(node: Node) -> None:
    _known_padding(node)
    require(all(value.is_constant for value in node.inputs[1:]), "its weights and its bias must be constants")
    require(node.attrs.get("group", 1) == 1, "it has no groups")
    require(
        node.op != "DepthwiseConv2D" or node.output.size(3) == node.inputs[0].size(3), "it has one filter a channel"
    )


def _rescaling(layer: Convolution) -> tuple[dict[str, Any], dict[str, Operand]]:
    """One multiplier serves all channels if it can."""
    mantissas, exponents = layer.multiplier
    count = len(mantissas) if np.ptp(mantissas) or np.ptp(exponents) else 1
    operands: dict[str, Operand] = {
        "mantissas": mantissas[:count].astype(np.int32),
        "exponents": exponents[:count].astype(np.int8),
    }
    return {**layer.constants, "per_channel": count > 1}, operands


@kernel("Conv2D", "Dense", needs=_constant_weights)
def convolution(node: Node) -> Step:
    layer = Convolution(node)
    window, x, y = layer.window, layer.x, layer.y
    rows = layer.weights.reshape(window.out_channels, -1)
    patch = 0 if window.is_pointwise else rows.shape[1] * x.stored_dtype.itemsize
    if layer.is_quantized:
        constants, rescaling = _rescaling(layer)
        operands = {"x": x, "w": rows, "bias": layer.folded_bias(), **rescaling, "patch": Scratch(patch), "y": y}
        call = Call("portable/conv_s8.c", "conv_s8", {**constants, "is_pointwise": not patch}, operands)
        return Step([call], {x: window.lead(buffered=bool(patch))})
    columns = layers.padded(np.column_stack([layer.bias, rows]), 0, _FLOAT_CHANNELS)
    packed = columns.reshape(-1, _FLOAT_CHANNELS, columns.shape[1]).transpose(0, 2, 1)
    if window.pixels < _FLOAT_PIXELS and not patch:
        return Step([Call("portable/conv_f32.c", "dense_f32", layer.constants, {"x": x, "w": packed, "y": y})])
    operands = {"x": x, "w": packed, "patches": Scratch(_FLOAT_PIXELS * patch), "y": y}
    call = Call("portable/conv_f32.c", "conv_f32", {**layer.constants, "is_pointwise": not patch}, operands)
    return Step([call], {x: window.lead(4, _FLOAT_PIXELS, buffered=bool(patch))})


@kernel("DepthwiseConv2D", needs=_constant_weights)
def depthwise(node: Node) -> Step:
    layer = Convolution(node)
    constants, rescaling = _rescaling(layer) if layer.is_quantized else (layer.constants, {})
    operands = {"x": layer.x, "w": node.inputs[1], "bias": layer.bias, **rescaling, "y": layer.y}
    dtype = layer.y.stored_dtype
    name = "depthwise_s8" if layer.is_quantized else "depthwise_f32"
    return Step([Call(f"portable/{name}.c", name, constants, operands)], {layer.x: layer.window.lead(dtype.itemsize)})


@kernel("AveragePool2D", "MaxPool2D", needs=_known_padding)
def pool(node: Node) -> Step:
    x, y, window = node.inputs[0], node.output, Window.of(node)
    constants = {**window.constants, **result_constants(node), "is_average": node.op == "AveragePool2D"}
    name = "pool_s8" if y.quant else "pool_f32"
    return Step(
        [Call("portable/pools.c", name, constants, {"x": x, "y": y})], {x: window.lead(y.stored_dtype.itemsize)}
    )


def batch_loops(node: Node) -> list[tuple[int, ...]]:
    """Over the matrices of a MatMul's operands."""
    batch = node.output.static_shape[:-2]
    return layers.merged_loops(
        batch, *(layers.broadcast_strides(x, node.output.static_shape)[:-2] for x in node.inputs)
    )


def _matrices(node: Node) -> None:
    reals(node)
    require(min(value.rank for value in node.inputs) >= 2, "it takes no vectors")
    require(len(batch_loops(node)) <= _DEEPEST_BATCH, "it has too many batch axes")


def matmul_constants(node: Node) -> dict[str, Any]:
    """As in `struct matrices`."""
    a, b = node.inputs
    sizes = {"rows": a.size(-2), "depth": a.size(-1), "columns": b.size(-1)}
    return {**sizes, **layers.loop_constants(batch_loops(node), _DEEPEST_BATCH, "ab"), **result_constants(node)}


@kernel("MatMul", needs=_matrices)
def matmul(node: Node) -> Step:
    (a, b), y, constants = node.inputs, node.output, matmul_constants(node)
    if y.quant:
        constants |= {"b_zero": parameters.zero_point(b), **multiplier_constants(parameters.product_multiplier(node))}
    return Step(
        [Call("portable/matmul.c", "matmul_s8" if y.quant else "matmul_f32", constants, {"a": a, "b": b, "y": y})]
    )


@kernel("Softmax", needs=reals)
def softmax(node: Node) -> Step:
    x, y = node.inputs[0], node.output
    constants: dict[str, Any] = layers.around_axes(x, [node.attrs["axis"]])
    if not y.quant:
        return Step(
            [Call("portable/softmax_f32.c", "softmax_f32", constants, {"x": x, "y": y})], {x: _softmax_lead(node)}
        )
    table = np.trim_zeros(parameters.softmax_exponentials(node), "b").astype(np.int32)
    constants |= {
        **result_constants(node),
        **multiplier_constants(parameters.softmax_multiplier(node)),
        "reach": len(table),
    }
    call = Call("portable/softmax_s8.c", "softmax_s8", constants, {"x": x, "exponentials": table, "y": y})
    return Step([call], {x: _softmax_lead(node)})


def _softmax_lead(node: Node) -> int:
    sizes = layers.around_axes(node.output, [node.attrs["axis"]])
    return (sizes["inner"] > 1) * sizes["count"] * sizes["inner"] * node.output.stored_dtype.itemsize


def _linear(node: Node) -> None:
    reals(node)
    require(node.attrs["mode"] == "linear", "it interpolates linearly only")


@kernel("Resize2D", needs=_linear)
def resize(node: Node) -> Step:
    x, y = node.inputs[0], node.output
    first, second, weights = map(
        np.concatenate, zip(*(parameters.interpolation(node, axis) for axis in (1, 2)), strict=True)
    )
    constants = Window(*x.static_shape, *y.static_shape[1:]).constants
    neighbours = np.column_stack([first, second]).astype(np.int32)
    weights = weights.astype("int16" if y.quant else "float32")
    operands: dict[str, Operand] = {"x": x, "neighbours": neighbours, "weights": weights, "y": y}
    generics = {"T": y.stored_dtype, "U": weights.dtype}
    return Step([Call("portable/resize.c", "resize_T", constants, operands, generics)])


@kernel("LRN2D", needs=reals)
def local_response_normalization(node: Node) -> Step:
    constants = {**layers.around_axes(node.output, [3]), **node.attrs}
    return Step([Call("portable/lrn.c", "lrn_f32", constants, {"x": node.inputs[0], "y": node.output})])
