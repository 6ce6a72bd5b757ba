"""Kernels in plain C99, which every processor falls back on."""

from tensorferry.codegen.select.portable import arithmetic, detection, layers, movement, recurrent, reductions, signals
from tensorferry.codegen.select.portable.signals import FILTER_BANK

KERNELS = [
    *arithmetic.KERNELS,
    *detection.KERNELS,
    *layers.KERNELS,
    *movement.KERNELS,
    *recurrent.KERNELS,
    *reductions.KERNELS,
    *signals.KERNELS,
]

__all__ = ["FILTER_BANK", "KERNELS"]
