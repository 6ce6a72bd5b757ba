"""Long recurrent layers as loops, for a target that has them."""

from __future__ import annotations

from tensorferry.errors import TensorferryError, require
from tensorferry.ir import Builder, Node, Value, limits
from tensorferry.ir.ops.recurrent_loop import LOOP, CellKind, Operands
from tensorferry.ir.semantics.families import RECURRENT
from tensorferry.rewrite import op, rule, var
from tensorferry.rewrite.decompositions.recurrent import joined, kinds_of, last_states, operands_of

MOST_STEPS_WITHOUT_A_LOOP = 32
"""Up to here the unrolled layer is small enough, and every runtime and delegate takes it."""

_LAYER = op[RECURRENT](var.x.where(lambda x: x.dtype == "float32"), ..., layout=0)


def _is_longer(x: Value, steps: int) -> bool:
    return isinstance(x.shape[0], str) or x.size(0) > steps


def _require_bearable(node: Node) -> None:
    y, steps = node.output, node.inputs[0].shape[0]
    if isinstance(steps, str) or not (y.uses or y.is_output):
        return
    is_bearable = steps * y.elements * y.dtype.itemsize <= limits.MOST_COPIED_BYTES
    if not is_bearable and steps > limits.MOST_UNROLLED_STEPS:
        raise TensorferryError(
            f"{node} has {steps:,} steps, too many to be unrolled, or for a loop that copies its outputs at each step",
            hint="--stream takes a long signal piece by piece",
        )
    require(is_bearable, "a loop would copy too much")


def _loop(b: Builder, kind: CellKind, given: Operands, projects_first: bool) -> list[Value]:
    x, hidden, cell = (value and b.requantize(value, None) for value in (given.x, given.hidden, given.cell))
    assert x
    given = given._replace(x=x, hidden=hidden, cell=cell)
    if projects_first:
        given = given._replace(x=b.Dense(x, given.weights, given.bias), weights=None, bias=None)
    y, *states = b.add(LOOP, given, {"kind": kind}, 1 + len(given.states(kind)))
    return [y, *last_states(b, kind, given, states)]


def _loops(b: Builder, node: Node, *, projects_first: bool = True) -> list[Value]:
    _require_bearable(node)
    kinds = enumerate(kinds_of(node))
    return joined(b, [_loop(b, kind, operands_of(b, node, place), projects_first) for place, kind in kinds])


@rule(_LAYER)
def recurrent_as_loop(b: Builder, root: Node, x: Value) -> list[Value] | None:
    """LSTM, GRU, RNN of many steps, or of an open number -> one product for the whole input, then a loop"""
    return _loops(b, root) if _is_longer(x, MOST_STEPS_WITHOUT_A_LOOP) else None


@rule(_LAYER)
def recurrent_as_lean_loop(b: Builder, root: Node, x: Value) -> list[Value] | None:
    """LSTM, GRU, RNN of many steps -> a loop that multiplies each step's input too, which takes less memory"""
    return _loops(b, root, projects_first=False) if x.is_static and _is_longer(x, MOST_STEPS_WITHOUT_A_LOOP) else None


@rule(_LAYER)
def loop_unless_unrollable(b: Builder, root: Node, x: Value) -> list[Value] | None:
    """LSTM, GRU, RNN that cannot be unrolled -> a loop"""
    return _loops(b, root) if _is_longer(x, limits.MOST_UNROLLED_STEPS) else None
