"""Caffe's layers, by family. Importing a module fills the table."""

from tensorferry.formats.caffe.reads import additions, arithmetic, movement, recurrent, windows
from tensorferry.formats.caffe.reads.table import reads

__all__ = ["additions", "arithmetic", "movement", "reads", "recurrent", "windows"]
