"""The kernels of a Cortex-M. Whatever they decline is left to the portable ones."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tensorferry.codegen.select.cortex_m import dsp, helium, recurrent
from tensorferry.codegen.select.cortex_m.filters import Filters, Rounding, Strips
from tensorferry.codegen.select.footprints import element_wise
from tensorferry.codegen.select.portable.arithmetic import broadcasts
from tensorferry.codegen.select.portable.layers import POOLS, constant_weights, known_padding
from tensorferry.codegen.select.portable.reductions import SUMS, neighbouring_axes, reduced_rows
from tensorferry.codegen.select.recurrence import Dialect, loop_kernel
from tensorferry.codegen.select.steps import Call, Operand, Placeholders, Scratch, Step
from tensorferry.codegen.select.structs import (
    CombinationS8,
    Multiplier,
    pool_constants,
    sum_constants,
)
from tensorferry.codegen.select.table import Kernel, quantized
from tensorferry.errors import require
from tensorferry.execute.integer import parameters
from tensorferry.ir import Array, Node


class Extension(NamedTuple):
    """Instructions beyond those of every Cortex-M."""

    guard: str
    headers: tuple[str, ...]
    lanes: int
    convolution: Callable[[Filters], Step]
    depthwise_weights: Callable[[Filters], Array]
    loop: Dialect
    in_float: tuple[Kernel, ...] = ()


DSP = Extension(
    "defined(__ARM_FEATURE_DSP) && defined(__thumb2__)",
    ("cortex_m/dsp.h", "cortex_m/dsp_channels.h"),
    dsp.LANES,
    dsp.convolution,
    dsp.depthwise_weights,
    recurrent.DSP_LOOP,
)
HELIUM = Extension(
    "defined(__ARM_FEATURE_MVE)",
    ("cortex_m/helium.h", "cortex_m/helium_channels.h"),
    helium.LANES,
    helium.convolution,
    helium.depthwise_weights,
    recurrent.HELIUM_LOOP,
    (helium.FLOAT_LAYERS,),
)


@dataclass(frozen=True)
class Narrowing:
    low: int
    high: int


@dataclass(frozen=True)
class StripDepthwise:
    strips: Strips
    rounding: int
    y_zero: int


@dataclass(frozen=True)
class Addition:
    rounding: int
    a_zero: int
    b_zero: int
    y_zero: int
    first: Multiplier
    second: Multiplier
    result: Multiplier


def kernels(extension: Extension) -> list[Kernel]:
    shared = [quantized, _in_the_arena]
    return [
        Kernel(["Conv2D", "Dense"], functools.partial(_convolution, extension), [*shared, constant_weights]),
        Kernel(["DepthwiseConv2D"], functools.partial(_depthwise, extension), [*shared, constant_weights, _whole_word]),
        Kernel(["Add", "ClampedAdd"], _add, [*shared, broadcasts, _one_shape]),
        Kernel(POOLS, _pool, [*shared, known_padding, _whole_word]),
        Kernel(SUMS, _sum, [*shared, neighbouring_axes]),
        loop_kernel(extension.loop),
        *extension.in_float,
    ]


def _in_the_arena(node: Node) -> None:
    require(not node.inputs[0].is_constant, "its kernel reads a little beyond the input, which a constant forbids")


def _whole_word(node: Node) -> None:
    is_half = parameters.is_wide(node) and node.output.size(3) == 1
    require(not is_half, "its kernel reads four channels, which is too far beyond a single one of int16")


def _one_shape(node: Node) -> None:
    a, b = node.inputs
    require(not b.is_constant and a.elements == b.elements == node.output.elements, "it adds two computed tensors")


def _types(node: Node) -> Placeholders:
    return {"TYPE": node.output.stored_dtype}


def _clamped(node: Node, step: Step) -> Step:
    bounds, y = parameters.bounds(node), node.output
    if bounds == parameters.quantization(y).limits:
        return step
    call = Call("cortex_m/clamp.c", "clamp_in_place", Narrowing(*bounds), {"y": y}, range(y.elements), _types(node))
    return Step([*step.calls, call], step.footprints)


def _filters(node: Node) -> Filters:
    layer = Filters(node)
    require(layer.is_supported, "its sizes, its sums, its multipliers or its weights' zero point are beyond the kernel")
    return layer


def _convolution(extension: Extension, node: Node) -> Step:
    return _clamped(node, extension.convolution(_filters(node)))


def _depthwise(extension: Extension, node: Node) -> Step:
    layer = _filters(node)
    w, strip = extension.depthwise_weights(layer), Scratch(layer.strip_bytes(extension.lanes))
    operands: dict[str, Operand] = {"x": layer.x, "w": w, "strip": strip, "y": layer.y}
    constants = StripDepthwise(layer.strips, layer.rounding, layer.storage.y_zero)
    call = Call("cortex_m/depthwise.c", "strip_depthwise", constants, operands, layer.window.rows, _types(node))
    return _clamped(node, Step([call], {layer.x: layer.footprint()}))


def _add(node: Node) -> Step:
    (a, b), y, terms = node.inputs, node.output, CombinationS8.of(node)
    multipliers, storage = (terms.first, terms.second, terms.result), terms.storage
    require(terms.result.exponent < 0 and all(by.mantissa for by in multipliers), "its kernel shifts right only")
    constants = Addition(Rounding.twice(storage), terms.a_zero, terms.b_zero, storage.y_zero, *multipliers)
    call = Call("cortex_m/add.c", "add_tensors", constants, {"a": a, "b": b, "y": y}, range(y.elements), _types(node))
    return _clamped(node, Step([call], element_wise(node)))


def _pool(node: Node) -> Step:
    x, constants = node.inputs[0], pool_constants(node)
    function = "group_average_pool" if constants.is_average else "group_max_pool"
    call = Call(
        "cortex_m/pools.c", function, constants, {"x": x, "y": node.output}, constants.window.rows, _types(node)
    )
    return Step([call], {x: constants.window.footprint()})


def _sum(node: Node) -> Step:
    constants, operands = sum_constants(node), {"x": node.inputs[0], "y": node.output}
    require(constants.axis.inner >= 4, "its kernel sums four channels at a time")
    return Step([Call("cortex_m/pools.c", "group_sum", constants, operands, reduced_rows(node), _types(node))])
