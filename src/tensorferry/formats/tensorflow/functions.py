"""Nodes as layers, with every function call replaced by the function's own nodes."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorferry.errors import InvalidModelError
from tensorferry.formats.reading.source import Layer
from tensorferry.formats.tensorflow.io.tensors import shape_of
from tensorferry.ir import limits

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_NORMALIZED = "y batch_mean batch_variance reserve_space_1 reserve_space_2"
RESULT_NAMES = {
    **dict.fromkeys(("BlockLSTM", "BlockLSTMV2", "LSTMBlockCell"), "i cs f o ci co h"),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2"), _NORMALIZED),
    **dict.fromkeys(("Merge", "RefMerge"), "output value_index"),
    **dict.fromkeys(("RefSwitch", "Switch"), "output_false output_true"),
    **dict.fromkeys(("TopK", "TopKV2"), "values indices"),
    "CombinedNonMaxSuppression": "nmsed_boxes nmsed_scores nmsed_classes valid_detections",
    "FusedBatchNormV3": f"{_NORMALIZED} reserve_space_3",
    "GRUBlockCell": "r u c h",
    "ListDiff": "out idx",
    "MaxPoolWithArgmax": "output argmax",
    "NonMaxSuppressionV4": "selected_indices valid_outputs",
    "NonMaxSuppressionV5": "selected_indices selected_scores valid_outputs",
    "TensorArrayConcatV3": "value lengths",
    "TensorArrayV3": "handle flow",
    "TensorListConcatV2": "tensor lengths",
    "TensorListPopBack": "output_handle tensor",
    "Unique": "y idx",
}
"""Inside a function a node's results go by these names, and elsewhere by their positions."""


class FunctionName(NamedTuple):
    """An attribute that names a function, with values for the attributes that the function leaves open."""

    name: str
    attrs: Mapping[str, Any]


@dataclass
class Extras:
    """A layer's `raw`."""

    offered: dict[str, Any]
    """Attributes that a translation may ignore: types, which values carry anyway, and hints."""
    controls: list[str]
    """The nodes that run before it."""
    own_name: str = ""
    """The node's name, without the calls that lead to it."""
    guards: int = 0
    """How many of its last inputs only tell whether its branch is taken."""
    stored: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The attributes as the file has them."""


class Function(NamedTuple):
    arguments: list[str]
    results: list[str]
    layers: list[Layer]


def tensor_name(reference: str) -> str:
    """A node's first result goes by the node's name."""
    return reference.removesuffix(":0")


def node_name(reference: str) -> str:
    return reference.removeprefix("^").partition(":")[0]


def alias(name: str, source: str, result: str, controls: Iterable[str] = ()) -> Layer:
    return Layer("Identity", name, [source], [result], raw=Extras({}, list(controls)))


def is_assignment(op: str) -> bool:
    return op.removeprefix("Resource").removeprefix("Sparse").startswith(("Apply", "Assign", "StridedSliceAssign")) or (
        op.removeprefix("Resource").startswith("Scatter") and op != "ScatterNd"
    )


def _attribute(proto: Any, bound: Mapping[str, Any]) -> tuple[str, Any]:
    """Its kind and its value."""
    for field, value in proto.ListFields():
        if field.name == "placeholder":
            return _attribute(bound[value], {})
        if field.name != "list":
            return field.name, _plain(field.name, value)
        for inner, items in value.ListFields():
            return inner.name, [_plain(inner.name, item) for item in items]
    return "", []


def _plain(kind: str, value: Any) -> Any:
    if kind == "s":
        return value.decode(errors="replace")
    if kind == "func":
        return FunctionName(value.name, value.attr)
    return shape_of(value) if kind == "shape" else value


def _layer(node: Any, name: str, tensor: Callable[[str], str], bound: Mapping[str, Any]) -> Layer:
    attrs, offered = {}, {}
    for key in sorted(node.attr):
        kind, value = _attribute(node.attr[key], bound)
        if kind in ("type", "tensor") or key.startswith("_") or not kind:
            offered[key] = value
        else:
            attrs[key] = value
    inputs = [tensor(reference) for reference in node.input if reference[:1] != "^"]
    controls = [tensor(reference[1:]) for reference in node.input if reference[:1] == "^"]
    if node.op.startswith("FusedBatchNorm") and attrs.get("is_training", True):
        del inputs[3:]  # The moving averages do not reach the result.
    if "frame_name" in attrs:
        attrs["frame_name"] = name.removesuffix(node.name) + attrs["frame_name"]
    stored = {key: bound.get(value.placeholder, value) for key, value in node.attr.items()} if bound else node.attr
    return Layer(node.op, name, inputs, [name], attrs, Extras(offered, controls, node.name, stored=stored))


class Library:
    def __init__(self, graph_def: Any, definitions: Iterable[Any] = ()) -> None:
        """`definitions` describe operators, and tell the results of those that we do not know."""
        self._functions = {function.signature.name: function for function in graph_def.library.function}
        described = (*definitions, *(function.signature for function in self._functions.values()))
        self._result_names = {op.name: [result.name for result in op.output_arg] for op in described}
        self._result_names |= {op: names.split() for op, names in RESULT_NAMES.items()}
        self._sizes: dict[str, int] = {}

    def layers(self, nodes: Sequence[Any]) -> list[Layer]:
        """The nodes of a graph."""
        if twice := [name for name, count in Counter(node.name for node in nodes).items() if count > 1]:
            raise InvalidModelError(f"two nodes are called '{twice[0]}'")
        self._size(nodes, 0)
        layers = self._inline(nodes, "", tensor_name, {}, {node.name for node in nodes})
        self._list_results(layers)
        return layers

    def function(self, called: FunctionName) -> Function:
        definition = self._definition(called.name)
        self._size(definition.node_def, 0)
        arguments = [argument.name for argument in definition.signature.input_arg]
        layers, results = self._call(called, "", arguments, set(arguments))
        self._list_results(layers, results)
        return Function(arguments, results, layers)

    def _definition(self, name: str) -> Any:
        if name not in self._functions:
            raise InvalidModelError(f"the function '{name}' is missing")
        return self._functions[name]

    def _callee(self, node: Any) -> FunctionName | None:
        if node.op in CALLS:
            return FunctionName(node.attr["f"].func.name, node.attr["f"].func.attr)
        return FunctionName(node.op, node.attr) if node.op in self._functions else None

    def _size(self, nodes: Sequence[Any], depth: int) -> int:
        """The number of nodes once calls are replaced. It is checked first, since it may grow exponentially."""
        if depth > limits.DEEPEST_NESTING:
            raise InvalidModelError(f"its functions call themselves, or nest more than {limits.DEEPEST_NESTING} deep")
        size = len(nodes)
        for called in filter(None, map(self._callee, nodes)):
            if called.name not in self._sizes:
                self._sizes[called.name] = self._size(self._definition(called.name).node_def, depth + 1)
            size += self._sizes[called.name]
        if size > limits.MOST_NODES:
            raise InvalidModelError(f"it has more than {limits.MOST_NODES:,} operators")
        return size

    def _inline(
        self, nodes: Sequence[Any], prefix: str, tensor: Callable[[str], str], bound: Mapping[str, Any], taken: set[str]
    ) -> list[Layer]:
        layers = []
        for node in nodes:
            layer = _layer(node, prefix + node.name, tensor, bound)
            results, controls = layer.inputs, layer.raw.controls
            if called := self._callee(node):
                attrs = {key: bound.get(value.placeholder, value) for key, value in called.attrs.items()}
                inner, results = self._call(FunctionName(called.name, attrs), f"{layer.name}/", layer.inputs, taken)
                controls += [other.name for other in inner if is_assignment(other.op)]
                layers += inner
            elif node.op != "IdentityN":
                layers.append(layer)
                continue
            # A layer for each result, so that those that nothing needs are not translated.
            layers += [
                alias(layer.name, result, tensor_name(f"{layer.name}:{index}"), controls)
                for index, result in enumerate(results)
            ] or [Layer("NoOp", layer.name, [], [layer.name], raw=Extras({}, controls))]
        return layers

    def _call(
        self, called: FunctionName, prefix: str, inputs: Sequence[str], taken: set[str]
    ) -> tuple[list[Layer], list[str]]:
        definition = self._definition(called.name)
        signature, ops = definition.signature, {node.name: node.op for node in definition.node_def}
        if len(signature.input_arg) != len(inputs):
            raise InvalidModelError(f"the function '{called.name}' is called with {len(inputs)} arguments")
        given = {argument.name: name for argument, name in zip(signature.input_arg, inputs, strict=True)}
        while any(prefix + name in taken for name in ops):
            prefix += "_"
        taken.update(prefix + name for name in ops)
        mentioned: dict[str, list[str]] = {}

        def tensor(reference: str) -> str:
            name, *rest = reference.split(":")
            if len(rest) < 2:
                return given.get(name) or tensor_name(prefix + reference)
            known = self._result_names.get(ops[name]) or mentioned.setdefault(name, [])
            if ops[name] not in self._result_names and rest[0] not in known:
                known.append(rest[0])
            return tensor_name(f"{prefix}{name}:{known.index(rest[0]) + int(rest[1])}")

        layers = self._inline(definition.node_def, prefix, tensor, called.attrs, taken)
        if missing := [result.name for result in signature.output_arg if result.name not in definition.ret]:
            raise InvalidModelError(f"the function '{called.name}' does not return '{missing[0]}'")
        return layers, [tensor(definition.ret[result.name]) for result in signature.output_arg]

    def _list_results(self, layers: list[Layer], wanted: Sequence[str] = ()) -> None:
        """Give each layer the results that its attributes count, or that something reads."""
        counts = {layer.name: self._result_count(layer) for layer in layers if layer.op != "Identity"}
        for reference in (*wanted, *(name for layer in layers for name in layer.inputs)):
            name, _, index = reference.rpartition(":")
            if name in counts and index.isdecimal():
                counts[name] = max(counts[name], int(index) + 1)
        if sum(counts.values()) > 2 * limits.MOST_NODES:
            raise InvalidModelError(f"it has more than {2 * limits.MOST_NODES:,} tensors")
        for layer in layers:
            layer.outputs = [*layer.outputs, *(f"{layer.name}:{i}" for i in range(1, counts.get(layer.name, 1)))]

    def _result_count(self, layer: Layer) -> int:
        offered = layer.raw.offered
        types = offered.get("T") if layer.op.endswith("While") else offered.get("Tout") or offered.get("output_types")
        listed = types if isinstance(types, list) else self._result_names.get(layer.op, ())
        return max(1, len(listed), layer.attrs.get("num_split", layer.attrs.get("num", 1)))
