"""The ZIP file of `torch.export.save`: a program as JSON, and its tensors as raw bytes. Nothing is unpickled."""

from __future__ import annotations

import json
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, UnsupportedError
from tensorferry.formats.io.archives import open_zip, unpacked
from tensorferry.formats.io.files import map_file
from tensorferry.formats.pytorch.schema import TensorType
from tensorferry.formats.reading.wrong_file_hints import HOW_TO_EXPORT
from tensorferry.ir import Array, limits

_SCHEMA_MAJOR = 8
_NAME_LENGTHS_AT, _LOCAL_HEADER_BYTES = 26, 30
"""In the header that precedes each member of a ZIP file."""


class Archive:
    def __init__(self, path: Path) -> None:
        self._mapped = map_file(path)
        with open_zip(path, HOW_TO_EXPORT) as archive:
            self._members = {info.filename.partition("/")[2] or info.filename: info for info in archive.infolist()}
            compressed = (info for info in archive.infolist() if info.compress_type != zipfile.ZIP_STORED)
            self._unpacked = {info: unpacked(archive, info) for info in compressed}
        self._storages: dict[str, memoryview] = {}
        name = self._program_name()
        if bytes(self._read("byteorder")) != b"little":
            raise UnsupportedError("it was saved on a big-endian machine")
        self.program: dict[str, Any] = self._json(f"models/{name}.json")
        if (major := self.program["schema_version"]["major"]) != _SCHEMA_MAJOR:
            raise UnsupportedError(f"its schema has the version {major!r}, and only {_SCHEMA_MAJOR} is known")
        self._payloads = {
            key: (f"data/{kind}/{entry['path_name']}", entry)
            for kind in ("weights", "constants")
            for key, entry in self._json(f"data/{kind}/{name}_{kind}_config.json")["config"].items()
        }

    def _program_name(self) -> str:
        names = [Path(name).stem for name in self._members if name.startswith("models/") and name.endswith(".json")]
        if "serialized_exported_program.json" in self._members or "data/weights/model.pt" in self._members:
            raise UnsupportedError(
                "it was saved by torch 2.8 or older, whose weights are pickled and are never unpickled",
                hint=HOW_TO_EXPORT,
            )
        if len(names) > 1:
            raise UnsupportedError(f"it holds several programs: {', '.join(names)}", hint=HOW_TO_EXPORT)
        if "archive_format" not in self._members:
            raise InvalidModelError("the archive is cut short or damaged", hint="download or save it again")
        if not names:
            raise InvalidModelError("it holds no exported program", hint=HOW_TO_EXPORT)
        return names[0]

    def _read(self, name: str) -> memoryview:
        """PyTorch does not compress, so a member is usually a view of the file."""
        if not (info := self._members.get(name)):
            raise InvalidModelError(f"it lacks {name}", hint="download or save it again")
        if info in self._unpacked:
            return memoryview(self._unpacked[info])
        lengths = struct.unpack_from("<HH", self._mapped, info.header_offset + _NAME_LENGTHS_AT)
        start = info.header_offset + _LOCAL_HEADER_BYTES + sum(lengths)
        data = self._mapped[start : start + info.file_size]
        # torch.serialization.set_crc32_options(False) leaves the checksums 0.
        if info.CRC and zlib.crc32(data) != info.CRC:
            raise InvalidModelError(f"its member {name} is damaged", hint="download or save it again")
        return data

    def _json(self, name: str) -> Any:
        return json.loads(bytes(self._read(name)))

    def storage_of(self, key: str) -> str:
        """Tensors with the same answer share their memory."""
        return self._payloads[key][0]

    def identity_of(self, key: str) -> tuple[object, ...]:
        """Tensors with the same answer are one, as tied weights are."""
        member, entry = self._payloads[key]
        if entry["use_pickle"]:
            raise UnsupportedError(
                f"'{key}' is pickled, as a tensor subclass or a custom object is, and is never unpickled",
                hint=f"make it a plain tensor, then {HOW_TO_EXPORT}",
            )
        return member, TensorType.parse(entry["tensor_meta"])

    def tensor(self, key: str) -> Array:
        """A parameter, a buffer or a constant, by its dotted name."""
        member, entry = self._payloads[key]
        kind = TensorType.parse(entry["tensor_meta"])
        limits.check_tensor_size(kind.example_sizes, kind.stored_dtype)
        if 0 in kind.example_sizes:
            return np.zeros(kind.example_sizes, kind.dtype)
        if member not in self._storages:
            self._storages[member] = self._read(member)
        if not self._storages[member]:
            raise InvalidModelError(f"'{key}' has no numbers: the model was exported with fake or meta tensors")
        width = kind.stored_dtype.itemsize
        strides = [stride * width for stride in kind.strides]
        # NumPy refuses an array that reaches outside its buffer.
        array = np.ndarray(kind.example_sizes, kind.stored_dtype, self._storages[member], kind.offset * width, strides)
        return np.require(array, kind.dtype, "A")
