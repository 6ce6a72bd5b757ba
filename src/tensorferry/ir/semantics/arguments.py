"""What a node's constant arguments say, in one spelling. Each function gives None if they are not constant."""

from __future__ import annotations

import math

from tensorferry.ir.nodes import NON_NEGATIVE, Node
from tensorferry.ir.semantics.families import MOVEMENT
from tensorferry.ir.walks import moves_or_casts, source_of

Clamp = tuple[float, float]
NO_CLAMP: Clamp = (-math.inf, math.inf)
CLAMPS: dict[str, Clamp] = {"NONE": NO_CLAMP, "RELU": (0, math.inf), "RELU_N1_TO_1": (-1, 1), "RELU6": (0, 6)}
"""The activations that can be fused into an operator."""
"""The activations that kernels fuse, by the names that runtimes give them."""


def _all_constant(node: Node, *positions: int) -> bool:
    return all(value is None or value.is_constant for value in map(node.argument, positions))


def _ints(node: Node, position: int) -> list[int] | None:
    value = node.argument(position)
    return None if value is None else value.ints()


def clamp_bounds(node: Node) -> Clamp | None:
    """The interval that a Relu or a Clip keeps its input in."""
    if node.op == "Relu":
        return 0.0, math.inf
    if node.op != "Clip" or not _all_constant(node, 1, 2):
        return None
    low, high = node.argument(1), node.argument(2)
    return float(low.array.item()) if low else -math.inf, float(high.array.item()) if high else math.inf


def reduced_axes(node: Node) -> tuple[int, ...] | None:
    """The axes of a reduction, in rising order."""
    if not _all_constant(node, 1):
        return None
    rank, axes = node.inputs[0].rank, _ints(node, 1)
    if not axes:
        return () if node.attrs["noop_with_empty_axes"] else tuple(range(rank))
    return tuple(sorted({axis % rank for axis in axes}))


def pad_widths(node: Node) -> list[tuple[int, int]] | None:
    """How much a Pad adds before and after each axis."""
    if not _all_constant(node, 1, 3):
        return None
    rank, pads = node.inputs[0].rank, node.inputs[1].ints()
    axes = _ints(node, 3) or range(rank)
    widths = [(0, 0)] * rank
    for place, axis in enumerate(axes):
        widths[axis] = pads[place], pads[place + len(axes)]
    return widths


def pad_fill(node: Node) -> float | None:
    """The number that a Pad in constant mode fills with."""
    if node.attrs["mode"] != "constant":
        return None
    fill = node.argument(2)
    return 0.0 if fill is None or fill.shape == (0,) else fill.scalar


def slices(node: Node) -> list[slice] | None:
    """What a Slice takes of each axis, as NumPy would index it."""
    if not _all_constant(node, 1, 2, 3, 4):
        return None
    return slices_of(node.inputs[0].shape, node.inputs[1].ints(), node.inputs[2].ints(), _ints(node, 3), _ints(node, 4))


_FAR = 2**31 - 1


def slices_of(
    shape: tuple[object, ...], starts: list[int], ends: list[int], axes: list[int] | None, steps: list[int] | None
) -> list[slice]:
    parts = [slice(None)] * len(shape)
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        size = shape[axis]
        if step < 0 and isinstance(size, int):
            start = max(start, -size)  # ONNX clamps the start onto the first element, where NumPy takes nothing.
        to_the_end = end >= _FAR if step > 0 else end <= -_FAR
        whole = step == 1 and start == 0 and (to_the_end or (isinstance(size, int) and end >= size))
        parts[axis] = slice(None) if whole else slice(start, None if to_the_end else end, step)
    return parts


def keeps_quantization(node: Node) -> bool:
    """Whether every result is exactly an element of the first input, or zero, so that nothing is rounded."""
    if node.op == "Pad":
        return node.attrs["mode"] != "constant" or pad_fill(node) == 0
    if node.op in ("Resize", "Resize2D"):
        return bool(
            node.attrs["mode"] == "nearest" and node.attrs["coordinate_transformation_mode"] != "tf_crop_and_resize"
        )
    if node.op == "MaxPool2D":
        return bool(node.attrs["clamp"] == NO_CLAMP)
    return node.op in MOVEMENT or node.op in ("MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin")


def output_channel_axis(node: Node) -> int:
    """The axis of a weighted operator's weights that runs over its output channels."""
    return {"ConvTranspose": 1, "DepthwiseConv2D": 3, "Conv3D": 4}.get(node.op, 0)


def is_hybrid(node: Node) -> bool:
    """Whether its kernel may round its float input to 8 bits as it runs, to use its integer weights as they are."""
    return any(value.quant and value.quant.is_hybrid for value in node.inputs) and not node.inputs[0].quant


def may_count_from_end(node: Node) -> bool:
    """Whether it is a gather whose indices may be negative, which not every runtime takes."""
    if node.op not in ("Gather", "GatherND") or node.attrs.get(NON_NEGATIVE):
        return False
    indices = source_of(node.inputs[1], moves_or_casts)
    if indices.is_constant:
        return bool((indices.stored < 0).any())
    counter = indices.produced_by("ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Shape", "TopK")
    return not (counter and indices is counter.outputs[-1]) and indices.dtype.kind not in "bu"
