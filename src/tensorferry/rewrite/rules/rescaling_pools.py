"""For kernels whose average pool keeps its input's scale: the same average in an operator that can change it."""

from __future__ import annotations

import math

import numpy as np

from tensorferry.ir import Builder, Node, Quantization, Value
from tensorferry.rewrite import op, rule, var


@rule(op.AveragePool(var.x, ceil_mode=0))
def rescaling_pool(b: Builder, root: Node, x: Value) -> Value | None:
    """AveragePool(x) -> ReduceMean(x), or a depthwise Conv of equal weights, if the result has another scale"""
    window, result = root.attrs["kernel_shape"], root.output.quant
    is_padded = root.attrs.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID") or any(root.attrs.get("pads", ()))
    if not x.quant or not result or x.quant == result or is_padded or set(root.attrs["dilations"]) != {1}:
        return None
    if tuple(window) == x.shape[2:]:
        return b.ReduceMean(x, list(range(2, x.rank)))
    equal = Quantization(1 / math.prod(window), 0, np.int8)
    ones = Value.constant(np.ones((x.size(1), 1, *window), np.int8), quant=equal)
    return b.Conv(x, ones, group=x.size(1), strides=root.attrs["strides"])
