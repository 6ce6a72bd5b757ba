"""Changing the layout of a model's image inputs and outputs. What is an image, and in which layout, is read from
the operators that it meets, never from its sizes."""

from __future__ import annotations

from collections.abc import Iterator

from tensorferry.ir import Graph, Node, Origin, Value
from tensorferry.ir.semantics.families import CHANNELS_FIRST
from tensorferry.ir.types import Perm, inverse, is_identity, moves_data, permuted
from tensorferry.options import ImageLayout
from tensorferry.rewrite.boundary import wrap_input, wrap_output
from tensorferry.rewrite.layout.permuting import data_inputs, is_flexible

LAYOUTS: dict[str, Perm] = {"nchw": (0, 1, 2, 3), "nhwc": (0, 2, 3, 1)}
"""Each layout as a permutation of NCHW."""


def change_layout(graph: Graph, layout: ImageLayout) -> None:
    images = image_layouts(graph)
    if not images:
        graph.notes.append(f"no input or output is an image that a convolution or a pooling meets, so none is {layout}")
    for value, present in images.items():
        perm = permuted(inverse(present), LAYOUTS[layout])
        if not is_identity(perm):
            transpose_boundary(graph, value, perm)


def transpose_boundary(graph: Graph, value: Value, perm: Perm) -> None:
    """Make the caller hand over, or receive, this input or output transposed by `perm`."""
    origin = (value.origin or Origin(value.name)).transposed(perm)
    if value in graph.inputs:
        outer = Value("", value.dtype, permuted(value.shape, perm), quant=value.quant and value.quant.transposed(perm))
        wrap_input(graph, value, outer, lambda b, x: b.Transpose(x, perm=inverse(perm)))
    else:
        outer = wrap_output(graph, value, lambda b, y: b.Transpose(y, perm=perm))
    outer.origin = origin


def image_layouts(graph: Graph) -> dict[Value, Perm]:
    """The inputs and outputs that are images, each with its layout as a permutation of NCHW."""
    found = {value: _layout_of(value) for value in (*graph.inputs, *graph.outputs) if len(value.dims or ()) == 4}
    return {value: layout for value, layout in found.items() if layout in LAYOUTS.values() and layout}


def _layout_of(start: Value) -> Perm | None:
    """Search outward for the nearest operator that fixes a layout, keeping how each value is permuted from `start`."""
    seen: dict[Value, Perm] = {start: (0, 1, 2, 3)}
    queue = [start]
    for value in queue:
        for node in filter(None, (value.producer, *value.uses)):
            is_data = value is node.output or value is node.inputs[0]
            if is_data and (node.op in CHANNELS_FIRST or _resizes_last_axes(node)):
                return inverse(seen[value])
            if is_data and node.op == "Resize2D":
                return permuted(LAYOUTS["nhwc"], inverse(seen[value]))
            for other, perm in _neighbours(node, value):
                if other not in seen and not other.is_constant and len(other.dims or ()) == 4:
                    seen[other] = permuted(seen[value], perm)
                    queue.append(other)
    return None


def _resizes_last_axes(node: Node) -> bool:
    return node.op == "Resize" and (node.inputs[0].dims or ())[:2] == (node.output.dims or ())[:2]


def _neighbours(node: Node, value: Value) -> Iterator[tuple[Value, Perm]]:
    perm = as_permutation(node)
    if perm:
        yield (node.inputs[0], inverse(perm)) if value is node.output else (node.output, perm)
    elif is_flexible(node):
        yield from ((other, (0, 1, 2, 3)) for other in (*data_inputs(node), *node.outputs))


def as_permutation(node: Node) -> Perm | None:
    """A Reshape that moves a single channel between the two layouts is a Transpose."""
    old = node.inputs[0].dims if node.op in ("Reshape", "Transpose") else None
    if old is None or len(old) != 4:
        return None
    if node.op == "Transpose":
        return tuple(node.attrs["perm"])
    candidates = (LAYOUTS["nhwc"], inverse(LAYOUTS["nhwc"]))
    return next((p for p in candidates if permuted(old, p) == node.output.dims and not moves_data(old, p)), None)
