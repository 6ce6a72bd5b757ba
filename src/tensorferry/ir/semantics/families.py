"""Operators grouped by what generic code needs to know about them."""

from __future__ import annotations


def op_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


UNARY = op_names(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Erfc Exp Expm1 Floor Gelu
    HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu Requantize Round Rsqrt
    Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"""
)
"""Each result depends on the same element of the first input; any other input is a scalar."""

ARITHMETIC = op_names("Add Div Mul Sub")

COMMUTATIVE = op_names(
    "Add And BitwiseAnd BitwiseOr BitwiseXor ClampedAdd ClampedMul Equal Max Mean Min Mul Or Sum Xor"
)

BROADCASTING = COMMUTATIVE | op_names(
    """BitShift ClampedDiv ClampedSub Div Greater GreaterOrEqual Less LessOrEqual Mod Pow PRelu SquaredDifference Sub
    Where"""
)

REDUCTIONS = op_names(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare"""
)

RESHAPES = op_names("Flatten Reshape Squeeze Unsqueeze")

MOVEMENT = RESHAPES | op_names(
    """ChannelShuffle DepthToSpace DepthToSpace2D Expand Frames Gather GatherElements GatherND Identity ReverseSequence
    Slice SpaceToDepth SpaceToDepth2D Split SymmetricPad Tile Transpose"""
)
"""Every element of the result is an element of the first input."""

POOLS = op_names("AveragePool LpPool MaxPool")

CHANNELS_FIRST = POOLS | op_names(
    """BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample
    GroupNormalization InstanceNormalization LRN SpaceToDepth"""
)
"""The first input and the result have their channels on axis 1."""

WEIGHTED = op_names("Conv Conv2D Conv3D ConvTranspose ConvTranspose2D Dense DepthwiseConv2D")
"""The inputs are data, weights and an optional bias."""

NORMS = op_names("GroupNormalization InstanceNormalization LayerNormalization RMSNormalization")
"""Those that measure their input as they run."""
RECURRENT = op_names("GRU LSTM RNN")
LOOPS = RECURRENT | {"ClippedLSTM"}
"""Those that have their arguments."""

RANDOM = op_names("Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
"""Equal inputs may give different results."""


def weight_roles(op: str) -> dict[int, str]:
    """The positions at which an operator takes trained constants, and what each is."""
    if op in LOOPS or op == "FusedLSTM":
        return {1: "weight", 2: "recurrent weight", 3: "bias"}
    if op in WEIGHTED or op.endswith("Normalization") or op in ("Gemm", "MatMul", "PRelu"):
        return {1: "weight", 2: "bias"}
    return {0: "weight"} if op == "Gather" else {}
