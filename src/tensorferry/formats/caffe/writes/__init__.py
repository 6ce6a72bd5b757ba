"""The graph's operators as Caffe's layers, by family. Importing a module fills the table."""

from tensorferry.formats.caffe.writes import arithmetic, layers
from tensorferry.formats.caffe.writes.table import Step, writes

__all__ = ["Step", "arithmetic", "layers", "writes"]
