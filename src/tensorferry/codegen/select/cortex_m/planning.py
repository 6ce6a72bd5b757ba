"""Chooses the kernel of an int8 node. Whatever is declined here is left to the portable ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tensorferry.codegen.select.cortex_m import dsp, helium
from tensorferry.codegen.select.cortex_m.filters import Filters, rounds_negatives
from tensorferry.codegen.select.layers import in_place, result_constants
from tensorferry.codegen.select.portable import writes
from tensorferry.codegen.select.portable.arithmetic import broadcast_constants
from tensorferry.codegen.select.steps import Call, Operand, Scratch, Step
from tensorferry.ir import Array, Node


class Extension(NamedTuple):
    """Instructions beyond those of every Cortex-M."""

    guard: str
    headers: tuple[str, ...]
    lanes: int
    convolution: Callable[[Filters], Step]
    depthwise_weights: Callable[[Filters], Array]


DSP = Extension(
    "defined(__ARM_FEATURE_DSP) && defined(__thumb2__)",
    ("cortex_m/dsp.h", "cortex_m/dsp_channels.h"),
    dsp.LANES,
    dsp.convolution,
    dsp.depthwise_weights,
)
HELIUM = Extension(
    "defined(__ARM_FEATURE_MVE)",
    ("cortex_m/helium.h", "cortex_m/helium_channels.h"),
    helium.LANES,
    helium.convolution,
    helium.depthwise_weights,
)


def plan(node: Node, extension: Extension) -> Step | None:
    planner = _PLANNERS.get(node.op)
    # Kernels read a little beyond their input, which is safe only in the arena.
    if not planner or not node.output.quant or node.inputs[0].is_constant or node.output.stored_dtype != "int8":
        return None
    return planner(node, extension)


def _clamped(node: Node, step: Step) -> Step:
    constants = {"count": node.output.elements, **result_constants(node)}
    if (constants["low"], constants["high"]) == (-128, 127):
        return step
    return Step([*step.calls, Call("cortex_m/clamp.c", "clamp_in_place", constants, {"y": node.output})], step.leads)


def _convolution(node: Node, extension: Extension) -> Step | None:
    layer = Filters(node)
    return _clamped(node, extension.convolution(layer)) if layer.is_supported else None


def _depthwise(node: Node, extension: Extension) -> Step | None:
    layer = Filters(node)
    if not layer.is_supported:
        return None
    w, strip = extension.depthwise_weights(layer), Scratch(layer.strip_bytes(extension.lanes))
    operands: dict[str, Operand] = {"x": layer.x, "w": w, "strip": strip, "y": layer.y}
    call = Call("cortex_m/depthwise.c", "strip_depthwise", layer.constants, operands)
    return _clamped(node, Step([call], {layer.x: layer.lead()}))


def _add(node: Node, extension: Extension) -> Step | None:
    (a, b), y, constants = node.inputs, node.output, broadcast_constants(node)
    if b.is_constant or not a.elements == b.elements == y.elements:
        return None
    first, second, result = (constants[name] for name in ("first", "second", "result"))
    if result["exponent"] >= 0 or not all(by["mantissa"] for by in (first, second, result)):
        return None
    constants |= {"count": y.elements, "is_signed": rounds_negatives(constants)}
    call = Call("cortex_m/add.c", "add_tensors", constants, {"a": a, "b": b, "y": y})
    return _clamped(node, Step([call], in_place(node)))


def _like_portable(node: Node, function: str) -> Step:
    """For a kernel in pools.c, which takes what the portable one does."""
    step = writes.translate(node)(node)
    return Step([replace(call, file="cortex_m/pools.c", function=function) for call in step.calls], step.leads)


def _pool(node: Node, extension: Extension) -> Step:
    return _like_portable(node, "group_max_pool" if node.op == "MaxPool2D" else "group_average_pool")


def _sum(node: Node, extension: Extension) -> Step | None:
    step = _like_portable(node, "group_sum")
    return step if step.calls[0].constants["inner"] >= 4 else None


_PLANNERS: dict[str, Callable[[Node, Extension], Step | None]] = {
    **dict.fromkeys(("Conv2D", "Dense"), _convolution),
    "DepthwiseConv2D": _depthwise,
    **dict.fromkeys(("Add", "ClampedAdd"), _add),
    **dict.fromkeys(("AveragePool2D", "MaxPool2D"), _pool),
    **dict.fromkeys(("ReduceMean", "ReduceSum"), _sum),
}
