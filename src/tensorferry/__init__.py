"""Convert, quantize and verify neural networks for edge runtimes."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tensorferry.errors import InvalidModelError, TensorferryError, UnsupportedError, UsageError, VerificationError

if TYPE_CHECKING:
    from tensorferry.commands.comparison import Comparison as Comparison
    from tensorferry.commands.comparison import compare as compare
    from tensorferry.commands.evaluation import Evaluation as Evaluation
    from tensorferry.commands.evaluation import evaluate as evaluate
    from tensorferry.commands.inspection import Inspection as Inspection
    from tensorferry.commands.inspection import inspect as inspect
    from tensorferry.commands.reporting import report as report
    from tensorferry.commands.running import Run as Run
    from tensorferry.commands.running import run as run
    from tensorferry.commands.splitting import Split as Split
    from tensorferry.commands.splitting import split as split
    from tensorferry.ir import Graph as Graph
    from tensorferry.ir import Node as Node
    from tensorferry.ir import Quantization as Quantization
    from tensorferry.ir import Value as Value
    from tensorferry.pipeline import convert as convert
    from tensorferry.pipeline import load as load
    from tensorferry.pipeline import save as save
    from tensorferry.quantization.api import Simulation as Simulation
    from tensorferry.quantization.api import quantize as quantize
    from tensorferry.summary import Conversion as Conversion

# Imported on first use, so that the command line starts fast.
_HOMES = {
    "commands.comparison": ("Comparison", "compare"),
    "commands.evaluation": ("Evaluation", "evaluate"),
    "commands.inspection": ("Inspection", "inspect"),
    "commands.reporting": ("report",),
    "commands.running": ("Run", "run"),
    "commands.splitting": ("Split", "split"),
    "ir": ("Graph", "Node", "Quantization", "Value"),
    "pipeline": ("convert", "load", "save"),
    "quantization.api": ("Simulation", "quantize"),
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
