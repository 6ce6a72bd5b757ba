"""MACE's messages, and the numbers that its arguments stand for."""

from __future__ import annotations

import enum
from pathlib import Path

from tensorferry.formats.io.messages import Messages
from tensorferry.ir import Quantization
from tensorferry.ir.types import Perm

pb = Messages(
    "mace",
    {
        "MultiNetDef": {
            3: "repeated NetDef net_def",
            100: "repeated string input_tensor",
            101: "repeated string output_tensor",
        },
        "NetDef": {
            1: "repeated OperatorDef op",
            2: "repeated Argument arg",
            3: "repeated ConstTensor tensors",
            4: "int32 data_type = 1",
            5: "string name",
            6: "int32 data_offset",
            7: "int32 data_size",
            100: "repeated InputOutputInfo input_info",
            101: "repeated InputOutputInfo output_info",
        },
        "OperatorDef": {
            1: "repeated string input",
            2: "repeated string output",
            3: "string name",
            4: "string type",
            6: "repeated Argument arg",
            7: "repeated OutputShape output_shape",
            8: "repeated int32 output_type",
            9: "repeated QuantizeActivationInfo quantize_info",
        },
        "Argument": {
            1: "string name",
            2: "float f",
            3: "int64 i",
            4: "bytes s",
            5: "repeated float floats",
            6: "repeated int64 ints",
        },
        "ConstTensor": {
            1: "repeated int64 dims",
            2: "int32 data_type = 1",
            5: "string name",
            6: "int64 offset",
            7: "int64 data_size",
            8: "float scale",
            9: "int32 zero_point",
            10: "float minval",
            11: "float maxval",
            12: "bool quantized",
        },
        "OutputShape": {1: "repeated int64 dims"},
        "QuantizeActivationInfo": {1: "float scale", 2: "int32 zero_point", 3: "float minval", 4: "float maxval"},
        "InputOutputInfo": {
            1: "string name",
            3: "repeated int32 dims",
            5: "int32 data_type = 1",
            6: "int32 data_format = 1",
            7: "float scale",
            8: "int32 zero_point",
        },
    },
)


class Layout(enum.IntEnum):
    NONE = 0
    NHWC = 1
    NCHW = 2
    AUTO = 1000
    """The runtime's own: NHWC in a quantized model, and otherwise NCHW. Shapes in the file are NHWC."""


TYPES = {"float32": 1, "uint8": 2, "float16": 3, "int32": 4, "int16": 7, "int8": 8}
CPU, GPU = 0, 2
TENSORFLOW = 0
PADDINGS = ("VALID", "SAME", "FULL")
POOLS = {"AveragePool": 1, "MaxPool": 2}
PAD_MODES = ("constant", "reflect", "symmetric")
REDUCTIONS = ("ReduceMean", "ReduceMin", "ReduceMax", "ReduceProd", "ReduceSum")
ELTWISE = {
    "Add": 0,
    "Sub": 1,
    "Mul": 2,
    "Div": 3,
    "Min": 4,
    "Max": 5,
    "Neg": 6,
    "Abs": 7,
    "SquaredDifference": 8,
    "Pow": 9,
    "FloorDiv": 11,
    "Clip": 12,
    "Sign": 13,
}

UINT8_KERNELS = frozenset(
    """Concat Conv2D DepthToSpace DepthwiseConv2d Dequantize Eltwise FullyConnected MatMul Pad Pooling Quantize Reduce
    ResizeBilinear Softmax SpaceToDepth Squeeze Transpose""".split()  # noqa: SIM905
)
"""Those that every build for a CPU has."""
WRONG_WITHOUT_NEON = frozenset({"Eltwise", "FullyConnected"})
"""The uint8 kernels whose portable versions miscalculate."""


def has_kernel(op: str, dtype: str) -> bool:
    return op in UINT8_KERNELS if dtype == "uint8" else dtype != "float32" or op not in ("Dequantize", "Quantize")


def filter_order(op: str, dtype: str) -> Perm:
    """How a kernel stores its filter, as a permutation of OIHW, or of [multiplier, channels, height, width]."""
    if dtype == "uint8" and op == "DepthwiseConv2d":
        return 2, 3, 1, 0
    return (0, 2, 3, 1) if dtype in ("uint8", "int16") else (0, 1, 2, 3)


def probabilities(dtype: str) -> Quantization:
    """How Softmax stores its result."""
    if dtype == "int16":
        return Quantization(2**-15, 0, dtype)
    return Quantization(1 / 255, 0 if dtype == "uint8" else -128, dtype)


def weights_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.data") if path.suffix.lower() == ".data" else path.with_suffix(".data")
