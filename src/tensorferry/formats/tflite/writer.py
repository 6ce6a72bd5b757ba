"""Writes a lowered graph as a TFLite model. From a TFLite source it carries over what lies outside the graph."""

from __future__ import annotations

import contextlib
import copy
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from tensorferry.errors import TensorferryError
from tensorferry.formats.tflite.kept import Kept, boundary_of, signature_key
from tensorferry.formats.tflite.packing import Container
from tensorferry.formats.tflite.runtimes.survey import problems_by_runtime
from tensorferry.formats.tflite.schema import fb
from tensorferry.formats.tflite.subgraph import SubgraphWriter
from tensorferry.formats.tflite.writes.table import OperatorTable
from tensorferry.ir import Graph, Shape, Value, limits
from tensorferry.ir.graph import RAW_INPUT
from tensorferry.rewrite.input_shapes import with_input_shapes

_STALE_METADATA = (b"min_runtime_version", b"OfflineMemoryAllocation", b"COMPRESSION_METADATA", b"debug_metadata")
"""Entries that speak of the source's own tensors and operators."""
_DESCRIBES_BOUNDARY = b"TFLITE_METADATA"


class Packed(NamedTuple):
    """A model that is ready to be saved."""

    container: Container
    operators: int
    notes: list[str]

    def runtime_problems(self) -> dict[str, list[str]]:
        return problems_by_runtime(self.container.model(), self.container.buffers)


def save(packed: Packed, graph: Graph, path: Path) -> None:
    kept: Kept | None = graph.metadata.get("tflite")
    packed.container.save(path, (kept and kept.model.description) or "tensorferry")
    if kept:
        _append_files(kept.path, path)


def pack(graph: Graph, table: OperatorTable) -> Packed:
    kept: Kept | None = graph.metadata.get("tflite")
    container = Container()
    main = SubgraphWriter(container, _default_shapes(graph, kept), table)
    container.subgraphs = (
        [_carry_over(container, kept, i) for i in range(len(kept.model.subgraphs))] if kept else [None]
    )
    main.write_graph(graph, kept)
    index = kept.subgraph if kept else 0
    container.subgraphs[index] = main.subgraph
    main.subgraph.name = kept.model.subgraphs[index].name if kept else "main"
    container.signatures = _signatures(graph, kept, main)
    notes = [f"{kind} weights of float layers are stored as float32, as {table.title} needs" for kind in main.widened]
    is_same = bool(kept and kept.boundary == boundary_of(graph))
    for entry in (kept.model.metadata or ()) if kept else ():
        if entry.name == _DESCRIBES_BOUNDARY and not is_same:
            notes.append("the source's TFLITE_METADATA describes other inputs and outputs, and was left out")
        elif kept and entry.name not in (*_STALE_METADATA, RAW_INPUT.encode()):
            container.metadata.append(fb.MetadataT(entry.name, container.add_bytes(kept.buffers[entry.buffer])))
    if record := graph.metadata.get(RAW_INPUT):
        container.metadata.append(fb.MetadataT(RAW_INPUT, container.add_bytes(record.encode())))
    return Packed(container, len(main.subgraph.operators), sorted(notes))


def _default_shapes(graph: Graph, kept: Kept | None) -> dict[str, Shape]:
    """A tensor states a size for its open dimensions too. TFLite Micro believes it, so the sizes must agree."""

    def default(value: Value) -> Shape:
        before = kept.default_shapes.get(value.name, []) if kept and not (value.origin and value.origin.perm) else []
        stated = before if len(before) == value.rank else [1] * value.rank
        return tuple(size if isinstance(dim, str) else dim for dim, size in zip(value.shape, stated, strict=True))

    inputs = {value: default(value) for value in graph.inputs}
    sizes = {dim: size for value, shape in inputs.items() for dim, size in zip(value.shape, shape, strict=True)}
    values = [value for value in graph.values if value.dims is not None and not value.is_static]
    shapes = {value.name: tuple(sizes.get(dim, dim) for dim in value.shape) for value in values}
    if any(isinstance(dim, str) for shape in shapes.values() for dim in shape):
        with contextlib.suppress(TensorferryError):
            shapes |= {
                value.name: value.shape for value in with_input_shapes(graph, inputs).values if value.name in shapes
            }
    return shapes


def _carry_over(container: Container, kept: Kept, index: int) -> Any:
    """Another signature's graph, or the body of a loop, as it is."""
    source = kept.model.subgraphs[index]
    if index == kept.subgraph:
        return None
    subgraph = copy.copy(source)
    subgraph.tensors, subgraph.operators = (
        list(map(copy.copy, items or ())) for items in (source.tensors, source.operators)
    )
    subgraph.debugMetadataIndex = -1
    for tensor in subgraph.tensors:
        tensor.buffer = container.add_bytes(kept.buffers[tensor.buffer])
    for operator in subgraph.operators:
        operator.opcodeIndex, operator.debugMetadataIndex = (
            container.code_like(kept.model.operatorCodes[operator.opcodeIndex]),
            -1,
        )
    return subgraph


def _signatures(graph: Graph, kept: Kept | None, main: SubgraphWriter) -> list[Any]:
    def entries(values: list[Value]) -> list[Any]:
        return [fb.TensorMapT(kept.keys.get(v.name, v.name) if kept else v.name, main.tensor(v)) for v in values]

    ours = fb.SignatureDefT(
        entries(graph.inputs), entries(graph.outputs), signature_key(kept), kept.subgraph if kept else 0
    )
    theirs = (kept.model.signatureDefs or []) if kept else []
    if not kept or not theirs:
        return [ours]
    return [ours if item is kept.signature else item for item in theirs]


def _append_files(source: Path, path: Path) -> None:
    """Label maps and vocabularies travel in a ZIP archive at the end of the model."""
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(source) as theirs:
        stored = [info for info in theirs.infolist() if info.file_size <= limits.LARGEST_TENSOR_BYTES // 8]
        with zipfile.ZipFile(path, "a") as ours:
            for info in stored:
                ours.writestr(copy.copy(info), theirs.read(info))
