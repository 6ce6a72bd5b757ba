"""What a user can say about quantizing. Each key is a keyword in Python and a flag on the command line."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from os import PathLike

from tensorferry.data.options import Data, DataOptions


class QuantizeOptions(DataOptions, total=False):
    calibration: Data
    recipe: str
    """"best", or a plain choice of ranges with weights rounded to the nearest: "minmax", "percentile" or "mse"."""
    equalize: bool
    """False keeps every inner tensor what it is in the source."""
    keep_float: Collection[str]
    """Names of layers, which may hold * and ?."""
    min_sqnr: float
    sensitivity: bool
    """Report what each layer alone loses."""
    ranges: Mapping[str, tuple[float, float]]
    """The least and the greatest number of some activations, by layer or tensor. On the command line use a file."""
    encodings: str | PathLike[str]
    save_encodings: str | PathLike[str]
