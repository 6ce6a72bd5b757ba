"""A Pad folded into the window that follows it, only where the fill makes that exact."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.arguments import keeps_quantization
from tensorferry.rewrite import op, rule, var

_PAD = op.Pad(var.x, ...).named("pad")


def _joined_pads(window: Node, pad: Node) -> tuple[int, ...] | None:
    widths = arguments.pad_widths(pad)
    if not widths or "pads" not in window.attrs or window.attrs.get("ceil_mode"):
        return None
    if any(map(any, widths[:2])) or min(map(min, widths)) < 0:
        return None
    added = [pair[side] for side in (0, 1) for pair in widths[2:]]
    return tuple(own + more for own, more in zip(window.attrs["pads"], added, strict=True))


def _narrower_than_window(pads: tuple[int, ...], pool: Node) -> bool:
    return all(pad < size for pad, size in zip(pads, pool.attrs["kernel_shape"] * 2, strict=True))


@rule(op.Conv(_PAD, ...), shared=True)
def fold_pad_into_conv(b: Builder, root: Node, pad: Node, x: Value) -> Value | None:
    """Conv(Pad(x, 0)) -> Conv(x, pads)"""
    pads = _joined_pads(root, pad)
    return b.rebuild(root, [x, *root.arguments[1:]], pads=pads)[0] if pads and arguments.pad_fill(pad) == 0 else None


@rule(op.AveragePool(_PAD), shared=True)
def fold_pad_into_average_pool(b: Builder, root: Node, pad: Node, x: Value) -> Value | None:
    """AveragePool(Pad(x, 0)) -> AveragePool(x, pads, count_include_pad=1), unless it leaves out pads of its own"""
    pads = _joined_pads(root, pad)
    if not pads or arguments.pad_fill(pad) != 0 or not _narrower_than_window(pads, root):
        return None
    if any(root.attrs["pads"]) and not root.attrs["count_include_pad"]:
        return None
    return b.rebuild(root, [x], pads=pads, count_include_pad=1)[0]


def lower_bound(x: Value) -> float:
    """A number that no element of `x` is below."""
    while x.producer and keeps_quantization(x.producer) and x.producer.op != "Pad":
        x = x.producer.inputs[0]
    if x.producer and (bounds := arguments.clamp_bounds(x.producer)):
        return min(bounds)
    if x.produced_by("Abs", "Exp", "HardSigmoid", "Sigmoid", "Softmax", "Softplus", "Sqrt"):
        return 0
    return float(np.finfo(x.dtype).min) if x.dtype in ("float16", "float32", "float64") else -math.inf


@rule(op.MaxPool(_PAD), shared=True)
def fold_pad_into_max_pool(b: Builder, root: Node, pad: Node, x: Value) -> Value | None:
    """MaxPool(Pad(x, c)) -> MaxPool(x, pads), where no element is below c and every window holds one"""
    pads, fill = _joined_pads(root, pad), arguments.pad_fill(pad)
    if not pads or fill is None or fill > lower_bound(x) or set(root.attrs["dilations"]) != {1}:
        return None
    return b.MaxPool(x, **{**root.attrs, "pads": pads}) if _narrower_than_window(pads, root) else None
