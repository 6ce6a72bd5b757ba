"""Seeded inputs for checking a model when the user gives none."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorferry.ir import Array, Graph, Node, Value
from tensorferry.ir.semantics.families import MOVEMENT

Sample = list[Array]
"""One array of real numbers for each input."""

_OPEN_SIZES = (32, 64, 224, 256, 512, 3, 1)
"""What to try for open dimensions other than the batch, until the model takes one."""
_SECOND_OF_SOUND, _MOST_OPEN_CELLS = 16000, 2**18


def sample_rounds(graph: Graph, seed: int = 0) -> Iterator[list[Sample]]:
    """Sets of samples to try in turn, because a model does not say which sizes and integers it accepts."""
    most_open = max((_open_axes(value) for value in graph.inputs), default=0)
    sizes = (*_OPEN_SIZES, _SECOND_OF_SOUND) if most_open == 1 else _OPEN_SIZES if most_open else _OPEN_SIZES[:1]
    has_integers = any(value.dtype.kind in "iu" for value in graph.inputs)
    for integer in (None, 1, 0) if has_integers else (None,):
        for size in sizes:
            if size <= _OPEN_SIZES[0] or size**most_open <= _MOST_OPEN_CELLS:
                yield random_samples(graph, seed, size, integer)


def _open_axes(value: Value) -> int:
    return 2 if value.dims is None else sum(isinstance(dim, str) for dim in value.dims[1:])


def random_samples(graph: Graph, seed: int = 0, open_size: int = 32, integer: int | None = None) -> list[Sample]:
    """Three samples: standard normal, in [0, 1), and wide enough to reach the bounds of clipped activations."""
    rng = np.random.default_rng(seed)
    divides = any(node.op in ("Div", "Mod") and node.output.dtype.kind in "iu" for node in graph.nodes)
    batches = {value.dims[0] for value in graph.inputs if value.dims}
    samples = []
    for kind, batch in enumerate((1, 1 if graph.state else 2, 1)):
        sample = []
        for value in graph.inputs:
            dims = (1, "", "", 3) if value.dims is None else value.dims
            shape = [dim if isinstance(dim, int) else batch if dim in batches else open_size for dim in dims]
            if value.dtype.kind in "iu":
                low = int(divides)
                drawn = rng.integers(low, max(_integer_bound(value), low + 1), shape)
                if named := _compared_with(value)[kind : kind + 1]:
                    drawn = np.full(shape, named[0])
                sample.append(np.asarray(drawn if integer is None else np.full(shape, integer), value.dtype))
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
    tables, stack = [], [value]
    while stack:
        current = stack.pop()
        for node in current.uses:
            if node.op == "Gather" and node.inputs[1] is current and node.inputs[0].is_static:
                tables.append(node.inputs[0].size(node.attrs["axis"]))
            elif node.op in ("Equal", "OneHot") and (classes := _classes(node)):
                tables.append(classes)
            elif (node.op in MOVEMENT or node.op == "Cast") and node.output.dtype.kind in "iu":
                stack.append(node.output)
    bound = min(tables, default=256 if value.dtype.itemsize == 1 else 2)
    return min(bound, int(np.iinfo(value.dtype).max) + 1)
