"""The translations of TFLite's builtin operators, by family."""

from tensorferry.formats.tflite.reads import arithmetic, complex_numbers, control, layers, movement, recurrent
from tensorferry.formats.tflite.reads.table import reads

__all__ = ["arithmetic", "complex_numbers", "control", "layers", "movement", "reads", "recurrent"]
