"""Giving two models the same inputs, whatever their order and layout."""

from __future__ import annotations

from typing import NamedTuple

from tensorferry.errors import TensorferryError
from tensorferry.execute.samples import Sample
from tensorferry.ir import Graph, Quantization, Shape, Value
from tensorferry.ir.types import (
    Perm,
    channels_first_perm,
    channels_last_perm,
    compatible,
    format_shape,
    inverse,
    permuted,
)
from tensorferry.ir.walks import moves, readers_of
from tensorferry.rewrite.layout.images import image_layouts


class _Link(NamedTuple):
    """One of their inputs is ours at `place`, transposed by `perm` or reshaped to `shape`."""

    place: int
    perm: Perm | None = None
    shape: tuple[int, ...] | None = None


def _source_dims(value: Value) -> Shape | None:
    perm = value.origin and value.origin.perm
    return permuted(value.dims, inverse(perm)) if perm and value.dims else value.dims


def _first_rounding(value: Value) -> Quantization | None:
    readers = readers_of(value, lambda node: (moves(node) or node.op == "Requantize") and not node.output.quant)
    rounder = readers[0] if len(readers) == 1 else None
    return value.quant or (rounder.output.quant if rounder and (moves(rounder) or rounder.op == "Requantize") else None)


class InputAlignment:
    def __init__(self, ours: Graph, theirs: Graph) -> None:
        self._ours = ours.inputs
        self._layouts = {**image_layouts(ours), **image_layouts(theirs)}
        self._links: list[_Link] = []
        self._theirs = theirs.inputs
        self.common = ours.copy()
        """Our graph, with its open inputs as fixed as theirs are, and a batch of one."""
        labels = [value.label for value in ours.inputs]
        for position, value in enumerate(theirs.inputs):
            is_named = all(other.label in labels for other in theirs.inputs)
            places = [labels.index(value.label)] if is_named else [position, *range(len(labels))]
            free = [p for p in places if p < len(labels) and all(link.place != p for link in self._links)]
            link = next(filter(None, (self._link(place, value) for place in free)), None)
            if link is None:
                problems = [
                    f"{side} takes {', '.join(f'{v.label} ({format_shape(v.dims)})' for v in graph.inputs)}"
                    for side, graph in zip("AB", (ours, theirs), strict=True)
                ]
                raise TensorferryError("the models do not take the same inputs", problems=problems)
            self._links.append(link)
            self._narrow(self.common.inputs[link.place], _source_dims(value), link)

    def _link(self, place: int, theirs: Value) -> _Link | None:
        ours, dims = self._ours[place], _source_dims(theirs)
        if ours.dims is None or dims is None:
            return _Link(place)
        perms = [tuple(range(ours.rank))]
        perms += [channels_first_perm(ours.rank), channels_last_perm(ours.rank)] if ours.rank > 2 else []
        if ours in self._layouts and theirs in self._layouts and not (theirs.origin and theirs.origin.perm):
            perms.insert(0, permuted(inverse(self._layouts[ours]), self._layouts[theirs]))
        if (perm := next((p for p in perms if compatible(permuted(ours.dims, p), dims)), None)) is not None:
            return _Link(place, perm)
        if ours.elements == theirs.elements and all(isinstance(dim, int) for dim in (*ours.dims[1:], *dims[1:])):
            return _Link(place, None, tuple(dim if isinstance(dim, int) else 1 for dim in dims))
        return None

    @staticmethod
    def _narrow(value: Value, dims: Shape | None, link: _Link) -> None:
        if dims is not None and link.shape is None:
            theirs = permuted(dims, inverse(link.perm)) if link.perm else dims
            pairs = zip(value.dims or theirs, theirs, strict=True)
            value.dims = tuple(other if isinstance(other, int) else own for own, other in pairs)
        if value.dims and isinstance(value.dims[0], str):
            value.dims = (1, *value.dims[1:])

    def with_ranges(self) -> Graph:
        """`common`, with inputs that are quantized wherever either model's are, for drawing samples that both take."""
        graph = self.common.copy()
        for link, theirs in zip(self._links, self._theirs, strict=True):
            value = graph.inputs[link.place]
            quant = _first_rounding(value) or _first_rounding(theirs)
            value.quant = quant if quant and quant.axis is None and value.dtype == "float32" else value.quant
        return graph

    def adapt(self, sample: Sample) -> Sample:
        """Our inputs as theirs."""
        arrays = [sample[place].transpose(perm) if perm else sample[place] for place, perm, _ in self._links]
        return [x if link.shape is None else x.reshape(link.shape) for x, link in zip(arrays, self._links, strict=True)]
