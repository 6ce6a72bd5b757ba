"""All that a simplified graph does to pixels before its first layers, as one affine map."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorferry.ir import Array, Builder, Graph, Node, Quantization, Value
from tensorferry.ir.facts import axes
from tensorferry.ir.semantics.axes import Role
from tensorferry.ir.semantics.families import RESHAPES
from tensorferry.ir.walks import readers_of
from tensorferry.options import DataOptions
from tensorferry.rewrite.affine import affine_of
from tensorferry.rewrite.layout.images import as_permutation, image_layouts
from tensorferry.rewrite.pixels.interface import replaced_inputs


@dataclass(frozen=True)
class Prefix:
    """Along `axis`, end[c] = moved pixels[order[c]] * scale[c] + shift[c]. A Rescaling of the model's own is in it."""

    start: Value
    """The pixels as floats."""
    end: Value
    axis: int
    order: Array
    scale: Array
    shift: Array
    movements: Sequence[Node] = ()

    @property
    def is_uniform(self) -> bool:
        """Whether it treats all channels alike."""
        return not (np.ptp(self.scale) or np.ptp(self.shift) or (np.diff(self.order) != 1).any())

    def moved(self, b: Builder, pixels: Value) -> Value:
        for node in self.movements:
            (pixels,) = b.rebuild(node, [pixels, *node.arguments[1:]])
        return pixels

    def by_pixel_channel(self) -> tuple[Array, Array]:
        """The gain and the mean of each channel of the pixels: end = (pixels - mean) * gain, in another order."""
        place = np.argsort(self.order)
        return self.scale[place], (-self.shift / self.scale)[place]


def pixel_casts(graph: Graph) -> list[Node]:
    """The nodes at which the pixels of `--raw-input` become floats."""
    readers = [node for place in replaced_inputs(graph) for node in readers_of(graph.inputs[place])]
    return [node for node in readers if node and node.op == "Cast" and node.output.dtype == "float32"]


def prefixes(graph: Graph) -> list[Prefix]:
    from tensorferry.data.slots import slots_of

    found = []
    for start in (cast.output for cast in pixel_casts(graph) if cast.output.dims):
        # The Cast may lie behind a Transpose, so its result is asked for its own layout.
        view = Graph([], [])
        view.inputs = [start]
        axis = slots_of(view, DataOptions(), image_layouts(view))[0].channel_axis or start.rank - 1
        if isinstance(channels := start.shape[axis], int):
            prefix = _unchanged(start, axis, channels)
            while (node := prefix.end.sole_consumer) and (longer := _extended(prefix, node)):
                prefix = longer
            found.append(prefix)
    return found


def _unchanged(start: Value, axis: int, channels: int) -> Prefix:
    return Prefix(start, start, axis, np.arange(channels), np.ones(channels), np.zeros(channels))


def _keeps_numbers(node: Node, quant: Quantization) -> bool:
    """A prefix has one rounding at most."""
    alike = (quant, quant.with_other_sign()) if quant.bits == 8 else (quant,)
    return node.op in ("Requantize", "Reshape", "Transpose") and node.output.quant in alike


def _extended(prefix: Prefix, node: Node) -> Prefix | None:
    y = node.output
    if y.dims is None or (y.quant and y.quant.axis is not None):
        return None
    if prefix.end.quant and not _keeps_numbers(node, prefix.end.quant):
        return None
    if node.op == "Requantize":
        return replace(prefix, end=y)
    if (affine := affine_of(node)) and (factors := affine.per_channel(prefix.axis)) and factors[0].all():
        return replace(prefix, end=y, scale=prefix.scale * factors[0], shift=prefix.shift * factors[0] + factors[1])
    if not all(value.is_constant for value in node.inputs[1:]):
        return None
    if node.op == "Gather" and node.attrs["axis"] == prefix.axis:
        order = node.inputs[1].stored
        if order.ndim != 1 or sorted(order) != sorted(prefix.order):
            return None
        return replace(prefix, end=y, order=prefix.order[order], scale=prefix.scale[order], shift=prefix.shift[order])
    movements = [*prefix.movements, node]
    if perm := node.attrs["perm"] if node.op == "Transpose" else as_permutation(node):
        return replace(prefix, end=y, axis=list(perm).index(prefix.axis), movements=movements)
    copies_pixels = node.op == "Slice" or (node.op == "Pad" and node.attrs["mode"] != "constant")
    if copies_pixels and axes(node)[prefix.axis].role is Role.KEPT:
        return replace(prefix, end=y, movements=movements)
    reader = y.sole_consumer
    axis = 1 if reader and reader.op == "Conv" else y.rank - 1
    is_rearranged = node.op in RESHAPES or node.op == "SpaceToDepth"
    if is_rearranged and prefix.is_uniform and y.rank and isinstance(channels := y.shape[axis], int):
        scale, shift = np.full(channels, prefix.scale[0]), np.full(channels, prefix.shift[0])
        return Prefix(prefix.start, y, axis, np.arange(channels), scale, shift, movements)
    return None
