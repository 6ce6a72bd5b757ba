"""Operators that make shapes and move data."""

from __future__ import annotations

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.tflite.runtimes.micro import MOST_JOINED
from tensorferry.formats.tflite.schema import type_of
from tensorferry.formats.tflite.writes.table import Operand, as_int32, ints, like, writes
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Node, Value
from tensorferry.ir.dims import Dim
from tensorferry.ir.semantics import arguments
from tensorferry.ir.types import INT32, INT64


@writes("Identity")
def identity(node: Node) -> Emit:
    x = node.inputs[0]
    shape = (
        ints(x.shape) if x.is_static else Emit("SHAPE", [x], {"out_type": type_of(INT32)}, [Value("", INT32, [x.rank])])
    )
    return Emit("RESHAPE", [x, shape])


@writes("Reshape")
def reshape(node: Node) -> Emit:
    x, shape = node.inputs
    require(node.attrs["allowzero"] or (shape.is_constant and 0 not in shape.ints()), "a size of 0 must mean 0")
    return Emit("RESHAPE", [x, as_int32(shape)], {"new_shape": shape.ints()} if shape.is_constant else {})


@writes("Transpose")
def transpose(node: Node) -> Emit:
    return Emit("TRANSPOSE", [node.inputs[0], ints(node.attrs["perm"])], version=4 if node.output.rank > 4 else 1)


@writes("Concat")
def concat(node: Node) -> Emit:
    require(len(node.inputs) <= MOST_JOINED, f"TFLite Micro joins at most {MOST_JOINED} tensors")
    return Emit("CONCATENATION", node.inputs, {"axis": node.attrs["axis"]})


@writes("Split")
def split(node: Node) -> Emit:
    x, axis, options = node.inputs[0], node.attrs["axis"], {"num_splits": len(node.outputs)}
    sizes = [value.size(axis) for value in node.outputs]
    if len(set(sizes)) == 1 and x.dtype != INT64:
        return Emit("SPLIT", [ints(axis), x], options)
    return Emit("SPLIT_V", [x, ints(sizes), ints(axis)], options)


def _spread(node: Node, position: int, others: int) -> Operand:
    """Bounds that are computed at run time for some axes, as a vector over all of them."""
    x, given, axes = node.inputs[0], node.inputs[position], node.argument(3)
    listed = [axis % x.rank for axis in axes.ints()] if axes else list(range(given.size(0)))
    limit = Value.constant(np.array(2**31 - 1, given.dtype))
    bounded = Emit("MINIMUM", [given, limit], outputs=[like(given)])
    bounded = Emit("MAXIMUM", [bounded, Value.constant(-limit.stored)], outputs=[like(given)])
    narrow = ints(given.stored) if given.is_constant else Emit("CAST", [bounded], outputs=[like(given, INT32)])
    joined = Emit("CONCATENATION", [narrow, ints([others])], {"axis": 0}, [Value("", INT32, [len(listed) + 1])])
    order = [listed.index(axis) if axis in listed else len(listed) for axis in range(x.rank)]
    return Emit("GATHER", [joined, ints(order)], outputs=[Value("", INT32, [x.rank])])


def _within(part: slice, size: Dim) -> slice:
    """The GPU delegate does not clamp a bound to its axis."""
    if isinstance(size, str) or (part.step or 1) < 0:
        return part
    start, stop = (bound and max(min(bound, size), -size) for bound in (part.start, part.stop))
    return slice(start, stop, part.step)


@writes("Slice")
def strided_slice(node: Node) -> Emit:
    x, parts, version = node.inputs[0], arguments.slices(node), 4 if node.output.rank > 4 else 1
    if parts is None:
        steps = node.argument(4)
        require(not steps or set(steps.ints()) == {1}, "with computed bounds its steps must be 1")
        return Emit(
            "STRIDED_SLICE", [x, _spread(node, 1, 0), _spread(node, 2, 2**31 - 1), ints([1] * x.rank)], version=version
        )
    parts = list(map(_within, parts, x.shape))
    masks = {
        "begin_mask": sum(1 << axis for axis, part in enumerate(parts) if part.start is None),
        "end_mask": sum(1 << axis for axis, part in enumerate(parts) if part.stop is None),
    }
    bounds = [
        [part.start or 0 for part in parts],
        [part.stop or 0 for part in parts],
        [part.step or 1 for part in parts],
    ]
    return Emit("STRIDED_SLICE", [x, *map(ints, bounds)], masks, version=version)


def _paddings(node: Node) -> Operand:
    if widths := arguments.pad_widths(node):
        require(min(map(min, widths)) >= 0, "its pads must not be negative")
        return ints(widths)
    require(not node.argument(3), "computed pads must cover every axis")
    rank = node.output.rank
    rows = Emit("RESHAPE", [as_int32(node.inputs[1]), ints([2, rank])], outputs=[Value("", INT32, [2, rank])])
    return Emit("TRANSPOSE", [rows, ints([1, 0])], outputs=[Value("", INT32, [rank, 2])])


@writes("Pad")
def pad(node: Node) -> Emit:
    x, mode, version = node.inputs[0], node.attrs["mode"], 4 if node.output.rank > 4 else 1
    if mode == "constant":
        fill = [] if arguments.pad_fill(node) == 0 else [node.argument(2)]
        return Emit("PADV2" if fill else "PAD", [x, _paddings(node), *fill], version=version)
    reach = [(max(pair), size) for pair, size in zip(arguments.pad_widths(node) or (), x.shape, strict=False)]
    is_mirror = mode == "reflect" and all(isinstance(size, str) or width < size for width, size in reach)
    require(
        is_mirror or (mode == "edge" and reach and all(width <= 1 for width, _ in reach)),
        f"TFLite has no such {mode} padding",
    )
    return Emit("MIRROR_PAD", [x, _paddings(node)], {"mode": "REFLECT" if is_mirror else "SYMMETRIC"})


@writes("SymmetricPad")
def symmetric_pad(node: Node) -> Emit:
    return Emit("MIRROR_PAD", [node.inputs[0], ints(np.reshape(node.attrs["pads"], (2, -1)).T)], {"mode": "SYMMETRIC"})


@writes("SpaceToBatch", "BatchToSpace")
def batch_move(node: Node) -> Emit:
    x, block = node.inputs[0], node.attrs["block"]
    require(
        x.rank in (3, 4) and len(block) == x.rank - 2, "its blocks must cover the spatial axes of a signal or an image"
    )
    borders = np.reshape(node.attrs.get("pads") or node.attrs["crops"], (2, -1)).T
    name = "SPACE_TO_BATCH_ND" if node.op == "SpaceToBatch" else "BATCH_TO_SPACE_ND"
    return Emit(name, [x, ints(block), ints(borders)], version=3 if x.rank == 3 else 1)


@writes("Gather")
def gather(node: Node) -> Emit:
    (x, indices), axis = node.inputs, node.attrs["axis"]
    if indices.is_constant:
        is_negative = bool((indices.stored < 0).any())
        return Emit(
            "GATHER", [x, ints(indices.stored % x.size(axis) if is_negative else indices.stored)], {"axis": axis}
        )
    return Emit("GATHER", [x, as_int32(indices) if indices.produced_by("Cast") else indices], {"axis": axis})


@writes("GatherND")
def gather_nd(node: Node) -> Emit:
    (x, indices), batch = node.inputs, node.attrs["batch_dims"]
    require(not indices.is_constant or (indices.stored >= 0).all(), "its indices must not be negative")
    if batch:
        # With a fixed size it is spelled as a plain GATHER, which more runtimes take.
        require(indices.shape[-1] == 1 and isinstance(x.shape[batch], str), "it has no batch axes")
        rows = Emit(
            "SQUEEZE", [indices], {"squeeze_dims": [indices.rank - 1]}, [like(indices, shape=indices.shape[:-1])]
        )
        return Emit("GATHER", [x, rows], {"axis": batch, "batch_dims": batch}, version=5)
    return Emit("GATHER_ND", [x, as_int32(indices)])


@writes("Shape")
def shape(node: Node) -> Emit:
    require(node.attrs["start"] == 0 and "end" not in node.attrs, "it gives the whole shape")
    return Emit("SHAPE", node.inputs, {"out_type": type_of(INT64)})


@writes("Tile")
def tile(node: Node) -> Emit:
    return Emit("TILE", [node.inputs[0], as_int32(node.inputs[1])])


@writes("Expand")
def expand(node: Node) -> Emit:
    return Emit("BROADCAST_TO", [node.inputs[0], ints(node.output.static_shape)])


@writes("ConstantOfShape")
def fill(node: Node) -> Emit:
    number = Value.constant(node.attrs.get("value", np.zeros(1, np.float32)).reshape(()))
    return Emit("FILL", [as_int32(node.inputs[0]), number])


@writes("Range")
def numbers(node: Node) -> Emit:
    return Emit("RANGE", node.inputs)


@writes("NonZero")
def non_zero(node: Node) -> Emit:
    found = Emit("WHERE", node.inputs, outputs=[like(node.output, shape=node.output.shape[::-1])])
    return Emit("TRANSPOSE", [found, ints([1, 0])])
