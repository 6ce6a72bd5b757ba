"""The graph's operators as TFLite's, by family. The table says what is legal in float; `integers` adds the rest."""

from tensorferry.formats.tflite.writes import arithmetic, detection, fused_lstm, layers, loops, movement
from tensorferry.formats.tflite.writes.table import writes

__all__ = ["arithmetic", "detection", "fused_lstm", "layers", "loops", "movement", "writes"]
