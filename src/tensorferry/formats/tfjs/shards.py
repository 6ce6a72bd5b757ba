"""The weights of a TF.js model. Each group of them is one run of bytes, cut into shards."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, UnsupportedError
from tensorferry.formats.base import Probe
from tensorferry.formats.io.files import file_inside, map_file
from tensorferry.formats.reading.wrong_file_hints import explain
from tensorferry.ir import Array, limits

_TYPES = {"float32": "<f4", "int32": "<i4", "bool": "?", "complex64": "<c8"}
_NARROW_TYPES = {"uint8": "u1", "uint16": "<u2", "float16": "<f2"}
_ALIGNMENT = 4


def read_weights(model: Path, manifest: Any) -> tuple[dict[str, Array], list[Path]]:
    """The arrays by name, and the files that hold them."""
    groups = [[file_inside(model.parent, name, model) for name in group["paths"]] for group in manifest]
    files = [path for paths in groups for path in paths]
    if len({path.resolve() for path in files}) < len(files):
        raise InvalidModelError("it lists a weight file twice")
    if missing := [f"{path} is missing" for path in files if not path.exists()]:
        raise InvalidModelError(
            f"{len(missing)} of its {len(files)} weight files cannot be found",
            problems=missing,
            hint="keep all the files of a model together",
        )
    weights: dict[str, Array] = {}
    for group, paths in zip(manifest, groups, strict=True):
        weights |= _read_group(group["weights"], paths)
    return weights, files


def _read_group(entries: Any, paths: list[Path]) -> dict[str, Array]:
    data = map_file(paths[0]) if len(paths) == 1 else memoryview(b"".join(map(map_file, paths)))
    arrays, offset = {}, 0
    for entry in entries:
        limits.check_tensor_size(entry["shape"], np.float32)
        count = math.prod(entry["shape"])
        if entry["dtype"] == "string":
            offset = _after_texts(data, offset, count)
            continue
        stored = _stored_type(entry)
        start, offset = offset, offset + count * stored.itemsize
        if offset <= len(data) and entry.get("group") != "optimizer":
            arrays[entry["name"]] = _widened(np.frombuffer(data, stored, count, start), entry).reshape(entry["shape"])
    if not offset <= len(data) < offset + _ALIGNMENT:
        stranger = next(filter(None, (explain(Probe(path), surely=True) for path in paths)), None)
        names = ", ".join(path.name for path in paths[:3]) + ", ..." * (len(paths) > 3)
        raise stranger or InvalidModelError(
            f"its weights take {offset:,} bytes, but there are {len(data):,} in {names}",
            hint="download the model and its weight files again",
        )
    return arrays


def _after_texts(data: memoryview, offset: int, count: int) -> int:
    """No operator that we read takes text, so it is skipped. Each text follows its length."""
    while count and offset <= len(data):
        offset, count = offset + 4 + int.from_bytes(data[offset : offset + 4], "little"), count - 1
    return offset


def _stored_type(entry: Any) -> np.dtype[Any]:
    narrow = entry.get("quantization")
    name, known = (narrow["dtype"], _NARROW_TYPES) if narrow else (entry["dtype"], _TYPES)
    if name not in known:
        raise UnsupportedError(f"the weight '{entry['name']}' is stored as {name}, which TF.js does not have")
    return np.dtype(known[name])


def _widened(stored: Array, entry: Any) -> Array:
    """Narrow types only make the download smaller: TF.js computes with the wide ones."""
    if not (narrow := entry.get("quantization")):
        return stored
    real = stored if stored.dtype.kind == "f" else stored * float(narrow["scale"]) + float(narrow["min"])
    return np.floor(real + 0.5).astype(np.int32) if entry["dtype"] == "int32" else real.astype(np.float32)
