"""Recurrent layers that run along time, whose states a streamed model carries from call to call."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorferry.errors import UnsupportedError
from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.ir.ops import lstm
from tensorferry.ir.replay import replay
from tensorferry.ir.semantics.families import MOVEMENT, RECURRENT
from tensorferry.ir.semantics.recurrence import CELL, HIDDEN, LENGTHS
from tensorferry.ir.walks import readers_of


class Recurrence(NamedTuple):
    axis: int
    """Of time, in the input and in the first result. The other results are the last states."""
    states: Sequence[int]
    """The positions of the first states among the arguments."""


def recurrence_of(node: Node) -> Recurrence | None:
    if node.op in RECURRENT:
        return Recurrence(node.attrs["layout"], (HIDDEN, CELL) if node.op == "LSTM" else (HIDDEN,))
    return Recurrence(int(not node.attrs["time_major"]), (lstm.HIDDEN, lstm.CELL)) if node.op == lstm.NAME else None


def obstacle(node: Node, recurrence: Recurrence) -> str | None:
    """What keeps it from taking a signal piece by piece."""
    lengths = node.argument(LENGTHS) if node.op in RECURRENT else None
    if node.attrs.get("direction", "forward") != "forward":
        return "runs backward in time, so it looks ahead without bound"
    if lengths and not (lengths.is_constant and (lengths.stored == node.inputs[0].size(recurrence.axis)).all()):
        return "takes the lengths of its sequences, and a stream has no end"
    if not all(state is None or state.is_constant for state in map(node.argument, recurrence.states)):
        return "starts from a state that is an input or is computed; --state or --constant can settle that"
    return None


def first_states(node: Node, recurrence: Recurrence) -> list[Value]:
    if node.op not in RECURRENT:
        return list(filter(None, map(node.argument, recurrence.states)))
    batch, size = node.inputs[0].size(1 - recurrence.axis), node.inputs[2].size(2)
    zeros = Value.constant(np.zeros((batch, 1, size) if recurrence.axis else (1, batch, size), node.output.dtype))
    return [node.argument(position) or zeros for position in recurrence.states]


def run_from(b: Builder, node: Node, recurrence: Recurrence, x: Value, states: Sequence[Value]) -> list[Value]:
    """Every step's result, and the last states."""
    changes: dict[int, Value | None] = {0: x, **dict(zip(recurrence.states, states, strict=True))}
    if node.op in RECURRENT:
        changes[LENGTHS] = None
    arguments = [
        changes[position] if position in changes else (own := node.argument(position)) and own.detached()
        for position in range(max(len(node.arguments), max(changes) + 1))
    ]
    whole = copy.copy(node)
    whole.outputs = [*node.outputs, *(Value(quant=state.quant) for state in states[len(node.outputs) - 1 :])]
    return replay(b, whole, arguments)


def without_state(graph: Graph) -> Graph:
    """A copy whose recurrent layers start from constants. Streaming gives them their state again."""
    fresh = graph.copy()
    for entry in fresh.state:
        readers = readers_of(entry.value)
        if not (all(node and recurrence_of(node) for node in readers) and _is_last_state(entry.updated)):
            raise UnsupportedError(
                f"the model keeps the state '{entry.value.label}', so it streams already",
                hint="leave out --stream; --inputs can set how many steps a call takes",
            )
        entry.value.data, entry.updated.is_output = entry.initial, False
    fresh.state = []
    fresh.prune()
    return fresh


def _is_last_state(value: Value) -> bool:
    node = value.producer
    if node and node.op in MOVEMENT | {"Concat", "Requantize"}:
        return all(map(_is_last_state, node.inputs if node.op == "Concat" else node.inputs[:1]))
    return bool(node and recurrence_of(node))
