"""Layers with Helium, and the order of their weights."""

from __future__ import annotations

import numpy as np

from tensorferry.codegen.select.convolution import Convolution, nibbles
from tensorferry.codegen.select.cortex_m.filters import Filters, records
from tensorferry.codegen.select.portable.layers import constant_weights, float_convolution, float_depthwise
from tensorferry.codegen.select.steps import Call, Operand, Placeholders, Scratch, Step
from tensorferry.codegen.select.table import Kernel
from tensorferry.errors import require
from tensorferry.ir import Array, Node

LANES = 16


def convolution(layer: Filters) -> Step:
    groups, steps = layer.groups(4), layer.steps(LANES // layer.size)
    if len(groups) > 1:  # The kernel goes down from the last channel.
        groups = layer.window.out_channels - 1 - groups[:, ::-1]
    weights = steps[groups].transpose(0, 2, 1, 3)
    if layer.weight_bits == 4:
        weights = nibbles(weights[:, :, ::2], weights[:, :, 1::2])
    products = records((weights, "i1"), (layer.biases[groups], "i4"))
    scales = records((layer.mantissas[groups], "i4"), (layer.exponents[groups], "i1"))
    operands: dict[str, Operand] = {
        "x": layer.x,
        "w": np.hstack([products, scales]) if layer.per_channel else np.append(scales[0], products),
        "zero": layer.storage.y_zero,
        "strip": Scratch(layer.strip_bytes(LANES)),
        "y": layer.y,
    }
    placeholders: Placeholders = {
        "TYPE": layer.x.stored_dtype,
        "SIZE": layer.size,
        "STEPS": steps.shape[1],
        "CHANNELS": layer.window.out_channels,
        "WINDOW_STEP": layer.step,
        "BITS": layer.weight_bits,
        "PER_CHANNEL": layer.per_channel,
        "ROUNDING": layer.rounding,
    }
    call = Call("cortex_m/helium_conv.c", "helium_conv", layer.strips, operands, layer.window.rows, placeholders)
    return Step([call], {layer.x: layer.footprint(together=2)})


def depthwise_weights(layer: Filters) -> Array:
    groups = layer.groups(8)
    evens_first = groups[:, [0, 2, 4, 6, 1, 3, 5, 7]]
    return records(
        (layer.biases[evens_first], "i4"),
        (layer.rows[groups].transpose(0, 2, 1), "i1"),
        (layer.mantissas[evens_first], "i4"),
        (layer.exponents[evens_first], "i1"),
    )


def _in_float(node: Node) -> None:
    require(not node.output.quant, "its kernel is for float32")


def _float_layer(node: Node) -> Step:
    layer = Convolution(node)
    return (float_depthwise if layer.is_depthwise else float_convolution)(layer, "cortex_m/helium_f32.c", "helium")


FLOAT_LAYERS = Kernel(["Conv2D", "Dense", "DepthwiseConv2D"], _float_layer, [_in_float, constant_weights])
