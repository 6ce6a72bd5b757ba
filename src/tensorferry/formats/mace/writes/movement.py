"""Operators that only move data."""

from __future__ import annotations

from tensorferry.errors import require
from tensorferry.formats.mace.schema import PAD_MODES
from tensorferry.formats.mace.writes.table import Takes, ints, kernel_type, writes
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Node
from tensorferry.ir.semantics import arguments


@writes("Identity")
def identity(node: Node) -> Emit:
    return Emit("Identity", node.inputs, {})


@writes("Concat")
def concat(node: Node) -> Emit:
    require(all(value.elements for value in node.inputs), "it takes no empty tensor")
    return Emit("Concat", node.inputs, {"axis": node.attrs["axis"]})


@writes("Pad", "SymmetricPad")
def pad(node: Node) -> Emit:
    x, mode = node.inputs[0], node.attrs.get("mode", "symmetric")
    require(x.rank == 4 and mode in PAD_MODES, "it fills or mirrors the borders of images only")
    given = arguments.pad_widths(node) if node.op == "Pad" else [node.attrs["pads"][axis::4] for axis in range(4)]
    widths, fill = given or [(-1, -1)], arguments.pad_fill(node) if mode == "constant" else 0.0
    require(min(map(min, widths)) >= 0 and fill is not None, "its widths and its fill must be constant")
    fits = all(max(pair) < x.size(axis) for axis, pair in enumerate(widths)) and not any(widths[3])
    require(mode == "constant" or fits, "it cannot mirror that much")
    args = {"paddings": [width for pair in widths for width in pair], "pad_type": PAD_MODES.index(mode)}
    return Emit("Pad", [x], {**args, "constant_value": fill})


def _squeezed_axes(node: Node) -> list[int] | None:
    left, axes = list(node.output.shape), []
    for axis, size in enumerate(node.inputs[0].shape):
        if left[:1] == [size]:
            left.pop(0)
        else:
            axes.append(axis)
    return None if left else axes


@writes("Reshape")
def reshape(node: Node) -> Emit:
    """Squeeze has the uint8 kernel that Reshape lacks."""
    if kernel_type(node.output) == "uint8" and (axes := _squeezed_axes(node)):
        return Emit("Squeeze", node.inputs[:1], {"axis": axes}, native=Takes.NHWC)
    return Emit("Reshape", node.inputs[:1], {"dim": node.output.shape}, native=Takes.NHWC)


@writes("Transpose")
def transpose(node: Node) -> Emit:
    require(2 <= node.output.rank <= 4, "it takes 2 to 4 axes")
    return Emit("Transpose", node.inputs, {"dims": node.attrs["perm"]}, native=Takes.NHWC)


@writes("Slice")
def strided_slice(node: Node) -> Emit:
    x, parts = node.inputs[0], arguments.slices(node) or []
    require(parts and x.rank <= 4, "it needs constant bounds, and takes at most four axes")
    starts, stops, steps = zip(*(part.indices(x.size(axis)) for axis, part in enumerate(parts)), strict=True)
    end_mask = sum(1 << axis for axis, stop in enumerate(stops) if stop < 0)
    return Emit("StridedSlice", [x, ints(starts), ints(stops), ints(steps)], {"end_mask": end_mask})


@writes("DepthToSpace2D", "SpaceToDepth2D")
def block_move(node: Node) -> Emit:
    return Emit(node.op.removesuffix("2D"), node.inputs, {"block_size": node.attrs["blocksize"]}, native=Takes.NCHW)


@writes("ChannelShuffle")
def channel_shuffle(node: Node) -> Emit:
    require(node.output.rank == 4 and node.attrs["axis"] == 3, "it shuffles only the channels of an image")
    return Emit("ChannelShuffle", node.inputs, {"group": node.attrs["groups"]}, native=Takes.NCHW)
