"""TensorFlow's operators in the graph's vocabulary, by family."""

from tensorferry.formats.tensorflow.reads import (
    arithmetic,
    complex_numbers,
    control,
    convolution,
    detection,
    images,
    layers,
    lists,
    movement,
    quantization,
    recurrent,
    signals,
)
from tensorferry.formats.tensorflow.reads.table import reads

__all__ = [
    "arithmetic",
    "complex_numbers",
    "control",
    "convolution",
    "detection",
    "images",
    "layers",
    "lists",
    "movement",
    "quantization",
    "reads",
    "recurrent",
    "signals",
]
