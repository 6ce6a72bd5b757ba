"""What recurrent layers carry from one call, or one layer, to the next. It has 16 bits, since its errors add up."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from tensorferry.ir import Graph, Node, Value
from tensorferry.ir.semantics.families import LOOPS, MOVEMENT
from tensorferry.ir.semantics.recurrence import CELL, HIDDEN, as_loop
from tensorferry.ir.walks import source_of
from tensorferry.quantization.schemes import Range

_JOINING = ("Concat", "Where")
_LEAST_CELL, _CELL_HEADROOM = 8, 2
"""A cell may go on growing over a longer stream. Where it then saturates, its tanh has long been flat."""
_BELOW_ONE = 1 - 2**-15
"""The greatest int16 with 15 bits of fraction, which is how the kernel holds the hidden state."""


def _with_parts(ends: Iterable[Value]) -> set[Value]:
    """These tensors, and those that are only moved or joined into them."""
    found, pending = set(), list(ends)
    while pending:
        if (value := pending.pop()) not in found and value.dtype == "float32":
            found.add(value)
            if node := value.produced_by(*MOVEMENT, *_JOINING):
                pending += node.inputs[: None if node.op in _JOINING else 1]
    return found


def wide_tensors(graph: Graph, loops: Collection[Node], has_float_boundary: bool) -> set[Value]:
    """The state of these layers on its way in and out. Also what they take or give as floats, where it costs nothing."""
    if not loops:
        return set()
    found = _with_parts(value for node in loops for value in map(node.argument, (HIDDEN, CELL)) if value)
    if has_float_boundary:
        found |= _with_parts(node.inputs[0] for node in loops if source_of(node.inputs[0]) in graph.inputs)
    for sink in graph.sinks:
        parts = _with_parts([sink]) if has_float_boundary or sink not in graph.outputs else set()
        found |= parts if any(value.producer in loops for value in parts) else set()
    return found


def wide_range(value: Value, seen: Range) -> Range | None:
    """For an int16 tensor that holds a cell, or only hidden states that cannot exceed 1. None for any other."""
    largest = max(-seen[0], seen[1])
    parts = _with_parts([value])
    makers = {part: part.producer for part in parts if part.producer and part.producer.op not in (*MOVEMENT, *_JOINING)}
    if any(node.op in LOOPS and part in node.outputs[2:] for part, node in makers.items()):
        bound = max(_CELL_HEADROOM * largest, _LEAST_CELL)
        return -bound, bound
    are_bounded = all((loop := as_loop(node)) and max(map(abs, loop.output.range)) <= 1 for node in makers.values())
    return (-_BELOW_ONE, _BELOW_ONE) if makers and are_bounded and largest <= 1.001 else None
