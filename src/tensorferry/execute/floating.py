"""The float executor: any graph, at any stage, in ONNX Runtime. Quantization is simulated by rounding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensorferry.errors import UnsupportedError, first_line
from tensorferry.execute.runtime import Runtime
from tensorferry.execute.samples import StreamSample
from tensorferry.execute.session import open_session, session_name
from tensorferry.ir import Array, Builder, Graph, Node, Quantization, Value
from tensorferry.ir.naming import unique_names
from tensorferry.ir.onnx import protos
from tensorferry.ir.semantics.registry import OPERATORS
from tensorferry.ir.types import OPSET

_FED_FROM = 4096
"""Constants with more elements are fed like inputs, which spares two copies of each."""


class ExecutionError(UnsupportedError):
    """The graph cannot be run, or not on these inputs."""


class InvalidGraphError(ExecutionError):
    """The graph breaks ONNX's rules, as opposed to needing a kernel that ONNX Runtime lacks."""


class FloatExecutor(Runtime):
    """Computes `fetch`, by default the outputs. `optimize` trades a slower start and exact operators for speed."""

    def __init__(self, graph: Graph, fetch: Iterable[Value] | None = None, *, optimize: bool = False) -> None:
        self.name = session_name()
        self.graph = graph
        self.fetch = list(graph.outputs if fetch is None else fetch)
        self._tracer: FloatExecutor | None = None
        plain, twins = graph.clone()
        plain.set_outputs(twins[value] for value in self.fetch)
        _spell_out(plain)
        names = unique_names(plain)
        self._constants = {} if optimize else _feed_large_constants(plain, names)
        self._sources = [names[twins[value]] for value in graph.sources]
        self._sinks = [names[value] for value in plain.sinks]
        opset = max([OPSET, *(node.attrs.get(protos.LATER_OPSET, 0) for node in plain.nodes)])
        model = protos.model_proto(plain, opset, names=names)
        try:
            self._session = open_session(model, optimize=optimize)
        except Exception as error:
            kind = InvalidGraphError if type(error).__name__ == "InvalidGraph" else ExecutionError
            raise kind(f"ONNX Runtime cannot load the graph: {first_line(error)}") from None
        self.reset()

    def reset(self) -> None:
        self._state = [entry.value.to_real(entry.initial) for entry in self.graph.state]
        self._next_place: int | None = None
        if self._tracer:
            self._tracer.reset()

    def evaluate(self, inputs: Sequence[Array]) -> list[Array]:
        """One call on real numbers, whether or not the inputs and the fetched values are quantized."""
        if isinstance(inputs, StreamSample) and self.graph.state:
            for earlier in inputs.lead_in:
                self.evaluate(earlier)
            if inputs.place != self._next_place:
                self._state = list(map(_rounded, (entry.value for entry in self.graph.state), inputs.state))
            self._next_place = inputs.place + 1
        arrays = [*map(_rounded, self.graph.inputs, inputs), *self._state]
        feed = {**self._constants, **dict(zip(self._sources, arrays, strict=True))}
        try:
            results: list[Array] = self._session.run(self._sinks, feed)
        except Exception as error:
            raise ExecutionError(f"the graph does not run on these inputs: {first_line(error)}") from None
        self._state = results[len(self.fetch) :]
        return results[: len(self.fetch)]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        results = self.evaluate(list(map(Value.to_real, self.graph.inputs, inputs)))
        return list(map(Value.to_stored, self.fetch, results))

    def trace(self, inputs: Sequence[Array]) -> dict[str, Array]:
        if self._tracer is None:
            results = [value for node in self.graph.nodes for value in node.outputs]
            self._tracer = FloatExecutor(self.graph, [v for v in results if v.name and (v.uses or v.is_output)])
        return {value.name: array for value, array in zip(self._tracer.fetch, self._tracer.run(inputs), strict=True)}


def _rounded(value: Value, real: Any) -> Any:
    return real if value.container is not None else np.asarray(value.to_real(value.to_stored(real)), value.dtype)


def _feed_large_constants(graph: Graph, names: dict[Value, str]) -> dict[str, Array]:
    large = [value for value in names if value.is_constant and value.elements > _FED_FROM and value.dtype == "float32"]
    feed = {names[value]: np.require(value.stored, requirements=["C", "A"]) for value in large}
    for value in large:
        value.data = None
    graph.inputs += large
    return feed


def _spell_out(graph: Graph) -> None:
    """Leave only ONNX's operators on plain tensors. Every value stays the object that it is."""
    nodes = graph.nodes
    if foreign := [str(node) for node in nodes if node.is_opaque and node.op.partition("::")[0] not in graph.opsets]:
        raise ExecutionError("only their own runtime can run these operators:", problems=foreign)
    for entry in graph.state:
        entry.initial = entry.value.to_real(entry.initial)
    for value in graph.values:
        quant, real = value.quant, value.array if value.is_constant else None
        value.quant, value.data = None, real
        if quant and value.producer:
            _round_result(value.producer, value, quant)
    while nodes:
        node = nodes.pop()
        if node.op in OPERATORS or is_narrow_select(node):
            b = Builder(node.name)
            results = b.expand(node) if node.op in OPERATORS else [_select_in_int32(b, *node.inputs)]
            for output, result in zip(node.outputs, results, strict=False):
                Node("Identity", [result], {}, [output], node.name)
            node.unlink()
            nodes += b.created


def is_narrow_select(node: Node) -> bool:
    """ONNX Runtime has no Where for these types."""
    return node.op == "Where" and node.output.dtype.name in ("bool", "int8", "int16", "uint16")


def _select_in_int32(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return b.cast(b.Where(condition, b.cast(x, "int32"), b.cast(y, "int32")), x.dtype)


def _round_result(node: Node, value: Value, quant: Quantization) -> None:
    """QuantizeLinear would do, but it lacks 32-bit integers and ONNX Runtime fuses it."""
    scale, zero_point = quant.broadcast(len(value.dims or ()))
    low, high = ((limit - zero_point).astype(np.float32) for limit in quant.limits)
    divisor = np.where(scale > 0, scale, np.float32(1))
    x = value.detached()
    node.outputs[node.outputs.index(value)], x.producer, x.name = x, node, ""
    for op, operands in (("Div", [divisor]), ("Round", []), ("Max", [low]), ("Min", [high])):
        x = Node(op, [x, *map(Value.constant, operands)], {}, [Value("", value.dtype, value.dims)], node.name).output
    Node("Mul", [x, Value.constant(scale)], {}, [value], node.name)


def evaluate_constants(node: Node) -> list[Value] | None:
    """The results of a node whose inputs are all constants, if ONNX Runtime can tell them."""
    outputs = [value.detached() for value in node.outputs]
    Node(node.op, [value and value.detached() for value in node.arguments], node.attrs, outputs)
    try:
        arrays = FloatExecutor(Graph([], outputs)).run([])
    except ExecutionError:
        return None
    if any(np.asarray(array).dtype != value.stored_dtype for array, value in zip(arrays, outputs, strict=True)):
        return None
    return [Value.constant(array, quant=value.quant) for array, value in zip(arrays, outputs, strict=True)]
