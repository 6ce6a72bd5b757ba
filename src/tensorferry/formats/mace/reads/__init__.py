"""MACE's operators, as its kernels for the CPU compute them."""

from tensorferry.formats.mace.reads import arithmetic, layers, movement
from tensorferry.formats.mace.reads.table import Kernel, reads

__all__ = ["Kernel", "arithmetic", "layers", "movement", "reads"]
