"""What a user can say about reading and writing. Each key is a keyword in Python and a flag on the command line."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, TypeAlias, TypedDict

StrPath: TypeAlias = str | PathLike[str]
InputShapes: TypeAlias = str | Sequence[str] | Mapping[str, Sequence[int | None] | None]


class ReadOptions(TypedDict, total=False):
    source_format: str
    inputs: InputShapes
    """As on the command line, "x=1x96x96x3,mask", or as {"x": (1, 96, 96, 3), "mask": None}."""
    outputs: str | Sequence[str]
    constants: Mapping[str, Any]
    """Inputs, or inner tensors, that always have these values."""
    weights: StrPath
    signature: str
    verify_with: str


class WriteOptions(TypedDict, total=False):
    target_format: str
    opset: int
    cpu: str
    max_ram: int
    max_flash: int
    ffmpeg_legacy: bool
    nnef_borders: bool
    prune_channels: bool


class FormatOptions(ReadOptions, WriteOptions, total=False):
    """What a format's methods are given."""


def flag(key: str) -> str:
    special = {"source_format": "--from", "target_format": "--to", "constants": "--constant"}
    return special.get(key) or "--" + key.replace("_", "-")
