"""The real ffmpeg as a judge, and `.model` files packed by hand."""

import struct
import subprocess

import numpy as np
import pytest

from tensorferry.formats.ffmpeg.command import installed_ffmpeg


def need_ffmpeg():
    return installed_ffmpeg() or pytest.skip("ffmpeg with the native backend is not installed")


def run_ffmpeg(path, frame, pixels="grayf32le"):
    """One NHWC frame through `dnn_processing`. The result is flat."""
    raw, size = ["-f", "rawvideo", "-pix_fmt", pixels], f"{frame.shape[2]}x{frame.shape[1]}"
    graph = f"dnn_processing=dnn_backend=native:model={path.name}:input=x:output=y"
    command = ["ffmpeg", "-v", "error", *raw, "-s", size, "-i", "-", "-vf", graph, *raw, "-"]
    done = subprocess.run(
        command, input=frame.tobytes(), stdout=subprocess.PIPE, cwd=path.parent, check=True, timeout=60
    )
    return np.frombuffer(done.stdout, frame.dtype)


def packed(path, *layers, channels=1):
    """A layer is its fields: Python integers, and floats or arrays of them. The last one's result is `y`."""
    fields = [field for layer in layers for field in layer]
    body = b"".join(struct.pack("<i", f) if isinstance(f, int) else np.asarray(f, "<f4").tobytes() for f in fields)
    count = max(layer[-1] for layer in layers) + 1
    for index in range(count):
        name, role = (b"x", 1) if index == 0 else (b"y", 2) if index == layers[-1][-1] else (b"t", 3)
        body += struct.pack("<2i1s6i", index, 1, name, role, 1, 1, -1, -1, channels)
    path.write_bytes(b"FFMPEGDNNNATIVE" + struct.pack("<2i", 1, 23) + body + struct.pack("<2i", len(layers), count))
    return path
