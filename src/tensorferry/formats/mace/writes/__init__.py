"""The operators that are written as one of MACE's. Every tensor of four axes counts as NHWC."""

from tensorferry.formats.mace.writes import arithmetic, layers, movement
from tensorferry.formats.mace.writes.table import Takes, writes

__all__ = ["Takes", "arithmetic", "layers", "movement", "writes"]
