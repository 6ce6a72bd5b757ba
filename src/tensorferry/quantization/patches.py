"""A layer's input as the rows that its weights multiply."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensorferry.ir import Array, Node, windows

_ROWS_PER_WEIGHT, _FEWEST_ROWS, _MOST_ELEMENTS = 24, 6000, 2**24


def patches(node: Node, inputs: Sequence[Array]) -> Array:
    """[groups, rows, weights of a filter], for a Conv or a Dense. Inputs of the same shapes give the same places."""
    w, groups = node.inputs[1], node.attrs.get("group", 1)
    width = math.prod(w.static_shape[1:])
    wanted = min(max(_ROWS_PER_WEIGHT * width, _FEWEST_ROWS), _MOST_ELEMENTS // (groups * width))
    each, rng, rows = max(wanted // len(inputs), 1), np.random.default_rng(0), []
    for x in inputs:
        view = x.reshape(-1, width) if node.op == "Dense" else _windows(node, x)
        places = view.shape[: view.ndim - w.rank + 1]
        count = math.prod(places)
        chosen = view[np.unravel_index(rng.permutation(count)[:each], places)] if count > each else view
        rows.append(chosen.reshape(-1, groups, width))
    return np.concatenate(rows).transpose(1, 0, 2)


def _windows(node: Node, x: Array) -> Array:
    """[batch, *places, channels, *kernel]"""
    attrs, rank = node.attrs, x.ndim - 2
    spans = windows.extents(node.inputs[1].static_shape[2:], attrs["dilations"])
    pads = attrs.get("pads") or (0,) * 2 * rank
    if attrs["auto_pad"].startswith("SAME"):
        pads = windows.same_pads(x.shape[2:], spans, attrs["strides"], upper=attrs["auto_pad"] == "SAME_UPPER")
    padded = np.zeros((*x.shape[:2], *(x.shape[2 + i] + pads[i] + pads[rank + i] for i in range(rank))), x.dtype)
    padded[(..., *(slice(pads[i], pads[i] + x.shape[2 + i]) for i in range(rank)))] = x
    view = sliding_window_view(padded, tuple(spans), tuple(range(2, x.ndim)))  # type: ignore[call-overload]
    steps = [slice(None, None, step) for step in (*attrs["strides"], *attrs["dilations"])]
    return np.moveaxis(view[(..., *steps)], 1, 1 + rank)
