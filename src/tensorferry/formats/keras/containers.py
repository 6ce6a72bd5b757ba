"""The files that Keras saves a model in: one HDF5 file, a zip or a folder of JSON and HDF5, or those two apart."""

from __future__ import annotations

import contextlib
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np

from tensorferry.errors import InvalidModelError, UsageError
from tensorferry.formats.base import Probe
from tensorferry.formats.io.archives import open_zip, unpacked
from tensorferry.formats.io.files import file_inside, map_file
from tensorferry.formats.keras import CONFIG, HDF5_SIGNATURE, METADATA, WEIGHTS, ZIP_SIGNATURE, is_json
from tensorferry.formats.keras.hdf5 import Hdf5File, open_hdf5
from tensorferry.formats.keras.saved import SavedKeras, parse_json
from tensorferry.formats.keras.weights import ByAttribute, ByGroup, ByPlace, Stored
from tensorferry.text import uncommented

_SHARD_INDEX, _WEIGHTS_GROUP = "model.weights.json", "model_weights"
_VARIABLE = re.compile(r"(?!_?optimizer|_?metrics|_?compile)(.+/)?vars/(\d+|idf_weights)")
_VOCABULARY = re.compile(r"assets/(.+)/vocabulary\.txt")


def open_model(path: Path, weights: Path | None = None) -> SavedKeras:
    head = Probe(path).head
    if not head.startswith((HDF5_SIGNATURE, ZIP_SIGNATURE)) and is_json(head):
        return _open_pair(path, weights or _weights_beside(path))
    if weights:
        raise UsageError("--weights goes with the file of model.to_json(), and this model has its own")
    if path.is_dir():
        return _open_folder(path)
    if head.startswith(ZIP_SIGNATURE):
        return _open_zip(path)
    if not head.startswith(HDF5_SIGNATURE):
        raise InvalidModelError("it is not an HDF5 file, a .keras archive or a model as JSON")
    with open_hdf5(path) as file:
        return _read_hdf5(file)


def _read_hdf5(file: Hdf5File) -> SavedKeras:
    config = file.text("", "model_config")
    if config is None:
        if file.names("", "layer_names") or any(path.endswith("vars") for path in file.paths):
            raise InvalidModelError(
                "it holds only weights, without the model's layers",
                hint="give the file of model.to_json() as the source, and this one with --weights; or build the model "
                "in Keras, call model.load_weights(...) and then model.save('model.keras')",
            )
        raise InvalidModelError("it is an HDF5 file, but holds no Keras model")
    if _WEIGHTS_GROUP not in file.paths:
        raise InvalidModelError("it holds no weights", hint="save it again with model.save(...)")
    version, backend = (file.text("", key) or file.text(_WEIGHTS_GROUP, key) for key in ("keras_version", "backend"))
    return SavedKeras(parse_json(config, "its model_config"), ByGroup(_groups(file)), version or "1", backend)


def _groups(file: Hdf5File) -> dict[str, list[Stored]]:
    root = _WEIGHTS_GROUP if _WEIGHTS_GROUP in file.paths else ""
    paths = {layer: f"{root}/{layer}".removeprefix("/") for layer in file.names(root, "layer_names")}
    return {
        layer: [Stored(name, file.array(f"{path}/{name}")) for name in file.names(path, "weight_names")]
        for layer, path in paths.items()
        if path in file.paths
    }


def _variables(file: Hdf5File) -> list[Stored]:
    # Keras 2 on Windows joins names with backslashes.
    paths = {path.replace("\\", "/"): path for path in file.paths}
    return [Stored(called, file.array(path)) for called, path in paths.items() if _VARIABLE.fullmatch(called)]


def _weights_beside(path: Path) -> Path:
    for ending in (".h5", ".hdf5", ".weights.h5", "_weights.h5"):
        if (found := file_inside(path.parent, path.stem + ending, path)).is_file():
            return found
    raise InvalidModelError("it holds only the model's layers", hint="name the file of its weights with --weights")


def _open_pair(path: Path, weights: Path) -> SavedKeras:
    """What `model.to_json()` and `model.save_weights()` wrote."""
    config = parse_json(uncommented(map_file(path)), "it")
    if not weights.is_file() or not Probe(weights).head.startswith(HDF5_SIGNATURE):
        raise InvalidModelError(f"{weights} is no HDF5 file of weights", hint="save them with model.save_weights(...)")
    with open_hdf5(weights) as file:
        # Only Keras 3 leaves its version out of the JSON.
        version = str(config.get("keras_version") or file.text("", "keras_version") or "3")
        groups = _groups(file)
        stored = ByPlace(groups) if groups else _by_attribute(_variables(file), version)
    return SavedKeras(config, stored, version, config.get("backend"), [weights])


def _by_attribute(stored: list[Stored], version: str) -> ByAttribute:
    return ByAttribute(stored, numbers_repeats=not version.startswith("2."))


def _open_folder(folder: Path) -> SavedKeras:
    files = []

    def member(name: str) -> IO[bytes] | None:
        if not (path := file_inside(folder, name)).exists():
            return None
        files.append(path)
        return io.BytesIO(map_file(path))

    saved = _open_members(member, [path.relative_to(folder).as_posix() for path in folder.glob("assets/**/*.txt")])
    saved.files = files
    return saved


def _open_zip(path: Path) -> SavedKeras:
    with open_zip(path, hint="if you trust it, unpack it and give the folder") as archive:
        members = archive.NameToInfo
        return _open_members(
            lambda name: io.BytesIO(unpacked(archive, members[name])) if name in members else None, list(members)
        )


def _open_members(member: Callable[[str], IO[bytes] | None], names: list[str]) -> SavedKeras:
    def needed(name: str) -> IO[bytes]:
        if (found := member(name)) is None:
            raise InvalidModelError(f"{name} is missing from it", hint="save it again with model.save('model.keras')")
        return found

    config, metadata = (parse_json(needed(name).read(), name) for name in (CONFIG, METADATA))
    shards = [WEIGHTS]
    if index := member(_SHARD_INDEX):
        listed = parse_json(index.read(), _SHARD_INDEX)["weight_map"].values()
        shards = sorted({name for names in listed for name in ([names] if isinstance(names, str) else names)})
    stored = []
    for name in shards:
        with open_hdf5(needed(name)) as file:
            stored += _variables(file)
    for found in filter(None, map(_VOCABULARY.fullmatch, names)):
        with contextlib.suppress(ValueError, OverflowError):  # Those of words are of layers that are not read.
            tokens = np.array(list(map(int, needed(found[0]).read().split())), np.int64)
            stored.append(Stored(f"{found[1]}/vars/vocabulary", tokens))
    version = str(metadata["keras_version"])
    return SavedKeras(config, _by_attribute(stored, version), version)
