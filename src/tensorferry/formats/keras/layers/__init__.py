"""Translations of Keras's layers, by family. Importing a module adds its entries to the table."""

from tensorferry.formats.keras.layers import (  # noqa: F401
    activations,
    convolution,
    dense,
    merging,
    normalization,
    pooling,
    reshaping,
)
from tensorferry.formats.keras.layers.table import reads

__all__ = ["reads"]
