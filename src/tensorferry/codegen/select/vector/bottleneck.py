"""Inverted residual blocks in float, as one kernel where their wide tensors would outgrow the cache."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass, replace

from tensorferry.codegen.select.convolution import Convolution
from tensorferry.codegen.select.steps import Call, Operand, Scratch, Step, size_of
from tensorferry.codegen.select.table import Kernel
from tensorferry.codegen.select.vector.convolution import DepthwiseRows, layer_step, require_packable
from tensorferry.codegen.select.vector.dense import Dense
from tensorferry.codegen.select.vector.epilogue import ACTIVATIONS, JOINS, PRODUCTS, Ending, ending_at
from tensorferry.codegen.select.vector.instructions import InstructionSet
from tensorferry.codegen.select.vector.products import with_room
from tensorferry.codegen.select.vector.tiling import FAR_CACHE
from tensorferry.codegen.select.window import Window
from tensorferry.errors import Declined, require
from tensorferry.ir import Node, Value

_LARGE = 4 * FAR_CACHE
_NARROWEST = 16


@dataclass(frozen=True)
class Bottleneck:
    expands: bool
    projects: bool
    """If one of the pointwise layers is missing, the other's constants stand in for it."""
    expansion: Dense
    filtering: DepthwiseRows
    projection: Dense
    expansion_parts: int
    projection_parts: int
    """The rows of their calls."""


def kernels(instructions: InstructionSet) -> list[Kernel]:
    return [Kernel({*ACTIVATIONS, *JOINS, *PRODUCTS}, functools.partial(_step, instructions), is_composite=True)]


def _step(instructions: InstructionSet, root: Node) -> Step:
    last = ending_at(root)
    projection = last if last.layer.op != "DepthwiseConv2D" else None
    filtering = _giving(last.layer.inputs[0]) if projection else last
    require(filtering.layer.op == "DepthwiseConv2D", "it has no depthwise layer")
    window, expansion = Window.of(filtering.layer), None
    require(window.batch == 1 and window.out_width >= _NARROWEST and not window.is_pointwise, "it has no long rows")
    calls = {"projection": _pointwise(instructions, projection, window.out_width)} if projection else {}
    with contextlib.suppress(Declined):
        before = _giving(filtering.layer.inputs[0])
        calls["expansion"], expansion = _pointwise(instructions, before, window.in_width), before
    require(calls, "it has no pointwise layer")
    endings = list(filter(None, (expansion, filtering, projection)))
    activation, *others = {each.activation for each in endings if each.epilogue.activates} or {last.activation}
    require(not others, "its kernel takes one kind of activation")
    held = window.rows_read(1) if expansion else window.in_height
    middle = _call(instructions, filtering, replace(window, ring_rows=held), "depthwise_rows")
    first, third = (calls.get(name, *list(calls.values())[:1]) for name in ("expansion", "projection"))
    assert isinstance(first.constants, Dense) and isinstance(third.constants, Dense)
    assert isinstance(middle.constants, DepthwiseRows)
    parts = first.constants, middle.constants, third.constants
    constants = Bottleneck(bool(expansion), bool(projection), *parts, len(first.rows), len(third.rows))
    floats = (window.out_width + bool(expansion) * held * window.in_width) * window.in_channels + instructions.lanes
    operands: dict[str, Operand] = {
        "x": endings[0].layer.inputs[0],
        "expanding": first.operands["w"],
        "expanding_bias": first.operands["channels"],
        "filters": middle.operands["w"],
        "bias": middle.operands["bias"],
        "projecting": third.operands["w"],
        "projecting_bias": third.operands["channels"],
        "other": last.other,
        "scratch": Scratch(4 * floats),
        "y": last.y,
    }
    placeholders, rows = {**first.placeholders, "ACTIVATION": activation}, range(window.out_height)
    call = Call("vector/bottleneck.c", "bottleneck", constants, operands, rows, placeholders, has_halo=bool(expansion))
    return with_room(Step([call]), instructions)


def _giving(wide: Value) -> Ending:
    """The layer before a tensor that is worth keeping out of memory, with its activation."""
    if not (wide.producer and wide.sole_consumer and size_of(wide) > _LARGE) or wide.producer.op in JOINS:
        raise Declined("the tensor is small, or is needed whole")
    ending = ending_at(wide.producer)
    require(ending.layer.output.shape == wide.shape, "it is reshaped")
    return ending


def _pointwise(instructions: InstructionSet, ending: Ending, width: int) -> Call:
    """Its weights are read again for each row, so they must stay in the cache too."""
    window = Window.of(ending.layer)
    require(window.is_pointwise and 2 * size_of(ending.layer.inputs[1]) <= FAR_CACHE, "it is no small pointwise layer")
    return _call(instructions, ending, Window.column(width, window.in_channels, window.out_channels), "dense_vectors")


def _call(instructions: InstructionSet, ending: Ending, window: Window, function: str) -> Call:
    """For one row of a layer."""
    require_packable(ending.layer)
    require(not any(x.quant for x in ending.layer.inputs), "its kernel is for floats")
    (call,) = layer_step(instructions, Convolution(ending.layer, window), ending).calls
    require(call.function == function, "it is better served by another kernel")
    return call
