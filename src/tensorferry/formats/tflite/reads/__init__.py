"""The translations of TFLite's builtin operators, by family."""

from tensorferry.formats.tflite.reads import (
    arithmetic,
    complex_numbers,
    control,
    detection,
    layers,
    movement,
    recurrent,
)
from tensorferry.formats.tflite.reads.table import reads

__all__ = ["arithmetic", "complex_numbers", "control", "detection", "layers", "movement", "reads", "recurrent"]
