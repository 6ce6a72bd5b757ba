"""Telling what kind of data was given."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from tensorferry.data import images, sound, tables
from tensorferry.data.arrays import NPY_MAGIC, ZIP_MAGIC, Rows, Spool, open_arrays, reading
from tensorferry.data.columns import LABEL_NAME, ArrayPart, array_part, input_keys
from tensorferry.data.dataset import Dataset, Part
from tensorferry.data.iterables import SOURCE, named_arrays, spooled_parts
from tensorferry.data.recordings import recording_part
from tensorferry.data.slots import Slot, slots_of
from tensorferry.errors import TensorferryError, UsageError
from tensorferry.ir import Array, Graph, Value
from tensorferry.ir.types import Perm, format_shape
from tensorferry.options import Data, DataOptions

_KINDS = {
    "images": images.SUFFIXES,
    "arrays": frozenset({".npy", ".npz"}),
    "sounds": sound.SUFFIXES,
    "tables": tables.SUFFIXES - {".txt"},
}
_KINDS_HINT = "give an .npy, .npz, CSV or WAV file, an image, or a folder of those"
_SHARE_CLIPPED = 0.25


def open_dataset(
    data: Data, graph: Graph, options: DataOptions, layouts: Mapping[Value, Perm] | None = None
) -> Dataset:
    """The samples of `data` as `graph` takes them, of which there is at least one.

    `layouts` is what `image_layouts(graph)` gives; without it an image's layout is told from its sizes, if they
    allow only one. Show the dataset's `notes`.
    A sample that is not finite raises `TensorferryError`, with its name, when it is read.
    """
    if isinstance(data, Dataset):
        return data
    options = DataOptions.among(options.given())  # Workers are sent these, and must not be sent the data with them.
    slots = slots_of(graph, options, layouts or {})
    if not slots:
        raise TensorferryError("the model has no inputs, so it takes no data")
    notes: list[str] = []
    classes: Sequence[str] = ()
    parts: Sequence[Part]
    kind, has_state = "arrays", bool(graph.state)
    if isinstance(data, str | os.PathLike):
        kind, files = _files(Path(data), notes)
        parts, classes, temporary = _file_parts(Path(data), kind, files, slots, has_state, notes)
    elif isinstance(data, Mapping) or hasattr(data, "__array__"):
        parts, temporary = _array_parts(SOURCE, named_arrays(data, slots), slots, None, has_state, notes), True
    elif isinstance(items := data() if callable(data) else data, Iterable):
        kind, (parts, temporary) = "items", spooled_parts(items, slots, keeps_batches_apart=has_state)
    else:
        raise TensorferryError(f"a {type(data).__name__} is no data", hint="give a path, an array or an iterable")
    if options.columns and kind not in ("sounds", "tables"):
        raise UsageError("--columns is for CSV and WAV files")
    if options.hop and kind in ("images", "items"):
        raise UsageError("--hop is for recordings: CSV or WAV files, or arrays of steps")
    dataset = Dataset.of([part for part in parts if part.count], all(slot.has_open_batch for slot in slots))
    if not dataset:
        raise TensorferryError(f"{data if isinstance(data, str | os.PathLike) else SOURCE} holds no samples")
    notes += [note for part in parts if isinstance(part, ArrayPart) for note in part.notes()]
    notes += _clipping(dataset, slots)
    dataset.is_sound = kind == "sounds"
    dataset.classes, dataset.notes, dataset.temporary = classes, list(dict.fromkeys(notes)), temporary
    return dataset


def _files(path: Path, notes: list[str]) -> tuple[str, list[Path]]:
    if not path.exists():
        raise TensorferryError(f"the data {path} does not exist")
    return _folder(path, notes) if path.is_dir() else (_kind_of(path), [path])


def _file_parts(
    path: Path, kind: str, files: Sequence[Path], slots: Sequence[Slot], has_state: bool, notes: list[str]
) -> tuple[Sequence[Part], Sequence[str], object]:
    labels, classes = _folder_labels(path, files)
    if kind == "images":
        return [images.ImagePart(files, labels, slots)], classes, None
    labelled = [(file, labels[place] if labels else None) for place, file in enumerate(files)]
    if kind == "arrays":
        each = (_array_parts(str(file), open_arrays(file), slots, label, has_state, notes) for file, label in labelled)
        return [part for own in each for part in own], classes, None
    slot, spool = _only(slots, "a sound" if kind == "sounds" else "a table"), Spool()
    if kind == "sounds":
        return sound.sound_parts(labelled, slot, notes), classes, None
    parts, names = zip(*(tables.table_part(file, slot, spool, label, notes) for file, label in labelled), strict=True)
    if any(own != names[0] for own in names):
        for part in parts:
            part.labels, part.has_labels = None, False
        notes.append("the tables name different classes, so their labels were left out; give classes as numbers")
    return parts, names[0] or classes, spool


def _only(slots: Sequence[Slot], what: str) -> Slot:
    if len(slots) != 1:
        hint = "give an .npz file with an array for each input; --state and --constant take inputs away"
        raise TensorferryError(f"{what} can feed one input, and the model has {len(slots)}", hint=hint)
    return slots[0]


def _array_parts(
    source: str, arrays: Mapping[str, Rows], slots: Sequence[Slot], label: int | None, has_state: bool, notes: list[str]
) -> list[ArrayPart]:
    """A model with state also takes several streams along a first axis, or a recording that is not cut yet."""
    signals = dict(zip(keys := input_keys(source, list(arrays), slots), slots, strict=True))
    first = arrays[keys[0]]

    def fits(axes_before: int) -> bool:
        return all(any(slot.fits(arrays[key].shape[axes_before:])) for key, slot in signals.items())

    is_streams = has_state and not fits(0) and len(first.shape) > 1 and fits(1)
    if any(slot.options.hop for slot in slots) or (has_state and not (is_streams or fits(0)) and len(first.shape) < 3):
        if len(first.shape) not in (1, 2):
            raise TensorferryError(f"{source} is {format_shape(first.shape)}, and a recording is steps by channels")
        return [recording_part(source, first, _only(slots, "a recording"), label, notes)]
    if not is_streams:
        return [array_part(source, arrays, slots, label)]
    own = {key: array for key, array in arrays.items() if array.shape[:1] == first.shape[:1]}
    return [
        _stream_part(
            f"stream {row} of {source}", {key: array[row : row + 1][0] for key, array in own.items()}, slots, label
        )
        for row in range(first.shape[0])
    ]


def _stream_part(source: str, arrays: Mapping[str, Array], slots: Sequence[Slot], label: int | None) -> ArrayPart:
    """One label is that of the whole stream."""
    labels = [array for key, array in arrays.items() if LABEL_NAME.fullmatch(key) and not array.ndim]
    series = {key: array for key, array in arrays.items() if array.ndim}
    return array_part(source, series, slots, int(labels[0]) if labels else label)


def _kind_of(file: Path) -> str:
    if not file.is_file():
        raise TensorferryError(f"the data {file} is neither a file nor a folder", hint=_KINDS_HINT)
    with reading(file), file.open("rb") as stream:
        head = stream.read(len(NPY_MAGIC))
    if not head:
        raise TensorferryError(f"{file} is empty")
    if head.startswith((NPY_MAGIC, ZIP_MAGIC)):
        return "arrays"
    for kind, suffixes in (*_KINDS.items(), ("tables", tables.SUFFIXES)):
        if file.suffix.lower() in suffixes:
            return kind
    raise TensorferryError(f"{file} is no data in a known format", hint=_KINDS_HINT)


def _folder(folder: Path, notes: list[str]) -> tuple[str, list[Path]]:
    """The files of the kind that the folder has most of. Tables count only if there is nothing else."""
    files, seen = [], set()
    for root, folders, names in os.walk(folder, followlinks=True):
        is_new = (real := os.path.realpath(root)) not in seen
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_new and not name.startswith((".", "__MACOSX")))
        files += [Path(root, name) for name in sorted(names) if is_new and not name.startswith(".")]
    found = {kind: [f for f in files if f.suffix.lower() in ends and f.is_file()] for kind, ends in _KINDS.items()}
    kind, second, _ = sorted(("images", "arrays", "sounds"), key=lambda kind: -len(found[kind]))
    if len(found[kind]) == len(found[second]) > 0:
        raise TensorferryError(f"{folder} holds as many {kind} as {second}", hint="keep one kind in a folder")
    kind = kind if found[kind] else "tables"
    if not found[kind]:
        raise TensorferryError(f"{folder} holds no images, arrays, CSV or WAV files", hint=_KINDS_HINT)
    if strays := sorted(set(files).difference(found[kind])):
        more = f" and {len(strays) - 1} more" if len(strays) > 1 else ""
        notes.append(f"read {len(found[kind])} {kind}, and left out {strays[0].relative_to(folder)}{more}")
    return kind, found[kind]


def _folder_labels(folder: Path, files: Sequence[Path]) -> tuple[list[int] | None, list[str]]:
    """Each subfolder is a class, an empty one too, if no sample lies outside them."""
    if not folder.is_dir() or any(file.parent == folder for file in files):
        return None, []
    names = [
        entry.name for entry in folder.iterdir() if entry.is_dir() and not entry.name.startswith((".", "__MACOSX"))
    ]
    indices = tables.class_indices(names)
    return [indices[file.relative_to(folder).parts[0]] for file in files], tables.class_names(indices)


def _clipping(dataset: Dataset, slots: Sequence[Slot]) -> list[str]:
    """A quantized input states its range, which shows when the preprocessing was forgotten."""
    notes = []
    for slot, real in zip(slots, next(iter(dataset)), strict=True):
        if slot.quant and real.size:
            low, high = ((limit - slot.quant.zero_point) * slot.quant.scale for limit in slot.quant.limits)
            margin = (high - low) / 2
            if np.mean((real < low - margin) | (real > high + margin)) > _SHARE_CLIPPED:
                notes.append(
                    f"'{slot.name}' takes {low.min():.3g} to {high.max():.3g}, and the first sample has "
                    f"{real.min():.3g} to {real.max():.3g}: are --mean and --std right?"
                )
    return notes
