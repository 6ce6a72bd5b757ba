"""What Vela places on an Ethos-U55 or U65."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorferry.errors import require
from tensorferry.formats.tflite.runtimes.micro import plain_lstm
from tensorferry.formats.tflite.runtimes.profile import (
    EVERY,
    Profile,
    all_tensors,
    constant_parameters,
    no_empty_tensors,
    operands,
    strides_of,
    window_of,
)
from tensorferry.formats.writing.emit import Emit

ACCELERATOR = "ethos-u55-128"
"""The one that the check compiles for. The others of its two families take the same operators."""

_TABLE = """
ABS                          6 qi8 qu8 qi16
ADD                          6 i32 qi8 qu8 qi16
ARG_MAX                      4 qi8 qu8
AVERAGE_POOL_2D              4 qi8 qu8 qi16
BATCH_MATMUL                 5 qi8
CONCATENATION                6 qi8 qu8 qi16
CONV_2D                      4 qi8 qu8 qi16
CUSTOM:ethos-u               6
DEPTHWISE_CONV_2D            4 qi8 qu8 qi16
ELU                          6 qi8
EXP                          6 qi8 qu8 qi16
EXPAND_DIMS                  6 i32 qi8 qu8 qi16
FULLY_CONNECTED              6 qi8 qu8 qi16
GELU                         6 qi8 qu8
HARD_SWISH                   6 qi8 qu8
LEAKY_RELU                   6 qi8 qu8 qi16
LOG                          6 qi8 qi16
LOGISTIC                     6 qi8 qu8 qi16
MAX_POOL_2D                  4 qi8 qu8 qi16
MAXIMUM                      6 qi8 qu8 qi16
MEAN                         6 qi8 qu8 qi16
MINIMUM                      6 qi8 qu8 qi16
MIRROR_PAD                   6 i32 qi8 qu8 qi16
MUL                          6 i32 qi8 qu8 qi16
NEG                          6 i32 qi8 qu8 qi16
PACK                         6 qi8 qu8 qi16
PAD                          6 qi8 qu8 qi16
PADV2                        6 qi8 qu8 qi16
PRELU                        6 qi8 qu8 qi16
QUANTIZE                     6 qi8 qu8 qi16
REDUCE_MAX                   6 qi8 qu8 qi16
REDUCE_MIN                   6 qi8 qu8 qi16
RELU                         6 qi8 qu8 qi16
RELU_0_TO_1                  6 qi8 qu8 qi16
RELU_N1_TO_1                 6 qi8 qu8 qi16
RELU6                        6 qi8 qu8 qi16
RESHAPE                      6 i32 qi8 qu8 qi16
RESIZE_BILINEAR              4 qi8 qu8 qi16
RESIZE_NEAREST_NEIGHBOR      4 qi8 qu8 qi16
RSQRT                        6 qi8 qi16
SLICE                        6 qi8 qu8 qi16
SOFTMAX                      6 qi8 qu8 qi16
SPLIT                        6 qi8 qu8 qi16
SPLIT_V                      6 qi8 qu8 qi16
SQUARED_DIFFERENCE           6 qi8 qu8 qi16
SQUEEZE                      6 i32 qi8 qu8 qi16
STRIDED_SLICE                6 qi8 qu8 qi16
SUB                          6 i32 qi8 qu8 qi16
SUM                          6 i32 qi8 qu8 qi16
TANH                         6 qi8 qu8 qi16
TILE                         6 qi8 qu8 qi16
TRANSPOSE                    6 qi8 qu8 qi16
TRANSPOSE_CONV               4 qi8 qu8 qi16
UNIDIRECTIONAL_SEQUENCE_LSTM 3 qi8 qi16
UNPACK                       6 qi8 qu8 qi16
"""
PROFILE = Profile("ethos-u", _TABLE)

_LONGEST = 2**16
_DEEPEST_SEARCH = 127
_LONGEST_MEAN = 4095
_MOST_STRIDE = 3
_WIDEST_PADDED_AVERAGE = 8
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")

PROFILE.form(
    *("CONV_2D", "DEPTHWISE_CONV_2D", "MEAN", "MIRROR_PAD", "PAD", "PADV2", "SLICE", "STRIDED_SLICE", "TILE"),
    *("TRANSPOSE", "TRANSPOSE_CONV"),
)(constant_parameters)
PROFILE.form(EVERY)(no_empty_tensors)
PROFILE.form("UNIDIRECTIONAL_SEQUENCE_LSTM")(plain_lstm)


@PROFILE.form(EVERY)
def _no_scalars(operator: Emit) -> None:
    computed = [value for value in all_tensors(operator) if not value.is_constant]
    require(all(value.dims for value in computed), "the Ethos-U computes no tensor without axes")


@PROFILE.form("ARG_MAX")
def _search_in_depth(operator: Emit) -> None:
    x, axis = operands(operator)
    require(axis.ints()[0] % x.rank == x.rank - 1, "the Ethos-U searches the last axis only")
    require(x.size(-1) <= _DEEPEST_SEARCH, f"the Ethos-U searches at most {_DEEPEST_SEARCH} channels")
    require(x.rank < 4 or x.size(0) == 1, "its batch must be 1")


@PROFILE.types("MEAN")
def _mean_of_an_image(operator: Emit) -> None:
    x, given = operands(operator)
    require(x.rank <= 4, "the Ethos-U averages tensors of at most 4 axes")
    axes, shape = {axis % x.rank - x.rank for axis in given.ints()}, (1,) * (4 - x.rank) + x.static_shape
    require(shape[0] == 1, "its batch must be 1")
    require(-1 not in axes or 1 in shape[1:], "the Ethos-U averages the channels of a single row or column only")
    require(all(shape[axis] <= _LONGEST_MEAN for axis in axes), f"it averages at most {_LONGEST_MEAN} cells an axis")


@PROFILE.types("MEAN")
def _short_wide_mean(operator: Emit) -> None:
    x, count = operands(operator)[0], operands(operator)[0].elements // operator.outputs[0].elements
    require(x.stored_dtype != "int16" or count <= _LONGEST, f"it averages at most {_LONGEST} numbers of 16 bits")


@PROFILE.form("SOFTMAX")
def _few_rows(operator: Emit) -> None:
    require(math.prod(operands(operator)[0].static_shape[-3:-1]) < _LONGEST, f"it takes under {_LONGEST} rows")


@PROFILE.form("STRIDED_SLICE")
def _steps_in_the_image(operator: Emit) -> None:
    *others, depth = steps = operands(operator)[3].ints()
    require(min(steps) > 0, "the Ethos-U takes no steps backward")
    require(depth == 1 and set(others[:-2]) <= {1}, "the Ethos-U takes steps in height and width only")


@PROFILE.form("DEPTHWISE_CONV_2D")
def _short_strides(operator: Emit) -> None:
    require(max(strides_of(operator)) <= _MOST_STRIDE, f"its strides must be at most {_MOST_STRIDE}")


def _is_padded(operator: Emit, window: Sequence[int]) -> bool:
    x, y, strides = operands(operator)[0], operator.outputs[0], strides_of(operator)
    return any((y.size(1 + i) - 1) * strides[i] + window[i] > x.size(1 + i) for i in (0, 1))


@PROFILE.form("CONV_2D")
def _plain_long_strides(operator: Emit) -> None:
    is_dilated = max(operator.attrs.get(f"dilation_{axis}_factor", 1) for axis in "hw") > 1
    if is_dilated or _is_padded(operator, operands(operator)[1].static_shape[1:3]):
        _short_strides(operator)


@PROFILE.form("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _padded_pool(operator: Emit) -> None:
    window = window_of(operator)
    require(window[0] <= 256 and math.prod(window) <= _LONGEST, "its window is too large for the Ethos-U")
    if _is_padded(operator, window):
        _short_strides(operator)
        is_small = operator.op == "MAX_POOL_2D" or max(window) <= _WIDEST_PADDED_AVERAGE
        require(is_small, f"with padding, its window must be at most {_WIDEST_PADDED_AVERAGE} wide")


@PROFILE.form("TRANSPOSE_CONV")
def _doubles_at_most(operator: Emit) -> None:
    (_, w, x, *_), y, strides = operands(operator), operator.outputs[0], strides_of(operator)
    is_flat = [x.size(1 + i) == w.size(1 + i) == 1 for i in (0, 1)]
    is_doubling = all(stride == 2 or (stride == 1 and flat) for stride, flat in zip(strides, is_flat, strict=True))
    require(strides == (1, 1) or is_doubling, "its strides must be 1 or 2")
    beyond = [0 if operator.attrs["padding"] == "SAME" else max(w.size(1 + i) - strides[i], 0) for i in (0, 1)]
    require(all(y.size(1 + i) == x.size(1 + i) * strides[i] + beyond[i] for i in (0, 1)), "it takes no output padding")


@PROFILE.form("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _by_a_power_of_two(operator: Emit) -> None:
    old, new = (value.static_shape[1:3] for value in (operands(operator)[0], operator.outputs[0]))
    if old not in ((1, 1), new):
        corner = int(bool(operator.attrs.get("align_corners")))
        factors = {(z - corner) / max(a - corner, 1) for a, z in zip(old, new, strict=True) if (a, z) != (1, 1)}
        is_centred = operator.op == "RESIZE_BILINEAR" and operator.attrs.get("half_pixel_centers")
        taken = (2,) if is_centred else (2, 4, 8)
        require(len(factors) == 1 and factors <= set(taken), f"it enlarges only by {' or '.join(map(str, taken))}")


@PROFILE.form("TRANSPOSE")
def _few_cells_to_move(operator: Emit) -> None:
    sizes = sorted(size for size in operands(operator)[0].static_shape if size > 1)
    largest = sizes[-1:] if len(sizes) <= 3 else sizes[2:]
    require(math.prod(largest) <= _LONGEST, "it is too large for the Ethos-U")


@PROFILE.types(*_WEIGHTED)
def _byte_weights(operator: Emit) -> None:
    w = operands(operator)[1].quant
    require(w and w.bits == 8, "the Ethos-U takes weights of 8 bits only")
