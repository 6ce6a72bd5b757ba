"""Convolutions, pooling, products, and the layers that move data."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from tensorferry.errors import require
from tensorferry.formats.caffe.prototxt import Word
from tensorferry.formats.caffe.writes.table import caffe_layer, reshaped, unless, writes
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Node
from tensorferry.ir.semantics import arguments, windows
from tensorferry.ir.semantics.families import RESHAPES


def _pair(name: str, sizes: Sequence[int], default: int | None) -> dict[str, Any]:
    if len(set(sizes)) == 1:
        return {name: unless(sizes[0], default)}
    stem = name.removesuffix("_size")
    return {f"{stem}_h": sizes[0], f"{stem}_w": sizes[1]} if len(sizes) == 2 else {name: tuple(sizes)}


def _geometry(node: Node) -> dict[str, Any]:
    kernel, strides, pads = (node.attrs[name] for name in ("kernel_shape", "strides", "pads"))
    parts = _pair("kernel_size", kernel, None), _pair("stride", strides, 1), _pair("pad", pads[: len(kernel)], 0)
    return {name: value for part in parts for name, value in part.items()}


@writes("Conv", "ConvTranspose")
def convolution(node: Node) -> Emit:
    x, *weights = node.inputs
    require(x.rank == 4, "it takes only images")
    blobs, attrs, dilations = [value.array for value in weights], node.attrs, node.attrs["dilations"]
    for i, span in enumerate(windows.extents(attrs["kernel_shape"], dilations)):
        begin, end = attrs["pads"][i::2]
        if node.op == "Conv":
            fits = windows.window_count(x.size(2 + i), span, attrs["strides"][i], begin, begin) == node.output.size(
                2 + i
            )
        else:
            fits = begin == end - attrs["output_padding"][i]
            require(dilations[i] == 1, "OpenCV has no dilated deconvolution")
        require(fits, "its padding must be the same on both sides")
    parameters = {
        "num_output": node.output.size(1),
        "bias_term": unless(len(blobs) > 1, True),
        **_geometry(node),
        "dilation": unless(dilations[0], 1) if len(set(dilations)) == 1 else dilations,
        "group": unless(attrs["group"], 1),
    }
    return caffe_layer("Convolution" if node.op == "Conv" else "Deconvolution", [x], parameters, blobs)


@writes("Dense")
def inner_product(node: Node) -> Emit:
    x, *weights = node.inputs
    blobs, outputs = [value.array for value in weights], node.output.size(-1)
    require(x.rank > 1 and all(bias.shape == (outputs,) for bias in blobs[1:]), "it takes rows and one bias a column")
    parameters = {"num_output": outputs, "bias_term": unless(len(blobs) > 1, True), "axis": unless(x.rank - 1, 1)}
    if (flatten := x.produced_by(*RESHAPES)) and x.shape[:-1] == flatten.inputs[0].shape[: x.rank - 1]:
        x = flatten.inputs[0] if flatten.inputs[0].rank >= x.rank else x
    return caffe_layer("InnerProduct", [x], parameters, blobs)


def pooled_size(size: int, kernel: int, stride: int, pad: int) -> int:
    """Caffe rounds up. It drops a window that starts beyond the input, but in OpenCV only on a padded axis."""
    return windows.window_count(size, kernel, stride, pad, pad, ceil=True) if pad else -(-(size - kernel) // stride) + 1


@writes("AveragePool", "MaxPool")
def pooling(node: Node) -> Emit:
    x, attrs = node.inputs[0], node.attrs
    require(x.rank == 4 and set(attrs["dilations"]) == {1}, "it takes only images, and no dilation")
    require(not any(value.uses or value.is_output for value in node.outputs[1:]), "it gives no indices")
    for i, (kernel, stride) in enumerate(zip(attrs["kernel_shape"], attrs["strides"], strict=True)):
        size, count, (begin, end) = x.size(2 + i), node.output.size(2 + i), attrs["pads"][i::2]
        require(begin < kernel and (count - 1) * stride < size + begin, "a window holds only padding")
        require(count == pooled_size(size, kernel, stride, begin), "Caffe rounds its size up")
        if node.op == "AveragePool":
            beyond = max((count - 1) * stride + kernel - begin - size, 0)
            counted = (begin, min(end, beyond)) if attrs["count_include_pad"] else (0, 0)
            require(counted == (begin, min(begin, beyond)), "Caffe counts the padding toward an average")
    return caffe_layer("Pooling", [x], {"pool": Word("MAX" if node.op == "MaxPool" else "AVE"), **_geometry(node)})


@writes("ReduceMax", "ReduceMean")
def global_pooling(node: Node) -> Emit:
    x, axes = node.inputs[0], arguments.reduced_axes(node)
    require(x.rank == 4 and axes == (2, 3) and node.attrs["keepdims"], "it reduces only the height and the width")
    return caffe_layer(
        "Pooling", [x], {"pool": Word("MAX" if node.op == "ReduceMax" else "AVE"), "global_pooling": True}
    )


@writes("Identity", *RESHAPES)
def reshape(node: Node) -> Emit:
    x, shape = node.inputs[0], node.output.static_shape
    if len(shape) == 2 < x.rank and shape[0] == x.shape[0]:
        return caffe_layer("Flatten", [x])
    # A size of 0 keeps the batch, so that it can be changed in the Input layer alone.
    step = reshaped(x, shape if x.shape == shape or x.shape[:1] != shape[:1] else (0, *shape[1:]))
    return step if isinstance(step, Emit) else caffe_layer("Split", [x])


@writes("Transpose")
def permute(node: Node) -> Emit:
    return caffe_layer("Permute", node.inputs, {"order": node.attrs["perm"]})


@writes("ChannelShuffle")
def shuffle_channel(node: Node) -> Emit:
    require(node.output.rank == 4 and node.attrs["axis"] == 1, "it shuffles only the channels of images")
    return caffe_layer("ShuffleChannel", node.inputs, {"group": node.attrs["groups"]})


@writes("Concat")
def concat(node: Node) -> Emit:
    return caffe_layer("Concat", node.inputs, {"axis": unless(node.attrs["axis"], 1)})


@writes("Split")
def split(node: Node) -> Emit:
    axis = node.attrs["axis"]
    require(all(value.elements for value in node.outputs), "a part is empty")
    points = tuple(itertools.accumulate(value.size(axis) for value in node.outputs[:-1]))
    return caffe_layer("Slice", node.inputs[:1], {"axis": axis, "slice_point": points}) if points else reshape(node)
