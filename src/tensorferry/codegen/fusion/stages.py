"""How each kind of layer is computed a row at a time, by the kernels that compute it whole."""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from tensorferry.codegen.fusion.reductions import running_stage
from tensorferry.codegen.fusion.stage import Read, Stage, one_row, placed, row_axis, stand_in
from tensorferry.codegen.select.portable.layers import POOLS, Resizing, interpolation_tables
from tensorferry.codegen.select.portable.movement import Walk, copy_calls, strided_reads
from tensorferry.codegen.select.portable.tables import gate_of
from tensorferry.codegen.select.processor import Processor
from tensorferry.codegen.select.steps import Call, Part, Step
from tensorferry.codegen.select.window import FUSED_WINDOW, Window
from tensorferry.ir import Node, Value
from tensorferry.ir.facts import axes
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.axes import Axis, Role

WINDOWED = ("Conv2D", "DepthwiseConv2D", *POOLS)


def stage_of(node: Node, processor: Processor, heights: dict[Value, int]) -> Stage | None:
    """None for a layer that needs its input whole. `heights` has the rows in which each input is produced."""
    x, axis = node.inputs[0], row_axis(node.output)
    if not all(value.elements for value in node.inputs):
        return None
    if running := running_stage(node, _rows_of(x, heights)):
        return running
    if axis is None:
        return None
    if walks := strided_reads(node):
        return _moving(node, walks, heights)
    if gate := gate_of(node):
        return _gated(gate, node, processor, heights)
    if node.op in WINDOWED and not Window.of(node).is_pointwise:
        return _windowed(node, processor)
    if node.op == "FramedSpectrum":
        return _transforming(node, processor)
    if node.op == "Resize2D":
        return _resizing(node, processor) if axis == 1 else None
    if node.op == "Gather" and node.attrs["axis"] == axis and node.inputs[1].is_constant:
        return _gathering(node, processor, axis)
    if node.op == "Pad" and any((arguments.pad_widths(node) or [])[axis]):
        return _padding(node, processor, axis)
    return _in_step(node, processor, axis, heights) if len(node.outputs) == 1 else None


def _rows_of(x: Value, heights: dict[Value, int]) -> int:
    """An axis that a Reshape has made of an image's rows and columns is still taken by those rows."""
    axis = row_axis(x)
    cells, height = 1 if axis is None else x.size(axis), heights.get(x, 1)
    return height if height > 1 and cells % height == 0 else cells


def _keeps(axis: Axis) -> bool:
    return axis.role in (Role.KEPT, Role.WINDOWED) and (axis.span, axis.stride, axis.padding) == (1, 1, 0)


def _positions_in_step(node: Node, axis: int) -> list[int] | None:
    """Of the inputs whose rows become those of the result; None if anything else becomes those."""
    positions = []
    for position, x in enumerate(node.inputs):
        for own, fate in enumerate(axes(node, position)):
            if fate.to == axis and x.size(own) > 1:
                if not (_keeps(fate) and own == row_axis(x) and x.size(own) == node.output.size(axis)):
                    return None
                positions.append(position)
    return positions


def _in_step(node: Node, processor: Processor, axis: int, heights: dict[Value, int]) -> Stage | None:
    """Each row of the result depends on the same row of some inputs, and on all of the others."""
    y, divided = node.output, _positions_in_step(node, axis) or []
    computed = [node.inputs[position] for position in divided if not node.inputs[position].is_constant]
    if not computed:
        return None
    rows = _rows_of(computed[0], heights)
    twins = [one_row(x, rows) if position in divided else x.detached() for position, x in enumerate(node.inputs)]
    result, reads = one_row(y, rows), []
    places = {result: Part(y, 0, result.elements)}
    for position, (x, twin) in enumerate(zip(node.inputs, twins, strict=True)):
        if not x.is_constant:
            places[twin] = Part(x, 0, twin.elements if position in divided else 0)
            reads.append(Read.in_step(x, rows) if position in divided else Read.whole(x, rows))
        elif position in divided:  # Kernels may read a little beyond a tensor that they take for a computed one.
            places[twin] = Part(Value.constant(np.pad(x.stored.reshape(-1), (0, processor.overread))), 0, twin.elements)
    present = iter(twins)
    alone = stand_in(node, [argument and next(present) for argument in node.arguments], result)
    step = placed(processor.table.step(alone), places)
    return Stage([node], rows, reads, [y], lambda _: step)


def _gated(gate: Node, node: Node, processor: Processor, heights: dict[Value, int]) -> Stage | None:
    """One kernel does the work of both nodes, so it is chosen for stand-ins of both."""
    (x,), y = set(node.inputs) - {gate.output}, node.output
    if x.is_constant:
        return None
    rows = _rows_of(x, heights)
    twins = {value: one_row(value, rows) for value in (x, gate.output, y)}
    for each in (gate, node):
        last = stand_in(each, [v and (twins.get(v) or v.detached()) for v in each.arguments], twins[each.output])
    step = placed(processor.table.step(last), {twins[v]: Part(v, 0, twins[v].elements) for v in (x, y)})
    return Stage([node], rows, [Read.in_step(x, rows)], [y], lambda _: step)


def window_by_rows(node: Node) -> Window | None:
    """An image of one row, which is a signal, goes by its columns."""
    window = Window.of(node)
    window = window.transposed() if window.in_height == window.out_height == window.kernel_height == 1 else window
    return window if window.batch == 1 and window.out_height > 1 else None


def window_read(x: Value, window: Window) -> Read:
    tops = np.arange(window.out_height) * window.stride_down - window.pad_top
    return Read.of_rows(x, window.in_height, tops, tops + window.rows_read(1), Fraction(window.stride_down))


def window_step(node: Node, processor: Processor, window: Window, x: Value, y: Part, *weights: Value) -> Step:
    """One row of a convolution or a pool. Its kernel is told the row, and finds the input's rows in their ring."""
    source = x.detached()
    result = Value(node.output.name, shape=(1, 1, window.out_width, window.out_channels), quant=node.output.quant)
    twin = stand_in(node, [source, *(value.detached() for value in weights)], result, **{FUSED_WINDOW: window})
    first, *others = placed(processor.table.step(twin), {source: Part(x, 0), result: y}).calls
    return Step([replace(first, follows_row=True), *others])


def _windowed(node: Node, processor: Processor) -> Stage | None:
    (x, *weights), y, window = node.inputs, node.output, window_by_rows(node)
    if not window or x.is_constant:
        return None
    read, row = window_read(x, window), Part(y, 0, y.elements // window.out_height)

    def plan(held: int) -> Step:
        return window_step(node, processor, replace(window, ring_rows=held // read.unit), x, row, *weights)

    return Stage([node], window.out_height, [read], [y], plan)


def _transforming(node: Node, processor: Processor) -> Stage | None:
    """A frame at a time. One may start anywhere, so the signal is held whole and not in a ring."""
    (x, window), y = node.inputs, node.output
    rows = y.elements // y.size(-1)
    if x.is_constant or rows == 1 or x.elements != x.size(-1):
        return None
    frame, result = Value(shape=window.shape), Value(y.name, shape=(1, y.size(-1)))
    places = {frame: Part(x, 0, node.attrs["hop"]), result: Part(y, 0, result.elements)}
    step = placed(Step(processor.table.step(stand_in(node, [frame, window.detached()], result)).calls), places)
    return Stage([node], rows, [Read.whole(x, rows)], [y], lambda _: step)


def _resizing(node: Node, processor: Processor) -> Stage | None:
    x, y, (neighbours, weights) = node.inputs[0], node.output, interpolation_tables(node, 1)
    if x.is_constant:
        return None
    height, rows = x.size(1), y.size(1)
    read = Read.of_rows(x, height, neighbours.min(1), neighbours.max(1) + 1, Fraction(height, rows))
    (call,) = processor.table.step(node).calls

    def plan(held: int) -> Step:
        moving = {
            "rows": Part(Value.constant(neighbours % np.int32(held // read.unit)), 0, 2),
            "downs": Part(Value.constant(weights), 0, 1),
            "y": Part(y, 0, y.elements // rows),
        }
        constants = Resizing(height, x.size(2), 1, y.size(2), y.size(3))
        return Step([replace(call, constants=constants, operands={**call.operands, **moving}, rows=range(1))])

    return Stage([node], rows, [read], [y], plan)


def _gathering(node: Node, processor: Processor, axis: int) -> Stage | None:
    """Whole rows in a known order, as in nearest resizing and in padding by reflection."""
    (x, indices), y = node.inputs, node.output
    if x.is_constant or indices.rank != 1:
        return None
    height, rows = x.size(axis), y.size(axis)
    picked = np.clip(np.where(indices.stored < 0, indices.stored + height, indices.stored), 0, height - 1)
    # Copies of the rows at the borders do not change the pace of the others.
    inner = np.diff(picked[picked.argmin() : picked.argmax() + 1])
    is_padded = inner.size and (inner == 1).all()
    read = Read.of_rows(x, height, picked, picked + 1, Fraction(1) if is_padded else Fraction(height, rows))

    def plan(held: int) -> Step:
        source, index, result = x.detached(), Value(dtype=np.int32, shape=(1,)), one_row(y, rows)
        slots = Value.constant((picked % (held // read.unit)).astype(np.int32))
        places = {source: Part(x, 0), index: Part(slots, 0, 1), result: Part(y, 0, result.elements)}
        return placed(processor.table.step(stand_in(node, [source, index], result)), places)

    return Stage([node], rows, [read], [y], plan)


def _padding(node: Node, processor: Processor, axis: int) -> Stage | None:
    x, y, widths, fill = node.inputs[0], node.output, arguments.pad_widths(node) or [], node.argument(2)
    if x.is_constant or row_axis(x) != axis or (fill and not fill.is_constant):
        return None
    top, height, rows = widths[axis][0], x.size(axis), y.size(axis)
    across = Value.constant(np.array([*widths[:axis], (0, 0), *widths[axis + 1 :]]).T.reshape(-1))
    source, result = one_row(x, height), one_row(y, rows)
    places = {source: Part(x, -top * source.elements, source.elements), result: Part(y, 0, result.elements)}
    twin = stand_in(node, [source, across, fill and fill.detached()], result)
    *filling, copy = placed(processor.table.step(twin), places).calls
    step, tops = Step([*filling, replace(copy, only_in=range(top, top + height))]), np.arange(rows) - top
    return Stage([node], rows, [Read.of_rows(x, height, tops, tops + 1, Fraction(1))], [y], lambda _: step)


def _moving(node: Node, walks: list[Walk], heights: dict[Value, int]) -> Stage | None:
    """Transposes, slices and the like, by the outermost loop over their result."""
    x = node.inputs[0]
    used = [(walk, y) for walk, y in zip(walks, node.outputs, strict=True) if y.uses or y.is_output]
    loop, *others = {_outermost_loop(walk) for walk, _ in used}
    if x.is_constant or loop is None or others:
        return None
    axis, cells, stride = loop
    height = heights.get(x, 1)
    rows = height if cells * stride == x.elements and height > 1 and cells % height == 0 else cells
    reads, calls, pace = [], list[Call](), cells // rows * stride
    for walk, y in used:
        sizes = [*walk.sizes[:axis], cells // rows, *walk.sizes[axis + 1 :]]
        reads.append(_walked(x, walk._replace(sizes=sizes), rows, pace, height))
        source, result = x.detached(), Value(y.name, y.dtype, sizes, quant=y.quant)
        places = {source: Part(x, 0, pace), result: Part(y, 0, result.elements)}
        calls += placed(Step(copy_calls(source, walk._replace(sizes=sizes), result)), places).calls
    return Stage([node], rows, reads, [y for _, y in used], lambda _: Step(calls))


def _outermost_loop(walk: Walk) -> tuple[int, int, int] | None:
    """Its place, its size and its stride."""
    loops = ((axis, *loop) for axis, loop in enumerate(zip(walk.sizes, walk.strides, strict=True)))
    return next((loop for loop in loops if loop[1] > 1), None) if math.prod(walk.sizes) else None


def _walked(x: Value, row: Walk, rows: int, pace: int, height: int) -> Read:
    reaches = [(size - 1) * stride for size, stride in zip(row.sizes, row.strides, strict=True)]
    origins = row.start + np.arange(rows) * pace
    starts, ends = origins + sum(min(reach, 0) for reach in reaches), origins + sum(max(0, r) for r in reaches) + 1
    for unit in sorted({x.elements // height, pace}) if pace > 0 else ():
        if x.elements % unit == 0 and (starts // unit == (ends - 1) // unit).all():
            return Read(x, starts, ends, unit, Fraction(pace))
    return Read.whole(x, rows)
