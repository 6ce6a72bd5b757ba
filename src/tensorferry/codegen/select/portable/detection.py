"""Choosing among a detector's boxes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorferry.codegen.select.steps import Call, Operand, Scratch, Step
from tensorferry.codegen.select.structs import Axis
from tensorferry.codegen.select.table import Kernel, reals
from tensorferry.ir import Node, Value
from tensorferry.ir.ops.detection import SELECT

_FILE = "detection/selection.c"


@dataclass(frozen=True)
class Selection:
    anchors: int
    classes: int
    sets: int
    """How many boxes an anchor has."""
    candidates: int
    per_class: int
    total: int
    background: int
    is_sorted: bool
    overlap: float
    least_score: float
    """In steps, for quantized scores."""


def ranks_integers(node: Node) -> bool:
    """Whether it is a selection whose quantized scores the kernel takes as they are."""
    quant = node.inputs[1].quant if node.op == SELECT and not node.inputs[0].quant else None
    return bool(quant and quant.axis is None and quant.bits <= 16 and quant.scale > 0)


def _as_stored(threshold: float, scores: Value) -> float:
    if not scores.quant:
        return threshold
    low, high = scores.quant.limits
    steps = np.arange(low, high + 1).astype(scores.stored_dtype)
    return float(low - 1 + np.count_nonzero(scores.to_real(steps) <= np.float32(threshold)))


def _select(node: Node) -> Step:
    (boxes, scores), attrs = node.inputs, node.attrs
    images, anchors, classes = scores.static_shape
    constants = Selection(
        anchors=anchors,
        classes=classes,
        sets=boxes.size(2),
        candidates=min(attrs["candidates"] or anchors, anchors),
        per_class=min(attrs["per_class"], anchors),
        least_score=_as_stored(attrs["least_score"], scores),
        **{name: attrs[name] for name in ("total", "background", "is_sorted", "overlap")},
    )
    operands: dict[str, Operand] = {"boxes": boxes, "scores": scores, "heap": Scratch(4 * anchors)}
    operands.update(zip(("anchors", "classes", "counts"), node.outputs, strict=True))
    return Step([Call(_FILE, "select_boxes", constants, operands, range(images), {"TYPE": scores.stored_dtype})])


def _true_first(node: Node) -> Step:
    mask = node.inputs[0]
    return Step([Call(_FILE, "true_first", Axis.of(mask, [0]), {"mask": mask, "places": node.output}, range(1))])


KERNELS = [Kernel([SELECT], _select, [reals]), Kernel(["TrueFirst"], _true_first)]
