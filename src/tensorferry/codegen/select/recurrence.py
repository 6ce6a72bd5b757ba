"""LSTM, GRU and RNN as a loop over time. Processors differ only in a `Dialect` of kernels/recurrent/loop.h."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorferry.codegen.select.steps import Call, Operand, Placeholders, Scratch, Step
from tensorferry.codegen.select.structs import Interval, Multiplier
from tensorferry.codegen.select.table import Kernel
from tensorferry.errors import require
from tensorferry.execute.integer import fixed_point, recurrent
from tensorferry.execute.integer.parameters import zero_point
from tensorferry.ir import Array, Node, Value
from tensorferry.ir.semantics.arguments import NO_CLAMP, Clamp
from tensorferry.ir.semantics.families import LOOPS
from tensorferry.ir.semantics.recurrence import CELL, HIDDEN, LENGTHS, Activation, Loop

_KINDS, _SHAPES = ("RNN", "GRU", "LSTM"), ("sigmoid", "tanh")
"""As the enums of cells.h count them. Any other activation is linear, and comes last."""


def _as_they_are(weights: Array) -> Array:
    return weights


class Dialect(NamedTuple):
    file: str
    """In kernels/recurrent/."""
    group: str
    """The C type of the numbers that are worked on together."""
    products: str
    high_product: str | None
    """The function for that on integers. None for a dialect in float."""
    multiple: int
    """What the units are padded to."""
    run: int | None
    """How many weights of a row lie side by side. None for all."""
    group_rows: Callable[[int], int]
    """How many rows are multiplied at a time by so many vectors."""
    most_vectors: int = 1
    arrange: Callable[[Array], Array] = _as_they_are
    """Changes the weights of those rows, given as [runs, rows, run], or declines them."""
    has_assembly: bool = False
    """Whether the depths must be in its text."""


@dataclass(frozen=True)
class Sequences:
    steps: int
    batch: int
    features: int
    units: int
    width: int
    """The units with their padding."""
    together: int
    """How many sequences take a step at a time."""
    is_reverse: bool
    has_lengths: bool
    may_exceed_one: bool


@dataclass(frozen=True)
class GateMatrix:
    rows: int
    depth: int
    group: int
    run: int
    vectors: int
    stride: int
    """From the sums of one vector to those of the next."""
    weights: int
    mantissas: int
    """Where those start, among all weights and among the terms."""
    shift: int


@dataclass(frozen=True)
class Port:
    """A tensor that the loop reads or writes. One that is absent has no bytes."""

    bytes: int
    zero: int
    multiplier: Multiplier


@dataclass(frozen=True)
class FixedInterval:
    low: int
    high: int


@dataclass(frozen=True)
class CurveF32:
    shape: int
    is_clipped: bool
    clip: float
    slope: float
    offset: float
    range: Interval


@dataclass(frozen=True)
class CurveS32:
    shape: int
    is_clipped: bool
    clip: int
    slope: int
    offset: int
    range: FixedInterval


@dataclass(frozen=True)
class _Recurrence:
    kind: int
    sequences: Sequences
    input: GateMatrix
    hidden: GateMatrix
    reset: GateMatrix
    """The candidate's rows of a GRU that resets first. Other layers have none."""
    couples_gates: bool
    peepholes: int
    """Where they start among the terms, or 0."""
    peephole_shift: int
    x: Port
    first_hidden: Port
    first_cell: Port
    y: Port
    last_hidden: Port
    last_cell: Port


@dataclass(frozen=True)
class RecurrenceF32(_Recurrence):
    gate: CurveF32
    candidate: CurveF32
    output: CurveF32
    cell: Interval


@dataclass(frozen=True)
class RecurrenceS32(_Recurrence):
    gate: CurveS32
    candidate: CurveS32
    output: CurveS32
    cell: FixedInterval


def loop_kernel(dialect: Dialect) -> Kernel:
    """One in float is legal for any mix of types, since lowering gives it floats where no integer kernel fits."""
    needs = [Loop.of, _on_integers] if dialect.high_product else [Loop.of]
    return Kernel(LOOPS, functools.partial(_step, dialect), needs)


def _on_integers(node: Node) -> None:
    require(recurrent.takes(node), "its kernel is for integers")


def _step(dialect: Dialect, node: Node) -> Step:
    loop, is_fixed = Loop.of(node), bool(dialect.high_product)
    require(is_fixed == bool(node.inputs[0].quant), "its kernel is for other types")
    sequences, tensors = _sequences(dialect, loop), _tensors(loop)
    terms, starts, shifts = _terms(loop, sequences.width, is_fixed)
    weights, matrices = _matrices(dialect, loop, sequences, starts, shifts)
    ports = {name: _port(value, value in node.outputs) for name, value in tensors.items()}
    curves = (loop.gate, loop.clamp("clip")), (loop.candidate, loop.clamp("clip")), (loop.output, NO_CLAMP)
    kind: Any = RecurrenceS32 if is_fixed else RecurrenceF32
    constants = kind(
        _KINDS.index(loop.kind),
        sequences,
        *matrices,
        loop.couples_gates,
        starts[2] if loop.peepholes().size else 0,
        shifts[2],
        *ports.values(),
        *(_curve(activation, clip, is_fixed) for activation, clip in curves),
        _interval(loop.clamp("cell_clip"), is_fixed),
    )
    scratch = Scratch(_scratch_bytes(loop, sequences, matrices, 2 if is_fixed else 4))
    given: dict[str, Operand | None] = {
        "x": tensors.pop("x"),
        "lengths": node.argument(LENGTHS),
        "first_hidden": tensors.pop("first_hidden"),
        "first_cell": tensors.pop("first_cell"),
        "w": weights,
        "terms": terms,
        "table": recurrent.LOGISTIC if is_fixed and any(curve.kind in _SHAPES for curve, _ in curves) else None,
        "scratch": scratch,
        **tensors,
    }
    # What is absent is never touched, so any address serves.
    operands = {name: scratch if operand is None else operand for name, operand in given.items()}
    placeholders = _placeholders(dialect, matrices)
    return Step(
        [Call(f"recurrent/{dialect.file}", "recurrent", constants, operands, range(sequences.batch), placeholders)]
    )


def _evenly(count: int, most: int) -> int:
    """The least tile with which as few tiles cover `count` as with the largest."""
    return math.ceil(count / math.ceil(count / most))


def _sequences(dialect: Dialect, loop: Loop) -> Sequences:
    steps, batch, features = loop.node.inputs[0].static_shape
    return Sequences(
        steps=steps,
        batch=batch,
        features=features,
        units=loop.units,
        width=loop.units + -loop.units % dialect.multiple,
        together=_evenly(batch, dialect.most_vectors),
        is_reverse=loop.is_reverse,
        has_lengths=bool(loop.node.argument(LENGTHS)),
        may_exceed_one=bool(dialect.high_product) and recurrent.may_exceed_one(loop),
    )


def _tensors(loop: Loop) -> dict[str, Value | None]:
    """A result that nothing reads is not stored."""
    y, hidden, cell, *_ = *(value if value.uses or value.is_output else None for value in loop.node.outputs), None, None
    given = {"x": loop.node.inputs[0], "first_hidden": loop.initial(HIDDEN), "first_cell": loop.initial(CELL)}
    return {**given, "y": y, "last_hidden": hidden, "last_cell": cell}


def _port(value: Value | None, is_written: bool) -> Port:
    if not (value and value.quant):
        return Port(value.dtype.itemsize if value else 0, 0, Multiplier(0, 0))
    multiplier: fixed_point.Multiplier = (recurrent.from_fixed if is_written else recurrent.to_fixed)(value)
    return Port(value.stored_dtype.itemsize, zero_point(value), Multiplier.of(multiplier))


def _interval(clamp: Clamp, is_fixed: bool) -> Any:
    return FixedInterval(*recurrent.fixed_clamp(clamp)) if is_fixed else Interval(*clamp)


def _curve(activation: Activation, clip: Clamp, is_fixed: bool) -> CurveF32 | CurveS32:
    shape = _SHAPES.index(activation.kind) if activation.kind in _SHAPES else len(_SHAPES)
    numbers: Any = clip[1], *activation.line
    limit, slope, offset = map(recurrent.as_fixed, numbers) if is_fixed else numbers
    kind = CurveS32 if is_fixed else CurveF32
    return kind(shape, clip != NO_CLAMP, limit, slope, offset, _interval(activation.range, is_fixed))


def _terms(loop: Loop, width: int, is_fixed: bool) -> tuple[Array, list[int], list[int]]:
    """The biases, then the factors of the input's rows, the state's and the peepholes; with their starts and shifts."""
    parts, shifts = [loop.biases(), np.zeros(0), np.zeros(0), loop.peepholes()], [0, 0, 0]
    if is_fixed:
        factors = *recurrent.weight_factors(loop), recurrent.peephole_factors(loop)
        parts = [recurrent.as_fixed(parts[0]), *(own.mantissas for own in factors)]
        shifts = [own.shift for own in factors]
    padded = [np.pad(part.reshape(-1, loop.units), [(0, 0), (0, width - loop.units)]) for part in parts]
    starts = np.cumsum([part.size for part in padded[:-1]]).tolist()
    return np.concatenate(padded).astype(np.int32 if is_fixed else np.float32), starts, shifts


def _matrices(
    dialect: Dialect, loop: Loop, sequences: Sequences, starts: list[int], shifts: list[int]
) -> tuple[Array, list[GateMatrix]]:
    """All weights, and the three matrices among them. The input's takes several steps at a time, if the batch is small."""
    units, width, together = sequences.units, sequences.width, sequences.together
    w, r = (
        np.pad(value.stored.reshape(-1, units, value.size(2)), [(0, 0), (0, width - units), (0, 0)])
        for value in loop.node.inputs[1:3]
    )
    ahead, early = _evenly(sequences.steps, dialect.most_vectors // together), len(r) - loop.resets_first
    packed: list[Array] = []
    matrices = []
    for gates, vectors, which in ((w, ahead * together, 0), (r[:early], together, 1), (r[early:], together, 1)):
        run, group = dialect.run or gates.shape[2], dialect.group_rows(vectors)
        rows = np.pad(gates.reshape(-1, gates.shape[2]), [(0, 0), (0, -gates.shape[2] % run)])
        first, depth = sum(tile.size for tile in packed), rows.shape[1]
        for tile in (rows[start : start + group] for start in range(0, len(rows), group)):
            packed.append(dialect.arrange(tile.reshape(len(tile), -1, run).swapaxes(0, 1)).reshape(-1))
        geometry = len(rows), depth, group, run, vectors, len(w) * width
        matrices.append(GateMatrix(*geometry, first, starts[which], shifts[which]))
    return np.concatenate(packed), matrices


def _scratch_bytes(loop: Loop, sequences: Sequences, matrices: list[GateMatrix], factor_bytes: int) -> int:
    """As `recurrent` in loop.h divides it."""
    from_input, from_hidden, _ = matrices
    states = sequences.together * sequences.width * (2 if loop.kind == "LSTM" or loop.resets_first else 1)
    sums = (from_input.vectors + from_hidden.vectors) * from_input.stride
    overhang = sequences.width - from_hidden.depth  # A state is narrowed with all its padding.
    vectors = max(from_input.vectors * from_input.depth, from_hidden.vectors * from_hidden.depth + max(overhang, 0))
    return 4 * (states + sums) + factor_bytes * vectors


def _placeholders(dialect: Dialect, matrices: list[GateMatrix]) -> Placeholders:
    types = ("int32", "int8", "int16") if dialect.high_product else ("float32",) * 3
    found: dict[str, Any] = dict(zip(("TYPE", "WEIGHT", "FACTOR"), map(np.dtype, types), strict=True))
    found |= {"MATH": "fixed" if dialect.high_product else "real", "GROUP": dialect.group, "PRODUCTS": dialect.products}
    found |= {"HIGH": dialect.high_product} if dialect.high_product else {}
    runs = {name: own.depth // own.run for name, own in zip(("INPUT_RUNS", "STATE_RUNS"), matrices, strict=False)}
    return found | runs if dialect.has_assembly else found
