"""The ways in which frameworks cut a signal into frames, as Frames."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.dims import product
from tensorferry.ir.ops.signals import frame_count
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.families import RESHAPES
from tensorferry.ir.walks import is_read_only_by
from tensorferry.rewrite import const, op, rule, var


class _Runs(NamedTuple):
    """`number` runs of neighbouring cells, evenly spaced from `start` on."""

    start: int
    number: int
    length: int
    hop: int


def _runs_from(starts: list[int], length: int) -> _Runs | None:
    hops = set(np.diff(starts).tolist())
    return _Runs(starts[0], len(starts), length, min(hops)) if len(hops) == 1 and min(hops) > 0 <= starts[0] else None


def _runs_in(indices: Value) -> _Runs | None:
    """A large table is still the sum of a column and a row, since folding does not make large constants."""
    total = indices.produced_by("Add")
    terms = total.inputs if total else [indices]
    if indices.rank != 2 or not indices.elements or not all(term.is_constant for term in terms):
        return None
    table = np.asarray(sum(term.stored.astype(np.int64) for term in terms))
    is_in_runs = (np.diff(table, axis=1) == 1).all()
    return _runs_from(table[:, 0].tolist(), table.shape[1]) if is_in_runs else None


def _frames(b: Builder, x: Value, axis: int, runs: _Runs) -> Value | None:
    end = runs.start + (runs.number - 1) * runs.hop + runs.length
    if end > x.size(axis):
        return None
    if runs.start or frame_count(x.size(axis), runs.length, runs.hop) > runs.number:
        x = b.slice(x, {axis: slice(runs.start, end)})
    return b.Frames(x, axis=axis, length=runs.length, hop=runs.hop)


@rule(op.Gather(var.x, var.indices))
def gather_as_frames(b: Builder, root: Node, x: Value, indices: Value) -> Value | None:
    """Gather(x, [[0, 1, 2], [2, 3, 4], ...]) -> Frames(x)"""
    runs = None if x.is_constant or x.dtype.kind != "f" else _runs_in(indices)
    return runs and _frames(b, x, root.attrs["axis"], runs)


@rule(op.Gather(var.x, const.indices.where(lambda indices: indices.rank == 1)))
def gather_as_padding_of_frames(b: Builder, root: Node, x: Value, indices: Value) -> Value | None:
    """Gather(x, [2, 1, 0, 1, 2, ...]) before Frames -> Pad(x), as PyTorch's decompositions spell a reflection"""
    if not is_read_only_by(root.output, "Frames", through=lambda node: node.op in RESHAPES):
        return None
    axis = root.attrs["axis"]
    samples, margin = x.size(axis), (indices.elements - x.size(axis)) // 2
    if not 0 < margin < samples or not np.array_equal(indices.stored, np.pad(np.arange(samples), margin, "reflect")):
        return None
    return b.pad(x, [(margin, margin) if other == axis else (0, 0) for other in range(x.rank)], mode="reflect")


def _sliced_run(part: Value, axis: int) -> tuple[Value, range] | None:
    """For x[..., None, a:z], with its new axis at `axis`: x, and the cells."""
    reshape = part.produced_by(*RESHAPES)
    taking = reshape and reshape.inputs[0].produced_by("Slice")
    parts = taking and arguments.slices(taking)
    if not taking or not parts or parts[:-1] != [slice(None)] * axis:
        return None
    x = taking.inputs[0]
    cells = range(x.size(axis))[parts[axis]]
    is_run = cells.step == 1 and part.shape == (*x.shape[:axis], 1, len(cells))
    return (x, cells) if is_run and cells and part.quant == x.quant else None


@rule(op.Concat(...))
def stacked_slices_as_frames(b: Builder, root: Node) -> Value | None:
    """stack(x[..., 0:3], x[..., 2:5], ...) -> Frames(x), as TorchScript's exporter spells `unfold`"""
    axis = root.attrs["axis"]
    found = [run for part in root.inputs if (run := _sliced_run(part, axis))]
    if len(found) < len(root.inputs) or len({x for x, _ in found}) > 1 or root.output.dtype.kind != "f":
        return None
    runs = _runs_from([cells.start for _, cells in found], root.output.size(-1))
    return runs and _frames(b, found[0][0], axis, runs)


@rule(op.Frames(op.Reshape(var.x, ...).named("split")))
def merge_pieces_of_frames(b: Builder, root: Node, split: Node, x: Value) -> Value | None:
    """Frames(Reshape(x, [pieces, n])) -> Reshape(Frames(x, n times as long)), as `tf.signal.frame` spells it"""
    axis, pieces = root.attrs["axis"], split.output
    if axis == pieces.rank - 1:
        return None
    before, piece = pieces.shape[:axis], pieces.size(axis + 1)
    samples = pieces.size(axis) * piece
    if not any(size == samples and product(x.shape[:own]) == product(before) for own, size in enumerate(x.shape)):
        return None
    signal = b.reshape(x, (*before, samples, *pieces.shape[axis + 2 :]))
    y = b.Frames(signal, axis=axis, length=root.attrs["length"] * piece, hop=root.attrs["hop"] * piece)
    return b.reshape(y, root.output.shape)


@rule(op.Frames(op.Slice(var.x, ...).named("cut")), shared=True)
def drop_slice_before_frames(b: Builder, root: Node, cut: Node, x: Value) -> Value | None:
    """Frames(x[:n]) -> Frames(x), where the rest is too short for another frame"""
    axis, parts = root.attrs["axis"], arguments.slices(cut)
    if not parts or any(part != slice(None) for other, part in enumerate(parts) if other != axis):
        return None
    cells = range(x.size(axis))[parts[axis]]
    if (cells.start, cells.step) != (0, 1):
        return None
    y = b.rebuild(root, [x])[0]
    return y if y.shape == root.output.shape else None


_SPLIT = op.Reshape(var.x, ...).named("split")


@rule(op.Spectrum(_SPLIT | op.Mul(_SPLIT, const.window)), shared=True)
def reshape_as_frames(b: Builder, root: Node, split: Node, x: Value, window: Value | None) -> Value | None:
    """Spectrum(Reshape(x, [frames, n])) -> Spectrum(Frames(x)), for frames that neither overlap nor leave gaps"""
    length = split.output.size(-1)
    if split.output.shape[:-2] != x.shape[:-1] or split.output.rank != x.rank + 1 or x.size(-1) <= length:
        return None
    y = b.Frames(x, axis=x.rank - 1, length=length, hop=length)
    return b.rebuild(root, [b.Mul(y, window) if window else y])[0]
