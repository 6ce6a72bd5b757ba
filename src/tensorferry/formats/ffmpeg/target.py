"""What FFmpeg's native backend asks of a graph."""

from __future__ import annotations

from tensorferry.errors import UnsupportedError
from tensorferry.formats.ffmpeg import pixelwise, spatial
from tensorferry.formats.ffmpeg.command import PIXEL_FORMATS
from tensorferry.formats.ffmpeg.resize import resize_as_shuffle
from tensorferry.formats.ffmpeg.writer import legacy_writes, writes
from tensorferry.formats.writing.target import Target
from tensorferry.ir import Builder, Graph, Node, Origin, Value
from tensorferry.ir.dims import open_dim
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.families import CHANNELS_FIRST
from tensorferry.ir.types import format_shape
from tensorferry.rewrite import op, rule, rules_in, var
from tensorferry.rewrite.decompositions import activations, arithmetic
from tensorferry.rewrite.engine.passes import applying
from tensorferry.rewrite.layout.images import as_permutation
from tensorferry.rewrite.lower.legalize import lower_to_channels_last
from tensorferry.rewrite.simplify import CLEAN_UP, settle


@rule(op.Reshape(var.x, ...))
def reshape_as_transpose(b: Builder, root: Node, x: Value) -> Value | None:
    """Reshape(x) -> Transpose(x), where it moves a single channel, so that it can cancel against another"""
    perm = as_permutation(root)
    return b.Transpose(x, perm=perm) if perm else None


@rule(op.Conv2D(op.Pad(var.x, ..., mode="edge").named("pad"), ..., pads=(0, 0, 0, 0), auto_pad="NOTSET"))
def edge_pad_into_conv(b: Builder, root: Node, pad: Node, x: Value) -> Value | None:
    """Conv2D(Pad(x, "edge")) -> FFmpegConv(x, padding="edge"), where that keeps the size"""
    attrs, (_, size, width, _) = root.attrs, root.inputs[1].static_shape
    dilation, reach = attrs["dilations"][0], size // 2 * attrs["dilations"][0]
    is_square = size == width and size % 2 and attrs["dilations"][1] == dilation
    is_plain = attrs["strides"] == (1, 1) and attrs["group"] == 1 and all(v.is_constant for v in root.inputs[1:])
    if not (is_square and is_plain) or arguments.pad_widths(pad) != [(0, 0), (reach, reach), (reach, reach), (0, 0)]:
        return None
    return b.clamp(b.FFmpegConv(x, *root.inputs[1:], dilation=dilation, padding="edge"), attrs["clamp"])


_FUSIONS = [pixelwise.activation_into_conv, pixelwise.activation_before_shuffle]
_FOR_A_CHAIN = [pixelwise.prelu_as_chain, pixelwise.bound_as_chain]
_CHEAPER_THAN_A_CONVOLUTION = [activations.relu_as_max, activations.leaky_relu_as_max, arithmetic.neg_as_mul]
_OWN = [item for item in rules_in(spatial, pixelwise) if item not in _FOR_A_CHAIN]


def _check_boundary(graph: Graph) -> None:
    if len(graph.inputs) != 1 or len(graph.outputs) != 1 or graph.state:
        counts = f"{len(graph.sources)} and {len(graph.sinks)}"
        hint = "choose with --inputs and --outputs"
        raise UnsupportedError(f"FFmpeg takes one input and one output, and the model has {counts}", hint=hint)
    for value in (*graph.inputs, *graph.outputs):
        if value.rank != 4 or value.dtype != "float32":
            found = f"{value.dtype} {format_shape(value.dims)}"
            raise UnsupportedError(f"FFmpeg's filters turn float32 images into images, but '{value.label}' is {found}")
    if graph.inputs[0].shape[0] != 1:
        raise UnsupportedError("FFmpeg runs one frame at a time", hint="give a batch of 1 with --inputs")


def _move_channels_last(graph: Graph) -> None:
    """What is legal depends on where the channels are, so that is settled before anything is spelled out."""

    def is_channels_last(node: Node) -> bool:
        is_clamped = node.op.startswith("Clamped") or node.attrs.get("clamp", arguments.NO_CLAMP) != arguments.NO_CLAMP
        return node.op not in CHANNELS_FIRST | {"Reshape", "Resize"} and not is_clamped

    lower_to_channels_last(graph, is_channels_last, [reshape_as_transpose, resize_as_shuffle])
    settle(graph, CLEAN_UP, is_channels_last)


def _check_frames(graph: Graph) -> None:
    """FFmpeg itself never looks at the output's channels, and scrambles the frame."""
    (x,), (y,) = graph.inputs, graph.outputs
    if x.size(3) not in PIXEL_FORMATS or y.shape[::3] != x.shape[::3]:
        shapes = f"{format_shape(x.dims)} into {format_shape(y.dims)}"
        raise UnsupportedError(f"FFmpeg needs 1 or 3 channels, as many out as in, but the model turns NHWC {shapes}")


def _open_frame_size(graph: Graph) -> None:
    """Only with a stride can the size that the source was given have chosen the padding or the cells that are kept."""
    (x,), nodes = graph.inputs, graph.nodes
    if all(isinstance(dim, str) for dim in x.shape[1:3]):
        return
    if any(node.op == "AveragePool2D" and node.attrs["strides"] != (1, 1) for node in nodes):
        graph.notes.append("the model has strides, so it takes frames of the size that it was given only")
        return
    graph.notes.append("the height and the width were left open, since no layer depends on them")
    for value in (x, *(node.output for node in nodes)):
        value.dims = (1, open_dim(), open_dim(), value.size(3))


def _name_boundary(graph: Graph) -> None:
    for value, name in ((graph.inputs[0], "x"), (graph.outputs[0], "y")):
        value.name, value.origin = name, value.origin or Origin(value.name)


def target_for(*, is_legacy: bool) -> Target:
    spellings = [pixelwise.activation_as_conv, *_FOR_A_CHAIN] if is_legacy else _CHEAPER_THAN_A_CONVOLUTION
    return Target(
        legacy_writes if is_legacy else writes,
        rules=[*_FUSIONS, *spellings, *_OWN, resize_as_shuffle],
        is_channels_last=True,
        passing=["Transpose"],
        holds="floats",
        image_layout="nhwc",
        requirements=[_check_boundary],
        prepare=[_move_channels_last, _check_frames, applying(edge_pad_into_conv)],
        refine=[applying(*_FUSIONS)],
        finish=[_open_frame_size, _name_boundary],
    )
