"""What LiteRT's GPU delegate takes and computes rightly.

It holds every tensor as [batch, height, width, channels], and one of fewer axes with its first axis as the batch.
Several operators forget that, and give wrong numbers without a word. The conditions here refuse those forms too.
"""

from __future__ import annotations

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.tflite.runtimes.profile import (
    EVERY,
    Profile,
    all_tensors,
    constant_parameters,
    no_empty_tensors,
    operands,
    strides_of,
)
from tensorferry.formats.tflite.schema import CUSTOM
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Value
from tensorferry.ir.semantics.arguments import NO_CLAMP
from tensorferry.ir.semantics.families import op_names
from tensorferry.ir.types import INT64

_TABLE = """
ABS                          4 f32 i32 qi8
ADD                          4 f32 i32 qi8 qu8
ADD_N                        4 f32 qi8 qu8
ARG_MAX                      4 f32 i32 qi8 qu8
ATAN2                        4 f32
AVERAGE_POOL_2D              4 f32 qi8 qu8 v2
BATCH_MATMUL                 4 f32 qi8
CAST                         4 f32 i32 i8 u8 bool qi8 qu8
CEIL                         4 f32
CONCATENATION                4 f32 i32 bool qi8 qu8
CONV_2D                      4 f32 qi8 qu8 v6
COS                          4 f32
CUMSUM                       4 f32
DENSIFY                      4
DEPTH_TO_SPACE               4 f32 qi8 qu8
DEPTHWISE_CONV_2D            4 f32 qi8 qu8 v6
DEQUANTIZE                   4 f16 qi8 qu8
DIV                          4 f32 i32 qi8 qu8
DYNAMIC_UPDATE_SLICE         4 f32 i32 bool qi8 qu8
ELU                          4 f32 qi8 qu8
EMBEDDING_LOOKUP             4 f32 qi8
EQUAL                        4 f32 i32 bool qi8 qu8 v2
EXP                          4 f32 qi8 qu8
FLOOR                        4 f32
FLOOR_DIV                    4 f32 i32 qi8
FLOOR_MOD                    4 f32 i32 qi8
FULLY_CONNECTED              4 f32 qi8
GATHER                       4 f32 i32 bool qi8 qu8
GELU                         4 f32 qi8 qu8
GREATER                      4 f32 i32 bool qi8 qu8
GREATER_EQUAL                4 f32 i32 bool qi8 qu8 v2
HARD_SWISH                   4 f32 qi8 qu8
LEAKY_RELU                   4 f32 qi8 qu8
LESS                         4 f32 i32 bool qi8 qu8 v2
LESS_EQUAL                   4 f32 i32 bool qi8 qu8
LOG                          4 f32 qi8
LOGICAL_AND                  4 bool
LOGICAL_NOT                  4 bool
LOGICAL_OR                   4 bool
LOGISTIC                     4 f32 qi8 qu8 v2
MAX_POOL_2D                  4 f32 qi8 qu8 v2
MAXIMUM                      4 f32 i32 qi8 qu8
MEAN                         4 f32 qi8 qu8
MINIMUM                      4 f32 i32 qi8 qu8
MIRROR_PAD                   4 f32 qi8 qu8
MUL                          4 f32 i32 qi8 qu8
NEG                          4 f32 i32 qi8 qu8
NOT_EQUAL                    4 f32 i32 bool qi8 qu8 v2
ONE_HOT                      4 f32
PACK                         4 f32 i32 qi8 qu8
PAD                          4 f32 qi8 qu8 v5
PADV2                        4 f32 qi8 qu8 v5
POW                          4 f32
PRELU                        4 f32 qi8 qu8
QUANTIZE                     4 f32 qi8 qu8
REDUCE_ALL                   4 bool
REDUCE_ANY                   4 bool
REDUCE_MAX                   4 f32 i32 qi8 qu8
REDUCE_MIN                   4 f32 i32 qi8 qu8
REDUCE_PROD                  4 f32 i32 qi8
RELU                         4 f32 qi8 qu8 v2
RELU_N1_TO_1                 4 f32 qi8 qu8
RELU6                        4 f32 qi8 qu8 v2
RESHAPE                      4 f32 i32 bool qi8 qu8
RESIZE_BILINEAR              4 f32 qi8 qu8 v3
RESIZE_NEAREST_NEIGHBOR      4 f32 qi8 qu8 v3
REVERSE_V2                   4 f32 i32 bool qi8 qu8
RIGHT_SHIFT                  4 i32
ROUND                        4 f32
RSQRT                        4 f32 qi8 v2
SELECT                       4 f32 i32 bool qu8 v1
SELECT_V2                    4 f32 i32 bool qi8 qu8 v1
SIGN                         4 f32 i32
SIN                          4 f32
SLICE                        4 f32 i32 bool qi8 qu8
SOFTMAX                      4 f32 qi8 qu8
SPACE_TO_DEPTH               4 f32 qi8 qu8
SPLIT                        4 f32 qi8 qu8
SPLIT_V                      4 f32 qi8 qu8
SQRT                         4 f32 qi8
SQUARE                       4 f32
SQUARED_DIFFERENCE           4 f32 qi8 qu8
STRIDED_SLICE                4 f32 i32 qi8 qu8 v2
SUB                          4 f32 i32 qi8 qu8 v2
SUM                          4 f32 i32 qi8 qu8
TANH                         4 f32 qi8 qu8 v2
TILE                         4 f32 i32 qi8 qu8
TOPK_V2                      4 f32 qu8 v1
TRANSPOSE                    4 f32 i32 bool qi8 qu8
TRANSPOSE_CONV               4 f32 qi8 qu8 v3
UNPACK                       4 f32 qi8 qu8
"""
_MEDIAPIPE = ("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D")
PROFILE = Profile("gpu", _TABLE + "\n".join(f"{CUSTOM}{name} 4 f32" for name in _MEDIAPIPE))

_LOWEST = float(np.finfo(np.float32).min)
_COMMUTATIVE = op_names("ADD EQUAL LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM MUL NOT_EQUAL SQUARED_DIFFERENCE")
_BINARY = _COMMUTATIVE | op_names("ATAN2 DIV FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL POW SUB")

PROFILE.form(
    *("MEAN", "MIRROR_PAD", "PAD", "PADV2", "PRELU", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "RESHAPE", "SLICE"),
    *("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SPLIT", "SPLIT_V", "STRIDED_SLICE", "SUM", "TILE", "TOPK_V2"),
    "TRANSPOSE",
)(constant_parameters)
PROFILE.form(EVERY)(no_empty_tensors)


def _require_right(condition: object) -> None:
    require(condition, "the GPU delegate gives wrong numbers for these shapes")


@PROFILE.form(EVERY)
def _narrow_and_computed(operator: Emit) -> None:
    require(all(value.dtype != INT64 for value in all_tensors(operator)), "the GPU delegate has no int64")
    is_computed = not all(x.is_constant for x in operands(operator))
    require(is_computed or operator.op in ("DENSIFY", "DEQUANTIZE"), "one of its inputs must be computed")


@PROFILE.form(*_BINARY)
def _broadcasting(operator: Emit) -> None:
    inputs, y = operands(operator), operator.outputs[0]
    computed = [x for x in inputs if not x.is_constant]
    if len(computed) == 2:
        require(inputs[0] is not inputs[1] or operator.op in ("ADD", "MUL"), "its inputs must be two tensors")
        require(not y.rank or all(x.rank for x in inputs), "the GPU delegate broadcasts no computed scalar")
        return
    x, fixed = computed[0], next(value for value in inputs if value.is_constant)
    has_batch = fixed.rank == y.rank > 0 and fixed.size(0) > 1
    _require_right(x.rank == y.rank and (not has_batch or (y.rank == 4 and x.size(0) > 1)))
    if fixed.dtype.kind != "f" and fixed.elements > 1:
        _require_right(fixed.rank == 4 and (fixed is inputs[1] or operator.op in _COMMUTATIVE))


@PROFILE.types(*_BINARY)
def _equal_ranks(operator: Emit) -> None:
    _require_right(len({x.rank for x in operands(operator) if x.quant and not x.is_constant}) <= 1)


@PROFILE.form("SELECT", "SELECT_V2")
def _no_broadcasting(operator: Emit) -> None:
    (condition, *choices), y = operands(operator), operator.outputs[0]
    is_plain = all(x.shape == y.shape or (x.is_constant and not x.rank) for x in choices)
    require(is_plain and condition.shape == y.shape, "the GPU delegate does not broadcast its inputs")
    _require_right(y.rank == 4 or all(x.size(0) == 1 for x in (condition, *choices) if x.is_constant and x.rank))


@PROFILE.form("FLOOR_MOD", "POW")
def _heeds_signs(operator: Emit) -> None:
    x, y = operands(operator)
    is_right = (
        x.dtype.kind != "f"
        if operator.op == "FLOOR_MOD"
        else y.is_constant and (y.scalar == 3 or (y.array % 2 != 1).all())
    )
    require(is_right, "the GPU delegate gives wrong numbers for negative inputs")


@PROFILE.form("PRELU")
def _slope_by_channel(operator: Emit) -> None:
    x, slope = operands(operator)
    is_whole = x.rank == 4 and slope.shape in (x.shape[1:], (1, *x.shape[1:]))
    is_by_channel = x.rank > 1 and slope.elements == x.size(-1) and slope.shape[-1:] == x.shape[-1:]
    require(is_whole or is_by_channel, "it takes a slope for each channel, or for each cell")


@PROFILE.form("MIRROR_PAD", "PAD", "PADV2")
def _pads_an_image(operator: Emit) -> None:
    x = operands(operator)[0]
    require(x.rank > 2, "the GPU delegate pads tensors of 3 or 4 axes only")
    require(operator.attrs.get("mode") != "SYMMETRIC", "the GPU delegate has no symmetric padding")
    _require_right(x.rank == 4 or x.size(0) == operator.outputs[0].size(0) == 1)


@PROFILE.form("CONCATENATION", "PAD", "PADV2")
def _not_before_a_pool(operator: Emit) -> None:
    """It merges padding with a pool, which then leaves that out. The neighbours are the file's or the graph's."""
    (x, *others), reader = operands(operator), operator.outputs[0].sole_consumer
    pool = reader.op.replace("_", "").lower() if reader else ""
    if operator.op == "CONCATENATION":
        is_padding = len(others) == 1 and any(part.is_constant and not part.array.any() for part in (x, *others))
        is_least = False
    else:
        fill = others[1].scalar if others[1:] else 0
        is_padding, is_least = True, fill is not None and (fill <= _LOWEST or (fill <= 0 and _is_rectified(x)))
    is_changed = pool.startswith("averagepool") or (pool.startswith("maxpool") and not is_least)
    require(not (is_padding and is_changed), "the GPU delegate gives wrong numbers for a pool after it")


def _is_rectified(x: Value) -> bool:
    op, attrs = (x.producer.op.upper(), x.producer.attrs) if x.producer else ("", {})
    return bool(
        {op, attrs.get("fused_activation_function")} & {"RELU", "RELU6"} or attrs.get("clamp", NO_CLAMP)[0] >= 0
    )


@PROFILE.form("CONV_2D", "DEPTHWISE_CONV_2D")
def _pointwise(operator: Emit) -> None:
    """It takes such a layer for a dense one, or for a product by channel, and then forgets the rest."""
    x, w = operands(operator)[:2]
    if w.shape[1:3] == (1, 1):
        _require_right(
            w.size(3) == x.size(3) if operator.op != "CONV_2D" else not w.quant or strides_of(operator) == (1, 1)
        )


@PROFILE.form("TRANSPOSE_CONV")
def _padding_of_its_input(operator: Emit) -> None:
    """It works the padding out from the size of the input, where the output's counts."""
    (_, w, x, *_), y = operands(operator), operator.outputs[0]
    for axis, stride in enumerate(strides_of(operator), 1) if operator.attrs["padding"] == "SAME" else ():
        begins = {max(w.size(axis) - (value.size(axis) - 1) % stride - 1, 0) // 2 for value in (x, y)}
        _require_right(len(begins) == 1)


@PROFILE.form("CUMSUM")
def _plain_sum(operator: Emit) -> None:
    x, axis = operands(operator)
    require(
        not operator.attrs.get("exclusive") and not operator.attrs.get("reverse"), "it sums inclusively and forward"
    )
    _require_right(x.rank == 4 or axis.ints()[0] % x.rank)


@PROFILE.form("FULLY_CONNECTED", "SOFTMAX", "TOPK_V2", "TRANSPOSE")
def _has_channels(operator: Emit) -> None:
    _require_right(operands(operator)[0].rank > 1)


@PROFILE.form("DYNAMIC_UPDATE_SLICE")
def _updates_an_image(operator: Emit) -> None:
    _require_right(operands(operator)[0].rank == 4)


@PROFILE.form("GATHER")
def _listed_indices(operator: Emit) -> None:
    require(operands(operator)[1].rank == 1, "the GPU delegate takes a vector of indices only")


@PROFILE.form("STRIDED_SLICE")
def _forward_slice(operator: Emit) -> None:
    x, starts, stops, _ = operands(operator)
    is_within = all(
        abs(bound) <= size
        for bounds in (starts, stops)
        for bound, size in zip(bounds.ints(), x.static_shape, strict=False)
    )
    require(is_within, "its bounds must lie within its input")
    require(min(operands(operator)[3].ints()) > 0, "the GPU delegate takes no steps backward")
    masks = ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    require(not any(map(operator.attrs.get, masks)), "the GPU delegate's slices keep their axes")


@PROFILE.form("BATCH_MATMUL")
def _equal_batches(operator: Emit) -> None:
    x, y = operands(operator)
    require(not x.is_constant, "its first factor must be computed")
    require(x.shape[:-2] == y.shape[:-2] or (y.is_constant and y.rank == 2), "its factors must have one batch")


@PROFILE.form("CAST")
def _cast_result(operator: Emit) -> None:
    dtype = operator.outputs[0].stored_dtype.name
    require(dtype in PROFILE.kernels["CAST"].kinds, f"the GPU delegate casts nothing to {dtype}")


@PROFILE.types("DEPTHWISE_CONV_2D")
def _hybrid_by_channel(operator: Emit) -> None:
    x, w = operands(operator)[:2]
    require(x.quant or not w.quant or w.quant.axis is not None, "the GPU delegate misreads weights with one scale")


@PROFILE.types("DEQUANTIZE")
def _of_activations(operator: Emit) -> None:
    x = operands(operator)[0]
    require(not (x.is_constant and x.quant), "the GPU delegate does not dequantize weights")


@PROFILE.types("QUANTIZE")
def _to_bytes(operator: Emit) -> None:
    require(operator.outputs[0].stored_dtype.itemsize == 1, "the GPU delegate has no integers of 16 bits")
