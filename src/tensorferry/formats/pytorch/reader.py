"""An exported program as layers. Each translation is held to the type and the shape that the file records."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorferry.errors import UnsupportedError, require
from tensorferry.formats.pytorch.archive import Archive
from tensorferry.formats.pytorch.mutation import FunctionalProgram, functional_twin
from tensorferry.formats.pytorch.program import Program
from tensorferry.formats.pytorch.reads import reads
from tensorferry.formats.pytorch.reads.signals.complex_numbers import translate_complex
from tensorferry.formats.pytorch.reads.table import as_number
from tensorferry.formats.pytorch.reads.views import write_through
from tensorferry.formats.pytorch.schema import (
    BFLOAT16,
    Call,
    Reference,
    TensorType,
    UnknownArgument,
    flattened,
    referenced,
)
from tensorferry.formats.pytorch.signature import Inputs, Outputs
from tensorferry.formats.pytorch.sizes import OpenSizes
from tensorferry.formats.reading.integer_views import IntegerViews
from tensorferry.formats.reading.module_paths import layer_names, result_of_module
from tensorferry.formats.reading.operators import complex_numbers
from tensorferry.formats.reading.operators.complex_numbers import Complex, is_complex
from tensorferry.formats.reading.source import Layer, Source, Variable
from tensorferry.ir import Builder, Graph, Value
from tensorferry.ir.naming import Namer
from tensorferry.ir.semantics.inference import with_open_sizes
from tensorferry.ir.types import compatible, format_shape

METADATA = "pt2"
_MOST_TOLD = 4


class Names(NamedTuple):
    """What PyTorch calls the graph's tensors, for running the program there."""

    nodes: dict[str, str]
    """The node that computes a tensor."""
    finals: dict[str, str]
    """For an output, the node whose tensor holds it when the call has ended."""
    has_bfloat16: bool


class ExportedSource(Source):
    counts_indices_from_end = True

    def __init__(self, path: Path) -> None:
        super().__init__()
        archive = Archive(path)
        module = archive.program["graph_module"]
        self.details = {"producer": f"torch {archive.program.get('torch_version', '')}".strip()}
        inputs, program = Inputs(module["signature"]["input_specs"], archive), Program(module["graph"])
        program.calls = [call.mapped(inputs.reference) for call in program.calls]
        functional = FunctionalProgram(program, reads.__contains__)
        self._outputs = Outputs(module["signature"]["output_specs"], inputs, functional)
        self._types, self._views = functional.types, IntegerViews()
        self._read = {name for call in functional.calls for name in referenced(call.arguments)}
        self._read.update(self._outputs.tensors.values(), self._outputs.state, self._outputs.state.values())
        self.inputs, self.outputs = inputs.of_user, list(self._outputs.tensors)
        self._declare_inputs(inputs, archive)
        stored = {name: key for name, key in inputs.stored.items() if name in self._read}
        self._add_layers(functional.calls, stored)
        self._load(stored, archive)

    def _declare_inputs(self, inputs: Inputs, archive: Archive) -> None:
        kinds = {name: self._types[name] for name in inputs.of_user if name not in inputs.numbers}
        self._sizes = OpenSizes(kinds, archive.program)
        self.tensors = {name: Value(name, dtype, ()) for name, dtype in inputs.numbers.items()}
        for name, kind in kinds.items():
            self.tensors[name] = Value(name, kind.dtype, with_open_sizes(self._sizes.shape_of(kind)))

    def _load(self, stored: Mapping[str, str], archive: Archive) -> None:
        sharing = Counter(map(archive.storage_of, stored.values()))
        for name, key in stored.items():
            own, array = self._renamed[name], archive.tensor(key)
            self.tensors[own] = Value.constant(array, own)
            if updated := self._outputs.state.get(name):
                if sharing[archive.storage_of(key)] > 1:
                    raise UnsupportedError(f"it changes '{key}' in place, which shares its memory with another buffer")
                self.state[own] = Variable(self._renamed.get(updated, updated), np.array(array))

    def _add_layers(self, calls: list[Call], stored: Mapping[str, str]) -> None:
        """Inputs and outputs keep their names, weights get their dotted ones, and any other tensor its layer's."""
        unique, outputs = Namer(), self._outputs.tensors
        for name in (*self.inputs, *outputs):
            unique(name)
        self._renamed = {name: unique(key) for name, key in stored.items()}
        names = layer_names([(call.module, call.name) for call in calls])
        owners = {tensor: name for name, tensor in reversed(outputs.items()) if tensor in self._types}
        lasts = dict(zip(names, calls, strict=True))
        for name, call in zip(names, calls, strict=True):
            for result in filter(None, call.results):
                own = name if lasts[name] is call and len(call.results) == 1 else f"{call.module}.{result}".lstrip(".")
                self._renamed[result] = owners.get(result) or unique(own)
            self._add_layer(name, call, [self._renamed.get(result, "") for result in call.results])
        for name, tensor in outputs.items():
            if self._renamed.get(tensor) != name:
                op = "aten.alias" if tensor in self._types else "aten.scalar_tensor"
                self._add_layer(name, Call(op, [Reference(tensor)], {}, [""]), [name])

    def _add_layer(self, name: str, call: Call, outputs: Sequence[str]) -> None:
        inputs = [self._renamed.get(tensor, tensor) for tensor in referenced(call.arguments)]
        attrs = {
            key: item
            for key, item in ({f"argument {place}": arg for place, arg in enumerate(call.args)} | call.keywords).items()
            if all(isinstance(leaf, int | float | str) for leaf in flattened(item))
        }
        self.layers.append(Layer(call.op, name, inputs, outputs, attrs, call))

    def accept_inputs(self, inputs: Mapping[str, Value]) -> None:
        self._sizes.accept(inputs)

    def knows(self, layer: Layer) -> bool:
        return layer.op in reads or (functional_twin(layer.op) or "") in reads

    def explain(self, failed: Sequence[Layer]) -> str | None:
        if self.details["producer"].startswith("torch 2.9") and any(layer.op == "aten.lstm.input" for layer in failed):
            return "torch 2.9 traces an LSTM's last states with an axis too many; export it with 2.13 or later"
        return None

    def resolve(self, name: str) -> str:
        return result_of_module(self.layers, name) or self._renamed.get(name, name)

    def translate(self, b: Builder, layer: Layer, inputs: list[Any]) -> Sequence[Any]:
        require(self.knows(layer), "this operator is not supported")
        values = dict(zip(referenced(layer.raw.arguments), inputs, strict=True))
        call = layer.raw.mapped(lambda name: values[name] if name in self._types else as_number(values[name]))
        for item in flattened(call.arguments):
            if isinstance(item, UnknownArgument):
                raise UnsupportedError(f"its argument of the kind {item.kind} is not understood")
        recorded = [self._types.get(name) for name in call.results]
        if call.written_view:
            results = [
                write_through(
                    b, call, lambda b, args: self._results(b, layer.raw.written_view.call, args, call.keywords)
                )
            ]
        else:
            results = self._results(b, layer.raw, call.args, call.keywords)
        for name, result, kind in zip(call.results, results, recorded, strict=False):
            if kind and (name in self._read or len(call.results) == 1):
                self._hold_to_record(b, result, kind)
        return results

    def _results(self, b: Builder, call: Call, args: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        """`call` has the names of its tensors, and `args` their values."""
        kind = next((self._types[name] for name in call.results if name in self._types), None)
        twin = None if call.op in reads else functional_twin(call.op)
        offered = {
            "result_type": kind and kind.dtype,
            "result_rank": kind and len(kind.sizes),
            "input_type": next((self._types.get(name) for name in referenced(call.args)), None),
            "count": len(call.results),
            "needed": max((place + 1 for place, name in enumerate(call.results) if name in self._read), default=1),
        }
        if (kind and kind.dtype.kind == "c") or any(map(is_complex, flattened([*args, *keywords.values()]))):
            results = translate_complex(b, twin or call.op, args, keywords, views=self._views, **offered)
            return [complex_numbers.cast(b, results[0], kind.dtype)] if twin and kind else results
        results = reads.translate(b, twin or call.op, args, keywords, views=self._views, **offered)
        return [b.cast(results[0], kind.dtype)] if twin and kind else results

    def _hold_to_record(self, b: Builder, result: Value | Complex, kind: TensorType) -> None:
        recorded, parts = self._sizes.shape_of(kind), result.parts(b) if isinstance(result, Complex) else [result]
        if result.dtype != kind.dtype or not compatible(parts[0].dims, with_open_sizes(recorded)):
            raise UnsupportedError(
                f"it is read as giving {result.dtype} {format_shape(parts[0].dims)}, "
                f"but PyTorch gave {kind.dtype} {format_shape(with_open_sizes(recorded))}"
            )
        for part in parts:
            if part.producer in b.created:
                # PyTorch knows more of open sizes than our inference does.
                pairs = zip(part.dims or with_open_sizes(recorded), recorded, strict=True)
                part.dims = tuple(own if isinstance(own, int) or dim is None else dim for own, dim in pairs)

    def finish(self, graph: Graph) -> None:
        self._views.finish(graph)
        has_bfloat16 = any(kind.stored_dtype == BFLOAT16 for kind in self._types.values())
        nodes = {own: node for node, own in self._renamed.items() if "#" not in node and "/" not in node}
        graph.metadata[METADATA] = Names(nodes, self._outputs.nodes, has_bfloat16)
        graph.example_sizes = self._sizes.examples
        graph.notes += self._outputs.notes
        if has_bfloat16:
            graph.notes.append("bfloat16 is read as float32, also in inputs and outputs")
        if assumptions := self._sizes.assumptions():
            graph.notes.append(
                f"it was exported only for sizes where {'; '.join(assumptions[:_MOST_TOLD])}"
                + f"; and {len(assumptions) - _MOST_TOLD} more conditions hold" * (len(assumptions) > _MOST_TOLD)
            )
