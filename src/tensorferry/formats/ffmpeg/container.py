"""The bytes of a `.model` file, with a header (4.3 to 6.0) or without (4.2)."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError
from tensorferry.formats.ffmpeg import MAGIC
from tensorferry.formats.io.files import map_file
from tensorferry.formats.reading.source import Layer
from tensorferry.ir import Array, limits
from tensorferry.ir.naming import Namer

KINDS = ("input", "conv2d", "depth_to_space", "pad", "maximum", "binary", "unary", "average_pool", "dense")
PADDINGS = ("valid", "same", "edge")
ACTIVATIONS = ("Relu", "Tanh", "Sigmoid", "none", "LeakyRelu")
PAD_MODES = ("constant", "reflect", "symmetric")
BINARY = ("Sub", "Add", "Mul", "Div", "Min", "Mod")
UNARY = (
    *("Abs", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
    *("Ceil", "Floor", "Round", "Exp"),
)
"""The choices of each field, in the order of their numbers. Functions go by the names of ONNX's operators."""

_FIELDS: dict[str, dict[str, tuple[str, ...] | None]] = {
    "conv2d": {"dilation": None, "padding": PADDINGS, "activation": ACTIVATIONS},
    "depth_to_space": {"block": None},
    "pad": {"mode": PAD_MODES},
    "maximum": {},
    "binary": {"function": BINARY},
    "unary": {"function": UNARY},
    "average_pool": {"stride": None, "padding": PADDINGS[:2], "kernel": None},
    "dense": {"activation": ACTIVATIONS},
}
"""What each layer starts with: a choice, or else a positive number."""

_VERSION = (1, 23)
_INPUT, _OUTPUT, _INNER = 1, 2, 3
_FLOAT32 = 1
_LONGEST_NAME = 127
OPEN = -1


@dataclass
class Net:
    layers: list[Layer]
    input: str
    size: tuple[int, ...]
    """The input's height, width and channels."""
    outputs: list[str]
    is_legacy: bool = False


class _Cursor:
    def __init__(self, data: memoryview) -> None:
        self.data, self.at = data, 0

    def take(self, size: int) -> memoryview:
        if not 0 <= size <= len(self.data) - self.at:
            raise InvalidModelError("the file is cut short or damaged", hint="download or save it again")
        self.at += size
        return self.data[self.at - size : self.at]

    def number(self) -> int:
        return int.from_bytes(self.take(4), "little", signed=True)

    def numbers(self, count: int) -> list[int]:
        return [self.number() for _ in range(count)]

    def floats(self, *shape: int) -> Array:
        return np.frombuffer(self.take(4 * math.prod(shape)), "<f4").reshape(shape)

    def field(self, name: str, choices: tuple[str, ...] | None = None) -> Any:
        number = self.number()
        if number not in (range(len(choices)) if choices else range(1, 2**31)):
            raise InvalidModelError(f"it is damaged: {number} at byte {self.at - 4} is no valid {name}")
        return choices[number] if choices else number


def read_net(path: Path) -> Net:
    data = map_file(path)
    is_legacy = data[: len(MAGIC)] != MAGIC
    cursor = _Cursor(data if is_legacy else data[:-8])
    net = _read_chain(cursor) if is_legacy else _read_graph(cursor, *struct.unpack("<2i", data[-8:]))
    if cursor.at != len(cursor.data):
        raise InvalidModelError("its layers do not add up to its size", hint="download or save it again")
    return net


def _read_layers(cursor: _Cursor, count: int, is_legacy: bool) -> list[Layer]:
    """Operands are named by their indexes."""
    if not 0 < count <= limits.MOST_NODES:
        raise InvalidModelError(f"it is cut short or damaged: it claims {count} layers")
    layers = []
    for place in range(count):
        # An early converter wrote pads without a header too, though no release loads those.
        kind = cursor.field("layer type", KINDS[:4] if is_legacy else KINDS)
        if kind not in _FIELDS:
            raise InvalidModelError(f"it is damaged: layer {place} has no type")
        attrs = {name: cursor.field(name, choices) for name, choices in _FIELDS[kind].items()}
        inputs = []
        if kind in ("conv2d", "dense"):
            attrs |= _read_weights(cursor, kind, is_legacy)
        elif kind == "pad":
            attrs["widths"] = [cursor.numbers(2) for _ in range(4)]
        elif kind == "maximum":
            attrs["least"] = float(cursor.floats())
        for side in ("left", "right") if kind == "binary" else ("",):
            if side and cursor.number():
                attrs[side] = float(cursor.floats())
            else:
                inputs.append(str(place if is_legacy else cursor.number()))
        layers.append(Layer(kind, f"layer {place}", inputs, [str(place + 1 if is_legacy else cursor.number())], attrs))
    return layers


def _read_weights(cursor: _Cursor, kind: str, is_legacy: bool) -> dict[str, Array | None]:
    inputs, outputs = (cursor.field("number of channels") for _ in range(2))
    kernel = [cursor.field("kernel size")] * 2 if kind == "conv2d" else []
    has_bias = is_legacy or cursor.number()
    return {"weights": cursor.floats(outputs, *kernel, inputs), "bias": cursor.floats(outputs) if has_bias else None}


def _read_chain(cursor: _Cursor) -> Net:
    layers = _read_layers(cursor, cursor.number(), is_legacy=True)
    names = {str(place + 1): f"{layer.op}_{place}" for place, layer in enumerate(layers)}
    x, outputs = _link(layers, "0", [str(len(layers))], names | {"0": "x", str(len(layers)): "y"})
    channels = next((layer.attrs["weights"].shape[-1] for layer in layers if layer.op == "conv2d"), 1)
    return Net(layers, x, (OPEN, OPEN, channels), outputs, is_legacy=True)


def _read_graph(cursor: _Cursor, layer_count: int, operand_count: int) -> Net:
    cursor.take(len(MAGIC))
    if (major := cursor.numbers(2)[0]) != _VERSION[0]:
        raise InvalidModelError(f"its major version is {major}, and FFmpeg knows only {_VERSION[0]}")
    layers = _read_layers(cursor, layer_count, is_legacy=False)
    names, inputs, outputs = {}, {}, []
    for _ in range(operand_count):
        index = cursor.number()
        name = bytes(cursor.take(cursor.number()))[:_LONGEST_NAME].decode(errors="replace")
        role, dtype, *dims = cursor.numbers(6)
        if not 0 <= index < operand_count:
            raise InvalidModelError(f"it is damaged: it has no operand {index}")
        names[str(index)] = name
        if role == _OUTPUT:
            outputs.append(str(index))
        elif role == _INPUT:
            inputs[str(index)] = dtype, dims
    if len(inputs) != 1:
        raise InvalidModelError(f"it has {len(inputs)} inputs, and FFmpeg takes one")
    ((first, (dtype, (batch, *size))),) = inputs.items()
    if dtype != _FLOAT32 or batch != 1 or size[2] < 1 or not all(n == OPEN or n > 0 for n in size):
        raise InvalidModelError("its input is not one float32 frame")
    limits.check_tensor_size([abs(n) for n in size], np.float32)
    x, results = _link(layers, first, outputs or list(layers[-1].outputs), names)
    return Net(layers, x, tuple(size), results)


def _link(layers: list[Layer], x: str, outputs: list[str], names: dict[str, str]) -> tuple[str, list[str]]:
    """Replace indexes by unique names, since an operand may be written twice and two may have one name."""
    namer = Namer()
    latest = {x: namer(names[x] or "x")}
    first = latest[x]

    def find(index: str, among: dict[str, str]) -> str:
        if index not in among:
            raise InvalidModelError(f"it is damaged: the operand {index} is missing, or is read before it is written")
        return among[index]

    # An operand's last value is the one that FFmpeg finds under its name.
    results = [namer(find(layer.outputs[0], names) or layer.op) for layer in reversed(layers)]
    for layer, name in zip(layers, reversed(results), strict=True):
        layer.inputs = [find(index, latest) for index in layer.inputs]
        layer.name = latest[layer.outputs[0]] = name
        layer.outputs = [name]
    return first, [find(index, latest) for index in dict.fromkeys(outputs)]


def _ints(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}i", *numbers)


def _floats(numbers: Any) -> bytes:
    return np.asarray(numbers, "<f4").tobytes()


def write_net(net: Net, path: Path) -> None:
    indexes = {name: index for index, name in enumerate([net.input, *(layer.outputs[0] for layer in net.layers)])}
    with path.open("wb") as file:
        file.write(_ints(len(net.layers)) if net.is_legacy else MAGIC + _ints(*_VERSION))
        for layer in net.layers:
            file.write(_parameters(layer, net.is_legacy) + (b"" if net.is_legacy else _operands(layer, indexes)))
        if net.is_legacy:
            return
        for name, index in indexes.items():
            role, text = _INPUT if index == 0 else _OUTPUT if name in net.outputs else _INNER, name.encode()
            dims = (1, *net.size) if index == 0 else (OPEN,) * 4
            file.write(_ints(index, len(text)) + text + _ints(role, _FLOAT32, *dims))
        file.write(_ints(len(net.layers), len(indexes)))


def _parameters(layer: Layer, is_legacy: bool) -> bytes:
    kind, attrs = layer.op, layer.attrs
    fields = [choices.index(attrs[name]) if choices else attrs[name] for name, choices in _FIELDS[kind].items()]
    start = _ints(KINDS.index(kind), *fields)
    if kind == "pad":
        return start + _ints(*(width for pair in attrs["widths"] for width in pair))
    if kind == "maximum":
        return start + _floats(attrs["least"])
    if "weights" not in attrs:
        return start
    w, bias = attrs["weights"], attrs["bias"]
    start += _ints(w.shape[-1], w.shape[0], *w.shape[2:-1])
    if is_legacy:
        return start + _floats(w) + _floats(np.zeros(len(w)) if bias is None else bias)
    return start + _ints(bias is not None) + _floats(w) + _floats([] if bias is None else bias)


def _operands(layer: Layer, indexes: dict[str, int]) -> bytes:
    inputs, attrs = [_ints(indexes[name]) for name in layer.inputs], layer.attrs
    if layer.op == "binary":
        sides = ("left", "right")
        inputs = [_ints(1) + _floats(attrs[side]) if side in attrs else _ints(0) + inputs.pop(0) for side in sides]
    return b"".join(inputs) + _ints(indexes[layer.outputs[0]])
