"""Samples from image files."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tensorferry.data.dataset import Batch, Part
from tensorferry.data.slots import Slot
from tensorferry.errors import TensorferryError, first_line
from tensorferry.ir import Array

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = frozenset(".bmp .gif .jfif .jpeg .jpg .pbm .pgm .png .pnm .ppm .tif .tiff .webp".split())  # noqa: SIM905
_DECODERS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
"""Pillow has more, and one of them runs another program."""
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class ImagePart(Part):
    """Pixels from 0 to 255, upright, in RGB or gray as the model takes them."""

    def __init__(self, paths: Sequence[Path], labels: Sequence[int] | None, slots: Sequence[Slot]) -> None:
        if len(slots) != 1:
            hint = "give an .npz file with an array for each input"
            raise TensorferryError(f"images can feed one input, and the model has {len(slots)}", hint=hint)
        slot = slots[0]
        dims = slot.dims or ()
        self._has_channels = slot.channel_axis is not None
        channels = dims[slot.channel_axis] if slot.channel_axis else 1
        channels = channels if isinstance(channels, int) else 3
        if channels not in _MODES or not (self._has_channels or len(dims) == 3):
            raise TensorferryError(f"{slot} is no image with 1, 3 or 4 channels", hint="give the data as arrays")
        self._paths, self._labels, self._slot = [str(path.absolute()) for path in paths], labels, slot
        self._mode, self._batch = _MODES[channels], dims[0] if isinstance(dims[0], int) else 1
        self.count, self.has_labels = -(-len(paths) // self._batch), labels is not None

    def read(self, start: int, stop: int) -> list[Batch]:
        return [self._sample(index) for index in range(start, stop)]

    def _sample(self, index: int) -> Batch:
        rows = range(index * self._batch, (index + 1) * self._batch)
        chosen = [min(row, len(self._paths) - 1) for row in rows]
        images = np.stack([self._decode(self._paths[row]) for row in chosen])
        if self._has_channels:
            images = self._slot.from_channels_last(images.reshape(*images.shape[:3], -1))
        labels = None if self._labels is None else np.array([self._labels[row] for row in chosen])
        return Batch([self._slot.prepare(images[np.newaxis], self.name(index))[0]], labels, rows[-1] - chosen[-1])

    def _decode(self, path: str) -> Array:
        from PIL import Image, ImageOps, UnidentifiedImageError

        resizing = self._slot.resizing
        try:
            with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_DECODERS) as file:
                image = ImageOps.exif_transpose(file)
                if image.mode == "F" or (image.mode == "I" and file.format == "TIFF"):
                    return self._measurements(image, path)
                if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, where they must be scaled.
                    image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
                return np.asarray(resizing.apply(image.convert(self._mode)))
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            reason = "it is no image" if isinstance(error, UnidentifiedImageError) else first_line(error)
            raise TensorferryError(f"cannot read {path}: {reason}", hint="remove or repair it") from None

    def _measurements(self, image: Image, path: str) -> Array:
        """Floats and wide integers, such as depths or temperatures, have no range to scale from."""
        if self._mode == "RGBA":
            raise TensorferryError(f"{path} has one channel of measurements, and {self._slot} takes four")
        plane = np.asarray(self._slot.resizing.apply(image.convert("F")))
        return plane if self._mode == "L" else np.stack([plane] * 3, -1)

    def name(self, index: int) -> str:
        return self._paths[index * self._batch]
