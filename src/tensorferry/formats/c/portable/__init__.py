"""Kernels in plain C99. What they take is what is legal for every processor."""

from tensorferry.formats.c.portable import arithmetic, layers, movement, recurrent
from tensorferry.formats.c.portable.table import writes

__all__ = ["arithmetic", "layers", "movement", "recurrent", "writes"]
