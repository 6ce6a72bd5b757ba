"""Facts about TFLite's builtin operators: their options, the types that their kernels take, and their versions."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from tensorferry.errors import UnsupportedError
from tensorferry.formats.tflite.schema import fb
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Value
from tensorferry.ir.semantics.arguments import CLAMPS, NO_CLAMP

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
# f32 is float32, u8 is uint8, and qi8 is quantized int8.
_TABLE = """
ABS                          Abs                        8 f32 i32:5 qi8:2 qi16:3
ADD                          Add                        6 f32 i32 i64:4 qu8 qi8:2 qi16:3
ADD_N                        AddN                       8 f32 i32
ARG_MAX                      ArgMax                     8 f32 i32 u8 i8:2 bool:3 qu8 qi8:2
ARG_MIN                      ArgMin                     8 f32 i32 u8 i8:2 bool:3 qu8 qi8:2
ASSIGN_VARIABLE              AssignVariable             8
ATAN2                        ATan2                      8 f32
AVERAGE_POOL_2D              Pool2D                     4 f32 qu8 qi8:2 qi16:3
BATCH_MATMUL                 BatchMatMul                5 f32 qi8:2 qi16:3
BATCH_TO_SPACE_ND            BatchToSpaceND             4 f32 i32 i64 qu8 qi8:2
BITWISE_XOR                  BitwiseXor                 4 i8 u8 i16 u16 i32 u32
BROADCAST_ARGS               -                          1 i32 i64
BROADCAST_TO                 BroadcastTo                8 f32:2 i32:2 i64:2 bool:2 qu8:2 qi8:3 qi16:3
CALL_ONCE                    CallOnce                   8
CAST                         Cast                       8 f32 i32 i64 bool u8 i16 u32:2 i8:3 u16:4 f16:5 f64:5
CEIL                         -                          8 f32
COMPLEX_ABS                  -                          8 complex64
CONCATENATION                Concatenation              8 f32 i32 i64 bool u8 i8:2 qu8 qi8:2 qi16:3
CONV_2D                      Conv2D                     4 f32 qu8 qi8:3 qi16:4
CONV_3D                      Conv3D                     5 f32
COS                          Cos                        8 f32
CUMSUM                       Cumsum                     8 f32 i32 i64
DEPTH_TO_SPACE               DepthToSpace               4 f32 i32 i64 qu8 qi8:2
DEPTHWISE_CONV_2D            DepthwiseConv2D            4 f32 qu8 qi8:3 qi16:5
DEQUANTIZE                   Dequantize                 8 f16:3 qu8 qi8:2 qi16:3
DIV                          Div                        5 f32 i32
DYNAMIC_UPDATE_SLICE         DynamicUpdateSlice         8 f32 i32 i64 bool qi8
ELU                          -                          8 f32 qi8
EMBEDDING_LOOKUP             -                          8 f32 qi8:3
EQUAL                        Equal                      4 f32 i32 i64 bool qu8 qi8:2
EXP                          Exp                        8 f32 qi8:2 qi16:2
EXPAND_DIMS                  ExpandDims                 8 f32 i32 i64 bool qu8 qi8 qi16
FILL                         Fill                       8 f32 i32 i64 bool:2
FLOOR                        -                          8 f32
FLOOR_DIV                    FloorDiv                   4 f32:2 i32
FLOOR_MOD                    FloorMod                   4 f32 i32 i64
FULLY_CONNECTED              FullyConnected             6 f32 qu8 qi8:4 qi16:7
GATHER                       Gather                     8 f32 i32 i64 u8 i8:2 bool:3 qu8 qi8:2 qi16:4
GATHER_ND                    GatherNd                   8 f32 i32 i64 qu8 qi8 qi16:3
GELU                         Gelu                       8 f32 qu8:2 qi8:2
GREATER                      Greater                    4 f32 i32 i64 qu8 qi8:2
GREATER_EQUAL                GreaterEqual               4 f32 i32 i64 qu8 qi8:2
HARD_SWISH                   HardSwish                  8 f32 qu8 qi8
IMAG                         -                          8 complex64
L2_NORMALIZATION             L2Norm                     4 f32 qu8 qi8:2
L2_POOL_2D                   Pool2D                     4 f32
LEAKY_RELU                   LeakyRelu                  8 f32 qu8 qi8 qi16:2
LESS                         Less                       4 f32 i32 i64 qu8 qi8:2
LESS_EQUAL                   LessEqual                  4 f32 i32 i64 qu8 qi8:2
LOCAL_RESPONSE_NORMALIZATION LocalResponseNormalization 4 f32
LOG                          -                          8 f32 qi8:2 qi16:2
LOG_SOFTMAX                  LogSoftmax                 8 f32 qu8 qi8:2
LOGICAL_AND                  LogicalAnd                 4 bool
LOGICAL_NOT                  LogicalNot                 8 bool
LOGICAL_OR                   LogicalOr                  4 bool
LOGISTIC                     -                          8 f32 qu8 qi8:2 qi16:3
MAX_POOL_2D                  Pool2D                     4 f32 qu8 qi8:2 qi16:3
MAXIMUM                      MaximumMinimum             4 f32 i32 i64 qu8 qi8:2 qi16:4
MEAN                         Reducer                    8 f32 i32 i64 qu8 qi8:2 qi16:3
MINIMUM                      MaximumMinimum             4 f32 i32 i64 qu8 qi8:2 qi16:4
MIRROR_PAD                   MirrorPad                  5 f32 i32 i64 qu8 qi8:2 qi16:3
MUL                          Mul                        6 f32 i32 i64:5 qu8 qi8:2 qi16:4
NEG                          Neg                        8 f32 i32 i64
NON_MAX_SUPPRESSION_V4       NonMaxSuppressionV4        2 f32
NOT_EQUAL                    NotEqual                   4 f32 i32 i64 bool qu8 qi8:2
ONE_HOT                      OneHot                     8 f32 i32 i64 bool
PACK                         Pack                       8 f32 i32 i64 qu8 qi8:2 qi16:3
PAD                          Pad                        5 f32 i32 i64 qu8 qi8:2 qi16:3
PADV2                        PadV2                      5 f32 i32 i64 qu8 qi8:2 qi16:3
POW                          Pow                        4 f32
PRELU                        -                          4 f32 qu8 qi8
QUANTIZE                     Quantize                   8 f32 qu8 qi8 qi16:2
RANGE                        Range                      8 f32 i32 i64:2
READ_VARIABLE                ReadVariable               8
REAL                         -                          8 complex64
REDUCE_ALL                   Reducer                    8 bool
REDUCE_ANY                   Reducer                    8 bool
REDUCE_MAX                   Reducer                    8 f32 i32 i64 qu8 qi8:2 qi16:3
REDUCE_MIN                   Reducer                    8 f32 i32 i64 qu8 qi8:2 qi16:3
REDUCE_PROD                  Reducer                    8 f32 i32 i64
RELU                         -                          8 f32 qu8:2 qi8:2 qi16:3
RELU_0_TO_1                  -                          8 f32 qu8 qi8
RELU_N1_TO_1                 -                          8 f32 qu8 qi8
RELU6                        -                          8 f32 qu8 qi8:2 qi16:3
RESHAPE                      Reshape                    8 f32 i32 i64 bool u8 i8 i16 object complex64 qu8 qi8 qi16
RESIZE_BILINEAR              ResizeBilinear             4 f32 qu8 qi8:2 qi16:4
RESIZE_NEAREST_NEIGHBOR      ResizeNearestNeighbor      4 f32 u8 qu8 qi8:2 qi16:4
REVERSE_V2                   ReverseV2                  8 f32 i32 i64 bool:2 qu8 qi8:3 qi16
RFFT2D                       Rfft2d                     8 f32
RIGHT_SHIFT                  RightShift                 4 i8 u8 i16 u16 i32 u32
ROUND                        -                          8 f32
RSQRT                        -                          8 f32 qi8:2 qi16:3
SELECT                       Select                     5 f32 i32 i64 bool qu8 qi8:2
SELECT_V2                    SelectV2                   5 f32 i32 i64 bool qu8 qi8 qi16
SHAPE                        Shape                      8 f32 i32 i64 bool u8 i8 qu8 qi8 qi16
SIGN                         Sign                       8 f32 i32:2
SIN                          -                          8 f32
SLICE                        Slice                      5 f32 i32 i64 bool u8 qu8 qi8:2 qi16:4
SOFTMAX                      Softmax                    8 f32 qu8 qi8:2 qi16:3
SPACE_TO_BATCH_ND            SpaceToBatchND             4 f32 i32 i64 qu8 qi8:2
SPACE_TO_DEPTH               SpaceToDepth               4 f32 i32 i64 qu8 qi8:2
SPLIT                        Split                      8 f32 i32:3 qu8 qi8:2 qi16:4
SPLIT_V                      SplitV                     8 f32 i32 i64 qu8 qi8:2 qi16
SQRT                         -                          8 f32
SQUARE                       Square                     8 f32
SQUARED_DIFFERENCE           SquaredDifference          4 f32 i32 qi8:2
SQUEEZE                      Squeeze                    8 f32 i32 i64 bool qu8 qi8 qi16
STRIDED_SLICE                StridedSlice               5 f32 i32 i64 u8 bool:3 qu8 qi8:2 qi16:2
SUB                          Sub                        5 f32 i32 i64:4 qu8 qi8:2 qi16:5
SUM                          Reducer                    8 f32 i32 i64 qu8 qi8:2
TANH                         -                          8 f32 qu8 qi8:2 qi16:3
TILE                         Tile                       8 f32 i32 i64 bool u8 qu8 qi8:3
TOPK_V2                      TopKV2                     8 f32 i32 i64 qu8 qi8:2
TRANSPOSE                    Transpose                  5 f32 i32 i64 u8 i8:2 bool:3 qu8 qi8:2 qi16:5
TRANSPOSE_CONV               TransposeConv              4 f32 qu8 qi8:2 qi16:3
UNIDIRECTIONAL_SEQUENCE_LSTM UnidirectionalSequenceLSTM 3 f32 qi8
UNPACK                       Unpack                     8 f32 i32 bool:3 qu8:2 qi8:2 qi16:4
VAR_HANDLE                   VarHandle                  8
WHERE                        Where                      8 bool f32:2 i32:2 i64:2
WHILE                        While                      8 i32
ZEROS_LIKE                   ZerosLike                  8 f32 i32 i64
"""


_DATA_INPUT = {
    "EMBEDDING_LOOKUP": 1,
    "FILL": 1,
    "ONE_HOT": 2,
    "SELECT": 1,
    "SELECT_V2": 1,
    "SPLIT": 1,
    "TRANSPOSE_CONV": 2,
}


class Builtin(NamedTuple):
    code: int
    options: str | None
    most_axes: int
    versions: dict[str, int]


@functools.cache
def builtin(name: str) -> Builtin:
    line = next((line for line in _TABLE.splitlines() if line.startswith(f"{name} ")), None)
    if line is None:
        raise UnsupportedError(f"the writer does not know the builtin operator {name}")
    options, axes, *types = line.split()[1:]
    versions = {spelled(kind): int(version or 1) for kind, _, version in (item.partition(":") for item in types)}
    return Builtin(
        getattr(fb.BuiltinOperator, name), None if options == "-" else f"{options}Options", int(axes), versions
    )


def spelled(kind: str) -> str:
    """A table's short name for a type, as `kind_of` gives it."""
    return re.sub(r"[fiu](?=\d)", lambda letter: {"f": "float", "i": "int", "u": "uint"}[letter[0]], kind)


def kind_of(value: Value) -> str:
    return f"q{value.quant.dtype.name}" if value.quant else value.dtype.name


def tensors_of(operator: Emit) -> list[Value | None]:
    """Its inputs as the file has them."""
    return [item.outputs[0] if isinstance(item, Emit) else item for item in operator.inputs]


def data_of(operator: Emit) -> Value | None:
    """The input whose type chooses the kernel."""
    tensors, place = tensors_of(operator), _DATA_INPUT.get(operator.op, 0)
    return tensors[place] if place < len(tensors) else None


def version_of(operator: Emit) -> int:
    """The least that has both its attributes and its type."""
    data = data_of(operator)
    return max(operator.version, builtin(operator.op).versions.get(kind_of(data), 1) if data else 1)


L2_FLOOR = 1e-6
"""The least length that L2_NORMALIZATION divides by."""
