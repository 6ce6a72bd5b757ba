"""Kernels in plain C99. What they take is what is legal for every processor."""

from tensorferry.codegen.select.portable import arithmetic, layers, movement, recurrent
from tensorferry.codegen.select.portable.table import writes

__all__ = ["arithmetic", "layers", "movement", "recurrent", "writes"]
