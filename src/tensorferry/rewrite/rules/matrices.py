"""Resizing and gathering as products with a constant matrix, for targets that have convolutions but no Gather."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.errors import require
from tensorferry.ir import Array, Builder, Node, Value
from tensorferry.ir.resampling.standard import axis_scales, sampling_matrix
from tensorferry.rewrite import const, op, rule, var

_LARGEST_MATRIX = 2**24
_FEW_RUNS = 4
"""So many runs of neighbouring cells are better taken by Slices."""


def as_channels(b: Builder, x: Value, first: int, last: int) -> Value:
    """`x` as an image whose channels are its axes from `first` to `last`."""
    shape = x.static_shape
    if x.rank == 4 and first == last == 1:
        return x
    return b.reshape(x, (*map(math.prod, (shape[:first], shape[first : last + 1], shape[last + 1 :])), 1))


def mix(b: Builder, x: Value, axis: int, matrix: Array) -> Value:
    """Each new cell along `axis` is the sum of the old ones, weighted by a row of `matrix`."""
    require(x.dtype.kind == "f", "it takes only floats")
    weights, shape = matrix.astype(x.dtype), x.static_shape
    if axis == x.rank - 1:
        y = b.Dense(b.with_rank(x, 2), weights)
    else:
        y = b.Conv(as_channels(b, x, axis, axis), weights[:, :, None, None])
    return b.reshape(y, (*shape[:axis], len(matrix), *shape[axis + 1 :]))


def pick(b: Builder, x: Value, axis: int, cells: Array) -> Value:
    """The `cells` of one axis, with zeros for those that lie outside it."""
    require(cells.size * x.size(axis) <= _LARGEST_MATRIX, "the axis is too long")
    return mix(b, x, axis, cells.reshape(-1, 1) == np.arange(x.size(axis)))


def axis_matrices(resize: Node) -> dict[int, Array]:
    """The weights of each axis that a Resize changes."""
    require(resize.attrs["coordinate_transformation_mode"] != "tf_crop_and_resize", "it crops")
    matrices = {}
    for axis, scale in enumerate(axis_scales(resize)):
        old, new = resize.inputs[0].size(axis), resize.output.size(axis)
        if scale != 1:
            require(old * new <= _LARGEST_MATRIX, "the axis is too long")
            matrices[axis] = sampling_matrix(resize.attrs, old, new, scale or new / old)
    return matrices


def repetitions(resize: Node) -> list[int]:
    """How often a Resize repeats the cells of each axis. One that does anything else is refused."""
    counts = [1] * resize.output.rank
    for axis, matrix in axis_matrices(resize).items():
        new, old = matrix.shape
        counts[axis] = new // old
        require(np.array_equal(matrix, np.eye(old).repeat(counts[axis], axis=0)), "it interpolates")
    return counts


@rule(op.Resize(var.x, ...))
def resize_as_products(b: Builder, root: Node, x: Value) -> Value:
    """Resize(x) -> a matrix times x, one axis after another"""
    for axis, matrix in axis_matrices(root).items():
        x = mix(b, x, axis, matrix)
    return x


@rule(op.Gather(var.x, const.indices))
def gather_as_product(b: Builder, root: Node, x: Value, indices: Value) -> Value | None:
    """Gather(x, constant) -> a matrix of zeros and ones times x"""
    axis = root.attrs["axis"]
    cells = indices.stored.reshape(-1) % x.size(axis)
    if np.count_nonzero(np.diff(cells) != 1) < _FEW_RUNS:
        return None
    return b.reshape(pick(b, x, axis, cells), root.output.shape)
