"""Seeded inputs for checking a model when the user gives none."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from tensorferry.execute.sizes import OpenSizes, batch_sizes, choices_of_sizes, input_dims
from tensorferry.ir import Array, Graph, Node, Value
from tensorferry.ir.dims import evaluate
from tensorferry.ir.semantics.families import BROADCASTING, MOVEMENT, RECURRENT, REDUCTIONS, UNARY
from tensorferry.ir.semantics.recurrence import LENGTHS
from tensorferry.ir.walks import moves, readers_of

Sample = list[Array]
"""One array of real numbers for each input."""


class StreamSample(list[Array]):
    """A sample from the midst of a stream. Unless it follows the last one, a call starts from its state."""

    def __init__(self, inputs: Sample, place: int, state: Sequence[Array]) -> None:
        super().__init__(inputs)
        self.place, self.state = place, state
        self.lead_in: Sequence[Sample] = ()
        """The calls before it that are run first, so that it meets the errors which they leave in the state."""


_USUAL_SIZE = 32
_LARGE, _LARGEST_INTEGER = 100, 9
_LONGEST_SETTING = 8
_NARROW_INTEGERS = ("int8", "uint8", "int16", "uint16", "uint32", "uint64")
_ON_NUMBERS = UNARY | BROADCASTING | {"Concat"}


def sample_rounds(graph: Graph, seed: int = 0) -> Iterator[list[Sample]]:
    """Sets of samples to try in turn, because a model does not say which sizes and integers it accepts."""
    has_integers = any(value.dtype.kind in "iu" for value in graph.inputs)
    for integer in (None, 1, 0) if has_integers else (None,):
        for sizes in choices_of_sizes(graph):
            yield random_samples(graph, seed, sizes, integer)


def random_samples(
    graph: Graph, seed: int = 0, open_size: int | OpenSizes = _USUAL_SIZE, integer: int | None = None
) -> list[Sample]:
    """Three samples: standard normal, in [0, 1), and wide enough to reach the bounds of clipped activations."""
    rng = np.random.default_rng(seed)
    divides, batches = _divides_integers(graph), batch_sizes(graph)

    def size_of(name: str, batch: int) -> int:
        if isinstance(open_size, int):
            return batch if name in batches else open_size
        return open_size.get(name, batch if name in batches else _USUAL_SIZE)

    samples = []
    for kind, batch in enumerate((1, 1 if graph.state else 2, 1)):
        sample = []
        for value in graph.inputs:
            shape = [evaluate(dim, functools.partial(size_of, batch=batch)) for dim in input_dims(value)]
            if value.dtype.kind in "iu":
                low = int(divides)
                drawn = rng.integers(low, max(_integer_bound(value), low + 1), shape)
                if named := _compared_with(value)[kind : kind + 1]:
                    drawn = np.full(shape, named[0])
                sample.append(np.asarray(drawn if integer is None else np.full(shape, integer), value.dtype))
            elif value.dtype.kind == "f" and not value.quant and (tables := _tables_looked_up(value)):
                sample.append(np.asarray(rng.integers(0, min(tables), shape), value.dtype))
            else:
                sample.append(_random_array(rng, value, shape, kind))
        samples.append(sample)
    return samples


def edge_samples(graph: Graph, like: Sample, seed: int = 0) -> list[Sample]:
    """Zeros, large numbers and negative ones, in the shapes of a sample that the model takes."""
    rng = np.random.default_rng(seed)
    # What a float becomes in an integer that cannot hold it is not defined.
    overflows = any(
        node.op == "Cast" and node.inputs[0].dtype.kind == "f" and node.output.dtype.name in _NARROW_INTEGERS
        for node in graph.nodes
    )
    divides, samples = _divides_integers(graph), []
    for sign in (0,) if overflows else (0, 1, -1):
        sample = []
        for value, usual in zip(graph.inputs, like, strict=True):
            if value.container is not None or value.dtype.kind not in "iuf" or _is_setting(value):
                sample.append(usual)
            elif value.dtype.kind == "f" and not _tables_looked_up(value):
                drawn = rng.standard_normal(usual.shape)
                sample.append(np.asarray(drawn * _LARGE if sign > 0 else 3 * sign * np.abs(drawn), usual.dtype))
            elif divides and not sign:
                sample.append(usual)
            else:
                whole = rng.integers(1, _LARGEST_INTEGER + 1, usual.shape) * sign
                if value.dtype.kind != "i" or not _is_only_a_number(value):
                    whole = np.minimum(np.abs(whole), min(_tables_looked_up(value), default=_LARGEST_INTEGER + 1) - 1)
                sample.append(np.asarray(whole, usual.dtype))
        samples.append(sample)
    return samples


def _divides_integers(graph: Graph) -> bool:
    return any(
        node.op in ("Div", "Mod") and node.output.dtype.kind in "iu" and not node.inputs[1].is_constant
        for node in graph.nodes
    )


def _is_setting(value: Value) -> bool:
    """A few numbers on which the size of a result may depend, such as the scales of a Resize."""
    readers = [node for node in readers_of(value, lambda node: node.op in _ON_NUMBERS or moves(node)) if node]
    is_short = value.is_static and value.elements <= _LONGEST_SETTING
    return is_short and any(node.is_opaque or not node.output.is_static for node in (*value.uses, *readers))


def _is_only_a_number(value: Value) -> bool:
    """Whether integers are computed with, and never serve as indices or sizes."""
    pending, seen = [value], {value}
    for current in pending:
        for node in current.uses:
            is_data = node.op in MOVEMENT | REDUCTIONS | {"CumSum"} and current not in node.inputs[1:]
            if not (is_data or node.op in _ON_NUMBERS or node.op == "MatMul"):
                return False
            pending += [y for y in node.outputs if y.dtype.kind in "iu" and y not in seen]
            seen.update(node.outputs)
    return True


def _random_array(rng: np.random.Generator, value: Value, shape: list[int], kind: int) -> Array:
    if value.quant:
        low, high = value.quant.limits
        return value.to_real(np.asarray(rng.integers(low, high + 1, shape), value.quant.dtype))
    if value.dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if value.dtype.kind == "O":
        return np.asarray(rng.integers(0, 10, shape)).astype(str).astype(object)
    drawn = rng.standard_normal(shape) if kind == 0 else rng.random(shape) if kind == 1 else rng.uniform(-12, 12, shape)
    return np.asarray(drawn).astype(value.dtype)


def _compared_with(value: Value) -> list[int]:
    """The numbers that a setting such as a sample rate is tested for, so that those branches are taken too."""
    readers = [node for cast in value.uses if cast.op == "Cast" for node in cast.output.uses]
    tests = [node for node in (*value.uses, *readers) if node.op == "Equal" and value.is_static and value.elements == 1]
    return [int(other.scalar) for node in tests for other in node.inputs if other.scalar is not None]


def _classes(node: Node) -> int:
    """The length of a one-hot code, which may be spelled as a comparison with every class."""
    if node.op == "OneHot":
        return int(node.inputs[1].scalar or 0)
    listed = [value.array for value in node.inputs if value.is_constant and value.elements > 2]
    return int(listed[0].max()) + 1 if listed else 0


def _integer_bound(value: Value) -> int:
    """Indices stay inside the table that they look up, pixels span their range, and anything else is 0 or 1."""
    bound = min(_tables_looked_up(value), default=256 if value.dtype.itemsize == 1 else 2)
    return min(bound, int(np.iinfo(value.dtype).max) + 1)


def _tables_looked_up(value: Value) -> list[int]:
    """The lengths of the tables, one-hot codes and sequences that a value indexes. It may be a whole float."""
    tables, stack, seen = [], [value], {value}
    while stack:
        current = stack.pop()
        for node in current.uses:
            if node.op == "Gather" and node.inputs[1] is current and node.inputs[0].is_static:
                tables.append(node.inputs[0].size(node.attrs["axis"]))
            elif node.op in RECURRENT and node.argument(LENGTHS) is current:
                steps = (node.inputs[0].dims or ("open",))[0]
                tables.append(1 + (steps if isinstance(steps, int) else _USUAL_SIZE))
            elif node.op in ("Equal", "OneHot") and current.dtype.kind in "iu" and (classes := _classes(node)):
                tables.append(classes)
            elif (node.op in MOVEMENT or node.op == "Cast") and node.inputs[0] is current and node.output not in seen:
                seen.add(node.output)
                stack.append(node.output)
    return [length for length in tables if length > 0]
