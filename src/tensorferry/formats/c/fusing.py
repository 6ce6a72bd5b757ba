"""What a graph needs before its layers are fused by rows."""

from __future__ import annotations

import numpy as np

from tensorferry.errors import UnsupportedError, UsageError
from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.ir.types import format_shape
from tensorferry.options import FormatOptions
from tensorferry.rewrite import op, rule, var
from tensorferry.rewrite.layout.images import LAYOUTS, image_layouts, transpose_boundary
from tensorferry.rewrite.simplify import simplify


@rule(op.Pad(var.x, ...))
def pad_as_gather(b: Builder, root: Node, x: Value) -> Value | None:
    """Pad(x) with cells of x -> a Gather on each axis. Unlike a Concat of the borders, it can go row by row."""
    widths, mode = arguments.pad_widths(root), root.attrs["mode"]
    if not widths or mode == "constant" or min(map(min, widths)) < 0 or not x.elements:
        return None
    for axis, pair in enumerate(widths):
        x = b.Gather(x, np.pad(np.arange(x.size(axis)), pair, mode), axis=axis) if any(pair) else x
    return x


def interleave_image(graph: Graph, options: FormatOptions) -> None:
    """For `--rows`: a row holds whole pixels, so the first input gets its channels last."""
    if options.layout == "nchw":
        raise UsageError("--rows takes rows of whole pixels, which --layout nchw does not have")
    image = graph.inputs[0] if graph.inputs else None
    if image is None or image.rank < 3 or image.size(0) != 1 or not image.elements:
        found = f"'{image.label}' is {format_shape(image.dims)}" if image else "there is none"
        raise UnsupportedError(f"--rows needs one image as the first input, and {found}")
    if image_layouts(graph).get(image) == LAYOUTS["nchw"]:
        graph.notes.append(f"a row holds whole pixels, so '{image.label}' is NHWC")
        transpose_boundary(graph, image, LAYOUTS["nhwc"])
        simplify(graph)
