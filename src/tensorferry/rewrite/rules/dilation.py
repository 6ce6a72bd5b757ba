"""SpaceToBatch and BatchToSpace around a convolution, as its dilation.

They are found by structure: between them and the convolution there may be whatever changes only the layout.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from tensorferry.errors import Declined, require
from tensorferry.ir import Builder, Dim, Node, Value
from tensorferry.ir.dims import total
from tensorferry.ir.folding import known_elements
from tensorferry.ir.replay import replay
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.families import RESHAPES, UNARY
from tensorferry.ir.types import permuted
from tensorferry.rewrite import op, rule, var

Layout = tuple[int | None, ...]
"""For each axis of a tensor, which axis of the blocked tensor it is; None for an added one of size 1."""

_REARRANGING = RESHAPES | {"Identity", "Transpose"}


def _chain(end: Value, ops: frozenset[str]) -> tuple[Value, list[Node]]:
    """The nodes of these kinds that lead up to `end`, first to last, and the value that they start from."""
    nodes = []
    while end.producer and end.producer.op in ops:
        nodes.append(end.producer)
        end = end.producer.inputs[0]
    return end, nodes[::-1]


def _followed(layout: Layout, nodes: Sequence[Node]) -> Layout:
    """A Reshape may only add and drop axes of size 1, and which of those is which is then forgotten."""
    for node in nodes:
        old, new = node.inputs[0].shape, node.output.shape
        if node.op == "Transpose":
            layout = permuted(layout, node.attrs["perm"])
        elif node.op in RESHAPES:
            before, after = (
                [dim if isinstance(dim, int) else None for dim in shape if dim != 1] for shape in (old, new)
            )
            is_plain = node.op in ("Squeeze", "Unsqueeze") or before.count(None) <= 1 or _keeps_open_sizes(old, new)
            require(before == after and is_plain, "it joins or splits axes")
            kept = iter([axis for axis, dim in zip(layout, old, strict=True) if dim != 1])
            layout = tuple(None if dim == 1 else next(kept) for dim in new)
    return layout


def _keeps_open_sizes(old: Sequence[object], new: Sequence[object]) -> bool:
    """If all but one are known to be equal, so is that one."""
    pairs = zip((dim for dim in old if dim != 1), (dim for dim in new if dim != 1), strict=False)
    return sum(before != after for before, after in pairs) <= 1


def _net_padding(blocks: Node, crop: Node) -> tuple[Value, list[int]]:
    """Open sizes are padded to whole blocks at run time, and as much is cut off the result, so a constant is left."""
    pad, axes = blocks.inputs[0].produced_by("Pad"), list(range(1, len(blocks.attrs["block"]) + 1))
    require(pad and arguments.pad_fill(pad) == 0 and len(crop.arguments) == 4, "it is not padded and cropped")
    assert pad is not None
    require(all((given := n.argument(3)) and given.ints() == axes for n in (pad, crop)), "other axes are changed")
    added, starts, ends = (_known_sizes(value) for value in (pad.inputs[1], *crop.inputs[1:3]))
    sizes, count = [crop.inputs[0].shape[axis] for axis in axes], len(axes)
    before = [total([added[i]], less=[starts[i]]) for i in range(count)]
    after = [total([added[count + i], ends[i]], less=[sizes[i]]) for i in range(count)]
    left = [width for width in (*before, *after) if isinstance(width, int) and width >= 0]
    require(len(left) == 2 * count, "the padding that is left depends on the sizes")
    return pad.inputs[0], [own + width for own, width in zip(blocks.attrs["pads"], left, strict=True)]


def _known_sizes(value: Value) -> list[Dim]:
    known = known_elements(value)
    if known is None or None in list(known.flat):
        raise Declined("its padding depends on the data")
    return list(known.flat)


class _Blocked:
    """An operand that is a SpaceToBatch of `x` in another layout, with its batch on `batch_axis`."""

    def __init__(self, b: Builder, operand: Value, batch_axis: int = 0, crop: Node | None = None) -> None:
        """With `crop`, a Slice of the result, `x` is taken from before the computed padding that this cuts off."""
        start, nodes = _chain(operand, _REARRANGING)
        node = start.produced_by("SpaceToBatch")
        require(node and operand.quant in (None, node.inputs[0].quant), "it is not blocked")
        assert node is not None
        layout = list(_followed(tuple(range(start.rank)), nodes))
        if layout[1 - batch_axis] is None and start.rank - 1 not in layout:
            layout[1 - batch_axis] = start.rank - 1
        self.layout, self.block = tuple(layout), node.attrs["block"]
        present = [axis for axis in layout if axis is not None]
        is_whole = len(present) == start.rank and layout[batch_axis] == 0
        require(is_whole and set(range(1, len(self.block) + 1)) <= set(layout[2:]), "its blocks are not spatial")
        self.added = [place for place, axis in enumerate(layout) if axis is None]
        self.present = present
        x, pads = _net_padding(node, crop) if crop else (node.inputs[0], node.attrs["pads"])
        x = b.transpose(x, present)
        self.x = b.Unsqueeze(x, self.added) if self.added else x
        self.rates = self.spatial(self.block, 1)
        self.pads = self.borders(pads)

    def spatial(self, numbers: Sequence[int], default: int) -> list[int]:
        """Numbers for the blocked axes, as numbers for the convolution's spatial axes."""
        return [numbers[axis - 1] if axis and axis <= len(numbers) else default for axis in self.layout[2:]]

    def borders(self, numbers: Sequence[int]) -> list[int]:
        return self.spatial(numbers[: len(self.block)], 0) + self.spatial(numbers[len(self.block) :], 0)


def _cropped(b: Builder, x: Value, pads: Sequence[int]) -> Value:
    """`x` without what the negative ones among `pads` take from its spatial axes."""
    rank = x.rank - 2
    return b.slice(x, {2 + i: slice(max(-pads[i], 0) or None, min(pads[rank + i], 0) or None) for i in range(rank)})


@rule(op.BatchToSpace(var.y))
def dilate_convolution(b: Builder, root: Node, y: Value) -> Value | None:
    """BatchToSpace(Conv(SpaceToBatch(x))) -> Conv(x, dilations), and likewise for ConvTranspose"""
    with contextlib.suppress(Declined):
        if any(_dilated(b, root, y, reader) for reader in root.output.consumers if reader.op == "Slice"):
            return None  # The next rule does better.
    return _dilated(b, root, y)


@rule(op.Slice(op.BatchToSpace(var.y).named("blocks"), ...), shared=True)
def dilate_convolution_on_open_sizes(b: Builder, root: Node, blocks: Node, y: Value) -> Value | None:
    """Slice(BatchToSpace(Conv(SpaceToBatch(Pad(x, computed))))) -> Conv(x, dilations)"""
    return _dilated(b, blocks, y, root)


def _dilated(b: Builder, root: Node, y: Value, crop: Node | None = None) -> Value | None:
    result, tail = _chain(y, _REARRANGING | UNARY)
    conv = result.produced_by("Conv", "ConvTranspose")
    if not conv or "pads" not in conv.attrs or set(conv.attrs["strides"]) != {1}:
        return None
    if not all(node.output.sole_consumer for node in (conv, *tail)):
        return None
    blocked = _Blocked(b, conv.inputs[0], crop=crop)
    arrived = _followed(blocked.layout, tail)
    is_undone = y.rank == len(blocked.present) and all(axis in (None, place) for place, axis in enumerate(arrived))
    fits = is_undone and permuted(y.shape, blocked.present)[1] == result.shape[1]
    if not fits or blocked.block != root.attrs["block"] or any(result.shape[axis] != 1 for axis in blocked.added):
        return None
    if any(axis is None and y.shape[place] != 1 for place, axis in enumerate(arrived)):
        return None
    sides = zip(conv.attrs["pads"], blocked.rates * 2, blocked.pads, blocked.borders(root.attrs["crops"]), strict=True)
    sign = 1 if conv.op == "Conv" else -1
    pads = [own * rate + sign * (pad - crop) for own, rate, pad, crop in sides]
    if conv.op == "ConvTranspose" and (min(pads) < 0 or any(conv.attrs["output_padding"])):
        return None
    dilations = [own * rate for own, rate in zip(conv.attrs["dilations"], blocked.rates, strict=True)]
    (z,) = b.rebuild(conv, [blocked.x, *conv.arguments[1:]], pads=[max(pad, 0) for pad in pads], dilations=dilations)
    z = b.stored_as(z, result.quant)
    for node in tail:
        z = z if node.op in _REARRANGING else replay(b, node, [z, *node.arguments[1:]])[0]
    z = _cropped(b, z, pads)
    z = b.Squeeze(z, blocked.added) if blocked.added else z
    return b.transpose(z, [blocked.present.index(axis) for axis in range(z.rank)])


@rule(op.Conv(var.x, var.gradient, group=1, auto_pad="NOTSET").where(lambda node: not node.inputs[1].is_constant))
def dilate_filter_gradient(b: Builder, root: Node, x: Value, gradient: Value) -> Value | None:
    """Conv(SpaceToBatch(x), SpaceToBatch(dy)), summing over the batch -> Conv(x, dy, strides)

    A filter's gradient is a convolution in which the filter's dilation is the stride.
    """
    data, errors = _Blocked(b, x, batch_axis=1), _Blocked(b, gradient, batch_axis=1)
    if (data.block, data.layout) != (errors.block, errors.layout) or set(root.attrs["dilations"]) != {1}:
        return None
    rank = x.rank - 2
    strides = [own * rate for own, rate in zip(root.attrs["strides"], data.rates, strict=True)]
    begins = [root.attrs["pads"][i] * data.rates[i] + data.pads[i] - errors.pads[i] for i in range(rank)]
    ends = [
        (root.output.size(2 + i) - 1) * strides[i] + errors.x.size(2 + i) - data.x.size(2 + i) - begins[i]
        for i in range(rank)
    ]
    pads = [*begins, *ends]
    return b.Conv(_cropped(b, data.x, pads), errors.x, strides=strides, pads=[max(pad, 0) for pad in pads])
