"""What an output is for, as far as the graph and its numbers show, and the figure that matters for that."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorferry.ir import Array, Node, Value
from tensorferry.ir.semantics.families import ARITHMETIC, NORMS
from tensorferry.ir.walks import moves_or_casts, source_of

Kind = Literal["classes", "scores", "mask", "boxes", "embedding", "values"]

_LENGTHS = NORMS | {"L2Normalization", "LpNormalization", "ReduceL2", "Rsqrt", "Sqrt"}
_DEEPEST_LENGTH = 5
"""How many element-wise operators a spelled-out normalization has after its root."""
_LONG_VECTOR = 64
_BACKGROUND_SHARE, _BACKGROUND_LOGIT = 0.9, -2.0
_SURELY_A_LOGIT = -150
"""Lower than decibels go."""
_PEAK = 1.15
"""The logit of a class stands out by at least this many times what the largest of as many normal numbers does."""


class Purpose(NamedTuple):
    """`classes` has one decision for a sample and `mask` one for each cell. `scores` are held against a threshold."""

    kind: Kind = "values"
    axis: int | None = None
    """Of the classes, or of an embedding's numbers."""
    threshold: float | None = None
    is_sure: bool = True
    """False where only the numbers suggest it."""
    part: tuple[slice, ...] = ()
    """Where the scores lie in an output that has boxes too."""

    @property
    def is_logit_score(self) -> bool:
        """Surely so, since it may then be clipped. A spectrogram in decibels is mostly far below zero too."""
        return self.threshold == 0 and self.is_sure

    def agreement(self, exact: Array, got: Array) -> tuple[float, int]:
        """The sum of a figure, and over how many cases. Cells that are background in both do not count."""
        if self.kind in ("boxes", "values") or exact.shape != got.shape or not exact.size:
            return 0.0, 0
        if self.kind == "embedding":
            return _cosines(exact.astype(np.float64), got.astype(np.float64), self.axis)
        if self.threshold is not None:
            a, z = exact[self.part] > self.threshold, got[self.part] > self.threshold
        else:
            a, z = (exact, got) if self.axis is None else (exact.argmax(self.axis), got.argmax(self.axis))
        if self.kind == "classes":
            return float(np.count_nonzero(a == z)), int(np.size(a))
        background = 0 if self.threshold is not None else np.bincount(a.ravel().astype(np.int64)).argmax()
        counted = (a != background) | (z != background)
        return float(np.count_nonzero((a == z) & counted)), int(np.count_nonzero(counted))


def _cosines(exact: Array, got: Array, axis: int | None) -> tuple[float, int]:
    lengths = np.sqrt((exact * exact).sum(axis) * (got * got).sum(axis))
    cosines = (exact * got).sum(axis) / np.where(lengths > 0, lengths, np.inf)
    return float(np.sum(cosines)), int(np.count_nonzero((exact != 0).any(axis)))


def purposes_of(outputs: Sequence[Value], arrays: Sequence[Sequence[Array]]) -> list[Purpose]:
    """`arrays` has, for each output, its real numbers for some samples."""
    purposes = [_purpose(value, own) for value, own in zip(outputs, arrays, strict=True)]
    anchors = {max(own[0].shape) for purpose, own in zip(purposes, arrays, strict=True) if purpose.kind == "scores"}
    purposes = [
        Purpose("boxes") if purpose.kind in ("values", "embedding") and anchors & set(np.shape(own[0])) else purpose
        for purpose, own in zip(purposes, arrays, strict=True)
    ]
    has_boxes = any(purpose.kind == "boxes" for purpose in purposes)
    # Logits that never fire may all lie where clipping would make them equal, and a head ranks even those.
    return [
        own._replace(is_sure=True) if has_boxes and own.kind == "scores" and any(y.max() > 0 for y in ys) else own
        for own, ys in zip(purposes, arrays, strict=True)
    ]


def _only_moves(node: Node) -> bool:
    return moves_or_casts(node) or node.op in ("Requantize", "Resize", "Resize2D")


def joining_node(value: Value) -> Node | None:
    """The Concat whose result is only moved into `value`, if there is one."""
    return source_of(value, _only_moves).produced_by("Concat")


def head_of(value: Value) -> Node | None:
    """The operator that computes an output; of joined parts, one of those that compute them, if they are alike."""
    node = source_of(value, _only_moves).producer
    heads = [head_of(part) for part in node.inputs if not part.is_constant] if node and node.op == "Concat" else []
    return heads[0] if len({head and head.op for head in heads}) == 1 else node


def _purpose(value: Value, arrays: Sequence[Array]) -> Purpose:
    first, head = arrays[0] if arrays else None, head_of(value)
    if not isinstance(first, np.ndarray) or not first.size or not head or first.dtype.kind not in "biuf":
        return Purpose()
    axes = [axis for axis in range(first.ndim > 1, first.ndim) if first.shape[axis] > 1]
    if first.dtype.kind != "f":
        return Purpose("mask" if axes else "classes") if head.op == "ArgMax" else Purpose()
    if head.op in ("LogSoftmax", "Softmax"):
        shares = np.exp(first) if head.op == "LogSoftmax" else first
        axis = min(axes, key=lambda axis: np.abs(shares.sum(axis) - 1).mean(), default=None)
        return Purpose() if axis is None else Purpose("classes" if len(axes) == 1 else "mask", axis)
    if head.op == "Sigmoid":
        return Purpose("scores" if axes else "classes", threshold=0.5)
    if head.op == "Concat":
        return _scores_among_boxes(value, head)
    if axes and _is_normalized(head, _DEEPEST_LENGTH):
        return Purpose("embedding", axes[-1])
    return _by_the_numbers(value, [array for array in arrays if array.shape == first.shape], axes)


def _scores_among_boxes(value: Value, concat: Node) -> Purpose:
    axis, start = concat.attrs["axis"], 0
    if concat.output.dims != value.dims or not all(isinstance(part.shape[axis], int) for part in concat.inputs):
        return Purpose()
    for part in concat.inputs:
        if (head := head_of(part)) and head.op == "Sigmoid":
            return Purpose("scores", threshold=0.5, part=(*[slice(None)] * axis, slice(start, start + part.size(axis))))
        start += part.size(axis)
    return Purpose()


def _is_normalized(node: Node | None, depth: int) -> bool:
    if not node or node.op in _LENGTHS:
        return bool(node)
    is_passed = depth and node.op in ARITHMETIC | {"Clip", "Max", "Reciprocal", "ReduceMean", "ReduceSum"}
    return bool(is_passed) and any(_is_normalized(head_of(x), depth - 1) for x in node.inputs)


def _by_the_numbers(value: Value, arrays: Sequence[Array], axes: Sequence[int]) -> Purpose:
    numbers, size = np.stack(arrays), arrays[0].size
    if len(axes) > 1 and source_of(value, lambda node: _only_moves(node) and "Resize" not in node.op).produced_by(
        "Resize", "Resize2D"
    ):
        axis = min(axes, key=arrays[0].shape.__getitem__)
        if len(axes) == 3 and arrays[0].shape[axis] != 3:  # Three channels are more likely colours.
            return Purpose("mask", axis)
    is_background = np.mean(numbers < 0) > _BACKGROUND_SHARE and np.median(numbers) < _BACKGROUND_LOGIT
    if is_background and size >= _LONG_VECTOR and arrays[0].ndim > 2:
        return Purpose("scores", threshold=0.0, is_sure=bool(numbers.min() < _SURELY_A_LOGIT and numbers.max() > 0))
    if len(axes) != 1 or arrays[0].ndim == 3:
        return Purpose()
    rows = np.moveaxis(numbers, axes[0] + 1, -1)
    peaks = (rows.max(-1) - rows.mean(-1)) / np.maximum(rows.std(-1), np.finfo(np.float32).tiny)
    is_peaked = numbers.min() < 0 and peaks.mean() > _PEAK * math.sqrt(2 * math.log(rows.shape[-1]) - 1)
    return Purpose("classes" if rows.shape[-1] < _LONG_VECTOR or is_peaked else "embedding", axes[0], is_sure=False)


FIGURES = {
    "classes": ("top1_agreement", "top-1 agreement {:.1%}"),
    "scores": ("decision_agreement", "{:.1%} of the decisions agree"),
    "mask": ("decision_agreement", "{:.1%} of the decisions agree"),
    "embedding": ("cosine", "cosine {:.4f}"),
}
"""The key that `--json` has for each kind's figure, and the same for people."""


def describe_figures(figures: Mapping[str, Any]) -> list[str]:
    """Of those among some keys of `--json`."""
    return [text.format(figures[key]) for key, text in dict(FIGURES.values()).items() if figures.get(key) is not None]
