"""How far a recurrent layer on integers may be from the float one. Its rounding goes round the loop, and may grow."""

from __future__ import annotations

import numpy as np

from tensorferry.execute.integer import recurrent
from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.semantics.families import LOOPS
from tensorferry.ir.semantics.recurrence import BIAS

_NUDGE, _NUDGES, _ERROR_PER_NUDGE = 2**-12, 3, 8
"""A gate's table errs by about as much as this nudge of its sum."""
_LAYER, _EACH_STEP = 1e-3, 0.5 / recurrent.ONE
"""Relative errors. A gate that keeps nearly all is rounded the same way in every step."""


def is_integer_loop(node: Node) -> bool:
    return node.op in LOOPS and recurrent.takes(node)


def loop_error(node: Node) -> float:
    return float(_LAYER + _EACH_STEP * node.inputs[0].size(0))


def drift_probes(node: Node) -> list[Value]:
    """Adds what tells, for each result, how far it may drift: the layer again, with its biases nudged."""
    b, random, given = Builder(node.name), np.random.default_rng(0), node.argument(BIAS)
    bias = given.array if given else np.zeros((1, 2 * node.inputs[1].size(1)), np.float32)

    def nudged(by: float) -> list[Value]:
        noise = np.float32(by) * random.standard_normal(bias.shape, np.float32)
        return b.rebuild(node, [*node.arguments[:BIAS], bias + noise, *node.arguments[BIAS + 1 :]])

    plain, *others = nudged(0), *(nudged(_NUDGE) for _ in range(_NUDGES))
    gaps = [b.Max(*(b.Abs(b.Sub(own[place], y)) for own in others)) for place, y in enumerate(plain)]
    largest = b.Max(*(b.ReduceMax(b.Abs(y), keepdims=0) for y in plain), 1)
    shut_gates = b.Mul(largest, 2 / recurrent.ONE)  # No nudge moves those, and their last bit still counts.
    return [b.Add(b.Mul(b.ReduceMax(gap, keepdims=0), _ERROR_PER_NUDGE), shut_gates) for gap in gaps]
