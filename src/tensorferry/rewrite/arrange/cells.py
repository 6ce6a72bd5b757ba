"""Which cells of an axis an operator takes, and the same choice among the channels of a constant."""

from __future__ import annotations

import numpy as np

from tensorferry.ir import Array, Node, Value
from tensorferry.ir.semantics import arguments


def taken_cells(node: Node) -> tuple[int, list[Array]] | None:
    """For one that only picks along one axis of a fixed size: that axis, and the cells of each result."""
    x = node.inputs[0] if node.inputs else None
    if node.op not in ("ChannelShuffle", "Gather", "Slice", "Split") or not x or x.dims is None or x.is_constant:
        return None
    parts = (arguments.slices(node) if node.op == "Slice" else None) or ()
    axes = (
        [axis for axis, part in enumerate(parts) if part != slice(None)] if node.op == "Slice" else [node.attrs["axis"]]
    )
    if len(axes) != 1 or isinstance(x.shape[axis := axes[0]], str):
        return None
    cells = np.arange(x.size(axis))
    if node.op == "Slice":
        return axis, [cells[parts[axis]]]
    if node.op == "ChannelShuffle":
        return axis, [cells.reshape(node.attrs["groups"], -1).T.ravel()]
    if node.op == "Split":
        sizes = [y.shape[axis] for y in node.outputs]
        return (axis, np.split(cells, np.cumsum(sizes)[:-1])) if all(isinstance(size, int) for size in sizes) else None
    indices = node.inputs[1]
    return (axis, [cells[indices.stored.ravel()]]) if indices.is_constant and indices.rank <= 1 else None


def has_own_weights(node: Node) -> bool:
    """Whether they are constants whose filters and channels can be picked one by one."""
    w, bias = node.inputs[1], node.argument(2)
    is_by_filter = not bias or bias.shape == w.shape[:1]
    return all(x.is_constant for x in node.inputs[1:]) and is_by_filter and not (w.quant and w.quant.block_size)


def constant_cells(value: Value, axis: int, cells: Array) -> Value:
    quant = value.quant.along(axis, cells) if value.quant and value.quant.axis == axis else value.quant
    return Value.constant(value.stored.take(cells, axis), value.name, quant=quant)
