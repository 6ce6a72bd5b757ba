"""A Caffe model in OpenCV."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorferry.execute.quiet import native_logs_hidden
from tensorferry.execute.runtime import MissingRuntimeError, Runtime
from tensorferry.formats.caffe import prototxt
from tensorferry.formats.caffe.network import block_of, is_training
from tensorferry.formats.caffe.prototxt import Fields, listed
from tensorferry.formats.caffe.weights import Network
from tensorferry.formats.io.files import map_file
from tensorferry.formats.reading.source import Layer
from tensorferry.ir import Array, Graph

_BLOB, _END = " (blob)", " (output)"
"""OpenCV keeps the names of some blobs among those of the layers, where they must not clash."""

_LAYERS: dict[str, dict[str, Any]] = {
    **{
        op: {}
        for op in (
            *("AbsVal", "BNLL", "Crop", "Dropout", "ELU", "Eltwise", "Exp", "Flatten", "Mish", "Normalize"),
            *("PReLU", "Permute", "Power", "PriorBox", "ReLU", "Reshape", "Scale", "ShuffleChannel", "Sigmoid"),
            *("Softmax", "Split", "TanH", "Threshold"),
        )
    },
    "BatchNorm": {"use_global_stats": True},
    "Concat": {"concat_dim": 1},
    "Convolution": {"axis": 1},
    "ConvolutionDepthwise": {"axis": 1},
    "Deconvolution": {"axis": 1, "dilation": 1},
    "DetectionOutput": {},
    "InnerProduct": {"transpose": False},
    "Interp": {"pad_beg": 0, "pad_end": 0, "shrink_factor": None},
    "LRN": {"k": 1},
    "Log": {"base": -1, "scale": 1, "shift": 0},
    "MVN": {"eps": 1e-9},
    "Pooling": {"round_mode": None},
    "ReLU6": {"negative_slope": 0},
    "Slice": {"slice_dim": 1},
    "Swish": {"beta": 1},
}
"""The layers that OpenCV has, each with the parameters that it ignores and the value that it takes them to have."""

_DETECTION_DEFAULTS = {
    "share_location": True,
    "background_label_id": 0,
    "code_type": prototxt.Word("CORNER"),
    "confidence_threshold": -3e38,
}


class OpenCVRuntime(Runtime):
    def __init__(self, text: Path | str, weights: Path | None, graph: Graph, fed: str = "", read: str = "") -> None:
        """The names of the graph's inputs get the suffix `fed`, and those of its outputs `read`."""
        try:
            import cv2
        except ImportError:
            raise MissingRuntimeError("OpenCV is not installed (pip install 'tensorferry[caffe]')") from None
        if not hasattr(cv2.dnn, "readNetFromCaffe"):
            raise MissingRuntimeError(f"OpenCV {cv2.__version__} reads no Caffe (pip install 'tensorferry[caffe]')")
        self.name, self._graph, self._cv2 = f"OpenCV {cv2.__version__}", graph, cv2
        self._inputs = [value.name + fed for value in graph.inputs]
        self._outputs = [value.name + read for value in graph.outputs]
        self._buffers = [map_file(text) if isinstance(text, Path) else text.encode()]
        self._buffers += [map_file(weights)] if weights else []
        self._shapes: list[tuple[int, ...]] | None = None

    @classmethod
    def of_source(cls, network: Network, graph: Graph) -> Runtime:
        heads = _counts(network.layers)
        shown = {name for layer in heads.values() for name in layer.outputs}
        has_head = any(value.name in shown for value in graph.outputs)
        return _DetectorRuntime(network, graph) if has_head else cls.of_layers(network, graph)

    @classmethod
    def of_layers(cls, network: Network, graph: Graph) -> OpenCVRuntime:
        """OpenCV knows no phases and no cuts, so it is given a prototxt of just the layers that were read."""
        inputs, outputs = ([value.name for value in side] for side in (graph.inputs, graph.outputs))
        needed, layers = set(outputs).difference(inputs), []
        for layer in reversed(network.layers):
            if not needed.isdisjoint(layer.outputs):
                needed.update(name for name in layer.inputs if name not in inputs)
                layers.append(_as_opencv_takes_it(layer, inputs))
        ends = [{"name": name + _END, "type": "Split", "bottom": name + _BLOB, "top": name + _END} for name in outputs]
        net = {"input": tuple(name + _BLOB for name in inputs), "layer": (*reversed(layers), *ends)}
        return cls(prototxt.render(net), network.weights, graph, _BLOB, _END)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        self._cv2.dnn_registerLayer("Threshold", _Threshold)
        try:
            with native_logs_hidden():
                results = self._forward(inputs)
        finally:
            self._cv2.dnn_unregisterLayer("Threshold")
        # OpenCV has no tensors of fewer than two axes, and adds or drops axes of size 1.
        pairs = zip(results, self._graph.outputs, strict=True)
        return [np.array(y).reshape(value.static_shape if value.is_static else y.shape) for y, value in pairs]

    def _forward(self, inputs: Sequence[Array]) -> Sequence[Array]:
        if (shapes := [np.shape(array) for array in inputs]) != self._shapes:
            self._net = self._cv2.dnn.readNetFromCaffe(*(np.frombuffer(data, np.uint8) for data in self._buffers))
            self._net.enableWinograd(False)
            self._shapes = shapes
        for name, array in zip(self._inputs, inputs, strict=True):
            self._net.setInput(np.ascontiguousarray(array), name)
        return list(self._net.forward(self._outputs))


class _DetectorRuntime(Runtime):
    """Counts the detections. It also shows what the head reads, since a frame without detections proves nothing."""

    orders_ties = False

    def __init__(self, network: Network, graph: Graph) -> None:
        self._names, self._heads = [value.name for value in graph.outputs], _counts(network.layers)
        around = [name for layer in self._heads.values() for name in (*layer.inputs[:2], layer.outputs[0])]
        wanted, part = {*self._names, *around}.difference(self._heads), copy.copy(graph)
        part.outputs = [value for value in graph.values if value.name in wanted and value.producer]
        self._tables = [layer.outputs[0] for layer in self._heads.values()]
        self._fetched, self._inner = [value.name for value in part.outputs], OpenCVRuntime.of_layers(network, part)
        self.name = self._inner.name
        if not set(self._tables).issubset(self._fetched):
            raise MissingRuntimeError("OpenCV gives no count without the detections")

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return list(map(self.trace(inputs).__getitem__, self._names))

    def trace(self, inputs: Sequence[Array]) -> dict[str, Array]:
        arrays = dict(zip(self._fetched, self._inner.run(inputs), strict=True))
        counts = (np.array([arrays[table].any(-1).sum()], np.int32) for table in self._tables)
        return arrays | dict(zip(self._heads, counts, strict=True))


def _as_opencv_takes_it(layer: Layer, inputs: Sequence[str]) -> Fields:
    if layer.op not in _LAYERS:
        raise MissingRuntimeError(f"OpenCV has no {layer.op} layer")
    ignored = [name for name, assumed in _LAYERS[layer.op].items() if layer.attrs.get(name, assumed) != assumed]
    if ignored or is_training(layer.raw) or _is_computed_otherwise(layer):
        raise MissingRuntimeError(f"OpenCV does not compute {layer} as Caffe does")
    block = {name: value for name, value in layer.raw.get(block_of(layer.op), {}).items() if "filler" not in name}
    if layer.op == "PriorBox":
        block = {"clip": False, "variance": 0.1, **block}  # OpenCV lacks Caffe's defaults.
    if layer.op == "DetectionOutput":
        block = {**_DETECTION_DEFAULTS, **block, "nms_param": {"nms_threshold": 0.3, **block.get("nms_param", {})}}
    bottoms = tuple(name + _BLOB for name in layer.inputs)
    tops = tuple(name + _BLOB * (1 + (name in inputs)) for name in layer.outputs if name not in _counts([layer]))
    frame = {"name": layer.name, "type": layer.op, "bottom": bottoms, "top": tops}
    return {**frame, block_of(layer.op): block or None}


def _counts(layers: Sequence[Layer]) -> dict[str, Layer]:
    """The outputs that Caffe itself lacks."""
    return {layer.outputs[1]: layer for layer in layers if layer.op == "DetectionOutput"}


def _is_computed_otherwise(layer: Layer) -> bool:
    if layer.op == "DetectionOutput":
        is_lacking = layer.attrs.get("code_type") in ("CORNER_SIZE", 3) or layer.attrs.get("variance_encoded_in_target")
        return bool(is_lacking or layer.attrs.get("keep_top_k", -1) < 0)
    if layer.op == "PriorBox":
        return any(size % 1 for name in ("min_size", "max_size") for size in listed(layer.attrs.get(name)))
    if layer.op == "Scale" and len(layer.inputs) > 1:
        return bool(layer.attrs.get("bias_term"))
    if layer.op == "Scale":  # It is merged into a convolution as if it ran over the channels.
        return (layer.attrs.get("axis", 1), layer.attrs.get("num_axes", 1)) != (1, 1)
    is_half_padded = bool(layer.attrs.get("pad_h")) != bool(layer.attrs.get("pad_w"))
    if layer.op == "Pooling" and (is_half_padded or layer.attrs.get("pool", "MAX") not in ("MAX", "AVE")):
        return True
    return len(layer.outputs) > 1 and layer.op not in ("Slice", "Split")


class _Threshold:
    """The one layer that we write and OpenCV lacks."""

    def __init__(self, parameters: dict[str, Any], blobs: Sequence[Array]) -> None:
        self._threshold = np.float32(parameters.get("threshold", 0))

    def getMemoryShapes(self, shapes: list[list[int]]) -> list[list[int]]:
        return shapes

    def forward(self, inputs: Sequence[Array]) -> list[Array]:
        return [(inputs[0] > self._threshold).astype(np.float32)]
