"""Attention as one kernel, which holds only a few rows of scores and takes the transposes around it as addresses."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from tensorferry.codegen.select.addressing import StridedMatrices, as_part_of, earliest_source
from tensorferry.codegen.select.steps import Call, Operand, Scratch, Step
from tensorferry.codegen.select.table import Kernel
from tensorferry.codegen.select.vector.instructions import InstructionSet
from tensorferry.codegen.select.vector.products import Product, common_tiles, with_room
from tensorferry.errors import Declined, require
from tensorferry.ir import Node, Value
from tensorferry.ir.semantics.families import RESHAPES
from tensorferry.ir.walks import source_of


@dataclass(frozen=True)
class Attention:
    queries: int
    keys: int
    depth: int
    """Of a query and of a key."""
    width: int
    """Of a value."""
    query_step: int
    key_step: int
    value_step: int
    mask_step: int
    result_step: int
    scale: float
    is_causal: bool
    has_mask: bool


@dataclass(frozen=True)
class AttentionTiles:
    attention: Attention
    scoring: Product
    mixing: Product


def kernels(instructions: InstructionSet | None) -> list[Kernel]:
    return [
        Kernel(["Attention", "Transpose"], functools.partial(_among_transposes, instructions), is_composite=True),
        Kernel(["Attention"], functools.partial(_alone, instructions), [_is_plain]),
    ]


def _is_plain(node: Node) -> None:
    (query, key, value), mask = node.inputs[:3], node.argument(3)
    require(all(x.stored_dtype == "float32" for x in (query, key, value, node.output)), "its kernel is for float32")
    require(all(x.elements for x in node.inputs), "an input is empty")
    require(not node.attrs["softcap"], "its kernel does not cap the scores")
    require(all(x.size(0) <= query.size(0) for x in (key, value)), "its query must have the whole batch")
    if mask:
        require(mask.stored_dtype.name in ("bool", "float32"), "its mask must be boolean or float32")
        require(mask.shape[-1:] == key.shape[2:3], "its mask must have a column for each key")
        rows = query.static_shape[:3]
        require(np.broadcast_shapes(mask.static_shape[:-1], rows) == rows, "its mask must not add queries")


def _alone(instructions: InstructionSet | None, node: Node) -> Step:
    return _step(instructions, node, list(map(StridedMatrices.of, node.inputs)), StridedMatrices.of(node.output))


def _among_transposes(instructions: InstructionSet | None, root: Node) -> Step:
    def only_permutes(node: Node) -> bool:
        return (node.op in RESHAPES or node.op == "Transpose") and node.inputs[0].sole_consumer is node

    if not (node := source_of(root.output, only_permutes).produced_by("Attention")):
        raise Declined("it does not follow attention")
    return _step(instructions, node, list(map(earliest_source, node.inputs)), as_part_of(root.output, node.output))


def _step(instructions: InstructionSet | None, node: Node, inputs: list[StridedMatrices], y: StridedMatrices) -> Step:
    (batch, heads, queries, width), (keys, depth) = node.output.static_shape, node.inputs[1].static_shape[2:]
    q, k, v, *masks = inputs
    mask = masks[0] if masks else StridedMatrices(Value.constant(np.zeros(1, np.float32)), np.zeros(()), 0)
    scale = 1 / math.sqrt(depth) if node.attrs["scale"] is None else node.attrs["scale"]
    steps = q.row_step, k.row_step, v.row_step, mask.row_step, y.row_step
    sizes = Attention(queries, keys, depth, width, *steps, scale, bool(node.attrs["is_causal"]), bool(masks))
    # Neighbouring heads of the query may share one of the key and of the value.
    columns = [np.atleast_1d(x.starts) for x in (q, k, v, mask, y)]
    starts = [np.broadcast_to(column.repeat(heads // column.shape[-1], -1), (batch, heads)) for column in columns]
    tensors, table = {"q": q.base, "k": k.base, "v": v.base, "mask": mask.base}, np.stack(starts, -1).astype(np.int32)
    operands: dict[str, Operand] = {**tensors, "starts": table, "scratch": Scratch(4 * keys), "y": y.base}
    rows, types = range(batch * heads * queries), {"MASK_TYPE": mask.base.stored_dtype}
    if not instructions:
        return Step([Call("transformer/attention.c", "attend", sizes, operands, rows, types)])
    line = keys + -keys % instructions.lanes
    tile_rows, (across_keys, across_values) = common_tiles(instructions, queries, (depth, line), (keys, width))
    panel, step = across_keys * instructions.lanes, across_values * instructions.lanes
    scoring = Product(tile_rows, depth, line, across_keys, q.row_step, panel, panel * depth, line)
    mixing = Product(tile_rows, keys, width, across_values, line, v.row_step, step, y.row_step)
    operands["scratch"] = Scratch(4 * (tile_rows * line + depth * (line + -line % panel)))
    constants, rows = AttentionTiles(sizes, scoring, mixing), range(batch * heads * (queries // tile_rows))
    call = Call("transformer/vector_attention.c", "attend_vectors", constants, operands, rows, types)
    return with_room(Step([call]), instructions)
