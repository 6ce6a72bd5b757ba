"""Quantized graphs in NumPy, with the arithmetic of TFLite Micro."""

from tensorferry.execute.integer.executor import IntegerExecutor
from tensorferry.execute.integer.kernels import runs_on_integers

__all__ = ["IntegerExecutor", "runs_on_integers"]
