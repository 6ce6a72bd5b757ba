"""A recurrent layer as WHILE. It carries the step, the step that ends it, what it reads, the states and the outputs."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.tflite.builtins import tensors_of
from tensorferry.formats.tflite.schema import type_of
from tensorferry.formats.tflite.writes.table import Callee, Operand, ints, like, writes
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.ir.ops.recurrent_loop import LOOP, REPLACE_ROW, CellKind, Operands
from tensorferry.ir.types import INT32
from tensorferry.rewrite.decompositions.recurrent import Cell


@writes(LOOP)
def recurrent_loop(node: Node) -> Emit:
    given, kind = Operands.of(node), node.attrs["kind"]
    require(given.x.is_static or not given.weights, "with open sizes its input must be multiplied first")
    y, *lasts = node.outputs
    sequence = [y] if y.uses or y.is_output else []
    zeros = _zeros(given.x, lasts[0])
    states = [state or zeros for state in given.states(kind)]
    passing = [*_bounds(given.x, kind), *_read_at_each_step(given).values()]
    loop = Emit("WHILE", [*passing, *states, *(_buffer(given.x, y) for y in sequence)])
    loop.outputs = [*(like(value) for value in tensors_of(loop)[: len(passing)] if value), *lasts, *sequence]
    loop.attrs = {
        "cond_subgraph_index": Callee("condition", functools.partial(_condition, node, loop.outputs)),
        "body_subgraph_index": Callee("step", functools.partial(_body, node, loop.outputs)),
    }
    return loop


@writes(REPLACE_ROW)
def replace_row(node: Node) -> Emit:
    x, row, place = node.inputs
    starts = Emit("MUL", [place, ints([1, *[0] * (x.rank - 1)])], outputs=[Value("", INT32, [x.rank])])
    return Emit("DYNAMIC_UPDATE_SLICE", [x, row, starts])


def _read_at_each_step(given: Operands) -> dict[str, Value]:
    """By field. Constant weights are not among them, since the body holds those."""
    others = given._replace(hidden=None, cell=None)._asdict().items()
    return {name: value for name, value in others if value and (name == "x" or not value.is_constant)}


def _bounds(x: Value, kind: CellKind) -> list[Operand]:
    """The first step, and the one after the last."""
    if isinstance(steps := x.shape[0], int):
        return [ints([steps - 1]), ints([-1])] if kind.is_reversed else [ints([0]), ints([steps])]
    shape = Emit("SHAPE", [x], {"out_type": type_of(INT32)}, [Value("", INT32, [x.rank])])
    count = Emit("STRIDED_SLICE", [shape, ints([0]), ints([1]), ints([1])], outputs=[Value("", INT32, [1])])
    if kind.is_reversed:
        return [Emit("SUB", [count, ints([1])], outputs=[Value("", INT32, [1])]), ints([-1])]
    return [ints([0]), count]


def _part(x: Value, result: Value) -> Emit:
    """A corner of `x` with the shape of `result`. FILL with a computed shape would keep LiteRT from planning memory."""
    ends = [dim if isinstance(dim, int) else 0 for dim in result.shape]
    whole = sum(1 << axis for axis, dim in enumerate(result.shape) if isinstance(dim, str))
    return Emit("STRIDED_SLICE", [x, ints([0, 0, 0]), ints(ends), ints([1, 1, 1])], {"end_mask": whole}, [like(result)])


def _zeros(x: Value, result: Value) -> Emit:
    if result.is_static:
        return Emit("FILL", [ints(result.shape), Value.constant(np.float32(0))], outputs=[like(result)])
    return Emit("ZEROS_LIKE", [_part(x, result)], outputs=[like(result)])


def _buffer(x: Value, y: Value) -> Emit:
    """Every row is overwritten, so it may hold anything."""
    return _zeros(x, y) if y.is_static else _part(x, y)


def _condition(node: Node, carried: Sequence[Value]) -> Graph:
    b, inputs = Builder(node.name), list(map(like, carried))
    compare = b.Greater if node.attrs["kind"].is_reversed else b.Less
    return Graph(inputs, [compare(*inputs[:2])])


def _body(node: Node, carried: Sequence[Value]) -> Graph:
    b, kind, inputs = Builder(node.name), node.attrs["kind"], list(map(like, carried))
    (time, end), rest = inputs[:2], iter(inputs[2:])
    read = {name: next(rest) for name in _read_at_each_step(Operands.of(node))}
    constants = {name: value and value.detached() for name, value in Operands.of(node)._asdict().items()}
    given = Operands(**(constants | read))
    states = [next(rest) for _ in given.states(kind)]
    row = b.take(given.x, time)
    row = b.Dense(row, given.weights, given.bias) if given.weights else row
    output, *updated = Cell(b, kind, given).step(row, states, time)
    sequence = [b.ReplaceRow(buffer, output, time) for buffer in rest]
    return Graph(inputs, [b.Add(time, -1 if kind.is_reversed else 1), end, *read.values(), *updated, *sequence])
