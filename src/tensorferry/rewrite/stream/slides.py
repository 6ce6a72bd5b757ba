"""How one operator slides along time, and the same operator on another number of steps."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.facts import axes
from tensorferry.ir.replay import replay
from tensorferry.ir.semantics import arguments as given
from tensorferry.ir.semantics.axes import Role
from tensorferry.ir.semantics.families import POOLS, RECURRENT, RESHAPES
from tensorferry.ir.semantics.recurrence import CELL, HIDDEN, LENGTHS
from tensorferry.ir.semantics.windows import extents
from tensorferry.ir.walks import source_of

Arguments = Sequence[Value | None]
_SLIDING = POOLS | {"Conv", "Frames", "Slice", "SpaceToDepth"}
_REPEATING_CELLS = {("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"), ("half_pixel", "round_prefer_ceil")}
"""The nearest resizings that repeat each cell when the factor is whole."""


class Slide(NamedTuple):
    """Position `i` reads `span` steps from `i * stride - padding`, and gives `repeats` from `i * repeats - crop`."""

    axis: int
    """Of time in the results."""
    span: int = 1
    stride: int = 1
    padding: int = 0
    repeats: int = 1
    crop: int = 0
    overhang: int = 0
    """How far the last position reads beyond the end."""
    pads_with_zeros: bool = True

    @property
    def is_padded(self) -> bool:
        return self.padding > 0 or self.overhang > 0


def slide_of(node: Node, timed: Mapping[Value, int]) -> Slide | None:
    """`timed` has the time axis of some inputs. None if a step of the result needs the window, or its place in it."""
    if node.is_opaque or not all(value.is_static for value in (*node.inputs, *node.outputs)):
        return None
    found = {_slide_of_input(node, place, timed[x]) for place, x in enumerate(node.inputs) if x in timed}
    slide = found.pop() if len(found) == 1 else None
    if slide is None or node.output.size(slide.axis) == 1:
        return None
    if node.op == "MaxPool" and any(indices.uses or indices.is_output for indices in node.outputs[1:]):
        return None
    others = [(place, x) for place, x in enumerate(node.inputs) if x not in timed and node.op not in RECURRENT]
    reached = [(x.size(own), axis) for place, x in others for own, axis in enumerate(axes(node, place))]
    varies = any(size > 1 and axis.role is Role.KEPT and axis.to == slide.axis for size, axis in reached)
    return None if varies else slide


def _slide_of_input(node: Node, place: int, axis: int) -> Slide | None:
    x, found = node.inputs[place], axes(node, place)[axis]
    if node.op in RESHAPES:
        return _regrouping(x.static_shape, node.output.static_shape, axis)
    if node.op in RECURRENT:
        return _as_batch(node) if (place, axis, node.attrs["layout"]) == (0, 1, 0) else None
    if found.role is Role.KEPT and found.to is not None:
        return Slide(found.to)
    if node.op == "Concat":
        return _zeros_around(node, place, axis)
    if place:
        return None
    if node.op in ("Pad", "SymmetricPad"):
        return _padding(node, axis)
    if node.op == "ConvTranspose":
        return _overlapping(node, axis)
    if node.op == "Resize":
        return _repeating(node, axis)
    if node.op not in _SLIDING or found.role is not Role.WINDOWED or found.to is None or found.stride < 1:
        return None
    overhang = max(found.cells_read(node.output.size(found.to) - 1).stop - x.size(axis), 0)
    return Slide(found.to, found.span, found.stride, found.padding, 1, 0, overhang, _takes_padding_for_zeros(node))


def _takes_padding_for_zeros(node: Node) -> bool:
    if node.op == "MaxPool":
        clamp = source_of(node.inputs[0]).producer
        bounds = clamp and given.clamp_bounds(clamp)
        return bool(bounds and bounds[0] >= 0)
    return node.op != "AveragePool" or bool(node.attrs["count_include_pad"])


def _regrouping(old: Sequence[int], new: Sequence[int], axis: int) -> Slide | None:
    """Time may be split into frames, or joined with the axes after it."""
    before, steps = math.prod(old[:axis]), old[axis]
    for to, size in enumerate(new):
        if size > 1 and math.prod(new[:to]) == before:
            if steps % size == 0:
                return Slide(to, steps // size, steps // size)
            return Slide(to, repeats=size // steps) if size % steps == 0 else None
    return None


def _as_batch(node: Node) -> Slide | None:
    """A recurrent layer along another axis, such as frequency, treats each step as a sample."""
    per_sample = [node.argument(position) for position in (HIDDEN, CELL)]
    is_alike = not node.argument(LENGTHS) and all(
        x is None or (x.is_constant and not x.array.any()) for x in per_sample
    )
    return Slide(2) if is_alike and not any(y.uses or y.is_output for y in node.outputs[1:]) else None


def _widths(node: Node) -> list[tuple[int, int]] | None:
    if node.op == "Pad":
        return given.pad_widths(node)
    pads, rank = node.attrs["pads"], node.output.rank
    return list(zip(pads[:rank], pads[rank:], strict=True))


def _padding(node: Node, axis: int) -> Slide | None:
    if (widths := _widths(node)) is None or node.attrs.get("mode") == "wrap":
        return None
    is_zeros = node.op == "Pad" and given.pad_fill(node) == 0
    return Slide(axis, padding=widths[axis][0], overhang=max(widths[axis][1], 0), pads_with_zeros=is_zeros)


def _zeros_around(node: Node, place: int, axis: int) -> Slide | None:
    sides = node.inputs[:place], node.inputs[place + 1 :]
    if not all(x.is_constant and not x.array.any() for side in sides for x in side):
        return None
    before, after = (sum(x.size(axis) for x in side) for side in sides)
    return Slide(axis, padding=before, overhang=after)


def _overlapping(node: Node, axis: int) -> Slide | None:
    """Each step of a transposed convolution's input spreads over the results of some later ones."""
    if axis < 2 or node.attrs["auto_pad"] != "NOTSET":
        return None
    span = extents(node.attrs["kernel_shape"], node.attrs["dilations"])[axis - 2]
    stride, crop = node.attrs["strides"][axis - 2], node.attrs["pads"][axis - 2]
    earlier = -(-span // stride) - 1
    overhang = -(-(node.output.size(axis) + crop) // stride) - node.inputs[0].size(axis)
    return Slide(axis, earlier + 1, 1, earlier, stride, crop, max(overhang, 0)) if span >= stride else None


def _repeating(node: Node, axis: int) -> Slide | None:
    repeats, rest = divmod(node.output.size(axis), node.inputs[0].size(axis))
    cells = node.attrs["coordinate_transformation_mode"].removeprefix("pytorch_"), node.attrs["nearest_mode"]
    is_repeated = node.attrs["mode"] == "nearest" and cells in _REPEATING_CELLS
    return Slide(axis, repeats=repeats) if is_repeated and not rest else None


def unpadded(b: Builder, node: Node, arguments: Arguments, axis: int, slide: Slide) -> list[Value]:
    """`node` on arguments that hold just the steps that its positions read. `axis` is time in the first of them."""
    x = arguments[0]
    assert x
    if node.op == "Slice":
        return [b.slice(x, {**dict(enumerate(given.slices(node) or ())), axis: slice(None, None, slide.stride)})]
    if node.op == "Concat" and node.attrs["axis"] == slide.axis:
        return [part for part in arguments if part and not part.is_constant]
    if node.op in ("Pad", "SymmetricPad"):
        widths = [(0, 0) if own == axis else pair for own, pair in enumerate(_widths(node) or ())]
        y = b.pad(x, widths, (*arguments, None, None)[2], node.attrs.get("mode", "symmetric"))
        return [b.stored_as(y, node.output.quant)]
    if node.op in POOLS | {"Conv", "ConvTranspose"} and axis >= 2:
        attrs, dilations = _without_padding(node, axis - 2, slide), node.attrs["dilations"]
        if node.op != "ConvTranspose" and x.size(axis) == slide.span:  # One window needs no kernel that dilates.
            x = b.slice(x, {axis: slice(None, None, dilations[axis - 2]) if dilations[axis - 2] > 1 else slice(None)})
            attrs["dilations"] = _with(dilations, axis - 2, 1)
        return _changed(b, node, [x, *arguments[1:]], **attrs)
    return on_any_length(b, node, arguments, axis, slide)


def _without_padding(node: Node, spatial: int, slide: Slide) -> dict[str, Any]:
    pads, rank = list(node.attrs["pads"]), node.output.rank - 2
    if node.op != "ConvTranspose":
        pads[spatial::rank] = 0, 0
        return {"pads": pads}
    span = extents(node.attrs["kernel_shape"], node.attrs["dilations"])[spatial]
    pads[spatial::rank] = slide.padding * slide.repeats, span - slide.repeats
    return {"pads": pads, "output_padding": _with(node.attrs["output_padding"], spatial, 0)}


def on_any_length(b: Builder, node: Node, arguments: Arguments, axis: int, slide: Slide) -> list[Value]:
    """`node` with its own padding. Those of its constants that state the length are made to fit."""
    x, shape = arguments[0], node.output.static_shape
    assert x
    if node.op == "Slice":
        parts = dict(enumerate(given.slices(node) or ()))
        unread = node.inputs[0].size(axis) + slide.padding - (shape[axis] - 1) * slide.stride - 1
        return [b.slice(x, {**parts, axis: slice(-slide.padding or None, -unread or None, slide.stride)})]
    if node.op in RESHAPES or node.op == "Resize":
        sizes = b.sizes(_with(shape, slide.axis, x.size(axis) * slide.repeats // slide.stride))
        if node.op in RESHAPES:
            return [b.stored_as(b.Reshape(x, sizes), node.output.quant)]
        return _changed(b, node, [x, None, None, sizes], axes=None) if node.argument(3) else replay(b, node, arguments)
    if node.op == "Expand":
        return replay(b, node, [x, b.sizes(_with(shape, slide.axis, 1))])
    if node.op in RECURRENT:  # Its first states are zeros, in the size of the old batch.
        return replay(b, node, [None if position in (HIDDEN, CELL) else own for position, own in enumerate(arguments)])
    return replay(b, node, arguments)


def steps_picked(node: Node, x: Value, axis: int) -> range:
    """Those that a node that does not slide reads of `x`, such as the last one alone."""
    if x is node.inputs[0] and node.op == "Slice" and (parts := given.slices(node)):
        steps = range(*parts[axis].indices(x.size(axis)))
        if steps and steps.step > 0:
            return range(steps[0], steps[-1] + 1)
    if node.op == "Gather" and node.attrs["axis"] == axis and node.inputs[1].is_constant and node.inputs[1].elements:
        indices = node.inputs[1].stored % x.size(axis)
        return range(int(indices.min()), int(indices.max()) + 1)
    return range(x.size(axis))


def on_picked_steps(b: Builder, node: Node, arguments: Arguments, timed: Mapping[Value, int]) -> list[Value]:
    """`node` on arguments that hold only `steps_picked`."""
    whole, x = node.inputs[0], arguments[0]
    if whole not in timed or not x or x.size(axis := timed[whole]) == whole.size(axis):
        return replay(b, node, arguments)
    if parts := node.op == "Slice" and given.slices(node):
        return [b.slice(x, {**dict(enumerate(parts)), axis: slice(None, None, parts[axis].step)})]
    indices = node.inputs[1].stored % whole.size(axis)
    return replay(b, node, [x, Value.constant(np.asarray(indices - indices.min()))])


def _with(items: Sequence[int], place: int, item: int) -> list[int]:
    return [*items[:place], item, *items[place + 1 :]]


def _changed(b: Builder, node: Node, arguments: Arguments, **attrs: Any) -> list[Value]:
    pattern = copy.copy(node)
    pattern.attrs = {**node.attrs, **attrs}
    return replay(b, pattern, arguments)
