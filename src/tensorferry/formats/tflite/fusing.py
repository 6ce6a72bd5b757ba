"""`--fused-lstm`: the LSTMs that fit the fused operator as both LiteRT and TFLite Micro have it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tensorferry.errors import Declined, require
from tensorferry.ir import Builder, Graph, Node, State, Value
from tensorferry.ir.ops import lstm
from tensorferry.ir.ops.fused_lstm import FUSED_LSTM, SWAP_TIME, has_plain_operands, joined_gates
from tensorferry.ir.semantics.families import RESHAPES
from tensorferry.ir.semantics.recurrence import CELL, HIDDEN, PEEPHOLES
from tensorferry.ir.walks import readers_of, source_of
from tensorferry.quantization.schemes import scheme_named
from tensorferry.rewrite.decompositions.recurrent import has_short_sequences, is_zeros, joined, kinds_of, operands_of
from tensorferry.rewrite.engine.passes import graph_pass
from tensorferry.rewrite.input_shapes import with_batch_axes_of_one
from tensorferry.rewrite.simplify import simplify

_RESET = (
    "the state of a fused LSTM stays between calls, so the caller must reset the variables before each new sequence: "
    "reset_all_variables() or ResetVariableTensors() in LiteRT, Reset() in TFLite Micro"
)


def with_fixed_batches(graph: Graph) -> Graph:
    """A variable has a fixed size. A batch that the inputs do not name is their first axis, unless that is time."""
    shapes = [dims for node in graph.nodes if node.op == "LSTM" and (dims := node.inputs[0].dims)]
    batches = {shape[1] for shape in shapes if isinstance(shape[1], str)}
    inputs = [value for value in graph.inputs if value.dims]
    if not batches <= {dim for value in inputs for dim in value.shape}:
        batches |= {dim for value in inputs if isinstance(dim := value.shape[0], str)} - {shape[0] for shape in shapes}
    return with_batch_axes_of_one(graph, lambda value, axis: value.shape[axis] in batches)


def fuse(graph: Graph, scheme: str | None) -> None:
    """Of a simplified graph. A TFLite source's own are written back as they are, unless they are to be calibrated."""
    is_calibrated = bool(scheme and scheme_named(scheme).activations)
    layers = [node for node in graph.nodes if node.op in ("LSTM", lstm.NAME)]
    if not layers:
        graph.notes.append("warning: --fused-lstm changes nothing, since no layer of the model is an LSTM operator")
    kept = [node for node in layers if node.op == lstm.NAME and (node.output.quant or not is_calibrated)]
    has_fused = fuse_lstms(graph, [node for node in layers if node not in kept])
    if has_fused:
        simplify(graph)
    if has_fused or kept:
        graph.notes.append(_RESET)


@graph_pass
def fuse_lstms(graph: Graph, layers: Sequence[Node]) -> Iterator[str]:
    """LSTM -> TFLite's fused operator for each direction"""
    for node in layers:
        try:
            (_fuse_standard if node.op == "LSTM" else _fuse_tflites_own)(graph, node)
        except Declined as error:
            note = f"warning: {node} is not fused, since {error.message}"
            graph.notes += [note] * (note not in graph.notes)
        else:
            graph.prune()
            yield node.name


def _fuse_standard(graph: Graph, node: Node) -> None:
    _require_plain(node)
    b, kinds, runs = Builder(node.name), kinds_of(node), []
    starts = [node.argument(HIDDEN), node.argument(CELL)]
    if all(not start or is_zeros(start) for start in starts):
        require(not graph.state, "it starts anew in each call, and a reset would clear the model's other state")
        require(not any(cell.uses or cell.is_output for cell in node.outputs[2:]), "its last cell state is used")
        state = []
    else:
        require(len(kinds) == 1, "it does not start from zeros")
        state = _own_state(graph, node, starts)
    for place, kind in enumerate(kinds):
        given, order = operands_of(b, node, place), {1: slice(None, None, -1)} if kind.is_reversed else {}
        assert given.weights
        bias = given.bias or Value.constant(np.zeros(given.recurrent.size(0), np.float32))
        x = b.slice(b.transpose(given.x, SWAP_TIME), order)  # Most models have the batch first outside the layer.
        y = _fused(graph, b, x, [given.weights, given.recurrent, bias], state)
        runs.append([b.transpose(b.slice(y, part), SWAP_TIME) for part in (order, {1: slice(-1, None)})])
    for old, new in zip(node.outputs, joined(b, runs), strict=False):
        graph.replace(old, b.requantize(new, old.quant))


def _require_plain(node: Node) -> None:
    x, peepholes = node.inputs[0], node.argument(PEEPHOLES)
    require(x.dtype == "float32", f"it computes in {x.dtype}")
    require(all(value.is_constant for value in node.arguments[1:4] if value), "its weights are computed")
    for kind in kinds_of(node):
        names = ", ".join(item.name for item in kind.activations)
        require(names.lower() == "sigmoid, tanh, tanh", f"its activations are {names}")
        require(not kind.clip, "it clips its gates")
        require(not kind.input_forget, "its input and forget gates are coupled")
    require(not peepholes or is_zeros(peepholes), "it has peepholes")
    require(not has_short_sequences(node), "it has a mask, or a length for each sequence")
    require(isinstance(x.shape[1], int), "its batch is open, which --inputs can fix")


def _fuse_tflites_own(graph: Graph, node: Node) -> None:
    b, attrs = Builder(node.name), node.attrs
    require(has_plain_operands(node) and attrs["fused_activation_function"] == "TANH", "it is no plain LSTM")
    require(all(value.is_constant for value in node.inputs[1:-2]), "its weights are computed")
    state, parameters = _own_state(graph, node, node.inputs[-2:]), list(map(Value.constant, joined_gates(node)))
    perm = SWAP_TIME if attrs["time_major"] else (0, 1, 2)
    require(not node.outputs[1].uses, "its state is read elsewhere")
    y = _fused(graph, b, b.transpose(node.inputs[0], perm), parameters, state, attrs["cell_clip"])
    graph.replace(node.output, b.transpose(y, perm))


def _only_reshapes(node: Node) -> bool:
    return node.op in RESHAPES or node.op == "Identity"


def _own_state(graph: Graph, node: Node, starts: Sequence[Value | None]) -> list[State]:
    """The graph's state that holds its hidden state and its cell, and that only it reads and writes."""
    by_value = {entry.value: entry for entry in graph.state}
    found = [by_value.get(source_of(start, _only_reshapes)) for start in starts if start]
    state = [entry for entry in found if entry and not entry.initial.any() and not entry.value.quant]
    require(len(state) == len(starts), "it starts neither from zeros nor from state of its own; see --state")
    require(
        [source_of(entry.updated, _only_reshapes) for entry in state] == node.outputs[1:], "its state is not its own"
    )
    require(all(value.is_static for value in graph.inputs), "LiteRT would clear its state when an input changes size")
    is_private = all(readers_of(entry.value, _only_reshapes) == [node] for entry in state)
    cell = node.outputs[2]
    holders = [sink for sink in graph.sinks if source_of(sink, _only_reshapes) is cell]
    require(
        is_private and len(holders) == 1 and readers_of(cell, _only_reshapes) == [None], "its state is read elsewhere"
    )
    return state


def _fused(
    graph: Graph, b: Builder, x: Value, parameters: Sequence[Value], state: Sequence[State], cell_clip: float = 0
) -> Value:
    """Gives every step's output. The node takes `state` over, in the shape that the kernels want."""
    units = parameters[1].size(1)
    for entry in state:
        entry.value = Value(entry.value.name, shape=(entry.value.elements // units, units))
        entry.initial = entry.initial.reshape(entry.value.static_shape)
    operands = [b.requantize(x, None), *parameters, *(entry.value for entry in state)]
    y, *updated = b.add(FUSED_LSTM, operands, {"cell_clip": cell_clip}, 3)
    for entry, new in zip(state, updated, strict=False):
        new.name = entry.updated.name
        graph.swap_sink(entry.updated, new)
    return y
