"""The tensors and operators of one subgraph."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from tensorferry.formats.tflite import blocks, schema
from tensorferry.formats.tflite.builtins import builtin, kind_of, tensors_of, version_of
from tensorferry.formats.tflite.integers import has_hybrid_kernel, in_float
from tensorferry.formats.tflite.kept import Kept
from tensorferry.formats.tflite.narrowing import is_idle_cast, narrow_operator, narrow_value
from tensorferry.formats.tflite.packing import Container
from tensorferry.formats.tflite.schema import CUSTOM, fb
from tensorferry.formats.tflite.writes import fused_lstm, writes
from tensorferry.formats.tflite.writes.table import Callee, OperatorTable, Variable, as_int32, ints
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Graph, Node, Shape, State, Value
from tensorferry.ir.dims import Dim, open_dim
from tensorferry.ir.float16 import as_half
from tensorferry.ir.naming import Namer, assign_names
from tensorferry.ir.semantics.arguments import is_hybrid
from tensorferry.ir.types import INT32
from tensorferry.rewrite.lower.legalize import lower_to_channels_last


class SubgraphWriter:
    def __init__(
        self, container: Container, default_shapes: Mapping[str, Shape] = {}, table: OperatorTable = writes
    ) -> None:
        self._container, self._default_shapes, self._table = container, default_shapes, table
        self.widened: set[str] = set()
        """The types of the weights that the runtime made it store as float32."""
        self.subgraph = fb.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self._indices: dict[Value, int] = {}
        self._as_float: dict[Value, Value] = {}
        self._namer, self._named, self._owner = Namer(), set[Value](), "tensor"
        self._named_for_callers: set[int] = set()
        self._halves = False
        self._stated_sizes: dict[Dim, Dim] = {}
        """For the open sizes of what a loop carries, which must be stated alike in every graph that has them."""

    def write_graph(self, graph: Graph, kept: Kept | None) -> None:
        self._halves, self._named = graph.half_weights, set(graph.values)
        for value in self._named:
            self._namer(value.name)
        self.subgraph.inputs = [self.tensor(value) for value in graph.inputs]
        nodes = self._table.translate_graph(graph)
        in_place = {
            entry.value for entry in graph.state if (node := entry.updated.producer) and _updates(nodes[node], entry)
        }
        for value in (entry.value for entry in graph.state if entry.value in in_place):
            self.subgraph.tensors[self.tensor(value)].isVariable = True
        resources = [entry for entry in graph.state if entry.value not in in_place]
        handles = self._read_variables(resources, kept)
        for node, operator in nodes.items():
            self._owner = node.name or node.output.name
            if operator.op == "WHILE" and not operator.native:
                self._state_sizes_as_in(node.inputs[0])
            self.add(self._with_float_constants(node, operator))
        for entry, handle in zip(resources, handles, strict=True):
            self.add(Emit("ASSIGN_VARIABLE", [handle, entry.updated]))
        self.subgraph.outputs = [self.tensor(value) for value in graph.outputs]

    def _state_sizes_as_in(self, value: Value) -> None:
        self._stated_sizes |= zip(value.shape, self._default_shapes.get(value.name, value.shape), strict=True)

    def _write_callee(self, callee: Callee) -> int:
        """Gives the index of the subgraph."""
        graph, writer = callee.build(), SubgraphWriter(self._container, table=self._table)
        lower_to_channels_last(graph, self._table.is_legal)
        self._table.require_legal(graph)
        assign_names(graph)
        # LiteRT does not copy at each step what is both an input and an output, which a `Graph` cannot say.
        graph.outputs = [alias.inputs[0] if (alias := y.produced_by("Identity")) else y for y in graph.outputs]
        graph.half_weights, writer._stated_sizes = self._halves, self._stated_sizes
        writer.write_graph(graph, None)
        writer.subgraph.name = f"{self._owner}/{callee.role}"
        self.widened |= writer.widened
        self._container.subgraphs.append(writer.subgraph)
        return len(self._container.subgraphs) - 1

    def _with_float_constants(self, node: Node, operator: Emit) -> Emit:
        values = [value for value in (*tensors_of(operator), *operator.outputs) if value]
        if operator.native or any(value.quant and not value.is_constant for value in values):
            return operator
        is_lookup = node.op == "Gather" and node.inputs[0].quant and node.inputs[0].quant.axis is None
        if is_lookup and (self._table.has_fallback or self._table.takes(_lookup(node, operator))):
            return _lookup(node, operator)
        has_kernel = is_hybrid(node) and has_hybrid_kernel(node, operator) and self._table.takes(operator)
        weights = node.inputs[1] if has_kernel else None
        if weights is None and any(value.quant for value in values):
            operator.version = self._table.translate(in_float(node)).version
        operator.inputs = [
            self._float(item) if isinstance(item, Value) and item is not weights else item for item in operator.inputs
        ]
        return operator

    def _float(self, value: Value) -> Value:
        """Small weights stay small in the file, and are widened when the model loads, if its runtime can do that."""
        if not value.is_constant or value.dtype != "float32":
            return value
        if value not in self._as_float:
            widening = self._widening(value, Value(f"{value.name}/float", shape=value.dims))
            if widening and self._table.widens(widening):
                self.add(widening)
                self._as_float[value] = widening.outputs[0]
            else:
                self.widened.update(["integer" if value.quant else "float16"] if widening else [])
                self._as_float[value] = Value.constant(value.array, value.name) if value.quant else value
        return self._as_float[value]

    def _widening(self, value: Value, result: Value) -> Emit | None:
        if not (quant := value.quant):
            half = as_half(value) if self._halves else None
            if half is None:
                return None
            return Emit("DEQUANTIZE", [Value.constant(half, f"{value.name}/half")], outputs=[result])
        if quant.block_size:
            return blocks.widened(value, result)
        if quant.bits == 8 and kind_of(value) in builtin("DEQUANTIZE").versions:
            return Emit("DEQUANTIZE", [value], outputs=[result], version=1 if quant.axis is None else 5)
        return None

    def _read_variables(self, state: list[State], kept: Kept | None) -> list[Value]:
        """Variables that the source had keep their handles, and the subgraph that gives them their start."""
        known = kept.handles if kept and kept.initializers else {}
        starts = list(kept.initializers) if kept else []
        if fresh := [entry for entry in state if entry.value.name not in known]:
            start = SubgraphWriter(self._container, table=self._table)
            for entry in fresh:
                initial = Value.constant(entry.initial, entry.value.name, quant=entry.value.quant)
                start.add(Emit("ASSIGN_VARIABLE", [start._handle(entry, None), initial]))
            starts.append(len(self._container.subgraphs))
            self._container.subgraphs.append(start.subgraph)
        for index in starts:
            self.add(Emit("CALL_ONCE", [], {"init_subgraph_index": index}))
        handles = [self._handle(entry, known.get(entry.value.name)) for entry in state]
        for entry, handle in zip(state, handles, strict=True):
            self.add(Emit("READ_VARIABLE", [handle], outputs=[entry.value]))
        return handles

    def _handle(self, entry: State, options: Any) -> Value:
        handle = Value(f"{entry.value.name}/handle", "int32", ())
        self.subgraph.tensors[self.tensor(handle)].type = fb.TensorType.RESOURCE
        names = {
            "container": options.container if options else "",
            "shared_name": options.sharedName if options else entry.value.name,
        }
        self.add(Emit("VAR_HANDLE", [], names, [handle]))
        return handle

    def add(self, emit: Emit) -> None:
        for operator in emit.flattened():
            self._add_one(operator)

    def _add_one(self, operator: Emit) -> None:
        inputs = [self.tensor(value) if value else -1 for value in tensors_of(operator)]
        stored = operator
        if not self._table.has_int64:
            if is_idle_cast(operator) and self._share_tensor(inputs[0], operator.outputs[0]):
                return
            stored = narrow_operator(operator)
        outputs = [self.tensor(value) for value in operator.outputs]
        written = self._verbatim(operator.native, outputs) if operator.native else self._builtin(stored)
        written.inputs, written.outputs = inputs, outputs
        self.subgraph.operators.append(written)

    def _share_tensor(self, index: int, copy: Value) -> bool:
        """Inputs and outputs each need a tensor of their own, for their names."""
        if copy.is_output:
            if index in self._named_for_callers or self.subgraph.tensors[index].buffer:
                return False
            self.subgraph.tensors[index].name = copy.name
            self._named_for_callers.add(index)
        self._indices[copy] = index
        return True

    def _builtin(self, operator: Emit) -> Any:
        if operator.op.startswith(CUSTOM):
            code = self._container.code(fb.BuiltinOperator.CUSTOM, 1, operator.op.removeprefix(CUSTOM).encode())
            return fb.OperatorT(opcodeIndex=code, customOptions=list(flexbuffers.Dumps(operator.attrs)))
        facts = builtin(operator.op)
        written = fb.OperatorT(opcodeIndex=self._container.code(facts.code, version_of(operator)))
        written.intermediates = list(map(self.tensor, fused_lstm.intermediates_of(operator))) or None
        if facts.options and (operator.attrs or operator.op not in ("CAST", "RESHAPE")):
            written.builtinOptionsType = getattr(fb.BuiltinOptions, facts.options)
            attrs = {key: self._write_callee(x) if isinstance(x, Callee) else x for key, x in operator.attrs.items()}
            written.builtinOptions = schema.attrs_as_options(facts.options, attrs)
        return written

    def _verbatim(self, verbatim: Any, outputs: list[int]) -> Any:
        written = copy.copy(verbatim.operator)
        written.opcodeIndex, written.debugMetadataIndex = self._container.code_like(verbatim.code), -1
        written.intermediates = [len(self.subgraph.tensors) + i for i in range(len(verbatim.intermediates))] or None
        for tensor in map(copy.copy, verbatim.intermediates):
            tensor.buffer = 0
            self.subgraph.tensors.append(tensor)
        for index, kind in zip(outputs, verbatim.types, strict=True):
            self.subgraph.tensors[index].type = kind
        return written

    def tensor(self, value: Value) -> int:
        if value not in self._indices:
            described = self._describe(value)
            self._indices[value] = len(self.subgraph.tensors)
            self.subgraph.tensors.append(described)
            if value.is_output or (value in self._named and not value.producer):
                self._named_for_callers.add(self._indices[value])
        return self._indices[value]

    def _describe(self, value: Value) -> Any:
        name = value.name if value in self._named else self._namer(value.name or f"{self._owner}/operand")
        value = value if self._table.has_int64 else narrow_value(value)
        stated = self._default_shapes.get(value.name) or [self._stated_sizes.get(dim, dim) for dim in value.dims or ()]
        tensor = fb.TensorT(
            np.array([dim if isinstance(dim, int) else 1 for dim in stated], np.int32),
            name=name,
            isVariable=isinstance(value, Variable),
            hasRank=value.dims is not None,
        )
        if value.dims and not value.is_static:
            tensor.shapeSignature = np.array([dim if isinstance(dim, int) else -1 for dim in value.dims], np.int32)
        if value.is_constant:
            tensor.type, data = schema.encode(value)
            tensor.buffer = self._container.add_array(data)
        else:
            tensor.type = schema.type_of(value.stored_dtype)
        if (quant := value.quant) and quant.block_size:
            scales = self.tensor(Value.constant(quant.scale.astype(np.float16), f"{name}/scales"))
            tensor.quantization = fb.QuantizationParametersT(
                detailsType=fb.QuantizationDetails.BlockwiseQuantization,
                details=fb.BlockwiseQuantizationT(scales, -1, quant.block_size),
            )
        elif quant:
            parameters = {
                "scale": quant.scale.reshape(-1),
                "zeroPoint": quant.zero_point.reshape(-1),
                "quantizedDimension": quant.axis or 0,
            }
            tensor.quantization = fb.QuantizationParametersT(**parameters)
        return tensor


def _lookup(node: Node, gather: Emit) -> Emit:
    """A Gather from a table with one scale, of which only the rows that are taken become floats."""
    (table, ids), y = node.inputs, node.output
    assert table.quant
    if (
        table.quant.bits == 8
        or node.attrs["axis"]
        or table.rank != 2
        or table.size(1) % 2
        or not table.quant.is_symmetric
    ):
        rows = Value("", shape=y.dims, quant=table.quant)
        return Emit("DEQUANTIZE", [Emit("GATHER", gather.inputs, gather.attrs, [rows])], outputs=[y])
    count = ids.elements if ids.is_static else open_dim()
    listed = Emit("RESHAPE", [as_int32(ids), ints([-1])], outputs=[Value("", INT32, [count])])
    found = Emit("EMBEDDING_LOOKUP", [listed, table], outputs=[Value(shape=[count, table.size(1)])], version=4)
    if sum(isinstance(dim, str) for dim in y.shape) <= 1:
        return Emit("RESHAPE", [found, ints([dim if isinstance(dim, int) else -1 for dim in y.shape])], outputs=[y])
    sizes = Emit("SHAPE", [ids], {"out_type": schema.type_of(INT32)}, [Value("", INT32, [ids.rank])])
    shape = Emit("CONCATENATION", [sizes, ints([table.size(1)])], {"axis": 0}, [Value("", INT32, [y.rank])])
    return Emit("RESHAPE", [found, shape], outputs=[y])


def _updates(operator: Emit, entry: State) -> bool:
    """Whether the operator itself leaves the new state in the variable."""
    has_variables = bool(operator.native) or operator.op == fused_lstm.OPERATOR
    return has_variables and entry.value in operator.inputs and entry.updated not in operator.outputs
