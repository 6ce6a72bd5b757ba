"""Pixels in a quantized model: they keep their own steps, and never become floats."""

from __future__ import annotations

import numpy as np

from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.ir.naming import assign_names
from tensorferry.ir.walks import moves, readers_of, source_of
from tensorferry.rewrite import rules_in
from tensorferry.rewrite.boundary import wrap_input
from tensorferry.rewrite.pixels.interface import BRIGHTEST, LAYER, PIXELS, WIDE_PIXELS
from tensorferry.rewrite.pixels.prefix import pixel_casts
from tensorferry.rewrite.rules import quantized
from tensorferry.rewrite.simplify import CLEAN_UP, settle

Range = tuple[float, float]
_WIDE_REACH = float(WIDE_PIXELS.scale) * WIDE_PIXELS.limits[1]


def pixel_ranges(graph: Graph, bits: int) -> dict[str, Range]:
    """The ranges that hold every pixel exactly, whatever the calibration samples span. The keys are values' names."""
    assign_names(graph)
    found: dict[Value, Range] = {cast.output: (0.0, float(BRIGHTEST)) for cast in pixel_casts(graph)}
    for node in graph.nodes:
        if node.inputs and node.inputs[0] in found and (bounds := _range_after(node, found[node.inputs[0]])):
            found[node.output] = bounds
    wide = {value for value in found if bits > 8 and not source_of(value).produced_by("Conv")}
    return {value.name: (-_WIDE_REACH, _WIDE_REACH) if value in wide else found[value] for value in found}


def _range_after(node: Node, bounds: Range) -> Range | None:
    if node.op in ("Reshape", "Transpose") or (node.name == LAYER and (moves(node) or node.op == "Pad")):
        return bounds
    if node.name != LAYER:
        return None
    if node.op in ("Add", "Sub") and node.inputs[1].is_constant:
        number = float(node.inputs[1].array.flat[0])
        shift = number if node.op == "Add" else -number
        return bounds[0] + shift, bounds[1] + shift
    if node.op == "Conv":
        gains, bias = node.inputs[1].array.sum((1, 2, 3)), node.argument(2)
        ends = np.outer(bounds, gains) + (bias.array if bias else 0)
        return float(ends.min()), float(ends.max())
    return None


def take_pixels_as_quantized(graph: Graph, *, may_cast: bool) -> None:
    """Declare the input as uint8 with a scale of 1, in place of a Cast. With `may_cast`, only before a rounding."""
    for cast in pixel_casts(graph):
        image, readers = source_of(cast.inputs[0]), readers_of(cast.output)
        is_rounded = any(node and node.op == "Requantize" for node in readers)
        if (is_rounded or not may_cast) and image in graph.inputs and readers_of(image) == [cast]:
            outer = image.detached()
            outer.dtype, outer.quant = cast.output.dtype, PIXELS
            _store_as_pixels(cast)
            wrap_input(graph, image, outer, lambda b, x: x)
            graph.replace(cast.output, Builder(LAYER).requantize(cast.inputs[0], None))
            settle(graph, [*CLEAN_UP, *rules_in(quantized)])


def _store_as_pixels(cast: Node) -> None:
    """The tensors that were moved between the input and its Cast."""
    value = cast.inputs[0]
    while value.producer:
        value.dtype, value.quant = cast.output.dtype, PIXELS
        value = value.producer.inputs[0]
