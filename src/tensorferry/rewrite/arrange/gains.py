"""A normalization's gain and offset, moved into the dense layers that read it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorferry.ir import Array, Builder, Graph, Node, Value
from tensorferry.ir.graph import discard
from tensorferry.rewrite.engine.passes import graph_pass

_LARGEST_OFFSET = 16
"""A larger one would leave the sums to cancel in float32."""
_MUTING = 1 / 8
"""Of the median gain."""


@graph_pass
def fold_gains_into_readers(graph: Graph) -> Iterator[str]:
    """Dense(Norm(x) * g + c, w) -> Dense(Norm(x), w * g, w @ c). Channels of one size also round better."""
    for norm in graph.nodes:
        if norm.op not in ("LayerNormalization", "RMSNormalization") or not _is_foldable(norm):
            continue
        y, (kept, gain, offset) = norm.output, _parted(norm)
        if (gain == 1).all() and not offset.any():
            continue
        b, layers = Builder(norm.name), _dense_readers(y)
        plain = b.rebuild(norm, [norm.inputs[0], *kept])[0]
        for dense in layers:
            dense.set_argument(0, plain)
            w, bias = dense.inputs[1], dense.argument(2)
            dense.set_argument(1, Value.constant(w.stored * gain, w.name))
            if offset.any():
                moved = w.stored @ offset + (bias.stored if bias else 0)
                dense.set_argument(2, Value.constant(moved, bias.name if bias else ""))
        if y.uses or y.is_output:
            graph.replace(y, b.Add(b.Mul(plain, gain), offset) if offset.any() else b.Mul(plain, gain))
        discard([norm])
        yield norm.name


def _parted(norm: Node) -> tuple[list[Array], Array, Array]:
    """The constants that stay in the normalization, and the gain and the offset that can follow it.

    Training mutes a huge channel with a tiny gain. That must stay before the rounding, or the channel sets the scale.
    """
    gain, *offsets = (value.stored for value in norm.inputs[1:])
    sizes, typical = np.abs(gain), np.median(np.abs(gain))
    if sizes.min() >= _MUTING * typical:
        return [np.ones_like(gain)], gain, offsets[0] if offsets else np.zeros_like(gain)
    moved = np.maximum(sizes / typical, 1)
    return [constant / moved for constant in (gain, *offsets)], moved, np.zeros_like(gain)


def _has_float_constants(node: Node) -> bool:
    return all(value.is_constant and value.stored_dtype == "float32" for value in node.inputs[1:])


def _dense_readers(y: Value) -> list[Node]:
    return [
        node for node in y.uses if node.op == "Dense" and _has_float_constants(node) and len(node.inputs[1].uses) == 1
    ]


def _is_foldable(norm: Node) -> bool:
    y, offset = norm.output, norm.argument(2)
    if y.quant or y.dims is None or any(value.uses or value.is_output for value in norm.outputs[1:]):
        return False
    if not _dense_readers(y) or not _has_float_constants(norm):
        return False
    is_by_channel = all(value.shape == y.shape[-1:] for value in norm.inputs[1:])
    return is_by_channel and not (offset and np.abs(offset.stored).max() > _LARGEST_OFFSET)
