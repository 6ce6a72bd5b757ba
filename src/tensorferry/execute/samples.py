"""Seeded inputs for checking a model when the user gives none."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from tensorferry.ir import Array, Graph, Node, Value
from tensorferry.ir.semantics.families import MOVEMENT

Sample = list[Array]
"""One array of real numbers for each input."""

_OPEN_SIZES = (32, 64, 224, 256, 512, 3, 1)
"""What to try for open dimensions other than the batch, until the model takes one."""
_STEP = 32
"""Between the sizes of different open dimensions. The strides of most networks divide it."""
_MOST_SUMMED = 4
_SECOND_OF_SOUND, _MOST_OPEN_CELLS = 16000, 2**18


def sample_rounds(graph: Graph, seed: int = 0) -> Iterator[list[Sample]]:
    """Sets of samples to try in turn, because a model does not say which sizes and integers it accepts."""
    has_integers = any(value.dtype.kind in "iu" for value in graph.inputs)
    for integer in (None, 1, 0) if has_integers else (None,):
        for sizes in _choices_of_sizes(graph):
            yield random_samples(graph, seed, sizes, integer)


def _choices_of_sizes(graph: Graph) -> Iterator[int | dict[str, int]]:
    """Different sizes come before equal ones, which would hide a swap of height and width."""
    batches = {value.dims[0] for value in graph.inputs if value.dims}
    dims = (dim for value in graph.inputs for dim in value.dims or ())
    names = list(dict.fromkeys(dim for dim in dims if isinstance(dim, str) and dim not in batches))
    most_open = max(map(_open_axes, graph.inputs), default=0)
    for size in _OPEN_SIZES if most_open else _OPEN_SIZES[:1]:
        if size > _OPEN_SIZES[0] and size**most_open > _MOST_OPEN_CELLS:
            continue
        if len(names) > 1 and size >= _STEP:
            different = {name: size + _STEP * (place % 3) for place, name in enumerate(names)}
            yield different
            if size == _OPEN_SIZES[0]:
                # Such as a mask that is as long as a cache and the new tokens together.
                for total in reversed(names[:_MOST_SUMMED]):
                    for first, second in itertools.combinations([n for n in names[:_MOST_SUMMED] if n != total], 2):
                        yield {**different, total: different[first] + different[second]}
        yield size
    if (
        most_open == 1
        and len(names) == 1
        and all(value.dtype.kind == "f" for value in graph.inputs if names[0] in (value.dims or ()))
    ):
        yield _SECOND_OF_SOUND


def _open_axes(value: Value) -> int:
    return 2 if value.dims is None else sum(isinstance(dim, str) for dim in value.dims[1:])


def random_samples(
    graph: Graph, seed: int = 0, open_size: int | Mapping[str, int] = 32, integer: int | None = None
) -> list[Sample]:
    """Three samples: standard normal, in [0, 1), and wide enough to reach the bounds of clipped activations."""
    rng = np.random.default_rng(seed)
    divides = any(node.op in ("Div", "Mod") and node.output.dtype.kind in "iu" for node in graph.nodes)
    batches = {value.dims[0] for value in graph.inputs if value.dims}

    def size_of(name: str) -> int:
        return open_size if isinstance(open_size, int) else open_size.get(name, _OPEN_SIZES[0])

    samples = []
    for kind, batch in enumerate((1, 1 if graph.state else 2, 1)):
        sample = []
        for value in graph.inputs:
            dims = (1, "", "", 3) if value.dims is None else value.dims
            shape = [dim if isinstance(dim, int) else batch if dim in batches else size_of(dim) for dim in dims]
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
    """The lengths of the tables and one-hot codes that a value indexes. It may be a float that holds whole numbers."""
    tables, stack, seen = [], [value], {value}
    while stack:
        current = stack.pop()
        for node in current.uses:
            if node.op == "Gather" and node.inputs[1] is current and node.inputs[0].is_static:
                tables.append(node.inputs[0].size(node.attrs["axis"]))
            elif node.op in ("Equal", "OneHot") and current.dtype.kind in "iu" and (classes := _classes(node)):
                tables.append(classes)
            elif (node.op in MOVEMENT or node.op == "Cast") and node.inputs[0] is current and node.output not in seen:
                seen.add(node.output)
                stack.append(node.output)
    return [length for length in tables if length > 0]
