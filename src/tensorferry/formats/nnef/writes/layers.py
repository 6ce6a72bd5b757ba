"""Convolutions, pooling, and the operations that move data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorferry.errors import UnsupportedError, require
from tensorferry.formats.nnef.reads.table import PAD_MODES
from tensorferry.formats.nnef.writes.table import Table, invocation, is_literal, require_floats, row, writes
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Node
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.families import RESHAPES

_BORDERS = {mode: border for border, mode in PAD_MODES.items()}


class Pair(tuple[int, ...]):
    """What is written in round brackets."""


def _pairs(pads: Sequence[int]) -> list[Pair]:
    return [Pair(pads[axis :: len(pads) // 2]) for axis in range(len(pads) // 2)]


def _window(node: Node, leading: int = 0) -> dict[str, Any]:
    require("pads" in node.attrs and node.output.rank <= 5, "it needs fixed padding on at most three axes")
    require_floats(node.output)
    steps = {name: [*[1] * leading, *node.attrs[f"{name}s"]] for name in ("stride", "dilation")}
    given = {name: sizes for name, sizes in steps.items() if set(sizes) != {1}}
    return {"padding": [*[Pair((0, 0))] * leading, *_pairs(node.attrs["pads"])], **given}


@writes("Conv")
def convolution(node: Node) -> Emit:
    groups = node.attrs["group"]
    return invocation(
        "conv", *node.inputs[:2], *row(node.argument(2)), **_window(node), groups=groups if groups > 1 else None
    )


@writes("ConvTranspose")
def deconvolution(node: Node) -> Emit:
    x, w = node.inputs[:2]
    require(node.attrs["group"] == x.size(1) == node.output.size(1), "tract swaps the first axes of its filter")
    require(not any(node.attrs["output_padding"]), "tract ignores its output_shape")
    return invocation("deconv", x, w, *row(node.argument(2)), **_window(node), groups=node.attrs["group"])


@writes("AveragePool", "MaxPool")
def pooling(node: Node) -> Emit:
    require(not node.attrs["ceil_mode"], "it does not round up")
    name, border = "max_pool" if node.op == "MaxPool" else "avg_pool", "ignore"
    border = "constant" if node.attrs.get("count_include_pad") else border
    return invocation(name, node.inputs[0], size=[1, 1, *node.attrs["kernel_shape"]], border=border, **_window(node, 2))


@writes(*RESHAPES)
def reshape(node: Node) -> Emit:
    x, shape = node.inputs[0], node.output.static_shape
    require(all(value.is_constant for value in node.inputs[1:]), "its shape must be a constant")
    if not shape:
        return invocation("squeeze", x, axes=list(range(x.rank))) if x.rank else invocation("copy", x)
    return invocation("reshape", x, shape=shape)


@writes("Transpose")
def transpose(node: Node) -> Emit:
    return invocation("transpose", node.inputs[0], axes=node.attrs["perm"])


@writes("Concat")
def concat(node: Node) -> Emit:
    return invocation("concat", [value for value in node.inputs if value.elements], axis=node.attrs["axis"])


@writes("Slice")
def take_slice(node: Node) -> Emit:
    x, parts = node.inputs[0], arguments.slices(node)
    if parts is None:
        raise UnsupportedError("its bounds must be constants")
    taken = {axis: range(x.size(axis))[part] for axis, part in enumerate(parts) if part != slice(None)}
    require(all(cells and cells.step > 0 for cells in taken.values()), "tract cannot step backward")
    if not taken:
        return invocation("copy", x)
    begins, ends, steps = zip(*((cells[0], cells[-1] + 1, cells.step) for cells in taken.values()), strict=True)
    return invocation("slice", x, axes=list(taken), begin=begins, end=ends, stride=steps if set(steps) != {1} else None)


@writes("Tile")
def tile(node: Node) -> Emit:
    return invocation("tile", node.inputs[0], repeats=node.inputs[1].ints())


@writes("Gather")
def gather(node: Node) -> Emit:
    x, indices = node.inputs
    require(not indices.is_constant, "tract has no gather")
    return invocation("gather", x, indices, axis=node.attrs["axis"])


def _padding(node: Node) -> tuple[list[Pair], str]:
    mode = node.attrs.get("mode", "symmetric")
    widths = _pairs(node.attrs["pads"]) if node.op == "SymmetricPad" else arguments.pad_widths(node)
    if not widths or min(map(min, widths)) < 0 or mode not in _BORDERS:
        raise UnsupportedError("it needs constant padding that neither crops nor wraps")
    require(mode != "reflect" or all(max(pair) < node.inputs[0].size(i) for i, pair in enumerate(widths)), "it is wide")
    require_floats(node.output)
    return [Pair(pair) for pair in widths], _BORDERS[mode]


@writes("Pad")
def pad(node: Node) -> Emit:
    (padding, border), fill = _padding(node), arguments.pad_fill(node)
    require(border == "reflect" or is_literal(fill), "tract pads only by reflecting, or with a finite number")
    return invocation("pad", node.inputs[0], padding=padding, border=border, value=fill)


def _border(node: Node) -> Emit:
    """Padding that convolutions alone read, which take it as their border."""
    if node.op == "Pad" and not _is_border(node):
        return pad(node)
    require(_is_border(node), "tract has no such padding")
    return invocation("copy", node.inputs[0])


def _is_border(node: Node) -> bool:
    padding, border = _padding(node)
    is_read_so = all(
        reader.op == "Conv" and not any(reader.attrs["pads"]) and node.output not in reader.inputs[1:]
        for reader in node.output.uses
    )
    return border != "constant" and not any(map(any, padding[:2])) and is_read_so and not node.output.is_output


def _convolution_with_border(node: Node) -> Emit:
    call, before = convolution(node), node.inputs[0].produced_by("Pad", "SymmetricPad")
    if not before or not _is_border(before):
        return call
    padding, border = _padding(before)
    return invocation(
        "conv", before.inputs[0], *call.inputs[1:], border=border, **{**call.attrs, "padding": padding[2:]}
    )


def table_for(with_borders: bool) -> Table:
    if not with_borders:
        return writes
    table = Table(writes.title)
    table.entries = {**writes.entries, "Conv": _convolution_with_border, "Pad": _border, "SymmetricPad": _border}
    return table
