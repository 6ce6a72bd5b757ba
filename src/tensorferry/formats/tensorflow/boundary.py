"""What a bare graph does not say: where it ends, and the type of a tensor that it is cut at."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from tensorferry.errors import TensorferryError
from tensorferry.formats.reading.source import Layer
from tensorferry.formats.tensorflow.frames import kind, origin_of, producers_of
from tensorferry.formats.tensorflow.functions import is_assignment
from tensorferry.formats.tensorflow.io.tensors import array_of, dtype_of, is_tensor_type, shape_of
from tensorferry.ir import Dim, DType, Shape, Value
from tensorferry.ir.dims import open_dim

_NO_RESULT = re.compile(
    r"Assert|NoOp|Print.*|Save.*|.*Summary(V2)?|Switch|Exit|NextIteration|LoopCond|.*Enqueue.*|MergeV2Checkpoints"
)
_TRAINS = re.compile(r"(Resource)?(Sparse)?Apply.*|.*CrossEntropyWithLogits|CTCLoss(V2)?")
_ONE_RESULT = re.compile(r"FusedBatchNorm.*|Merge")
_PREDICTS = ("ArgMax", "Sigmoid", "Softmax")
_PREDICATES = re.compile(r"(Not)?Equal|(Greater|Less)(Equal)?|Logical.*|Is(Finite|Inf|Nan)|All|Any")
_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative", "FusedDepthwiseConv2dNative", "_FusedConv2D")
_DECODERS = ("DecodeBmp", "DecodeImage", "DecodeJpeg", "DecodePng")
_OWN_TYPES = {
    **dict.fromkeys(_DECODERS, "uint8"),
    **dict.fromkeys(("CropAndResize", "Dequantize", "ResizeArea", "ResizeBicubic", "ResizeBilinear"), "float32"),
    **dict.fromkeys(("Rank", "Shape", "Size"), "int32"),
    **dict.fromkeys(("ArgMax", "ArgMin", "Where"), "int64"),
}
_TYPE_ATTRIBUTES = ("dtype", "DstT", "out_type", "output_type", "output_types", "component_types", "Tout", "Tparams")


def find_outputs(layers: Sequence[Layer], inputs: Sequence[str], named: Sequence[str]) -> list[str]:
    """The ends of the graph, if they are plainly one model's. `named` are the inputs that the user gave."""
    producers, needs = producers_of(list(layers)), _inputs_needed(layers, list(dict.fromkeys([*named, *inputs])))
    ends = [layer for layer in _ends(layers, producers) if needs[layer.outputs[0]]]
    if named:
        ends = [layer for layer in ends if needs[layer.outputs[0]] < 1 << len(named)] or ends
    trains = [layer for layer in layers if _TRAINS.fullmatch(layer.op)]
    if ends and not trains and len({needs[layer.outputs[0]] for layer in ends}) == 1:
        return [name for layer in ends for name in layer.outputs[: 1 if _ONE_RESULT.fullmatch(layer.op) else None]]
    likely = [layer.inputs[0] for layer in trains if not is_assignment(layer.op)]
    likely += [layer.outputs[0] for layer in layers if trains and layer.op in _PREDICTS]
    candidates = dict.fromkeys([*likely, *(layer.outputs[0] for layer in ends)])
    if not candidates:
        hint = "name the tensors between which the model lies with --inputs and --outputs"
        raise TensorferryError("no end of the graph depends on an input", hint=hint)
    raise TensorferryError(
        f"the graph {'includes training' if trains else 'has ends that need different inputs'}; its outputs may be",
        problems=[f"{name} ({producers[name].op})" if name in producers else name for name in candidates],
        hint=f"choose with --outputs, as in --outputs {next(iter(candidates))}",
    )


def _passed_from(layer: Layer, producers: Mapping[str, Layer]) -> Layer | None:
    return producers.get(layer.inputs[0]) if layer.op == "Identity" and layer.inputs else None


def _ends(layers: Sequence[Layer], producers: Mapping[str, Layer]) -> list[Layer]:
    """A branch gives out its condition, and a loop all its variables, whether or not anything reads them."""
    read = {producers.get(name) for layer in layers for name in (*layer.inputs, *layer.raw.controls)}
    sources = (_passed_from(layer, producers) for layer in layers if layer in read)
    spent = {source for source in sources if source and source.op.endswith(("If", "While"))}
    spent.update(layer for layer in layers if kind(layer) == "Switch")
    return [
        layer
        for layer in layers
        if layer not in read and _passed_from(layer, producers) not in spent
        if not is_assignment(layer.op) and not _NO_RESULT.fullmatch(kind(layer))
    ]


def _inputs_needed(layers: Sequence[Layer], inputs: Sequence[str]) -> dict[str, int]:
    """For each tensor, a bit for each input that it depends on."""
    readers: dict[str, list[Layer]] = defaultdict(list)
    for layer in layers:
        for name in layer.inputs:
            readers[name].append(layer)
    needs = defaultdict(int, {name: 1 << place for place, name in enumerate(inputs)})
    given, work = set(inputs), list(inputs)
    for name in work:
        for result in (result for layer in readers[name] for result in layer.outputs):
            if result not in given and needs[name] & ~needs[result]:
                needs[result] |= needs[name]
                work.append(result)
    return needs


def convolved_shapes(layers: list[Layer]) -> dict[str, Shape]:
    """What a convolution reads is an image with its filter's channels, even if the graph states no shape for it."""
    producers = producers_of(layers)
    found: dict[str, Shape] = {}
    for layer in layers:
        if layer.op in _CONVOLUTIONS and len(layer.inputs) > 1:
            image, weights = (origin_of(name, producers) for name in layer.inputs[:2])
            filters = producers.get(weights)
            tensor = filters and filters.raw.offered.get("value")
            sizes = shape_of(tensor.tensor_shape) if tensor else filters and filters.attrs.get("shape")
            if sizes and len(sizes) == 4:
                shape: list[Dim] = [open_dim() for _ in range(3)]
                shape.insert(1 if layer.attrs.get("data_format") == "NCHW" else 3, sizes[2])
                found.setdefault(image, tuple(shape))
    return found


def stated_types(layers: list[Layer]) -> dict[str, Value]:
    """What attributes tell of each result. It serves where the layers before it cannot be translated."""
    producers, found = producers_of(layers), {}
    for layer in layers:
        for index, name in enumerate(layer.outputs):
            if (dtype := _stated_dtype(layer, index)) is not None:
                found[name] = Value(name, dtype, _stated_shape(layer, index, producers))
    return found


def _stated_dtype(layer: Layer, index: int) -> DType | None:
    offered = layer.raw.offered
    number = next((offered[key] for key in _TYPE_ATTRIBUTES if key in offered), None)
    if number is None and (layer.op in _OWN_TYPES or _PREDICATES.fullmatch(layer.op)):
        return np.dtype(_OWN_TYPES.get(layer.op, "bool"))
    if number is None and (not index or layer.op in ("Split", "SplitV", "Unpack")):
        number = offered.get("T")
    if isinstance(number, list):
        number = number[index] if index < len(number) else None
    return dtype_of(number) if isinstance(number, int) and is_tensor_type(number) else None


def _stated_shape(layer: Layer, index: int, producers: Mapping[str, Layer]) -> Shape | None:
    listed = layer.raw.offered.get("_output_shapes") or layer.attrs.get("output_shapes") or ()
    stated = listed[index] if index < len(listed) else None
    if layer.op.startswith("Placeholder") and layer.attrs.get("shape") is not None:
        stated = layer.attrs["shape"]
    if isinstance(stated, tuple):
        return stated
    if layer.op in _DECODERS and not layer.attrs.get("expand_animations", layer.op == "DecodeImage"):
        return open_dim(), open_dim(), layer.attrs.get("channels") or open_dim()
    target = producers.get(layer.inputs[1]) if layer.op == "Reshape" and len(layer.inputs) > 1 else None
    tensor = target.raw.offered.get("value") if target and target.op == "Const" else None
    if tensor and [dim.size < 32 for dim in tensor.tensor_shape.dim] == [True] and (sizes := array_of(tensor)).any():
        return tuple(int(size) if size >= 0 else open_dim() for size in sizes)
    return None
