"""An expansion and the depthwise layer after it as one stage, which keeps the narrow input in place of the wide one.

For each row of the result, the rows under its window are expanded anew, a slice of the channels at a time.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tensorferry.codegen.fusion.stage import Stage, placed, stand_in
from tensorferry.codegen.fusion.stages import window_by_rows, window_read, window_step
from tensorferry.codegen.select.processor import Processor
from tensorferry.codegen.select.steps import Call, Operand, Part, Step
from tensorferry.codegen.select.window import Window
from tensorferry.ir import Node, Value
from tensorferry.ir.facts import macs, work_of_node
from tensorferry.ir.semantics.arguments import output_channel_axis
from tensorferry.ir.semantics.families import UNARY

_MOST_SLICES = 6
_FEWEST_CHANNELS = 8
"""A slice has a multiple of them, which fills the kernels' vectors."""
_SLACK = 1.1


@dataclass(frozen=True)
class Spreading:
    count: int
    step: int
    """Both in bytes: of a pixel's channels in a slice, and of all its channels."""


class _Block(NamedTuple):
    nodes: Sequence[Node]
    """The expansion, perhaps a function, and the depthwise layer."""
    window: Window

    def slicings(self) -> list[int]:
        counts = range(2, _MOST_SLICES + 1)
        return [1, *(count for count in counts if self.window.in_channels % (count * _FEWEST_CHANNELS) == 0)]

    def elements_in_use(self, slices: int) -> int:
        window = self.window
        pixels = window.rows_read(1) * window.in_width + window.out_width
        return (pixels // slices + window.out_width) * window.in_channels


def recomputing_stages(layers: Sequence[Node], processor: Processor) -> dict[int, Stage]:
    """By the position of their first layer. They share their memory, so each is sliced only as the largest needs it."""
    blocks = {place: block for place in range(len(layers)) if (block := _block(layers[place : place + 3]))}
    room = _SLACK * max((block.elements_in_use(block.slicings()[-1]) for block in blocks.values()), default=0)
    return {
        place: _stage(block, next(n for n in block.slicings() if block.elements_in_use(n) <= room), processor)
        for place, block in blocks.items()
    }


def _block(layers: Sequence[Node]) -> _Block | None:
    nodes = layers if len(layers) > 2 and layers[1].op in UNARY else layers[:2]
    first, last = nodes[0], nodes[-1]
    if (first.op, last.op) != ("Conv2D", "DepthwiseConv2D") or first.inputs[0].is_constant:
        return None
    is_chain = all(node.output.sole_consumer is after for node, after in itertools.pairwise(nodes))
    has_one_type = len({node.output.stored_dtype for node in nodes}) == 1
    expands = Window.of(first).is_pointwise and last.output.size(3) > first.inputs[0].size(3)
    window = window_by_rows(last) if is_chain and has_one_type and expands else None
    return _Block(nodes, window) if window and window.kernel_height > window.stride_down else None


def _stage(block: _Block, slices: int, processor: Processor) -> Stage:
    (*expanding, last), whole = block.nodes, block.window
    channels, y = whole.in_channels // slices, last.output
    window = replace(whole, in_channels=channels, out_channels=channels, ring_rows=whole.rows_read(1))
    shape = (1, window.ring_rows, window.in_width, channels)
    expanded = Value(f"rows of {last.inputs[0].label}", shape=shape, quant=last.inputs[0].quant)
    filtered = Value(f"a slice of {y.label}", shape=(window.out_width, channels), quant=y.quant)
    spreading = Spreading(channels * y.stored_dtype.itemsize, whole.out_channels * y.stored_dtype.itemsize)
    calls: list[Call] = []
    for first in range(0, whole.in_channels, channels):
        taken = slice(first, first + channels)
        calls += _expanding(expanding, processor, window, taken, expanded)
        calls += window_step(last, processor, window, expanded, Part(filtered, 0), *_weights(last, taken)).calls
        operands: dict[str, Operand] = {"x": filtered, "y": Part(y, first, y.elements // whole.out_height)}
        calls.append(Call("portable/bytes.c", "spread", spreading, operands, range(whole.out_width)))
    again = sum(map(work_of_node, expanding)) * (whole.kernel_height / whole.stride_down - 1)
    step, read = Step(calls), window_read(expanding[0].inputs[0], whole)
    extra_work = int(again + macs(last) * (slices - 1) / _MOST_SLICES)
    return Stage(block.nodes, whole.out_height, [read], [y], lambda _: step, None, [expanded, filtered], extra_work)


def _weights(node: Node, taken: slice) -> Iterator[Value]:
    """Those of some output channels, and their bias."""
    for value, axis in zip(node.inputs[1:], (output_channel_axis(node), 0), strict=False):
        stored = np.take(value.stored, range(taken.start, taken.stop), axis)
        yield Value.constant(stored, value.name, quant=value.quant and value.quant.along(axis, taken))


def _expanding(nodes: Sequence[Node], processor: Processor, window: Window, taken: slice, ring: Value) -> list[Call]:
    """The calls that put the rows under the window into their places in `ring`."""
    x, line = nodes[0].inputs[0], (1, 1, window.in_width)
    source = Value(x.name, shape=(*line, x.size(3)), quant=x.quant)
    results = [Value(shape=(*line, window.in_channels), quant=node.output.quant) for node in nodes]
    twins = [stand_in(nodes[0], [source, *_weights(nodes[0], taken)], results[0])]
    for node in nodes[1:]:
        twins.append(stand_in(node, [results[0], *(v and v.detached() for v in node.arguments[1:])], results[1]))
    places = {source: Part(x, 0, source.elements), **dict.fromkeys(results, Part(ring, 0, results[0].elements))}
    calls = (call for twin in twins for call in placed(processor.table.step(twin), places).calls)
    return [replace(call, under=window) for call in calls]
