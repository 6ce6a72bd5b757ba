"""Flags that several commands share. One that is not given is None, so that the Python default applies."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from tensorferry import plugins

_F = TypeVar("_F", bound=Callable[..., Any])
PATH = click.Path(path_type=Path, readable=False)


def together(*flags: Callable[[Any], Any]) -> Callable[[_F], _F]:
    def apply(command: _F) -> _F:
        for item in reversed(flags):
            command = item(command)
        return command

    return apply


def _load_plugins(context: click.Context, parameter: click.Parameter, paths: tuple[Path, ...]) -> None:
    plugins.load_installed()
    for path in paths:
        plugins.load_file(path)


def _parse_constants(
    context: click.Context, parameter: click.Parameter, items: tuple[str, ...]
) -> dict[str, Any] | None:
    constants = {}
    for item in items:
        name, _, text = item.rpartition("=")
        try:
            constants[name] = json.loads(text.lower())
        except ValueError:
            name = ""
        if not name:
            raise click.BadParameter(f"'{item}' is not like rate=16000, training=false or size=[480,640]")
    return constants or None


def byte_count(text: str) -> int:
    """40000, 40kB and 40KiB."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kM])(i?))?B?", text, re.IGNORECASE)
    if not match:
        raise ValueError(f"'{text}' is no size, like 40000, 40kB or 40KiB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " km".index((match[2] or " ").lower()))


def _ram_limit(text: str) -> int | str:
    return text if text == "least" else byte_count(text)


general = together(
    click.option(
        "--plugin",
        type=PATH,
        multiple=True,
        expose_value=False,
        callback=_load_plugins,
        metavar="FILE.py",
        help="Load your own rules, operators or formats.",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
)
reading = together(
    click.option("--from", "source_format", metavar="FORMAT", help="The source's format, if it is not recognised."),
    click.option("--weights", type=PATH, metavar="FILE", help="The weights of a prototxt or of Keras's JSON."),
    click.option("--signature", metavar="NAME", help="Which signature of a SavedModel or TFLite file to read."),
    click.option("--inputs", metavar="x=1x96x96x3,mask", help="Fix input shapes, or cut the graph at inner tensors."),
    click.option("--outputs", metavar="boxes,scores", help="Choose and order the outputs; inner tensors are allowed."),
    click.option(
        "--constant",
        "constants",
        multiple=True,
        callback=_parse_constants,
        metavar="NAME=VALUE",
        help="Give an input one value for good, such as a sample rate or a training flag.",
    ),
    click.option(
        "--define", multiple=True, metavar="LAYER=x/255", help="What a Keras Lambda or custom layer computes."
    ),
    click.option("--state", multiple=True, metavar="IN=OUT", help="This output is the next call's input."),
)
runtime = click.option(
    "--runtime",
    metavar="NAME",
    help="Write what it takes whole. TFLite: micro, ethos-u, xnnpack or gpu. ONNX: onnxruntime.",
)
writing = together(
    click.option("--opset", type=int, metavar="N", help="ONNX: the opset. By default the lowest from 13 that will do."),
    click.option(
        "--cpu", metavar="NAME", help="C, WebAssembly: what to write kernels for; `tensorferry formats` lists it."
    ),
    click.option(
        "--max-ram", type=_ram_limit, metavar="BYTES", help="C, WebAssembly: fuse until the arena fits; or `least`."
    ),
    click.option("--rows", is_flag=True, default=None, help="C: take the image row by row, as a camera gives it."),
    click.option("--max-flash", type=byte_count, metavar="BYTES", help="C: fail if the constants are larger."),
    click.option("--threads", type=int, metavar="N", help="C: divide each large layer among N threads of OpenMP."),
    click.option(
        "--external-weights", is_flag=True, default=None, help="C: put the weights in a binary file beside the source."
    ),
    click.option("--self-test", is_flag=True, default=None, help="C: add a test with a known answer, for the board."),
    click.option("--profile", is_flag=True, default=None, help="C: add a run that times each layer with your clock."),
    click.option("--labels", type=PATH, metavar="FILE", help="C: put these class names, one a line, in the header."),
    click.option(
        "--fused-lstm", is_flag=True, default=None, help="TFLite: the fused LSTM, whose state the caller must reset."
    ),
    click.option(
        "--ffmpeg-legacy", is_flag=True, default=None, help="FFmpeg: the layout of release 4.2, without a header."
    ),
    click.option(
        "--nnef-borders",
        is_flag=True,
        default=None,
        help="NNEF: mirror and edge padding as a convolution's border, which tract cannot run.",
    ),
)


def show(result: Any, as_json: bool) -> None:
    """Print something that has `to_json()` and `str()`."""
    click.echo(json.dumps(_finite(result.to_json()), indent=2) if as_json else str(result))


def _finite(item: Any) -> Any:
    """JSON has no infinity and no NaN."""
    if isinstance(item, dict):
        return {key: _finite(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_finite(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item
