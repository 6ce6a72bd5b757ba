"""The formats, and how a path chooses one."""

from __future__ import annotations

import functools
import importlib
from pathlib import Path

from tensorferry.errors import InvalidModelError, UnsupportedError, UsageError
from tensorferry.formats.base import Format, Probe
from tensorferry.formats.reading.wrong_file_hints import explain
from tensorferry.options import FormatOptions, WriteOptions, flag

_BUILT_IN = (
    "tflite",
    "onnx",
    "pytorch",
    "keras",
    "tfjs",
    "nnef",
    "ffmpeg",
    "mace",
    "tensorflow",
    "caffe",
    "c",
    "wasm",
)
"""Packages whose `format.py` lists their formats in `FORMATS`. Those with a sure sign in their files come first,
which also spares them the decoding of text.
"""


@functools.cache
def all_formats() -> dict[str, Format]:
    packages = [importlib.import_module(f"tensorferry.formats.{name}.format") for name in _BUILT_IN]
    return {item.name: item for package in packages for item in package.FORMATS}


def add_format(item: Format) -> None:
    """Make a format known to every command."""
    all_formats()[item.name] = item


def format_named(name: str) -> Format:
    if name not in all_formats():
        raise UsageError(f"there is no format '{name}'", hint=f"choose one of {', '.join(sorted(all_formats()))}")
    return all_formats()[name]


def recognised_format(probe: Probe) -> Format | None:
    return next((item for item in all_formats().values() if item.recognises(probe)), None)


def source_format(path: Path, name: str | None = None) -> Format:
    """The format of an existing model, by its content unless `name` is given."""
    probe, chosen = Probe(path), name and format_named(name)
    try:
        if not path.exists():
            raise InvalidModelError(f"{path} does not exist")
        if not (path.is_dir() or path.is_file()):
            raise InvalidModelError(f"{path} is neither a file nor a folder")
        if sure := explain(probe, surely=True):
            raise sure
        found = chosen or recognised_format(probe)
        if not found:
            readable = ", ".join(sorted(item.name for item in all_formats().values() if item.can_read))
            hint = f"if it is one of {readable}, say which with --from to learn what is wrong with it"
            raise explain(probe, surely=False) or InvalidModelError(
                f"{path} is not a model in a known format", hint=hint
            )
    except OSError as error:
        raise InvalidModelError(f"cannot read {path}: {error.strerror or error}") from None
    return found


def target_format(path: Path, name: str | None = None) -> Format:
    """The format to write, by the destination's suffix unless `name` is given."""
    writable = [item for item in all_formats().values() if item.can_write]
    if name:
        if not (chosen := format_named(name)).can_write:
            hint = f"choose one of {', '.join(sorted(item.name for item in writable))}"
            raise UsageError(f"{chosen.title} can be read but not written", hint=hint)
        return chosen
    ending = path.name.lower()
    fitting = [item for item in writable if any(ending.endswith(s) if s else not path.suffix for s in item.suffixes)]
    if len(fitting) != 1:
        choices = ", ".join(sorted(item.name for item in fitting or writable))
        raise UsageError(
            f"the name {path.name} does not tell which format to write", hint=f"add --to with one of {choices}"
        )
    return fitting[0]


def check_pairing(options: FormatOptions, reader: Format | None, writer: Format | None) -> None:
    """Refuse an option that only other formats take, and a scheme that the writer cannot hold."""
    for key in sorted(options.keys() & {key for form in all_formats().values() for key in form.options}):
        involved = [writer] if key in WriteOptions.names() else [reader, writer] if key == "verify_with" else [reader]
        if not any(form and key in form.options for form in involved):
            owners = " or ".join(form.title for form in all_formats().values() if key in form.options)
            raise UsageError(f"{flag(key)} is only for {owners}")
    if options.verify_with and not any(form and form.runs_in(options.verify_with) for form in (reader, writer)):
        owners = " or ".join(form.title for form in all_formats().values() if form.runs_in(options.verify_with))
        raise UsageError(f"--verify-with {options.verify_with} is only for {owners}")
    if writer and options.runtime and options.runtime not in writer.runtimes:
        raise UsageError(
            f"{writer.title} has no runtime '{options.runtime}'", hint=f"choose {' or '.join(writer.runtimes)}"
        )
    if writer and options.quantize and options.quantize not in writer.schemes:
        hint = f"it takes {', '.join(writer.schemes)}" if writer.schemes else "leave out --quantize"
        is_known = any(options.quantize in form.schemes for form in all_formats().values())
        raise (UnsupportedError if is_known else UsageError)(
            f"{writer.title} cannot hold the scheme '{options.quantize}'", hint=hint
        )


def writer_for(destination: Path, options: FormatOptions, reader: Format | None) -> Format:
    """The format to write, as it is for the chosen runtime, once the options are found to fit it."""
    writer = target_format(destination, options.target_format)
    check_pairing(options, reader, writer)
    tailored = writer.for_runtime(options.runtime, destination)
    check_pairing(options, reader, tailored)
    return tailored
