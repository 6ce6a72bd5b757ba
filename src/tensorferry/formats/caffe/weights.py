"""The caffemodel: each layer's arrays, found by the layer's name."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorferry.errors import InvalidModelError, UnsupportedError
from tensorferry.formats.base import Probe
from tensorferry.formats.caffe.prototxt import Fields, listed
from tensorferry.formats.io.files import map_file
from tensorferry.formats.io.messages import Messages, parse_binary
from tensorferry.formats.reading.source import Layer
from tensorferry.formats.reading.wrong_file_hints import explain
from tensorferry.ir import Array, limits
from tensorferry.ir.types import format_shape

_LEGACY_AXES = ("num", "channels", "height", "width")
_LARGEST_MESSAGE = 2**31 - 1
_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2"}

# Packed floats are declared as bytes, which NumPy takes as they are. The raw fields are NVIDIA's.
_caffe = Messages(
    "caffe",
    {
        "Net": {1: "bytes name", 2: "repeated V1Layer layers", 100: "repeated Layer layer"},
        "Layer": {
            1: "bytes name",
            2: "bytes type",
            3: "repeated bytes bottom",
            4: "repeated bytes top",
            7: "repeated Blob blobs",
        },
        "V1Layer": {1: "V0Layer layer", 4: "bytes name", 6: "repeated Blob blobs"},
        "V0Layer": {1: "bytes name", 50: "repeated Blob blobs"},
        "Blob": {
            **{number: f"int32 {name}" for number, name in enumerate(_LEGACY_AXES, 1)},
            5: "repeated bytes data",
            7: "Shape shape",
            8: "repeated bytes double_data",
            10: "int32 raw_data_type",
            12: "bytes raw_data",
        },
        "Shape": {1: "packed int64 dim"},
    },
)


def read_weights(path: Path) -> dict[str, list[list[Array]]]:
    """The arrays of the layers that have some. A name may belong to several layers."""
    data = map_file(path)
    if stranger := explain(Probe(path), surely=True):
        raise stranger
    if bytes(data[:4]) == b"\x89HDF":
        raise UnsupportedError(f"{path} holds weights in HDF5", hint="load them in Caffe and save a .caffemodel")
    try:
        net = parse_binary(_caffe.Net, data)
    except InvalidModelError as error:
        raise InvalidModelError(f"{path} is cut short, damaged, or no caffemodel", hint=error.hint) from None
    found: dict[str, list[list[Array]]] = {}
    for layer in (*net.layer, *(old.layer if old.HasField("layer") else old for old in net.layers)):
        if layer.blobs:
            found.setdefault(layer.name.decode(errors="replace"), []).append(list(map(_array, layer.blobs)))
    return found


def _array(blob: Any) -> Array:
    is_legacy = any(map(blob.HasField, _LEGACY_AXES))
    shape = [getattr(blob, name) for name in _LEGACY_AXES] if is_legacy else list(blob.shape.dim)
    if blob.raw_data and blob.raw_data_type in _RAW_TYPES:
        return _shaped(np.frombuffer(blob.raw_data, _RAW_TYPES[blob.raw_data_type]), shape)
    return _shaped(np.frombuffer(b"".join(blob.double_data or blob.data), "<f8" if blob.double_data else "<f4"), shape)


def written_out(blob: Fields) -> Array:
    """An array that stands in the prototxt itself."""
    shape = listed(blob["shape"].get("dim")) if "shape" in blob else [blob[n] for n in _LEGACY_AXES if n in blob]
    return _shaped(np.array(listed(blob.get("double_data", blob.get("data"))), np.float64), shape)


def _shaped(numbers: Array, shape: Sequence[int]) -> Array:
    if numbers.size != math.prod(shape):
        raise InvalidModelError(f"weights of {format_shape(shape)} hold {numbers.size} numbers")
    return numbers.astype(np.float32, copy=False).reshape(shape)


def write_weights(path: Path, name: str, layers: Iterable[tuple[Fields, Sequence[Array]]]) -> None:
    net, size = _caffe.Net(name=name.encode()), 0
    for fields, arrays in layers:
        layer = net.layer.add(name=fields["name"].encode(), type=fields["type"].encode())
        for side in ("bottom", "top"):
            getattr(layer, side).extend(blob.encode() for blob in listed(fields.get(side)))
        for array in arrays:
            layer.blobs.add(shape=_caffe.Shape(dim=array.shape), data=[array.astype("<f4", copy=False).tobytes()])
        size += layer.ByteSize() + 8
        if size > _LARGEST_MESSAGE:
            raise UnsupportedError("a caffemodel cannot hold more than 2 GiB")
    path.write_bytes(net.SerializeToString())


class Blobs:
    """One layer's arrays, which its translation takes in order. `missing` is the error for one that is not there."""

    def __init__(self, arrays: Sequence[Array], missing: InvalidModelError) -> None:
        self.arrays, self.missing = arrays, missing
        self.taken = 0

    @property
    def was_filled(self) -> bool:
        return self.taken > len(self.arrays)

    def take(self, shape: Sequence[int], filler: Fields | None = None) -> Array:
        """The next array. A layer without any has what its `filler` gives, unless that is random."""
        self.taken += 1
        if not self.arrays:
            if filler is None or (made := filled(shape, filler)) is None:
                raise self.missing
            return made
        if self.was_filled:
            raise InvalidModelError(f"it needs more than the {len(self.arrays)} arrays that the weights have for it")
        array = self.arrays[self.taken - 1]
        # Old files give every array four axes.
        if [size for size in array.shape if size != 1] != [size for size in shape if size != 1]:
            raise InvalidModelError(
                f"its weights are {format_shape(array.shape)}, but it needs {format_shape(shape)}",
                hint="check that the weights and the input shape belong to this prototxt",
            )
        return array.reshape(shape)


def filled(shape: Sequence[int], filler: Fields) -> Array | None:
    """What a filler gives, or None if that is random."""
    limits.check_tensor_size(shape, np.float32)
    kind = filler.get("type", "constant")
    if kind == "constant":
        return np.broadcast_to(np.float32(filler.get("value", 0)), shape)
    if kind != "bilinear" or len(shape) != 4 or shape[2] != shape[3]:
        return None
    size = shape[3]
    tent = 1 - np.abs(np.arange(size) - (size - 1) / 2) / math.ceil(size / 2)
    return np.broadcast_to(np.outer(tent, tent).astype(np.float32), shape)


class Network(NamedTuple):
    """What the runtime needs to run the part of a source that was read."""

    layers: list[Layer]
    weights: Path | None
