"""Reads TFLite. An operator that has no translation is opaque, and can still be written back to TFLite."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from tensorferry.errors import InvalidModelError, TensorferryError, UnsupportedError, require
from tensorferry.formats.io.files import map_file
from tensorferry.formats.reading.operators import lists
from tensorferry.formats.reading.operators.complex_numbers import is_complex
from tensorferry.formats.reading.source import Layer, Source, Variable
from tensorferry.formats.tflite import IDENTIFIER, schema
from tensorferry.formats.tflite.flex import FLEX, node_attributes
from tensorferry.formats.tflite.kept import Kept, Verbatim, boundary_of
from tensorferry.formats.tflite.reads import reads
from tensorferry.formats.tflite.reads.complex_numbers import translate_complex
from tensorferry.formats.tflite.runtimes.survey import problems_by_runtime
from tensorferry.formats.tflite.schema import CUSTOM, DOMAIN, fb, indices, operator_name, tensor_value
from tensorferry.formats.tflite.stand_ins import WHY_OPAQUE, StandIn, held_by
from tensorferry.ir import Builder, Graph, Value, limits
from tensorferry.ir.graph import RAW_INPUT
from tensorferry.ir.naming import Namer
from tensorferry.ir.nodes import REFUSAL
from tensorferry.ir.ops import control
from tensorferry.ir.types import compatible
from tensorferry.rewrite.boundary import store_as
from tensorferry.rewrite.folding import fold_built

ALIAS = "ALIAS"
_LARGEST_OPTIONS = 4096


def read_tflite(path: Path, signature: str | None) -> TFLiteSource:
    data = map_file(path)
    if data[4:8] != IDENTIFIER:
        raise InvalidModelError("it is no TFLite file")
    model = fb.ModelT.InitFromPackedBuf(data)
    if not model.subgraphs:
        raise InvalidModelError("it has no graph")
    chosen = _choose_signature(model, signature)
    buffers = [_buffer(data, buffer) for buffer in model.buffers or ()]
    return TFLiteSource(Kept(path, model, chosen.subgraphIndex if chosen else 0, buffers, chosen))


class TFLiteSource(Source):
    def __init__(self, kept: Kept, is_called: bool = False) -> None:
        super().__init__()
        self._kept, self._is_called, model, chosen = kept, is_called, kept.model, kept.signature
        self._called: dict[int, TFLiteSource] = {}
        self._is_verbatim = False
        self._subgraph = subgraph = model.subgraphs[kept.subgraph]
        self._namer = Namer()
        tensors, boundary = subgraph.tensors or [], [*indices(subgraph.inputs), *indices(subgraph.outputs)]
        order = dict.fromkeys([*boundary, *range(len(tensors))])
        self._names = {
            i: self._namer((tensors[i].name or b"").decode(errors="replace") or f"tensor_{i}") for i in order
        }
        self._names[-1] = ""
        self.tensors = {
            self._names[i]: tensor_value(subgraph, tensor, self._names[i], kept.buffers)
            for i, tensor in enumerate(tensors)
        }
        self.inputs = [self._names[i] for i in indices(subgraph.inputs)]
        self.outputs = [self._names[i] for i in indices(subgraph.outputs)]
        self._kept.default_shapes = {self._names[i]: indices(tensors[i].shape) for i in indices(subgraph.inputs)}
        for entry in (*(chosen.inputs or ()), *(chosen.outputs or ())) if chosen else ():
            self._kept.keys[self._names[entry.tensorIndex]] = entry.name.decode(errors="replace")
        self.details = {
            "description": (model.description or b"").decode(errors="replace"),
            "signatures": [(item.signatureKey or b"").decode(errors="replace") for item in model.signatureDefs or ()],
        }
        self._read_layers()
        self._mark_hybrid_weights()

    def _read_layers(self) -> None:
        """Variables become plain data flow: each read takes whatever was last assigned."""
        latest: dict[str, str] = {}
        handles: dict[str, str] = {}
        starts: dict[str, Value] = {}
        for operator in self._subgraph.operators or ():
            op = operator_name(self._kept.model.operatorCodes[operator.opcodeIndex])
            inputs, outputs = ([self._names[i] for i in indices(side)] for side in (operator.inputs, operator.outputs))
            if op == "CALL_ONCE":
                self._kept.initializers.append(operator.builtinOptions.initSubgraphIndex)
                starts |= self._start_values(self._kept.model.subgraphs[self._kept.initializers[-1]])
            elif op == "VAR_HANDLE":
                handles[outputs[0]] = self._variable_name(operator.builtinOptions)
            elif op == "ASSIGN_VARIABLE":
                latest[handles[inputs[0]]] = inputs[1]
            elif op == "READ_VARIABLE":
                name = handles[inputs[0]]
                starts.setdefault(name, self.tensors[outputs[0]])
                self.tensors.setdefault(name, self.tensors[outputs[0]].detached())
                self.layers.append(Layer(ALIAS, outputs[0], [latest.get(name, name)], outputs))
            elif not outputs or not handles.keys().isdisjoint(inputs):
                raise UnsupportedError(f"{op} acts on a resource in a way that is not supported")
            else:
                self._add_layer(op, operator, inputs, outputs, latest, starts)
        for name, start in starts.items():
            # Another signature may assign a variable that this one only reads.
            if name in self.tensors and (name in latest or len(self.details["signatures"]) > 1):
                declared = self.tensors[name]
                declared.dims = (
                    start.dims if start.is_constant else tuple(1 if isinstance(d, str) else d for d in declared.shape)
                )
                zeros = declared.to_stored(np.zeros(declared.static_shape, declared.dtype))
                self.state[name] = Variable(latest.get(name, name), start.stored if start.is_constant else zeros)
            elif name in self.tensors and start.is_constant:
                self.tensors[name] = start

    def _add_layer(
        self,
        op: str,
        operator: Any,
        inputs: list[str],
        outputs: list[str],
        latest: dict[str, str],
        starts: dict[str, Value],
    ) -> None:
        tensors = self._subgraph.tensors
        variables = [self._names[i] for i in indices(operator.inputs) if i >= 0 and tensors[i].isVariable]
        inputs = [latest.get(name, name) for name in inputs]
        for name in variables:
            starts[name] = self.tensors[name].detached()
            starts[name].data = None  # The runtime resets it, whatever its buffer holds.
            latest[name] = self._namer(f"{name}/updated")
            self.tensors[latest[name]] = starts[name]
        code = self._kept.model.operatorCodes[operator.opcodeIndex]
        intermediates = [tensors[i] for i in indices(operator.intermediates)]
        raw = Verbatim(
            code, operator, intermediates, len(variables), [tensors[i].type for i in indices(operator.outputs)]
        )
        attrs = _custom_attrs(operator) if op.startswith(CUSTOM) else schema.options_as_attrs(operator.builtinOptions)
        self.layers.append(Layer(op, outputs[0], inputs, [*outputs, *(latest[name] for name in variables)], attrs, raw))

    def _variable_name(self, options: Any) -> str:
        key = (options.container or b"", options.sharedName or b"")
        for name, known in self._kept.handles.items():
            if key == (known.container or b"", known.sharedName or b""):
                return name
        wanted = key[1].decode(errors="replace") or "variable"
        name = self._namer(f"{wanted}/state" if wanted in self.tensors else wanted)
        self._kept.handles[name] = options
        return name

    def _start_values(self, subgraph: Any) -> dict[str, Value]:
        handles, starts = {}, {}
        for operator in subgraph.operators or ():
            op = operator_name(self._kept.model.operatorCodes[operator.opcodeIndex])
            if op == "VAR_HANDLE":
                handles[operator.outputs[0]] = self._variable_name(operator.builtinOptions)
            elif op == "ASSIGN_VARIABLE":
                name = handles[operator.inputs[0]]
                starts[name] = tensor_value(subgraph, subgraph.tensors[operator.inputs[1]], name, self._kept.buffers)
                if not starts[name].is_constant:
                    raise UnsupportedError(f"the start value of the variable '{name}' is computed")
        return starts

    def verbatim(self) -> Source:
        copied = TFLiteSource(dataclasses.replace(self._kept, handles={}, initializers=[]))
        copied._is_verbatim = True
        return copied

    def has_stated_sizes(self, graph: Graph) -> bool:
        stated = {self._names[i]: tuple(indices(tensor.shape)) for i, tensor in enumerate(self._subgraph.tensors)}
        return all(compatible(value.dims, stated[value.name]) for value in graph.inputs)

    def runtime_problems(self) -> dict[str, list[str]]:
        return problems_by_runtime(self._kept.model, self._kept.buffers)

    def resolve(self, name: str) -> str:
        return next((tensor for tensor, key in self._kept.keys.items() if key == name), name)

    def translate(self, b: Builder, layer: Layer, inputs: list[Any]) -> Sequence[Value]:
        declared = [self.tensors[name] for name in layer.outputs]
        if layer.op == ALIAS:
            return inputs
        offered = {"declared": declared, "verbatim": layer.raw, "subgraph": self._subgraph_at}
        try:
            require(not self._is_verbatim, "it is copied")
            results = _translated(b, layer, inputs, **offered)
        except UnsupportedError as error:
            if self._is_called:
                raise UnsupportedError(f"it calls {layer}: {error.message}") from None
            outputs = [value.detached() for value in declared]
            for value in outputs:
                value.dims = None if value.dims == () and layer.op.startswith(CUSTOM) else value.dims
            return b.opaque(DOMAIN + layer.op, inputs, {"verbatim": layer.raw, REFUSAL: error.message}, outputs)
        if layer.op in ("DEQUANTIZE", "FAKE_QUANT"):
            return results  # Their numbers are floats that stay on a grid.
        values = [
            b.stored_as(new, old.quant) if isinstance(new, Value) else StandIn(old, new)
            for new, old in zip(results, declared, strict=False)
        ]
        if not self._is_called and any(isinstance(value, StandIn) for value in values):
            outputs = [
                new if isinstance(new, StandIn) else old.detached() for new, old in zip(values, declared, strict=True)
            ]
            b.opaque(DOMAIN + layer.op, inputs, {"verbatim": layer.raw, REFUSAL: WHY_OPAQUE}, outputs)
        return values

    def _subgraph_at(self, index: int) -> control.Subgraph:
        require(not self._is_called, "nested control flow is not supported")
        if index not in self._called:
            kept = Kept(self._kept.path, self._kept.model, index, self._kept.buffers)
            self._called[index] = TFLiteSource(kept, is_called=True)
        called = self._called[index]
        require(not called.state and not called._kept.handles, "it calls a graph that has variables")
        return called._build

    def _build(self, b: Builder, inputs: Sequence[Value], constants: dict[Any, Value]) -> list[Value]:
        """This graph, as a step of a loop or as a branch."""
        given = zip(self.inputs, inputs, strict=True)
        values = {name: b.requantize(value, self.tensors[name].quant) for name, value in given}

        def tensor(name: str) -> Value:
            require(name in values or self.tensors[name].is_constant, f"nothing produces '{name}'")
            return values.get(name) or constants.setdefault((self, name), self.tensors[name].detached())

        for layer in self.layers:
            own = Builder(b.name)
            results = self.translate(own, layer, [tensor(name) if name else None for name in layer.inputs])
            values.update(zip(layer.outputs, fold_built(own, list(results)), strict=False))
            b.created.update(own.created)
            require(len(b.created) <= limits.MOST_NODES, f"it unrolls to more than {limits.MOST_NODES:,} operators")
        return list(map(tensor, self.outputs))

    def finish(self, graph: Graph) -> None:
        for value in list(graph.outputs):
            if not self.tensors[value.name].quant:
                store_as(graph, value, None)
        for entry in graph.state:
            entry.updated.name = f"{entry.value.name}/updated"
        graph.half_weights = any(v.is_constant and v.dtype == "float16" for v in self.tensors.values())
        self._kept.boundary = boundary_of(graph)
        for named in self._kept.model.metadata or ():
            if named.name == RAW_INPUT.encode():
                graph.metadata[RAW_INPUT] = bytes(self._kept.buffers[named.buffer]).decode(errors="replace")
        graph.metadata["tflite"] = self._without_unrolled_graphs(graph)

    def _without_unrolled_graphs(self, graph: Graph) -> Kept:
        """A loop over lists is unrolled as it is read, but a runtime would refuse the Flex operators in its body."""
        calls = (control.LOOP, control.BRANCH, f"{DOMAIN}WHILE", f"{DOMAIN}IF")
        has_flex = any(layer.op.startswith(FLEX) for called in self._called.values() for layer in called.layers)
        if not has_flex or len(self.details["signatures"]) > 1 or any(node.op in calls for node in graph.nodes):
            return self._kept
        model = copy.copy(self._kept.model)
        empty = fb.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        model.subgraphs = [empty if index in self._called else each for index, each in enumerate(model.subgraphs)]
        return dataclasses.replace(self._kept, model=model)

    def _mark_hybrid_weights(self) -> None:
        """A kernel that is given integer weights and a float input quantizes that input."""
        for layer in self.layers:
            values = [self.tensors[name] for name in layer.inputs if name]
            if any(value.stored_dtype == "float32" and not value.is_constant for value in values):
                for value in values:
                    value.quant = (
                        value.quant.changed(is_hybrid=True) if value.quant and value.is_constant else value.quant
                    )


def _translated(b: Builder, layer: Layer, inputs: list[Any], **offered: Any) -> list[Any]:
    """Its results are values, complex tensors or lists."""
    op, attrs, operands = layer.op, layer.attrs, list(map(held_by, inputs))
    if op in ("IF", "WHILE"):
        return list(map(held_by, reads.translate(b, op, inputs, attrs, **offered)))
    meets_complex = any(map(is_complex, (*operands, *offered["declared"])))
    if op.startswith(FLEX) and (meets_complex or op.removeprefix(FLEX) in lists.OPERATORS):
        attrs = node_attributes(attrs["options"])
    if op.removeprefix(FLEX) in lists.OPERATORS:
        is_lost = any(isinstance(item, Value) and item.dtype.kind == "O" for item in operands)
        require(not is_lost, "its list comes from something that is not supported")
    else:
        require(not any(isinstance(item, lists.TensorList) for item in operands), "it is not supported on a list")
    return (translate_complex if meets_complex else reads.translate)(b, op, operands, attrs, **offered)


def _custom_attrs(operator: Any) -> dict[str, Any]:
    """Most custom operators keep a FlexBuffer map; the bytes of any other are its attribute `options`."""
    data = b"" if operator.customOptions is None else operator.customOptions.tobytes()
    with contextlib.suppress(Exception):
        if len(data) <= _LARGEST_OPTIONS and (root := flexbuffers.GetRoot(data)).IsMap:
            return dict(root.Value)
    return {"options": data} if data else {}


def _buffer(data: memoryview, buffer: Any) -> memoryview | None:
    if buffer.offset > 1:
        if buffer.offset + buffer.size > len(data):
            raise InvalidModelError("the file is cut short")
        return data[buffer.offset : buffer.offset + buffer.size]
    return None if buffer.data is None or not len(buffer.data) else memoryview(buffer.data)


def _choose_signature(model: Any, name: str | None) -> Any:
    signatures = {(item.signatureKey or b"").decode(errors="replace"): item for item in model.signatureDefs or ()}
    if name is None:
        return next((item for item in signatures.values() if item.subgraphIndex == 0), None)
    if name not in signatures:
        raise TensorferryError(f"it has no signature '{name}'", hint=f"it has {', '.join(signatures) or 'none'}")
    return signatures[name]
