"""Convolutions, pooling, matrix products and normalizations."""

from __future__ import annotations

import struct

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.reading.operators import arithmetic, resizing, windows
from tensorferry.formats.tflite.builtins import L2_FLOOR
from tensorferry.formats.tflite.reads.table import activate, reads
from tensorferry.formats.tflite.schema import CUSTOM
from tensorferry.ir import Builder, Value
from tensorferry.ir.ops import composites
from tensorferry.rewrite.lower.integers import bias_quantization


def _bias(x: Value, w: Value, bias: Value | None) -> Value | None:
    """Kernels add a bias's integers to the accumulator, whatever scale the file states for it."""
    if bias is None or bias.stored_dtype.kind == "f":
        return bias
    require(x.quant and w.quant, "an integer bias needs a quantized input and weights")
    assert x.quant and w.quant
    used = bias_quantization(x.quant, w.quant, bias.stored_dtype.name)
    is_stated = (
        bias.quant and bias.quant.scale.shape == used.scale.shape and np.allclose(bias.quant.scale, used.scale, 1e-5, 0)
    )
    return bias if is_stated else Value.constant(bias.stored, bias.name, quant=used)


@reads("CONV_2D", "DEPTHWISE_CONV_2D")
def conv_2d(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: str,
    depth_multiplier: int | None = None,
) -> Value:
    filters = b.transpose(w, (0, 3, 1, 2) if depth_multiplier is None else (3, 0, 1, 2))
    y = windows.convolution(
        b, x, filters, _bias(x, w, bias), padding, (stride_h, stride_w), (dilation_h_factor, dilation_w_factor)
    )
    return activate(b, y, fused_activation_function)


@reads("CONV_3D", "CONV_3D_TRANSPOSE")
def conv_3d(b: Builder, *operands: Value, padding: str, fused_activation_function: str, **steps: int) -> Value:
    strides, dilations = ([steps[name.format(axis)] for axis in "dhw"] for name in ("stride_{}", "dilation_{}_factor"))
    filters = b.transpose(operands[1], (4, 3, 0, 1, 2))
    if operands[0].rank == 1:
        shape, _, x, bias = (*operands, None)[:4]
        assert shape and x
        y = windows.transposed_convolution(b, x, filters, bias, shape, padding, strides, dilations)
    else:
        y = windows.convolution(b, operands[0], filters, (*operands, None)[2], padding, strides, dilations)
    return activate(b, y, fused_activation_function)


@reads("TRANSPOSE_CONV")
def transpose_conv(
    b: Builder,
    shape: Value,
    w: Value,
    x: Value,
    bias: Value | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    fused_activation_function: str,
) -> Value:
    y = windows.transposed_convolution(
        b, x, b.transpose(w, (3, 0, 1, 2)), _bias(x, w, bias), shape, padding, (stride_h, stride_w), (1, 1)
    )
    return activate(b, y, fused_activation_function)


@reads(CUSTOM + composites.UPSAMPLING)
def custom_transpose_conv(
    b: Builder, x: Value, w: Value, bias: Value, *, options: bytes, declared: list[Value], verbatim: object
) -> Value:
    """Its options are a C struct, and the file states the size of its result."""
    padding, stride_w, stride_h = struct.unpack_from("<3i", options)
    require(padding in (1, 2) and x.is_static and not x.quant, "it needs a float input of a fixed shape")
    window = {"padding": "SAME" if padding == 1 else "VALID", "strides": (stride_h, stride_w)}
    return b.add(composites.UPSAMPLING, [x, w, bias], {**window, "shape": declared[0].shape, "verbatim": verbatim})[0]


def _define_pool(name: str, op: str) -> None:
    @reads(name)
    def pool(
        b: Builder,
        x: Value,
        *,
        padding: str,
        stride_h: int,
        stride_w: int,
        filter_height: int,
        filter_width: int,
        fused_activation_function: str,
    ) -> Value:
        is_l2 = name == "L2_POOL_2D"
        y = windows.pool(
            b, op, b.Mul(x, x) if is_l2 else x, (filter_height, filter_width), padding, (stride_h, stride_w)
        )
        return activate(b, b.Sqrt(y) if is_l2 else y, fused_activation_function)


for _name, _op in (("AVERAGE_POOL_2D", "AveragePool"), ("L2_POOL_2D", "AveragePool"), ("MAX_POOL_2D", "MaxPool")):
    _define_pool(_name, _op)


@reads("FULLY_CONNECTED")
def fully_connected(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    fused_activation_function: str = "NONE",
    keep_num_dims: bool = False,
    weights_format: int = 0,
) -> Value:
    require(not weights_format, "shuffled weights are not supported")
    is_shaped = (keep_num_dims and x.rank >= 2) or (x.rank == 2 and x.shape[1] == w.shape[1])
    y = b.Dense(x if is_shaped else b.reshape(x, (-1, w.size(1))), w, _bias(x, w, bias))
    return activate(b, b.Squeeze(y, [0]) if keep_num_dims and x.rank == 1 else y, fused_activation_function)


@reads("BATCH_MATMUL")
def batch_matmul(b: Builder, x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    return b.MatMul(arithmetic.swap_last_axes(b, x) if adj_x else x, arithmetic.swap_last_axes(b, y) if adj_y else y)


@reads("SOFTMAX")
def softmax(b: Builder, x: Value, *, beta: float) -> Value:
    return b.Softmax(x if beta == 1 else b.Mul(x, beta))


@reads("L2_NORMALIZATION")
def l2_normalization(b: Builder, x: Value, *, fused_activation_function: str = "NONE") -> Value:
    return activate(b, b.L2Normalization(x, floor=L2_FLOOR), fused_activation_function)


@reads("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(b: Builder, x: Value, *, radius: int, bias: float, alpha: float, beta: float) -> Value:
    size = 2 * radius + 1
    return windows.channels_last(b, "LRN", x, size=size, alpha=alpha * size, beta=beta, bias=bias)


def _define_resize(name: str, mode: str) -> None:
    @reads(name)
    def resize(
        b: Builder, x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> Value:
        return resizing.resize(b, x, size, mode, align_corners=align_corners, half_pixel=half_pixel_centers)


_define_resize("RESIZE_BILINEAR", "linear")
_define_resize("RESIZE_NEAREST_NEIGHBOR", "nearest")


@reads("DEPTH_TO_SPACE")
def depth_to_space(b: Builder, x: Value, *, block_size: int) -> Value:
    return windows.channels_last(b, "DepthToSpace", x, blocksize=block_size)


@reads("SPACE_TO_DEPTH")
def space_to_depth(b: Builder, x: Value, *, block_size: int) -> Value:
    return windows.channels_last(b, "SpaceToDepth", x, blocksize=block_size)
