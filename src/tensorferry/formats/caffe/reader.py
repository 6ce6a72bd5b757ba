"""A prototxt and its weights as a source."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorferry.errors import InvalidModelError, require
from tensorferry.formats.caffe import WEIGHTS_SUFFIX, both_files, prototxt
from tensorferry.formats.caffe.network import block_of, inference_layers, is_training
from tensorferry.formats.caffe.prototxt import Fields, listed
from tensorferry.formats.caffe.reads import reads
from tensorferry.formats.caffe.weights import Blobs, Network, read_weights, written_out
from tensorferry.formats.io.files import map_file
from tensorferry.formats.reading.source import Layer, Source
from tensorferry.ir import Array, Builder, Graph, Value, limits
from tensorferry.ir.dims import BATCH, open_dim
from tensorferry.ir.types import FLOAT32
from tensorferry.text import decode

_FEEDERS = ("AnnotatedData", "Data", "HDF5Data", "ImageData", "Input", "MemoryData", "WindowData")
_MEASURES = ("Accuracy", "DetectionEvaluate", "HDF5Output")
_BLOCKS_OF_CAFFE = frozenset(
    map(block_of, ("BatchNorm", "Convolution", "Dropout", "Eltwise", "InnerProduct", "Pooling", "ReLU", "Scale"))
)
"""They get copied into layers of other types, which never look at them."""


class CaffeSource(Source):
    def __init__(self, path: Path, weights: Path | None) -> None:
        super().__init__()
        text, beside = both_files(path)
        if not text.exists():
            raise InvalidModelError(
                f"it holds weights, and {text.name} is not beside it",
                hint=f"give the prototxt as the source, and add --weights {path}",
            )
        net = prototxt.parse(decode(map_file(text)))
        self._weights = weights or (beside if beside.exists() else None)
        self._missing = _missing_weights(self._weights, beside)
        self._notes: list[str] = []
        self.files = [file for file in (text, self._weights) if file and file != path]
        self.details = {"name": str(net.get("name", "")), "syntax": "V1" if "layers" in net else "current"}
        self._connect(inference_layers(net))
        self._arrays = _arrays_by_layer(self.layers, read_weights(self._weights) if self._weights else {})

    def _connect(self, layers: list[Layer]) -> None:
        if measures := [layer for layer in layers if layer.op in _MEASURES or layer.op.endswith("Loss")]:
            self._notes.append(f"left out, as they only measure: {', '.join(map(str, measures))}")
        kept = [layer for layer in layers if layer not in measures]
        consumed = {name for layer in kept for name in layer.inputs}
        for layer in kept:
            if layer.op not in _FEEDERS:
                self.layers.append(layer)
                self.outputs += [name for name in layer.outputs if name not in consumed]
                continue
            for name, shape in zip(layer.outputs, _fed_shapes(layer), strict=True):
                if layer.op == "Input" or name in consumed:
                    self.inputs.append(name)
                    self.tensors[name] = Value(name, FLOAT32, shape)
            if layer.op != "Input" or "transform_param" in layer.raw:
                self._notes.append(f"{layer} became an input: give it data that is already cropped, centred and scaled")

    def knows(self, layer: Layer) -> bool:
        return layer.op in reads

    def translate(self, b: Builder, layer: Layer, inputs: list[Any]) -> Sequence[Any]:
        blobs = Blobs(self._arrays[layer], self._missing)
        attrs = {name: value for name, value in layer.attrs.items() if name not in _BLOCKS_OF_CAFFE}
        offered = {"blobs": blobs, "tops": len(layer.outputs), "training": is_training(layer.raw), "notes": self._notes}
        results = reads.translate(b, layer.op, inputs, attrs, **offered)
        require(
            blobs.taken >= len(blobs.arrays), f"it takes {blobs.taken} of its {len(blobs.arrays)} arrays of weights"
        )
        if blobs.was_filled:
            self._notes.append(f"{layer} has no trained weights, so it has those of its fillers, as in Caffe")
        return results

    def explain(self, failed: Sequence[Layer]) -> str | None:
        if [layer.op for layer in failed] == ["DetectionOutput"]:
            return f"decode the boxes yourself, and add --outputs {','.join(failed[0].inputs)}"
        return None

    def finish(self, graph: Graph) -> None:
        graph.notes += dict.fromkeys(self._notes)
        graph.metadata["caffe"] = Network(self.layers, self._weights)


def _missing_weights(weights: Path | None, beside: Path) -> InvalidModelError:
    if weights:
        return InvalidModelError(
            f"{weights.name} has no weights for it", hint="check that the two files belong together"
        )
    near = sorted(beside.parent.glob(f"*{WEIGHTS_SUFFIX}"))
    return InvalidModelError(
        f"it needs weights, and {beside.name} is missing", hint=f"add --weights {near[0] if len(near) == 1 else 'FILE'}"
    )


def _fed_shapes(layer: Layer) -> Sequence[list[int | str] | None]:
    """The shape of each top of an input or data layer, where the prototxt tells it."""
    count = len(layer.outputs)
    if layer.op == "MemoryData":
        sizes = [layer.raw["memory_data_param"][name] for name in ("batch_size", "channels", "height", "width")]
        return [_shape({"dim": tuple(sizes)}), _shape({"dim": sizes[0]})][:count]
    given = listed(layer.attrs.get("shape")) if layer.op == "Input" else ()
    if len(given) not in (0, 1, count):
        raise InvalidModelError(f"{layer} has {len(given)} shapes for {count} inputs")
    return [_shape(given[place % len(given)]) if given else None for place in range(count)]


def _shape(fields: Fields) -> list[int | str]:
    sizes = listed(fields.get("dim"))
    if fields.keys() - {"dim"} or not all(isinstance(size, int) for size in sizes):
        raise InvalidModelError("the shape of an input must be whole numbers, each after 'dim:'")
    limits.check_tensor_size([max(size, 1) for size in sizes], FLOAT32)
    return [size if size > 0 else open_dim() if axis else BATCH for axis, size in enumerate(sizes)]


def _arrays_by_layer(layers: list[Layer], stored: dict[str, list[list[Array]]]) -> dict[Layer, list[Array]]:
    """Those of the caffemodel; failing that, those in the prototxt, or those that another layer shares by name."""
    arrays: dict[Layer, list[Array]] = {}
    shared: dict[str, Array] = {}
    for layer in layers:
        # A layer in place often has the name of the one before it, whose weights it must not take.
        waiting = stored.get(layer.name)
        arrays[layer] = waiting.pop(0) if waiting else [written_out(blob) for blob in listed(layer.raw.get("blobs"))]
        shared.update(zip(_shared_names(layer), arrays[layer], strict=False))
    for layer in layers:
        if not arrays[layer] and all(name and name in shared for name in _shared_names(layer)):
            arrays[layer] = [shared[name] for name in _shared_names(layer)]
    return arrays


def _shared_names(layer: Layer) -> list[str]:
    return [spec.get("name", "") if isinstance(spec, dict) else spec for spec in listed(layer.raw.get("param"))]
