"""Kernels in plain C99, which every processor falls back on."""

from tensorferry.codegen.select.portable import arithmetic, layers, movement, recurrent, reductions
from tensorferry.codegen.select.portable.arithmetic import LOOK_UP

KERNELS = [*arithmetic.KERNELS, *layers.KERNELS, *movement.KERNELS, *recurrent.KERNELS, *reductions.KERNELS]

__all__ = ["KERNELS", "LOOK_UP"]
