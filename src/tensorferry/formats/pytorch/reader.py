"""An exported program as layers. Each translation is held to the type and the shape that the file records."""

from __future__ import annotations

import dataclasses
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
from tensorferry.formats.pytorch.reads.table import as_number
from tensorferry.formats.pytorch.reads.views import write_through
from tensorferry.formats.pytorch.schema import (
    BFLOAT16,
    Call,
    Reference,
    TensorType,
    UnknownArgument,
    chosen,
    decode,
    flattened,
    referenced,
)
from tensorferry.formats.pytorch.sizes import OpenSizes
from tensorferry.formats.reading.integer_views import IntegerViews
from tensorferry.formats.reading.module_paths import layer_names, result_of_module
from tensorferry.formats.reading.source import Layer, Source, Variable
from tensorferry.formats.reading.wrong_file_hints import HOW_TO_EXPORT
from tensorferry.ir import Builder, Graph, Value
from tensorferry.ir.semantics.inference import with_open_sizes
from tensorferry.ir.types import compatible, format_shape

METADATA = "pt2"
_MOST_TOLD = 4
_STORED = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_MUTATED = {"buffer_mutation": "buffer_name", "parameter_mutation": "parameter_name"}
_NUMBER_TYPES = {"as_sym_int": "int64", "as_sym_float": "float32", "as_sym_bool": "bool"}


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
        self._archive = Archive(path)
        module = self._archive.program["graph_module"]
        self.details = {"producer": f"torch {self._archive.program.get('torch_version', '')}".strip()}
        self._notes: list[str] = []
        self._views = IntegerViews()
        self._finals: dict[str, str] = {}
        program = Program(module["graph"])
        self._stored = self._read_inputs(module["signature"]["input_specs"], program.types)
        self._sizes = OpenSizes(
            {name: program.types[name] for name in self.inputs if name in program.types}, self._archive.program
        )
        for name in self.inputs:
            if kind := program.types.get(name):
                self.tensors[name] = Value(name, kind.dtype, with_open_sizes(self._sizes.shape_of(kind)))
        program.types |= {key: program.types[name] for name, key in self._stored.items()}
        program.calls = [call.mapped(self._reference) for call in program.calls]
        functional = FunctionalProgram(program, reads.__contains__)
        self._types = functional.types
        outputs, state = self._read_outputs(module["signature"]["output_specs"], functional)
        self._read = {*outputs.values(), *state.values()}
        self._read.update(name for call in functional.calls for name in referenced(call.arguments))
        for key in self._read.intersection(self._stored.values()) | state.keys():
            self.tensors[key] = Value.constant(self._archive.tensor(key), key)
        self._name_layers(functional.calls, outputs)
        self._keep_state(state)

    def _reference(self, name: str) -> Reference:
        return Reference(self._stored.get(name, name))

    def _read_inputs(self, specs: Sequence[Mapping[str, Any]], types: Mapping[str, TensorType]) -> dict[str, str]:
        """Gives the dotted name of each input that is stored in the file. Tied weights get the same."""
        stored: dict[str, str] = {}
        firsts: dict[object, str] = {}
        for kind, spec in map(chosen, specs):
            if kind in _STORED:
                key = spec[_STORED[kind]]
                stored[spec["arg"]["name"]] = firsts.setdefault(self._archive.identity_of(key), key)
            elif kind == "user_input" and isinstance(argument := decode(spec["arg"]), Reference):
                self.inputs.append(argument.name)
                if argument.name not in types:
                    self.tensors[argument.name] = Value(argument.name, _NUMBER_TYPES[chosen(spec["arg"])[0]], ())
            elif kind not in ("user_input", "constant_input"):
                raise UnsupportedError(
                    f"it takes a {kind.replace('_', ' ')}, which only PyTorch has", hint=HOW_TO_EXPORT
                )
        return stored

    def _read_outputs(
        self, specs: Sequence[Mapping[str, Any]], program: FunctionalProgram
    ) -> tuple[dict[str, str], dict[str, str]]:
        """The tensor that ends up in each output, and in each buffer that changes."""
        outputs: dict[str, str] = {}
        changed = {
            name: program.current(name) for name in (*self._stored.values(), *self.inputs) if program.is_written(name)
        }
        holders = {name: name for name in changed}
        for kind, spec in map(chosen, specs):
            if kind == "user_output":
                self._add_output(decode(spec["arg"]), outputs, program)
                continue
            if kind not in (*_MUTATED, "user_input_mutation"):
                raise UnsupportedError("it is a graph for training, with a loss or gradients", hint=HOW_TO_EXPORT)
            key = spec.get("user_input_name") or self._first_name(spec[_MUTATED[kind]])
            holders[key] = spec["arg"]["name"]
            changed[key] = program.current(self._reference(holders[key]).name)
        for name in self.inputs:
            if (tensor := changed.pop(name, None)) and tensor not in outputs.values():
                outputs[f"{name}_updated"], self._finals[f"{name}_updated"] = tensor, holders[name]
                self._notes.append(
                    f"the model changes its input '{name}' in place; the output '{name}_updated' holds that"
                )
        return outputs, changed

    def _first_name(self, key: str) -> str:
        identity = self._archive.identity_of(key)
        return next(name for name in self._stored.values() if self._archive.identity_of(name) == identity)

    def _add_output(self, item: Any, outputs: dict[str, str], program: FunctionalProgram) -> None:
        if isinstance(item, Reference):
            is_taken = item.name in outputs or item.name in self.inputs
            name = f"{item.name}_output_{len(outputs)}" if is_taken else item.name
            outputs[name], self._finals[name] = program.current(self._reference(item.name).name), item.name
        elif item is not None:
            self._notes.append(f"the model also returns the constant {item!r:.60}, which is left out")

    def _name_layers(self, calls: list[Call], outputs: dict[str, str]) -> None:
        """Outputs keep their names. Any other tensor is named after its layer."""
        names = layer_names([(call.module, call.name) for call in calls])
        owners = {tensor: name for name, tensor in reversed(outputs.items()) if tensor in self._types}
        lasts = dict(zip(names, calls, strict=True))
        taken = {*self.tensors, *outputs}
        self._renamed: dict[str, str] = {}
        for name, call in zip(names, calls, strict=True):
            for result in filter(None, call.results):
                own = name if lasts[name] is call and len(call.results) == 1 else f"{call.module}.{result}".lstrip(".")
                own = f"{own}#0" if own in taken else own
                self._renamed[result] = owners.get(result, own)
                taken.add(own)
        copies = [
            Call("aten.alias" if tensor in self._types else "aten.scalar_tensor", [Reference(tensor)], {}, [name])
            for name, tensor in outputs.items()
            if self._renamed.get(tensor) != name
        ]
        for name, call in zip(names, calls, strict=True):
            self._add_layer(name, call, [self._renamed.get(result, "") for result in call.results])
        for call in copies:
            self._add_layer(call.results[0], dataclasses.replace(call, results=[""]), call.results)
        self.outputs = list(outputs)

    def _add_layer(self, name: str, call: Call, outputs: Sequence[str]) -> None:
        inputs = [self._renamed.get(tensor, tensor) for tensor in referenced(call.arguments)]
        attrs = {
            key: item
            for key, item in ({f"argument {place}": arg for place, arg in enumerate(call.args)} | call.keywords).items()
            if all(isinstance(leaf, int | float | str) for leaf in flattened(item))
        }
        self.layers.append(Layer(call.op, name, inputs, outputs, attrs, call))

    def _keep_state(self, state: Mapping[str, str]) -> None:
        sharing = Counter(self._archive.storage_of(key) for key in set(self._stored.values()) if key in self.tensors)
        for key, tensor in state.items():
            if sharing[self._archive.storage_of(key)] > 1:
                raise UnsupportedError(f"it changes '{key}' in place, which shares its memory with another buffer")
            self.state[key] = Variable(self._renamed.get(tensor, tensor), np.array(self.tensors[key].stored))

    def accept_inputs(self, inputs: Mapping[str, Value]) -> None:
        self._sizes.accept(inputs)

    def knows(self, layer: Layer) -> bool:
        return layer.op in reads or (functional_twin(layer.op) or "") in reads

    def explain(self, failed: Sequence[Layer]) -> str | None:
        is_old_lstm = self.details["producer"].startswith("torch 2.9") and any(
            layer.op == "aten.lstm.input" for layer in failed
        )
        return (
            "torch 2.9 traces an LSTM's last states with an axis too many; export it with 2.13 or later"
            if is_old_lstm
            else None
        )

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
        kinds = [item.dtype for item in (*recorded, *inputs) if isinstance(item, TensorType | Value)]
        require(all(dtype.kind != "c" for dtype in kinds), "complex numbers are not supported")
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
        results = reads.translate(b, twin or call.op, args, keywords, views=self._views, **offered)
        return [b.cast(results[0], kind.dtype)] if twin and kind else results

    def _hold_to_record(self, b: Builder, result: Value, kind: TensorType) -> None:
        recorded = self._sizes.shape_of(kind)
        if result.dtype != kind.dtype or not compatible(result.dims, with_open_sizes(recorded)):
            raise UnsupportedError(
                f"it is read as giving {result.dtype} {format_shape(result.dims)}, "
                f"but PyTorch gave {kind.dtype} {format_shape(with_open_sizes(recorded))}"
            )
        if result.producer in b.created:
            # PyTorch knows more of open sizes than our inference does.
            pairs = zip(result.dims or with_open_sizes(recorded), recorded, strict=True)
            result.dims = tuple(own if isinstance(own, int) or dim is None else dim for own, dim in pairs)

    def finish(self, graph: Graph) -> None:
        self._views.finish(graph)
        has_bfloat16 = any(kind.stored_dtype == BFLOAT16 for kind in self._types.values())
        nodes = {own: node for node, own in self._renamed.items() if "#" not in node and "/" not in node}
        graph.metadata[METADATA] = Names(nodes, self._finals, has_bfloat16)
        graph.example_sizes = self._sizes.examples
        graph.notes += self._notes
        if has_bfloat16:
            graph.notes.append("bfloat16 is read as float32, also in inputs and outputs")
        if assumptions := self._sizes.assumptions():
            graph.notes.append(
                f"it was exported only for sizes where {'; '.join(assumptions[:_MOST_TOLD])}"
                + f"; and {len(assumptions) - _MOST_TOLD} more conditions hold" * (len(assumptions) > _MOST_TOLD)
            )
