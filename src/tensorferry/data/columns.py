"""Samples from arrays: one array for each input, and perhaps one of labels."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorferry.data.arrays import Rows
from tensorferry.data.dataset import Batch, Part
from tensorferry.data.slots import Fit, Slot
from tensorferry.errors import TensorferryError
from tensorferry.ir import Array, Quantization

LABEL_NAME = re.compile(r"(?:y|labels?|class(?:es)?|targets?)(?:[_ ]\w+)?", re.IGNORECASE)
_NUMBERED_STEMS = ("arr_", "in", "x")


class Column(NamedTuple):
    array: Rows
    slot: Slot
    fit: Fit

    @property
    def count(self) -> int:  # type: ignore[override]
        return -(-self.array.shape[0] // self.fit.rows) if self.fit.rows else 1

    def read(self, start: int, stop: int, source: str) -> Array:
        """The samples along a new first axis."""
        fit, rows = self.fit, self.fit.rows
        if rows:
            block = _filled(self.array[start * rows : stop * rows], (stop - start) * rows)
        else:
            block = (self.array if isinstance(self.array, np.ndarray) else self.array[:])[np.newaxis]
        block = (block.transpose(fit.perm) if fit.perm else block).reshape(stop - start, *fit.shape)
        if fit.is_resized:
            resize = self.slot.resizing.apply_to_array
            block = self.slot.from_channels_last(np.array([[resize(image) for image in batch] for batch in block]))
        return self.slot.prepare(block, source)


def _filled(rows: Array, count: int) -> Array:
    return rows if len(rows) == count else rows[np.minimum(np.arange(count), len(rows) - 1)]


class ArrayPart(Part):
    """An input that is given one sample, where others have many, receives it every time."""

    def __init__(self, source: str, columns: Sequence[Column], labels: Rows | int | None = None, first: int = 0):
        self.source, self.columns, self.first = source, columns, first
        counts = {column.count for column in columns}
        self.count = min(counts - {1}, default=1)
        if len(counts - {1}) > 1:
            problems = [f"{column.count} for {column.slot}" for column in columns]
            raise TensorferryError(f"{source} has different numbers of samples for the inputs", problems=problems)
        lead = next(column for column in columns if column.count == self.count)
        self._batch = lead.fit.shape[0] if lead.fit.shape and not lead.slot.is_sequence else 1
        self._rows = lead.array.shape[0] if (lead.fit.rows or 0) > 1 else self.count * self._batch
        self.labels = labels if isinstance(labels, int) or self._are_labels(labels) else None
        self.has_labels = self.labels is not None

    def _are_labels(self, labels: Rows | None) -> bool:
        """Classes, or one-hot rows. Anything else under that name is left alone, as are the targets of a regression."""
        if labels is None or labels.dtype.kind not in "biuf" or len(labels.shape) > 2:
            return False
        return (labels.shape or (1,))[0] == self._rows

    def notes(self) -> list[str]:
        notes = []
        for array, slot, fit in self.columns:
            if fit.perm:
                notes.append(f"the data for '{slot.name}' is in the other layout, and was transposed")
            if slot.takes_as_stored(array.dtype) and slot.quant != Quantization(1, 0, array.dtype):
                notes.append(f"the {array.dtype} data for '{slot.name}' was taken as already quantized")
        return notes

    def read(self, start: int, stop: int) -> list[Batch]:
        blocks = [
            column.read(start, stop, self.source)
            if column.count == self.count
            else column.read(0, 1, self.source).repeat(stop - start, 0)
            for column in self.columns
        ]
        labels, size = self._labels(start, stop), self._batch
        return [
            Batch(
                [block[place, ...] for block in blocks],
                None if labels is None else labels[place * size : (place + 1) * size],
                max((index + 1) * size - self._rows, 0),
            )
            for place, index in enumerate(range(start, stop))
        ]

    def _labels(self, start: int, stop: int) -> Array | None:
        count = (stop - start) * self._batch
        if self.labels is None or isinstance(self.labels, int):
            return None if self.labels is None else np.full(count, self.labels)
        rows = _filled(np.atleast_1d(self.labels[start * self._batch : stop * self._batch]), count)
        return rows.argmax(1) if math.prod(rows.shape[1:]) > 1 else rows.reshape(-1)

    def name(self, index: int) -> str:
        is_alone = self.count == 1 and not self.first
        return f"the sample in {self.source}" if is_alone else f"sample {self.first + index} of {self.source}"


def array_part(
    source: str, arrays: Mapping[str, Rows], slots: Sequence[Slot], label: int | None = None, first: int = 0
) -> ArrayPart:
    keys = input_keys(source, list(arrays), slots)
    columns = []
    for key, slot in zip(keys, slots, strict=True):
        array = np.atleast_1d(arrays[key][:]) if arrays[key].dtype.hasobject else arrays[key]
        columns.append(
            Column(array, slot, slot.fit(array.shape, source if len(arrays) == 1 else f"'{key}' of {source}"))
        )
    labels = [np.atleast_1d(rows) if isinstance(rows, np.ndarray) else rows for rows in _labels(arrays, keys)]
    return ArrayPart(source, columns, labels[0] if len(labels) == 1 else label, first)


def _labels(arrays: Mapping[str, Rows], taken: Sequence[str]) -> list[Rows]:
    keys = [key for key in arrays if key not in taken and LABEL_NAME.fullmatch(key)]
    return [arrays[key] for key in (["y"] if "y" in keys else keys)]


def input_keys(source: str, keys: Sequence[str], slots: Sequence[Slot]) -> list[str]:
    """Which array is for which input: by name, else by position, else the only one that there is."""
    named = [next((alias for alias in slot.aliases if alias in keys), "") for slot in slots]
    if all(named):
        return named
    unlabelled = [key for key in keys if not LABEL_NAME.fullmatch(key)] or keys
    if len(slots) == 1 and ("x" in keys or len(unlabelled) == 1):
        return ["x" if "x" in keys else unlabelled[0]]
    for stem in _NUMBERED_STEMS:
        numbered = positional_keys(len(slots), stem)
        if set(numbered) == {key for key in keys if re.fullmatch(rf"{stem}\d+", key)}:
            return numbered
    wanted = ", ".join(f"'{slot.name}'" for slot in slots)
    raise TensorferryError(
        f"{source} holds {', '.join(map(repr, keys)) or 'nothing'}, and the model takes {wanted}",
        hint="name the array after the input, or x" if len(slots) == 1 else "give an .npz file with those names",
    )


def positional_keys(count: int, stem: str = "arr_") -> list[str]:
    """By default, what `numpy.savez` calls arrays without a name."""
    return [f"{stem}{number}" for number in range(count)]
