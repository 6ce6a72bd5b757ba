"""Translations of Keras's layers, by family. Importing a module adds its entries to the table."""

from tensorferry.formats.keras.layers import (  # noqa: F401
    activations,
    attention,
    convolution,
    dense,
    graph_nodes,
    images,
    merging,
    normalization,
    op_arithmetic,
    op_movement,
    pooling,
    preprocessing,
    recurrent,
    reshaping,
    tf_functions,
    wrappers,
)
from tensorferry.formats.keras.layers.table import BUILT_IN, reads

BUILT_IN.update(reads.ops)

__all__ = ["reads"]
