"""PyTorch's operators, by family. Parameters follow the schemas, with the defaults that files leave out."""

from tensorferry.formats.pytorch.reads import (
    activations,
    arithmetic,
    attention,
    convolution,
    creation,
    indexing,
    normalization,
    numbers,
    pooling,
    products,
    quantized,
    recurrent,
    reductions,
    resizing,
    shapes,
    views,
    vision,
)
from tensorferry.formats.pytorch.reads.table import reads

__all__ = [
    "activations",
    "arithmetic",
    "attention",
    "convolution",
    "creation",
    "indexing",
    "normalization",
    "numbers",
    "pooling",
    "products",
    "quantized",
    "reads",
    "recurrent",
    "reductions",
    "resizing",
    "shapes",
    "views",
    "vision",
]
