"""The float graph, rewritten into the operators that a scheme has integer kernels for."""

from __future__ import annotations

from collections.abc import Collection

from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.ir.arguments import clamp_bounds, keeps_quantization, pad_fill
from tensorferry.ir.families import WEIGHTED
from tensorferry.ir.naming import assign_names
from tensorferry.quantization.schemes import Scheme
from tensorferry.rewrite import apply_rules, op, rule, var
from tensorferry.rewrite.lowering import lower


def has_kernel(scheme: Scheme, node: Node) -> bool:
    if node.is_opaque or node.output.dtype != "float32" or any(value.uses for value in _indices(node)):
        return False
    if keeps_quantization(node):
        return True
    if node.op not in scheme.kernels:
        return False
    if node.op in WEIGHTED:
        is_trained = all(value.is_constant for value in node.inputs[1:])
        return is_trained and (node.op != "ConvTranspose" or node.attrs["group"] == 1)
    if node.op == "Clip":
        return clamp_bounds(node) in scheme.clamps
    if node.op == "Pad":
        return pad_fill(node) is not None
    if node.op == "AveragePool":
        return not node.attrs["ceil_mode"] and not (node.attrs["count_include_pad"] and any(node.attrs["pads"]))
    return node.op != "Resize" or node.attrs["mode"] == "linear"


def _indices(node: Node) -> list[Value]:
    return [value for value in node.outputs if value.dtype != "float32"]


@rule(op.AveragePool(var.x))
def whole_pool_as_mean(b: Builder, root: Node, x: Value) -> Value | None:
    """AveragePool(x, a window of all of x) -> ReduceMean(x), whose result may have a finer scale than x"""
    is_whole = tuple(root.attrs["kernel_shape"]) == x.shape[2:] and set(root.output.shape[2:]) == {1}
    return b.ReduceMean(x, list(range(2, x.rank))) if is_whole and not any(root.attrs.get("pads", ())) else None


def with_float_weights(source: Graph) -> Graph:
    """A copy that has the real numbers of whatever weights were stored as integers."""
    graph = source.copy()
    graph.is_hybrid = graph.half_weights = False
    for value in graph.values:
        if value.is_constant and value.quant:
            value.data, value.quant = value.array, None
    return graph


def prepare(source: Graph, scheme: Scheme, whole: Collection[str] = ()) -> Graph:
    """A copy in which every value has a name. The layers in `whole` are not spelled out."""

    def is_legal(node: Node) -> bool:
        if node.op not in scheme.spelled or node.output.dtype != "float32" or node.name in whole:
            return True
        return has_kernel(scheme, node) or (node.op in ("Div", "Pow") and not node.inputs[1].is_constant)

    graph = with_float_weights(source)
    apply_rules(graph, [whole_pool_as_mean])
    lower(graph, is_legal)
    assign_names(graph)
    return graph
