"""A recording, which is steps in time by channels, cut into the windows that a model takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorferry.data.arrays import Rows
from tensorferry.data.columns import ArrayPart, Column
from tensorferry.data.slots import Fit, Slot
from tensorferry.errors import TensorferryError
from tensorferry.ir import Array, DType
from tensorferry.ir.types import fixed_product


@dataclass
class Windows:
    """[windows, steps, channels]. A recording that is shorter than one window is followed by zeros."""

    recording: Rows
    steps: int
    hop: int

    @property
    def shape(self) -> tuple[int, ...]:
        length, *channels = self.recording.shape
        return max(length - self.steps, 0) // self.hop + 1, self.steps, fixed_product(channels)

    @property
    def dtype(self) -> DType:
        return self.recording.dtype

    def __getitem__(self, rows: slice) -> Array:
        first, end, _ = rows.indices(self.shape[0])
        covered = self.recording[first * self.hop : (end - 1) * self.hop + self.steps].reshape(-1, self.shape[2])
        covered = np.pad(covered, [(0, max(self.steps - len(covered), 0)), (0, 0)])
        return np.lib.stride_tricks.sliding_window_view(covered, self.steps, 0)[:: self.hop].swapaxes(1, 2)


def steps_of(slot: Slot, channels: int) -> int | None:
    """How many steps of so many channels make a sample: 0 for all of them, and None if no number does."""
    if slot.dims is None or not channels:
        return 1 if channels else None
    sizes = [dim for dim in slot.dims[not slot.is_sequence :] if dim != 1]
    if any(isinstance(dim, str) for dim in sizes):
        if len(sizes) == 1:
            return 0 if channels == 1 else 1
        return 0 if len(sizes) == 2 and channels in sizes else None
    total = fixed_product(sizes)
    fits = channels in (total, *sizes[-1:]) or sizes[:-1] == [channels] or (len(sizes) == 1 and total % channels == 0)
    return total // channels if fits else None


def recording_part(source: str, recording: Rows, slot: Slot, labels: Array | int | None, notes: list[str]) -> ArrayPart:
    """A window has the label of its last step. Windows follow each other, unless `--hop` says otherwise."""
    length, channels = recording.shape[0], fixed_product(recording.shape[1:])
    if (steps := steps_of(slot, channels)) is None:
        raise TensorferryError(f"{source} has {channels} channel{'s' * (channels != 1)}, which do not fit {slot}")
    steps = steps or length
    windows = Windows(recording, steps, slot.options.hop or steps)
    if length < steps:
        notes.append(f"recordings of fewer than {steps} steps were filled up with zeros")
    elif (length - steps) % windows.hop:
        notes.append(f"the steps after a recording's last whole window of {steps} were left out")
    if isinstance(labels, np.ndarray):
        labels = labels[steps - 1 :: windows.hop]
    return ArrayPart(source, [Column(windows, slot, _fit(slot, steps, channels))], labels)


def _fit(slot: Slot, steps: int, channels: int) -> Fit:
    batch, *dims = (1, *slot.dims) if slot.dims and slot.is_sequence else slot.dims or (1, "")
    opened = [size for size in (steps, channels) if size not in dims] if 1 in (steps, channels) else [steps]
    opened = sorted(opened, reverse=True)[:1] or [steps]
    shape = [dim if isinstance(dim, int) else opened.pop() if opened else 1 for dim in dims]
    rows_a_call = batch if isinstance(batch, int) else 1
    is_transposed = [size for size in shape if size != 1] == [channels, steps] != [steps, channels]
    whole = tuple(shape) if slot.is_sequence else (rows_a_call, *shape)
    return Fit(whole, rows_a_call, (0, 2, 1) if is_transposed else None)


def chosen_columns(columns: str | Sequence[str | int], names: Sequence[str], source: str) -> list[int]:
    """The places of those that `--columns` gives by name, or by number from 1."""
    places, folded = [], [name.casefold() for name in names]
    for item in (str(item).strip() for item in (columns.split(",") if isinstance(columns, str) else columns)):
        if names.count(item) == 1:
            places.append(names.index(item))
        elif folded.count(item.casefold()) == 1:
            places.append(folded.index(item.casefold()))
        elif item not in names and item.isdecimal() and 1 <= int(item) <= len(names):
            places.append(int(item) - 1)
        else:
            known = ", ".join(filter(None, names)) or f"the columns 1 to {len(names)}"
            how_many = "several columns" if item in names else "no column"
            raise TensorferryError(f"{source} has {how_many} '{item}'", hint=f"it has {known}")
    return places
