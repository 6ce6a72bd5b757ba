"""Convert, quantize and verify neural networks for edge runtimes."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tensorferry.errors import InvalidModelError, TensorferryError, UnsupportedError, UsageError, VerificationError

if TYPE_CHECKING:
    from tensorferry.ir import Graph as Graph
    from tensorferry.ir import Node as Node
    from tensorferry.ir import Quantization as Quantization
    from tensorferry.ir import Value as Value
    from tensorferry.pipeline import convert as convert
    from tensorferry.pipeline import load as load
    from tensorferry.pipeline import save as save
    from tensorferry.summary import Conversion as Conversion

# Imported on first use, so that the command line starts fast.
_HOMES = {
    "ir": ("Graph", "Node", "Quantization", "Value"),
    "pipeline": ("convert", "load", "save"),
    "summary": ("Conversion",),
}

__all__ = ["InvalidModelError", "TensorferryError", "UnsupportedError", "UsageError", "VerificationError"]
__all__ += [name for names in _HOMES.values() for name in names]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"tensorferry.{module}"), name)
        raise AttributeError(f"module 'tensorferry' has no attribute '{name}'")
