"""Bringing an image to the size that a model takes."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensorferry.errors import UsageError
from tensorferry.ir import Array, Shape

if TYPE_CHECKING:
    from PIL.Image import Image

_METHODS = ("stretch", "crop", "pad")


class Resizing(NamedTuple):
    """Bilinear, with antialiasing. An open dimension keeps the size of each image."""

    method: str
    dims: Shape
    shorter_side: int | None = None

    @classmethod
    def parse(cls, text: str | None, dims: Shape) -> Resizing:
        text = str(text or "stretch").lower()
        if text in _METHODS:
            return cls(text, dims)
        if re.fullmatch(r"[1-9]\d{0,3}", text):
            return cls("crop", dims, int(text))
        if not (match := re.fullmatch(r"([1-9]\d{0,3})x([1-9]\d{0,3})", text)):
            hint = f"give {', '.join(_METHODS)}, a shorter side such as 256, or a size such as 240x320"
            raise UsageError(f"--resize cannot be '{text}'", hint=hint)
        size = (int(match[1]), int(match[2]))
        if any(isinstance(dim, int) and dim != wanted for dim, wanted in zip(dims, size, strict=False)):
            raise UsageError(f"--resize is {text}, and the model takes images of {dims[0]}x{dims[1]}")
        return cls("stretch", size)

    def size_for(self, size: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(
            dim if isinstance(dim, int) else self.shorter_side or own for dim, own in zip(self.dims, size, strict=True)
        )

    def apply(self, image: Image) -> Image:
        from PIL.Image import Resampling

        height, width = self.size_for((image.height, image.width))
        if self.method == "stretch":
            return image.resize((width, height), Resampling.BILINEAR)
        ratios = (width / image.width, height / image.height)
        scale = self.shorter_side / min(image.size) if self.shorter_side else max(ratios)
        scale = min(ratios) if self.method == "pad" else scale
        scaled = image.resize(
            (max(round(image.width * scale), 1), max(round(image.height * scale), 1)), Resampling.BILINEAR
        )
        left, top = (scaled.width - width) // 2, (scaled.height - height) // 2
        return scaled.crop((left, top, left + width, top + height))

    def apply_to_array(self, pixels: Array) -> Array:
        """Height x width x channels. Integers stay integers."""
        from PIL.Image import fromarray

        planes = [self.apply(fromarray(plane.astype(np.float32))) for plane in np.moveaxis(pixels, -1, 0)]
        resized = np.stack([np.asarray(plane) for plane in planes], -1)
        return (resized if pixels.dtype.kind == "f" else np.rint(resized)).astype(pixels.dtype)
