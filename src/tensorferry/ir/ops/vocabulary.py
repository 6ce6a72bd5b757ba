"""Operators that every stage knows beside ONNX's at opset 21."""

from __future__ import annotations

from collections.abc import Sequence

from tensorferry.ir.builder import Builder
from tensorferry.ir.nodes import Value
from tensorferry.ir.semantics.arguments import NO_CLAMP, Clamp
from tensorferry.ir.semantics.registry import operator


@operator("Requantize")
def requantize(b: Builder, x: Value) -> Value:
    """The same numbers, stored as the result's quantization says: to integers, between them, or back to floats."""
    return b.Identity(x)


@operator("Dense")
def dense(b: Builder, x: Value, w: Value, bias: Value | None = None, *, clamp: Clamp = NO_CLAMP) -> Value:
    """x @ w.T + bias on the last axis, with weights [outputs, inputs]. Only lowering sets `clamp`."""
    if x.dims is not None and x.rank == 2:
        return b.clamp(b.Gemm(x, w, bias, transB=1), clamp)
    y = b.MatMul(x, b.Transpose(w))
    return b.clamp(b.Add(y, bias) if bias else y, clamp)


@operator("Swish")
def swish(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    """SiLU, as in ONNX from opset 24."""
    return b.Mul(x, b.Sigmoid(x if alpha == 1 else b.Mul(x, alpha)))


@operator("RMSNormalization")
def rms_normalization(
    b: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    """As in ONNX from opset 23."""
    wide = b.cast(x, "float32") if x.dtype.itemsize < 4 else x
    mean_square = b.ReduceMean(b.Mul(wide, wide), list(range(axis % x.rank, x.rank)))
    return b.Mul(b.cast(b.Div(wide, b.Sqrt(b.Add(mean_square, epsilon))), scale.dtype), scale)


@operator("SymmetricPad")
def symmetric_pad(b: Builder, x: Value, *, pads: Sequence[int]) -> Value:
    """Mirror padding that repeats the edge, which ONNX's Pad lacks. `pads` is in that operator's order."""
    if max(pads) <= 1:
        return b.Pad(x, list(pads), mode="edge")
    for axis in range(x.rank):
        before, after = pads[axis :: x.rank]
        head = [b.slice(x, {axis: slice(before - 1, None, -1)})] if before else []
        tail = [b.slice(x, {axis: slice(-1, -after - 1, -1)})] if after else []
        x = b.Concat(*head, x, *tail, axis=axis) if head or tail else x
    return x


@operator("ChannelShuffle")
def channel_shuffle(b: Builder, x: Value, *, axis: int, groups: int) -> Value:
    """Interleaves the `groups` equal parts of one axis."""
    split = b.reshape(x, (*x.shape[:axis], groups, x.size(axis) // groups, *x.shape[axis + 1 :]))
    return b.reshape(b.transpose(split, (*range(axis), axis + 1, axis, *range(axis + 2, split.rank))), x.shape, x)


def _scaled(b: Builder, x: Value, block: Sequence[int], op: str) -> list[Value]:
    """The size of each blocked axis, as a vector, multiplied or divided by its block."""
    return [b.add(op, [b.sizes([x.shape[1 + i]], x), step])[0] for i, step in enumerate(block)]


@operator("SpaceToBatch")
def space_to_batch(b: Builder, x: Value, *, block: Sequence[int], pads: Sequence[int]) -> Value:
    """TensorFlow's SpaceToBatchND, on the axes after the first. `pads` is in the order of ONNX's Pad."""
    count, rest = len(block), x.shape[1 + len(block) :]
    padded = b.pad(x, [(0, 0), *(pads[i::count] for i in range(count)), *[(0, 0)] * len(rest)])
    sizes, last = _scaled(b, padded, block, "Div"), b.sizes(rest, x)
    pairs = [part for size, step in zip(sizes, block, strict=True) for part in (size, Value.constant([step]))]
    split = b.Reshape(padded, b.Concat([0], *pairs, last, axis=0))
    perm = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, split.rank))
    return b.Reshape(b.transpose(split, perm), b.Concat([-1], *sizes, last, axis=0))


@operator("BatchToSpace")
def batch_to_space(b: Builder, x: Value, *, block: Sequence[int], crops: Sequence[int]) -> Value:
    """TensorFlow's BatchToSpaceND, which undoes SpaceToBatch."""
    count, rest = len(block), b.sizes(x.shape[1 + len(block) :], x)
    split = b.reshape(x, (*block, -1, *x.shape[1:]))
    perm = (count, *(axis for i in range(count) for axis in (count + 1 + i, i)), *range(2 * count + 1, split.rank))
    whole = b.Reshape(b.transpose(split, perm), b.Concat([-1], *_scaled(b, x, block, "Mul"), rest, axis=0))
    return b.slice(whole, {1 + i: slice(crops[i] or None, -crops[count + i] or None) for i in range(count)})
