"""What LiteRT hands to XNNPACK. The rest runs in LiteRT's own kernels, and cuts the model into partitions."""

from __future__ import annotations

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.tflite.builtins import data_of
from tensorferry.formats.tflite.runtimes.profile import Profile, constant_parameters, operands, strides_of, window_of
from tensorferry.formats.tflite.schema import CUSTOM
from tensorferry.formats.writing.emit import Emit

_TABLE = """
ABS                          6 f32
ADD                          6 f32 qi8 qu8
AVERAGE_POOL_2D              4 f32
BATCH_MATMUL                 6 f32
CEIL                         6 f32
CONCATENATION                6 f32 qi8 qu8
CONV_2D                      4 f32 qi8 qu8
COS                          6 f32
DENSIFY                      6
DEPTH_TO_SPACE               4 f32 qi8 qu8
DEPTHWISE_CONV_2D            4 f32 qi8 qu8
DEQUANTIZE                   6 f16 qi8 qu8
DIV                          6 f32
ELU                          6 f32 qi8
EXP                          6 f32
FLOOR                        6 f32
FULLY_CONNECTED              6 f32 qi8 qu8
GELU                         6 f32
HARD_SWISH                   6 f32
LEAKY_RELU                   6 f32 qi8 qu8
LOG                          6 f32
LOGISTIC                     6 f32 qi8 qu8
MAX_POOL_2D                  4 f32 qi8 qu8
MAXIMUM                      6 f32
MEAN                         6 f32 qi8 qu8
MINIMUM                      6 f32
MUL                          6 f32 qi8 qu8
NEG                          6 f32
PAD                          6 f32 qi8 qu8
PRELU                        6 f32
QUANTIZE                     6 f32 qi8 qu8
REDUCE_MAX                   6 f32 qi8 qu8
REDUCE_MIN                   6 f32 qi8 qu8
RELU                         6 f32
RELU_N1_TO_1                 6 f32
RELU6                        6 f32
RESHAPE                      6 f32 qi8 qu8
RESIZE_BILINEAR              4 f32 qi8 qu8
ROUND                        6 f32
RSQRT                        6 f32
SIN                          6 f32
SLICE                        6 f32 qi8 qu8
SOFTMAX                      6 f32
SPACE_TO_DEPTH               4 f32 qi8 qu8
SPLIT                        6 f32 qi8 qu8
SQRT                         6 f32
SQUARE                       6 f32
SQUARED_DIFFERENCE           6 f32
STRIDED_SLICE                6 f32 qi8 qu8
SUB                          6 f32 qi8 qu8
SUM                          6 f32 qi8 qu8
TANH                         6 f32 qi8 qu8
TRANSPOSE                    6 f32 qi8 qu8
TRANSPOSE_CONV               4 f32 qi8 qu8
"""
_MEDIAPIPE = ("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D")
PROFILE = Profile("xnnpack", _TABLE + "\n".join(f"{CUSTOM}{name} 4 f32" for name in _MEDIAPIPE))

MOST_JOINED, _MOST_PARTS = 5, 4

PROFILE.form(
    *("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MEAN", "PAD", "PRELU", "REDUCE_MAX", "REDUCE_MIN", "RESHAPE"),
    *("RESIZE_BILINEAR", "SLICE", "SPLIT", "STRIDED_SLICE", "SUM", "TRANSPOSE", "TRANSPOSE_CONV"),
)(constant_parameters)


@PROFILE.form("CONCATENATION", "SPLIT")
def _few_parts(operator: Emit) -> None:
    require(len(operator.inputs) <= MOST_JOINED, f"XNNPACK joins at most {MOST_JOINED} tensors")
    require(len(operator.outputs) <= _MOST_PARTS, f"XNNPACK splits into at most {_MOST_PARTS} tensors")


@PROFILE.form("RESHAPE")
def _no_scalar(operator: Emit) -> None:
    require(operator.outputs[0].dims, "XNNPACK reshapes nothing to a scalar")


@PROFILE.form("STRIDED_SLICE")
def _plain_slice(operator: Emit) -> None:
    require(set(operands(operator)[3].ints()) == {1}, "XNNPACK slices in steps of 1 only")
    masks = ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    require(not any(map(operator.attrs.get, masks)), "XNNPACK's slices keep their axes")


@PROFILE.form("AVERAGE_POOL_2D", "MAX_POOL_2D", "TRANSPOSE_CONV")
def _no_gaps(operator: Emit) -> None:
    window = operands(operator)[1].static_shape[1:3] if operator.op == "TRANSPOSE_CONV" else window_of(operator)
    if operator.op != "TRANSPOSE_CONV" or operator.attrs["padding"] == "SAME":
        require(np.less_equal(strides_of(operator), window).all(), "its strides must not be longer than its window")


@PROFILE.types("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
def _weights(operator: Emit) -> None:
    x, w = data_of(operator), operands(operator)[1]
    if x and w.quant:
        is_dense = operator.op == "FULLY_CONNECTED"
        require(
            w.quant.bits == 8 or (is_dense and w.size(1) % 2 == 0), "XNNPACK takes 4 bits in even dense layers only"
        )
        require(x.quant or operator.op != "DEPTHWISE_CONV_2D", "XNNPACK has no dynamic-range kernel for it")
        require(w.quant.dtype != "int8" or w.quant.is_symmetric, "XNNPACK takes no zero point for int8 weights")


@PROFILE.types("ADD", "LEAKY_RELU", "MUL", "QUANTIZE", "SUB")
def _moderate_factors(operator: Emit) -> None:
    """Its kernels have few bits for the factor between the scales."""
    inputs, result = [x.quant for x in operands(operator) if x.quant], operator.outputs[0].quant
    require(not result or result.bits == 8, "XNNPACK has no integers of 16 bits")
    if not inputs or not result:
        return
    require(all(x.dtype == result.dtype for x in inputs), "XNNPACK keeps the type of integers")
    scales = np.array([x.scale.max() for x in inputs], np.float64)
    if operator.op == "MUL":
        factors, (least, most) = scales.prod() / result.scale, (2**-16, 255.99)
    elif operator.op in ("ADD", "SUB"):
        factors, (least, most) = scales / result.scale, (2**-10, 255.99)
    else:
        factors, (least, most) = scales / result.scale * [1, abs(operator.attrs.get("alpha", 1))], (2**-8, 127.99)
    require(np.all((least <= factors) & (factors <= most)), "its scales are too far apart for XNNPACK")
