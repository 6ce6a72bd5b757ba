"""The arithmetic of sliding windows. Pads are in ONNX's order: all the beginnings, then all the ends."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensorferry.errors import InvalidModelError
from tensorferry.ir.dims import Dim


def extents(kernel: Sequence[int], dilations: Sequence[int]) -> list[int]:
    """How many cells a dilated kernel spans on each axis."""
    return [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]


def same_pads(
    sizes: Sequence[Dim], spans: Sequence[int], strides: Sequence[int], *, upper: bool = True
) -> tuple[int, ...] | None:
    """The pads that give ceil(size / stride) windows, or None if they depend on an open size."""
    totals = []
    for size, span, stride in zip(sizes, spans, strides, strict=True):
        if isinstance(size, str) and stride > 1 and span > 1:
            return None
        remainder = (size % stride or stride) if isinstance(size, int) else 1
        totals.append(max(span - remainder, 0))
    return split_pads(totals, upper=upper)


def split_pads(totals: Sequence[int], *, upper: bool = True) -> tuple[int, ...]:
    """Half of each total before and half after; with `upper`, an odd cell goes after."""
    begins = [total // 2 if upper else total - total // 2 for total in totals]
    return (*begins, *(total - begin for total, begin in zip(totals, begins, strict=True)))


def window_count(size: int, span: int, stride: int, begin: int, end: int, *, ceil: bool = False) -> int:
    """With `ceil`, a last window may overhang the padded input, but must not start beyond the input itself."""
    room = size + begin + end - span
    count = (-(-room // stride) if ceil else room // stride) + 1
    return count - 1 if ceil and (count - 1) * stride >= size + begin else count


def padding_style(sizes: Sequence[Dim], kernel: Sequence[int], attrs: Mapping[str, Any]) -> str | None:
    """Whether a window's padding is what TensorFlow calls "VALID" or "SAME", or neither."""
    if attrs.get("auto_pad", "NOTSET") != "NOTSET":
        return "SAME" if attrs["auto_pad"] == "SAME_UPPER" else None
    pads, strides, rank = attrs["pads"], attrs["strides"], len(sizes)
    spans = extents(kernel, attrs.get("dilations", (1,) * rank))
    for style, candidate in (("VALID", (0,) * 2 * rank), ("SAME", same_pads(sizes, spans, strides))):
        if candidate is not None and all(
            _same_windows(sizes[i], spans[i], strides[i], pads[i::rank], candidate[i::rank]) for i in range(rank)
        ):
            return style
    return None


def _same_windows(size: Dim, span: int, stride: int, a: Sequence[int], b: Sequence[int]) -> bool:
    """Padding at the end that no window reaches makes no difference."""
    if isinstance(size, str) or a[0] != b[0]:
        return tuple(a) == tuple(b)
    return window_count(size, span, stride, *a) == window_count(size, span, stride, *b)


def auto_pad(padding: str) -> str:
    if padding.upper() not in ("SAME", "VALID"):
        raise InvalidModelError(f"there is no padding '{padding}'")
    return "SAME_UPPER" if padding.upper() == "SAME" else "VALID"


def transposed_window(
    sizes: Sequence[Dim],
    wanted: Sequence[Dim | None],
    kernel: Sequence[int],
    padding: str,
    strides: Sequence[int],
    dilations: Sequence[int],
) -> dict[str, Any]:
    """The attributes of a ConvTranspose that undoes a convolution from `wanted` to `sizes`.

    Where a size is open or None, the output is taken to be the usual one: the input times the stride, for SAME.
    """
    begins, ends, extras = [], [], []
    for size, out, span, stride in zip(sizes, wanted, extents(kernel, dilations), strides, strict=True):
        if isinstance(size, int) and isinstance(out, int):
            surplus = (size - 1) * stride + span - out
        else:
            surplus = span - stride if auto_pad(padding) != "VALID" else min(span - stride, 0)
        begins.append(max(surplus, 0) // 2 if auto_pad(padding) != "VALID" else 0)
        ends.append(max(surplus - begins[-1], 0))
        extras.append(max(-surplus, 0))
    return {"pads": (*begins, *ends), "output_padding": extras, "strides": strides, "dilations": dilations}
