"""The normalization of pixels, folded into the layers that read them.

Padding makes that hard: a zero of the normalized image is the pixel `mean`, which differs from channel to channel and
need not be an integer. Floats subtract it first. Integers subtract a whole number near it, and get one more channel,
which is constant inside the image and zero in the padding. Its weights take the rest of the mean from the inside alone.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorferry.ir import Array, Builder, Graph, Node, Origin, Quantization, Value
from tensorferry.ir.semantics.arguments import output_channel_axis
from tensorferry.rewrite.engine.passes import graph_pass
from tensorferry.rewrite.layout.images import as_permutation
from tensorferry.rewrite.pixels.interface import BRIGHTEST, LAYER, PIXELS, WIDE_PIXELS
from tensorferry.rewrite.pixels.prefix import Prefix, prefixes

_MIDDLE = BRIGHTEST // 2
_WHOLE = 1e-4
"""A mean that is this near to an integer is one. The rest is the rounding of float32."""


@graph_pass
def fold_normalization(graph: Graph, *, for_integers: bool) -> Iterator[str]:
    """With `for_integers`, the tensors before the first layers hold whole numbers, which a byte stores exactly."""
    for prefix in prefixes(graph):
        b = Builder(LAYER)
        if prefix.end.quant:
            _fold_into_quantized(b, graph, prefix, prefix.end.quant)
            yield LAYER
            continue
        if prefix.is_uniform and prefix.scale[0] == 1 and not prefix.shift[0]:
            continue
        pixels = prefix.moved(b, prefix.start)
        layers = [node for node in prefix.end.consumers if _takes_factors(node, prefix)]
        for layer in layers:
            graph.replace(layer.output, _folded(b, layer, prefix, pixels, for_integers))
        if for_integers and (prefix.end.uses or prefix.end.is_output):
            _normalize_at_once(b, graph, prefix, pixels)
        graph.prune()
        yield LAYER


def _takes_factors(node: Node, prefix: Prefix) -> bool:
    axis = {"Conv": 1, "Dense": prefix.end.rank - 1}.get(node.op)
    has_float_weights = all(value.is_constant and not value.quant for value in node.inputs[1:])
    return axis == prefix.axis and node.attrs.get("group", 1) == 1 and has_float_weights and not node.output.quant


def _along_channels(vector: Array, rank: int) -> Array:
    return vector.reshape(-1, *[1] * (rank - 2))


def _folded(b: Builder, layer: Node, prefix: Prefix, x: Value, for_integers: bool) -> Value:
    (gain, mean), w, bias = prefix.by_pixel_channel(), layer.inputs[1], layer.argument(2)
    filters = w.stored[:, np.argsort(prefix.order)] * _along_channels(gain, w.rank)
    is_padded = layer.op == "Conv" and any(layer.attrs.get("pads", [1]))
    if not is_padded:
        # The error of a rounded weight grows with what it multiplies, so integers are centred here too.
        centre = _centre(mean) if for_integers else 0.0
        x = b.Sub(x, centre) if centre else x
        offsets = (filters * _along_channels(mean - centre, w.rank)).reshape(len(filters), -1).sum(1)
        bias = Value.constant(((bias.stored if bias else 0) - offsets).astype(np.float32), bias.name if bias else "")
    elif for_integers:
        x, filters = _centred_on_integers(b, x, filters, mean)
    elif mean.any():
        x = b.Sub(x, _along_channels(mean, w.rank).astype(np.float32))
    return Builder(layer.name).rebuild(layer, [x, Value.constant(filters.astype(np.float32), w.name), bias])[0]


def _centre(mean: Array) -> float:
    return float(np.clip(np.rint(mean.mean()), 0, BRIGHTEST))


def _centred_on_integers(b: Builder, x: Value, filters: Array, mean: Array) -> tuple[Value, Array]:
    centre = _centre(mean)
    rest = centre - mean
    if np.abs(rest).max() < _WHOLE:
        return b.Sub(x, centre) if centre else x, filters
    # At this level the new weights are no larger than the others, whose scale they share.
    wanted = np.ceil(np.abs(rest).sum())
    level = -min(wanted, centre) if centre >= min(wanted, _MIDDLE) else min(wanted, _MIDDLE)
    inside = (filters * _along_channels(rest, filters.ndim)).sum(1, keepdims=True) / level
    # Every runtime can pad with zeros, and the Sub then makes the level of those.
    wider = b.pad(x, [(0, axis == 1) for axis in range(x.rank)])
    subtracted = np.array([*[centre] * len(mean), -level], np.float32)
    return b.Sub(wider, _along_channels(subtracted, x.rank)), np.concatenate([filters, inside], 1)


def _mixing(prefix: Prefix) -> Array:
    """The filters of the 1x1 convolution that the prefix is."""
    return (np.eye(len(prefix.order))[prefix.order] * prefix.scale[:, np.newaxis])[..., np.newaxis, np.newaxis]


def _pointwise(b: Builder, prefix: Prefix, x: Value, w: Value) -> Value:
    bias = prefix.shift.astype(np.float32)
    if prefix.axis == 1:
        return b.Conv(x, w, bias)
    return b.to_channels_last(b.Conv(b.to_channels_first(x), w, bias))


def _is_image(prefix: Prefix) -> bool:
    return prefix.end.rank == 4 and prefix.axis in (1, 3)


def _normalize_at_once(b: Builder, graph: Graph, prefix: Prefix, pixels: Value) -> None:
    """For readers that take no factors. One layer rounds once, where a Sub and a Mul would round twice."""
    if _is_image(prefix):
        graph.replace(prefix.end, _pointwise(b, prefix, pixels, Value.constant(_mixing(prefix).astype(np.float32))))
    if not (prefix.is_uniform and _whole_mean(prefix) is not None):
        graph.notes.append(
            "not only convolutions and dense layers read the image, so it is rounded once it is normalized"
        )


def _whole_mean(prefix: Prefix) -> int | None:
    mean = -prefix.shift[0] / prefix.scale[0]
    return round(mean) if abs(mean - round(mean)) < _WHOLE else None


def _fold_into_quantized(b: Builder, graph: Graph, prefix: Prefix, quant: Quantization) -> None:
    """The source rounds its input as `quant` says, and its layers were fitted to that."""
    steps = quant.changed(scale=1, zero_point=quant.limits[0])
    stored = quant.quantize(np.arange(BRIGHTEST + 1) * prefix.scale[0] + prefix.shift[0])
    if prefix.is_uniform and quant.bits == 8 and np.array_equal(stored, steps.quantize(np.arange(BRIGHTEST + 1))):
        _relabel(b, graph, prefix, prefix.moved(b, b.requantize(prefix.start, steps)), quant)
    elif _is_image(prefix):
        x = prefix.moved(b, b.requantize(prefix.start, PIXELS.with_other_sign() if quant.bits == 8 else WIDE_PIXELS))
        exact = Quantization(np.abs(prefix.scale) / 127, 0, "int8", axis=0)
        y = _pointwise(b, prefix, x, Value.constant(exact.quantize(_mixing(prefix)), quant=exact))
        signed = quant.with_other_sign() if quant.dtype == "uint8" else quant
        prefix.end.origin = _origin_of(prefix.end)  # So that the check sees this rounding.
        graph.replace(prefix.end, b.requantize(b.stored_as(y, signed), quant))
    graph.prune()


def _origin_of(value: Value) -> Origin | None:
    """Through the Transposes after the tensor that has one."""
    perm = value.producer and as_permutation(value.producer)
    if value.origin or not value.producer or not perm:
        return value.origin
    earlier = _origin_of(value.producer.inputs[0])
    return earlier and earlier.transposed(perm)


def _relabel(b: Builder, graph: Graph, prefix: Prefix, x: Value, quant: Quantization) -> None:
    """The source's integers are the pixels already, and only their scale and zero point are others."""
    if centre := int(quant.zero_point) - quant.limits[0]:
        constant = b.requantize(Value.constant(np.float32(centre)), x.quant)
        x = b.stored_as(b.Sub(x, constant), quant.changed(scale=1))
    for layer in prefix.end.consumers:
        w = layer.inputs[1] if layer.op in ("Conv", "Dense") and output_channel_axis(layer) == 0 else None
        if w and w.is_constant and w.quant and not w.quant.block_size:
            scaled = w.quant.changed(scale=w.quant.scale * quant.scale)
            layer.set_argument(0, x)
            layer.set_argument(1, Value.constant(w.stored, w.name, quant=scaled))
    if prefix.end.uses or prefix.end.is_output:
        factor = Value.constant(np.array(1, quant.dtype), quant=quant.changed(zero_point=0))
        graph.replace(prefix.end, b.stored_as(b.Mul(x, factor), quant))
