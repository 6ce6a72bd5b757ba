"""Calibration data for a model that was made to stream before it is quantized."""

from __future__ import annotations

import math

from tensorferry.data import Dataset, open_dataset
from tensorferry.data.streams import as_frames
from tensorferry.options import QuantizeOptions
from tensorferry.rewrite.layout.images import image_layouts
from tensorferry.rewrite.stream.streaming import Streamed

_LONG_STREAM = 500
_WARM_UPS_A_STREAM = 4
"""Shorter samples are joined, or the ranges would be those of a state that is still filling."""


def open_streams(streamed: Streamed, options: QuantizeOptions) -> Dataset:
    """Each window or recording is one stream, of any length. Samples of one call's frames are a stream's calls."""
    assert options.calibration is not None
    trunk, frames = streamed.timing.trunk, streamed.timing.frames
    graph, twins = trunk.graph.clone()
    if trunk.is_endless or not options.hop:
        for value, axis in trunk.axes.items():
            twins[value].dims = (*value.shape[:axis], "steps", *value.shape[axis + 1 :])
    dataset = open_dataset(options.calibration, graph, options, image_layouts(graph))
    axes = {place: trunk.axes[x] for place, x in enumerate(trunk.graph.inputs) if x in trunk.axes}
    steps = min(sample[place].shape[axis] for sample in dataset[:1] for place, axis in axes.items())
    together = max(math.ceil(_WARM_UPS_A_STREAM * streamed.timing.warm_up * frames / max(steps, 1)), 1)
    streams = dataset if steps == frames else as_frames(dataset, axes, frames, together)
    if trunk.recurrences and (longest := max(part.count for part in streams.parts)) < _LONG_STREAM:
        streams.notes.append(
            f"the state was calibrated on streams of at most {longest} calls, and may outgrow its range in longer "
            "ones; reset the model as often, or calibrate on longer recordings"
        )
    return streams
