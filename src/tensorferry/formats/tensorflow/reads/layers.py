"""Matrix products, normalizations, and the operators that Grappler and TF.js fuse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorferry.errors import InvalidModelError, UnsupportedError, require
from tensorferry.formats.reading.operators import arithmetic, resizing, windows
from tensorferry.formats.tensorflow.io.tensors import dtype_of
from tensorferry.formats.tensorflow.reads.convolution import convolve
from tensorferry.formats.tensorflow.reads.table import from_last, is_channels_first, reads, to_last
from tensorferry.ir import Builder, Value


@reads("BiasAdd", "BiasAddV1")
def bias_add(b: Builder, x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    return b.Add(x, b.reshape(bias, (*bias.shape, *[1] * (x.rank - 2))) if is_channels_first(data_format) else bias)


@reads("MatMul", "SparseMatMul", inert=("a_is_sparse", "b_is_sparse"))
def matmul(b: Builder, x: Value, y: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    x, y = (arithmetic.swap_last_axes(b, v) if swap else v for v, swap in ((x, transpose_a), (y, transpose_b)))
    return b.MatMul(x, y)


@reads("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(b: Builder, x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False, Tout: int = 0) -> Value:
    x, y = (b.cast(value, dtype_of(Tout)) if Tout else value for value in (x, y))
    return matmul(b, x, y, transpose_a=adj_x, transpose_b=adj_y)


reads("Einsum")(lambda b, *operands, equation: b.Einsum(*operands, equation=equation))


@reads("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    b: Builder,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value | None = None,
    variance: Value | None = None,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> list[Value]:
    """In training mode, which instance normalization is often spelled in, the statistics are those of the batch."""
    wide = b.cast(to_last(b, x, data_format), scale.dtype)
    if not is_training:
        assert mean and variance
        y = windows.channels_last(b, "BatchNormalization", wide, scale, offset, mean, variance, epsilon=epsilon)
        return [from_last(b, b.cast(y, x.dtype), data_format), mean, variance]
    axes = list(range(x.rank - 1))
    mean = b.ReduceMean(wide, axes)
    centered = b.Sub(wide, mean)
    variance = b.ReduceMean(b.Mul(centered, centered), axes)
    y = b.Add(b.Mul(b.Div(centered, b.Sqrt(b.Add(variance, epsilon))), scale), offset)
    count = b.cast(b.ReduceProd(b.Shape(wide, end=-1), keepdims=0), scale.dtype)
    unbiased = b.Mul(variance, b.Div(count, b.Max(b.Sub(count, 1), 1)))
    moments = [b.Squeeze(value, axes) for value in (mean, unbiased)] if exponential_avg_factor == 1 else []
    return [from_last(b, b.cast(y, x.dtype), data_format), *moments]


@reads("BatchNormWithGlobalNormalization")
def first_batch_norm(
    b: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    offset: Value,
    scale: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Value:
    scale = scale if scale_after_normalization else b.Expand(b.cast(Value.constant(1), x.dtype), b.Shape(scale))
    return batch_norm(b, x, scale, offset, mean, variance, epsilon=variance_epsilon, is_training=False)[0]


@reads("LRN")
def local_response_normalization(
    b: Builder, x: Value, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Value:
    size = 2 * depth_radius + 1
    return windows.channels_last(b, "LRN", x, size=size, alpha=alpha * size, beta=beta, bias=bias)


_FUSED_ACTIVATIONS = ("Elu", "Relu", "Relu6", "Sigmoid", "Softplus", "Tanh")
_FUSED_ARGUMENTS = {"Add": 1, "BiasAdd": 1, "FusedBatchNorm": 4, "Prelu": 1}


def _fused(product: Callable[..., Value]) -> Callable[..., Value]:
    """A product, then each of `fused_ops`, which take their arguments from the remaining inputs in turn."""

    def translate(
        b: Builder,
        x: Value,
        w: Value,
        *arguments: Value,
        fused_ops: Sequence[str] = (),
        epsilon: float = 1e-4,
        leakyrelu_alpha: float = 0.2,
        filter_format: str = "HWIO",
        **attrs: Any,
    ) -> Value:
        require(filter_format == "HWIO", f"the filter layout {filter_format} is not supported")
        y, left, layout = product(b, x, w, attrs), list(arguments), attrs.get("data_format", "NHWC")
        for name in fused_ops:
            own = [left.pop(0) for _ in range(_FUSED_ARGUMENTS.get(name, 0))]
            if name == "BiasAdd":
                y = bias_add(b, y, *own, data_format=layout)
            elif name == "FusedBatchNorm":
                y = batch_norm(b, y, *own, epsilon=epsilon, data_format=layout, is_training=False)[0]
            elif name == "LeakyRelu":
                y = b.LeakyRelu(y, alpha=leakyrelu_alpha)
            elif name in ("GeluApproximate", "GeluExact"):
                y = b.Gelu(y, approximate="none" if name == "GeluExact" else "tanh")
            elif own or name in _FUSED_ACTIVATIONS:
                (y,) = reads.translate(b, name, [y, *own], {})
            elif name != "NoOp":
                raise UnsupportedError(f"the fused operator {name} is not supported")
        if left:
            raise InvalidModelError(f"{len(left)} of its inputs belong to none of its fused operators")
        return y

    return translate


_COUNTS = ("num_args", "num_host_args")
reads("_FusedConv2D", inert=_COUNTS)(_fused(lambda *given: convolve(*given, is_depthwise=False)))
reads("FusedDepthwiseConv2dNative", "_FusedDepthwiseConv2dNative", inert=_COUNTS)(
    _fused(lambda *given: convolve(*given, is_depthwise=True))
)
reads("_FusedMatMul", inert=_COUNTS)(_fused(lambda b, x, w, attrs: reads.translate(b, "MatMul", [x, w], attrs)[0]))


@reads("FusedPadConv2D")
def pad_and_convolve(b: Builder, x: Value, paddings: Value, w: Value, *, mode: str, **attrs: Any) -> Value:
    (padded,) = reads.translate(b, "MirrorPad", [x, paddings], {"mode": mode})
    return convolve(b, padded, w, attrs, is_depthwise=False)


@reads("FusedResizeAndPadConv2D")
def resize_pad_and_convolve(
    b: Builder, x: Value, size: Value, paddings: Value, w: Value, *, resize_align_corners: bool = False, **attrs: Any
) -> Value:
    resized = resizing.resize(b, x, size, "linear", align_corners=resize_align_corners, half_pixel=False)
    return pad_and_convolve(b, resized, paddings, w, **attrs)
