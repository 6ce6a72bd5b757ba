"""Layers that prepare numbers, and those that augment them only in training."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorferry.errors import require
from tensorferry.formats.keras.layers.table import Keras, as_float, reads, refuse_training, sorted_axes
from tensorferry.formats.reading.operators import arithmetic
from tensorferry.ir import Builder, Value, limits

_LEAST_DEVIATION = 1e-7
_AUGMENTATIONS = """AugMix CutMix MixUp Mosaic RandAugment RandomBrightness RandomColorDegeneration RandomColorJitter
    RandomContrast RandomElasticTransform RandomErasing RandomFlip RandomGaussianBlur RandomGrayscale RandomHeight
    RandomHue RandomInvert RandomPerspective RandomPosterization RandomRotation RandomSaturation RandomSharpness
    RandomShear RandomTranslation RandomWidth RandomZoom Solarization"""


@reads(*_AUGMENTATIONS.split())
def augmentation(b: Builder, x: Value, *, training: bool = False, **how: Any) -> Value:
    refuse_training(training)
    return as_float(b, x)


@reads("Rescaling")
def rescaling(b: Builder, x: Value, *, scale: Any, offset: Any = 0.0) -> Value:
    x, factors = as_float(b, x), np.asarray(scale, np.float32)
    # Keras 3 turns a vector when its global setting is channels_first, which only the sizes give away.
    if factors.ndim == 1 and x.rank == 4 and factors.size not in (1, x.shape[3]) and factors.size == x.shape[1]:
        factors = factors.reshape(-1, 1, 1)
    return b.Add(b.Mul(x, factors), np.asarray(offset, np.float32))


@reads("Normalization")
def normalization(
    b: Builder,
    x: Value,
    *,
    weights: list[Value],
    axis: int | Sequence[int] | None = -1,
    mean: Any = None,
    variance: Any = None,
    invert: bool = False,
) -> Value:
    x, axes = as_float(b, x), sorted_axes(x, [] if axis is None else axis)
    kept = [x.size(place) for place in axes]
    shape = [x.size(place) if place in axes else 1 for place in range(min(axes, default=x.rank), x.rank)]
    given = (mean, variance) if mean is not None else (weights[0].array, weights[1].array)
    centre, spread = (np.asarray(item, np.float32) for item in given)
    centre, spread = (
        item.reshape(shape) if item.size == np.prod(kept) else np.broadcast_to(item, kept).reshape(shape)
        for item in (centre, spread)
    )
    deviation = np.maximum(np.sqrt(spread), np.float32(_LEAST_DEVIATION))
    return b.Add(b.Mul(x, deviation), centre) if invert else b.Div(b.Sub(x, centre), deviation)


def present_steps(b: Builder, x: Value, mask_value: float) -> Value:
    differs = b.Not(b.Equal(as_float(b, x), float(mask_value)))
    return arithmetic.reduce(b, "ReduceAny", differs, Value.constant([-1]), False)


@reads("Masking")
def masking(b: Builder, x: Value, *, mask_value: float = 0.0) -> Value:
    x = as_float(b, x)
    return b.Where(b.Unsqueeze(present_steps(b, x, mask_value), [-1]), x, 0) if mask_value else x


@reads("CategoryEncoding")
def category_encoding(
    b: Builder, x: Value, *, num_tokens: int, output_mode: str = "multi_hot", sparse: bool = False
) -> Value:
    require(not sparse, "a sparse result is not supported")
    require(output_mode in ("one_hot", "multi_hot", "count"), f"the output_mode '{output_mode}' is not supported")
    limits.check_tensor_size((num_tokens,), np.int32)
    hot = as_float(b, b.Equal(b.Unsqueeze(b.cast(x, "int32"), [-1]), np.arange(num_tokens, dtype=np.int32)))
    if output_mode == "one_hot":
        return b.Squeeze(hot, [-2]) if x.rank > 1 and x.shape[-1] == 1 else hot
    tokens = [min(x.rank - 1, 1)]  # On more than two axes too, that is the one after the batch.
    return b.add("ReduceSum" if output_mode == "count" else "ReduceMax", [hot, tokens], {"keepdims": 0})[0]


@reads("Discretization", inert=["num_bins", "epsilon"])
def discretization(
    b: Builder,
    x: Value,
    *,
    keras: Keras,
    bin_boundaries: Sequence[float] | None,
    output_mode: str = "int",
    sparse: bool = False,
) -> Value:
    require(bin_boundaries is not None, "the file does not hold its boundaries")
    edges = np.asarray(bin_boundaries, np.float32)
    bins = b.ReduceSum(b.cast(b.GreaterOrEqual(b.Unsqueeze(as_float(b, x), [-1]), edges), "int32"), [-1], keepdims=0)
    if output_mode == "int":
        return bins if keras.is_3 else b.cast(bins, "int64")
    return category_encoding(b, bins, num_tokens=edges.size + 1, output_mode=output_mode, sparse=sparse)
