"""What the attributes and the arguments of an LSTM, a GRU or an RNN say."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorferry.errors import Declined, require
from tensorferry.ir.nodes import Node, Value
from tensorferry.ir.semantics.arguments import NO_CLAMP, Clamp
from tensorferry.ir.semantics.families import LOOPS
from tensorferry.ir.types import Array

BIAS, LENGTHS, HIDDEN, CELL, PEEPHOLES = range(3, 8)
"""The positions of the optional arguments."""
_DEFAULT_ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
_PARAMETERS = {
    **dict.fromkeys(("relu", "sigmoid", "softplus", "softsign", "tanh"), ()),
    "affine": (1.0, 0.0),
    "elu": (1.0,),
    "hardsigmoid": (0.2, 0.5),
    "leakyrelu": (0.01,),
    "scaledtanh": (1.0, 1.0),
    "thresholdedrelu": (1.0,),
}
"""The default alpha and beta of each activation that takes them."""
_RANGES: dict[str, Clamp] = {
    "affine": NO_CLAMP,
    "hardsigmoid": (0, 1),
    "relu": (0, math.inf),
    "sigmoid": (0, 1),
    "tanh": (-1, 1),
}
"""Of the activations that a loop may have."""


class Activation(NamedTuple):
    name: str
    """As the node spells it."""
    numbers: tuple[float, ...]
    """Its alpha and its beta, as far as it has them."""

    @property
    def kind(self) -> str:
        return self.name.lower()

    @property
    def range(self) -> Clamp:
        return _RANGES[self.kind]

    @property
    def line(self) -> tuple[float, float]:
        """The slope and the offset of one that is linear within its range."""
        slope, offset = self.numbers or (1.0, 0.0)
        return slope, offset


def activations(node: Node) -> list[list[Activation]]:
    """For each direction."""
    usual, directions = _DEFAULT_ACTIVATIONS[kind_of(node)], 1 + (node.attrs.get("direction") == "bidirectional")
    given = [list(node.attrs.get(f"activation_{letter}", ())) for letter in ("alpha", "beta")]
    found = []
    for name in node.attrs.get("activations") or usual * directions:
        require(name.lower() in _PARAMETERS, f"there is no activation '{name}'")
        defaults = zip(given, _PARAMETERS[name.lower()], strict=False)
        found.append(Activation(name, tuple(queue.pop(0) if queue else default for queue, default in defaults)))
    require(len(found) >= len(usual) * directions, "it names too few activations")
    return [found[first : first + len(usual)] for first in range(0, len(usual) * directions, len(usual))]


def as_attributes(given: Sequence[Activation]) -> dict[str, Any]:
    """What `activations` reads them from."""
    alphas, betas = ([each.numbers[place] for each in given if len(each.numbers) > place] for place in (0, 1))
    return {
        "activations": [each.name for each in given],
        "activation_alpha": alphas or None,
        "activation_beta": betas or None,
    }


def kind_of(node: Node) -> str:
    return node.op.removeprefix("Clipped")


class Loop(NamedTuple):
    """A layer in the form that runs as one loop over time: one direction, trained weights and simple activations."""

    node: Node
    gate: Activation
    candidate: Activation
    output: Activation
    """The last that is applied before the hidden state. Where a layer has fewer than three, some are the same."""

    @classmethod
    def of(cls, node: Node) -> Loop:
        """Declines any other."""
        require(node.op in LOOPS and not node.attrs.get("layout"), "it is no recurrent layer with time first")
        require(all(value.is_static and value.elements for value in node.inputs), "its sizes are open, or zero")
        require(node.inputs[0].dtype == "float32", f"its kernel does not take {node.inputs[0].dtype}")
        trained = filter(None, map(node.argument, (1, 2, BIAS, PEEPHOLES)))
        require(all(value.is_constant for value in trained), "its weights are computed")
        own, *other_direction = activations(node)
        require(not other_direction, "its kernel runs in one direction")
        is_simple = all(each.kind in _RANGES and abs(each.line[0]) <= 1 for each in own)
        require(is_simple and (len(own) == 1 or own[0].range == (0, 1)), "its kernel lacks one of its activations")
        return cls(node, own[0], own[len(own) > 1], own[-1])

    @property
    def kind(self) -> str:
        return kind_of(self.node)

    @property
    def units(self) -> int:
        return self.node.inputs[2].size(2)

    @property
    def is_reverse(self) -> bool:
        return self.node.attrs.get("direction") == "reverse"

    @property
    def resets_first(self) -> bool:
        """Whether it is a GRU that resets the hidden state before the product, and not the product."""
        return self.kind == "GRU" and not self.node.attrs["linear_before_reset"]

    @property
    def couples_gates(self) -> bool:
        """Whether it is an LSTM that forgets as much as it admits."""
        return bool(self.node.attrs.get("input_forget"))

    def clamp(self, attribute: str) -> Clamp:
        """From `clip`, which bounds the sum of each gate, or from `cell_clip`."""
        limit = self.node.attrs.get(attribute)
        return (-limit, limit) if limit else NO_CLAMP

    def initial(self, position: int) -> Value | None:
        """None for a state that starts as zeros."""
        value = self.node.argument(position)
        return None if value and value.is_constant and not value.array.any() else value

    def biases(self) -> Array:
        """[gates, units]. A GRU that resets the product has one more row, which is added before that."""
        given, rows = self.node.argument(BIAS), self.node.inputs[1].size(1)
        both = given.array.astype(np.float64) if given else np.zeros(2 * rows)
        first, second = both.reshape(2, -1, self.units)
        if self.kind == "GRU" and not self.resets_first:
            return np.vstack([first[:2] + second[:2], first[2], second[2]])
        return np.asarray(first + second)

    def peepholes(self) -> Array:
        """[3, units], or without rows."""
        given = self.node.argument(PEEPHOLES)
        return (given.array.astype(np.float64) if given else np.zeros(0)).reshape(-1, self.units)


def as_loop(node: Node) -> Loop | None:
    try:
        return Loop.of(node)
    except Declined:
        return None
