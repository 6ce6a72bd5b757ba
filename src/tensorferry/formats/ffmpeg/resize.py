"""Enlarging by a whole factor, as a convolution with one filter for each place in a block."""

from __future__ import annotations

import numpy as np

from tensorferry.formats.ffmpeg.convolution import identity, place_taps
from tensorferry.ir import Array, Builder, Node, Value
from tensorferry.ir.dims import product
from tensorferry.rewrite import op, optional, rule, var

_TAPS = np.arange(-2, 3)
_LARGEST_FACTOR = 16


def _factor(node: Node, scales: Value | None) -> int | None:
    x, y = node.inputs[0], node.output
    for factor in range(2, _LARGEST_FACTOR + 1):
        if scales and scales.elements:
            if scales.array.tolist() == [1, 1, factor, factor]:
                return factor
        elif y.dims == (*x.shape[:2], *(product((size, factor)) for size in x.shape[2:])):
            return factor
    return None


def _weights(node: Node, factor: int) -> Array | None:
    """For each place along one side of a block, the weights of the pixels around the block's own."""
    attrs, places = node.attrs, np.arange(factor)[:, None]
    centred = (places + 0.5) / factor - 0.5
    known = {"asymmetric": places / factor, "half_pixel": centred, "pytorch_half_pixel": centred}
    at = known.get(attrs["coordinate_transformation_mode"])
    if at is None or (attrs["mode"] == "cubic" and attrs["exclude_outside"]):
        return None
    if attrs["mode"] == "nearest":
        rounded = {
            "floor": np.floor(at),
            "ceil": np.ceil(at),
            "round_prefer_floor": np.ceil(at - 0.5),
            "round_prefer_ceil": np.floor(at + 0.5),
        }
        return np.asarray(rounded[attrs["nearest_mode"]] == _TAPS, np.float64)
    gap, a = np.abs(at - _TAPS), attrs["cubic_coeff_a"]
    if attrs["mode"] == "linear":
        return np.asarray(np.maximum(1 - gap, 0))
    near, far = ((a + 2) * gap - a - 3) * gap**2 + 1, a * (gap - 1) * (gap - 2) ** 2
    return np.asarray(np.select([gap <= 1, gap < 2], [near, far]))


@rule(op.Resize(var.x.where(lambda x: x.rank == 4), optional(var.roi), optional(var.scales), ...))
def resize_as_shuffle(b: Builder, root: Node, x: Value, scales: Value | None) -> Value | None:
    """Resize(x) -> DepthToSpace(FFmpegConv(x with its edge repeated))"""
    factor = None if "axes" in root.attrs else _factor(root, scales)
    if not factor or (weights := _weights(root, factor)) is None:
        return None
    is_used = weights.any(axis=0)
    side, taps = weights[:, is_used], _TAPS[is_used].tolist()
    filters = np.einsum("pi,qj,oc->pqoijc", side, side, identity(x.size(1)))
    y = place_taps(b, b.to_channels_last(x), filters.reshape(-1, *filters.shape[3:]), None, [taps, taps], "edge")
    return b.to_channels_first(b.DepthToSpace2D(y, blocksize=factor))
