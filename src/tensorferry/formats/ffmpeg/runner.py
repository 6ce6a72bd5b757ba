"""A `.model` file in the `ffmpeg` program.

Only gray frames pass floats through unchanged. So for other tensors, layers are put around the model's own that
gather the channels from blocks of gray pixels, and spread them again.
"""

from __future__ import annotations

import math
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensorferry.execute.floating import ExecutionError
from tensorferry.execute.runtime import MissingRuntimeError, Runtime
from tensorferry.formats.ffmpeg.command import PIXEL_FORMATS, installed_ffmpeg, model_filter
from tensorferry.formats.ffmpeg.container import OPEN, Net, read_net, write_net
from tensorferry.formats.reading.source import Layer
from tensorferry.ir import Array, Graph, Value
from tensorferry.rewrite.input_shapes import with_input_shapes

_GRAY = "grayf32le"
_TIMEOUT_SECONDS = 600


class FFmpegRuntime(Runtime):
    def __init__(self, path: Path, graph: Graph) -> None:
        program = installed_ffmpeg()
        if not program:
            raise MissingRuntimeError("no ffmpeg with the native backend (4.3 to 6.0) is on PATH")
        self._path, self._graph, self._net = path.absolute(), graph, read_net(path)
        is_whole = len(graph.inputs) == 1 and (self._net.is_legacy or graph.inputs[0].name == self._net.input)
        if not is_whole or graph.inputs[0].shape[3] not in PIXEL_FORMATS:
            raise MissingRuntimeError("ffmpeg can feed only a model's own input, with 1 or 3 channels")
        self.name = f"{program} (with a header added)" if self._net.is_legacy else program
        self._is_loaded = self._net.is_legacy

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        (frames,) = inputs
        sized = with_input_shapes(self._graph, {self._graph.inputs[0]: (1, *frames.shape[1:])})
        if not self._is_loaded and frames.shape[3] == 3 and self._net.size[:2] in (frames.shape[1:3], (OPEN, OPEN)):
            self._filter(self._path, self._net.outputs[0], np.zeros(frames.shape, np.uint8), PIXEL_FORMATS[3])
        self._is_loaded = True
        return [self._result(frames, value) for value in sized.outputs]

    def _result(self, frames: Array, y: Value) -> Array:
        net, (_, height, width, channels) = self._net, y.static_shape
        count, block = len(frames), math.isqrt(channels - 1) + 1
        with tempfile.TemporaryDirectory() as folder:
            if (
                frames.shape[3] == channels == 1
                and not net.is_legacy
                and net.size[:2] in (frames.shape[1:3], (OPEN, OPEN))
            ):
                raw = self._filter(self._path, y.name, frames, _GRAY)
            else:
                write_net(_for_gray(net, y.name, channels, block), wrapped := Path(folder, "gray.model"))
                raw = self._filter(wrapped, "spread", _in_blocks(frames), _GRAY, "gray")
        if len(raw) != 4 * count * height * width * block**2:
            raise ExecutionError(f"ffmpeg gave {len(raw)} bytes for {count} frames of {height}x{width}x{channels}")
        blocks = np.frombuffer(raw, "<f4").reshape(count, height, block, width, block).transpose(0, 1, 3, 2, 4)
        return blocks.reshape(count, height, width, -1)[..., :channels]

    def _filter(self, model: Path, y: str, frames: Array, pixels: str, x: str | None = None) -> bytes:
        raw, size = ["-f", "rawvideo", "-pix_fmt", pixels], f"{frames.shape[2]}x{frames.shape[1]}"
        graph = model_filter(model, x=x or self._net.input, y=y)
        command = ["ffmpeg", "-v", "error", *raw, "-s", size, "-i", "-", "-vf", graph, *raw, "-"]
        try:
            done = subprocess.run(command, input=frames.tobytes(), capture_output=True, timeout=_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise MissingRuntimeError(f"ffmpeg did not finish in {_TIMEOUT_SECONDS} s") from None
        if done.returncode:
            raise ExecutionError(done.stderr.decode(errors="replace") or f"ffmpeg ended with status {done.returncode}")
        return done.stdout


def _in_blocks(frames: Array) -> Array:
    """Each pixel's channels at the start of a block of 2x2 gray pixels."""
    count, height, width, channels = frames.shape
    blocks = np.pad(frames, [(0, 0)] * 3 + [(0, 4 - channels)]).reshape(count, height, width, 2, 2)
    return blocks.transpose(0, 1, 3, 2, 4).reshape(count, 2 * height, 2 * width, 1)


def _for_gray(net: Net, y: str, channels: int, block: int) -> Net:
    def conv(weights: Array, x: str, result: str) -> Layer:
        attrs = {"dilation": 1, "padding": "same", "activation": "none", "weights": weights, "bias": None}
        return Layer("conv2d", result, [x], [result], attrs)

    def inner(names: Sequence[str]) -> list[str]:
        return [f"model/{name}" for name in names]

    gather = np.pad(np.eye(4).reshape(4, 2, 2, 1)[: net.size[2]], [(0, 0), (1, 0), (1, 0), (0, 0)])
    layers = [
        conv(gather, "gray", "gathered"),
        Layer("average_pool", "", ["gathered"], inner([net.input]), {"stride": 2, "padding": "valid", "kernel": 1}),
        *(Layer(layer.op, "", inner(layer.inputs), inner(layer.outputs), layer.attrs) for layer in net.layers),
        conv(np.eye(block**2, channels)[:, None, None], inner([y])[0], "filled"),
        Layer("depth_to_space", "", ["filled"], ["spread"], {"block": block}),
    ]
    return Net(layers, "gray", (OPEN, OPEN, 1), ["spread"])
