"""What a user can say about data. Each key is a keyword in Python and a flag on the command line."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import Any, TypeAlias, TypedDict

Data: TypeAlias = str | PathLike[str] | Iterable[Any] | Callable[[], Iterable[Any]]
"""A file or a folder; an array, or arrays by input name; or an iterable of samples or batches."""


class DataOptions(TypedDict, total=False):
    mean: float | Sequence[float]
    """The model receives (x - mean) / std. One number, or one for each channel in the model's order."""
    std: float | Sequence[float]
    bgr: bool
    """The data is RGB and the model takes BGR."""
    resize: str
    """"stretch", "crop", "pad", a shorter side to crop from ("256"), or a size for open dimensions ("240x320")."""
    cluster: str
    """The address of a Dask scheduler, or "local"."""
