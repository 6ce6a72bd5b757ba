"""Operators that only move data, whatever its type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from tensorferry.codegen.select.loops import (
    broadcast_strides,
    element_strides,
    loop_columns,
    merged_loops,
)
from tensorferry.codegen.select.steps import Call, Operand, Part, Step, repeated_byte, size_of
from tensorferry.codegen.select.structs import (
    Axis,
    rows_before,
)
from tensorferry.codegen.select.table import Kernel
from tensorferry.errors import require
from tensorferry.ir import Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.families import RESHAPES
from tensorferry.ir.types import permuted

_DEEPEST_COPY = 6
_CopyLoops = Annotated[Sequence[int], _DEEPEST_COPY]


@dataclass(frozen=True)
class Strided:
    count: int
    """The bytes of a run."""
    sizes: _CopyLoops
    source: _CopyLoops
    target: _CopyLoops


@dataclass(frozen=True)
class Gathering:
    axis: Axis
    """With the bytes of an entry for its elements."""
    indices: int


class Walk(NamedTuple):
    """Nested loops over some elements of a tensor."""

    sizes: Sequence[int]
    strides: Sequence[int]
    start: int = 0


def _transposed(shape: Sequence[int], perm: Sequence[int]) -> Walk:
    return Walk(permuted(shape, perm), permuted(element_strides(shape), perm))


def _parts(whole: Value, parts: Sequence[Value], axis: int) -> list[Walk]:
    strides, starts = element_strides(whole.static_shape), np.cumsum([0, *(part.size(axis) for part in parts)])
    return [Walk(part.static_shape, strides, int(at) * strides[axis]) for part, at in zip(parts, starts, strict=False)]


def strided_reads(node: Node) -> list[Walk] | None:
    """For each result, where its elements lie in the first input, if loops can tell."""
    x, shape = node.inputs[0], node.output.static_shape
    if node.op in RESHAPES or node.op == "Identity":
        return [Walk([x.elements], [1])]
    if node.op == "Transpose":
        return [_transposed(x.static_shape, node.attrs["perm"])]
    if node.op == "Expand":
        return [Walk(shape, broadcast_strides(x, shape))]
    if node.op == "Frames":
        axis, strides = node.attrs["axis"], element_strides(x.static_shape)
        return [Walk(shape, [*strides[:axis], node.attrs["hop"] * strides[axis], *strides[axis:]])]
    if node.op == "Split":
        return _parts(x, node.outputs, node.attrs["axis"])
    if node.op == "Slice" and (parts := arguments.slices(node)) is not None:
        axes = list(zip(map(slice.indices, parts, x.static_shape), element_strides(x.static_shape), strict=True))
        return [
            Walk(shape, [part[2] * stride for part, stride in axes], sum(part[0] * stride for part, stride in axes))
        ]
    if node.op in ("DepthToSpace2D", "SpaceToDepth2D"):
        block, (batch, height, width, _) = node.attrs["blocksize"], min(x.static_shape, shape)
        middle = (width, block) if node.op == "DepthToSpace2D" else (block, width)
        return [_transposed((batch * height, *middle, block * min(x.size(3), shape[3])), (0, 2, 1, 3))]
    return None


def copy_calls(x: Value, read: Walk, y: Value, write: Walk | None = None) -> list[Call]:
    """By default `y` is written in order."""
    write = write or Walk(read.sizes, element_strides(read.sizes))
    if 0 in read.sizes:
        return []
    itemsize, loops = y.stored_dtype.itemsize, merged_loops(read.sizes, read.strides, write.strides)
    run = loops.pop()[0] if loops and loops[-1][1:] == (1, 1) else 1
    require(len(loops) <= _DEEPEST_COPY, f"its kernel takes at most {_DEEPEST_COPY} axes")
    operands = {"x": Part(x, read.start), "y": Part(y, write.start)}
    if not loops:
        return [Call("portable/bytes.c", "copy_bytes", None, operands, range(run * itemsize), is_plain_copy=True)]
    in_bytes = [(size, source * itemsize, target * itemsize) for size, source, target in loops]
    # The kernel's rows are its outermost loop, so the loops that run once come after that.
    in_bytes[1:1] = [(1, 0, 0)] * (_DEEPEST_COPY - len(loops))
    constants = Strided(run * itemsize, *loop_columns(in_bytes, _DEEPEST_COPY, 2))
    return [Call("portable/bytes.c", "copy_strided", constants, operands, range(constants.sizes[0]))]


def _rearranged(node: Node) -> Step:
    reads = strided_reads(node)
    require(reads, "its bounds must be constants")
    pairs = zip(reads or (), node.outputs, strict=True)
    return Step([call for read, y in pairs if y.uses or y.is_output for call in copy_calls(node.inputs[0], read, y)])


def _whole(x: Value) -> Walk:
    return Walk(x.static_shape, element_strides(x.static_shape))


def _concat(node: Node) -> Step:
    pairs = zip(node.inputs, _parts(node.output, node.inputs, node.attrs["axis"]), strict=True)
    return Step([call for x, write in pairs for call in copy_calls(x, _whole(x), node.output, write)])


def _constant_padding(node: Node) -> None:
    widths = arguments.pad_widths(node)
    require(widths and min(map(min, widths)) >= 0, "its pads must be constants, and not negative")
    require(node.attrs["mode"] == "constant", "it pads with one number only")
    require(node.output.rank <= _DEEPEST_COPY, f"its kernel takes at most {_DEEPEST_COPY} axes")


def _pad(node: Node) -> Step:
    x, y, given = node.inputs[0], node.output, node.argument(2)
    fill = given if given and given.elements else Value.constant(y.to_stored(np.zeros(1, y.dtype)))
    strides = element_strides(y.static_shape)
    start = sum(before * stride for (before, _), stride in zip(arguments.pad_widths(node) or (), strides, strict=True))
    if fill.is_constant and (byte := repeated_byte(fill.stored)) is not None:
        calls = [Call("portable/bytes.c", "fill_bytes", None, {"byte": byte, "y": y}, range(size_of(y)))]
    else:
        calls = copy_calls(fill, Walk([y.elements], [0]), y)
    return Step([*calls, *copy_calls(x, _whole(x), y, Walk(x.static_shape, strides, start))])


def _gather(node: Node) -> Step:
    (x, indices), y = node.inputs, node.output
    axis, rows = Axis.of(x, [node.attrs["axis"]]), rows_before(x, node.attrs["axis"])
    constants = Gathering(Axis(axis.count, axis.inner * y.stored_dtype.itemsize), indices.elements)
    given = indices.stored.astype(np.int32) if indices.is_constant else indices
    operands: dict[str, Operand] = {"x": x, "indices": given, "y": y}
    return Step([Call("portable/bytes.c", "gather", constants, operands, rows, {"INDEX_TYPE": given.dtype})])


_REARRANGING = (
    *RESHAPES,
    "DepthToSpace2D",
    "Expand",
    "Frames",
    "Identity",
    "Slice",
    "SpaceToDepth2D",
    "Split",
    "Transpose",
)
KERNELS = [
    Kernel(_REARRANGING, _rearranged, [_rearranged]),
    Kernel(["Concat"], _concat),
    Kernel(["Pad"], _pad, [_constant_padding]),
    Kernel(["Gather"], _gather),
]
