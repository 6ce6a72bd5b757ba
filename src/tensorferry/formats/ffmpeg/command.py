"""The `ffmpeg` program: whether it has the native backend, and how to name a model on its command line."""

from __future__ import annotations

import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

PIXEL_FORMATS = {1: "yuv420p", 3: "rgb24"}
"""By the number of channels. Of YUV, only the luma passes through the model."""


def installed_ffmpeg() -> str | None:
    """The program and its version, if it is on PATH and has the native backend."""
    try:
        done = subprocess.run(
            ["ffmpeg", "-h", "filter=dnn_processing"], stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    version = re.search(rb"ffmpeg version (\S+)", done.stderr + done.stdout)
    if not re.search(rb"(?m)^\s+native\s", done.stdout):
        return None
    return f"ffmpeg {version[1].decode(errors='replace')}" if version else "ffmpeg"


def model_filter(model: Path, name: str = "dnn_processing", x: str = "x", y: str = "y") -> str:
    # What comes before a colon would be taken for a protocol.
    location = f"file:{model}" if ":" in str(model) else str(model)
    options = {"model": location, **({"input": x, "output": y} if name == "dnn_processing" else {})}
    return f"{name}=dnn_backend=native:" + ":".join(f"{key}={_escaped(text)}" for key, text in options.items())


def _escaped(text: str) -> str:
    """A filter graph is unescaped twice: as a whole, and then each filter's options."""
    return re.sub(r"[\\'\[\],;]|\s$", r"\\\g<0>", re.sub(r"[\\':]|^\s|\s$", r"\\\g<0>", text))


@dataclass(frozen=True)
class Requirements:
    """What it takes to run a file."""

    releases: str
    filter: str
    pixel_format: str
    frame_size: list[int] | None
    """The height and the width, unless any will do."""


def command_line(model: Path, needs: Requirements) -> str:
    scaling = ["scale={1}:{0}".format(*needs.frame_size)] if needs.frame_size else []
    filters = [*scaling, f"format={needs.pixel_format}", model_filter(model, needs.filter)]
    return shlex.join(["ffmpeg", "-i", "input.mp4", "-vf", ",".join(filters), "output.mp4"])
