"""Convolutions, pooling, matrix products and normalizations."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.tflite.builtins import L2_FLOOR
from tensorferry.formats.tflite.schema import type_of
from tensorferry.formats.tflite.writes.table import Operand, as_int32, ints, like, named_clamp, writes
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Node, Value
from tensorferry.ir.ops import lstm
from tensorferry.ir.semantics import windows
from tensorferry.ir.semantics.arguments import output_channel_axis
from tensorferry.ir.semantics.windows import transposed_window
from tensorferry.ir.types import INT32
from tensorferry.rewrite.lower.integers import bias_quantization

_ANY_LARGE_SIZE = 1000


def _window(node: Node, kernel: tuple[int, ...]) -> dict[str, Any]:
    padding = windows.padding_style(node.inputs[0].shape[1:-1], kernel, node.attrs)
    require(padding, "its padding must be what TensorFlow calls SAME or VALID")
    axes = "dhw"[-len(kernel) :]
    options = {f"stride_{axis}": step for axis, step in zip(axes, node.attrs["strides"], strict=True)}
    options |= {
        f"dilation_{axis}_factor": step for axis, step in zip(axes, node.attrs.get("dilations", ()), strict=False)
    }
    return {**options, "padding": padding, **_activation(node)}


def _activation(node: Node) -> dict[str, Any]:
    return {"fused_activation_function": named_clamp(node.attrs["clamp"], node.output)}


def _with_bias(node: Node) -> list[Value]:
    """The convolution kernels insist on one."""
    x, w = node.inputs[:2]
    quant = bias_quantization(x.quant, w.quant) if x.quant and w.quant and node.output.quant else None
    zeros = np.zeros(w.size(output_channel_axis(node)), quant.dtype if quant else np.float32)
    return [x, w, node.argument(2) or Value.constant(zeros, f"{node.name}/bias", quant=quant)]


def _weights_version(node: Node, hybrid: int, four_bits: int) -> int:
    x, w = node.inputs[0].quant, node.inputs[1].quant
    return 1 if not w else four_bits if w.bits == 4 else 1 if x else hybrid


@writes("Conv2D")
def conv_2d(node: Node) -> Emit:
    version = max(_weights_version(node, 5, 7), 6 if node.attrs["group"] > 1 else 1)
    return Emit("CONV_2D", _with_bias(node), _window(node, node.inputs[1].static_shape[1:3]), version=version)


@writes("DepthwiseConv2D")
def depthwise_conv_2d(node: Node) -> Emit:
    x, w = node.inputs[:2]
    options = {**_window(node, w.static_shape[1:3]), "depth_multiplier": w.size(3) // x.size(3)}
    version = max(_weights_version(node, 6, 7), 1 + (max(node.attrs["dilations"]) > 1))
    return Emit("DEPTHWISE_CONV_2D", _with_bias(node), options, version=version)


@writes("Conv3D")
def conv_3d(node: Node) -> Emit:
    return Emit("CONV_3D", _with_bias(node), _window(node, node.inputs[1].static_shape[:3]))


def _growth(node: Node) -> list[int]:
    """On each axis, the output's size is the input's times the stride, plus this."""
    w, attrs = node.inputs[1], node.attrs
    return [w.size(1 + i) - attrs["strides"][i] - sum(attrs["pads"][i::2]) + attrs["output_padding"][i] for i in (0, 1)]


def _output_shape(node: Node) -> Operand:
    if node.output.is_static:
        return ints(node.output.shape)
    shape = Emit("SHAPE", node.inputs[:1], {"out_type": type_of(INT32)}, [Value("", INT32, [4])])
    scaled = Emit("MUL", [shape, ints([1, *node.attrs["strides"], 0])], outputs=[like(shape.outputs[0])])
    return Emit("ADD", [scaled, ints([0, *_growth(node), node.output.size(3)])], outputs=[like(shape.outputs[0])])


@writes("ConvTranspose2D")
def conv_transpose_2d(node: Node) -> Emit:
    (x, w), strides, kernel = node.inputs[:2], node.attrs["strides"], node.inputs[1].static_shape[1:3]
    sizes = [dim if isinstance(dim, int) else _ANY_LARGE_SIZE for dim in x.shape[1:3]]
    wanted = [size * stride + more for size, stride, more in zip(sizes, strides, _growth(node), strict=True)]

    def fits(padding: str) -> bool:
        """The kernel finds its padding from the convolution that it undoes, so that must give the input's size."""
        reach = [1, 1] if padding == "SAME" else kernel
        undone = [(wanted[i] - reach[i]) // strides[i] + 1 for i in (0, 1)]
        begins = transposed_window(sizes, wanted, kernel, padding, strides, (1, 1))["pads"][:2]
        return undone == sizes and bool(begins == node.attrs["pads"][:2])

    padding = next(filter(fits, ("VALID", "SAME")), None)
    require(padding, "its padding must be what TensorFlow calls SAME or VALID")
    options = {"padding": padding, "stride_h": strides[0], "stride_w": strides[1], **_activation(node)}
    version = 4 if options["fused_activation_function"] != "NONE" else 3 if node.argument(2) else 1
    return Emit("TRANSPOSE_CONV", [_output_shape(node), w, x, *node.inputs[2:]], options, version=version)


@writes("AveragePool2D", "MaxPool2D")
def pool_2d(node: Node) -> Emit:
    height, width = node.attrs["kernel_shape"]
    options = {**_window(node, (height, width)), "filter_height": height, "filter_width": width}
    return Emit("MAX_POOL_2D" if node.op == "MaxPool2D" else "AVERAGE_POOL_2D", node.inputs, options)


@writes("Dense")
def dense(node: Node) -> Emit:
    x, w, bias = node.inputs[0], node.inputs[1], node.argument(2)
    is_hybrid = bool(w.quant and not x.quant)
    options = {**_activation(node), "keep_num_dims": x.rank != 2, "asymmetric_quantize_inputs": is_hybrid}
    per_channel = 12 if is_hybrid and w.quant and w.quant.axis is not None else 1
    in_blocks = 13 if w.quant and w.quant.block_size else 1
    version = max(_weights_version(node, 9, 10), per_channel, in_blocks, 5 if x.rank != 2 else 1)
    return Emit("FULLY_CONNECTED", [x, w, bias], options, version=version)


@writes("MatMul")
def matmul(node: Node) -> Emit:
    require(min(value.rank for value in node.inputs) >= 2, "it takes no vectors")
    operands, options = [], {}
    for value, option in zip(node.inputs, ("adj_x", "adj_y"), strict=True):
        transpose, swap = value.produced_by("Transpose"), (*range(value.rank - 2), value.rank - 1, value.rank - 2)
        options[option] = bool(
            transpose and transpose.attrs["perm"] == swap and transpose.inputs[0].quant == value.quant
        )
        operands.append(transpose.inputs[0] if transpose and options[option] else value)
    return Emit("BATCH_MATMUL", operands, options)


@writes("Softmax", "LogSoftmax", "L2Normalization")
def on_last_axis(node: Node) -> Emit:
    require(node.attrs["axis"] == node.inputs[0].rank - 1, "it supports the last axis only")
    if node.op == "Softmax":
        return Emit("SOFTMAX", node.inputs, {"beta": 1.0})
    require(node.attrs.get("floor", L2_FLOOR) == L2_FLOOR, f"it divides by at least {L2_FLOOR}")
    return Emit("LOG_SOFTMAX" if node.op == "LogSoftmax" else "L2_NORMALIZATION", node.inputs)


@writes("LRN2D")
def local_response_normalization(node: Node) -> Emit:
    size, attrs = node.attrs["size"], node.attrs
    require(size % 2, "its window must be odd")
    options = {"radius": size // 2, "alpha": attrs["alpha"] / size, "beta": attrs["beta"], "bias": attrs["bias"]}
    return Emit("LOCAL_RESPONSE_NORMALIZATION", node.inputs, options)


@writes("Resize2D")
def resize_2d(node: Node) -> Emit:
    mode, is_linear = node.attrs["coordinate_transformation_mode"], node.attrs["mode"] == "linear"
    options = {"align_corners": mode == "align_corners", "half_pixel_centers": mode == "half_pixel"}
    version = 3 if mode == "half_pixel" or (mode == "align_corners" and not is_linear) else 1
    name = "RESIZE_BILINEAR" if is_linear else "RESIZE_NEAREST_NEIGHBOR"
    return Emit(name, [node.inputs[0], as_int32(node.inputs[1])], options, version=version)


@writes("DepthToSpace2D", "SpaceToDepth2D")
def block_move(node: Node) -> Emit:
    name = "DEPTH_TO_SPACE" if node.op == "DepthToSpace2D" else "SPACE_TO_DEPTH"
    return Emit(name, node.inputs, {"block_size": node.attrs["blocksize"]})


@writes(lstm.NAME)
def sequence_lstm(node: Node) -> Emit:
    """It updates its variables in place, so nothing else may see them."""
    verbatim, state = node.attrs["verbatim"], [node.argument(lstm.HIDDEN), node.argument(lstm.CELL)]
    is_private = all(value and not value.producer and value.sole_consumer for value in state)
    require(verbatim and is_private and not any(value.uses for value in node.outputs[1:]), "its state is not its own")
    arguments = [*node.arguments, *[None] * (len(verbatim.operator.inputs) - len(node.arguments))]
    return Emit("UNIDIRECTIONAL_SEQUENCE_LSTM", arguments, outputs=node.outputs[:1], native=verbatim)
