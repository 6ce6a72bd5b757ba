"""Sizes that are computed at run time, as sums of multiples, so that it shows when they differ by a constant."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

import numpy as np

from tensorferry.ir import Dim, Value
from tensorferry.ir.folding import SMALL, known_elements
from tensorferry.ir.semantics.families import MOVEMENT
from tensorferry.ir.semantics.kernels import KERNELS, apply_kernel

Term = None | str | tuple[Value, int]
"""None is the number 1, a name is an open size, and a pair is an element of which nothing more can be told."""

_MOST_STEPS = 200


def terms(value: Value, index: int, sizes: Collection[Dim] = ()) -> Counter[Term]:
    """An element of a short integer tensor, as the factor of each term. `sizes` are not taken apart any further."""
    found: Counter[Term] = Counter()
    work = [(value, index, 1)]
    for value, index, factor in work:
        element = None if (known := known_elements(value)) is None else known.flat[index]
        if isinstance(element, int):
            found[None] += factor * element
        elif element not in sizes and len(work) < _MOST_STEPS and (parts := _parts(value, index)):
            work += [(part, place, factor * more) for part, place, more in parts]
        else:
            found[element or (value, index)] += factor
    return found


def constant_of(total: Counter[Term]) -> int | None:
    return None if any(factor for term, factor in total.items() if term is not None) else total[None]


def _parts(value: Value, index: int) -> list[tuple[Value, int, int]]:
    """The elements that one is the sum of, each with a factor."""
    node = value.producer
    if not node or not all(v.is_static and v.dtype.kind == "i" and v.elements <= SMALL for v in (value, *node.inputs)):
        return []
    places = [np.arange(v.elements).reshape(v.static_shape) for v in node.inputs]
    if node.op == "Cast":
        return [(node.inputs[0], index, 1)] if value.dtype.itemsize >= 4 else []
    if node.op == "Concat":
        owners = apply_kernel(node, [np.full_like(own, number) for number, own in enumerate(places)])[0]
        return [(node.inputs[owners.flat[index]], int(apply_kernel(node, places)[0].flat[index]), 1)]
    if node.op in MOVEMENT and node.op in KERNELS and all(v.is_constant for v in node.inputs[1:]):
        moved = apply_kernel(node, [places[0], *(v.data if v else None for v in node.arguments[1:])])
        return [(node.inputs[0], int(np.ravel(moved[node.outputs.index(value)])[index]), 1)]
    if node.op not in ("Add", "Mul", "Sub"):
        return []
    (x, y), (i, j) = node.inputs, (int(np.broadcast_to(own, value.static_shape).flat[index]) for own in places)
    if node.op != "Mul":
        return [(x, i, 1), (y, j, 1 if node.op == "Add" else -1)]
    return [(x, i, y.ints()[j])] if y.is_constant else [(y, j, x.ints()[i])] if x.is_constant else []
