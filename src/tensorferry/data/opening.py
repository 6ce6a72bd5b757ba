"""Telling what kind of data was given."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from tensorferry.data import images, tables
from tensorferry.data.arrays import NPY_MAGIC, ZIP_MAGIC, Spool, open_arrays, reading
from tensorferry.data.columns import ArrayPart, array_part
from tensorferry.data.dataset import Dataset, Part
from tensorferry.data.iterables import SOURCE, named_arrays, spooled_parts
from tensorferry.data.slots import Slot, slots_of
from tensorferry.errors import TensorferryError
from tensorferry.ir import Graph, Value
from tensorferry.ir.types import Perm
from tensorferry.options import Data, DataOptions

_KINDS = {"images": images.SUFFIXES, "arrays": frozenset({".npy", ".npz"}), "tables": tables.SUFFIXES - {".txt"}}
_KINDS_HINT = "give an .npy, .npz or CSV file, an image, or a folder of those"
_SHARE_CLIPPED = 0.25


def open_dataset(
    data: Data, graph: Graph, options: DataOptions, layouts: Mapping[Value, Perm] | None = None
) -> Dataset:
    """The samples of `data` as `graph` takes them, of which there is at least one.

    `layouts` is what `image_layouts(graph)` gives; without it an image's layout is told from its sizes, if they
    allow only one. Show the dataset's `notes`.
    A sample that is not finite raises `TensorferryError`, with its name, when it is read.
    """
    options = DataOptions.among(options.given())  # Workers are sent these, and must not be sent the data with them.
    slots = slots_of(graph, options, layouts or {})
    if not slots:
        raise TensorferryError("the model has no inputs, so it takes no data")
    notes: list[str] = []
    classes: Sequence[str] = ()
    parts: Sequence[Part]
    if isinstance(data, str | os.PathLike):
        parts, classes, temporary = _file_parts(Path(data), slots, notes)
    elif isinstance(data, Mapping) or hasattr(data, "__array__"):
        parts, temporary = [array_part(SOURCE, named_arrays(data, slots), slots)], True
    elif isinstance(items := data() if callable(data) else data, Iterable):
        parts, temporary = spooled_parts(items, slots)
    else:
        raise TensorferryError(f"a {type(data).__name__} is no data", hint="give a path, an array or an iterable")
    dataset = Dataset.of([part for part in parts if part.count], all(slot.has_open_batch for slot in slots))
    if not dataset:
        raise TensorferryError(f"{data if isinstance(data, str | os.PathLike) else SOURCE} holds no samples")
    notes += [note for part in parts if isinstance(part, ArrayPart) for note in part.notes()]
    notes += _clipping(dataset, slots)
    dataset.classes, dataset.notes, dataset.temporary = classes, list(dict.fromkeys(notes)), temporary
    return dataset


def _file_parts(path: Path, slots: Sequence[Slot], notes: list[str]) -> tuple[Sequence[Part], Sequence[str], object]:
    if not path.exists():
        raise TensorferryError(f"the data {path} does not exist")
    kind, files = _folder(path, notes) if path.is_dir() else (_kind_of(path), [path])
    labels, classes = _folder_labels(path, files)
    if kind == "images":
        return [images.ImagePart(files, labels, slots)], classes, None
    labelled = [(file, labels[place] if labels else None) for place, file in enumerate(files)]
    if kind == "arrays":
        return [array_part(str(file), open_arrays(file), slots, label) for file, label in labelled], classes, None
    spool = Spool()
    parts, names = zip(*(tables.table_part(file, slots, spool, label, notes) for file, label in labelled), strict=True)
    if any(own != names[0] for own in names):
        for part in parts:
            part.labels, part.has_labels = None, False
        notes.append("the tables name different classes, so their labels were left out; give classes as numbers")
    return parts, names[0] or classes, spool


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
    if len(found["images"]) == len(found["arrays"]) > 0:
        raise TensorferryError(f"{folder} holds as many images as arrays", hint="keep one kind in a folder")
    kind = max(("images", "arrays"), key=lambda kind: len(found[kind]))
    kind = kind if found[kind] else "tables"
    if not found[kind]:
        raise TensorferryError(f"{folder} holds no images, arrays or CSV files", hint=_KINDS_HINT)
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
