"""The schemes, as data: what each family of runtimes accepts."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import numpy.typing as npt

from tensorferry.errors import UsageError
from tensorferry.ir import Array, Quantization
from tensorferry.ir.semantics.families import op_names

Range = tuple[float, float]
_SMALLEST_SCALE = 1e-18
"""The product of two scales must still be a normal float32."""


@dataclass(frozen=True)
class Grid:
    """A kind of integers."""

    dtype: str
    bits: int
    is_symmetric: bool
    is_per_channel: bool = False
    is_narrow: bool = False
    """Whether the least integer stays unused, as the kernels expect of weights. It always does if symmetric."""
    block_size: int | None = None
    """How many weights of a dense layer's filter share a scale."""
    extra_steps: int = 0
    """How many more steps a range is cut into than lie between the limits."""
    truncates_zero_point: bool = False

    @functools.cached_property
    def limits(self) -> tuple[int, int]:
        return self.limits_of(Quantization(1, 0, self.dtype, bits=self.bits))

    def limits_of(self, quant: Quantization) -> tuple[int, int]:
        return quant.limits[0] + (self.is_symmetric or self.is_narrow), quant.limits[1]

    def steps(self, low: npt.ArrayLike, high: npt.ArrayLike) -> Array:
        """The scales that span these ranges, and zero."""
        below, above = np.maximum(np.negative(low, dtype=np.float64), 0), np.maximum(high, 0, dtype=np.float64)
        span = 2 * np.maximum(below, above) if self.is_symmetric else below + above
        return np.asarray(span / (self.limits[1] - self.limits[0] + self.extra_steps))

    def spanning(
        self, low: npt.ArrayLike, high: npt.ArrayLike, axis: int | None = None, least_scale: npt.ArrayLike = 0
    ) -> Quantization:
        """What is only ever zero gets `least_scale`, or without one a span of 1."""
        scale = np.maximum(self.steps(low, high), least_scale)
        scale = np.where(scale > 0, np.maximum(scale, _SMALLEST_SCALE), self.steps(0, 1))
        whole = np.trunc if self.truncates_zero_point else np.rint
        zero_point = np.clip(whole(self.limits[0] - np.minimum(low, 0) / scale), *self.limits)
        return Quantization(scale, 0 if self.is_symmetric else zero_point, self.dtype, axis, self.bits)

    def adopted(self, quant: Quantization, axis: int | None = None) -> Quantization:
        """The same scales and range, as far as these integers can have them."""
        if quant.axis is None or self.is_per_channel:
            zero_point = quant.zero_point - quant.limits[0] + self.limits[0] - (self.is_symmetric or self.is_narrow)
            if quant.bits == self.bits and not (self.is_symmetric and zero_point.any()):
                return Quantization(quant.scale, zero_point, self.dtype, axis, self.bits)
        low, high = ((limit - quant.zero_point) * quant.scale for limit in quant.limits)
        return self.spanning(low, high, axis) if self.is_per_channel else self.spanning(low.min(), high.max())

    def fixed(self, bounds: Range) -> Quantization:
        """As kernels with a fixed range have it: the upper bound lies one step beyond the greatest integer."""
        low, high = bounds
        if self.is_symmetric:
            return Quantization(max(-low, high) / 2 ** (self.bits - 1), 0, self.dtype)
        scale = (high - low) / 2**self.bits
        return Quantization(scale, round(self.limits[0] - low / scale), self.dtype)


_KERNELS = op_names(
    """Add AveragePool Clip Concat Conv ConvTranspose Dense HardSwish LeakyRelu MatMul Max Min Mul Pad PRelu ReduceMean
    Relu Resize Sigmoid Softmax Sub Tanh Where"""
)
_SPELLED = op_names(
    """AveragePool BatchNormalization Clip ClippedLSTM Conv Convolution2DTransposeBias ConvTranspose Div Einsum Gemm
    GlobalAveragePool GRU HardSigmoid HardSwish LSTM Mean Neg Pow PRelu RNN SequenceLSTM SubgraphLoop Sum Swish"""
)
_PROBABILITY, _UNIT = (0.0, 1.0), (-1.0, 1.0)
_FIXED = {"Sigmoid": _PROBABILITY, "Softmax": _PROBABILITY, "Tanh": _UNIT, "LogSoftmax": (-15.9375, 0.0625)}


@dataclass(frozen=True)
class Scheme:
    name: str
    weights: Grid | None
    activations: Grid | None = None
    """None for a scheme that computes in float, and so needs no calibration."""
    bias: str = "int32"
    kernels: frozenset[str] = _KERNELS
    """The operators that run on integers, beside those that only move data."""
    spelled: frozenset[str] = _SPELLED
    """The operators that are spelled in others where they have no kernel. Any other stays whole, in float."""
    fusing: frozenset[str] = op_names("Add Conv ConvTranspose Dense Mul Sub")
    """The operators whose result is not rounded before one of `clamps`."""
    clamps: tuple[Range, ...] = ((0, np.inf), (0, 6), _UNIT)
    takes_other_bytes: bool = False
    """Whether a model that has an 8-bit scheme already may keep its ranges. The target then changes the rest."""
    keeping_scale: frozenset[str] = op_names("AveragePool Resize")
    """The operators that compute, and yet must give their result the scale of their input."""
    joining: frozenset[str] = op_names("Concat Max Min Pad Where")
    """The operators whose operands must have the scale of the result."""
    fixed_ranges: Mapping[str, Range] = field(default_factory=lambda: _FIXED, hash=False)
    has_groups: bool = True
    """Whether a convolution may have groups without being depthwise."""
    packs_scales: bool = False
    """Whether a layer's weights are stored with its scales, so that layers share weights only if they share those."""
    wider: Scheme | None = None
    """The scheme of a layer that is raised to 16 bits."""
    spells_norms: bool = False
    """Whether normalizations run on integers too, as arithmetic of 16 bits."""
    float_regions: Literal["none", "residual", "all"] = "none"
    """Around which normalizations, and attention, all stays in float, with dynamic-range layers in it."""
    heads: Literal["same", "wider", "float"] = "same"
    """What a detector's last layers may be raised to."""
    alternatives: tuple[str, ...] = ()
    """The schemes that a warning may recommend in its place."""
    exceptions: Mapping[str, Scheme | None] = field(default_factory=dict, hash=False)
    """For one model, the nodes that those two give another scheme, by the name of their result. None is float."""
    needs_integer_outputs: bool = False
    """Whether the end of the model must be quantized even where it had better stay in float."""


_UINT8, _INT16 = Grid("uint8", 8, is_symmetric=False), Grid("int16", 16, is_symmetric=True)
FILTERS = Grid("int8", 8, is_symmetric=True, is_per_channel=True)
_WIDE_KERNELS = _KERNELS - op_names("HardSwish PRelu") | op_names("Abs Exp")
_INT16X8 = Scheme("int16x8", FILTERS, _INT16, bias="int64", kernels=_WIDE_KERNELS)
_INT8 = Scheme(
    "int8",
    FILTERS,
    Grid("int8", 8, is_symmetric=False),
    kernels=_KERNELS | op_names("Abs Elu Exp FusedLSTM Gelu LogSoftmax ReduceSum"),
    spelled=_SPELLED | op_names("Celu Elu Selu"),
    wider=_INT16X8,
    float_regions="residual",
    heads="float",
    alternatives=("dynamic", "int16x8"),
)

SCHEMES = {
    scheme.name: scheme
    for scheme in (
        _INT8,
        Scheme(
            "uint8",
            dataclasses.replace(_UINT8, is_narrow=True),
            _UINT8,
            kernels=_KERNELS - {"MatMul"} | op_names("LogSoftmax ReduceSum"),
        ),
        _INT16X8,
        Scheme("int16", _INT16, _INT16, kernels=_WIDE_KERNELS),
        dataclasses.replace(_INT8, name="int4", weights=Grid("int8", 4, is_symmetric=True, is_per_channel=True)),
        Scheme("dynamic", _INT8.weights),
        Scheme("int4-weights", Grid("int8", 4, is_symmetric=True, block_size=32)),
        Scheme("float16", None),
        Scheme("fixed-point", _INT8.weights, _INT8.weights, spelled=op_names("GlobalAveragePool Sum")),
    )
}


WITHOUT_DYNAMIC_KERNELS = {
    name: dataclasses.replace(SCHEMES[name], float_regions="none", heads="same", alternatives=())
    for name in ("int8", "int4")
}
"""For the targets that have no dynamic-range kernels, and so keep every layer with weights on integers."""


def with_integer_boundary(scheme: Scheme) -> Scheme:
    """For `--io-type`, which is for runtimes that want no floats. Only one that asks for float regions keeps them."""
    scheme = dataclasses.replace(scheme, needs_integer_outputs=True, heads="same")
    return scheme if scheme.float_regions == "all" else dataclasses.replace(scheme, float_regions="none")


def scheme_named(name: str) -> Scheme:
    if name not in SCHEMES:
        raise UsageError(f"there is no quantization scheme '{name}'", hint=f"there are {', '.join(SCHEMES)}")
    return SCHEMES[name]
