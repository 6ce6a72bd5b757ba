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


DSP_LOOP = Dialect("dsp.c", "word", "dsp_products", "dsp_high_product", 4, 2, lambda _: 4, 1, _mixed, has_assembly=True)
HELIUM_LOOP = Dialect("helium.c", "quad", "helium_products", "vqrdmulhq_s32", 4, 8, lambda _: 4, has_assembly=True)
