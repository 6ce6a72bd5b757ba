"""NNEF's operations, by family. Importing a module fills the table."""

from tensorferry.formats.nnef.reads import arithmetic, movement, windows
from tensorferry.formats.nnef.reads.table import COMPOUND, reads

__all__ = ["COMPOUND", "arithmetic", "movement", "reads", "windows"]
