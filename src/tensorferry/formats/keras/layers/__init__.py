"""Translations of Keras's layers, by family. Importing a module adds its entries to the table."""

from tensorferry.formats.keras.layers import (
    activations,
    attention,
    audio,
    convolution,
    dense,
    images,
    lookups,
    merging,
    normalization,
    pooling,
    preprocessing,
    recurrent,
    reshaping,
    wrappers,
)
from tensorferry.formats.keras.layers.ops import (
    arithmetic,
    graph_nodes,
    movement,
    tf_functions,
)
from tensorferry.formats.keras.layers.table import BUILT_IN, reads

BUILT_IN.update(reads.ops)

__all__ = [
    "activations",
    "arithmetic",
    "attention",
    "audio",
    "convolution",
    "dense",
    "graph_nodes",
    "images",
    "lookups",
    "merging",
    "movement",
    "normalization",
    "pooling",
    "preprocessing",
    "reads",
    "recurrent",
    "reshaping",
    "tf_functions",
    "wrappers",
]
