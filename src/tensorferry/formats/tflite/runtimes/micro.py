"""What TFLite Micro takes, with its reference kernels."""

from __future__ import annotations

from tensorferry.errors import require
from tensorferry.formats.tflite.builtins import data_of, kind_of, tensors_of
from tensorferry.formats.tflite.runtimes.profile import EVERY, Profile, constant_parameters, no_empty_tensors, operands
from tensorferry.formats.tflite.schema import CUSTOM
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir.types import INT32

_TABLE = """
ABS                          6 f32 qi8 qi16
ADD                          6 f32 i32 qi8 qi16
ADD_N                        6 f32 qi8
ARG_MAX                      6 f32 qi8
ARG_MIN                      6 f32 qi8
ASSIGN_VARIABLE              6
AVERAGE_POOL_2D              4 f32 qi8 qi16
BATCH_MATMUL                 5 f32 qi8 qi16
BATCH_TO_SPACE_ND            4 f32 qi8
BROADCAST_ARGS               1 i32 i64
BROADCAST_TO                 5 f32 i32 i64 bool qi8 qu8 qi16
CALL_ONCE                    6
CAST                         6 f32 i32 u32 i8 i16 bool qi8 qi16
CEIL                         6 f32
CONCATENATION                6 f32 i32 i64 bool qi8 qi16
CONV_2D                      4 f32 qi8 qi16
COS                          6 f32
CUMSUM                       6 f32 qi8
DEPTH_TO_SPACE               4 f32 qi8
DEPTHWISE_CONV_2D            4 f32 qi8 qi16
DEQUANTIZE                   6 qi8 qu8 qi16
DIV                          5 f32 i32 qi8
DYNAMIC_UPDATE_SLICE         6 f32 i32 qi8 qi16
ELU                          6 f32 qi8
EMBEDDING_LOOKUP             6 f32 qi8
EQUAL                        4 f32 i32 i64 bool qi8
EXP                          6 f32
EXPAND_DIMS                  6 f32 qi8 qi16
FILL                         6 f32 i32 qi8
FLOOR                        6 f32
FLOOR_DIV                    4 f32
FLOOR_MOD                    4 f32
FULLY_CONNECTED              6 f32 qi8 qi16
GATHER                       6 f32 qi8
GATHER_ND                    6 f32 qi8
GREATER                      4 f32 i32 i64 qi8 qi16
GREATER_EQUAL                4 f32 i32 i64 qi8
HARD_SWISH                   6 f32 qi8
IF                           6
L2_NORMALIZATION             4 f32 qi8
L2_POOL_2D                   4 f32
LEAKY_RELU                   6 f32 qi8 qi16
LESS                         4 f32 i32 i64 qi8
LESS_EQUAL                   4 f32 i32 i64 qi8
LOG                          6 f32
LOG_SOFTMAX                  6 f32 qi8
LOGICAL_AND                  4 bool
LOGICAL_NOT                  6 bool
LOGICAL_OR                   4 bool
LOGISTIC                     6 f32 qi8 qi16
MAX_POOL_2D                  4 f32 qi8 qi16
MAXIMUM                      5 f32 i32 i64 qi8 qi16
MEAN                         6 f32 qi8 qi16
MINIMUM                      5 f32 i32 i64 qi8 qi16
MIRROR_PAD                   5 f32 qi8
MUL                          6 f32 i32 qi8 qi16
NEG                          6 f32
NOT_EQUAL                    4 f32 i32 i64 bool qi8
PACK                         6 f32 i32 i64 qi8 qi16
PAD                          5 f32 i32 qi8 qi16
PADV2                        5 f32 i32 qi8 qi16
PRELU                        4 f32 qi8
QUANTIZE                     6 f32 qi8 qu8 qi16
READ_VARIABLE                6
REDUCE_ALL                   4 bool
REDUCE_MAX                   5 f32 qi8
REDUCE_MIN                   5 f32 qi8
RELU                         6 f32 qi8 qi16
RELU6                        6 f32 qi8 qi16
RESHAPE                      6
RESIZE_BILINEAR              4 f32 qi8
RESIZE_NEAREST_NEIGHBOR      4 f32 qi8 qi16
REVERSE_V2                   6 f32 i32 i64 bool qi8 qu8 qi16
ROUND                        6 f32
RSQRT                        6 f32 qi8 qi16
SELECT_V2                    5 f32 qi8 qi16
SHAPE                        6
SIN                          6 f32
SLICE                        5 f32 i32 bool qi8 qi16
SOFTMAX                      6 f32 qi8 qi16
SPACE_TO_BATCH_ND            4 f32 qi8
SPACE_TO_DEPTH               4 f32 qi8
SPLIT                        6 f32 i32 qi8 qi16
SPLIT_V                      6 f32 i32 qi8 qi16
SQRT                         6 f32
SQUARE                       6 f32
SQUARED_DIFFERENCE           4 f32 i32 qi8 qi16
SQUEEZE                      6
STRIDED_SLICE                4 f32 i32 bool qi8 qi16
SUB                          5 f32 i32 qi8 qi16
SUM                          5 f32 qi8 qi16
SVDF                         3 f32 qi8
TANH                         6 f32 qi8 qi16
TRANSPOSE                    5 f32 qi8 qi16
TRANSPOSE_CONV               4 f32 qi8 qi16
UNIDIRECTIONAL_SEQUENCE_LSTM 3 f32 qi8 qi16
UNPACK                       6 f32 i32 qi8 qi16
VAR_HANDLE                   6
WHILE                        6
ZEROS_LIKE                   6 f32 i32 i64 qi8
"""
CUSTOM_OPERATORS = {
    "CIRCULAR_BUFFER": "CircularBuffer",
    "TFLM_DECODE": "Decode",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "ethos-u": "EthosU",
    **{
        f"Signal{name}": name
        for name in (
            *("Delay", "Energy", "FftAutoScale", "FilterBank", "FilterBankLog", "FilterBankSpectralSubtraction"),
            *("FilterBankSquareRoot", "Framer", "Irfft", "OverlapAdd", "PCAN", "Rfft", "Stacker", "Window"),
        )
    },
}
"""Those that come with it, and what its op resolver calls each."""

PROFILE = Profile("micro", _TABLE + "\n".join(f"{CUSTOM}{name} 6" for name in CUSTOM_OPERATORS))

MOST_JOINED = 10
_QUANTIZES = {
    "float32": ("int8", "int16"),
    "qint8": ("int8", "uint8", "int16", "int32"),
    "quint8": ("int8",),
    "qint16": ("int8", "int16", "int32"),
}

PROFILE.form(
    *("BROADCAST_TO", "EXPAND_DIMS", "FILL", "MIRROR_PAD", "PAD", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
    *("SPLIT", "SPLIT_V", "STRIDED_SLICE", "TRANSPOSE"),
)(constant_parameters)
PROFILE.form(EVERY)(no_empty_tensors)


@PROFILE.form("PADV2")
def _constant_paddings(operator: Emit) -> None:
    require(operands(operator)[1].is_constant, "its paddings must be constants")


@PROFILE.form("ARG_MAX", "ARG_MIN")
def _narrow_result(operator: Emit) -> None:
    require(operator.outputs[0].dtype == INT32, "TFLite Micro gives only int32")


@PROFILE.form("GATHER", "GATHER_ND")
def _narrow_indices(operator: Emit) -> None:
    require(operands(operator)[1].dtype == INT32, "TFLite Micro takes only int32 indices")


@PROFILE.form("CAST")
def _cast_result(operator: Emit) -> None:
    dtype = operator.outputs[0].stored_dtype.name
    require(dtype in PROFILE.kernels["CAST"].kinds, f"TFLite Micro casts nothing to {dtype}")


@PROFILE.form("CONCATENATION")
def _few_parts(operator: Emit) -> None:
    require(len(operator.inputs) <= MOST_JOINED, f"TFLite Micro joins at most {MOST_JOINED} tensors")


@PROFILE.form("UNIDIRECTIONAL_SEQUENCE_LSTM")
def plain_lstm(operator: Emit) -> None:
    """With all four gates, and without peepholes, projection or normalization."""
    present = {place for place, value in enumerate(tensors_of(operator)) if value}
    require(present == {*range(9), *range(12, 16), 18, 19}, "it must be a plain LSTM")


@PROFILE.types(
    "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BATCH_MATMUL"
)
@PROFILE.types("TRANSPOSE_CONV")
def _no_hybrids(operator: Emit) -> None:
    data, w = data_of(operator), operands(operator)[1]
    require(data and (data.quant or not w.quant), "TFLite Micro has no kernel for float inputs and integer weights")


@PROFILE.types("FULLY_CONNECTED")
def _four_bits_per_tensor(operator: Emit) -> None:
    w = operands(operator)[1].quant
    require(not (w and w.bits == 4 and w.axis is not None), "TFLite Micro takes 4-bit weights with one scale only")


@PROFILE.types("DEQUANTIZE", "EMBEDDING_LOOKUP")
def _one_scale(operator: Emit) -> None:
    """It would take the first of several scales for all."""
    quant = (data := data_of(operator)) and data.quant
    require(not quant or (quant.axis is None and quant.bits >= 8), "TFLite Micro takes whole bytes with one scale only")


@PROFILE.types("QUANTIZE")
def _requantizes(operator: Emit) -> None:
    x, y = operands(operator)[0], operator.outputs[0]
    require(y.stored_dtype in _QUANTIZES[kind_of(x)], f"TFLite Micro makes no {y.stored_dtype} of {x.stored_dtype}")
