"""A layer's input as the rows that its weights multiply."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorferry.ir import Array, Node
from tensorferry.ir.semantics import windows
from tensorferry.quantization.plan.channels import channel_axis

_ROWS_PER_WEIGHT, _FEWEST_ROWS, _MOST_ELEMENTS = 24, 6000, 2**23


class _Windows:
    """Where the rows lie in a padded input of one shape."""

    def __init__(self, node: Node, shape: tuple[int, ...]) -> None:
        self.shape, w = shape, node.inputs[1].static_shape
        if node.op == "Dense":
            self.padded, self.inner = np.zeros(shape, np.float32), [slice(None)]
            self.starts, self.offsets = np.arange(0, math.prod(shape), w[1]), np.arange(w[1])
            return
        attrs, sizes, rank = node.attrs, shape[2:], len(shape) - 2
        spans, is_upper = windows.extents(w[2:], attrs["dilations"]), attrs["auto_pad"] == "SAME_UPPER"
        pads: Any = attrs.get("pads") or windows.same_pads(sizes, spans, attrs["strides"], upper=is_upper)
        self.padded = np.zeros((*shape[:2], *(sizes[i] + pads[i] + pads[rank + i] for i in range(rank))), np.float32)
        self.inner = [slice(None), slice(None), *(slice(pads[i], pads[i] + sizes[i]) for i in range(rank))]
        room = [size - span + 1 for size, span in zip(self.padded.shape[2:], spans, strict=True)]
        self.starts = self._cells((shape[0], 1, *room), (1, 1, *attrs["strides"]))
        self.offsets = self._cells((1, shape[1], *spans), (1, 1, *attrs["dilations"]))

    def _cells(self, ends: Sequence[int], steps: Sequence[int]) -> Array:
        grid = np.ix_(*(np.arange(0, end, step) for end, step in zip(ends, steps, strict=True)))
        return np.ravel(np.ravel_multi_index(grid, self.padded.shape))

    def take(self, x: Array, cells: Array) -> Array:
        self.padded[tuple(self.inner)] = x
        return self.padded.take(cells, mode="clip")


def patches(
    node: Node, exact: Sequence[Array], rounded: Sequence[Array], *beside: Sequence[Array]
) -> list[Array] | None:
    """Two versions of the inputs of a Conv or a Dense at the same places, as [groups, rows, weights of a filter].

    Each of `beside` has arrays like its results. Their rows at those places follow, as [groups, rows, filters].
    """
    groups, width = node.attrs.get("group", 1), math.prod(node.inputs[1].static_shape[1:])
    wanted = min(max(_ROWS_PER_WEIGHT * width, _FEWEST_ROWS), _MOST_ELEMENTS // (groups * width))
    each, rng, view, rows = max(wanted // len(exact), 1), np.random.default_rng(0), None, []
    for sample, pair in enumerate(zip(exact, rounded, strict=True)):
        if pair[0].size and pair[0].shape == pair[1].shape:
            view = view if view and view.shape == pair[0].shape else _Windows(node, pair[0].shape)
            if any(own[sample].size != view.starts.size * node.inputs[1].size(0) for own in beside):
                continue  # An open size turned out to be broadcast.
            places = rng.choice(view.starts.size, min(each, view.starts.size), replace=False)
            cells = view.starts[places, None] + view.offsets
            results = [np.moveaxis(own[sample], channel_axis(node), -1).reshape(view.starts.size, -1) for own in beside]
            rows.append([view.take(x, cells) for x in pair] + [y[places] for y in results])
    joined = [np.concatenate(own) for own in zip(*rows, strict=True)]
    is_usable = rows and all(np.isfinite(own.sum()) for own in joined)
    return [own.reshape(len(own), groups, -1).swapaxes(0, 1) for own in joined] if is_usable else None
