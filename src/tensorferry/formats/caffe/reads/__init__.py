"""Caffe's layers, by family. Importing a module fills the table."""

from tensorferry.formats.caffe.reads import additions, arithmetic, detection, movement, recurrent, windows
from tensorferry.formats.caffe.reads.table import reads

__all__ = ["additions", "arithmetic", "detection", "movement", "reads", "recurrent", "windows"]
