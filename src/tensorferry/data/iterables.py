"""Samples from Python objects. An iterable is read once, into temporary files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorferry.data.arrays import Spool, StoredArray
from tensorferry.data.columns import ArrayPart, Column, array_part, positional_keys
from tensorferry.data.slots import Slot
from tensorferry.errors import TensorferryError, first_line
from tensorferry.ir import Array

SOURCE = "the data"


def named_arrays(item: Any, slots: Sequence[Slot], source: str = SOURCE) -> dict[str, Array]:
    """An array, arrays by name, arrays in the order of the inputs, or a pair of any of those and labels."""
    is_listed = isinstance(item, list | tuple)
    if is_listed and len(item) == 2 and (isinstance(item[0], Mapping) or (len(slots) == 1 and np.ndim(item[0]))):
        is_pair = isinstance(item, tuple) or not isinstance(item[0], list)
        if is_pair:
            return {**named_arrays(item[0], slots, source), "labels": _array(item[1], source)}
    if is_listed and len(item) == len(slots) and (len(slots) > 1 or np.ndim(item[0])):
        item = dict(zip(positional_keys(len(item)), item, strict=True))
    named = item if isinstance(item, Mapping) else {"x": item}
    return {str(key): _array(value, source) for key, value in named.items()}


def _array(item: Any, source: str) -> Array:
    try:
        array = np.asarray(item.detach().cpu() if hasattr(item, "detach") else item)
    except (TypeError, ValueError) as error:
        raise TensorferryError(f"{source} is no array: {first_line(error)}") from None
    if array.dtype.hasobject and not all(isinstance(element, str) for element in array.flat):
        raise TensorferryError(f"{source} is no array of numbers, but a {type(item).__name__}")
    return array.astype(str) if array.dtype.hasobject else array


def spooled_parts(
    items: Iterable[Any], slots: Sequence[Slot], *, keeps_batches_apart: bool = False
) -> tuple[list[ArrayPart], list[Spool]]:
    """Consecutive items of equal shapes become one part, so that nothing is held for each of them.

    For a model with state, an item of several samples is a stream of its own.
    """
    spools = {key: Spool() for key in ("labels", *positional_keys(len(slots)))}
    runs: list[tuple[ArrayPart, dict[str, StoredArray]]] = []
    previous: object = None
    for number, item in enumerate(items):
        source = f"item {number} of {SOURCE}"
        part = array_part(source, named_arrays(item, slots, source), slots)
        arrays = dict(zip(positional_keys(len(slots)), (_rows(column, part) for column in part.columns), strict=True))
        if isinstance(part.labels, np.ndarray):
            arrays["labels"] = part.labels
        kind = [column.fit[::2] for column in part.columns], [(a.shape[1:], a.dtype) for a in arrays.values()]
        if kind != previous or (keeps_batches_apart and part.count > 1):
            runs.append((part, {}))
        previous, stored = kind, runs[-1][1]
        stored.update({key: spools[key].add(array, stored.get(key)) for key, array in arrays.items()})
    parts: list[ArrayPart] = []
    for part, stored in runs:
        columns = [
            Column(array, column.slot, column.fit._replace(rows=column.fit.rows or 1))
            for array, column in zip(stored.values(), part.columns, strict=False)
        ]
        parts.append(
            ArrayPart(SOURCE, columns, stored.get("labels"), parts[-1].first + parts[-1].count if parts else 0)
        )
    return parts, list(spools.values())


def _rows(column: Column, part: ArrayPart) -> Array:
    rows = np.asarray(column.array) if column.fit.rows else np.asarray(column.array)[np.newaxis]
    return rows if column.count == part.count else np.concatenate([rows] * part.count)
