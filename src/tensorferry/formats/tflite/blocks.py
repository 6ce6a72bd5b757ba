"""Weights with a scale for each block. FULLY_CONNECTED takes one form, and others are widened as the model runs."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorferry.formats.tflite.writes.table import ints
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Array, Builder, Graph, Quantization, Value

_BLOCK_MULTIPLE = 32
"""XNNPACK's."""
_FOUR_BIT_DEQUANTIZE = 6


def _has_kernel_shape(w: Value) -> bool:
    quant = w.quant
    if not (quant and quant.block_size and w.is_constant and w.rank == 2 and quant.axis == 1 and quant.bits == 4):
        return False
    return quant.block_size % _BLOCK_MULTIPLE == 0


def has_kernel(w: Value) -> bool:
    """Whole blocks of signed 4-bit integers without zero points, with scales that are positive float16 numbers."""
    quant = w.quant
    if not (quant and _has_kernel_shape(w) and quant.is_hybrid and quant.dtype == "int8" and quant.is_symmetric):
        return False
    return w.size(1) % (quant.block_size or 1) == 0 and np.array_equal(_as_halves(quant.scale), quant.scale)


def _as_halves(scales: Array) -> Array:
    halves = np.finfo(np.float16)
    return np.asarray(np.clip(scales, halves.smallest_subnormal, halves.max).astype(np.float16), np.float32)


def fit_to_kernel(graph: Graph) -> bool:
    """Give dense layers with 4-bit blocks the kernel's form. Says whether any had another."""
    unfit = [
        node
        for node in graph.nodes
        if node.op == "Dense"
        and _has_kernel_shape(node.inputs[1])
        and not has_kernel(node.inputs[1])
        and not node.inputs[0].quant
        and not node.output.quant
    ]
    for node in unfit:
        graph.replace(node.output, _fitted(Builder(node.name), *node.inputs))
    if unfit:
        graph.notes.append("TFLite's kernel for 4-bit blocks has float16 scales, and also rounds its input to 8 bits")
    return bool(unfit)


def _fitted(b: Builder, x: Value, w: Value, bias: Value | None = None) -> Value:
    """Zero points, and the shift that turns a negative scale around, act on the sum of each block of the input."""
    assert w.quant and w.quant.block_size
    size, scales, (rows, columns) = w.quant.block_size, w.quant.scale, w.static_shape
    signed, integers = w.quant.as_signed(w.stored)
    missing, zero_points = -columns % size, signed.zero_point
    blocks = np.pad(integers, [(0, 0), (0, missing)]).reshape(rows, -1, size)
    # Negating -8 would overflow, but -1 - q always fits.
    is_negative, must_shift = scales < 0, (blocks == -8).any(-1)
    signs = np.sign(scales).astype(np.int8)
    shifts = (is_negative & must_shift).astype(np.int8)
    blocks, zero_points = blocks * signs[..., None] - shifts[..., None], zero_points * signs - shifts
    quant = Quantization(_as_halves(np.abs(scales)), 0, np.int8, 1, 4, block_size=size, is_hybrid=True)
    x = b.pad(x, [*[(0, 0)] * (x.rank - 1), (0, missing)])
    y = b.Dense(x, Value.constant(blocks.reshape(rows, -1), w.name, quant=quant), bias)
    if not zero_points.any():
        return y
    sums = b.ReduceSum(b.reshape(x, (*x.shape[:-1], scales.shape[1], size)), [-1], keepdims=0)
    return b.Sub(y, b.Dense(sums, (zero_points * quant.scale).astype(np.float32)))


def widened(w: Value, result: Value) -> Emit:
    """The operators that make floats of any blocks, exactly. The file keeps the integers."""
    assert w.quant
    quant, integers = w.quant.as_signed(w.stored)
    assert quant.block_size and quant.axis is not None
    whole_numbers = Value.constant(integers, w.name, quant=Quantization(1, 0, quant.dtype, bits=quant.bits))
    blocks = ints(np.arange(w.size(quant.axis)) // quant.block_size)

    def step(op: str, *operands: Value | Emit, last: bool = False, version: int = 1, **attrs: Any) -> Emit:
        return Emit(op, list(operands), attrs, [result if last else Value(shape=w.dims)], version=version)

    y = step("DEQUANTIZE", whole_numbers, version=_FOUR_BIT_DEQUANTIZE if quant.bits == 4 else 1)
    if not quant.is_symmetric:
        y = step("SUB", y, step("GATHER", Value.constant(quant.zero_point.astype(np.float32)), blocks, axis=quant.axis))
    return step("MUL", y, step("GATHER", Value.constant(quant.scale), blocks, axis=quant.axis), last=True)


def note_widened(graph: Graph) -> None:
    weights = [value for value in graph.values if value.quant and value.quant.block_size]
    if count := sum(not (has_kernel(w) and all(node.op == "Dense" for node in w.uses)) for w in weights):
        graph.notes.append(f"TFLite has no kernel for the blocks of {count} weights, which become floats on every call")
