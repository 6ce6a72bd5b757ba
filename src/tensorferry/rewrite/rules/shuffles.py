"""Pixel and channel shuffles recognised in Reshapes and Transposes."""

from __future__ import annotations

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.types import permuted
from tensorferry.rewrite import op, rule, var
from tensorferry.rewrite.layout.factoring import common_factors, fewest_axes

_PIXEL_SHUFFLES = {(0, 3, 4, 1, 5, 2): "DCR", (0, 1, 4, 2, 5, 3): "CRD"}
_REARRANGED = op.Reshape(op.Transpose(op.Reshape(var.x, ...).named("split")).named("transpose"), ...)


@rule(_REARRANGED)
def fuse_pixel_shuffle(b: Builder, root: Node, transpose: Node, split: Node, x: Value) -> Value | None:
    """Reshape(Transpose(Reshape(x))) -> DepthToSpace(x), in either layout"""
    perm, cut, result = transpose.attrs["perm"], split.output.shape, root.output.shape
    if x.rank != 4 or len(result) != 4 or len(perm) != 6:
        return None
    is_channels_last = perm == (0, 1, 3, 2, 4, 5)
    if is_channels_last:
        x, cut, result = b.to_channels_first(x), permuted(cut, (0, 3, 4, 5, 1, 2)), permuted(result, (0, 3, 1, 2))
    mode = "DCR" if is_channels_last else _PIXEL_SHUFFLES.get(perm)
    block = cut[2]
    if not mode or isinstance(block, str) or cut[1 if mode == "DCR" else 3] != block:
        return None
    if (cut[0], *cut[4:]) != (x.shape[0], *x.shape[2:]) or result[1] != cut[3 if mode == "DCR" else 1]:
        return None
    y = b.DepthToSpace(x, blocksize=block, mode=mode)
    fixed = [(mine, theirs) for mine, theirs in zip(y.shape, result, strict=True) if isinstance(mine, int)]
    if len(fixed) < 3 or any(mine != theirs for mine, theirs in fixed):
        return None
    return b.to_channels_last(y) if is_channels_last else y


@rule(_REARRANGED)
def fuse_channel_shuffle(b: Builder, root: Node, transpose: Node, split: Node, x: Value) -> Value | None:
    """Reshape(Transpose(Reshape(x))) -> ChannelShuffle(x), where it interleaves the groups of one axis"""
    cut, perm = fewest_axes(split.output.shape, transpose.attrs["perm"])
    swapped = [axis for axis, source in enumerate(perm) if axis != source]
    if x.shape != root.output.shape or len(swapped) != 2 or swapped[1] != swapped[0] + 1:
        return None
    pieces = [piece for piece in common_factors(x.shape, cut) or () if piece[1] in swapped]
    if len(pieces) != 2 or pieces[0][0] != pieces[1][0]:
        return None
    (axis, _, groups), (_, _, members) = pieces
    if isinstance(groups, str) or isinstance(members, str) or groups * members != x.shape[axis]:
        return None
    return b.ChannelShuffle(x, axis=axis, groups=groups)
