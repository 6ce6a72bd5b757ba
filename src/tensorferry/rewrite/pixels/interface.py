"""The normalization spelled out in front of a model as it was read, and the record of it that a file carries."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensorferry.errors import UnsupportedError, UsageError
from tensorferry.ir import Array, Builder, Graph, Origin, Quantization, Value
from tensorferry.ir.graph import RAW_INPUT
from tensorferry.options import DataOptions
from tensorferry.rewrite.boundary import wrap_input
from tensorferry.rewrite.layout.images import image_layouts

if TYPE_CHECKING:
    from tensorferry.data.slots import Slot

PIXELS = Quantization(1, 0, "uint8")
"""How a quantized model takes them. A float model takes plain uint8, if its target can cast that."""
WIDE_PIXELS = Quantization(1 / 128, 0, "int16")
BRIGHTEST = 255
LAYER = "raw_input"
"""The name of the nodes that normalize."""
_REPLACED = "replaced by pixels"


class Replaced(NamedTuple):
    """An input of the source, and how pixels are prepared for it."""

    value: Value
    slot: Slot


def replaced_inputs(graph: Graph) -> dict[int, Replaced]:
    """By their place among the inputs. Empty unless the graph comes from `with_raw_input`."""
    return dict(graph.metadata.get(_REPLACED, {}))


def is_pixels(value: Value) -> bool:
    return value.dtype == "uint8" or value.quant == PIXELS


def with_raw_input(source: Graph, options: DataOptions) -> Graph:
    if (earlier := recorded_normalization(source)) and options.normalization():
        raise UsageError(
            f"the model was made with --raw-input, and applies {described(earlier)} already",
            hint="leave out --raw-input, --mean, --std and --bgr",
        )
    graph = source.copy()
    replaced = {
        place: Replaced(graph.inputs[place].detached(), slot) for place, slot in _image_slots(graph, options).items()
    }
    for place, (_, slot) in replaced.items():
        inner = graph.inputs[place]
        graph.notes += [f"'{inner.label}' takes {_kind(slot)}, and the model applies {described(earlier or options)}"]
        graph.notes += _clipping_warnings(slot)
        wrap_input(graph, inner, Value("", "uint8", inner.dims), functools.partial(_normalized, slot=slot))
    graph.metadata[_REPLACED] = replaced
    numbers = {key: np.asarray(item).tolist() for key, item in (earlier or options).normalization().items()}
    graph.metadata[RAW_INPUT] = json.dumps(numbers)
    return graph


def recorded_normalization(graph: Graph) -> DataOptions | None:
    """What a model that was made with `--raw-input` does to its pixels."""
    with contextlib.suppress(KeyError, TypeError, ValueError, AttributeError, RecursionError):
        found = json.loads(graph.metadata[RAW_INPUT])
        numbers = {key: tuple(map(float, np.ravel(found[key]))) for key in found.keys() & {"mean", "std"}}
        if any(map(is_pixels, graph.inputs)):  # Or it has been cut since.
            return DataOptions(mean=numbers.get("mean"), std=numbers.get("std"), bgr=bool(found.get("bgr")))
    return None


def described(options: DataOptions) -> str:
    """As flags."""
    flags = [
        "--bgr" if key == "bgr" else f"--{key} {','.join(f'{number:g}' for number in np.ravel(item))}"
        for key, item in options.normalization().items()
    ]
    return " ".join(flags) or "no --mean or --std"


def _kind(slot: Slot) -> str:
    is_colour = slot.channel_axis and slot.dims and slot.dims[slot.channel_axis] in (3, 4)
    return "uint8 RGB pixels" if is_colour and slot.options.bgr else "uint8 pixels"


def _image_slots(graph: Graph, options: DataOptions) -> dict[int, Slot]:
    """The inputs that `--mean` and `--std` apply to in data. A lone input may be an image without channels."""
    from tensorferry.data.slots import slots_of

    slots = dict(enumerate(slots_of(graph, options, image_layouts(graph))))
    images = {place: slot for place, slot in slots.items() if slot.channel_axis} or (slots if len(slots) == 1 else {})
    if not images or any(graph.inputs[place].container for place in images):
        raise UnsupportedError("--raw-input is for images, and no input of the model is one")
    for place, slot in images.items():
        if slot.dtype.kind not in "iuf" or slot.dtype == "int8" or (slot.dtype.kind != "f" and options.normalizes):
            raise UnsupportedError(f"{slot} takes {slot.dtype}, which cannot hold the pixels as they are prepared")
        if slot.quant and slot.takes_as_stored(np.dtype("uint8")):
            mean, std = slot.quant.zero_point.tolist(), (1 / slot.quant.scale).tolist()
            images[place] = dataclasses.replace(slot, options=dataclasses.replace(options, mean=mean, std=std))
    return images


def _factors(slot: Slot) -> tuple[Array, Array]:
    """The mean and the std, shaped to broadcast against the input."""
    from tensorferry.data.slots import mean_and_std

    axis = slot.channel_axis or -1
    channels = slot.dims[axis] if slot.dims else 1
    for key, numbers in mean_and_std(slot.options).items():
        if numbers.size not in (1, channels):
            raise UsageError(f"--{key} has {numbers.size} numbers, and {slot} has {channels} channels")
    mean, std = (
        numbers.astype(np.float32).reshape(() if numbers.size == 1 else (-1, 1, 1) if axis == 1 else -1)
        for numbers in mean_and_std(slot.options).values()
    )
    return mean, std


def _normalized(b: Builder, x: Value, slot: Slot) -> Value:
    b.name, (mean, std) = LAYER, _factors(slot)
    y = b.cast(x, "float32" if slot.dtype.kind == "f" else slot.dtype)
    if slot.options.bgr and slot.channel_axis and (channels := x.size(slot.channel_axis)) >= 3:
        y = b.Gather(y, [2, 1, 0, *range(3, channels)], axis=slot.channel_axis)
    y = b.Sub(y, mean) if mean.any() else y
    y = b.Div(y, std) if (std != 1).any() else y
    y = b.requantize(b.cast(y, slot.dtype), slot.quant)
    if y is not x:  # With a name of its own, the check compares it like any layer.
        y.name = f"{x.label}/normalized"
        y.origin = Origin(y.name)
    return y


def _clipping_warnings(slot: Slot) -> list[str]:
    if not slot.quant or slot.quant.axis is not None:
        return []
    mean, std = _factors(slot)
    ends = np.concatenate([np.ravel((pixel - mean) / std) for pixel in (0, BRIGHTEST)])
    low, high = slot.quant.dequantize(np.array(slot.quant.limits))
    if max(low - ends.min(), ends.max() - high) <= (high - low) / 4:
        return []
    return [
        f"warning: the pixels become {ends.min():.3g} to {ends.max():.3g}, and the source clips '{slot.name}' to "
        f"{low:.3g} to {high:.3g}; check --mean and --std"
    ]
