"""Pooling with only the padding, rounding and dilations that a target has."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from tensorferry.errors import require
from tensorferry.ir import Array, Builder, Node, Value
from tensorferry.ir.semantics import windows
from tensorferry.ir.semantics.arguments import NO_CLAMP
from tensorferry.rewrite import op, rule, var

_MOST_TAPS = 256


class _Window:
    """The geometry of a pooling node in either layout, with rounding up spelled as more padding."""

    def __init__(self, node: Node) -> None:
        attrs, self.x = node.attrs, node.inputs[0]
        require("pads" in attrs and attrs["auto_pad"] == "NOTSET", "its padding depends on an open size")
        self.rank, self.first = self.x.rank - 2, 1 if node.op.endswith("2D") else 2
        self.kernel, self.strides, self.given = attrs["kernel_shape"], attrs["strides"], attrs["pads"]
        self.dilations = attrs.get("dilations", (1,) * self.rank)
        self.spans = windows.extents(self.kernel, self.dilations)
        self.pads = list(self.given)
        self.y = node.output
        for i in range(self.rank) if attrs.get("ceil_mode") else ():
            reach = (self.count(i) - 1) * self.strides[i] + self.spans[i]
            self.pads[self.rank + i] = max(reach - self.x.size(self.first + i) - self.pads[i], 0)

    def count(self, i: int) -> int:
        return self.y.size(self.first + i)

    def padded(self, b: Builder, x: Value, fill: Value | None = None) -> Value:
        spatial = [self.pads[i :: self.rank] for i in range(self.rank)]
        return b.pad(x, [*[[0, 0]] * self.first, *spatial, *[[0, 0]] * (2 - self.first)], fill)

    def tap(self, i: int, k: int) -> dict[int, slice]:
        """The cells of the padded input that tap `k` of axis `i` meets."""
        start = k * self.dilations[i]
        return {self.first + i: slice(start, (start - self.spans[i] + 1) or None, self.strides[i])}

    def cells(self, with_pads: bool) -> Array:
        """How many cells count toward each average, shaped to divide the result."""
        counts = []
        for i in range(self.rank):
            at = (
                np.arange(self.count(i))[:, None] * self.strides[i]
                + np.arange(self.kernel[i]) * self.dilations[i]
                - self.pads[i]
            )
            low, high = (-self.given[i], self.given[self.rank + i]) if with_pads else (0, 0)
            counts.append(((at >= low) & (at < self.x.size(self.first + i) + high)).sum(axis=1))
        total = functools.reduce(np.multiply.outer, counts)
        return np.asarray(total).reshape(*total.shape, *[1] * (2 - self.first))


def _lowest(x: Value) -> Value:
    if x.quant:
        return Value.constant(np.array(x.quant.limits[0], x.quant.dtype), quant=x.quant)
    return Value.constant(np.array((np.finfo if x.dtype.kind == "f" else np.iinfo)(x.dtype).min, x.dtype))


def _unpadded(b: Builder, node: Node, x: Value) -> Value:
    cleared: dict[str, int] = {name: 0 for name in ("ceil_mode", "count_include_pad") if name in node.attrs}
    return b.add(node.op, [x], {**node.attrs, **cleared, "pads": (0,) * len(node.attrs["pads"])})[0]


@rule(op.MaxPool(var.x).where(lambda node: any(v.uses or v.is_output for v in node.outputs[1:])))
def max_pool_with_indices(b: Builder, root: Node, x: Value) -> list[Value] | None:
    """MaxPool(x) with its indices -> a comparison for each tap"""
    window = _Window(root)
    if math.prod(window.kernel) > _MOST_TAPS:
        return None
    shape, order = x.static_shape, "F" if root.attrs["storage_order"] else "C"
    within = np.arange(math.prod(shape[2:]), dtype=np.int32).reshape(shape[2:], order=order)  # type: ignore[call-overload]
    cells = Value.constant(np.pad(within, [window.pads[i :: window.rank] for i in range(window.rank)])[None, None])
    padded, best, where = window.padded(b, x, _lowest(x)), None, None
    for taps in itertools.product(*map(range, window.kernel)):
        parts = {axis: part for i, k in enumerate(taps) for axis, part in window.tap(i, k).items()}
        seen, at = b.slice(padded, parts), b.slice(cells, parts)
        where = b.Where(b.Greater(seen, best), at, where) if best else at
        best = b.Max(best, seen) if best else seen
    planes = np.arange(shape[0] * shape[1], dtype=np.int32).reshape(*shape[:2], *[1] * window.rank) * within.size
    return [best, b.cast(b.Add(where, planes), "int64")] if best else None


@rule(op["MaxPool", "MaxPool2D"](var.x))
def max_pool_with_explicit_padding(b: Builder, root: Node, x: Value) -> Value | None:
    """MaxPool(x, pads) -> MaxPool(Pad(x, the lowest number))"""
    window = _Window(root)
    needed = any(window.pads) or root.attrs.get("ceil_mode")
    return _unpadded(b, root, window.padded(b, x, _lowest(x))) if needed else None


@rule(op["AveragePool", "AveragePool2D"](var.x))
def average_pool_with_explicit_padding(b: Builder, root: Node, x: Value) -> Value | None:
    """AveragePool(x, pads) -> AveragePool(Pad(x)), times a constant that undoes the count of the padding"""
    window = _Window(root)
    if not (any(window.pads) or root.attrs.get("ceil_mode")) or root.attrs.get("clamp", NO_CLAMP) != NO_CLAMP:
        return None
    y, with_pads = _unpadded(b, root, window.padded(b, x)), bool(root.attrs.get("count_include_pad"))
    if with_pads and not root.attrs["ceil_mode"]:
        return y
    return b.Mul(y, (math.prod(window.kernel) / np.maximum(window.cells(with_pads), 1)).astype(x.dtype))


@rule(op.LpPool(var.x))
def lp_pool_as_average(b: Builder, root: Node, x: Value) -> Value:
    """LpPool(x) -> (n * AveragePool(|x| ** p)) ** (1 / p)"""
    window, p = _Window(root), root.attrs["p"]
    geometry = {name: root.attrs[name] for name in ("kernel_shape", "strides", "dilations")}
    mean = b.AveragePool(window.padded(b, b.Pow(b.Abs(x), np.asarray(p, x.dtype))), **geometry)
    return b.Pow(b.Mul(mean, math.prod(window.kernel)), np.asarray(1 / p, x.dtype))


@rule(op.GlobalLpPool(var.x))
def global_lp_pool_as_sum(b: Builder, root: Node, x: Value) -> Value:
    """GlobalLpPool(x) -> ReduceSum(|x| ** p) ** (1 / p)"""
    total = b.ReduceSum(b.Pow(b.Abs(x), np.asarray(root.attrs["p"], x.dtype)), list(range(2, x.rank)))
    return b.Pow(total, np.asarray(1 / root.attrs["p"], x.dtype))


@rule(op["AveragePool", "AveragePool2D", "MaxPool", "MaxPool2D"](var.x))
def pool_as_slices(b: Builder, root: Node, x: Value) -> Value | None:
    """Pooling without pads -> the sum or the maximum of a slice for each tap, one axis after another"""
    window, is_average = _Window(root), root.op.startswith("Average")
    if sum(window.kernel) > _MOST_TAPS or any(window.pads):
        return None
    for i, size in enumerate(window.kernel):
        x = functools.reduce(b.Add if is_average else b.Max, [b.slice(x, window.tap(i, k)) for k in range(size)])
    return b.clamp(b.Mul(x, 1 / math.prod(window.kernel)) if is_average else x, root.attrs.get("clamp", NO_CLAMP))
