"""The operators that do not carry over as they are: some of ONNX's, and ONNX Runtime's own."""

from tensorferry.formats.onnx.reads import attention, fused, quantized, signals, standard
from tensorferry.formats.onnx.reads.table import reads

__all__ = ["attention", "fused", "quantized", "reads", "signals", "standard"]
