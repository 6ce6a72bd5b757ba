"""Enlarging by a whole factor, as a convolution with one filter for each place in a block."""

from __future__ import annotations

import numpy as np

from tensorferry.formats.ffmpeg.convolution import identity, place_taps
from tensorferry.ir import Array, Builder, Node, Value
from tensorferry.ir.dims import product
from tensorferry.ir.resampling.standard import sampling_matrix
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
    attrs, middle = node.attrs, len(_TAPS) // 2
    is_periodic = attrs["coordinate_transformation_mode"] in ("asymmetric", "half_pixel", "pytorch_half_pixel")
    if not is_periodic or (attrs["mode"] == "cubic" and attrs["exclude_outside"]):
        return None
    return sampling_matrix(attrs, len(_TAPS), len(_TAPS) * factor, factor)[middle * factor : (middle + 1) * factor]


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
