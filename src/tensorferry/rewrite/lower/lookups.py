"""Tables of integers, which are looked up first, so that only the rows that are needed become floats."""

from __future__ import annotations

import numpy as np

from tensorferry.ir import Builder, Node, Quantization, Value
from tensorferry.rewrite import op, rule, var, weight


def _has_many_scales(table: Value) -> bool:
    quant = table.quant
    return bool(quant and quant.axis is not None and table.rank == 2 and quant.dtype.itemsize == 1)


@rule(op.Gather(weight.table.where(_has_many_scales), var.ids, axis=0))
def look_up_before_dequantizing(b: Builder, root: Node, table: Value, ids: Value) -> Value | None:
    """Gather(integers * scales, ids) -> Gather(integers, ids) * Gather(scales, ids)"""
    quant, integers = table.quant, table.stored
    if not quant or root.output.quant or (quant.block_size and quant.axis == 0):
        return None
    if quant.bits == 4:  # TFLite looks up no unsigned ones.
        quant, integers = quant.as_signed(integers)

    def for_each_column(by_row: Value) -> Value:
        if quant.axis == 1 and not quant.block_size:
            return by_row
        rows = b.rebuild(root, [by_row, ids])[0]
        if by_row.size(1) in (1, table.size(1)):
            return rows
        return b.Gather(rows, np.arange(table.size(1)) // (quant.block_size or 1), axis=-1)

    scales, zero_points = (quant.scale, quant.zero_point) if quant.block_size else quant.broadcast(2)
    whole_numbers = Value.constant(integers, table.name, quant=Quantization(1, 0, quant.dtype, bits=quant.bits))
    y = b.rebuild(root, [whole_numbers, ids])[0]
    y.quant = None
    if not quant.is_symmetric:
        y = b.Sub(y, for_each_column(Value.constant(zero_points.astype(np.float32))))
    return b.Mul(y, for_each_column(Value.constant(scales)))
