"""A lowered graph as other processors and compilers might compute it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorferry.execute.integer import runs_on_integers
from tensorferry.execute.integer.executor import Compute, IntegerExecutor, prepare
from tensorferry.ir import Array, Graph, Node
from tensorferry.ir.semantics.arguments import is_hybrid
from tensorferry.ir.semantics.families import MOVEMENT, UNARY

_ROUNDING = 2**-16
"""How far a float layer's results are moved, relative to each. That is some hundred times their last bit."""
_CHOOSING = MOVEMENT | {"Concat", "Max", "Min", "ReduceMax", "ReduceMin", "TopK", "Where"}
_EXACT = {"Abs", "Cast", "Ceil", "Clip", "Floor", "Identity", "Neg", "Relu", "Requantize", "Round", "Sign"}
_APPROXIMATED = (UNARY | {"Softmax"}) - _EXACT
_HALF_STEP = 1 / 254


def noise_at(places: Array) -> Array:
    """16 random bits for each, as in kernels/board/self_test.c."""
    mixed = places.astype(np.uint32).reshape(-1) * np.uint32(0x9E3779B1)
    mixed = (mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B)
    return np.asarray((mixed ^ mixed >> 13) * np.uint32(0xC2B2AE35) >> 16).reshape(places.shape)


class Perturbed(IntegerExecutor):
    """In trial 0 it is the integer executor. In each other, every layer that computes in float rounds another way."""

    def __init__(self, graph: Graph) -> None:
        self.trial, self.is_exact = 0, True
        super().__init__(graph, self._prepare)

    def _prepare(self, node: Node) -> Compute:
        has_reals = any(value.dtype.kind == "f" for value in node.outputs)
        if not has_reals or runs_on_integers(node) or (node.op in _CHOOSING and not node.output.quant):
            return prepare(node)
        self.is_exact, unrounded = False, [value.detached() for value in node.outputs]
        for value in unrounded:
            value.quant = None
        twins = [value and value.detached() for value in node.arguments]
        compute = prepare(Node(node.op, twins, node.attrs, unrounded, node.name))

        def perturbed(arrays: Sequence[Any]) -> list[Array]:
            if self.trial and is_hybrid(node):  # Its kernel may round its input to 8 bits.
                x = arrays[0]
                arrays = [x + self._noise(x) * np.abs(x).max(initial=0) * _HALF_STEP, *arrays[1:]]
            return [y.to_stored(self._moved(real, node)) for y, real in zip(node.outputs, compute(arrays), strict=True)]

        return perturbed

    def _moved(self, real: Array, node: Node) -> Array:
        """Whole numbers that plain arithmetic gives stay, since they may serve as indices."""
        if not self.trial or real.dtype.kind != "f":
            return real
        moved = np.asarray(real * (1 + self._noise(real) * _ROUNDING))
        return moved if node.op in _APPROXIMATED else np.where(real == np.round(real), real, moved)

    def _noise(self, real: Array) -> Array:
        """From -1 to 1. It follows from each number's bits, so that ties stay ties."""
        bits = np.asarray(real, np.float32).view(np.uint32).astype(np.int64)
        return np.asarray(noise_at(bits + self.trial).astype(np.float32) / 2**15 - 1)
