"""From a lowered graph to what the C file will say: kernels, their order, constants, and the layout of the arena."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorferry.codegen.fusion.fitting import Fitter, Fusion
from tensorferry.codegen.fusion.group import Group
from tensorferry.codegen.plan.layers import PLAIN_BUILD, Build, Layers
from tensorferry.codegen.plan.memory import Memory, lay_out
from tensorferry.codegen.select.processor import Processor
from tensorferry.codegen.select.steps import Call, Operand, Part, Step, repeated_byte, size_of
from tensorferry.errors import UnsupportedError, UsageError
from tensorferry.ir import Array, Graph, Node, Value
from tensorferry.options import MaxRam

_LARGEST_ARENA = 2**31 - 1
"""Kernels index with an int."""
_MOST_BLAMED = 5


@dataclass
class Program:
    layers: Layers
    steps: dict[Node, Step]
    """In the order of execution. That of a fused layer computes one row."""
    memory: Memory
    constants: list[tuple[Node, Array]]
    """Each with the first node that uses it. They are the very arrays that the calls hold."""
    groups: Sequence[Group] = ()
    trade_off: Sequence[Fusion] = ()
    """The other ways to fuse it that were found."""

    @property
    def graph(self) -> Graph:
        return self.layers.graph

    @property
    def processor(self) -> Processor:
        return self.layers.processor

    def offset(self, value: Value) -> int:
        buffer, offset = self.layers.views.place(value)
        return self.memory.arena.offsets[buffer] + offset

    @property
    def constant_bytes(self) -> int:
        initial = [entry.initial for entry in self.graph.state if repeated_byte(entry.initial) is None]
        return sum(array.nbytes for _, array in self.constants) + sum(array.nbytes for array in initial)

    def notes(self) -> list[str]:
        """Where the user gets less than the flags promise."""
        notes, image = [], self.layers.image
        if image and not any(group.rings.get(image, size_of(image)) < size_of(image) for group in self.groups):
            notes.append("warning: the image is whole in the arena, since a layer needs all of it at once")
        if self.groups and self.layers.build.threads > 1:
            notes.append("layers that are fused by rows run on one thread")
        weights = (value for node in self.graph.nodes if node.output.quant for value in node.weights.values())
        quants, cpu = [value.quant for value in weights if value.quant], f"--cpu {self.processor.name}"
        if not self.processor.packs_4_bits and any(quant.bits == 4 for quant in quants):
            notes.append(f"the kernels of {cpu} take a byte for each 4-bit weight")
        if self.processor.is_slow_on_weight_zero and not all(quant.is_symmetric for quant in quants):
            notes.append(
                f"the kernels of {cpu} take no weights with a zero point, so those layers are several times slower; "
                "quantize the original model with int8 instead"
            )
        return notes

    def require_flash_within(self, limit: int | None) -> None:
        if limit is not None and self.constant_bytes > limit:
            owned: Counter[Node] = Counter()
            for node, array in self.constants:
                owned[node] += array.nbytes
            fewer = "--outputs can leave out layers that are not needed"
            raise UnsupportedError(
                f"the constants take {self.constant_bytes:,} bytes of flash, and the limit is {limit:,}",
                problems=[f"{node}: {size:,} bytes of constants" for node, size in owned.most_common(_MOST_BLAMED)],
                hint=fewer if self.graph.is_quantized else "--quantize int8 needs about a quarter",
            )


def compile_graph(
    graph: Graph, processor: Processor, max_ram: MaxRam | None = None, by_rows: bool = False, build: Build = PLAIN_BUILD
) -> Program:
    """Layers are fused only as far as `max_ram` needs it. For an image `by_rows`, by default as far as is free."""
    if huge := {v.label: size_of(v) for v in graph.values if size_of(v) > _LARGEST_ARENA}:
        problems = [f"'{name}' takes {size:,} bytes" for name, size in huge.items()]
        raise UnsupportedError(f"a tensor may take at most {_LARGEST_ARENA:,} bytes of RAM", problems=problems)
    if build != PLAIN_BUILD and not processor.has_operating_system:
        raise UsageError(f"--threads and --external-weights are not for --cpu {processor.name}")
    limit = _LARGEST_ARENA if max_ram is None or isinstance(max_ram, str) else min(max_ram, _LARGEST_ARENA)
    fastest = None if by_rows else _fastest(Layers(graph, processor, build))
    if fastest and max_ram != "least" and fastest.memory.arena.size <= limit:
        return fastest
    layers = Layers(graph, processor, build, fuses=True, by_rows=by_rows)
    fitter = Fitter(layers)
    if max_ram == "least":
        limit = min(limit, fitter.trade_off()[0].memory.arena.size)
    elif max_ram is None and by_rows:
        limit = min(limit, fitter.least_without_recomputing().memory.arena.size)
    if fastest and fastest.memory.arena.size < limit:  # Composite kernels may save more than fusing can.
        return fastest
    fusion = fitter.within(limit)
    return _program(layers, fusion.memory, fusion.groups, fitter.trade_off())


def _fastest(layers: Layers) -> Program:
    return _program(layers, lay_out(layers), (), ())


def _program(layers: Layers, memory: Memory, groups: Sequence[Group], trade_off: Sequence[Fusion]) -> Program:
    steps, pool = {node: layers.steps[node] for node in layers.order}, _ConstantPool()
    for group in groups:
        for stage, *_ in group.members:
            steps |= dict.fromkeys(stage.nodes, Step([]))
            steps[stage.nodes[-1]] = group.step_of(stage)
    shared = {node: Step([pool.share(node, call) for call in step.calls]) for node, step in steps.items()}
    return Program(layers, shared, memory, pool.constants, groups, trade_off)


class _ConstantPool:
    def __init__(self) -> None:
        self._by_content: dict[tuple[str, bytes], Array] = {}
        self.constants: list[tuple[Node, Array]] = []

    def share(self, node: Node, call: Call) -> Call:
        """The call with arrays for its constant values, and with the same array for the same content."""
        return replace(call, operands={name: self._shared(node, item) for name, item in call.operands.items()})

    def _shared(self, node: Node, operand: Operand) -> Operand:
        if isinstance(operand, Value) and operand.is_constant:
            return self._array(node, operand.stored)
        if isinstance(operand, Part) and operand.value.is_constant:
            array = self._array(node, operand.value.stored.reshape(-1)[operand.start :])
            return Part(Value.constant(array), 0, operand.pace) if operand.pace else array
        return self._array(node, operand) if isinstance(operand, np.ndarray) else operand

    def _array(self, node: Node, given: Array) -> Array:
        array = np.ascontiguousarray(given).reshape(-1) if given.size else np.zeros(1, given.dtype)
        key = array.dtype.name, hashlib.sha256(array.view(np.uint8).data).digest()
        if key not in self._by_content:
            self._by_content[key] = array
            self.constants.append((node, array))
        return self._by_content[key]
