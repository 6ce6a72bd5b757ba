"""The graph's operators as Caffe's layers, by family. Importing a module fills the table."""

from tensorferry.formats.caffe.writes import arithmetic, layers
from tensorferry.formats.caffe.writes.table import writes

__all__ = ["arithmetic", "layers", "writes"]
