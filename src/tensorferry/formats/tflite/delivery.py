"""Writes a lowered graph for its runtime, and says where the file will run whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorferry.errors import UnsupportedError
from tensorferry.execute.runtime import Measurements, MissingRuntimeError
from tensorferry.formats.runtimes import runtimes_json, runtimes_row
from tensorferry.formats.tflite import ARRAY_SUFFIX
from tensorferry.formats.tflite.c_array import write_array
from tensorferry.formats.tflite.engines import micro
from tensorferry.formats.tflite.engines.choice import require_installed
from tensorferry.formats.tflite.engines.micro import Arena
from tensorferry.formats.tflite.engines.process import EngineError
from tensorferry.formats.tflite.runtimes import TITLES
from tensorferry.formats.tflite.runtimes.targets import target_for
from tensorferry.formats.tflite.schema import operator_name
from tensorferry.formats.tflite.writer import Packed, pack, save
from tensorferry.formats.tflite.writes.table import OperatorTable
from tensorferry.formats.writing.written import Written
from tensorferry.ir import Graph, limits
from tensorferry.ir.ops.recurrent_loop import LOOP
from tensorferry.ir.semantics.families import WEIGHTED


@dataclass(frozen=True, kw_only=True)
class WrittenTFLite(Written):
    problems: Mapping[str, Sequence[str]]
    """By runtime."""
    arena_bytes: int | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "runtimes": runtimes_json(self.problems),
            **({"arena_bytes": self.arena_bytes} if self.arena_bytes else {}),
        }

    def rows(self, destination: Path, measured: Measurements | None) -> dict[str, str]:
        return {"runtimes": runtimes_row(self.problems), **(Arena(self.arena_bytes).rows() if self.arena_bytes else {})}


def packed_for(runtime: str | None, graph: Graph) -> Packed:
    table = target_for(runtime).table
    assert isinstance(table, OperatorTable)
    return pack(graph, table)


def deliver(runtime: str | None, graph: Graph, path: Path) -> WrittenTFLite:
    packed = packed_for(runtime, graph)
    problems = packed.runtime_problems()
    if runtime and runtime != "xnnpack" and problems[runtime]:
        hint = "--runtime micro runs those on the CPU" if runtime == "ethos-u" else None
        raise UnsupportedError(
            f"{TITLES[runtime]} does not take the whole model", problems=problems[runtime], hint=hint
        )
    graph.notes += [*packed.notes, *(_notes_on_speed(graph, problems[runtime]) if runtime == "xnnpack" else ())]
    graph.notes += _notes_on_loops(graph, runtime)
    save(packed, graph, path)
    arena_bytes = _turn_into_array(packed, graph, path) if path.suffix.lower() == ARRAY_SUFFIX else None
    return WrittenTFLite(packed.operators, problems=problems, arena_bytes=arena_bytes)


def _notes_on_speed(graph: Graph, outside: Sequence[str]) -> Iterator[str]:
    counts = Counter(problem.split()[0] for problem in outside)
    if outside:
        listed = ", ".join(f"{count} {op}" for op, count in counts.most_common())
        yield f"XNNPACK does not take these, which run in LiteRT's own kernels: {listed}"
    is_wide = any(node.op in WEIGHTED and node.output.quant and node.output.quant.bits > 8 for node in graph.nodes)
    if is_wide:
        yield "warning: XNNPACK has no 16-bit integers, so this will be slower than in float; int8 and dynamic are fast"


def _notes_on_loops(graph: Graph, runtime: str | None) -> Iterator[str]:
    loops = [node for node in graph.nodes if node.op == LOOP]
    if not loops:
        return
    note = f"recurrent layers are written as WHILE loops, {len(loops)} in all"
    lengths = [node.output.shape[0] for node in loops]
    if runtime or any(isinstance(steps, int) and steps > limits.MOST_UNROLLED_STEPS for steps in lengths):
        yield note
    else:
        condition = ", once --inputs fixes their length" * any(isinstance(steps, str) for steps in lengths)
        yield f"{note}; no delegate takes those, and --runtime xnnpack or gpu would unroll them{condition}"


def _turn_into_array(packed: Packed, graph: Graph, path: Path) -> int | None:
    """Gives the size of the arena."""
    arena_bytes = None
    try:
        require_installed(micro.PACKAGE, "micro")
        arena_bytes = micro.least_arena(path, graph)
    except MissingRuntimeError as error:
        graph.notes.append(
            f"the header has no size for the arena, which takes TFLite Micro to measure: {error.message}"
        )
    except EngineError as error:
        raise UnsupportedError(f"TFLite Micro does not load the model: {error}") from None
    write_array(path.read_bytes(), map(operator_name, packed.container.model().operatorCodes), arena_bytes, path)
    return arena_bytes
