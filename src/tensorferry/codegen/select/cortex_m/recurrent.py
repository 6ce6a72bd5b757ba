"""Recurrent layers with the DSP instructions and with Helium."""

from __future__ import annotations

import numpy as np

from tensorferry.codegen.select.recurrence import Dialect
from tensorferry.errors import require
from tensorferry.ir import Array


def _mixed(tile: Array) -> Array:
    """Two rows share each int16, which is 256 * high + low."""
    require(tile.min() > -128, "a weight of -128 cannot be mixed with another")
    return np.ascontiguousarray(256 * tile[:, 1::2].astype(np.int16) + tile[:, ::2], "<i2").view(np.int8)


DSP_LOOP = Dialect("dsp.c", "dsp", "word", run=2, arrange=_mixed, has_assembly=True)
HELIUM_LOOP = Dialect("helium.c", "helium", "quad", run=8, has_assembly=True)
