"""Which operators run on integers, and which tensor's range each rounding takes."""

from __future__ import annotations

from collections.abc import Mapping

from tensorferry.ir import Graph, Node, Value
from tensorferry.ir.ops.fused_lstm import FUSED_LSTM
from tensorferry.ir.semantics.arguments import clamp_bounds, keeps_quantization
from tensorferry.ir.semantics.families import BROADCASTING, LOOPS
from tensorferry.ir.semantics.recurrence import CELL, HIDDEN
from tensorferry.quantization.plan.carried import wide_tensors
from tensorferry.quantization.plan.preparation import has_kernel
from tensorferry.quantization.schemes import Scheme

Exceptions = Mapping[str, Scheme | None]
"""The operators that do not follow the model's scheme, by the name of their result. None stands for float."""


def operands(node: Node) -> list[Value]:
    """The inputs that an integer kernel takes as activations, whether they are computed or constant."""
    if node.op in LOOPS:
        return list(filter(None, map(node.argument, (0, HIDDEN, CELL))))
    has_several = node.op in BROADCASTING or node.op in ("Concat", "MatMul")
    return [value for value in node.inputs[: None if has_several else 1] if value.dtype == "float32"]


def layer_name(node: Node) -> str:
    return node.name or node.output.label


def fused_clamp(scheme: Scheme, node: Node) -> Node | None:
    """The ReLU, or its kin, that the kernel of `node` applies before it rounds."""
    after = node.output.sole_consumer
    return after if after and node.op in scheme.fusing and clamp_bounds(after) in scheme.clamps else None


def signal_nodes(graph: Graph) -> list[Node]:
    """The nodes that work on the data. Sizes and indices may be floats on their way, and must stay exact."""
    nodes, varying, needed = graph.nodes, set(graph.sources), set(graph.sinks)
    for node in nodes:
        if node.op not in ("Shape", "Size") and not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    for node in reversed(nodes):
        is_index = node.op == "Cast" and node.output.dtype.kind != "f" and not node.output.is_output
        if not is_index and not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
    return [node for node in nodes if node.output in varying and not needed.isdisjoint(node.outputs)]


class Placement:
    def __init__(self, graph: Graph, scheme: Scheme, exceptions: Exceptions) -> None:
        self.graph, self.scheme = graph, scheme
        self.schemes: dict[Node, Scheme] = {}
        """The scheme of each operator that runs on integers."""
        self.fused: set[Value] = set()
        """The results that go into a clamp before they are rounded."""
        self.dynamic: dict[Node, Scheme] = {}
        """The layers that have integer weights between float tensors."""
        self._movers: list[Node] = []
        exceptions = {**scheme.exceptions, **exceptions}
        nodes = signal_nodes(graph)
        loops = {node for node in nodes if node.op in LOOPS and _is_on_integers(node, scheme, exceptions)}
        self.wide = wide_tensors(graph, loops, not scheme.needs_integer_outputs) if scheme.wider else set()
        """The tensors around recurrent layers that have 16 bits in a scheme of 8."""
        for node in nodes:
            self._place(node, exceptions)
        next_call = {entry.updated: entry.value for entry in graph.state}
        for node in self._movers[::-1] * (2 if graph.state else 1):  # A state's readers come before its writer.
            read = [*node.outputs, *(next_call[value] for value in node.outputs if value in next_call)]
            readers = [self.scheme_at(reader, value) for value in read for reader in value.uses]
            if readers and readers[0] and all(other is readers[0] for other in readers):
                is_table = node.inputs[0].is_constant  # Like other weights, it is not widened for its readers.
                self.schemes[node] = scheme if is_table else readers[0]

    def _place(self, node: Node, exceptions: Exceptions) -> None:
        own = exceptions.get(node.output.name, self.scheme)
        before = node.inputs[0].producer
        if before and fused_clamp(self.scheme, before) is node:
            own = self.schemes.get(before)
            self.fused.update(node.inputs[:1] if own else ())
        if own and not own.activations:
            self.dynamic[node] = own
            return
        if not own or not has_kernel(own, node):
            return
        is_carrying = node.op not in LOOPS and not self.wide.isdisjoint(node.outputs)
        if keeps_quantization(node) and (inherited := self.scheme_of(node.inputs[0])):
            self.schemes[node] = inherited
        elif is_carrying and (keeps_quantization(node) or node.op in own.joining):
            self.schemes[node] = own.wider or own
        elif not keeps_quantization(node):
            self.schemes[node] = own
        else:
            self._movers.append(node)  # Moving floats is worth no rounding, unless integers are wanted next.

    def inherits(self, node: Node) -> bool:
        """Whether the result has the scale of the first input."""
        return keeps_quantization(node) or node.op in self.schemes[node].keeping_scale

    def joins(self, node: Node) -> bool:
        """Whether the operands have the scale of the result."""
        return node.op in self.schemes[node].joining and not keeps_quantization(node)

    def onward(self, value: Value) -> list[Value]:
        """`value`, and the tensors that it only passes into, through operators that select.

        Whatever lies outside the range of the last is dropped or clamped on the way, so no integer is spent on it.
        """
        chain = [value]
        if value.produced_by(FUSED_LSTM):  # Its result is also its state, all of which the next step reads.
            return chain
        while value.producer and (node := value.sole_consumer) and node in self.schemes and len(node.outputs) == 1:
            selects = keeps_quantization(node) or self.joins(node) or clamp_bounds(node)
            if not selects or value not in operands(node):
                break
            chain.append(value := node.output)
        return chain

    def owner(self, value: Value) -> Value:
        """The tensor at which the rounding that `value` has is chosen."""
        while (node := value.producer) and node in self.schemes and self.inherits(node):
            value = node.inputs[0]
        return value.consumers[0].output if value in self.fused else value

    def layers(self) -> dict[str, list[Node]]:
        """The integer operators of each of the source's layers that round. A fused clamp counts to the layer before."""
        found: dict[str, list[Node]] = {}
        for node in self.schemes:
            if not keeps_quantization(node) and node.inputs[0] not in self.fused:
                found.setdefault(layer_name(node), []).append(node)
        return found

    def rounded(self) -> list[Value]:
        """The tensors whose range must be known."""
        found: list[Value] = []
        for node, scheme in self.schemes.items():
            computed = [value for value in operands(node) if not value.is_constant]
            entering = [value for value in computed if self.scheme_of(value) is not self.scheme_at(node, value)]
            found += [] if self.joins(node) else entering
            if not self.inherits(node) and node.op not in scheme.fixed_ranges:
                found += node.outputs if node.op in LOOPS else [node.output]
        return list(dict.fromkeys(self.onward(value)[-1] for value in found))

    def scheme_of(self, value: Value) -> Scheme | None:
        return self.scheme_at(value.producer, value) if value.producer else None

    def scheme_at(self, node: Node, value: Value) -> Scheme | None:
        """That of one of an operator's tensors. A recurrent layer may have some of either width."""
        own = self.schemes.get(node)
        return own.wider or own if own and node.op in LOOPS and value in self.wide else own


def _is_on_integers(node: Node, scheme: Scheme, exceptions: Exceptions) -> bool:
    own = exceptions.get(node.output.name, scheme)
    return bool(own and own.activations and has_kernel(own, node))
