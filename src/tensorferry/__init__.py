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
    from tensorferry.quantization.api import Simulation as Simulation
    from tensorferry.quantization.api import quantize as quantize
    from tensorferry.summary import Conversion as Conversion
    from tensorferry.tools.compare.comparison import Comparison as Comparison
    from tensorferry.tools.compare.comparison import compare as compare
    from tensorferry.tools.evaluation import Evaluation as Evaluation
    from tensorferry.tools.evaluation import evaluate as evaluate
    from tensorferry.tools.inspect.inspection import Inspection as Inspection
    from tensorferry.tools.inspect.inspection import inspect as inspect
    from tensorferry.tools.report.reporting import report as report
    from tensorferry.tools.running import Run as Run
    from tensorferry.tools.running import run as run
    from tensorferry.tools.split.splitting import Split as Split
    from tensorferry.tools.split.splitting import split as split

# Imported on first use, so that the command line starts fast.
_HOMES = {
    "tools.compare.comparison": ("Comparison", "compare"),
    "tools.evaluation": ("Evaluation", "evaluate"),
    "tools.inspect.inspection": ("Inspection", "inspect"),
    "tools.report.reporting": ("report",),
    "tools.running": ("Run", "run"),
    "tools.split.splitting": ("Split", "split"),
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
