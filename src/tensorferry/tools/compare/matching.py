"""Which tensor of one model is which of another: by name where names survive, and else by their numbers."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorferry.ir import Array, Graph, Value
from tensorferry.ir.semantics.families import WEIGHTED
from tensorferry.ir.semantics.registry import MACS
from tensorferry.ir.types import Perm

Seen: TypeAlias = Mapping[Value, Sequence[Array]]
"""For each tensor, its real numbers for each sample, in the source's layout."""

_PROBES = 2048
_ALIKE = 0.1
"""A distance below which two tensors are taken for one wherever they lie. Unrelated ones have about 1."""
_RELATED = 0.5
_EQUAL = 1e-9
_MOST_AXES_PERMUTED = 4
_CANDIDATES = 8
_REACH = 48
"""How many tensors before and after its own place a tensor is held against."""
_AT_ONCE, _PROBES_KEPT = 32, 1024


class Match(NamedTuple):
    """`theirs`, transposed by `perm` and reshaped, holds what `ours` does."""

    ours: Value
    theirs: Value
    perm: Perm | None = None

    def arranged(self, array: Array, like: Array) -> Array:
        if array.size != like.size:
            return array
        return (array.transpose(self.perm) if self.perm else array).reshape(like.shape)


def _perms(ours: tuple[int, ...], theirs: tuple[int, ...]) -> Iterator[Perm | None]:
    yield None
    axes = [axis for axis, size in enumerate(theirs) if size != 1]
    units, wanted = [axis for axis, size in enumerate(theirs) if size == 1], [size for size in ours if size != 1]
    for order in itertools.permutations(axes) if len(axes) <= _MOST_AXES_PERMUTED else ():
        if list(order) != axes and [theirs[axis] for axis in order] == wanted:
            yield (*units, *order)


def _probe(arrays: Sequence[Array], perm: Perm | None) -> Array:
    """The same few elements of any tensor of this size."""
    picked = []
    for array in arrays:
        is_small = array.size <= _PROBES
        places = slice(None) if is_small else np.random.default_rng(0).integers(array.size, size=_PROBES)
        picked.append((array.transpose(perm) if perm else array).flat[places])
    return np.nan_to_num(np.concatenate(picked).astype(np.float64), posinf=0, neginf=0)


def _rivals(ours: Seen, theirs: Seen, depth: Mapping[Value, int] | None) -> Iterator[tuple[list[Value], list[Value]]]:
    """Some of `ours` of one shape, with those of `theirs` that have their size.

    Given the `depth` of both, of very many only the namesakes and those about as deep, so that the cost is linear.
    """
    by_shapes, by_sizes, namesakes = defaultdict(list), defaultdict(list), {}
    for value, arrays in ours.items():
        by_shapes[tuple(array.shape for array in arrays)].append(value)
    for value, arrays in theirs.items():
        by_sizes[sizes := tuple(array.size for array in arrays)].append(value)
        namesakes[value.label, sizes] = value
    for shapes, values in by_shapes.items():
        others = by_sizes[sizes := tuple(map(math.prod, shapes))]
        if depth is None or len(others) <= 2 * _REACH:
            yield values, others
            continue
        values, others = (sorted(side, key=depth.__getitem__) for side in (values, others))
        for start in range(0, len(values), _AT_ONCE):
            some = values[start : start + _AT_ONCE]
            middles = {bisect.bisect_left(others, depth[value], key=depth.__getitem__) for value in some}
            near = [other for middle in sorted(middles) for other in others[max(middle - _REACH, 0) : middle + _REACH]]
            named = filter(None, (namesakes.get((value.label, sizes)) for value in some))
            yield some, list(dict.fromkeys([*near, *named]))


def distances(
    ours: Seen, theirs: Seen, depth: Mapping[Value, int] | None = None
) -> Iterator[tuple[Value, list[tuple[float, Match]]]]:
    """For each of `ours`, those of `theirs` that have its size, each in its best layout, the nearest first."""

    @functools.lru_cache(_PROBES_KEPT)
    def probe_of(other: Value, perm: Perm | None) -> Array:
        return _probe(theirs[other], perm)

    for values, others in _rivals(ours, theirs, depth):
        shape = ours[values[0]][0].shape
        forms = [(other, perm) for other in others for perm in _perms(shape, theirs[other][0].shape)]
        if not forms:
            continue
        a = np.stack([_probe(ours[value], None) for value in values])
        z = np.stack([probe_of(other, perm) for other, perm in forms])
        energy = np.einsum("ij,ij->i", a, a)[:, None] + np.einsum("ij,ij->i", z, z)
        table = np.maximum((energy - 2 * a @ z.T) / np.where(energy > 0, energy, 1), _EQUAL)
        for value, row in zip(values, table, strict=True):
            best: dict[Value, tuple[float, Match]] = {}
            for place in np.argsort(row, kind="stable").tolist():
                other, perm = forms[place]
                if other not in best:
                    best[other] = float(row[place]), Match(value, other, perm)
            yield value, list(best.values())


def match_outputs(ours: Seen, theirs: Seen) -> list[Match]:
    """By name; the others by their numbers; and what is left by position."""
    found: dict[Value, Match] = {}
    ranked = [pair for _, row in distances(ours, theirs) for pair in row]
    ranked.sort(key=lambda pair: (pair[1].ours.label != pair[1].theirs.label, min(pair[0], _RELATED)))
    labels = {value.label: value for value in theirs}
    names = [Match(value, labels[value.label]) for value in ours if value.label in labels]
    places = list(map(Match, ours, theirs)) if len(ours) == len(theirs) else []
    is_named = [match for _, match in ranked if match.ours.label == match.theirs.label]
    for match in (*is_named, *names, *(match for _, match in ranked), *places):
        if match.ours not in found and all(match.theirs is not other.theirs for other in found.values()):
            found[match.ours] = match
    return [found[value] for value in ours if value in found]


class _Structure:
    """What every converter keeps: what comes before what, and how many layers with weights lead to a tensor."""

    def __init__(self, graph: Graph) -> None:
        self.depth: dict[Value, int] = defaultdict(int)
        self.place: dict[Value, int] = {}
        self._ancestors: dict[Value, int] = defaultdict(int)
        for number, node in enumerate(graph.nodes):
            depth = max((self.depth[value] for value in node.inputs), default=0)
            ancestors = 1 << number
            for value in node.inputs:
                ancestors |= self._ancestors[value]
            for value in node.outputs:
                self.depth[value] = depth + (node.op in MACS or node.op in WEIGHTED)
                self.place[value], self._ancestors[value] = number, ancestors

    def precedes(self, early: Value, late: Value) -> bool:
        return early.producer is not late.producer and bool(self._ancestors[late] >> self.place[early] & 1)


def match_layers(graphs: tuple[Graph, Graph], ours: Seen, theirs: Seen, fixed: Sequence[Match]) -> list[Match]:
    """Pairs beside the `fixed` ones, each tensor in one at most, that keep the order of both graphs."""
    a, z = map(_Structure, graphs)
    candidates = []
    for value, row in distances(ours, theirs, defaultdict(int, {**a.depth, **z.depth})):
        plausible = []
        for distance, match in row:
            is_level, is_named = a.depth[value] == z.depth[match.theirs], value.label == match.theirs.label
            if is_level or distance < (_RELATED if is_named else _ALIKE):
                # Among unrelated numbers the last tensor of a layer is the best guess, since fusing keeps it.
                lateness = (-a.place[value], -z.place[match.theirs])
                plausible.append(((not is_named, min(distance, _RELATED), not is_level, *lateness), match))
        candidates += sorted(plausible, key=lambda pair: pair[0])[:_CANDIDATES]

    def place_of(match: Match) -> int:
        return a.place[match.ours]

    matches = sorted(fixed, key=place_of)
    taken = {value for match in fixed for value in match[:2]}
    for _, new in sorted(candidates, key=lambda pair: pair[0]):
        if new.ours not in taken and new.theirs not in taken:
            middle = bisect.bisect(matches, place_of(new), key=place_of)
            crosses = any(
                (a.precedes(new.ours, old.ours) and z.precedes(old.theirs, new.theirs))
                or (a.precedes(old.ours, new.ours) and z.precedes(new.theirs, old.theirs))
                for old in matches[max(middle - _REACH, 0) : middle + _REACH]
            )
            if not crosses:
                matches.insert(middle, new)
                taken.update((new.ours, new.theirs))
    return matches
