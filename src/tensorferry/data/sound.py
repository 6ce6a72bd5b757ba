"""Samples from WAV files."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tensorferry.data.columns import ArrayPart
from tensorferry.data.recordings import chosen_columns, recording_part, steps_of
from tensorferry.data.slots import Slot
from tensorferry.errors import TensorferryError, first_line
from tensorferry.ir import Array, DType

SUFFIXES = frozenset({".wav", ".wave"})
_FULL_SCALE = 2**15


@contextlib.contextmanager
def _decoding(path: Path) -> Iterator[None]:
    import soundfile

    try:
        yield
    except soundfile.SoundFileError as error:
        raise TensorferryError(f"cannot read {path} as sound: {first_line(error).rpartition(': ')[2]}") from None


@dataclass
class _Sound:
    """[steps, channels], read as it is needed."""

    path: Path
    length: int
    channels: Sequence[int]
    is_mixed: bool
    dtype: DType

    @property
    def shape(self) -> tuple[int, ...]:
        return self.length, 1 if self.is_mixed else len(self.channels)

    def __getitem__(self, rows: slice) -> Array:
        import soundfile

        start, stop, _ = rows.indices(self.length)
        with _decoding(self.path):
            steps = soundfile.read(self.path, start=start, stop=stop, dtype="float32", always_2d=True)[0]
        steps = steps[:, self.channels].mean(1, keepdims=True) if self.is_mixed else steps[:, self.channels]
        if self.dtype.kind == "i":
            steps = np.clip(np.rint(steps * _FULL_SCALE), -_FULL_SCALE, _FULL_SCALE - 1)
        return np.asarray(steps, self.dtype)


def sound_parts(files: Sequence[tuple[Path, int | None]], slot: Slot, notes: list[str]) -> list[ArrayPart]:
    """One for each file with its label. Sound reaches from -1 to 1, or over 16 bits if the model takes integers."""
    import soundfile

    parts, rates, dtype = [], dict[int, Path](), np.dtype("int32" if slot.dtype.kind == "i" else "float32")
    for path, label in files:
        with _decoding(path):
            info = soundfile.info(path)
        rates.setdefault(info.samplerate, path)
        if len(rates) > 1:
            problems = [f"{file} has {rate:,} Hz" for rate, file in rates.items()]
            raise TensorferryError("the sample rates differ", problems=problems, hint="resample them to the model's")
        if not info.frames:
            raise TensorferryError(f"{path} holds no sound")
        columns = slot.options.columns
        channels = chosen_columns(columns, [""] * info.channels, str(path)) if columns else range(info.channels)
        is_mixed = len(channels) > 1 and len(channels) not in (slot.dims or ())[1:] and steps_of(slot, 1) is not None
        notes += ["the channels of the sound were mixed into one; --columns 1 takes the first"] * is_mixed
        sound = _Sound(path.absolute(), info.frames, list(channels), is_mixed, dtype)
        parts.append(recording_part(str(path), sound, slot, label, notes))
    reach = "16-bit integers" if dtype.kind == "i" else "numbers from -1 to 1"
    notes.append(f"the sound is read at its own {next(iter(rates)):,} Hz, as {reach}")
    return parts
