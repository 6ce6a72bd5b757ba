"""The graph's operators as TensorFlow's, by family. The table holds only what TensorFlow's CPU kernels run."""

from tensorferry.formats.tensorflow.writes import arithmetic, layers, movement
from tensorferry.formats.tensorflow.writes.table import writes

__all__ = ["arithmetic", "layers", "movement", "writes"]
