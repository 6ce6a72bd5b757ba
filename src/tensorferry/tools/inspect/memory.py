"""The memory for a graph's activations, over time."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorferry.codegen.plan.arena import Arena, Buffer, pack
from tensorferry.ir import Graph, Value
from tensorferry.ir.semantics.families import RESHAPES, UNARY
from tensorferry.tools.inspect.costs import stored_bytes

if TYPE_CHECKING:
    from tensorferry.codegen.plan.program import Program


class ArenaMap(NamedTuple):
    buffers: Sequence[Buffer]
    arena: Arena
    is_estimate: bool


def lifetimes(graph: Graph) -> list[Buffer]:
    """One node a step. A reshape is a view, and an activation function works in place if it can."""
    nodes = graph.nodes
    last = {value: step for step, node in enumerate(nodes) for value in (*node.outputs, *node.inputs)}
    last |= dict.fromkeys([*graph.sinks, *(entry.value for entry in graph.state)], len(nodes))
    held = {value: Buffer(value, stored_bytes(value), 0, last.get(value, 0)) for value in graph.sources}
    for step, node in enumerate(nodes):
        for value in node.outputs if any(value in held for value in node.inputs) else ():
            buffer = held.get(node.inputs[0])
            is_free = buffer and (node.op in RESHAPES or (node.op in UNARY and buffer.last == step))
            if not (buffer and is_free and buffer.size == _size(value)):
                buffer = Buffer(value, _size(value), step, step)
            buffer.last, held[value] = max(buffer.last, last[value]), buffer
    return list(dict.fromkeys(held.values()))


def _size(value: Value) -> int:
    """An integer kernel clamps before it stores, so the real numbers before its activation take no room."""
    reader = value.sole_consumer
    is_fused = reader and reader.op in ("Clip", "Relu") and reader.output.quant and not value.quant
    return stored_bytes(reader.output if reader and is_fused else value)


def peak_bytes(graph: Graph) -> int:
    changes = [change for b in lifetimes(graph) for change in ((b.first, b.size), (b.last + 1, -b.size))]
    return max(itertools.accumulate(size for _, size in sorted(changes)), default=0)


def arena_map(graph: Graph, program: Program | None = None) -> ArenaMap:
    if program:
        return ArenaMap(*program.memory, is_estimate=False)
    buffers = lifetimes(graph)
    return ArenaMap(buffers, pack(buffers, 1), is_estimate=True)


def program_of(graph: Graph, facts: Mapping[str, Any]) -> Program | None:
    """With the `facts` of a conversion to C, the very program that it wrote of the graph."""
    if "cpu" not in facts:
        return None
    from tensorferry.codegen.plan.layers import Build
    from tensorferry.codegen.plan.program import compile_graph
    from tensorferry.codegen.select.processors import processor_named
    from tensorferry.codegen.select.wasm import WASM_PROCESSORS

    fusion = facts.get("fusion", {})
    processor = WASM_PROCESSORS.get(facts["cpu"]) or processor_named(facts["cpu"])
    build = Build(facts.get("threads", 1), "weights_bytes" in facts)
    return compile_graph(graph, processor, fusion.get("max_ram"), fusion.get("rows", False), build)


def owner_name(buffer: Buffer) -> str:
    return buffer.owner.label if isinstance(buffer.owner, Value) else f"scratch of {buffer.owner}"
