"""The float graph as fused layers. It is changed to suit them, and still computes the same."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from tensorferry.errors import UnsupportedError
from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.ir.naming import assign_names
from tensorferry.ir.semantics.arguments import clamp_bounds, reduced_axes
from tensorferry.ir.semantics.families import RESHAPES
from tensorferry.rewrite import apply_rules, op, rule, var

_VIEWS = (*RESHAPES, "Transpose")


@dataclass
class FusedLayer:
    head: Node
    """A Conv, a Dense, an Add or a Concat."""
    inputs: list[Value]
    """For a Dense, the tensor before it is flattened."""
    output: Value
    pool: Node | None = None
    bound: float | None = None
    """The upper bound of its ReLU, which may be infinite, if it has one."""
    cells: int = 0
    """How many it averages over, if it does."""

    @property
    def is_depthwise(self) -> bool:
        return bool(self.head.attrs.get("group", 1) > 1)


@rule(op.ReduceMean(var.x, ..., keepdims=0))
def mean_as_global_pool(b: Builder, root: Node, x: Value) -> Value | None:
    """ReduceMean(image) -> Squeeze(ReduceMean(image, keepdims))"""
    return b.Squeeze(b.ReduceMean(x, [2, 3]), [2, 3]) if _is_global_pool(root) else None


@rule(op.AveragePool(var.x, ceil_mode=0))
def average_as_depthwise(b: Builder, root: Node, x: Value) -> Value | None:
    """AveragePool(x) -> Conv(x, equal weights), where every window has the same number of cells"""
    attrs, kernel = root.attrs, root.attrs["kernel_shape"]
    if x.rank != 4 or "pads" not in attrs or (any(attrs["pads"]) and not attrs["count_include_pad"]):
        return None
    w = np.full((x.size(1), 1, *kernel), 1 / math.prod(kernel), np.float32)
    return b.Conv(x, w, group=x.size(1), **{name: attrs[name] for name in ("strides", "pads", "dilations")})


@rule(op.Concat(..., axis=1))
def concat_in_pairs(b: Builder, root: Node) -> Value | None:
    """Concat(a, b, c) -> Concat(Concat(a, b), c)"""
    return b.Concat(b.Concat(*root.inputs[:-1], axis=1), root.inputs[-1], axis=1) if len(root.inputs) > 2 else None


def _is_global_pool(node: Node) -> bool:
    return node.op == "ReduceMean" and len(node.inputs[0].dims or ()) == 4 and reduced_axes(node) == (2, 3)


def _is_carried(node: Node) -> bool:
    """Whether it can only be part of a convolution or of a dense layer."""
    if node.op == "MaxPool":
        return len(node.outputs) == 1
    return node.op in ("Clip", "Relu") or _is_global_pool(node)


def _refusals(node: Node) -> Iterator[str]:
    attrs, x = node.attrs, node.inputs[0]
    if node.op in ("Conv", "MaxPool"):
        if len(attrs["kernel_shape"]) != 2:
            yield f"kernel_shape {list(attrs['kernel_shape'])} is not two-dimensional"
        if set(attrs["dilations"]) != {1}:
            yield f"dilations is {list(attrs['dilations'])}, and must be 1"
        if attrs["auto_pad"] != "NOTSET":
            yield f"auto_pad is {attrs['auto_pad']} on sizes that are open; fix them with --inputs"
        if attrs.get("ceil_mode"):
            yield "ceil_mode is 1 on sizes that are open; fix them with --inputs"
        if attrs.get("group", 1) > 1 and not attrs["group"] == x.shape[1] == node.output.shape[1]:
            yield f"group is {attrs['group']}, and must be 1, or depthwise with one filter for each channel"
    elif node.op == "Clip" and not ((bounds := clamp_bounds(node)) and bounds[0] == 0 < bounds[1]):
        yield "min must be 0, and max a constant above it"
    elif node.op == "ReduceMean" and any(isinstance(dim, str) for dim in x.shape[2:]):
        yield "it averages over sizes that are open; fix them with --inputs"


class _Matcher:
    def __init__(self, kept: Collection[Node]) -> None:
        self.layers: dict[Value, FusedLayer] = {}
        """By their results."""
        self.problems: list[str] = []
        self._kept = kept
        self._taken: set[Node] = set()
        self._later: set[Value] = set()
        """What depends on a fused layer."""

    def visit(self, node: Node) -> None:
        x = node.inputs[0] if node.inputs else None
        if x and x.dtype == "float32" and node not in self._taken and node not in self._kept:
            if node.op in ("Conv", "Dense") and all(value.is_constant for value in node.inputs[1:]):
                self._match_weighted(node, x)
            elif x in self.layers and _is_carried(node):
                self._add_identity(node, x)
            elif node.op in ("Add", "Concat") and all(value in self.layers for value in node.inputs):
                self._match_join(node)
        if node in self._taken or not self._later.isdisjoint(node.inputs):
            self._later.update(node.outputs)

    def _take(self, node: Node) -> None:
        self._taken.add(node)
        self.problems += [f"{node}: {reason}" for reason in _refusals(node)]

    def _match_weighted(self, node: Node, x: Value) -> None:
        if x.dims is None or x.is_constant or (node.op == "Dense" and x.rank != 2):
            return
        if x not in self._later or x in self.layers:
            self._fuse(node, x)
        elif node.op == "Dense" and (source := self._flattened(node)):
            self._fuse(node, source)

    def _flattened(self, dense: Node) -> Value | None:
        """The layer's result that a Dense reads through reshapes, with its weights put in that result's order."""
        views, x, w = [], dense.inputs[0], dense.inputs[1]
        while x not in self.layers and (view := x.produced_by(*_VIEWS)) and view.inputs[0].dims is not None:
            views.append(view)
            x = view.inputs[0]
        if x not in self.layers or x.shape[0] != dense.output.shape[0]:
            return None
        rows = x.shape[0] if isinstance(x.shape[0], int) else 1
        if any(view.output.elements != rows * w.size(1) for view in views) or x.elements != rows * w.size(1):
            return None
        order = np.arange(x.elements)
        for view in reversed(views):
            order = order.reshape([dim if isinstance(dim, int) else 1 for dim in view.inputs[0].shape])
            order = order.transpose(view.attrs["perm"]) if view.op == "Transpose" else order
        order = order.reshape(rows, -1) - np.arange(rows)[:, None] * w.size(1)
        if (order != order[0]).any():
            return None
        dense.set_argument(0, Builder(dense.name).Flatten(x, axis=1))
        dense.set_argument(1, Value.constant(w.array[:, np.argsort(order[0])], w.name))
        return x

    def _fuse(self, head: Node, x: Value) -> None:
        layer = FusedLayer(head, [x], head.output)
        self._take(head)
        while not layer.cells and (node := layer.output.sole_consumer) and _is_carried(node) and node not in self._kept:
            if node.op in ("Clip", "Relu") and layer.bound is None:
                layer.bound = (clamp_bounds(node) or (0, math.inf))[1]
            elif node.op in ("Clip", "Relu") or layer.pool:
                break
            elif node.op == "MaxPool":
                layer.pool = node
            else:
                layer.cells = math.prod(dim for dim in layer.output.shape[2:] if isinstance(dim, int))
            self._take(node)
            layer.output = node.output
        self.layers[layer.output] = layer

    def _add_identity(self, reader: Node, x: Value) -> None:
        """A layer that changes nothing, to carry what `reader` does, or to give it other scales."""
        b, channels = Builder(reader.name), x.size(1)
        if x.rank == 2:
            y = b.Dense(x, np.eye(channels, dtype=np.float32))
        else:
            y = b.Conv(x, np.ones((channels, 1, *[1] * (x.rank - 2)), np.float32), group=channels)
        assert y.producer
        y.dims = x.dims
        reader.replace_input(x, y)
        self._later.add(y)
        self._fuse(y.producer, x)

    def _match_join(self, node: Node) -> None:
        if len(node.inputs) != 2:
            return
        first, second = node.inputs
        if node.op == "Concat" and node.attrs["axis"] != 1:
            return
        if node.op == "Add":
            sizes = zip(first.shape, second.shape, strict=False)
            if first.rank != second.rank or any(a != z and 1 in (a, z) for a, z in sizes):
                return
            for value in dict.fromkeys(node.inputs):
                if self.layers[value].head.op == "Concat":
                    self._add_identity(node, value)
        self._take(node)
        self.layers[node.output] = FusedLayer(node, node.inputs, node.output)


def fuse(graph: Graph, kept_names: Collection[str]) -> dict[Value, FusedLayer]:
    """The layers in an order of execution, by their results. Whatever follows an operator that fits none is float."""
    apply_rules(graph, [mean_as_global_pool, average_as_depthwise, concat_in_pairs])
    matcher = _Matcher({node for node in graph.nodes if node.name in kept_names})
    for node in graph.nodes:
        matcher.visit(node)
    if matcher.problems:
        hint = "--keep-float NAME leaves a layer, and all after it, in float"
        raise UnsupportedError("fixed-point cannot hold these attributes:", problems=matcher.problems, hint=hint)
    if not matcher.layers:
        raise UnsupportedError("fixed-point found no convolution or dense layer to start from")
    graph.prune()
    assign_names(graph)
    return matcher.layers
