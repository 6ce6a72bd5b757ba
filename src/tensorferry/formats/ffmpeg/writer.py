"""The layers that a lowered graph is written as."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorferry.errors import require
from tensorferry.execute.runtime import Measurements
from tensorferry.formats.ffmpeg.command import PIXEL_FORMATS, Requirements, command_line
from tensorferry.formats.ffmpeg.container import OPEN, UNARY, Net, write_net
from tensorferry.formats.ffmpeg.reader import mirror_fits
from tensorferry.formats.ffmpeg.spatial import check_convolution
from tensorferry.formats.reading.source import Layer
from tensorferry.formats.writing.emit import Emit
from tensorferry.formats.writing.table import WriterTable
from tensorferry.formats.writing.written import Written
from tensorferry.ir import Graph, Node, Value
from tensorferry.ir.semantics import arguments, windows
from tensorferry.ir.semantics.arguments import NO_CLAMP
from tensorferry.ir.types import compatible


def _tensors(node: Node) -> list[Value]:
    return [value for value in node.inputs if not value.is_constant]


class _Table(WriterTable):
    def translate(self, node: Node) -> Emit:
        if node.op in ("Conv2D", "DepthwiseConv2D"):
            check_convolution(node)  # It says why the convolution could not be spelled in FFmpeg's.
        if node.op in self.entries:
            values = [*_tensors(node), node.output]
            is_image = all(len(v.dims or ()) == 4 and v.dtype == "float32" and not v.quant for v in values)
            require(is_image and len(values) > 1, "FFmpeg computes only on float32 images")
            require(node.attrs.get("clamp", NO_CLAMP) == NO_CLAMP or node.op == "Dense", "it takes no activation")
        return super().translate(node)


writes = _Table("FFmpeg")


def _weights(node: Node) -> dict[str, Any]:
    bias = node.argument(2)
    return {"weights": node.inputs[1].array, "bias": bias and bias.array.reshape(node.output.size(3))}


@writes("FFmpegConv")
def conv2d(node: Node) -> Emit:
    return Emit("conv2d", _tensors(node), {**node.attrs, **_weights(node)})


@writes("Dense")
def dense(node: Node) -> Emit:
    activation = {NO_CLAMP: "none", (0, math.inf): "Relu"}.get(node.attrs["clamp"])
    require(activation, "it can be followed only by a plain ReLU")
    return Emit("dense", _tensors(node), {"activation": activation, **_weights(node)})


@writes("DepthToSpace2D")
def depth_to_space(node: Node) -> Emit:
    return Emit("depth_to_space", _tensors(node), {"block": node.attrs["blocksize"]})


@writes("Pad", "SymmetricPad")
def pad(node: Node) -> Emit:
    mode = node.attrs.get("mode", "symmetric")
    widths = arguments.pad_widths(node) if node.op == "Pad" else [node.attrs["pads"][axis::4] for axis in range(4)]
    require(mode in ("reflect", "symmetric"), "FFmpeg can only mirror a border")
    require(widths and not any(widths[0]) and mirror_fits(node.inputs[0], widths, mode), "its border is too wide")
    return Emit("pad", _tensors(node), {"mode": mode, "widths": widths})


@writes("Max")
def maximum(node: Node) -> Emit:
    numbers = [value.scalar for value in node.inputs if value.is_constant]
    require(len(node.inputs) == 2 and numbers and numbers[0] is not None, "one of its two operands must be a number")
    return Emit("maximum", _tensors(node), {"least": numbers[0]})


@writes("Add", "Div", "Min", "Mul", "Sub")
def binary(node: Node) -> Emit:
    require(len(node.inputs) == 2, "it takes two operands")
    numbers = {side: v.scalar for side, v in zip(("left", "right"), node.inputs, strict=True) if v.is_constant}
    x, y = _tensors(node)[0], _tensors(node)[-1]
    are_alike = compatible(x.dims, y.dims) and [dim == 1 for dim in x.shape] == [dim == 1 for dim in y.shape]
    require(None not in numbers.values() and are_alike, "FFmpeg does not broadcast across an image")
    return Emit("binary", _tensors(node), {"function": node.op, **numbers})


@writes("Identity")
def copy(node: Node) -> Emit:
    return Emit("binary", _tensors(node), {"function": "Mul", "right": 1.0})


# FFmpeg's own Round sends halves away from zero.
@writes(*(name for name in UNARY if name != "Round"))
def unary(node: Node) -> Emit:
    return Emit("unary", _tensors(node), {"function": node.op})


@writes("AveragePool2D")
def average_pool(node: Node) -> Emit:
    kernel, strides = node.attrs["kernel_shape"], node.attrs["strides"]
    padding = windows.padding_style(node.inputs[0].shape[1:3], kernel, node.attrs)
    require(len(set(kernel)) == len(set(strides)) == 1, "its window and its strides must be square")
    require(padding, "its padding must be what TensorFlow calls SAME or VALID")
    return Emit(
        "average_pool", _tensors(node), {"stride": strides[0], "padding": str(padding).lower(), "kernel": kernel[0]}
    )


legacy_writes = _Table("FFmpeg 4.2")
legacy_writes.entries = {name: writes.entries[name] for name in ("DepthToSpace2D", "FFmpegConv")}


def _first_release(layer: Layer) -> str:
    function = layer.attrs.get("function") if layer.op == "unary" else None
    if function == "Exp":
        return "5.1"
    return "4.4" if layer.op in ("average_pool", "dense") or function not in (None, "Abs") else "4.3"


@dataclass(frozen=True, kw_only=True)
class WrittenFFmpeg(Written):
    ffmpeg: Requirements

    def rows(self, destination: Path, measured: Measurements | None) -> dict[str, str]:
        return {"needs": f"FFmpeg {self.ffmpeg.releases}", "run": command_line(destination, self.ffmpeg)}


def write_ffmpeg(graph: Graph, path: Path, *, is_legacy: bool) -> WrittenFFmpeg:
    (x,), (y,) = graph.inputs, graph.outputs
    layers = []
    for node in graph.nodes:
        kind, inputs, attrs = writes.translate(node)
        layers.append(Layer(kind, node.name, [value.name for value in inputs], [node.output.name], attrs))
    size = tuple(dim if isinstance(dim, int) else OPEN for dim in x.shape[1:])
    write_net(Net(layers, x.name, size, [y.name], is_legacy), path)
    needs = Requirements(
        releases="4.2" if is_legacy else f"{max(map(_first_release, layers))} to 6.0",
        filter="dnn_processing" if not is_legacy else "sr" if size[2] == 1 else "derain",
        pixel_format=PIXEL_FORMATS[size[2]],
        frame_size=None if size[:2] == (OPEN, OPEN) else list(size[:2]),
    )
    return WrittenFFmpeg(ffmpeg=needs)
