"""Facts about TFLite's builtin operators: their options, the types that their kernels take, and their versions."""

from __future__ import annotations

import functools
from typing import NamedTuple

from tensorferry.formats.tflite.schema import CLAMPS, fb
from tensorferry.ir import Value
from tensorferry.ir.arguments import NO_CLAMP

PLAIN = {
    **{op: op.upper() for op in "Abs Add Ceil Cos Div Equal Exp Floor Greater Less Log Mul Neg Pow".split()},  # noqa: SIM905
    **{op: op.upper() for op in ("PRelu", "Round", "Sign", "Sin", "Sqrt", "Sub", "Tanh")},
    **{op: f"LOGICAL_{op.upper()}" for op in ("And", "Not", "Or")},
    "BitwiseXor": "BITWISE_XOR",
    "GreaterOrEqual": "GREATER_EQUAL",
    "LessOrEqual": "LESS_EQUAL",
    "HardSwish": "HARD_SWISH",
    "Max": "MAXIMUM",
    "Min": "MINIMUM",
    "Sigmoid": "LOGISTIC",
    "Where": "SELECT_V2",
}
"""Operators that mean the same in ONNX and in TFLite."""
REDUCERS = {
    "ReduceMax": "REDUCE_MAX",
    "ReduceMean": "MEAN",
    "ReduceMin": "REDUCE_MIN",
    "ReduceProd": "REDUCE_PROD",
    "ReduceSum": "SUM",
}
CLAMPS_ALONE = {**{name: bounds for name, bounds in CLAMPS.items() if bounds != NO_CLAMP}, "RELU_0_TO_1": (0, 1)}

# One operator a line: its table of options, the most axes that it takes, and each type with the version it came in.
# A type that starts with q is quantized.
_TABLE = """
ABS                          Abs                        8 float32 int32:5 qint8:2 qint16:3
ADD                          Add                        6 float32 int32 int64:4 quint8 qint8:2 qint16:3
ARG_MAX                      ArgMax                     8 float32 int32 uint8 int8:2 bool:3 quint8 qint8:2
ARG_MIN                      ArgMin                     8 float32 int32 uint8 int8:2 bool:3 quint8 qint8:2
ASSIGN_VARIABLE              AssignVariable             8
ATAN2                        ATan2                      8 float32
AVERAGE_POOL_2D              Pool2D                     4 float32 quint8 qint8:2 qint16:3
BATCH_MATMUL                 BatchMatMul                5 float32 qint8:2 qint16:3
BATCH_TO_SPACE_ND            BatchToSpaceND             4 float32 int32 int64 quint8 qint8:2
BITWISE_XOR                  BitwiseXor                 4 int8 uint8 int16 uint16 int32 uint32
BROADCAST_TO                 BroadcastTo                8 float32:2 int32:2 int64:2 bool:2 quint8:2 qint8:3 qint16:3
CALL_ONCE                    CallOnce                   8
CAST                         Cast                       8 float32 int32 int64 bool uint8 int16 uint32:2 int8:3 uint16:4 float16:5 float64:5
CEIL                         -                          8 float32
CONCATENATION                Concatenation              8 float32 int32 int64 bool uint8 int8:2 quint8 qint8:2 qint16:3
CONV_2D                      Conv2D                     4 float32 quint8 qint8:3 qint16:4
CONV_3D                      Conv3D                     5 float32
COS                          Cos                        8 float32
CUMSUM                       Cumsum                     8 float32 int32 int64
DEPTH_TO_SPACE               DepthToSpace               4 float32 int32 int64 quint8 qint8:2
DEPTHWISE_CONV_2D            DepthwiseConv2D            4 float32 quint8 qint8:3 qint16:5
DEQUANTIZE                   Dequantize                 8 float16:3 quint8 qint8:2 qint16:3
DIV                          Div                        5 float32 int32
ELU                          -                          8 float32 qint8
EMBEDDING_LOOKUP             -                          8 float32 qint8:3
EQUAL                        Equal                      4 float32 int32 int64 bool quint8 qint8:2
EXP                          Exp                        8 float32 qint8:2 qint16:2
EXPAND_DIMS                  ExpandDims                 8 float32 int32 int64 bool quint8 qint8 qint16
FILL                         Fill                       8 float32 int32 int64 bool:2
FLOOR                        -                          8 float32
FLOOR_MOD                    FloorMod                   4 float32 int32 int64
FULLY_CONNECTED              FullyConnected             6 float32 quint8 qint8:4 qint16:7
GATHER                       Gather                     8 float32 int32 int64 uint8 int8:2 bool:3 quint8 qint8:2 qint16:4
GATHER_ND                    GatherNd                   8 float32 int32 int64 quint8 qint8 qint16:3
GELU                         Gelu                       8 float32 quint8:2 qint8:2
GREATER                      Greater                    4 float32 int32 int64 quint8 qint8:2
GREATER_EQUAL                GreaterEqual               4 float32 int32 int64 quint8 qint8:2
HARD_SWISH                   HardSwish                  8 float32 quint8 qint8
L2_NORMALIZATION             L2Norm                     4 float32 quint8 qint8:2
LEAKY_RELU                   LeakyRelu                  8 float32 quint8 qint8 qint16:2
LESS                         Less                       4 float32 int32 int64 quint8 qint8:2
LESS_EQUAL                   LessEqual                  4 float32 int32 int64 quint8 qint8:2
LOCAL_RESPONSE_NORMALIZATION LocalResponseNormalization 4 float32
LOG                          -                          8 float32 qint8:2 qint16:2
LOG_SOFTMAX                  LogSoftmax                 8 float32 quint8 qint8:2
LOGICAL_AND                  LogicalAnd                 4 bool
LOGICAL_NOT                  LogicalNot                 8 bool
LOGICAL_OR                   LogicalOr                  4 bool
LOGISTIC                     -                          8 float32 quint8 qint8:2 qint16:3
MAX_POOL_2D                  Pool2D                     4 float32 quint8 qint8:2 qint16:3
MAXIMUM                      MaximumMinimum             4 float32 int32 int64 quint8 qint8:2 qint16:4
MEAN                         Reducer                    8 float32 int32 int64 quint8 qint8:2 qint16:3
MINIMUM                      MaximumMinimum             4 float32 int32 int64 quint8 qint8:2 qint16:4
MIRROR_PAD                   MirrorPad                  5 float32 int32 int64 quint8 qint8:2 qint16:3
MUL                          Mul                        6 float32 int32 int64:5 quint8 qint8:2 qint16:4
NEG                          Neg                        8 float32 int32 int64
PAD                          Pad                        5 float32 int32 int64 quint8 qint8:2 qint16:3
PADV2                        PadV2                      5 float32 int32 int64 quint8 qint8:2 qint16:3
POW                          Pow                        4 float32
PRELU                        -                          4 float32 quint8 qint8
QUANTIZE                     Quantize                   8 float32 quint8 qint8 qint16:2
RANGE                        Range                      8 float32 int32 int64:2
READ_VARIABLE                ReadVariable               8
REDUCE_MAX                   Reducer                    8 float32 int32 int64 quint8 qint8:2 qint16:3
REDUCE_MIN                   Reducer                    8 float32 int32 int64 quint8 qint8:2 qint16:3
REDUCE_PROD                  Reducer                    8 float32 int32 int64
RELU                         -                          8 float32 quint8:2 qint8:2 qint16:3
RELU_0_TO_1                  -                          8 float32 quint8 qint8
RELU_N1_TO_1                 -                          8 float32 quint8 qint8
RELU6                        -                          8 float32 quint8 qint8:2 qint16:3
RESHAPE                      Reshape                    8 float32 int32 int64 bool uint8 int8 int16 object quint8 qint8 qint16
RESIZE_BILINEAR              ResizeBilinear             4 float32 quint8 qint8:2 qint16:4
RESIZE_NEAREST_NEIGHBOR      ResizeNearestNeighbor      4 float32 uint8 quint8 qint8:2 qint16:4
REVERSE_V2                   ReverseV2                  8 float32 int32 int64 bool:2 quint8 qint8:3 qint16
ROUND                        -                          8 float32
RSQRT                        -                          8 float32 qint8:2
SELECT_V2                    SelectV2                   5 float32 int32 int64 bool quint8 qint8 qint16
SHAPE                        Shape                      8 float32 int32 int64 bool uint8 int8 quint8 qint8 qint16
SIGN                         Sign                       8 float32 int32:2
SIN                          -                          8 float32
SLICE                        Slice                      5 float32 int32 int64 bool uint8 quint8 qint8:2 qint16:4
SOFTMAX                      Softmax                    8 float32 quint8 qint8:2 qint16:3
SPACE_TO_BATCH_ND            SpaceToBatchND             4 float32 int32 int64 quint8 qint8:2
SPACE_TO_DEPTH               SpaceToDepth               4 float32 int32 int64 quint8 qint8:2
SPLIT                        Split                      8 float32 int32:3 quint8 qint8:2 qint16:4
SPLIT_V                      SplitV                     8 float32 int32 int64 quint8 qint8:2 qint16
SQRT                         -                          8 float32
SQUARED_DIFFERENCE           SquaredDifference          4 float32 int32 qint8:2
STRIDED_SLICE                StridedSlice               5 float32 int32 int64 uint8 bool:3 quint8 qint8:2 qint16:2
SUB                          Sub                        5 float32 int32 int64:4 quint8 qint8:2 qint16:5
SUM                          Reducer                    8 float32 int32 int64 quint8 qint8:2
TANH                         -                          8 float32 quint8 qint8:2 qint16:3
TILE                         Tile                       8 float32 int32 int64 bool uint8 quint8 qint8:3
TOPK_V2                      TopKV2                     8 float32 int32 int64 quint8 qint8:2
TRANSPOSE                    Transpose                  5 float32 int32 int64 uint8 int8:2 bool:3 quint8 qint8:2 qint16:5
TRANSPOSE_CONV               TransposeConv              4 float32 quint8 qint8:2 qint16:3
UNIDIRECTIONAL_SEQUENCE_LSTM UnidirectionalSequenceLSTM 3 float32 qint8 qint16:5
VAR_HANDLE                   VarHandle                  8
WHERE                        Where                      8 bool float32:2 int32:2 int64:2
"""


class Builtin(NamedTuple):
    code: int
    options: str | None
    most_axes: int
    versions: dict[str, int]


@functools.cache
def builtin(name: str) -> Builtin:
    options, axes, *types = next(line for line in _TABLE.splitlines() if line.startswith(f"{name} ")).split()[1:]
    versions = {kind: int(version or 1) for kind, _, version in (item.partition(":") for item in types)}
    return Builtin(
        getattr(fb.BuiltinOperator, name), None if options == "-" else f"{options}Options", int(axes), versions
    )


def kind_of(value: Value) -> str:
    return f"q{value.quant.dtype.name}" if value.quant else value.dtype.name
