"""Operators that make shapes and move data."""

from __future__ import annotations

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.tensorflow.writes.table import (
    NUMBERS,
    Operand,
    as_int32,
    followed_by,
    gathered,
    ints,
    joined,
    later_result,
    require_kernel,
    reshaped,
    shape_of,
    tf_node,
    transposed,
    writes,
)
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.ir.types import INT64


@writes("Identity", "Requantize")
def identity(node: Node) -> Emit:
    """The writer adds the rounding of a quantized result."""
    return tf_node("Identity", node.inputs)


@writes("Reshape")
def reshape(node: Node) -> Emit:
    x, shape = node.inputs
    require(node.attrs["allowzero"] or (shape.is_constant and 0 not in shape.ints()), "a size of 0 must mean 0")
    return tf_node("Reshape", [x, as_int32(shape)])


@writes("Squeeze")
def squeeze(node: Node) -> Emit:
    require(len(node.inputs) == 2 and node.inputs[1].elements, "its axes must be given")
    return tf_node("Squeeze", node.inputs[:1], {"squeeze_dims": node.inputs[1].ints()})


@writes("Unsqueeze")
def unsqueeze(node: Node) -> Emit:
    y: Operand = node.inputs[0]
    for axis in sorted(axis % node.output.rank for axis in node.inputs[1].ints()):
        y = tf_node("ExpandDims", [y, ints(axis)])
    return y if isinstance(y, Emit) else tf_node("Identity", [y])


@writes("Transpose")
def transpose(node: Node) -> Emit:
    return transposed(node.inputs[0], node.attrs["perm"])


@writes("Concat")
def concat(node: Node) -> Emit:
    return joined(node.inputs, node.attrs["axis"])


@writes("Split")
def split(node: Node) -> Emit:
    axis, given = node.attrs["axis"], node.argument(1)
    sizes = given or np.array([value.size(axis) for value in node.outputs], INT64)
    parts = tf_node("SplitV", [node.inputs[0], sizes, ints(axis)], {"num_split": len(node.outputs)})
    return followed_by(parts, (later_result(parts, port) for port in range(1, len(node.outputs))))


def _spread(given: Value, axes: list[int], rank: int, others: int) -> Operand:
    """Numbers that are computed at run time for some axes, as a vector over all of them."""
    order = [axes.index(axis) if axis in axes else len(axes) for axis in range(rank)]
    return gathered(joined([given, np.array([others], given.dtype)], 0), ints(order))


@writes("Slice")
def strided_slice(node: Node) -> Emit:
    require_kernel(node, None)
    x, parts = node.inputs[0], arguments.slices(node)
    if parts is None:
        starts, ends, axes, steps = node.inputs[1], node.inputs[2], node.argument(3), node.argument(4)
        listed = [axis % x.rank for axis in axes.ints()] if axes else list(range(starts.size(0)))
        strides = np.ones(x.rank, starts.dtype)
        strides[listed] = steps.ints() if steps else 1
        require(strides.min() > 0, "with computed bounds its steps must be positive")
        bounds = [_spread(starts, listed, x.rank, 0), _spread(ends, listed, x.rank, 2**31 - 1), strides]
        return tf_node("StridedSlice", [x, *bounds], {"Index": starts.dtype})
    attrs = {
        "Index": ints(0).dtype,
        "begin_mask": sum(1 << axis for axis, part in enumerate(parts) if part.start is None),
        "end_mask": sum(1 << axis for axis, part in enumerate(parts) if part.stop is None),
    }
    columns = np.reshape([(part.start or 0, part.stop or 0, part.step or 1) for part in parts], (-1, 3)).T
    return tf_node("StridedSlice", [x, *map(ints, columns)], attrs)


def _paddings(node: Node) -> Operand:
    if widths := arguments.pad_widths(node):
        require(min(map(min, widths)) >= 0, "its pads must not be negative")
        return ints(widths)
    rank, axes = node.output.rank, node.argument(3)
    rows = transposed(reshaped(as_int32(node.inputs[1]), (2, -1)), (1, 0))
    if not axes:
        return rows
    listed = [axis % rank for axis in axes.ints()]
    order = [listed.index(axis) if axis in listed else len(listed) for axis in range(rank)]
    return gathered(joined([rows, ints([[0, 0]])], 0), ints(order))


@writes("Pad")
def pad(node: Node) -> Emit:
    x, mode = node.inputs[0], node.attrs["mode"]
    require_kernel(node, None, 6 if mode == "constant" else 5)
    if mode == "constant":
        # TensorFlow's oneDNN pass crashes on a plain Pad whose result is added to a convolution's.
        is_added = any(reader.op in ("Add", "ClampedAdd") for reader in node.output.uses)
        if arguments.pad_fill(node) == 0 and not is_added:
            return tf_node("Pad", [x, _paddings(node)])
        fill = node.argument(2)
        return tf_node("PadV2", [x, _paddings(node), reshaped(fill, ()) if fill else np.zeros((), x.dtype)])
    reach = [(max(pair), size) for pair, size in zip(arguments.pad_widths(node) or (), x.shape, strict=False)]
    is_mirror = mode == "reflect" and all(isinstance(size, str) or width < size for width, size in reach)
    require(is_mirror or (mode == "edge" and reach and max(reach)[0] == 1), f"TensorFlow has no such {mode} padding")
    return tf_node("MirrorPad", [x, _paddings(node)], {"mode": "REFLECT" if is_mirror else "SYMMETRIC"})


@writes("SymmetricPad")
def symmetric_pad(node: Node) -> Emit:
    require_kernel(node, None, 5)
    return tf_node(
        "MirrorPad", [node.inputs[0], ints(np.reshape(node.attrs["pads"], (2, -1)).T)], {"mode": "SYMMETRIC"}
    )


@writes("SpaceToBatch", "BatchToSpace")
def batch_move(node: Node) -> Emit:
    require_kernel(node, NUMBERS)
    require(len(node.attrs["block"]) <= 4, "it takes blocks of at most 4 axes")
    borders = np.reshape(node.attrs.get("pads") or node.attrs["crops"], (2, -1)).T
    return tf_node(f"{node.op}ND", [node.inputs[0], ints(node.attrs["block"]), ints(borders)])


@writes("Gather")
def gather(node: Node) -> Emit:
    x, indices = node.inputs
    is_negative = indices.is_constant and (indices.stored < 0).any()
    return gathered(
        x, ints(indices.stored % x.size(node.attrs["axis"])) if is_negative else indices, node.attrs["axis"]
    )


@writes("GatherND")
def gather_nd(node: Node) -> Emit:
    require(not node.attrs["batch_dims"], "it has no batch axes")
    x, indices = node.inputs
    require(not indices.is_constant or (indices.stored >= 0).all(), "its indices must not be negative")
    require(indices.size(-1) <= 7, "it indexes at most 7 axes")
    return tf_node("GatherNd", node.inputs, {"Tparams": x.dtype, "Tindices": INT64}, data=None)


@writes("ScatterND")
def scatter_nd(node: Node) -> Emit:
    """Indices that count from the end are brought to the front first."""
    require_kernel(node, NUMBERS)
    (x, indices, updates), kind = node.inputs, node.attrs["reduction"]
    require(kind != "mul" and indices.rank > 1, "TensorFlow has no such scatter")
    sizes = gathered(shape_of(x), ints(range(indices.size(-1))))
    is_plain = indices.is_constant and (indices.stored >= 0).all()
    operands: list[Operand] = [x, indices if is_plain else tf_node("FloorMod", [indices, sizes]), updates]
    return tf_node(f"TensorScatter{'Update' if kind == 'none' else kind.title()}", operands, {"Tindices": INT64})


@writes("Shape")
def shape(node: Node) -> Emit:
    require(node.attrs["start"] == 0 and "end" not in node.attrs, "it gives the whole shape")
    return shape_of(node.inputs[0])


@writes("Tile")
def tile(node: Node) -> Emit:
    require_kernel(node, None, 7)
    return tf_node("Tile", [node.inputs[0], as_int32(node.inputs[1])])


@writes("Expand")
def expand(node: Node) -> Emit:
    require_kernel(node, None, 5)
    (x, wanted), y = node.inputs, node.output
    both = tf_node("BroadcastArgs", [shape_of(x), wanted])
    return (
        tf_node("BroadcastTo", [x, ints(y.shape)])
        if y.is_static
        else tf_node("BroadcastTo", [x, both], {"Tidx": INT64})
    )


@writes("ConstantOfShape")
def fill(node: Node) -> Emit:
    return tf_node(
        "Fill", [as_int32(node.inputs[0]), node.attrs.get("value", np.zeros(1, np.float32)).reshape(())], data=1
    )


@writes("Range")
def numbers(node: Node) -> Emit:
    """TensorFlow fails on a range that ONNX leaves empty, so the limit is kept from passing the start."""
    require_kernel(node, NUMBERS[1:])
    start, limit, step = node.inputs
    bounded = tf_node("Maximum" if step.scalar > 0 else "Minimum", [limit, start]) if step.scalar else limit
    return tf_node("Range", [start, bounded, step], {"Tidx": start.dtype}, data=None)


@writes("NonZero")
def non_zero(node: Node) -> Emit:
    require_kernel(node, (*NUMBERS, "bool"))
    require(node.inputs[0].rank, "it takes no scalar")
    return transposed(tf_node("Where", node.inputs, dtype=INT64), (1, 0))
