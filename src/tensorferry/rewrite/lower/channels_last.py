"""Standard operators as the lowered, channels-last ones, wrapped in Transposes for the layout pass to remove."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.resampling.scaled import scaled_transformation
from tensorferry.rewrite import op, optional, rule, var


def _as_image(b: Builder, x: Value) -> Value:
    """Channels last, and a signal as an image of one row."""
    y = b.to_channels_last(x)
    return b.Unsqueeze(y, [1]) if x.rank == 3 else y


def _restored(b: Builder, y: Value, like: Value) -> Value:
    return b.to_channels_first(b.Squeeze(y, [1]) if like.rank == 3 else y)


def _window(node: Node, *names: str) -> dict[str, Any]:
    """The named attributes of a 1-D, 2-D or 3-D window, with a 1-D one as 2-D."""
    attrs = {name: node.attrs[name] for name in names if name in node.attrs}
    if node.output.rank == 3:
        for name, value in attrs.items():
            if name == "pads":
                attrs[name] = (0, value[0], 0, value[1])
            elif name != "auto_pad":
                attrs[name] = (int(name != "output_padding"), *value)
    return attrs


@rule(op.Conv(var.x, var.w, optional(var.bias)))
def lower_conv(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value | None:
    """Conv -> Conv2D, DepthwiseConv2D or Conv3D"""
    group, window = root.attrs["group"], _window(root, "strides", "dilations", "pads", "auto_pad")
    if x.rank == 5 and group == 1:
        return b.to_channels_first(b.Conv3D(b.to_channels_last(x), b.transpose(w, (2, 3, 4, 1, 0)), bias, **window))
    if x.rank > 4 or not w.is_static:
        return None
    image, filters = _as_image(b, x), _as_image(b, w)
    if group > 1 and w.size(1) == 1:
        return _restored(b, b.DepthwiseConv2D(image, b.transpose(filters, (3, 1, 2, 0)), bias, **window), x)
    return _restored(b, b.Conv2D(image, filters, bias, group=group, **window), x)


@rule(op.ConvTranspose(var.x, var.w, optional(var.bias), group=1, auto_pad="NOTSET"))
def lower_conv_transpose(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value | None:
    """ConvTranspose -> ConvTranspose2D"""
    if x.rank > 4 or set(root.attrs.get("dilations", ())) != {1} or "output_shape" in root.attrs:
        return None
    filters = b.transpose(_as_image(b, w), (3, 1, 2, 0))
    window = _window(root, "strides", "pads", "output_padding")
    return _restored(b, b.ConvTranspose2D(_as_image(b, x), filters, bias, **window), x)


@rule(op["AveragePool", "MaxPool"](var.x, ceil_mode=0))
def lower_pool(b: Builder, root: Node, x: Value) -> Value | None:
    """MaxPool -> MaxPool2D;  AveragePool -> AveragePool2D"""
    if x.rank > 4 or set(root.attrs["dilations"]) != {1} or root.attrs.get("count_include_pad"):
        return None
    window = _window(root, "kernel_shape", "strides", "pads", "auto_pad")
    return _restored(b, b.add(f"{root.op}2D", [_as_image(b, x)], window)[0], x)


@rule(op["DepthToSpace", "SpaceToDepth"](var.x))
def lower_block_move(b: Builder, root: Node, x: Value) -> Value | None:
    """DepthToSpace -> DepthToSpace2D;  SpaceToDepth -> SpaceToDepth2D"""
    if root.attrs.get("mode", "DCR") != "DCR":
        return None
    return _restored(b, b.add(f"{root.op}2D", [_as_image(b, x)], {"blocksize": root.attrs["blocksize"]})[0], x)


@rule(op.LRN(var.x))
def lower_lrn(b: Builder, root: Node, x: Value) -> Value | None:
    """LRN -> LRN2D"""
    return _restored(b, b.LRN2D(_as_image(b, x), **root.attrs), x) if x.rank in (3, 4) else None


@rule(op.Resize(var.x, optional(var.roi), optional(var.scales), optional(var.sizes)))
def lower_resize(b: Builder, root: Node, x: Value, scales: Value | None, sizes: Value | None) -> Value | None:
    """Resize -> Resize2D, where it samples as one of TensorFlow's modes does"""
    y = root.output
    if x.rank not in (3, 4) or root.attrs.get("axes") not in (None, tuple(range(2, x.rank))):
        return None
    if x.shape[:2] != y.shape[:2] or not (mode := scaled_transformation(root)):
        return None
    if all(isinstance(dim, int) for dim in y.shape[2:]):
        size = Value.constant(np.array(y.shape[2:], np.int64))
    elif scales and scales.elements:
        size = b.Mul(b.Shape(x, start=2), scales.array[2 - x.rank :].astype(np.int64))
    elif sizes:
        size = b.slice(sizes, {0: slice(2 - x.rank, None)})
    else:
        return None
    size = b.Concat([1], size, axis=0) if x.rank == 3 else size
    resized = b.Resize2D(_as_image(b, x), size, mode=root.attrs["mode"], coordinate_transformation_mode=mode)
    return _restored(b, resized, x)
