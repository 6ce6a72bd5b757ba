"""Numbers to try for a model's open sizes, and how much memory a run with them takes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tensorferry.ir import Graph, Shape, Value
from tensorferry.ir.dims import Dim, evaluate, free_sizes
from tensorferry.ir.semantics.families import RECURRENT

OpenSizes = Mapping[str, int]

_LENGTHS = (32, 64, 224, 256, 512, 3, 1)
"""What to try for open sizes other than the batch, until the model takes one."""
_STEP = 32
"""Between the numbers for different sizes. The strides of most networks divide it."""
_SHORT = 4
"""The length, and the step, for a model whose tensors are large even so."""
_MOST_SUMMED = 4
_SECOND_OF_SOUND, _MOST_OPEN_CELLS = 16000, 2**18
_MODEST_BYTES, _MOST_BYTES = 2**27, 2**31


def batch_sizes(graph: Graph) -> set[Dim]:
    """The first axes of the inputs. Where a recurrent layer takes one as time, its batch is the axis after."""
    sequences = [dims for node in graph.nodes if node.op in RECURRENT and (dims := node.inputs[0].dims)]
    firsts = {value.dims[0] for value in graph.inputs if value.dims}
    return firsts - {dims[0] for dims in sequences} | {dims[1] for dims in sequences if dims[0] in firsts}


def choices_of_sizes(graph: Graph) -> Iterator[OpenSizes]:
    """For all but the batch. Different sizes come before equal ones, which would hide a swap of height and width."""
    dims = (size for value in graph.inputs for dim in input_dims(value) for size in free_sizes(dim))
    batches = batch_sizes(graph)
    names = [name for name in dict.fromkeys(dims) if name not in batches]
    if graph.example_sizes or not names:
        yield graph.example_sizes
    if not names:
        return
    if bytes_of_results(graph, _different(names, _LENGTHS[0], _STEP)) > _MODEST_BYTES:
        yield from _arrangements(names, _SHORT, _SHORT)
    most_open = max(sum(isinstance(dim, str) for dim in input_dims(value)[1:]) for value in graph.inputs)
    is_signal = all(value.dtype.kind == "f" for value in graph.inputs if names[0] in input_dims(value))
    for length in (*_LENGTHS, *([_SECOND_OF_SOUND] if len(names) == most_open == 1 and is_signal else [])):
        if length <= _LENGTHS[0] or length**most_open <= _MOST_OPEN_CELLS:
            choices = _arrangements(names, length, _STEP)
            yield from (sizes for sizes in choices if bytes_of_results(graph, sizes) <= _MOST_BYTES)


def _different(names: Sequence[str], length: int, step: int) -> dict[str, int]:
    return {name: length + step * (place % 3) for place, name in enumerate(names)}


def _arrangements(names: Sequence[str], length: int, step: int) -> Iterator[OpenSizes]:
    if len(names) > 1 and length >= step:
        yield (different := _different(names, length, step))
        # Such as a mask that is as long as a cache and the new tokens together.
        summed = names[:_MOST_SUMMED] if length == step else ()
        for total in reversed(summed):
            for first, second in itertools.combinations([name for name in summed if name != total], 2):
                yield {**different, total: different[first] + different[second]}
    yield dict.fromkeys(names, length)
    # The same, where each part of a cache has a name of its own.
    for total in names[:_MOST_SUMMED] if length == step and len(names) > _MOST_SUMMED else ():
        yield {**dict.fromkeys(names, length), total: 2 * length}


def input_dims(value: Value) -> Shape:
    """An input of unknown rank is tried as an image."""
    return (1, "height", "width", 3) if value.dims is None else value.dims


def sizes_in(graph: Graph, shapes: Iterable[Sequence[int]]) -> OpenSizes:
    """The open sizes of inputs that have these shapes."""
    pairs = (zip(value.dims or (), shape, strict=False) for value, shape in zip(graph.inputs, shapes, strict=True))
    return {dim: size for pair in pairs for dim, size in pair if isinstance(dim, str)}


def bytes_of_results(graph: Graph, sizes: OpenSizes) -> int:
    """An estimate for all the results of one call. Of the axes that cannot be told, one is taken to be long."""
    longest, total = max(sizes.values(), default=1), 0
    batches = batch_sizes(graph)
    for value in (value for node in graph.nodes for value in node.outputs):
        is_unknown = any(
            size not in sizes and size not in batches for dim in value.dims or () for size in free_sizes(dim)
        )
        elements = math.prod(max(evaluate(dim, lambda name: sizes.get(name, 1)), 1) for dim in value.dims or ())
        total += elements * value.dtype.itemsize * (longest if is_unknown else 1)
    return total
