"""Operators that only move data."""

from __future__ import annotations

import builtins
from collections.abc import Sequence

from tensorferry.errors import require
from tensorferry.formats.mace.reads.table import Kernel, chosen, reads
from tensorferry.formats.mace.schema import PAD_MODES
from tensorferry.ir import Builder, Value
from tensorferry.ir.types import channels_first_perm, inverse, permuted

Ints = Sequence[int]


@reads("Identity")
def identity(b: Builder, x: Value) -> Value:
    return b.Identity(x)


@reads("Concat")
def concat(b: Builder, *parts: Value, kernel: Kernel, axis: int = 3, has_data_format: int = 0) -> Value:
    if len(parts) == 1:
        return parts[0]
    return b.Concat(*parts, axis=kernel.axes(parts[0], has_data_format == 1)[axis])


@reads("Split")
def split(
    b: Builder, x: Value, sizes: Value | None = None, *, kernel: Kernel, axis: int = 3, has_data_format: int = 0
) -> list[Value]:
    axis = kernel.axes(x, has_data_format)[axis]
    return b.split(x, sizes.ints() if sizes else [x.size(axis) // kernel.outputs] * kernel.outputs, axis)


@reads("Pad")
def pad(
    b: Builder,
    x: Value,
    *,
    kernel: Kernel,
    paddings: Ints,
    pad_type: int = 0,
    constant_value: float = 0.0,
    has_data_format: int = 0,
) -> Value:
    mode = chosen(PAD_MODES, pad_type, "type")
    require(x.rank == 4 and len(paddings) == 8 and min(paddings) >= 0, "it only enlarges images")
    widths = permuted(
        [paddings[2 * axis : 2 * axis + 2] for axis in range(4)], inverse(kernel.axes(x, has_data_format))
    )
    if mode == "constant":
        return b.pad(x, widths, constant_value or None)
    require(kernel.dtype != "uint8" or not any(widths[3]), "its uint8 kernel cannot mirror channels")
    require(all(max(pair) < x.size(axis) for axis, pair in enumerate(widths)), "it mirrors more than its input holds")
    return b.pad(x, widths, mode=mode)


@reads("Reshape")
def reshape(
    b: Builder, x: Value, shape: Value | None = None, *, kernel: Kernel, dim: Ints = (), has_data_format: int = 0
) -> Value:
    sizes = dim or (shape.ints() if shape else ())
    require(sizes, "it does not state the shape of its result")
    is_image = has_data_format and kernel.is_float and len(sizes) == 4
    return b.Reshape(x, list(permuted(sizes, channels_first_perm(4)) if is_image else sizes))


@reads("Squeeze")
def squeeze(b: Builder, x: Value, *, kernel: Kernel, axis: Ints = (), has_data_format: int = 0) -> Value:
    """It translates only the pair of height and width, and passes over axes that it cannot remove."""
    axes = [kernel.axes(x, has_data_format)[one] for one in axis] if list(axis) == [1, 2] else axis
    return b.reshape(x, [size for one, size in enumerate(x.shape) if size != 1 or (axes and one not in axes)])


@reads("ExpandDims")
def expand_dims(b: Builder, x: Value, *, axis: int = 0) -> Value:
    return b.Unsqueeze(x, [axis])


@reads("Unsqueeze")
def unsqueeze(b: Builder, x: Value, *, axis: Ints) -> Value:
    for one in axis:
        x = b.Unsqueeze(x, [one])
    return x


@reads("Transpose")
def transpose(b: Builder, x: Value, *, dims: Ints) -> Value:
    require(2 <= x.rank <= 4, "it takes 2 to 4 axes")
    return b.Transpose(x, perm=dims)


@reads("StridedSlice")
def strided_slice(
    b: Builder,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value | None = None,
    *,
    kernel: Kernel,
    begin_mask: int = 0,
    end_mask: int = 0,
    shrink_axis_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    slice: int = 0,
    has_data_format: int = 0,
) -> Value:
    """With `slice`, the third input holds sizes."""
    require(not ellipsis_mask and not new_axis_mask, "it has neither an ellipsis nor new axes")
    axes, parts, dropped = kernel.axes(x, has_data_format), {}, []
    steps = strides.ints() if strides else [1] * begin.elements
    for place, (start, stop, step) in enumerate(zip(begin.ints(), end.ints(), steps, strict=True)):
        if slice:
            parts[axes[place]] = builtins.slice(start, None if stop == -1 else start + stop)
        elif shrink_axis_mask >> place & 1:
            parts[axes[place]] = builtins.slice(start, start + 1 or None)
            dropped.append(axes[place])
        else:
            require(step, "one of its steps is 0")
            first, last = None if begin_mask >> place & 1 else start, None if end_mask >> place & 1 else stop
            parts[axes[place]] = builtins.slice(first, last, step)
    return b.Squeeze(b.slice(x, parts), dropped) if dropped else b.slice(x, parts)


@reads("DepthToSpace")
def depth_to_space(b: Builder, x: Value, *, kernel: Kernel, block_size: int = 1, mode: str = "DCR") -> Value:
    order = "DCR" if mode == "DCR" else "CRD"
    return kernel.restored(b, b.DepthToSpace(kernel.channels_first(b, x), blocksize=block_size, mode=order))


@reads("SpaceToDepth")
def space_to_depth(b: Builder, x: Value, *, kernel: Kernel, block_size: int = 1) -> Value:
    return kernel.restored(b, b.SpaceToDepth(kernel.channels_first(b, x), blocksize=block_size))


@reads("ChannelShuffle")
def channel_shuffle(b: Builder, x: Value, *, kernel: Kernel, group: int = 1) -> Value:
    return kernel.restored(b, b.ChannelShuffle(kernel.channels_first(b, x), axis=1, groups=group))
