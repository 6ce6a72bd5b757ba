"""What ONNX, and ONNX Runtime's optimizer, ask of a graph."""

from __future__ import annotations

from tensorferry.formats.onnx import saturation
from tensorferry.formats.onnx.writer import OpsetTable, highest_opset
from tensorferry.formats.writing.target import Target
from tensorferry.ir import Builder, Graph, Node, Value
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.families import MOVEMENT
from tensorferry.rewrite import op, rule, var
from tensorferry.rewrite.engine.passes import applying
from tensorferry.rewrite.lower.lookups import look_up_before_dequantizing
from tensorferry.rewrite.rules.quantized import absorb_requantize

_FIRST_WITH_DFT = 17


@rule(op["ReduceMean", "ReduceMax"](var.x, ..., keepdims=1))
def reduction_as_global_pool(b: Builder, root: Node, x: Value) -> Value | None:
    """ReduceMean(x, the spatial axes) -> GlobalAveragePool(x), which ONNX's consumers know better"""
    if x.rank < 4 or x.dtype != "float32" or arguments.reduced_axes(root) != tuple(range(2, x.rank)):
        return None
    return b.GlobalAveragePool(x) if root.op == "ReduceMean" else b.GlobalMaxPool(x)


@rule(op.Dense(var.x.where(lambda x: x.quant and x.rank > 2), var.w, var.bias))
def quantized_dense_as_gemm(b: Builder, root: Node, x: Value, w: Value, bias: Value) -> Value:
    """Dense(x) -> Reshape(Dense(Reshape(x))). ONNX Runtime does this to MatMul and Add itself, and breaks the graph."""
    y = b.stored_as(b.rebuild(root, [b.reshape(x, (-1, w.size(1))), w, bias])[0], root.output.quant)
    return b.reshape(y, root.output.shape, x)


@rule(op[MOVEMENT](op.Requantize(var.x), ...), shared=True)
def move_before_dequantizing(b: Builder, root: Node, x: Value) -> list[Value] | None:
    """Transpose(Requantize(x, float)) -> Requantize(Transpose(x)), for the same reason"""
    if not x.quant or x.quant.axis is not None or root.inputs[0].quant or root.output.quant:
        return None
    return [b.requantize(y, None) for y in b.rebuild(root, [x, *root.arguments[1:]])]


@rule(op.GroupNormalization(...))
def group_norm_as_instance_norm(b: Builder, root: Node) -> list[Value]:
    """GroupNormalization(x) -> Reshape(InstanceNormalization(Reshape(x))), which ONNX Runtime computes accurately"""
    return b.expand(root)


@rule(op["Attention", "Dense", "RMSNormalization", "Swish"](var.x.where(lambda x: x.dtype == "float16"), ...))
def expand_in_float16(b: Builder, root: Node) -> list[Value]:
    """Dense(float16) -> MatMul(float16), and its kin, where computing in float32 would double the weights"""
    return b.expand(root)


@rule(op.Spectrum(...))
def spectrum_as_dft(b: Builder, root: Node) -> list[Value]:
    """Spectrum(x) -> DFT(x), for the lengths at which ONNX Runtime computes that accurately"""
    return b.expand(root)


def _note_risks(graph: Graph) -> None:
    if saturation.can_saturate(graph):
        graph.notes.append(saturation.NOTE)
    if unranked := [
        value.label for value in (*graph.inputs, *graph.outputs) if value.dims is None and not value.container
    ]:
        graph.notes.append(
            f"the rank of {', '.join(unranked)} is unknown, which some ONNX tools reject; --inputs fixes it"
        )


def target_for(graph: Graph, opset: int | None, is_for_default_sessions: bool = False) -> Target:
    highest = highest_opset(graph, opset)
    transforms = [spectrum_as_dft] if highest >= _FIRST_WITH_DFT else []
    return Target(
        OpsetTable(graph, highest),
        rules=[quantized_dense_as_gemm, group_norm_as_instance_norm, expand_in_float16, *transforms],
        holds="blocks",
        prepare=[applying(look_up_before_dequantizing)],
        refine=[
            applying(reduction_as_global_pool, move_before_dequantizing, absorb_requantize),
            saturation.avoid_signed_factors,
        ],
        finish=[*[saturation.prevent_saturation] * is_for_default_sessions, _note_risks],
    )
