"""One spelling for attributes, so that rules and writers need not know the others.

Defaults are filled in, lists are tuples, axes count from the front, and padding is explicit wherever it is known.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError
from tensorferry.ir.dims import Shape
from tensorferry.ir.nodes import Value
from tensorferry.ir.semantics import windows
from tensorferry.ir.semantics.families import POOLS
from tensorferry.ir.semantics.registry import defaults_of
from tensorferry.ir.types import compatible

Attributes = dict[str, Any]


def normalize(op: str, arguments: Sequence[Value | None], given: Mapping[str, Any]) -> Attributes:
    attrs = {**defaults_of(op), **{name: _plain(value) for name, value in given.items() if value is not None}}
    x = arguments[0] if arguments else None
    if x is None or x.dims is None:
        return attrs
    if attrs.get("axis", 0) < 0 and op not in ("DequantizeLinear", "QuantizeLinear"):
        attrs["axis"] += x.rank + (op == "OneHot")
    if op == "Transpose":
        attrs.setdefault("perm", tuple(reversed(range(x.rank))))
    elif op in POOLS:
        _normalize_window(attrs, x.shape[2:])
        _normalize_pool(attrs, x.shape[2:])
    elif op in ("Conv", "ConvTranspose") and (w := arguments[1]) and w.is_static:
        attrs["kernel_shape"] = w.shape[2:]
        _check_channels(op, x, w, attrs["group"])
        outputs, bias = w.size(0) if op == "Conv" else w.size(1) * attrs["group"], (*arguments, None)[2]
        if bias and not compatible(bias.dims, (outputs,)):
            raise InvalidModelError(f"its bias {bias} does not fit its {outputs} output channels")
        (_normalize_window if op == "Conv" else _normalize_transposed)(attrs, x.shape[2:])
    return attrs


def _plain(value: Any) -> Any:
    if isinstance(value, (list, tuple, range)):
        return tuple(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def _check_channels(op: str, x: Value, w: Value, group: int) -> None:
    if w.rank != x.rank or group < 1 or w.size(0) % group:
        raise InvalidModelError(f"its weights {w} do not fit its input {x} in {group} groups")
    expected = w.size(1) * group if op == "Conv" else w.size(0)
    if isinstance(x.shape[1], int) and x.shape[1] != expected:
        raise InvalidModelError(f"its weights take {expected} channels, but its input has {x.shape[1]}")


def _fill_geometry(attrs: Attributes, rank: int) -> list[int]:
    for name in ("strides", "dilations"):
        attrs.setdefault(name, (1,) * rank)
    attrs.setdefault("pads", (0,) * 2 * rank)
    geometry = [attrs.get(name, ()) for name in ("kernel_shape", "strides", "dilations")]
    if any(len(part) != rank or min(part, default=0) < 1 for part in geometry) or len(attrs["pads"]) != 2 * rank:
        raise InvalidModelError(f"its kernel, strides, dilations and pads do not describe {rank} spatial axes")
    return windows.extents(attrs["kernel_shape"], attrs["dilations"])


def _normalize_window(attrs: Attributes, sizes: Shape) -> None:
    spans, mode = _fill_geometry(attrs, len(sizes)), attrs["auto_pad"]
    if mode.startswith("SAME"):
        pads = windows.same_pads(sizes, spans, attrs["strides"], upper=mode == "SAME_UPPER")
        if "ceil_mode" in attrs:
            attrs["ceil_mode"] = 0
        if pads is None:
            del attrs["pads"]
            return
        attrs["pads"] = pads
    elif mode == "VALID":
        attrs["pads"] = (0,) * 2 * len(sizes)
    attrs["auto_pad"] = "NOTSET"
    for axis, (size, span) in enumerate(zip(sizes, spans, strict=True)):
        reach = sum(attrs["pads"][axis :: len(sizes)]) + (attrs["strides"][axis] - 1) * attrs.get("ceil_mode", 0)
        if isinstance(size, int) and size + reach < span:
            raise InvalidModelError(f"its window of {span} cells does not fit an input of {size}")


def _normalize_pool(attrs: Attributes, sizes: Shape) -> None:
    """Rounding up is the same as more padding at the end, unless the padding counts toward an average."""
    if "pads" not in attrs:
        return
    if attrs.get("count_include_pad") and not any(attrs["pads"]):
        attrs["count_include_pad"] = 0
    if not attrs["ceil_mode"]:
        return
    rank, pads = len(sizes), list(attrs["pads"])
    spans = windows.extents(attrs["kernel_shape"], attrs["dilations"])
    for axis, (size, span, stride) in enumerate(zip(sizes, spans, attrs["strides"], strict=True)):
        if stride == 1:
            continue
        if isinstance(size, str):
            return
        count = windows.window_count(size, span, stride, pads[axis], pads[rank + axis], ceil=True)
        pads[rank + axis] = max((count - 1) * stride + span - size - pads[axis], 0)
    overhangs = any(new > old for new, old in zip(pads, attrs["pads"], strict=True))
    too_wide = any(pad >= size for pad, size in zip(pads[rank:], attrs["kernel_shape"], strict=True))
    if not (overhangs and (attrs.get("count_include_pad") or too_wide)):
        attrs.update(pads=tuple(pads), ceil_mode=0)


def _normalize_transposed(attrs: Attributes, sizes: Shape) -> None:
    rank = len(sizes)
    spans, mode, strides = _fill_geometry(attrs, rank), attrs["auto_pad"], attrs["strides"]
    extra = attrs.setdefault("output_padding", (0,) * rank)
    if "output_shape" in attrs:
        fixed = [size for size in sizes if isinstance(size, int)]
        if len(fixed) < rank:
            return
        wanted = attrs.pop("output_shape")[-rank:]
        totals = [strides[i] * (fixed[i] - 1) + extra[i] + spans[i] - wanted[i] for i in range(rank)]
    elif mode.startswith("SAME"):
        totals = [extra[i] + spans[i] - strides[i] for i in range(rank)]
    else:
        attrs.update(auto_pad="NOTSET", pads=(0,) * 2 * rank if mode == "VALID" else attrs["pads"])
        for i, size in enumerate(sizes):
            if isinstance(size, int) and strides[i] * (size - 1) + extra[i] + spans[i] < sum(attrs["pads"][i::rank]):
                raise InvalidModelError("its pads crop more than there is")
        return
    attrs["pads"] = windows.split_pads([max(total, 0) for total in totals], upper=mode == "SAME_UPPER")
    attrs["output_padding"] = tuple(more - min(total, 0) for more, total in zip(extra, totals, strict=True))
    attrs["auto_pad"] = "NOTSET"
