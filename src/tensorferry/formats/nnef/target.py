"""What NNEF asks of a graph."""

from __future__ import annotations

import functools
import math

import numpy as np

from tensorferry.errors import UnsupportedError
from tensorferry.formats.nnef.writes.layers import table_for
from tensorferry.formats.nnef.writes.table import TYPE_NAMES
from tensorferry.formats.writing.table import WriterTable
from tensorferry.formats.writing.target import Target
from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.ir.semantics.arguments import may_count_from_end
from tensorferry.quantization.schemes import WITHOUT_DYNAMIC_KERNELS
from tensorferry.rewrite import op, optional, rule, var
from tensorferry.rewrite.lower.indices import with_indices_from_start
from tensorferry.rewrite.lower.integers import align_operands
from tensorferry.rewrite.lower.legalize import lower
from tensorferry.rewrite.rules import matrices

_NOT_INTERPRETED = ("BatchNormalization", "Clip", "PRelu")
"""What Khronos's interpreter lacks. It matters for a model with an operation that tract lacks."""


@rule(op.Dense(var.x.where(lambda x: x.rank != 2), ...))
def dense_of_rows(b: Builder, root: Node, x: Value) -> Value:
    """Dense(x) -> Reshape(Dense(x as a matrix))"""
    rows = b.rebuild(root, [b.reshape(x, (x.elements // x.size(-1), x.size(-1))), *root.arguments[1:]])[0]
    return b.reshape(b.stored_as(rows, root.output.quant), root.output.shape)


@rule(op.Resize(var.x, ...))
def repetition_as_tile(b: Builder, root: Node, x: Value) -> Value:
    """A Resize that repeats cells -> a Tile of a new axis after each one that grows"""
    for axis, count in enumerate(matrices.repetitions(root)):
        if count > 1:
            shape = x.static_shape
            cells = b.reshape(x, (math.prod(shape[: axis + 1]), 1, math.prod(shape[axis + 1 :])))
            x = b.reshape(b.Tile(cells, [1, count, 1]), (*shape[:axis], shape[axis] * count, *shape[axis + 1 :]))
    return x


@rule(op.ConvTranspose(var.x, var.w.where(lambda w: w.is_constant and not w.quant), optional(var.bias)))
def output_padding_into_kernel(b: Builder, root: Node, x: Value, w: Value, bias: Value | None) -> Value | None:
    """ConvTranspose(x, w, output_padding) -> ConvTranspose(x, w with zeros at its end)"""
    extra = root.attrs["output_padding"]
    if not any(extra) or set(root.attrs["dilations"]) != {1} or not w.size(0) == root.attrs["group"] == x.size(1):
        return None
    wider = np.pad(w.stored, [(0, 0), (0, 0), *((0, more) for more in extra)])
    return b.rebuild(root, [x, wider, bias], output_padding=(0,) * len(extra))[0]


@rule(op.Round(var.x))
def round_as_floor(b: Builder, x: Value) -> Value:
    """Round(x) -> Floor(x), or 1 more. NNEF's own round does not take a tie to the even number."""
    below = b.Floor(x)
    rest, is_odd = b.Sub(x, below), b.Greater(b.Mul(below, 0.5), b.Floor(b.Mul(below, 0.5)))
    return b.Where(b.Or(b.Greater(rest, 0.5), b.And(b.Equal(rest, 0.5), is_odd)), b.Add(below, 1), below)


@rule(op["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"](var.x.where(lambda x: x.dtype.kind in "bi"), ...))
def compare_as_floats(b: Builder, root: Node) -> Value | None:
    """integers < small constant -> floats < constant, which rounding the integers cannot change"""
    is_exact = any(v.dtype == bool or (v.is_constant and np.abs(v.stored).max() < 2**24) for v in root.inputs)
    return b.rebuild(root, [b.cast(value, "float32") for value in root.inputs])[0] if is_exact else None


_RULES = [
    dense_of_rows,
    repetition_as_tile,
    output_padding_into_kernel,
    round_as_floor,
    compare_as_floats,
    matrices.resize_as_products,
    matrices.gather_as_product,
]


@rule(op.Gather(var.x, var.indices).where(may_count_from_end))
def wrap_indices_in_floats(b: Builder, root: Node, x: Value, indices: Value) -> Value:
    """Gather(x, i) -> Gather(x, i + size where i is negative), since NNEF has no arithmetic on integers"""
    numbers = b.cast(indices, "float32")
    from_start = b.cast(b.Add(numbers, x.size(root.attrs["axis"])), indices.dtype)
    return with_indices_from_start(b, root, b.Where(b.Less(numbers, 0), from_start, indices))


def _require_inputs(graph: Graph) -> None:
    if not graph.inputs:
        raise UnsupportedError("an NNEF graph needs an input")
    if others := [f"'{v.label}' is {v.dtype}" for v in graph.sources if v.dtype.name not in TYPE_NAMES]:
        raise UnsupportedError(f"NNEF takes only {', '.join(TYPE_NAMES)}", problems=others)


def _suit_interpreter(graph: Graph, table: WriterTable) -> None:
    if graph.state or any(table.translate(node).op.startswith(("cast", "gather")) for node in graph.nodes):
        lower(graph, lambda node: node.op not in _NOT_INTERPRETED and table.is_legal(node), _RULES)


def target_for(*, with_borders: bool) -> Target:
    table = table_for(with_borders)
    return Target(
        table,
        schemes=WITHOUT_DYNAMIC_KERNELS,
        rules=_RULES,
        wrap_indices=wrap_indices_in_floats,
        requirements=[_require_inputs],
        prepare=[align_operands],
        finish=[functools.partial(_suit_interpreter, table=table)],
    )
