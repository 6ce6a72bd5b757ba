"""Chains of Reshapes and Transposes, seen as one permutation of the finest axes that they cut a tensor into."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorferry.ir import Builder, Dim, Shape, Value
from tensorferry.ir.types import Perm, is_identity, permuted, reshape_target


def constant_reshape(b: Builder, x: Value, shape: Sequence[Dim]) -> Value | None:
    """`x` reshaped, unless that takes arithmetic at run time."""
    is_possible = tuple(shape) == x.dims or reshape_target(x.dims, tuple(shape)) is not None
    return b.reshape(x, shape) if is_possible and (x.quant is None or x.quant.axis is None or x.is_constant) else None


def common_factors(first: Shape, second: Shape) -> list[tuple[int, int, Dim]] | None:
    """The pieces that both shapes are made of, in order, each as (axis in `first`, axis in `second`, size)."""
    left, right = ([[axis, dim] for axis, dim in enumerate(shape) if dim != 1][::-1] for shape in (first, second))
    pieces: list[tuple[int, int, Dim]] = []
    while left and right:
        (one, a), (two, z) = left[-1], right[-1]
        if a != z and (isinstance(a, str) or isinstance(z, str) or not min(a, z) or max(a, z) % min(a, z)):
            return None
        size = a if a == z else min(int(a), int(z))
        pieces.append((int(one), int(two), size))
        for side in (left, right):
            if side[-1][1] == size:
                side.pop()
            else:
                side[-1][1] = int(side[-1][1]) // int(size)
    return None if left or right else pieces


def fewest_axes(shape: Shape, perm: Sequence[int]) -> tuple[Shape, Perm]:
    """The same movement of data with axes of size 1 dropped, and fixed neighbours that move together joined."""
    present = [axis for axis in range(len(shape)) if shape[axis] != 1]
    runs: list[list[int]] = []
    for axis in (present.index(axis) for axis in perm if shape[axis] != 1):
        follows = runs and runs[-1][-1] == axis - 1
        if follows and all(isinstance(shape[present[place]], int) for place in (axis - 1, axis)):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    ordered = sorted(runs)
    sizes = [[shape[present[axis]] for axis in run] for run in ordered]
    joined = tuple(dims[0] if len(dims) == 1 else math.prod(map(int, dims)) for dims in sizes)
    return joined, tuple(map(ordered.index, runs))


def as_one_transpose(b: Builder, x: Value, first: Perm, shape: Shape, second: Perm) -> Value | None:
    """`x` transposed by `first`, reshaped to `shape` and transposed by `second`, with one Transpose at most."""
    pieces = common_factors(permuted(x.shape, first), shape)
    if pieces is None:
        return None
    before = sorted(range(len(pieces)), key=lambda piece: first[pieces[piece][0]])
    after = sorted(range(len(pieces)), key=lambda piece: second.index(pieces[piece][1]))
    sizes, perm = fewest_axes(tuple(pieces[piece][2] for piece in before), [before.index(piece) for piece in after])
    result = permuted(shape, second)
    if is_identity(perm):
        return constant_reshape(b, x, result)
    split = constant_reshape(b, x, sizes)
    return split and constant_reshape(b, b.transpose(split, perm), result)
