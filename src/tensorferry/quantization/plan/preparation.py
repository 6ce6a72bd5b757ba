"""The float graph, rewritten into the operators that a scheme has integer kernels for."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator

from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.ir.naming import assign_names
from tensorferry.ir.onnx import protos
from tensorferry.ir.semantics import windows
from tensorferry.ir.semantics.arguments import clamp_bounds, keeps_quantization, pad_fill
from tensorferry.ir.semantics.families import LOOPS, RANDOM, WEIGHTED
from tensorferry.ir.semantics.recurrence import as_loop
from tensorferry.ir.types import FLOAT32
from tensorferry.quantization.schemes import Scheme
from tensorferry.rewrite import apply_rules, op, rule, rules_in, var
from tensorferry.rewrite.boundary import wrap_input, wrap_output
from tensorferry.rewrite.decompositions.convolution import grouped_conv_as_concat
from tensorferry.rewrite.engine.passes import graph_pass
from tensorferry.rewrite.lower import loops
from tensorferry.rewrite.lower.legalize import lower
from tensorferry.rewrite.simplify import simplify

_TYPED_BY_ATTRIBUTE = RANDOM | {"ConstantOfShape", "EyeLike"}


def has_kernel(scheme: Scheme, node: Node) -> bool:
    if (
        node.is_opaque
        or node.output.dims is None
        or node.output.dtype != "float32"
        or any(value.uses for value in _indices(node))
    ):
        return False
    if keeps_quantization(node):
        return True
    if node.op not in scheme.kernels:
        return False
    if node.op in WEIGHTED:
        return _is_trained(node) and not _has_refused_groups(scheme, node)
    if node.op in LOOPS:
        return as_loop(node) is not None
    if node.op == "Clip":
        return clamp_bounds(node) in scheme.clamps
    if node.op == "Pad":
        return pad_fill(node) is not None
    if node.op == "AveragePool":
        attrs, sizes = node.attrs, node.inputs[0].shape[2:]
        is_plain = not attrs["ceil_mode"] and not attrs["count_include_pad"] and set(attrs["dilations"]) == {1}
        return is_plain and windows.padding_style(sizes, attrs["kernel_shape"], attrs) is not None
    if node.op == "Elu":
        return bool(node.attrs["alpha"] == 1)
    return node.op != "Resize" or node.attrs["mode"] == "linear"


def _is_trained(node: Node) -> bool:
    return all(value.is_constant for value in node.inputs[1:])


def _has_refused_groups(scheme: Scheme, node: Node) -> bool:
    is_taken = node.op == "Conv" and (scheme.has_groups or node.inputs[1].shape[1] == 1)
    return node.attrs.get("group", 1) > 1 and not is_taken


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
    graph.half_weights = False
    for value in graph.values:
        if value.is_constant and value.quant:
            value.data, value.quant = value.array, None
    return graph


@graph_pass
def convert_floats_to_float32(graph: Graph) -> Iterator[str]:
    """Only float32 is quantized. Inputs and outputs keep their type."""
    others, nodes = [value for value in graph.values if value.dtype in ("float16", "float64")], graph.nodes
    if graph.state or any(node.is_opaque or node.op in _TYPED_BY_ATTRIBUTE for node in nodes):
        return
    for value in others:
        dtype, value.dtype = value.dtype, FLOAT32
        if value.is_constant:
            value.data = value.stored.astype(FLOAT32)
        elif cast := value.produced_by("Cast"):
            cast.attrs["to"] = protos.element_type_of(FLOAT32)
        if value in graph.inputs:
            wrap_input(graph, value, Value("", dtype, value.dims), functools.partial(Builder.cast, dtype=FLOAT32))
        elif value.is_output:
            wrap_output(graph, value, functools.partial(Builder.cast, dtype=dtype))
    if others:
        yield others[0].label
        simplify(graph)


def prepare(source: Graph, scheme: Scheme, whole: Collection[str] = ()) -> Graph:
    """A copy in which every value has a name. The layers in `whole` are not spelled out."""

    def is_legal(node: Node) -> bool:
        is_float = any(value.dtype == "float32" for value in node.outputs)
        if node.op not in scheme.spelled or not is_float or node.name in whole:
            return True
        return has_kernel(scheme, node) or (node.op in WEIGHTED | {"Div", "Pow"} and not _is_trained(node))

    graph = with_float_weights(source)
    convert_floats_to_float32(graph)
    apply_rules(graph, [whole_pool_as_mean])
    lower(graph, is_legal, [grouped_conv_as_concat, *(rules_in(loops) if scheme.kernels >= LOOPS else ())])
    assign_names(graph)
    return graph
