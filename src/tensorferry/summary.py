"""What a conversion did, for programs and for people."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorferry.execute.runtime import Figures, Measurements
from tensorferry.ir import Graph, Value
from tensorferry.ir.types import format_shape
from tensorferry.text import printable

if TYPE_CHECKING:
    from tensorferry.check.verification import Verification
    from tensorferry.execute.samples import Sample
    from tensorferry.formats.writing.written import Written
    from tensorferry.quantization.result import QuantizationReport
    from tensorferry.rewrite.stream.streaming import StreamReport

_MOST_TENSORS_SHOWN = 6


def describe_tensor(value: Value) -> dict[str, Any]:
    shape = None if value.dims is None else [dim if isinstance(dim, int) else None for dim in value.dims]
    entry: dict[str, Any] = {"name": value.name, "shape": shape, "dtype": value.stored_dtype.name}
    if value.origin and value.origin.name != value.name:
        entry["source_name"] = value.origin.name
    if value.quant:
        entry |= {"scale": value.quant.scale.tolist(), "zero_point": value.quant.zero_point.tolist()}
    if value.origin and value.origin.perm:
        entry["perm"] = list(value.origin.perm)
    return entry


def format_tensor(entry: Mapping[str, Any]) -> str:
    shape = format_shape(entry["shape"] and ["?" if dim is None else dim for dim in entry["shape"]])
    text = f"{printable(entry['name'])}  {entry['dtype']} {shape}"
    if isinstance(entry.get("scale"), float):
        text += f", scale {entry['scale']:.6g}, zero point {entry['zero_point']}"
    if "perm" in entry:
        text += f", the source's transposed by {tuple(entry['perm'])}"
    return text + (f", was {printable(entry['source_name'])}" if "source_name" in entry else "")


def format_bytes(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB" if count >= 1e3 else f"{count} B"


def format_rows(rows: Iterable[tuple[str, str]]) -> str:
    rows = list(rows)
    width = max((len(label) for label, _ in rows), default=0) + 2
    return "\n".join(f"{label:{width}}{printable(text)}" for label, text in rows)


def size_on_disk(paths: Iterable[Path]) -> int:
    files = {file.resolve() for path in paths for file in (path.rglob("*") if path.is_dir() else [path])}
    return sum(file.stat().st_size for file in files if file.is_file())


@dataclass
class ModelFile:
    path: str
    format: str
    operators: int
    bytes: int

    def __str__(self) -> str:
        return f"{self.path} ({self.format}): {self.operators} operators, {format_bytes(self.bytes)}"


class Findings(NamedTuple):
    """What the quantizer, the writer and the target's runtime report."""

    quantization: QuantizationReport | None
    written: Written
    measured: Figures | None
    stream: StreamReport | None = None


@dataclass
class Conversion:
    """`str()` gives the summary that the command prints, and `to_json()` what it prints with `--json`."""

    source: ModelFile | None
    target: ModelFile
    graph: Graph = field(repr=False)
    """As it was written."""
    verification: Verification
    rules: dict[str, int]
    """How often each rule fired."""
    _findings: Findings = field(repr=False)
    reference: Graph | None = field(default=None, repr=False)
    """As it was read, or as it was made to stream."""
    samples: Sequence[Sample] = field(default=(), repr=False)
    """The inputs of the check, as real numbers in the source's layout."""

    @property
    def facts(self) -> dict[str, Any]:
        """The keys that the quantizer, the writer and the runtime add, such as `quantization` and `arena_bytes`."""
        found = self._findings
        quantization = {"quantization": found.quantization.to_json()} if found.quantization else {}
        return {
            **({"stream": dataclasses.asdict(found.stream)} if found.stream else {}),
            **found.written.to_json(),
            **quantization,
            **(dataclasses.asdict(found.measured) if found.measured else {}),
        }

    @property
    def rows(self) -> dict[str, str]:
        """The same for people."""
        found = self._findings
        quantization = found.quantization.rows() if found.quantization else {}
        emulated = found.measured if isinstance(found.measured, Measurements) else None
        own = found.measured.rows() if found.measured else {}
        stream = {"stream": str(found.stream)} if found.stream else {}
        return {**stream, **quantization, **found.written.rows(Path(self.target.path), emulated), **own}

    @property
    def inputs(self) -> list[dict[str, Any]]:
        return [describe_tensor(value) for value in self.graph.inputs]

    @property
    def outputs(self) -> list[dict[str, Any]]:
        return [describe_tensor(value) for value in self.graph.outputs]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys([*self.graph.notes, *self.verification.notes]))

    def to_json(self) -> dict[str, Any]:
        state = [{**describe_tensor(entry.value), "output": entry.updated.name} for entry in self.graph.state]
        return {
            "source": self.source and dataclasses.asdict(self.source),
            "target": dataclasses.asdict(self.target),
            "inputs": self.inputs,
            "outputs": self.outputs,
            **({"state": state} if state else {}),
            **self.facts,
            "verification": dataclasses.asdict(self.verification),
            "rules": self.rules,
            "notes": self.notes,
        }

    def __str__(self) -> str:
        rows = [*([("read", str(self.source))] if self.source else []), ("wrote", str(self.target))]
        state = [describe_tensor(entry.value) for entry in self.graph.state]
        for label, entries in (("input", self.inputs), ("output", self.outputs), ("state", state)):
            rows += [(label, format_tensor(entry)) for entry in entries[:_MOST_TENSORS_SHOWN]]
            if len(entries) > _MOST_TENSORS_SHOWN:
                rows.append((label, f"and {len(entries) - _MOST_TENSORS_SHOWN} more"))
        return format_rows([*rows, *self.rows.items(), *self._check_rows(), *(("note", note) for note in self.notes)])

    def _check_rows(self) -> list[tuple[str, str]]:
        check = self.verification
        if check.status != "passed":
            return [
                ("checked", "nothing, as asked" if check.status == "skipped" else "nothing: the result is UNCHECKED")
            ]
        target = f"the result in {check.target_runtime}" if check.target_runtime else "the result as a graph"
        source = f"the source in {check.source_runtime}" if check.source_runtime else "the graph as it was read"
        errors = (
            [f"at most {check.steps} step{'s' * (check.steps != 1)} in a quantized layer"]
            if check.steps is not None
            else []
        )
        errors += [f"{check.error:.1e} of the largest number"] if check.error or not errors else []
        method = f"{check.method} ({check.layers} layers)" if check.layers else check.method
        edges = f" and {check.edge_samples} extreme one{'s' * (check.edge_samples > 1)}" if check.edge_samples else ""
        return [
            ("checked", f"{target} against {source}"),
            ("error", f"{', '.join(errors)}; {method} on {check.samples} {check.inputs}{edges}"),
        ]
