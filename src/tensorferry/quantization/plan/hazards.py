"""The operators that integers would ruin. They stay in float."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from tensorferry.execute.integer.recurrent import LARGEST_TERM
from tensorferry.ir import Node, Value
from tensorferry.ir.semantics.arguments import clamp_bounds, keeps_quantization
from tensorferry.ir.semantics.families import LOOPS, MOVEMENT, REDUCTIONS, WEIGHTED
from tensorferry.ir.walks import is_read_only_by, readers_of
from tensorferry.quantization.calibrate.statistics import Extremes, by_channel
from tensorferry.quantization.plan.masks import DEEPEST_LOGIT
from tensorferry.quantization.plan.placement import Placement, operands

_FEWEST_STEPS = 16
"""That a part of a Concat must be left with."""
_LOGARITHMS = ("Log", "Log1p")
_ARITHMETIC = MOVEMENT | REDUCTIONS | {"Abs", "Add", "Clip", "Max", "Min", "Mul", "Pow", "Sqrt", "Sub"}


def _extremes(value: Value, seen: Mapping[str, Extremes]) -> Extremes:
    known = Extremes.of(by_channel(value.array, None)) if value.is_constant and value.elements else seen.get(value.name)
    return known or Extremes(np.zeros(1), np.zeros(1))


def unbounded(placement: Placement, seen: Mapping[str, Extremes]) -> list[Node]:
    """Those that meet infinity, or what an attention mask has in its place."""

    def is_unusable(value: Value) -> bool:
        extremes = _extremes(value, seen)
        low, high = extremes.range()
        is_masked = low < min(DEEPEST_LOGIT, -_FEWEST_STEPS * high) and value.produced_by("Add", "Sub", "Where")
        return not extremes.is_bounded or bool(
            is_masked and is_read_only_by(value, "Softmax", through=keeps_quantization)
        )

    return [node for node in placement.schemes if any(map(is_unusable, (*operands(node), node.output)))]


def overflowing_loops(placement: Placement, seen: Mapping[str, Extremes]) -> list[Node]:
    """The recurrent layers whose state comes near the end of their kernel's fixed range, as one with ReLU may."""
    loops = (node for node in placement.schemes if node.op in LOOPS)
    return [node for node in loops if any(_extremes(y, seen).magnitudes.max() > LARGEST_TERM for y in node.outputs)]


def before_poles(placement: Placement) -> list[Node]:
    """Those that compute what a logarithm or a division takes, where a small number must not be rounded to zero.

    For a logarithm that is the whole spectrum before it, with its filter banks.
    """
    found: dict[Node, None] = {}
    for pole in placement.graph.nodes:
        operand = pole.inputs[-1] if pole.op in ("Div", *_LOGARITHMS, "Reciprocal") else None
        followed = (
            _ARITHMETIC | WEIGHTED | {"Concat", "MatMul", "Pad", "Softmax"} if pole.op in _LOGARITHMS else _ARITHMETIC
        )
        pending = [operand] if operand else []
        while pending:
            if (node := pending.pop().producer) and node.op in followed and node not in found:
                found[node] = None
                pending += node.inputs if node.op != "Softmax" and not _ends_a_layer(node) else ()
    return [node for node in found if node in placement.schemes]


def _ends_a_layer(node: Node) -> bool:
    return node.op == "Clip" and clamp_bounds(node) == (0, 6)


def uneven_concats(placement: Placement, seen: Mapping[str, Extremes]) -> Iterator[Node]:
    """Those whose one scale leaves a part hardly any steps, like probabilities beside coordinates."""
    for node, scheme in placement.schemes.items():
        if node.op == "Concat" and scheme.activations:
            steps = [scheme.activations.steps(*_extremes(v, seen).range()) for v in node.inputs if not v.is_constant]
            whole = scheme.activations.steps(*_extremes(node.output, seen).range())
            if any(0 < step * 2**scheme.activations.bits < _FEWEST_STEPS * whole for step in steps):
                yield node


def leads_to_output(node: Node) -> bool:
    """Whether its result is only moved, or joined with others, before it leaves the model."""
    return readers_of(node.output, lambda after: keeps_quantization(after) or after.op == "Concat") == [None]
