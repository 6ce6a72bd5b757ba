"""The reader's table, and what its entries share."""

from __future__ import annotations

from tensorferry.errors import require
from tensorferry.formats.reading.table import ReaderTable
from tensorferry.ir import Builder, Value
from tensorferry.ir.semantics.arguments import CLAMPS

# These choose between kernels for the same real numbers.
reads = ReaderTable(inert=("asymmetric_quantize_inputs", "pot_scale_int16", "quantized_bias_type"))


def activate(b: Builder, x: Value, name: str) -> Value:
    if name == "TANH":
        return b.Tanh(x)
    require(name in CLAMPS, f"the fused activation {name} is not supported")
    return b.clamp(x, CLAMPS[name])
